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
    /// The panels from this column on are multiplied in [pairs](super::pairs).
    pub first_paired: usize,
    pub lanes: usize,
}

impl Panels {
    /// For a right operand that is not packed.
    pub fn unpaired(simd: Simd, columns: usize) -> Self {
        let (lanes, registers) = simd.register_file();
        let vectors = columns.div_ceil(lanes);
        let widest = match registers {
            32.. if vectors % 4 == 0 && vectors % 3 != 0 => 4,
            32.. => 3,
            // A panel of one vector has too few sums in flight, and an odd count can avoid one.
            _ => 2 + vectors % 2,
        };
        let split = Split::in_grains(columns, lanes, vectors.div_ceil(widest));
        let panels = (0..split.parts).map(|part| split.range(part)).collect();
        Self { columns: panels, first_paired: columns, lanes }
    }

    /// For a packed right operand. Narrow panels at its end are paired.
    pub fn new(simd: Simd, depth: usize, columns: usize) -> Self {
        let lanes = simd.register_file().0;
        let (vectors, ends_in_half) = (columns.div_ceil(lanes), (columns - 1) % lanes < lanes / 2);
        // Past a few vectors, or for a few steps, half a vector is not worth adding up the pairs.
        let paired = match vectors {
            1 => 0,
            2..=8 if ends_in_half && depth >= LINE => (vectors - 2) * lanes,
            _ => return Self::unpaired(simd, columns),
        };
        let mut panels = Self::unpaired(simd, paired);
        panels.columns.push(paired..columns);
        Self { first_paired: if paired == lanes { 0 } else { paired }, ..panels }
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

    /// The number of columns, rounded up to whole vectors.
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

    /// About the share of a product's time that goes into staging its left operand.
    pub fn staging_share(&self) -> f64 {
        1.0 / (1.0 + self.count() as f64 / LINE as f64)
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
