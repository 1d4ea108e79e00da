//! What a model carries from one pass to the next.

use std::sync::Arc;

use mobigrad::ndarray::{Array2, ArrayD, arr1, arr2};
use mobigrad::nn::*;
use mobigrad::optim::Optimizer;
use mobigrad::{Mode, Result, Runtime};

use crate::network::{images, initialized, network, step, values};
use crate::trial::assert_close;

#[test]
fn running_statistics_take_the_unbiased_variance() -> Result<()> {
    let runtime = Runtime::new(0);
    let norm = initialized(&runtime, BatchNorm::new(1))?;
    // The mean is 3 and the unbiased variance 7. The outputs are never read.
    for _ in 0..2 {
        norm.forward(runtime.train().input(arr2(&[[1.0], [2.0], [6.0]])))?;
    }
    let expected = arr1(&[0.19 * 3.0, 0.81 + 0.19 * 7.0, 2.0]);
    assert_close("statistics", &arr1(&values(&norm.statistics).concat()), &expected, [1e-6, 0.0]);
    Ok(())
}

#[test]
fn a_last_batch_of_one_image_trains() -> Result<()> {
    let (runtime, mut optimizer) = (Runtime::new(0), Optimizer::sgd(0.1, 0.9));
    let model = initialized(&runtime, network().then(BatchNorm::new(10)))?;
    for batch in [32, 1] {
        assert!(step(&runtime, &model, &mut optimizer, images([batch, 4, 4, 3], 0))?.is_finite());
    }
    assert!(values(&model).concat().iter().all(|value| value.is_finite()));
    Ok(())
}

#[test]
fn what_is_frozen_stays_and_the_rest_moves() -> Result<()> {
    let (runtime, mut optimizer) = (Runtime::new(0), Optimizer::adamw(0.01).weight_decay(0.1));
    let model = initialized(&runtime, network())?;
    let mut moved = || -> Result<Vec<bool>> {
        let before = values(&model);
        step(&runtime, &model, &mut optimizer, images([8, 8, 8, 3], 0))?;
        Ok(values(&model).iter().zip(before).map(|(after, before)| *after != before).collect())
    };
    assert!(!moved()?.contains(&false));
    model.select("separable")?.freeze();
    model.select("strided")?.freeze_statistics();
    for ((name, parameter), moved) in model.named_parameters().into_iter().zip(moved()?) {
        let stays =
            name.starts_with("separable") || name.starts_with("strided") && !parameter.is_learned();
        assert_eq!(moved, !stays, "{name}");
    }
    model.unfreeze();
    assert!(!moved()?.contains(&false));
    Ok(())
}

/// Inference keeps folded, packed filters between calls. An Explain tape never folds.
#[test]
fn folded_inference_sees_every_change() -> Result<()> {
    let runtime = Runtime::new(0);
    let (first, mut norm) = (Conv2d::new(3, 19, 3).bias(), BatchNorm::new(19));
    let rest = DepthwiseSeparable::new(19, 10).activation(Activation::Silu);
    let rest = Arc::new(Sequential::new().then(rest).then(GlobalAvgPool));
    let build = |norm: &BatchNorm| {
        Sequential::new().then(first.clone()).then(norm.clone()).then(rest.clone())
    };
    let model = initialized(&runtime, build(&norm))?;
    let mut last = ArrayD::zeros(vec![]);
    let mut assert_seen = |change: &str, model: &Sequential, size: usize| -> Result<()> {
        let [folded, unfolded] = [Mode::Infer, Mode::Explain].map(|mode| {
            model.forward(runtime.tape(mode).input(images([2, size, size, 3], 0)))?.tensor()
        });
        let folded = folded?.to_array();
        assert_close(change, &folded, &unfolded?.view().mapv(f64::from), [1e-5, 0.0]);
        assert_ne!(std::mem::replace(&mut last, folded), last, "{change}");
        Ok(())
    };
    assert_seen("nothing", &model, 6)?;
    for (name, parameter) in model.named_parameters() {
        if !parameter.shape().is_empty() {
            parameter.set(parameter.value()?.view().mapv(|value| 1.5 * value + 0.01))?;
            assert_seen(&name, &model, 6)?;
        }
    }
    step(&runtime, &model, &mut Optimizer::sgd(0.1, 0.0), images([4, 6, 6, 3], 1))?;
    assert_seen("a step", &model, 6)?;
    model.forward(runtime.tape(Mode::Calibrate(0.5)).input(images([4, 6, 6, 3], 2)))?;
    assert_seen("calibration", &model, 6)?;
    assert_seen("the input size", &model, 1)?;
    norm.statistics.epsilon = 0.5;
    assert_seen("epsilon", &build(&norm), 1)?;
    assert_seen("the norm", &build(&initialized(&runtime, BatchNorm::new(19))?), 1)?;
    assert_seen("no norm", &Sequential::new().then(first.clone()).then(rest.clone()), 1)
}

#[test]
fn a_layer_used_twice_gets_the_sum_and_one_update() -> Result<()> {
    let (runtime, layer) = (Runtime::new(0), Linear::new(1, 1).without_bias());
    let model = Sequential::new().then(layer.clone()).then(layer.clone());
    layer.weight.set(arr2(&[[3.0]]))?;
    let gradients = model.forward(runtime.train().input(arr2(&[[5.0]])))?.backward()?;
    assert_eq!(gradients.get(&layer.weight).unwrap().as_slice(), [2.0 * 3.0 * 5.0]);
    Optimizer::sgd(0.5, 0.0).step(&gradients)?;
    assert_eq!((values(&model), model.parameter_count()), (vec![vec![3.0 - 15.0]], 1));
    Ok(())
}

#[test]
fn a_recorded_pass_keeps_the_weights_that_it_ran_with() -> Result<()> {
    let (runtime, layer) = (Runtime::new(0), Linear::new(1, 1).without_bias());
    layer.weight.set(arr2(&[[3.0]]))?;
    let inputs =
        [runtime.train(), runtime.train()].map(|tape| tape.variable(Array2::ones([1, 1])).unwrap());
    let [first, second] = inputs.clone().map(|input| layer.forward(input));
    Optimizer::sgd(1.0, 0.0).step(&first?.backward()?)?;
    assert_eq!(values(&layer), [[2.0]]);
    assert_eq!(second?.backward()?.of(&inputs[1]).unwrap().as_slice(), [3.0]);
    Ok(())
}

#[test]
fn first_values_follow_from_the_seed_and_the_name() -> Result<()> {
    let weights = |seed, names: &[&str]| -> Result<Vec<Vec<f32>>> {
        let layers = names
            .iter()
            .fold(Sequential::new(), |model, name| model.named(name, Conv2d::new(4, 99, 5)));
        Ok(values(&initialized(&Runtime::new(seed), layers)?))
    };
    let [alone, second, reseeded] =
        [weights(0, &["b"])?, weights(0, &["a", "b"])?, weights(1, &["b"])?];
    assert!(alone[0] == second[1] && alone[0] != second[0] && alone != reseeded);
    // PyTorch's default is uniform within one over the root of the 100 inputs.
    let drawn = arr1(&alone[0]);
    assert!(drawn.iter().all(|weight| weight.abs() <= 0.1) && drawn.mean().unwrap().abs() < 3e-3);
    assert!((drawn.std(0.0) * 3f32.sqrt() - 0.1).abs() < 3e-3);
    Ok(())
}
