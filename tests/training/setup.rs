//! A small model, and data that it can learn in a few steps.

use mobigrad::data::{Arrays, Dataset};
use mobigrad::ndarray::Array4;
use mobigrad::nn::{
    Activation, BatchNorm, Conv2d, DepthwiseSeparable, Dropout, GlobalAvgPool, Layer, Linear,
    MaxPool2d, Module, Sequential,
};
use mobigrad::train::{Outcome, Settings, Trainer};
use mobigrad::{Result, Var};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub struct Net {
    pub features: Sequential,
    pub classifier: Linear,
}
mobigrad::module!(Net { features, classifier });

impl Layer for Net {
    fn forward(&self, input: Var) -> Result<Var> {
        self.classifier.forward(self.features.forward(input)?)
    }
}

pub fn net() -> Net {
    let features = Sequential::new()
        .named("stem", Conv2d::new(3, 12, 3))
        .named("norm", BatchNorm::new(12))
        .then(Activation::Relu)
        .then(MaxPool2d::new(2))
        .named("block", DepthwiseSeparable::new(12, 20))
        .then(GlobalAvgPool)
        .then(Dropout(0.1));
    Net { features, classifier: Linear::new(20, 3) }
}

/// Noisy images in which the channel of the class is brighter by `signal`.
pub fn images(labels: Vec<usize>, signal: f32, seed: u64) -> Arrays {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    // Far from a mean of 0 and a variance of 1, at which running statistics start.
    let pixels = Array4::from_shape_fn((labels.len(), 8, 8, 3), |(image, _, _, channel)| {
        5.0 + 0.1 * (rng.random::<f32>() + signal * f32::from(channel == labels[image]))
    });
    Arrays::new(pixels, labels, ["red", "green", "blue"]).unwrap()
}

pub fn data(count: usize, seed: u64) -> Arrays {
    images((0..count).map(|index| index % 3).collect(), 0.7, seed)
}

pub fn settings(epochs: usize, batch: usize) -> Settings {
    Settings { epochs, batch, learning_rate: 0.03, ..Settings::default() }
}

pub fn fit(trainer: Trainer, train: &dyn Dataset) -> Result<Outcome> {
    trainer.fit(train, &data(33, 99), |_| {})
}

pub fn bits(module: &(impl Module + ?Sized)) -> Vec<u32> {
    let values = module.parameters().into_iter().map(|parameter| parameter.value().unwrap());
    values.flat_map(|tensor| tensor.as_slice().to_vec()).map(f32::to_bits).collect()
}

/// What of each epoch does not depend on the clock.
pub fn results(outcome: &Outcome) -> Vec<(usize, [f32; 3])> {
    let epochs = outcome.history.iter();
    epochs
        .map(|epoch| (epoch.epoch, [epoch.train_loss, epoch.val_loss, epoch.val_accuracy]))
        .collect()
}

#[track_caller]
pub fn assert_says<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("an error").to_string();
    words.iter().for_each(|word| assert!(message.contains(word), "{word:?} is not in: {message}"));
}
