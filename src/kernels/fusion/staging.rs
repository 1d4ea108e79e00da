//! The layouts that a [`Source`](super::Source) can be fetched to.
//!
//! The dot product takes two neighbours along the depth in each word. Where the depth is the channels,
//! that is a tile of bf16. Where it is the pixels, it is [`PairedRows`].

use super::Tile;
use crate::kernels::simd::{Floats, Lanes, Number, Vector};

pub(crate) trait Staging: Copy {
    /// Whether each row has room for this many values.
    fn holds(self, width: usize) -> bool;

    /// The part from an even `row` and from `column` on.
    fn part(self, row: usize, column: usize) -> Self;

    /// Writes the start of the first row, and of the second if there is one.
    ///
    /// # Safety
    /// Those rows have the lanes.
    unsafe fn write<V: Vector>(self, lanes: Lanes<V>, first: Floats<V>, second: Option<Floats<V>>);

    /// Itself, if it holds plain floats.
    #[inline(always)]
    fn as_floats(self) -> Option<Tile> {
        None
    }
}

impl<N: Number> Staging for Tile<N> {
    #[inline(always)]
    fn holds(self, width: usize) -> bool {
        self.pitch >= width
    }

    #[inline(always)]
    fn part(self, row: usize, column: usize) -> Self {
        self.from(row, column)
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(self, lanes: Lanes<V>, first: Floats<V>, second: Option<Floats<V>>) {
        // SAFETY: the caller's promise.
        unsafe {
            N::store(lanes, first, self.start, false);
            if let Some(second) = second {
                N::store(lanes, second, self.at(1, 0), false);
            }
        }
    }

    #[inline(always)]
    fn as_floats(self) -> Option<Tile> {
        (size_of::<N>() == 4).then_some(Tile { start: self.start.cast(), pitch: self.pitch })
    }
}

/// A row of words for each two rows. A last row on its own is paired with zeros.
#[derive(Clone, Copy)]
pub(crate) struct PairedRows(pub Tile);

impl Staging for PairedRows {
    #[inline(always)]
    fn holds(self, width: usize) -> bool {
        self.0.holds(width)
    }

    #[inline(always)]
    fn part(self, row: usize, column: usize) -> Self {
        Self(self.0.from(row / 2, column))
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(self, lanes: Lanes<V>, first: Floats<V>, second: Option<Floats<V>>) {
        let v = first.v;
        // SAFETY: the caller's promise.
        unsafe { lanes.store(v.to_words([first, second.unwrap_or(v.zero())]), self.0.start) }
    }
}

/// Two layouts from one fetch.
impl<A: Staging, B: Staging> Staging for (A, B) {
    #[inline(always)]
    fn holds(self, width: usize) -> bool {
        self.0.holds(width) && self.1.holds(width)
    }

    #[inline(always)]
    fn part(self, row: usize, column: usize) -> Self {
        (self.0.part(row, column), self.1.part(row, column))
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(self, lanes: Lanes<V>, first: Floats<V>, second: Option<Floats<V>>) {
        // SAFETY: the caller's promise.
        unsafe {
            self.0.write(lanes, first, second);
            self.1.write(lanes, first, second);
        }
    }
}
