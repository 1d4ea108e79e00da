//! A job's architecture, input and first weights, from its flags, its weights and its data.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Job, Start};
use crate::Runtime;
use crate::data::{Fingerprints, SMALL_SIDE, Source, Survey};
use crate::error::{Result, ensure};
use crate::model::{Architecture, Description, Network, Origin, Preprocessing};
use crate::text::{composed, last_part};
use crate::train::setup::Setup;

const PHOTO_MODEL: &str = "mobilenetv2_100";
/// The only weights of this built-in model have a normalisation of their own, so they go by hub name.
const MOBILENET_V1: [&str; 2] = ["mobilenetv1_100", "timm/mobilenetv1_100.ra4_e3600_r224_in1k"];

impl Job {
    /// All of a setup but its recipe. A `stored` one is changed only by flags that contradict it, for
    /// which the trainer then refuses to go on.
    pub(super) fn set_up(
        &self,
        source: &Source,
        stored: Option<Setup>,
        note: &mut dyn FnMut(&str),
    ) -> Result<Setup> {
        let (mut architecture, mut setup) = match stored {
            Some(stored) => (self.resumed_architecture(&stored)?, stored),
            None => self.choose(source, note)?,
        };
        architecture = self.size.into_iter().fold(architecture, Architecture::with_size);
        architecture = self.width.into_iter().fold(architecture, Architecture::with_width);
        architecture = self
            .cut_after
            .as_deref()
            .into_iter()
            .try_fold(architecture, Architecture::cut_after)?;
        if let Some(fit) = self.fit {
            let input = architecture.preprocessing().clone().with_fit(fit);
            architecture = architecture.with_preprocessing(input);
        }
        setup.start = setup.start.or_else(|| self.start_in_words());
        let architecture = Some(architecture.with_classes(source.classes().len()));
        Ok(Setup { architecture, outline: None, ..setup })
    }

    /// The file or hub name of the starting weights, unless they are the architecture's own.
    fn named_weights(&self) -> Option<&Path> {
        match (&self.start, self.model.as_deref()) {
            (Start::Weights(path), _) => Some(path),
            (Start::Pretrained, Some(model)) if model == MOBILENET_V1[0] => {
                Some(Path::new(MOBILENET_V1[1]))
            }
            (_, model) => model.filter(|model| matches!(Origin::of(model), Origin::Hub(_))),
        }
    }

    fn start_in_words(&self) -> Option<String> {
        match self.named_weights().map(Origin::of) {
            Some(Origin::Hub(name)) => Some(name.to_owned()),
            Some(Origin::File(path)) => Some(last_part(path)),
            None => (self.start == Start::Pretrained).then(|| "ImageNet weights".to_owned()),
        }
    }

    fn choose(&self, source: &Source, note: &mut dyn FnMut(&str)) -> Result<(Architecture, Setup)> {
        let (survey, mut setup) = (source.survey(), Setup::default());
        let is_tuned = self.start_in_words().is_some();
        let origin = self.named_weights().map(Origin::of);
        let described = origin.as_ref().map(Origin::description).transpose()?.flatten();
        let mut is_saved = false;
        if let Some(Origin::File(path)) = origin
            && let Some(saved) = Description::read(path)?
        {
            let known: HashSet<_> = saved.classes.iter().map(|name| composed(name)).collect();
            setup.kept_classes =
                source.classes().iter().filter(|it| known.contains(&composed(it))).count();
            setup.seen = seen_by(path, note)?;
            is_saved = true;
        }
        // A teacher passes on what it was trained on.
        if let Some(path) = self.teacher.as_deref().filter(|path| path.exists()) {
            setup.seen.merge(seen_by(path, note)?);
        }

        let theirs = described.as_ref().and_then(|described| described.architecture.as_ref());
        let mut architecture = match (&self.model, theirs) {
            (Some(model), _) => with_weights_of(Architecture::open(model)?, theirs),
            (None, Some(theirs)) => theirs.clone(),
            (None, None) => Architecture::open(self.default_model(source, &survey, is_tuned))?,
        };
        // A classifier's rows are for the features of the block that it follows.
        let ending = self
            .cut_after
            .as_deref()
            .into_iter()
            .try_fold(architecture.clone(), Architecture::cut_after)?;
        if theirs.is_some_and(|theirs| theirs.last_block() != ending.last_block()) {
            setup.kept_classes = 0;
        }
        if let Some(theirs) = theirs.or((self.start == Start::Pretrained).then_some(&architecture))
        {
            let width = self.width.unwrap_or(theirs.width());
            ensure!(
                width == theirs.width(),
                "the weights are for a width of {}, and `Job::width` is {width}: leave it out, train from \
                 scratch, or give the hub name of weights for that width",
                theirs.width()
            );
        }
        let is_file = self.model.as_deref().is_some_and(|model| {
            !Architecture::is_built_in(model) && matches!(Origin::of(model), Origin::File(_))
        });
        let input = described.as_ref().map_or(architecture.preprocessing(), |it| &it.preprocessing);
        let input = match source.preprocessing() {
            // The same task goes on as it was, so that its model competes as it validated.
            _ if is_saved && setup.kept_classes == source.classes().len() => input.clone(),
            _ if is_file && architecture.chooses_fit() => survey.decoding_for(input),
            _ if is_file || is_saved => survey.decoding_for(input).with_fit(survey.fit()),
            Some(own) if !is_tuned => own,
            _ if !is_tuned => {
                survey.input_for(architecture.clone().with_channels(3).preprocessing(), false)
            }
            _ => survey.input_for(input, true),
        };
        // A crop that is asked for is the model's own crop, margin and all.
        let own = described.as_ref().map_or(architecture.preprocessing(), |it| &it.preprocessing);
        let crop_fraction =
            if self.fit.is_some() { own.crop_fraction } else { input.crop_fraction };
        architecture = architecture.with_preprocessing(Preprocessing { crop_fraction, ..input });
        if let (Some(Origin::File(path)), None) = (origin, described) {
            let ((padding, epsilon), input) =
                (architecture.convolutions(), architecture.preprocessing());
            note(&format!(
                "{} has no config.json beside it, so it is assumed to be {} with {padding:?} padding, an \
                 epsilon of {epsilon:e}, mean {:?} and std {:?}",
                path.display(),
                architecture.name(),
                input.mean,
                input.std
            ));
        }
        Ok((architecture, setup))
    }

    fn default_model(&self, source: &Source, survey: &Survey, is_tuned: bool) -> &'static str {
        let side = self
            .size
            .map_or(survey.side(), |[rows, columns]| (rows as f64 * columns as f64).sqrt());
        match (side <= SMALL_SIDE || source.preprocessing().is_some(), survey.has_colour()) {
            (true, true) if !is_tuned => "convnet_mini",
            (true, false) if !is_tuned => "mobilenet_mini",
            _ => PHOTO_MODEL,
        }
    }

    /// A model file that is gone, or a hub that is out of reach, does not stop a run that has begun.
    fn resumed_architecture(&self, stored: &Setup) -> Result<Architecture> {
        let is_at_hand = |model: &&PathBuf| Architecture::is_built_in(model) || model.exists();
        let given = self.model.as_ref().filter(is_at_hand).map(Architecture::open).transpose()?;
        let architecture = match (given, &stored.architecture, self.named_weights()) {
            (Some(given), Some(stored), _) if !given.is_defined_as(stored) => {
                given.with_preprocessing(stored.preprocessing().clone())
            }
            (_, Some(stored), _) => stored.clone(),
            (Some(given), None, _) => given,
            (None, None, weights) => {
                let saved =
                    weights.map(|path| Origin::of(path).description()).transpose()?.flatten();
                let name = stored.outline.as_ref().map_or(PHOTO_MODEL, |(_, name)| name);
                saved
                    .and_then(|saved| saved.architecture)
                    .map_or_else(|| Architecture::open(name), Ok)?
            }
        };
        Ok(stored
            .outline
            .iter()
            .fold(architecture, |it, (input, _)| it.with_preprocessing(input.clone())))
    }

    pub(super) fn load_weights(&self, network: &Network, classes: &[String]) -> Result<()> {
        let runtime = Runtime::new(self.loading.seed);
        match self.named_weights() {
            Some(weights) => {
                let path = Origin::of(weights).weights()?;
                network.start_from(&runtime, &path)?;
                network.keep_classes(classes, &path).map(drop)
            }
            None if self.start == Start::Pretrained => network.load_pretrained(&runtime).map(drop),
            None => Ok(()),
        }
    }
}

/// What the saved model at `path` was trained on.
fn seen_by(path: &Path, note: &mut dyn FnMut(&str)) -> Result<Fingerprints> {
    Ok(Fingerprints::of_model(path)?.unwrap_or_else(|| {
        note(&format!(
            "{} has no fingerprints beside it, so validation may count images that it was trained on",
            path.display()
        ));
        Fingerprints::default()
    }))
}

/// `model`, with what its weights need and no shape shows.
fn with_weights_of(model: Architecture, theirs: Option<&Architecture>) -> Architecture {
    match theirs {
        Some(theirs) if model.is_defined_as(theirs) => theirs.clone(),
        Some(theirs) => {
            let (padding, epsilon) = theirs.convolutions();
            model.with_convolutions(padding, epsilon)
        }
        None => model,
    }
}
