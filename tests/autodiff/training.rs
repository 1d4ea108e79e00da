//! Whole training runs: PyTorch's losses, and the same bits at any thread count.

use mobigrad::kernels::Simd;
use mobigrad::model::load_weights;
use mobigrad::ndarray::{Array1, ArrayD, Axis};
use mobigrad::nn::*;
use mobigrad::ops::CrossEntropy;
use mobigrad::optim::Optimizer;
use mobigrad::{Result, Runtime};
use safetensors::SafeTensors;

use crate::network::{images, initialized, network, step, values};
use crate::trial::{assert_close, at_any_thread_count};

/// What `tests/fixtures/make_steps.py` wrote.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/steps");

fn stored<T: bytemuck::Pod>(name: &str) -> ArrayD<T> {
    let bytes = std::fs::read(format!("{FIXTURE}/runs.safetensors")).unwrap();
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap();
    ArrayD::from_shape_vec(tensor.shape(), bytemuck::pod_collect_to_vec(tensor.data())).unwrap()
}

fn pytorchs_model() -> Result<Sequential> {
    let model = Sequential::new()
        .then(Conv2d::new(2, 9, 3))
        .then(BatchNorm::new(9))
        .then(Activation::Relu)
        .then(MaxPool2d::new(3).stride(2).padding(1))
        .then(DepthwiseConv2d::new(9, 3).depth_multiplier(2).stride(2))
        .then(BatchNorm::new(18))
        .then(Activation::Relu6)
        .then(Conv2d::new(18, 21, 1))
        .then(BatchNorm::new(21))
        .then(Activation::HardSwish)
        .then(GlobalAvgPool)
        .then(Flatten)
        .then(Linear::new(21, 4));
    load_weights(&model, format!("{FIXTURE}/weights.safetensors"))?;
    Ok(model)
}

#[test]
fn ten_steps_give_pytorchs_losses_and_then_its_predictions() -> Result<()> {
    let (images, labels) = (stored::<f32>("images"), stored::<i64>("labels").mapv(|x| x as usize));
    for simd in Simd::available() {
        for (name, optimizer) in [
            ("sgd", Optimizer::sgd(0.1, 0.9)),
            ("nesterov", Optimizer::nesterov(0.1, 0.9)),
            ("adamw", Optimizer::adamw(0.02)),
        ] {
            let (runtime, model) = (Runtime::new(0).simd(simd), pytorchs_model()?);
            let (mut optimizer, criterion) =
                (optimizer.weight_decay(0.05), CrossEntropy::new().label_smoothing(0.1));
            for (step, expected) in stored::<f32>(&format!("{name}.losses")).iter().enumerate() {
                let logits =
                    model.forward(runtime.train().input(images.index_axis(Axis(0), step)))?;
                let loss =
                    criterion.loss(logits, labels.index_axis(Axis(0), step).to_slice().unwrap())?;
                optimizer.step(&loss.backward()?)?;
                let error = (loss.item()? / expected - 1.0).abs();
                assert!(error < 1e-4, "{name} on {simd:?} is off by {error} at step {step}");
            }
            let logits = model.forward(runtime.infer().input(images.index_axis(Axis(0), 0)))?;
            let expected = stored::<f32>(&format!("{name}.logits")).mapv(f64::from);
            assert_close((name, simd), &logits.tensor()?.view(), &expected, [1e-4, 0.0]);
        }
    }
    Ok(())
}

#[test]
fn the_same_seed_gives_the_same_bits_at_any_thread_count() {
    for simd in Simd::available() {
        for optimizer in [|| Optimizer::nesterov(0.05, 0.9), || Optimizer::adamw(0.01)] {
            let results = at_any_thread_count(simd, || {
                let (runtime, mut optimizer) =
                    (Runtime::new(7).simd(simd), optimizer().weight_decay(0.01));
                let model = initialized(&runtime, network()).unwrap();
                let batches = [9, 9, 9, 1].map(|batch| images([batch, 37, 35, 3], 0));
                let losses =
                    batches.map(|batch| step(&runtime, &model, &mut optimizer, batch).unwrap());
                vec![Array1::from_iter(losses), Array1::from(values(&model).concat())]
            });
            assert!(results[0][2] < results[0][0], "the loss does not fall: {}", results[0]);
        }
    }
}
