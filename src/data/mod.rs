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

mod augment;
mod batches;
mod cache;
mod dataset;
#[cfg(feature = "images")]
mod decode;
#[cfg(feature = "images")]
mod folders;
mod idx;
mod images;
mod picture;
#[cfg(feature = "images")]
mod predict;
mod sharing;
mod source;
mod splits;
#[cfg(feature = "images")]
mod table;

pub use augment::Augmentation;
pub use batches::{Batch, Batches};
pub(crate) use dataset::check;
pub use dataset::{Arrays, Dataset};
pub use images::Images;
pub use picture::Picture;
pub use source::Source;
pub use splits::{Findings, Loading, Splits};
