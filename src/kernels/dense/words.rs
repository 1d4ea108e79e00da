//! The operands of the dot product, which has two steps of the depth in each word.

use std::ops::Range;

use crate::kernels::Precision;
use crate::kernels::fusion::{PairedRows, Source, Tile};
use crate::kernels::prefetch::Prefetcher;
use crate::kernels::simd::{Bf16, Vector, each_vector, outlined};

/// What a staged word holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Word {
    Float,
    /// Two neighbouring channels as bf16.
    TwoChannels,
    /// One channel as bf16, for a window and for the next.
    TwoPixels,
}

impl Word {
    /// For a product on `operands` that sums over channels.
    pub fn of_channels(operands: Precision) -> Self {
        if operands == Precision::Bf16 { Self::TwoChannels } else { Self::Float }
    }

    /// The same for one that sums over pixels.
    pub fn of_pixels(operands: Precision) -> Self {
        if operands == Precision::Bf16 { Self::TwoPixels } else { Self::Float }
    }

    #[inline(always)]
    pub fn precision(self) -> Precision {
        if self == Self::Float { Precision::F32 } else { Precision::Bf16 }
    }

    /// The words in a pixel's `channels`.
    #[inline(always)]
    pub fn across(self, channels: usize) -> usize {
        channels >> u32::from(self == Self::TwoChannels)
    }

    /// The rows of words in `pixels`.
    #[inline(always)]
    pub fn down(self, pixels: usize) -> usize {
        if self == Self::TwoPixels { pixels.div_ceil(2) } else { pixels }
    }
}

/// # Safety
/// As for [`Source::fetch`].
#[inline(always)]
pub(super) unsafe fn fetch_words<V: Vector>(
    v: V,
    source: &Source,
    pixels: Range<usize>,
    channels: Range<usize>,
    (to, word): (Tile, Word),
    prefetcher: &mut Prefetcher,
) {
    let pixels = pixels.into();
    // SAFETY: the caller's promise.
    unsafe {
        if const { !V::MAY_HAVE_DOT } || word == Word::Float {
            source.fetch(v, pixels, channels, to, prefetcher)
        } else if word == Word::TwoChannels {
            source.fetch(v, pixels, channels, to.cast::<Bf16>(), prefetcher)
        } else {
            source.fetch(v, pixels, channels, PairedRows(to), prefetcher)
        }
    }
}

/// Makes each float of `row` a word, with the one that is `distance` further on.
#[inline(always)]
pub(super) fn pair_with_next<V: Vector>(v: V, row: &mut [f32], distance: usize) {
    let (len, row) = (row.len() - distance, row.as_mut_ptr());
    outlined!(v, {
        // SAFETY: both places are in the row, and neither has been written yet.
        each_vector!(v, 0..len, |at, lanes| unsafe {
            let pair = [lanes.load(row.add(at)), lanes.load(row.add(at + distance))];
            lanes.store(v.to_words(pair), row.add(at))
        })
    })
}
