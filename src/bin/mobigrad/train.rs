use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::exit;
use std::time::Duration;

use mobigrad::data::{Augmentation, Loading};
use mobigrad::model::Fit;
use mobigrad::report::Reporter;
use mobigrad::train::{Existing, Freeze, Job, Method, Settings, Start};
use mobigrad::{Error, Precision, Ranks, Result};

use crate::options::{self, Columns, Reading, Threads, duration, positive, warn};
use crate::process::set_by_signals;

const EXAMPLES: &str = "\
Examples:
  mobigrad train                                    a small network on the bundled Fashion-MNIST
  mobigrad train --data photos/ --pretrained        fine-tune MobileNetV2 on photos/CLASS/*.jpg
  mobigrad train --data photos/ --pretrained --resume
  mobigrad train --data list.csv --model mobilenetv3_small_100 --size 160x120 --time 10m
  mpirun -n 4 --bind-to none mobigrad train --data photos/ --batch 128";

/// Trains a classifier, from scratch or from pretrained weights.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Class folders, a CSV file of path and label, or idx files [default: bundled Fashion-MNIST]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// A name from `mobigrad models`, a model file, or a hub name with its weights [default:
    /// mobilenetv2_100, or from scratch a small one for small images]
    #[arg(long, value_name = "NAME|FILE")]
    model: Option<PathBuf>,
    /// Start from the model's ImageNet weights
    #[arg(long)]
    pretrained: bool,
    /// Start from these weights: a saved model, a file of timm's or a hub name
    #[arg(long, value_name = "FILE", conflicts_with = "pretrained")]
    weights: Option<PathBuf>,
    /// What stays fixed: auto (all but the classifier in the first epoch), none, backbone, or paths
    /// such as conv_stem,blocks.0
    #[arg(long, value_name = "WHAT", default_value = "auto", value_parser = freeze)]
    freeze: Freeze,
    /// The input's size, such as 224, or 160x120 for a width of 160 [default: by the model and the
    /// images]
    #[arg(long, value_parser = options::size)]
    size: Option<[usize; 2]>,
    /// How an image gets that size: crop, stretch or pad [default: one that shows all of it]
    #[arg(long, value_parser = fit)]
    fit: Option<Fit>,
    /// The width multiplier [default: 1]
    #[arg(long, value_parser = positive)]
    width: Option<f64>,
    /// End the model after this block or stage, such as blocks.3.1, for a much smaller one
    #[arg(long, value_name = "BLOCK")]
    cut_after: Option<String>,
    /// Learn from this saved model's answers as well as from the labels
    #[arg(long, value_name = "MODEL")]
    teacher: Option<PathBuf>,
    /// The run folder
    #[arg(long, value_name = "DIR", default_value = "run")]
    out: PathBuf,
    /// Go on from the folder's checkpoint. With more --epochs or --time, a finished run goes on too
    #[arg(long)]
    resume: bool,
    /// Replace the run that the folder holds, once the new one has a validated model
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Keep pictures of the data out of report.html and record.json
    #[arg(long)]
    no_thumbnails: bool,
    /// Print a line of JSON for each epoch, as in metrics.jsonl
    #[arg(long)]
    json: bool,
    /// Seeds the weights, the split, the order of the images and augmentation
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten, next_help_heading = "Data")]
    reading: Reading,
    #[command(flatten)]
    columns: Columns,
    /// The share to hold out when the data has no validation split [default: 0.2]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    val_share: Option<f64>,
    #[command(flatten, next_help_heading = "Recipe")]
    recipe: Recipe,
}

#[derive(clap::Args)]
struct Recipe {
    /// Passes over the data [default: by the data and the start, or as many as fit in --time]
    #[arg(long)]
    epochs: Option<NonZeroUsize>,
    /// Images in a batch, over all ranks [default: 32, or 64 below 64 pixels a side]
    #[arg(long)]
    batch: Option<NonZeroUsize>,
    /// Add the gradients of this many batches for each update
    #[arg(long, value_name = "BATCHES", default_value = "1")]
    accumulate: NonZeroUsize,
    /// The update rule: muon, adamw, or sgd with a Nesterov momentum of 0.9 [default: by the start]
    #[arg(long, value_parser = method)]
    optimizer: Option<Method>,
    /// The highest learning rate [default: by the start and the optimizer]
    #[arg(long, value_parser = positive)]
    lr: Option<f64>,
    /// Weight decay [default: by the start and the optimizer]
    #[arg(long, value_name = "DECAY")]
    weight_decay: Option<f32>,
    /// The random changes to make: none, or some of zoom, shift, crop, rotate, mirror, flip, vflip,
    /// jitter, mixup and cutmix [default: by the data]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = augmentation)]
    augment: Option<Vec<String>>,
    /// Train on smaller images at first, starting at this share of each side [default: 1]
    #[arg(long, value_name = "SHARE", value_parser = positive)]
    first_scale: Option<f64>,
    /// The format of the images between layers: f32, bf16, or auto for the faster on this CPU
    #[arg(long, value_name = "FORMAT", default_value = "auto", value_parser = precision)]
    precision: std::option::Option<Precision>,
    /// Make each class count the same, however few images it has
    #[arg(long)]
    balance: bool,
    /// Validate and keep a moving average of the weights
    #[arg(long, value_name = "DECAY", num_args = 0..=1, default_missing_value = "0.999", value_parser = share)]
    ema: Option<f64>,
    /// Stop after this many epochs in a row that are not the best
    #[arg(long, value_name = "EPOCHS")]
    patience: Option<NonZeroUsize>,
    /// Train for about this long, or with --epochs no longer, such as 90s, 10m or 2h
    #[arg(long, value_parser = duration)]
    time: Option<Duration>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let job = Job {
            data: self.data,
            model: self.model,
            layout: self.columns.layout(),
            size: self.size,
            fit: self.fit,
            omits_thumbnails: self.no_thumbnails,
            width: self.width,
            cut_after: self.cut_after,
            teacher: self.teacher,
            start: match self.weights {
                Some(path) => Start::Weights(path),
                None if self.pretrained => Start::Pretrained,
                None => Start::Scratch,
            },
            freeze: self.freeze,
            loading: Loading {
                validation_share: self.val_share,
                seed: self.seed,
                ..self.reading.loading()
            },
            out: self.out,
            existing: match (self.resume, self.overwrite) {
                (true, _) => Existing::Resume,
                (_, true) => Existing::Overwrite,
                _ => Existing::Refuse,
            },
        };
        let (cancel, mut reporter) = (set_by_signals()?, Reporter::new(self.json));
        let adjust = |settings| self.recipe.applied_to(settings);
        let ranks = Ranks::current()?;
        // `mpirun` gives a rank a terminal even where its own output goes to a file.
        if ranks.count() > 1 {
            console::set_colors_enabled(false);
        }
        if ranks.is_first() && ranks.idle_cores() > 0 {
            warn(&format!(
                "note: mpirun's binding leaves {} cores of this machine idle: pass it --bind-to none \
                 to use them\n",
                ranks.idle_cores()
            ));
        }
        let result = (self.threads.or(ranks.threads()))
            .install(move || job.run(adjust, &cancel, |event| reporter.show(event)));
        match result {
            // Rank 0 has the error too, and says it once.
            Err(Error::Cancelled) if !ranks.is_first() => exit(crate::INTERRUPTED.into()),
            Err(_) if !ranks.is_first() => exit(1),
            result => result.map(drop),
        }
    }
}

impl Recipe {
    fn applied_to(&self, settings: Settings) -> Settings {
        let method = self.optimizer.unwrap_or(settings.method);
        let mut settings = settings.with_method(method);
        // A stored recipe that has a time has its number of epochs too.
        if let (Some(time), None, None) = (self.time, self.epochs, settings.time_budget) {
            settings = settings.with_time(time);
        }
        let augmentation =
            self.augment.as_ref().map(|list| list.join(",").parse().expect("each was checked"));
        Settings {
            epochs: self.epochs.map_or(settings.epochs, NonZeroUsize::get),
            trial: settings.trial.filter(|_| self.epochs.is_none()),
            first_scale: self.first_scale.map_or(settings.first_scale, |scale| scale as f32),
            batch: self.batch.map_or(settings.batch, NonZeroUsize::get),
            accumulate: self.accumulate.get(),
            learning_rate: self.lr.map_or(settings.learning_rate, |rate| rate as f32),
            weight_decay: self.weight_decay.unwrap_or(settings.weight_decay),
            augmentation: augmentation.unwrap_or(settings.augmentation),
            balance: self.balance,
            average: self.ema.map(|decay| decay as f32),
            patience: self.patience.map(NonZeroUsize::get),
            time_budget: self.time,
            precision: self.precision.unwrap_or(settings.precision),
            ..settings
        }
    }
}

fn freeze(text: &str) -> Result<Freeze> {
    Ok(match text {
        "auto" => Freeze::Auto,
        "none" => Freeze::None,
        "backbone" => Freeze::Backbone,
        paths => Freeze::Paths(paths.split(',').map(String::from).collect()),
    })
}

fn augmentation(name: &str) -> Result<String> {
    name.parse::<Augmentation>().map(|_| name.to_owned())
}

/// `auto` leaves it to the job, so that a resumed run keeps its own.
fn precision(text: &str) -> Result<Option<Precision>> {
    (!text.trim().eq_ignore_ascii_case("auto")).then(|| text.parse()).transpose()
}

fn fit(text: &str) -> Result<Fit, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "give crop, stretch or pad")
}

fn method(text: &str) -> Result<Method, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "give muon, adamw or sgd")
}

fn share(text: &str) -> Result<f64, &'static str> {
    positive(text).ok().filter(|value| *value < 1.0).ok_or("give a number between 0 and 1")
}
