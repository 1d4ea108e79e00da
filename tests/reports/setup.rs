//! A model small enough to count by hand, and runs of it.

use std::path::Path;

use mobigrad::cost::Device;
use mobigrad::data::{Arrays, Dataset};
use mobigrad::model::{Description, Preprocessing};
use mobigrad::ndarray::Array4;
use mobigrad::nn::{
    Activation, BatchNorm, Conv2d, DepthwiseConv2d, GlobalAvgPool, Linear, Sequential,
};
use mobigrad::report::Reporter;
use mobigrad::train::{Event, Existing, Outcome, RunFolder, Settings, Trainer};

pub const DEVICE: Device = Device { gflops_per_s: 100.0, gb_per_s: 20.0 };
pub const HOSTILE: &str = "<img src=x onerror=alert(1)>";

/// The multiply-adds of each layer of [`net`] with 5 classes, for an image of 8x8x3.
pub const MACS: [u64; 4] = [64 * 9 * 3 * 4, 64 * 9 * 4, 64 * 4 * 6, 6 * 5];

pub fn net(classes: usize) -> Sequential {
    Sequential::new()
        .named("stem", Conv2d::new(3, 4, 3))
        .named("norm", BatchNorm::new(4))
        .then(Activation::Relu)
        .named("spatial", DepthwiseConv2d::new(4, 3))
        .named("mix", Conv2d::new(4, 6, 1))
        .then(GlobalAvgPool)
        .named("head", Linear::new(6, classes))
}

/// Stripes that have nothing to do with their labels, which go round the classes.
pub fn stripes(images: usize, classes: &[impl ToString]) -> Arrays {
    let pixels = Array4::from_shape_fn((images, 8, 8, 3), |(image, row, column, channel)| {
        ((image * 7 + row * column + channel) % 11) as f32
    });
    let labels = (0..images).map(|image| image % classes.len()).collect();
    Arrays::new(pixels, labels, classes.iter().map(ToString::to_string)).unwrap()
}

/// Two epochs on `data` in `folder`, or what is left of them, with the page that a reporter writes.
pub fn run_in(folder: &Path, data: &Arrays, existing: Existing) -> mobigrad::Result<Outcome> {
    let (model, classes) = (net(data.classes().len()), data.classes().to_vec());
    let description = Description::hand_written(classes, Preprocessing::plain([8, 8], 3));
    let (folder, mut reporter) = (RunFolder::open(folder, existing)?, Reporter::new(false));
    let trainer = Trainer::new(&model, Settings { epochs: 2, batch: 16, ..Settings::default() });
    trainer.keep_in(&folder, &description).fit(data, data, |event| {
        if matches!(event, Event::Recorded(_)) {
            reporter.show(event);
        }
    })
}

pub fn page_in(folder: &Path) -> String {
    std::fs::read_to_string(folder.join("report.html")).unwrap()
}

pub fn message<T>(result: mobigrad::Result<T>) -> String {
    result.err().expect("an error").to_string()
}
