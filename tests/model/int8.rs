//! An int8 model beside its float one. `tools/parity/run export` holds the files against it.

use std::time::Duration;

use mobigrad::data::Arrays;
use mobigrad::model::{Description, Int8Model, Preprocessing, Quantizing};
use mobigrad::ndarray::{Array1, Array4, Axis};
use mobigrad::nn::Activation::{self, HardSwish, Relu, Relu6, Silu};
use mobigrad::nn::{Conv2d, DepthwiseConv2d, Flatten, GlobalAvgPool, Model, Module, Sequential};
use mobigrad::train::Event;
use mobigrad::{Result, Runtime, Tensor};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::export::Function;
use crate::{assert_fails, small};

/// Bytes over 255, around a colour of each image's own.
fn images(count: usize, [rows, columns, channels]: [usize; 3], seed: u64) -> Array4<f32> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let colours =
        Array4::from_shape_simple_fn([count, 1, 1, channels], || rng.random_range(0..200u8));
    let grain = Array4::from_shape_simple_fn([count, rows, columns, channels], || {
        rng.random_range(0..56u8)
    });
    (grain + colours).mapv(|byte| f32::from(byte) / 255.0)
}

fn unlabelled(images: Array4<f32>) -> Result<Arrays> {
    Arrays::with_targets(images, Vec::<Tensor>::new())
}

/// The root mean square of the difference, over the deviation of the first model's output.
fn error(float: &dyn Model, int8: &dyn Model, images: Array4<f32>) -> Result<f32> {
    let input = Runtime::new(0).infer().input(images);
    let output = |model: &dyn Model| {
        Ok::<_, mobigrad::Error>(model.outputs(input.clone())?[0].tensor()?.to_array())
    };
    let (exact, rounded) = (output(float)?, output(int8)?);
    let variance = exact.var_axis(Axis(0), 0.0).mean().unwrap();
    Ok(((exact - rounded).pow2().mean().unwrap() / variance).sqrt())
}

/// Its stem's channels differ a hundredfold, and the next filter scales the small ones up again.
fn uneven(activation: Activation) -> Result<Sequential> {
    let (stem, depthwise) = (Conv2d::new(3, 16, 1).bias(), DepthwiseConv2d::new(16, 3));
    let (made, read) = (stem.parameters(), depthwise.parameters());
    let model = Sequential::new()
        .then(stem)
        .then(activation)
        .then(depthwise)
        .then(Conv2d::new(16, 64, 3))
        .then(Relu);
    let model = model.then(Conv2d::new(64, 5, 1)).then(GlobalAvgPool);
    Runtime::new(0).initialize(&model)?;
    let sizes = Array1::from_shape_fn(16, |channel| if channel < 4 { 10.0 } else { 0.1 });
    made.iter().try_for_each(|weights| weights.set(&weights.value()?.view() * &sizes))?;
    read[0].set(&read[0].value()?.view() / &sizes.insert_axis(Axis(1)))?;
    Ok(model)
}

#[test]
fn small_channels_survive_each_activation() -> Result<()> {
    let description = Description::hand_written(Vec::new(), Preprocessing::plain([4, 4], 3));
    let data = unlabelled(images(200, [4, 4, 3], 0))?;
    let untrained = Quantizing { time_budget: Some(Duration::ZERO), ..Quantizing::default() };
    for activation in [Relu, Relu6, HardSwish, Silu] {
        let model = uneven(activation)?;
        let int8 = Int8Model::new(&model, &description, &data, &untrained, |event| {
            assert!(matches!(event, Event::Calibrating { .. }));
        })?;
        // With one scale for the stem, a small channel has two or three levels.
        let error = error(&model, &int8, images(50, [4, 4, 3], 1))?;
        assert!(error < 0.04, "{activation:?}: {error}");
    }
    Ok(())
}

#[test]
fn it_trains_and_gives_the_same_file_at_any_thread_count() -> Result<()> {
    let ((network, description), data) = (small(3, 0)?, unlabelled(images(80, [12, 10, 2], 0))?);
    let quantize = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let mut steps = 0;
            let count = |event: Event| steps += usize::from(matches!(event, Event::Step { .. }));
            let int8 =
                Int8Model::new(&network, &description, &data, &Quantizing::default(), count)?;
            assert!(steps > 0);
            int8.tflite().map(|tflite| tflite.bytes().to_vec())
        })
    };
    assert!(quantize(1)? == quantize(3)?);
    Ok(())
}

#[test]
fn a_large_loss_names_the_layer_at_fault() -> Result<()> {
    // The logits differ by far less than a step of their own size.
    let model = Sequential::new().then(Conv2d::new(2, 2, 1).bias()).then(Flatten);
    Runtime::new(0).initialize(&model)?;
    model.parameters()[0]
        .set(Array4::from_shape_vec([1, 1, 2, 2], vec![1.0, 0.0, 0.0, 1.0]).unwrap())?;
    model.parameters()[1].set(Array1::from_elem(2, 5000.0))?;
    let pixels = images(100, [1, 1, 2], 0);
    let labels =
        Vec::from_iter(pixels.rows().into_iter().map(|pixel| usize::from(pixel[1] > pixel[0])));
    let firsts = labels.iter().filter(|&&label| label == 0).count() as f64 / 100.0;
    let description =
        Description::hand_written(vec!["a".into(), "b".into()], Preprocessing::plain([1, 1], 2));
    let data = Arrays::new(pixels, labels, ["a", "b"])?;
    let int8 = Int8Model::new(&model, &description, &data, &Quantizing::default(), |_| ())?;
    let comparison = int8.compare(&data, |_, _| Ok(()))?;
    assert_eq!([comparison.float_accuracy, comparison.int8_accuracy], [Some(1.0), Some(firsts)]);
    assert_eq!((comparison.agreement, comparison.layers_at_fault), (firsts, vec!["0".to_owned()]));
    Ok(())
}

#[test]
fn what_cannot_be_quantised_is_refused() -> Result<()> {
    let description = Description::hand_written(Vec::new(), Preprocessing::plain([2, 2], 1));
    let quantize = |function, shape| {
        let data = unlabelled(images(9, shape, 0))?;
        Int8Model::new(&Function(function), &description, &data, &Quantizing::default(), |_| ())
            .map(drop)
    };
    assert_fails(quantize(Ok, [2, 3, 1]), &["[2, 3, 1]", "[2, 2, 1]"]);
    assert_fails(quantize(|x| x.scale(1000.0)?.exp(), [2, 2, 1]), &["exp", "not finite"]);
    assert_fails(quantize(|x| x.scale(-1.0)?.sqrt(), [2, 2, 1]), &["sqrt", "not finite"]);
    quantize(|x| x.scale(0.0), [2, 2, 1])
}
