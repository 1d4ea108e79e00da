//! The training loop, checkpoints and evaluation. It emits [`Event`]s and prints nothing.
//!
//! ```
//! use mobigrad::data::{Loading, Source};
//! use mobigrad::nn::{Flatten, Linear, Sequential};
//! use mobigrad::train::{Settings, Trainer};
//!
//! let source = Source::fashion_mnist()?;
//! let preprocessing = source.preprocessing().expect("its images are all of one size");
//! let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(()))?;
//! let model = Sequential::new().then(Flatten).then(Linear::new(28 * 28, 10));
//! let settings = Settings { epochs: 2, ..Settings::from_scratch(&data.train) };
//! let outcome = Trainer::new(&model, settings).fit(&data.train, &data.validation, |_| {})?;
//! assert!(outcome.validation.accuracy() > 0.75);
//! # Ok::<(), mobigrad::Error>(())
//! ```

mod batch_size;
mod buckets;
mod checkpoint;
mod evaluation;
mod event;
mod facts;
mod folder;
mod identity;
mod job;
mod mirrors;
mod objective;
mod pace;
mod probe;
mod progress;
mod recipe;
mod record;
mod replicas;
mod review;
mod run;
mod settings;
mod setup;
mod step;
mod tracker;
mod trainer;
mod weights;

pub use evaluation::{ClassScore, Evaluation, Verdict, evaluate};
pub use event::{EpochMetrics, Event, Outcome, Plan, Stage, Stop};
pub(crate) use facts::trained_count;
pub use folder::{Existing, RunFolder};
pub use job::{Freeze, Job, Start};
pub use record::Record;
pub(crate) use review::{Mistake, Review};
pub use settings::{Method, Settings, Trial};
pub use tracker::Tracker;
pub use trainer::Trainer;
