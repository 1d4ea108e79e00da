//! The bits of whole networks, whose launches the planner cuts differently for each thread count.

use mobigrad::model::Architecture;
use mobigrad::nn::Layer;
use mobigrad::optim::Optimizer;
use mobigrad::{Precision, Result, Runtime};

use crate::network::values;
use crate::trial::{Dice, narrow};

/// The weights after two steps, and then the logits of inference.
fn bits(name: &str, [batch, size]: [usize; 2], precision: Precision) -> Result<Vec<u32>> {
    let architecture = Architecture::open(name)?.with_size(size).with_classes(10);
    let (model, runtime) = (architecture.build()?, Runtime::new(3).precision(precision));
    runtime.initialize(&model)?;
    let images = narrow(&Dice::new(0).noise(architecture.preprocessing().batch_shape(batch)));
    let labels: Vec<usize> = (0..batch).map(|image| image % 10).collect();
    let mut optimizer = Optimizer::sgd(0.01, 0.9);
    for _ in 0..2 {
        let loss = model.forward(runtime.train().input(images.view()))?.cross_entropy(&labels)?;
        optimizer.step(&loss.backward()?)?;
    }
    let logits = model.forward(runtime.infer().input(images))?.tensor()?;
    let all = [&values(&model).concat(), logits.as_slice()].concat();
    assert!(all.iter().all(|value| value.is_finite()));
    Ok(all.into_iter().map(f32::to_bits).collect())
}

#[test]
fn large_networks_have_the_same_bits_at_1_2_7_16_and_64_threads() -> Result<()> {
    let cases = [
        ("mobilenetv2_100", [13, 180]),
        ("mobilenetv3_small_100", [9, 150]),
        ("mobilenetv4_conv_small", [10, 128]),
        ("mobilenet_mini", [64, 28]),
    ];
    for (name, input) in cases {
        for precision in [Precision::F32, Precision::Bf16] {
            let on = |threads| {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                pool.install(|| bits(name, input, precision))
            };
            let alone = on(1)?;
            for threads in [2, 7, 16, 64] {
                assert!(on(threads)? == alone, "{name} in {precision} at {threads} threads");
            }
        }
    }
    Ok(())
}
