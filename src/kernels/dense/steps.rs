//! The order in which a task goes through a product of pixels and a packed filter.
//!
//! Loop order: blocks of pixels, groups of panels that fit the second-level cache, chunks of pixels.
//! A chunk is staged when the first group reaches it, and prefetched only one step before, since a
//! large filter pushes all else out of the cache.

use std::ops::Range;

use super::panels::{MAX_ROWS, Panels, ROW_GRAIN};
use super::patches::Patches;

/// Floats of packed filter in a group of panels, which is to stay in the second-level cache.
const GROUP_FLOATS: usize = 48 << 10;
/// Floats of input and output in a chunk, which is to stay in the first-level cache.
const CHUNK_FLOATS: usize = 6 << 10;
/// Pixels in a block if the matrix is large, since each block reads all of it again.
const LONG_BLOCK_PIXELS: usize = 4 * ROW_GRAIN;

/// Sizes in the units of some [`Patches`].
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub block: usize,
    chunk: usize,
    /// Blocks and chunks are multiples of it.
    pub grain: usize,
    /// Panels in a group.
    group: usize,
}

/// One chunk of a block, times one group of panels.
#[derive(Clone)]
pub(super) struct GemmStep {
    pub block: Range<usize>,
    pub chunk: Range<usize>,
    pub panels: Range<usize>,
    pub is_first_group: bool,
}

impl Blocking {
    /// For a product of `depth` by `panels`, which reads and writes `floats_per_pixel`.
    pub fn new(patches: &Patches, panels: &Panels, depth: usize, floats_per_pixel: usize) -> Self {
        let group = (GROUP_FLOATS / (depth * panels.columns[0].len()).max(1)).max(1);
        let pixels = (CHUNK_FLOATS / floats_per_pixel / ROW_GRAIN).clamp(2, 8) * ROW_GRAIN;
        let chunk = patches.block_units(pixels);
        let short = Self { block: chunk, chunk, grain: patches.block_units(MAX_ROWS), group };
        if group < panels.columns.len() { short.for_matrix(patches, usize::MAX) } else { short }
    }

    /// The same with blocks long enough to be worth reading a matrix of `floats` for each.
    pub fn for_matrix(self, patches: &Patches, floats: usize) -> Self {
        let pixels = if floats > 2 * CHUNK_FLOATS { LONG_BLOCK_PIXELS } else { 0 };
        let pixels = pixels * patches.word.precision().per_word();
        if patches.is_banded() {
            // A band is staged whole. Its windows share what is staged, so twice as many fit.
            let block = patches.block_units(2 * pixels).max(self.block);
            return Self { block, chunk: block, ..self };
        }
        Self { block: pixels.max(self.block), ..self }
    }

    /// About the number of [`Self::steps`].
    pub fn step_count(self, units: usize, panels: usize) -> usize {
        units.div_ceil(self.chunk) * panels.div_ceil(self.group)
    }

    /// The same with one step for each block, for work that cannot start on less.
    pub fn ungrouped(self) -> Self {
        Self { chunk: self.block, group: usize::MAX / 2, ..self }
    }

    /// The same with all `units` in one block.
    pub fn whole(self, units: usize) -> Self {
        let chunk = if self.chunk == self.block { units } else { self.chunk };
        Self { block: units, chunk, ..self }.evened(units)
    }

    /// The same with blocks that cut `units` evenly.
    pub fn evened(self, units: usize) -> Self {
        // A quarter too long is better than one more piece.
        let even = |total: usize, size: usize| {
            let count = total.saturating_sub(size / 4).div_ceil(size).max(1);
            total.div_ceil(count).next_multiple_of(self.grain)
        };
        let block = even(units, self.block);
        let chunk = if self.chunk == self.block { block } else { even(block, self.chunk) };
        Self { block, chunk, ..self }
    }

    /// Each step of `units` and `panels`, with the one after it. The last is followed by the units
    /// that come next in memory, of which there are `total`.
    #[inline(always)]
    pub fn steps(
        self,
        units: Range<usize>,
        panels: Range<usize>,
        total: usize,
    ) -> impl Iterator<Item = (GemmStep, GemmStep)> {
        let cut = |start: usize, size: usize, end: usize| start..end.min(start + size);
        let first_group = cut(panels.start, self.group, panels.end);
        let begin = move |start: usize| {
            let block = cut(start, self.block, if start < units.end { units.end } else { total });
            let chunk = cut(start, self.chunk, block.end);
            GemmStep { block, chunk, panels: first_group.clone(), is_first_group: true }
        };
        let mut step = begin(units.start);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let GemmStep { block, chunk, panels: group, .. } = step.clone();
                let next = if chunk.end < block.end {
                    GemmStep { chunk: cut(chunk.end, self.chunk, block.end), ..step.clone() }
                } else if group.end < panels.end {
                    let (chunk, panels) = (
                        cut(block.start, self.chunk, block.end),
                        cut(group.end, self.group, panels.end),
                    );
                    GemmStep { block: block.clone(), chunk, panels, is_first_group: false }
                } else {
                    begin(block.end)
                };
                (block.start < units.end)
                    .then(|| (std::mem::replace(&mut step, next.clone()), next))
            },
        )
    }
}

impl GemmStep {
    pub fn opens_block(&self) -> bool {
        self.is_first_group && self.chunk.start == self.block.start
    }
}
