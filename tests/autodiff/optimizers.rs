//! Update rules, groups, accumulation, clipping and schedules.

use mobigrad::kernels::Simd;
use mobigrad::ndarray::{Array1, Array2, arr1};
use mobigrad::nn::{Conv2d, Module};
use mobigrad::optim::{Group, Optimizer, Schedule};
use mobigrad::{Gradients, Init, Parameter, Result, Role, Runtime};

use crate::network::values;
use crate::trial::{Dice, assert_close, assert_refused, narrow};

fn parameter(role: Role, values: &[f32]) -> Parameter {
    let parameter = Parameter::new(&[values.len()], role, Init::Constant(0.0));
    parameter.set(arr1(values)).unwrap();
    parameter
}

/// Gradients with the given values, from a loss that is linear in the parameters.
fn gradients(runtime: &Runtime, wanted: &[(&Parameter, &[f32])]) -> Result<Gradients> {
    let tape = runtime.train();
    let mut loss = tape.placeholder(&[])?;
    for (parameter, gradient) in wanted {
        loss = (loss + (tape.parameter(parameter)? * tape.input(arr1(gradient)))?.sum()?)?;
    }
    loss.backward()
}

#[test]
fn updates_follow_pytorchs_formulas() -> Result<()> {
    type Rule = fn(f64, f64, &mut [f64; 2], i32, f64) -> f64;
    let sgd: Rule = |weight, gradient, [velocity, _], _, rate| {
        *velocity = 0.8 * *velocity + gradient + 0.1 * weight;
        weight - rate * *velocity
    };
    let nesterov: Rule = |weight, gradient, [velocity, _], _, rate| {
        *velocity = 0.8 * *velocity + gradient + 0.1 * weight;
        weight - rate * (gradient + 0.1 * weight + 0.8 * *velocity)
    };
    let adamw: Rule = |weight, gradient, [mean, square], step, rate| {
        *mean = 0.7 * *mean + 0.3 * gradient;
        *square = 0.9 * *square + 0.1 * gradient * gradient;
        let (mean, square) =
            (*mean / (1.0 - 0.7f64.powi(step)), *square / (1.0 - 0.9f64.powi(step)));
        weight * (1.0 - rate * 0.1) - rate * mean / (square.sqrt() + 0.01)
    };
    for simd in Simd::available() {
        for (optimizer, rule) in [
            (Optimizer::sgd(0.2, 0.8), sgd),
            (Optimizer::nesterov(0.2, 0.8), nesterov),
            (Optimizer::adamw_with(0.2, [0.7, 0.9], 0.01), adamw),
        ] {
            let (runtime, mut dice) = (Runtime::new(0).simd(simd), Dice::new(0));
            let (mut optimizer, mut expected) = (optimizer.weight_decay(0.1), dice.noise(70_001));
            let weights = parameter(Role::Weight, &narrow(&expected).to_vec());
            let mut states = vec![[0.0; 2]; expected.len()];
            for step in 1..=5 {
                let gradient: Array1<f64> = dice.noise(expected.len());
                optimizer.set_rate_factor(1.0 / step as f32);
                optimizer
                    .step(&gradients(&runtime, &[(&weights, &narrow(&gradient).to_vec())])?)?;
                for ((weight, gradient), state) in
                    expected.iter_mut().zip(gradient).zip(&mut states)
                {
                    *weight = rule(*weight, gradient, state, step, 0.2 / f64::from(step));
                }
            }
            assert_close(simd, &arr1(&values(&weights)[0]), &expected, [1e-5, 0.0]);
        }
    }
    Ok(())
}

#[test]
fn decay_spares_biases_unless_a_group_says_otherwise() -> Result<()> {
    for optimizer in [Optimizer::sgd(0.5, 0.0), Optimizer::adamw(0.5)] {
        let all = [Role::Weight, Role::Bias, Role::Bias, Role::Weight, Role::Weight];
        let all = all.map(|role| parameter(role, &[8.0]));
        let mut optimizer = optimizer
            .weight_decay(0.5)
            .group(&all[2..4], Group { weight_decay: Some(1.0), learning_rate: None })
            .group(&all[3], Group { weight_decay: Some(0.0), learning_rate: None })
            .group(&all[4], Group { weight_decay: None, learning_rate: Some(0.25) });
        optimizer.set_rate_factor(0.5);
        optimizer
            .step(&gradients(&Runtime::new(0), &all.each_ref().map(|each| (each, &[0.0][..])))?)?;
        assert_eq!(values(&all).concat(), [7.0, 8.0, 6.0, 8.0, 7.5]);
    }
    Ok(())
}

#[test]
fn a_models_norms_and_biases_have_the_role_that_is_not_decayed() {
    for (name, parameter) in crate::network::network().named_parameters() {
        assert_eq!(parameter.role() == Role::Weight, parameter.shape().len() > 1, "{name}");
    }
}

#[test]
fn gradients_accumulate_scale_and_clip() -> Result<()> {
    let runtime = Runtime::new(0);
    let [a, b, c] = [&[0.0; 2][..], &[0.0], &[0.0]].map(|zeros| parameter(Role::Weight, zeros));
    let mut sum = gradients(&runtime, &[(&a, &[1.0, 2.0]), (&b, &[8.0])])?;
    sum.accumulate(gradients(&runtime, &[(&a, &[1.0, -6.0]), (&c, &[-4.0])])?)?;
    let read =
        |sum: &Gradients| [&a, &b, &c].map(|each| sum.get(each).unwrap().as_slice()).concat();
    assert_eq!((sum.clip_norm(11.0)?, read(&sum)), (10.0, vec![2.0, -4.0, 8.0, -4.0]));
    assert_eq!((sum.clip_norm(5.0)?, read(&sum)), (10.0, vec![1.0, -2.0, 4.0, -2.0]));
    sum.scale(3.0)?;
    assert_eq!((sum.norm()?, read(&sum)), (15.0, vec![3.0, -6.0, 12.0, -6.0]));
    assert_refused(sum.clip_norm(-1.0), &["-1", "positive"]);
    Ok(())
}

/// Both gradients of a sum start as the same buffer.
#[test]
fn gradients_that_share_a_buffer_are_each_scaled_once() -> Result<()> {
    let (tape, pair) =
        (Runtime::new(0).train(), [(); 2].map(|()| parameter(Role::Weight, &[0.0; 3])));
    let mut gradients =
        (tape.parameter(&pair[0])? + tape.parameter(&pair[1])?)?.sum()?.backward()?;
    gradients.scale(0.5)?;
    assert_eq!(pair.each_ref().map(|each| gradients.get(each).unwrap().as_slice()), [[0.5; 3]; 2]);
    Ok(())
}

/// A product with a denormal is up to a hundred times slower.
#[test]
fn what_decays_reaches_zero_without_going_denormal() -> Result<()> {
    let runtime = Runtime::new(0);
    for optimizer in [
        Optimizer::sgd(0.5, 0.5),
        Optimizer::nesterov(0.5, 0.5),
        Optimizer::adamw_with(0.5, [0.5; 2], 1e-8),
    ] {
        let (weights, mut optimizer) =
            (parameter(Role::Weight, &[1.0; 19]), optimizer.weight_decay(1.0));
        for step in 0..600 {
            let gradient = [if step == 0 { 1.0 } else { 0.0 }; 19];
            optimizer.step(&gradients(&runtime, &[(&weights, &gradient)])?)?;
            assert!(!values(&weights)[0].iter().any(|weight| weight.is_subnormal()), "step {step}");
        }
        assert_eq!(values(&weights), [[0.0; 19]]);
    }
    Ok(())
}

/// Under a high momentum a denormal stops shrinking, and stays for good. A huge rate would show it.
#[test]
fn optimizer_state_decays_to_zero() -> Result<()> {
    let runtime = Runtime::new(0);
    for mut optimizer in [Optimizer::sgd(1.0, 0.9), Optimizer::adamw_with(1.0, [0.9; 2], 1e-8)] {
        let weights = parameter(Role::Weight, &[0.0; 19]);
        optimizer.step(&gradients(&runtime, &[(&weights, &[1.0; 19])])?)?;
        let zero = gradients(&runtime, &[(&weights, &[0.0; 19])])?;
        (0..1200).try_for_each(|_| optimizer.step(&zero))?;
        weights.set(Array1::zeros(19))?;
        optimizer.set_rate_factor(1e36);
        optimizer.step(&zero)?;
        assert_eq!(values(&weights), [[0.0; 19]]);
    }
    Ok(())
}

#[test]
fn a_bad_setting_is_named_and_changes_nothing() -> Result<()> {
    let weights = parameter(Role::Weight, &[1.0]);
    let gradients = gradients(&Runtime::new(0), &[(&weights, &[1.0])])?;
    for (mut optimizer, words) in [
        (Optimizer::sgd(-0.5, 0.9), ["learning rate", "-0.5"]),
        (Optimizer::adamw(f32::NAN), ["learning rate", "NaN"]),
        (Optimizer::sgd(0.1, 1.5), ["momentum", "1.5"]),
        (Optimizer::adamw(0.1).weight_decay(-2.0), ["weight decay", "-2"]),
        (Optimizer::adamw_with(0.1, [0.9, 1.0], 1e-8), ["betas", "1.0"]),
        (Optimizer::adamw_with(0.1, [0.9, 0.99], 0.0), ["epsilon", "0"]),
    ] {
        assert_refused(optimizer.step(&gradients), &words);
    }
    assert_eq!(values(&weights), [[1.0]]);
    Ok(())
}

#[test]
fn the_rate_rises_in_a_line_and_falls_on_a_cosine() {
    let schedule = Schedule::WarmupCosine { warmup: 0.25 };
    let factors = arr1(&[0.0, 0.125, 0.25, 0.5, 0.625, 1.0, 2.0].map(|done| schedule.at(done)));
    assert_close("factors", &factors, &arr1(&[0.0, 0.5, 1.0, 0.75, 0.5, 0.0, 0.0]), [1e-6, 1.0]);
    assert_eq!(Schedule::Constant.factor(3, 10), 1.0);
    for warmup in [0.0, 0.1, 0.5, 1.0] {
        for steps in [1, 2, 100] {
            let factor = |step| Schedule::WarmupCosine { warmup }.factor(step, steps);
            assert!((0..steps).map(factor).all(|factor| 0.0 < factor && factor <= 1.0));
        }
    }
}

/// Muon's Newton-Schulz iteration as it is published, on the matrix itself.
fn orthogonalized(matrix: &Array2<f64>) -> Array2<f64> {
    let scaled = matrix / matrix.mapv(|value| value * value).sum().sqrt();
    (0..5).fold(scaled, |x, _| {
        let gram = x.dot(&x.t());
        &x * 3.4445 + (&gram * -4.775 + gram.dot(&gram) * 2.0315).dot(&x)
    })
}

#[test]
fn muon_moves_dense_filters_along_their_orthogonalized_momentum() -> Result<()> {
    for (inputs, outputs, kernel) in [(24, 70, 1), (5, 17, 3), (33, 33, 1), (1, 4, 1)] {
        let (runtime, mut dice) = (Runtime::new(0), Dice::new(0));
        let (layer, shape) =
            (Conv2d::new(inputs, outputs, kernel), [kernel * kernel * inputs, outputs]);
        runtime.initialize(&layer)?;
        let current = || {
            Ok::<_, mobigrad::Error>(
                layer.weight.value()?.to_array().into_shape_with_order(shape).unwrap(),
            )
        };
        let (mut expected, mut velocity) = (current()?.mapv(f64::from), Array2::zeros(shape));
        let mut optimizer = Optimizer::muon(0.1).weight_decay(0.5);
        for _ in 0..3 {
            let (gradient, tape): (Array2<f64>, _) = (dice.noise(shape), runtime.train());
            let slopes = tape.input(narrow(&gradient)).reshape(layer.weight.shape())?;
            optimizer.step(&(tape.parameter(&layer.weight)? * slopes)?.sum()?.backward()?)?;
            velocity = velocity * 0.9 + &gradient;
            let size = 0.2 * (shape[0].max(shape[1]) as f64).sqrt();
            expected = expected * 0.95 - orthogonalized(&(&velocity * 0.9 + gradient)) * 0.1 * size;
        }
        let worst =
            (expected - current()?.mapv(f64::from)).fold(0f64, |most, it| it.abs().max(most));
        assert!(worst < 2e-4, "{shape:?}: {worst}");
    }
    Ok(())
}

#[test]
fn two_modules_of_one_shape_start_apart_and_a_seed_repeats_both() -> Result<()> {
    let pair = || {
        let (runtime, layers) = (Runtime::new(0), [(); 2].map(|()| Conv2d::new(3, 4, 1)));
        layers.iter().try_for_each(|layer| runtime.initialize(layer))?;
        Ok::<_, mobigrad::Error>(layers.map(|layer| layer.weight.value().unwrap().to_array()))
    };
    let [first, second] = pair()?;
    assert!(first != second && pair()? == [first, second]);
    Ok(())
}
