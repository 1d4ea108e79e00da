mod network;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::recipe::CLASSIFIER_RATE;
use super::setup::Setup;
use super::trainer::{check_cancelled, heard_by_first};
use super::{Event, Existing, Outcome, RunFolder, Settings, Teacher, Trainer, facts, recipe};
use crate::data::{Loading, Rules, Source, TableLayout};
use crate::error::{InFile, Result, ensure};
use crate::model::{Classifier, Description, Fit, Network};
use crate::nn::Module;
use crate::optim::Group;
use crate::{Precision, Ranks};

/// Where a network's first weights come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// They are random.
    #[default]
    Scratch,
    /// The architecture's ImageNet weights, from the hub.
    Pretrained,
    /// A safetensors file: a saved model, or weights alone. Or a hub name.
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
    /// Where its tables have what.
    pub layout: TableLayout,
    /// A built-in model's name, a model file, or a hub name, which brings its weights. `None` is the
    /// architecture of the weights, or else one that suits the images.
    pub model: Option<PathBuf>,
    /// The input's rows and columns, in place of those that suit the model and the images.
    pub size: Option<[usize; 2]>,
    /// How an image gets that size, in place of a fit that shows all of it.
    pub fit: Option<Fit>,
    /// The width multiplier, in place of the model's.
    pub width: Option<f64>,
    /// The block after which the model is [cut](crate::model::Architecture::cut_after).
    pub cut_after: Option<String>,
    /// A saved model to learn from, beside the labels.
    pub teacher: Option<PathBuf>,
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
    /// Whether to keep pictures of the data out of the record and the report.
    pub omits_thumbnails: bool,
}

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
        let start = Instant::now();
        let resumes = self.existing == Existing::Resume;
        let stored =
            Setup::of_first(
                ranks,
                || if resumes { Setup::stored_in(&self.out) } else { Ok(None) },
            )?;
        let rules = stored.as_ref().map_or(Rules::Current, |stored| stored.rules);
        let source = match &self.data {
            Some(path) => Source::open_under(path, &self.layout, rules)?,
            None => Source::fashion_mnist()?.under(rules),
        };
        let (is_resumed, mut note) = (stored.is_some(), |text: &str| observer(Event::Note(text)));
        let setup = Setup::of_first(ranks, || self.set_up(&source, stored, &mut note).map(Some))?;
        let mut setup = setup.expect("rank 0 has made one");
        let network = setup.architecture.as_ref().expect("it is set up").build()?;
        self.apply_freeze(&network, &setup)?;
        let folder = RunFolder::open(&self.out, self.existing)?;
        // The trainer gives the others rank 0's weights, so a download happens once.
        if ranks.is_first() && !is_resumed {
            self.load_weights(&network, source.classes())?;
        }
        let description = Description::new(network.architecture(), source.classes().to_vec());
        let teacher =
            self.teacher.as_deref().map(|path| open_teacher(path, &description)).transpose()?;
        let loading = Loading { seen: setup.seen.clone(), ..self.loading.clone() };
        let data = source.load(&description.preprocessing, &loading, |done, total| {
            observer(Event::Loading { done, total });
            check_cancelled(Some(cancel))
        })?;
        observer(Event::Loaded(&data));

        let freeze = setup.start.as_ref().map(|_| &self.freeze);
        let weight_scale = ranks.of_first(recipe::weight_scale(&network).into())? as f32;
        let rounds = ranks.of_first(f64::from(Precision::auto() == Precision::Bf16))? > 0.0;
        let recipe = setup.recipe.get_or_insert_with(|| {
            let precision = if rounds { Precision::Bf16 } else { Precision::F32 };
            let whole =
                Settings { precision, ..recipe::for_job(&data.train, freeze, weight_scale) };
            if self.cut_after.is_some() { recipe::for_cut_network(whole) } else { whole }
        });
        let settings = adjust(Settings { seed: self.loading.seed, ..recipe.clone() });
        let settings = recipe::respecting_changes(settings, recipe);
        // A resumed run keeps it without being told.
        recipe.precision = settings.precision;
        let learning_rate = Some(CLASSIFIER_RATE * settings.learning_rate);
        let hurried = settings
            .optimizer()
            .group(network.classifier(), Group { learning_rate, ..Group::default() });
        let mut trainer =
            Trainer::new(&network, settings).keep_in(&folder, &description).cancelled_by(cancel);
        (trainer.start, trainer.facts) = (start, facts::of_job(self, setup.start.as_deref()));
        (trainer.setup, trainer.has_thumbnails) = (Some(&setup), !self.omits_thumbnails);
        trainer.has_rows = setup.kept_classes > 0;
        trainer.start_competes = setup.kept_classes == description.classes.len();
        match freeze {
            None => {}
            Some(Freeze::None) => trainer.optimizer = Some(hurried),
            Some(_) => trainer = trainer.classifier_first(network.features(), network.classifier()),
        }
        if let Some(test) = &data.test {
            trainer = trainer.test(test);
        }
        if let Some(teacher) = &teacher {
            trainer = trainer.teacher(teacher);
        }
        trainer.fit(&data.train, &data.validation, observer)
    }

    fn apply_freeze(&self, network: &Network, setup: &Setup) -> Result<()> {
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
            setup.start.is_some(),
            "freezing needs trained weights: pass `Start::Pretrained` or `Start::Weights`"
        );
        let is_frozen = network.classifier().parameters().iter().any(crate::Parameter::is_frozen);
        ensure!(!is_frozen, "the classifier cannot be frozen: it is fitted to the new classes");
        Ok(())
    }
}

fn open_teacher(path: &Path, student: &Description) -> Result<Teacher> {
    let classifier = Classifier::open(path)?;
    classifier.check_memory().and_then(|()| Teacher::new(classifier, student)).in_file(path)
}
