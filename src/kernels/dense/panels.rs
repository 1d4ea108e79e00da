use std::ops::Range;

use super::tile::Right;
use crate::kernels::parallel::Split;
use crate::kernels::simd::{LINE, Simd};

/// The widest panel of any path, in floats.
pub(super) const MAX_WIDTH: usize = 4 * LINE;
/// The most rows in a tile of any path.
pub(super) const MAX_ROWS: usize = 8;
/// A multiple of every path's tile rows.
pub(super) const ROW_GRAIN: usize = 24;

/// The columns of a product, cut into panels that each fit the registers.
///
/// A packed right operand holds one panel after the other, each as `depth` rows of whole vectors.
pub(super) struct Panels {
    pub columns: Vec<Range<usize>>,
    /// Rows in a tile.
    pub tile_rows: usize,
    lanes: usize,
}

impl Panels {
    pub fn new(simd: Simd, columns: usize) -> Self {
        let (lanes, registers) = simd.register_file();
        let vectors = columns.div_ceil(lanes);
        let (tile_rows, widest) = match registers {
            32.. if vectors == 4 => (6, 4),
            32.. => (8, 3),
            // A panel of one vector has too few sums in flight, and an odd count can avoid one.
            _ if vectors % 2 == 1 && vectors > 1 => (4, 3),
            _ => (6, 2),
        };
        let split = Split::in_grains(columns, lanes, vectors.div_ceil(widest));
        Self { columns: (0..split.parts).map(|part| split.range(part)).collect(), tile_rows, lanes }
    }

    /// The columns of `panels`.
    #[inline]
    pub fn span(&self, panels: &Range<usize>) -> Range<usize> {
        self.columns[panels.start].start..self.columns[panels.end - 1].end
    }

    /// The number of columns.
    pub fn count(&self) -> usize {
        self.columns.last().map_or(0, |last| last.end)
    }

    /// The same, rounded up to whole vectors.
    pub fn padded(&self) -> usize {
        self.count().next_multiple_of(self.lanes)
    }

    #[inline(always)]
    pub fn vectors(&self, columns: &Range<usize>) -> usize {
        // The lane count is a power of two.
        (columns.len() + self.lanes - 1) >> self.lanes.trailing_zeros()
    }

    /// The panel of `columns` in a packed operand of the given depth.
    #[inline(always)]
    pub fn packed(&self, start: *const f32, depth: usize, columns: &Range<usize>) -> Right {
        let vectors = self.vectors(columns);
        Right {
            start: start.wrapping_add(columns.start * depth),
            pitch: vectors * self.lanes,
            vectors,
            bias: None,
        }
    }

    /// About `count` runs of panels, each of which starts on a cache line.
    pub fn slices(&self, count: usize) -> Vec<Range<usize>> {
        let split = Split::new(self.columns.len(), count);
        let is_cut = |&panel: &usize| self.columns[panel].start.is_multiple_of(LINE);
        let mut cuts: Vec<usize> = (0..split.parts)
            .filter_map(|part| split.range(part).find(is_cut))
            .chain([self.columns.len()])
            .collect();
        cuts.dedup();
        cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }
}
