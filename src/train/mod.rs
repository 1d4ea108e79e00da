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
mod event;
mod facts;
mod feed;
mod folder;
mod head;
mod identity;
mod job;
mod pace;
mod progress;
mod recipe;
mod record;
mod replicas;
mod run;
mod settings;
mod setup;
mod state;
mod step;
mod tracker;
mod trainer;
mod validation;
mod weights;

pub use event::{EpochMetrics, Event, Outcome, Plan, Stage, Stop};
pub(crate) use facts::{trained_count, without_checksum};
pub use folder::{Existing, RunFolder};
pub use job::{Freeze, Job, Start};
pub use record::Record;
pub use settings::{Method, Settings, Trial};
pub use tracker::Tracker;
pub use trainer::Trainer;
pub use validation::{evaluate, evaluate_in};

pub use crate::task::classify::{ClassScore, Evaluation, Teacher, Verdict};
pub(crate) use crate::task::classify::{Mistake, Review};
pub use crate::task::{Examples, Measures, Metric, Scores, Task};
