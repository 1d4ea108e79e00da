//! The default settings for a data set and a start.

use super::{Freeze, Settings};
use crate::data::{Augmentation, Dataset};

/// How much faster than pretrained layers a classifier learns, when no stage of its own fits it.
pub(super) const CLASSIFIER_RATE: f32 = 10.0;

impl Settings {
    /// A recipe for random weights. A small data set gets more epochs, and images of 64 pixels a
    /// side or more are taken for photos, which can be cropped and flipped.
    pub fn from_scratch(data: &dyn Dataset) -> Self {
        let mut settings = Self::default();
        if matches!(data.shape()[..], [(64..), (64..), _]) {
            (settings.batch, settings.learning_rate, settings.weight_decay) = (32, 3e-3, 0.05);
            settings.augmentation = Augmentation { mirror: true, ..Augmentation::default() };
        }
        let steps = data.labels().len().div_ceil(settings.batch).max(1);
        Self { epochs: (800 / steps).clamp(10, 50), ..settings }
    }

    /// A recipe for pretrained weights, to go with [`Trainer::classifier_first`](super::Trainer).
    /// The fewer the images, the less they are allowed to move the weights.
    pub fn fine_tuning(data: &dyn Dataset) -> Self {
        let learning_rate = 1e-4 * (data.labels().len() as f32 / 4000.0).sqrt().clamp(0.2, 2.0);
        Self {
            epochs: 6,
            learning_rate,
            weight_decay: 0.01,
            clip_norm: Some(1.0),
            freeze_statistics: true,
            ..Self::from_scratch(data)
        }
    }
}

/// The recipe of a [`Job`](super::Job), which has something to `freeze` if it starts from trained weights.
pub(super) fn for_job(data: &dyn Dataset, freeze: Option<&Freeze>) -> Settings {
    let tuning = Settings::fine_tuning(data);
    match freeze {
        None => Settings::from_scratch(data),
        Some(Freeze::None) => Settings { learning_rate: 5e-4, freeze_statistics: false, ..tuning },
        Some(Freeze::Backbone) => {
            Settings { learning_rate: CLASSIFIER_RATE * tuning.learning_rate, ..tuning }
        }
        Some(Freeze::Auto | Freeze::Paths(_)) => tuning,
    }
}
