//! How a task's rows are cut, so that what a window reads again is still in cache.

use std::ops::Range;

use super::block::PIXELS;
use crate::geometry::Walk;
use crate::kernels::parallel::{by_image, pieces};
use crate::kernels::simd::LINE;

/// The most floats in one row of a strip.
const STRIP_FLOATS: usize = 16 << 10;
/// Floats in a band, if a row is shorter. A band must take longer than memory takes to answer.
const BAND_FLOATS: usize = 4 << 10;
/// Floats in a stretch. A few of them fit the first-level cache.
const STRETCH_FLOATS: usize = 1024;
/// The most floats in a tile, which goes through the micro-kernel and the sink in one call each.
const TILE_FLOATS: usize = 16 * PIXELS * LINE;

/// An image is cut into strips of columns, a strip into bands of rows, a row into stretches, and a
/// stretch into tiles.
pub(super) struct Cut {
    /// Column positions in a strip.
    pub strip: usize,
    /// Target rows in a band, which is prefetched while the band before it is computed.
    pub band: usize,
    /// Column positions in a stretch.
    pub stretch: usize,
    /// Channels in a tile.
    pub group: usize,
}

pub(super) struct Band {
    /// Numbered through the batch.
    pub targets: Range<usize>,
    pub positions: Range<usize>,
}

impl Cut {
    pub fn new([rows, columns]: &[Walk; 2], channels: usize) -> Self {
        let (positions, step) =
            (columns.phases[0].count, columns.source_step.max(columns.target_step));
        let blocks = |floats: usize| (floats / (PIXELS * channels)).max(1);
        let strips = positions.div_ceil(blocks(STRIP_FLOATS / step).max(4) * PIXELS);
        let strip = positions.div_ceil(strips).next_multiple_of(PIXELS);
        let band = BAND_FLOATS / rows.source_step / (strip * channels).saturating_mul(step);
        // A short row is better off in one call.
        let stretch =
            if strip <= 2 * PIXELS { strip } else { strip.min(blocks(STRETCH_FLOATS) * PIXELS) };
        let lines = channels.div_ceil(LINE);
        let group = lines.div_ceil((lines * LINE * stretch).div_ceil(TILE_FLOATS)) * LINE;
        Self { strip, band: band.max(1).next_multiple_of(rows.phases.len()), stretch, group }
    }

    /// The rows that a window spans, and the most columns that a strip reads.
    pub fn window(&self, walks: &[Walk; 2]) -> [usize; 2] {
        [(&walks[0], 1), (&walks[1], self.strip)].map(|(walk, count)| {
            walk.sources.min((count - 1) * walk.source_step + walk.reach.len())
        })
    }

    /// The bands of the rows `targets`, in the order of their work.
    pub fn bands(&self, [rows, columns]: &[Walk; 2], targets: Range<usize>) -> Vec<Band> {
        let (mut bands, width) = (Vec::new(), columns.phases[0].count);
        // Whole rows follow each other from one image to the next, so small images share a band.
        let height = if self.strip >= width { targets.end } else { rows.targets };
        for (image, own) in by_image(targets, height) {
            let own = image * height + own.start..image * height + own.end;
            for positions in pieces(0..width, self.strip) {
                let band = |targets| Band { targets, positions: positions.clone() };
                bands.extend(pieces(own.clone(), self.band).map(band));
            }
        }
        bands
    }
}
