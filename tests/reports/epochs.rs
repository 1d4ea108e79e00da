use mobigrad::Runtime;
use mobigrad::data::Dataset;
use mobigrad::nn::{Layer, Module, Sequential};
use mobigrad::optim::Optimizer;
use mobigrad::report::{Estimate, write_page};
use mobigrad::train::{EpochMetrics, Existing, Record, RunFolder, Settings, Tracker, Trainer};

use crate::setup::{DEVICE, MACS, message, net, page_in, stripes};

const CLASSES: [char; 5] = ['a', 'b', 'c', 'd', 'e'];
/// Two batches of 16, and one of 5.
const IMAGES: u64 = 37;

fn epochs_of(model: &Sequential) -> Vec<EpochMetrics> {
    let data = stripes(IMAGES as usize, &CLASSES);
    let settings = Settings { epochs: 2, batch: 16, ..Settings::default() };
    Trainer::new(model, settings).fit(&data, &data, |_| {}).unwrap().history
}

/// Checks an epoch of a model whose first `frozen` filters do not learn.
fn assert_counts(metrics: &EpochMetrics, model: &Sequential, frozen: usize) {
    let step = |batch| Estimate::new(model, [batch, 8, 8, 3], DEVICE).unwrap().flops_per_step;
    assert_eq!(metrics.flops, 2 * step(16) + step(5));
    let flops_from = |layer: usize| 2 * IMAGES * MACS[layer..].iter().sum::<u64>();
    assert_eq!(metrics.backprop_filter_flops, flops_from(frozen));
    assert_eq!(metrics.backprop_input_flops, flops_from(frozen + 1));
    let backward = metrics.backprop_input_flops + metrics.backprop_filter_flops;
    assert_eq!(metrics.forward_flops + backward + metrics.other_flops, metrics.flops);
    assert!((metrics.images_per_s * metrics.seconds - IMAGES as f64).abs() < 1e-6);
}

#[test]
fn an_epochs_flops_are_the_sum_over_its_steps_and_fall_as_layers_are_frozen() {
    let (model, mut earlier) = (net(5), u64::MAX);
    for (frozen, paths) in [&[][..], &["stem", "norm"], &["spatial"], &["mix"]].iter().enumerate() {
        paths.iter().for_each(|path| model.select(path).unwrap().freeze());
        let epochs = epochs_of(&model);
        epochs.iter().for_each(|metrics| assert_counts(metrics, &model, frozen));
        assert!(epochs[0].flops < earlier);
        earlier = epochs[0].flops;
    }
}

#[test]
fn a_tracker_gives_a_loop_of_ones_own_the_same_figures_and_page() -> mobigrad::Result<()> {
    let (runtime, model, data) = (Runtime::new(0), net(5), stripes(IMAGES as usize, &CLASSES));
    let (mut optimizer, path) = (Optimizer::adamw(0.02), tempfile::tempdir().unwrap());
    runtime.initialize(&model)?;
    let folder = RunFolder::open(&path, Existing::Refuse)?;
    let tracker = Tracker::new(&runtime, &model, 2, |_| {}).keep_in(&folder)?;
    for epoch in 1..=3 {
        assert!(message(tracker.epoch(&data)).contains("needs a `Tracker::step`"));
        let mut loss_sum = 0.0;
        for batch in tracker.watch(data.batches(16).iter()) {
            let batch = batch?;
            let logits = model.forward(runtime.train().input(batch.images))?;
            let loss = logits.cross_entropy(&batch.labels)?;
            optimizer.step(&loss.backward()?)?;
            tracker.step(&loss, &optimizer)?;
            assert!(message(tracker.step(&loss, &optimizer)).contains("a new batch"));
            loss_sum += loss.item()? * batch.labels.len() as f32;
        }
        let metrics = tracker.epoch(&data)?;
        assert_counts(&metrics, &model, 0);
        assert_eq!((metrics.epoch, metrics.learning_rate), (epoch, 0.02));
        assert!((metrics.train_loss - loss_sum / IMAGES as f32).abs() < 1e-5);
        assert!(0.0 < metrics.data_wait_seconds && metrics.data_wait_seconds < metrics.seconds);
    }
    write_page(&Record::read(&path)?, path.path().join("report.html"))?;
    let page = page_in(path.path());
    assert!(page.contains("depthwise_conv2d forward in spatial") && page.contains("Confusion"));
    Ok(())
}
