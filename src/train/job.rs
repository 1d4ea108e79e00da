use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::trainer::{go_on, heard_by_first};
use super::{Event, Existing, Outcome, RunFolder, Settings, Trainer};
use crate::data::{Dataset, Loading, Source};
use crate::error::{Result, ensure};
use crate::model::{Architecture, Description, Network};
use crate::nn::Module;
use crate::optim::Group;
use crate::{Ranks, Runtime};

/// Where a network's first weights come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// They are random.
    #[default]
    Scratch,
    /// The architecture's ImageNet weights, from the hub.
    Pretrained,
    /// A safetensors file: a saved model, or weights alone.
    Weights(PathBuf),
}

/// What stays as it is, of a network that starts from trained weights.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Freeze {
    /// All but the classifier in the first epoch, and after it the running statistics.
    #[default]
    Auto,
    /// Nothing, from the first step on.
    None,
    /// All but the classifier, throughout.
    Backbone,
    /// As [`Self::Auto`], and throughout the parameters under these paths, such as `blocks.0`.
    Paths(Vec<String>),
}

/// All that `mobigrad train` does: from a data set's path to a run folder with a saved model.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// What [`Source::open`] takes. `None` is the bundled Fashion-MNIST.
    pub data: Option<PathBuf>,
    /// A built-in model's name, or a model file. `None` is the architecture saved with the weights,
    /// or `mobilenet_mini` for idx files from scratch, or else `mobilenetv2_100`.
    pub model: Option<PathBuf>,
    /// The input's rows and columns, in place of the model's.
    pub size: Option<[usize; 2]>,
    /// The width multiplier, in place of the model's.
    pub width: Option<f64>,
    /// The first weights.
    pub start: Start,
    /// Which of them stay.
    pub freeze: Freeze,
    /// How the data is loaded. Its seed is the run's.
    pub loading: Loading,
    /// The run folder.
    pub out: PathBuf,
    /// What to do with a run that is there.
    pub existing: Existing,
}

/// How much faster than pretrained layers a classifier learns, when no stage of its own fits it.
const CLASSIFIER_RATE: f32 = 10.0;

impl Job {
    /// Runs it. `adjust` can change the settings that were chosen for the data and the start. See
    /// [`Trainer::cancelled_by`] for `cancel`.
    pub fn run(
        &self,
        adjust: impl FnOnce(Settings) -> Settings,
        cancel: &AtomicBool,
        observer: impl FnMut(Event),
    ) -> Result<Outcome> {
        let ranks = Ranks::current()?;
        ranks.together(|| self.run_among(ranks, adjust, cancel, heard_by_first(ranks, observer)))
    }

    fn run_among(
        &self,
        ranks: Ranks,
        adjust: impl FnOnce(Settings) -> Settings,
        cancel: &AtomicBool,
        mut observer: impl FnMut(Event),
    ) -> Result<Outcome> {
        let (start, is_tuned) = (Instant::now(), self.start != Start::Scratch);
        let source = self.data.as_ref().map_or_else(Source::fashion_mnist, Source::open)?;
        let network = self.architecture(&source)?.build()?;
        self.apply_freeze(&network)?;
        let folder = RunFolder::open(&self.out, self.existing)?;
        // The trainer gives the others rank 0's weights, so a download happens once.
        if ranks.is_first() {
            self.load_weights(&network)?;
        }
        let description = Description::new(network.architecture(), source.classes().to_vec());
        let data = source.load(&description.preprocessing, &self.loading, |done, total| {
            observer(Event::Loading { done, total });
            go_on(Some(cancel))
        })?;
        observer(Event::Loaded(&data));

        let settings = adjust(Settings { seed: self.loading.seed, ..self.recipe(&data.train) });
        let learning_rate = Some(CLASSIFIER_RATE * settings.learning_rate);
        let hurried = settings
            .optimizer()
            .group(network.classifier(), Group { learning_rate, ..Group::default() });
        let mut trainer =
            Trainer::new(&network, settings).keep_in(&folder, &description).cancelled_by(cancel);
        (trainer.start, trainer.facts) = (start, super::facts::of_job(self));
        if is_tuned && self.freeze == Freeze::None {
            trainer.optimizer = Some(hurried);
        } else if is_tuned {
            trainer = trainer.classifier_first(network.features(), network.classifier());
        }
        if let Some(test) = &data.test {
            trainer = trainer.test(test);
        }
        trainer.fit(&data.train, &data.validation, observer)
    }

    fn architecture(&self, source: &Source) -> Result<Architecture> {
        let saved = match &self.start {
            Start::Weights(path) => Description::read(path)?,
            _ => None,
        };
        let own_input = source.preprocessing().filter(|_| self.start == Start::Scratch);
        let mut architecture =
            match (&self.model, saved.as_ref().and_then(|saved| saved.architecture.clone())) {
                (Some(model), _) => Architecture::open(model)?,
                (None, Some(saved)) => saved,
                (None, None) if own_input.is_some() => Architecture::open("mobilenet_mini")?,
                (None, None) => Architecture::open("mobilenetv2_100")?,
            };
        if let Some(saved) = saved {
            architecture = architecture.with_preprocessing(saved.preprocessing);
        } else if self.start == Start::Scratch
            && Architecture::built_in().any(|model| model == architecture)
        {
            // Nothing ties a built-in model with random weights to its usual input.
            architecture = match own_input {
                Some(input) => architecture.with_preprocessing(input),
                None => architecture.with_channels(3),
            };
        }
        architecture = self.size.into_iter().fold(architecture, Architecture::with_size);
        architecture = self.width.into_iter().fold(architecture, Architecture::with_width);
        Ok(architecture.with_classes(source.classes().len()))
    }

    fn load_weights(&self, network: &Network) -> Result<()> {
        let runtime = Runtime::new(self.loading.seed);
        match &self.start {
            Start::Scratch => Ok(()),
            Start::Pretrained => network.load_pretrained(&runtime).map(drop),
            Start::Weights(path) => network.start_from(&runtime, path).map(drop),
        }
    }

    fn apply_freeze(&self, network: &Network) -> Result<()> {
        match &self.freeze {
            Freeze::Auto | Freeze::None => return Ok(()),
            Freeze::Backbone => network.features().freeze(),
            Freeze::Paths(paths) => {
                for path in paths {
                    network.select(path)?.freeze();
                }
            }
        }
        ensure!(
            self.start != Start::Scratch,
            "freezing needs trained weights: pass --pretrained or --weights"
        );
        let is_frozen = network.classifier().parameters().iter().any(crate::Parameter::is_frozen);
        ensure!(!is_frozen, "the classifier cannot be frozen: it is fitted to the new classes");
        Ok(())
    }

    fn recipe(&self, data: &dyn Dataset) -> Settings {
        let tuning = Settings::fine_tuning(data);
        match (&self.start, &self.freeze) {
            (Start::Scratch, _) => Settings::from_scratch(data),
            (_, Freeze::None) => {
                Settings { learning_rate: 5e-4, freeze_statistics: false, ..tuning }
            }
            (_, Freeze::Backbone) => {
                Settings { learning_rate: CLASSIFIER_RATE * tuning.learning_rate, ..tuning }
            }
            (_, Freeze::Auto | Freeze::Paths(_)) => tuning,
        }
    }
}
