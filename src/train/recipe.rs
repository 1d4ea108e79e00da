//! The default settings for a data set and a start. `docs/training.md` has their measurements.

use super::{Freeze, Method, Settings, Trial};
use crate::Role;
use crate::data::{Augmentation, Dataset, SMALL_SIDE};
use crate::nn::Module;

/// How much faster than pretrained layers a classifier learns, when no stage of its own fits it.
pub(super) const CLASSIFIER_RATE: f32 = 10.0;
/// How much faster than a whole network one that is cut learns.
const CUT_RATE: f32 = 4.0;
/// The root mean square of the filters for which [`Settings::fine_tuning`] has its rate.
const SMALL_WEIGHTS: f32 = 0.04;

impl Settings {
    /// A recipe for random weights. The larger the data set, the fewer epochs it gets.
    pub fn from_scratch(data: &dyn Dataset) -> Self {
        let mirrored = Augmentation { mirror: true, ..Augmentation::default() };
        let small = Self {
            method: Method::Muon,
            learning_rate: 5e-3,
            weight_decay: 0.1,
            ..Self::default()
        };
        let (settings, least_epochs) = match data.shape()[..] {
            [rows, columns, _] if (rows * columns) as f64 > SMALL_SIDE * SMALL_SIDE => {
                let augmentation = Augmentation { zoom: true, ..mirrored };
                (Self { batch: 32, learning_rate: 3e-3, augmentation, ..small }, 10)
            }
            [_, _, 3] => {
                (Self { augmentation: Augmentation { shift: true, ..mirrored }, ..small }, 10)
            }
            [_, _, _] => (small, 4),
            _ => (Self::default(), 10),
        };
        let steps = data.len().div_ceil(settings.batch).max(1);
        Self {
            epochs: (800 / steps).max((3000 / steps).min(10)).clamp(least_epochs, 50),
            augmentation: for_classes(data, settings.augmentation),
            ..settings
        }
    }

    /// A recipe for pretrained weights, to go with [`Trainer::classifier_first`](super::Trainer) and
    /// [`Self::for_weights_of`]. The fewer the images, the less they are allowed to move the weights.
    pub fn fine_tuning(data: &dyn Dataset) -> Self {
        let is_image = data.shape().len() == 3;
        Self {
            epochs: 7,
            method: Method::Muon,
            learning_rate: 4e-4 * (data.len() as f32 / 4000.0).sqrt().clamp(0.2, 0.6),
            weight_decay: 0.01,
            clip_norm: Some(1.0),
            augmentation: for_classes(
                data,
                Augmentation { zoom: is_image, mirror: is_image, ..Augmentation::default() },
            ),
            freeze_statistics: true,
            ..Self::from_scratch(data)
        }
    }

    /// Scales the rate of [`Self::fine_tuning`] by the size of the filters of `model`, which has its
    /// starting weights. Those of published models differ threefold, and Muon's steps do not.
    #[must_use]
    pub fn for_weights_of(self, model: &(impl Module + ?Sized)) -> Self {
        Self { learning_rate: self.learning_rate * weight_scale(model), ..self }
    }
}

/// Other targets than classes may not survive it.
fn for_classes(data: &dyn Dataset, augmentation: Augmentation) -> Augmentation {
    if data.classes().is_empty() { Augmentation::default() } else { augmentation }
}

/// The median root mean square of the filters that have values, over [`SMALL_WEIGHTS`].
pub(super) fn weight_scale(model: &(impl Module + ?Sized)) -> f32 {
    let filters = model
        .parameters()
        .into_iter()
        .filter(|it| it.role() == Role::Weight && it.shape().len() == 4);
    let size =
        |values: &[f32]| (values.iter().map(|x| x * x).sum::<f32>() / values.len() as f32).sqrt();
    let mut sizes: Vec<_> =
        filters.filter_map(|it| Some(size(it.value().ok()?.as_slice()))).collect();
    sizes.sort_by(f32::total_cmp);
    sizes.get(sizes.len() / 2).map_or(1.0, |median| (median / SMALL_WEIGHTS).clamp(0.5, 2.5))
}

/// The recipe of a [`Job`](super::Job). It has something to `freeze` if it starts from trained weights,
/// which then have this [`weight_scale`].
pub(super) fn for_job(data: &dyn Dataset, freeze: Option<&Freeze>, weight_scale: f32) -> Settings {
    let tuning = Settings::fine_tuning(data);
    let plain = tuning.clone().with_method(Method::Adamw);
    match freeze {
        None => Settings::from_scratch(data),
        Some(Freeze::None) => Settings { learning_rate: 5e-4, freeze_statistics: false, ..plain },
        Some(Freeze::Backbone) => {
            Settings { learning_rate: 2.0 * CLASSIFIER_RATE * plain.learning_rate, ..plain }
        }
        Some(Freeze::Auto | Freeze::Paths(_)) => {
            // Data that gains much from a gentle round is unlike ImageNet, and has fine detail to learn.
            let later_augmentation = Augmentation { zoom: false, ..tuning.augmentation };
            let trial = Trial { epochs: tuning.epochs, later_rate: 2.0, later_augmentation };
            let learning_rate = weight_scale * tuning.learning_rate;
            Settings { epochs: 2 * trial.epochs, trial: Some(trial), learning_rate, ..tuning }
        }
    }
}

/// The same for a network that is cut, whose early blocks must learn what the later ones did.
pub(super) fn for_cut_network(recipe: Settings) -> Settings {
    let Some(trial) = recipe.trial else { return recipe };
    let (learning_rate, augmentation) = (CUT_RATE * recipe.learning_rate, trial.later_augmentation);
    Settings { learning_rate, augmentation, trial: None, ..recipe }
}

/// `settings`, without what the trial of their `recipe` would do against a choice of the caller's.
pub(super) fn respecting_changes(mut settings: Settings, recipe: &Settings) -> Settings {
    if settings.trial == recipe.trial
        && let Some(trial) = &mut settings.trial
    {
        if settings.learning_rate != recipe.learning_rate {
            trial.later_rate = 1.0;
        }
        if settings.augmentation != recipe.augmentation {
            trial.later_augmentation = settings.augmentation;
        }
        settings.trial.take_if(|_| settings.epochs != recipe.epochs);
    }
    settings
}
