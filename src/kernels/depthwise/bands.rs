//! How a task's rows are cut, so that what a window reads again is still in cache.

use std::ops::Range;

use super::block::PIXELS;
use crate::geometry::Walk;
use crate::kernels::parallel::{by_image, pieces};

/// The most floats in one row of a strip.
const STRIP_FLOATS: usize = 16 << 10;
/// Floats in a band. Longer ones are prefetched too early, and evicted before they are read.
const BAND_FLOATS: usize = 12 << 10;
/// Floats in one row of a stretch. A few of them fit the first-level cache.
const STRETCH_FLOATS: usize = 1024;

/// An image is cut into strips of columns, a strip into bands of rows, and a band into stretches.
pub(super) struct Cut {
    /// Column positions in a strip.
    pub strip: usize,
    /// Target rows in a band.
    pub band: usize,
    /// Column positions in a stretch.
    pub stretch: usize,
}

pub(super) struct Band {
    /// Numbered through the batch, as `sources` are.
    pub targets: Range<usize>,
    pub positions: Range<usize>,
    /// The source rows that the band before it has not read.
    pub sources: Range<usize>,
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
        Self { strip, band: band.clamp(1, 8), stretch }
    }

    /// The most rows and columns of the source that a band reads.
    pub fn window(&self, walks: &[Walk; 2]) -> [usize; 2] {
        [(&walks[0], self.band), (&walks[1], self.strip)].map(|(walk, count)| {
            walk.sources.min((count - 1) * walk.source_step + walk.reach.len())
        })
    }

    pub fn bands(&self, [rows, columns]: &[Walk; 2], targets: Range<usize>) -> Vec<Band> {
        let mut bands = Vec::new();
        for (image, own) in by_image(targets, rows.targets) {
            let (first, first_source) = (image * rows.targets, image * rows.sources);
            for positions in pieces(0..columns.phases[0].count, self.strip) {
                let mut read = 0;
                for band in pieces(own.clone(), self.band) {
                    let sources = rows.sources_of(
                        &(band.start / rows.target_step..band.end.div_ceil(rows.target_step)),
                    );
                    let unread = std::mem::replace(&mut read, sources.end).max(sources.start);
                    let (targets, sources) = (
                        first + band.start..first + band.end,
                        first_source + unread..first_source + read,
                    );
                    bands.push(Band { targets, positions: positions.clone(), sources });
                }
            }
        }
        bands
    }
}
