//! Data sets, decoding, augmentation and batches.
//!
//! A [`Source`] lists labelled images. [`Source::load`] decodes them once into [`Splits`], each a
//! [`Dataset`], which [`Batches`] turns into tensors. `docs/data.md` has the layouts.
//!
//! ```
//! use mobigrad::data::{Dataset, Loading, Source};
//!
//! let source = Source::fashion_mnist()?;
//! let preprocessing = source.preprocessing().expect("its images are all of one size");
//! let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(()))?;
//! let batch = data.train.batches(64).shuffled(0).get(0)?;
//! assert_eq!(batch.images.shape(), [64, 28, 28, 1]);
//! # Ok::<(), mobigrad::Error>(())
//! ```

mod allowance;
mod augment;
mod batches;
mod cache;
mod calibrating;
mod copies;
mod dataset;
#[cfg(feature = "images")]
mod decode;
mod fingerprints;
#[cfg(feature = "images")]
mod folders;
mod idx;
mod images;
#[cfg(feature = "images")]
mod listing;
mod loading;
mod names;
mod picture;
#[cfg(feature = "images")]
mod predict;
mod scoring;
mod sharing;
mod sketch;
mod source;
#[cfg(feature = "images")]
mod split_names;
mod splits;
mod survey;
#[cfg(feature = "images")]
mod table;
mod warp;

pub use augment::Augmentation;
pub(crate) use batches::Flips;
pub use batches::{Batch, Batches};
pub use calibrating::QuantizingData;
pub(crate) use dataset::check;
pub use dataset::{Arrays, Dataset};
pub use fingerprints::Fingerprints;
pub use images::Images;
pub use loading::{Findings, Loading};
pub use picture::Picture;
pub use scoring::Scope;
pub(crate) use source::Rules;
pub use source::{Source, TableLayout};
pub use splits::Splits;
pub(crate) use survey::SMALL_SIDE;
pub use survey::Survey;
