//! Memory over 20,000 steps. `tools/checks/runs.py long` times such a run.

use mobigrad::data::{Arrays, Dataset};
use mobigrad::ndarray::Array4;
use mobigrad::nn::{
    BatchNorm, Conv2d, Dropout, GlobalAvgPool, InvertedResidual, Layer, Linear, Sequential,
};
use mobigrad::optim::Optimizer;
use mobigrad::train::{Event, Settings, Trainer};
use mobigrad::{Result, Runtime};

use crate::heap::Heap;

const EPOCHS: usize = 20;
const STEPS_AN_EPOCH: usize = 1000;
const BATCH: usize = 2;
/// Room for the history of the epochs, and for the harness. It is under 4 bytes a step.
const SLACK: usize = 64 << 10;

fn task() -> Result<(Sequential, Arrays)> {
    let model = Sequential::new()
        .then(Conv2d::new(1, 8, 3))
        .then(BatchNorm::new(8))
        .then(InvertedResidual::new(8, 16, 8))
        .then(GlobalAvgPool)
        .then(Dropout(0.1))
        .then(Linear::new(8, 2));
    let count = BATCH * STEPS_AN_EPOCH;
    let inputs =
        Array4::from_shape_fn([count, 4, 4, 1], |(n, y, x, _)| (n % 2 + (n * y + x) % 3) as f32);
    Ok((model, Arrays::new(inputs, (0..count).map(|n| n % 2).collect(), ["even", "odd"])?))
}

#[track_caller]
fn assert_flat(bytes: &[usize]) {
    assert_eq!(bytes.len(), EPOCHS);
    assert!(bytes[EPOCHS - 1] <= bytes[1] + SLACK, "{bytes:?}");
}

#[test]
fn a_loop_that_never_takes_the_ledger_stays_flat() -> Result<()> {
    let (heap, (model, data)) = (Heap::take_turn(), task()?);
    let (runtime, mut optimizer) = (Runtime::new(0), Optimizer::adamw(1e-3));
    runtime.initialize(&model)?;
    let mut bytes = Vec::with_capacity(EPOCHS);
    for epoch in 0..EPOCHS {
        for batch in data.batches(BATCH).shuffled(epoch as u64).iter() {
            let batch = batch?;
            let logits = model.forward(runtime.train().input(batch.images))?;
            optimizer.step(&logits.cross_entropy(&batch.labels)?.backward()?)?;
        }
        bytes.push(heap.live_bytes() + runtime.peak_bytes());
    }
    assert_flat(&bytes);
    Ok(())
}

#[test]
fn the_trainer_stays_flat() -> Result<()> {
    let (heap, (model, data)) = (Heap::take_turn(), task()?);
    let validation = Arrays::new(Array4::ones([2, 4, 4, 1]), vec![0, 1], data.classes())?;
    let settings =
        Settings { epochs: EPOCHS, batch: BATCH, average: Some(0.99), ..Settings::default() };
    let mut bytes = Vec::with_capacity(EPOCHS);
    Trainer::new(&model, settings).fit(&data, &validation, |event| {
        if let Event::Epoch { .. } = event {
            bytes.push(heap.live_bytes());
        }
    })?;
    assert_flat(&bytes);
    Ok(())
}
