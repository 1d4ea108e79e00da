//! How a task's rows are cut, so that what a window reads again is still in cache.

use std::ops::Range;

use super::block::PIXELS;
use crate::geometry::Walk;
use crate::kernels::parallel::{by_image, pieces};
use crate::kernels::simd::LINE;

/// The most floats in one row of a strip.
const STRIP_FLOATS: usize = 16 << 10;
/// Floats in a band, if a stack has fewer. A band must take longer than memory takes to answer.
const BAND_FLOATS: usize = 4 << 10;
/// A stack that stays in the first-level cache with its next band.
const SMALL_STACK: StackLimit = StackLimit { floats: 3 << 10, rows: 8 };
/// The same for the second-level cache, which pays only where nothing is fetched to the first.
const LARGE_STACK: StackLimit = StackLimit { floats: 32 << 10, rows: 4 };
/// A stack whose results wait in a buffer until their channels are summed.
const SUMMED_STACK: StackLimit = StackLimit { floats: 32 << 10, rows: 8 };
/// Floats in one row of a stretch. A few of them fit the first-level cache.
const STRETCH_FLOATS: usize = 1024;
/// The most floats in one row of a tile, which is fetched in one call.
const TILE_FLOATS: usize = 16 * PIXELS * LINE;

/// The most that a stack may have.
struct StackLimit {
    floats: usize,
    rows: usize,
}

/// The sizes of a task's nested loops.
///
/// ```text
/// strip             columns of an image, so that the window's rows stay in cache
///   band            rows, prefetched while the band before is computed
///     stack         rows that the micro-kernel goes down
///       stretch     columns
///         tile      channels: one call of the micro-kernel for each column phase
/// ```
pub(super) struct Tiling {
    /// Column positions in a strip.
    pub strip: usize,
    /// The most target rows in a stack, which the micro-kernel goes down.
    pub stack: usize,
    /// Target rows in a band, which is prefetched while the band before it is computed.
    pub band: usize,
    /// Column positions in a stretch.
    pub stretch: usize,
    /// Channels in a tile.
    pub group: usize,
}

/// Some rows of one strip.
pub(super) struct RowBand {
    /// Numbered through the batch.
    pub targets: Range<usize>,
    pub positions: Range<usize>,
}

/// How values get between the tensors and the micro-kernel, which limits the size of a tile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Staging {
    /// The micro-kernel reads and writes the tensors where they lie.
    InPlace,
    /// The same, but the results are [summed](super::multiplier) before they are written.
    Summed,
    /// Some values pass through a tile.
    Tiled,
    /// The results must leave in address order.
    InOrder,
}

impl Tiling {
    pub fn new([rows, columns]: &[Walk; 2], channels: usize, staging: Staging) -> Self {
        let (positions, step) =
            (columns.phases[0].count, columns.source_step.max(columns.target_step));
        let blocks = |floats: usize| (floats / (PIXELS * channels)).max(1);
        let strips = positions.div_ceil(blocks(STRIP_FLOATS / step).max(4) * PIXELS);
        let strip = positions.div_ceil(strips).next_multiple_of(PIXELS);
        let row =
            (strip.min(positions) * channels).saturating_mul(step).saturating_mul(rows.source_step);
        let fitting = |limit: StackLimit| (limit.floats / row).clamp(1, limit.rows);
        let stack = match staging {
            Staging::InPlace => fitting(SMALL_STACK).max(fitting(LARGE_STACK)),
            Staging::Summed => fitting(SUMMED_STACK),
            Staging::Tiled => fitting(SMALL_STACK),
            Staging::InOrder => 1,
        };
        let stack = rows.targets.div_ceil(rows.targets.div_ceil(stack));
        let band =
            (BAND_FLOATS / row).max(1).next_multiple_of(rows.phases.len()).next_multiple_of(stack);
        if staging == Staging::InPlace {
            return Self {
                strip,
                stack,
                band,
                stretch: strip,
                group: channels.next_multiple_of(LINE),
            };
        }
        // A short row is better off in one call.
        let stretch =
            if strip <= 2 * PIXELS { strip } else { strip.min(blocks(STRETCH_FLOATS) * PIXELS) };
        let lines = channels.div_ceil(LINE);
        let group = lines.div_ceil((lines * LINE * stretch).div_ceil(TILE_FLOATS)) * LINE;
        Self { strip, stack, band, stretch, group }
    }

    /// The rows that a stack reads, and the most columns that a strip does.
    pub fn window(&self, walks: &[Walk; 2]) -> [usize; 2] {
        let positions = (self.stack - 1).div_ceil(walks[0].target_step) + 1;
        [(&walks[0], positions), (&walks[1], self.strip)].map(|(walk, count)| {
            walk.sources.min((count - 1) * walk.source_step + walk.reach.len())
        })
    }

    /// The bands of the rows `targets`, in the order of their work.
    pub fn bands(&self, [rows, columns]: &[Walk; 2], targets: Range<usize>) -> Vec<RowBand> {
        let (mut bands, width) = (Vec::new(), columns.phases[0].count);
        // Whole rows follow each other from one image to the next, so small images share a band.
        let shares = self.strip >= width && self.band >= rows.targets;
        let (height, band) = if shares {
            (targets.end, self.band / rows.targets * rows.targets)
        } else {
            (rows.targets, self.band)
        };
        for (image, own) in by_image(targets, height) {
            let own = image * height + own.start..image * height + own.end;
            for positions in pieces(0..width, self.strip) {
                let each = |targets| RowBand { targets, positions: positions.clone() };
                bands.extend(pieces(own.clone(), band).map(each));
            }
        }
        bands
    }
}
