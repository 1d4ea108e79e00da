use super::{Pixels, Tile};
use crate::kernels::simd::{Floats, LINE, Lanes, Vector};

/// Where a micro-kernel stores its registers, with the work that is cheap enough to do on the way.
#[derive(Clone, Copy)]
pub(crate) struct Landing {
    pub to: Tile,
    /// Added first. It may be `to` itself.
    pub addend: Option<Tile>,
    pub clamp: Option<[f32; 2]>,
    /// Whether the stores go past the caches. Each vector is then a whole, aligned line.
    pub streams: bool,
}

impl From<Tile> for Landing {
    #[inline(always)]
    fn from(to: Tile) -> Self {
        Self { to, addend: None, clamp: None, streams: false }
    }
}

impl Landing {
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.addend.is_none() && self.clamp.is_none() && !self.streams
    }

    /// See [`Tile::of`].
    #[inline(always)]
    pub fn of(self, pixels: Pixels, column: usize) -> Self {
        Self {
            to: self.to.of(pixels, column),
            addend: self.addend.map(|addend| addend.of(pixels, column)),
            ..self
        }
    }

    /// The same memory, whose rows must follow each other with no gaps, cut into rows of `pitch`.
    #[inline(always)]
    pub fn with_pitch(self, pitch: usize) -> Self {
        let addend = self.addend.map(|addend| Tile { pitch, ..addend });
        Self { to: Tile { pitch, ..self.to }, addend, ..self }
    }

    /// Stores the first `rows` of `values` from `row` and `column` on. The last vector of each has
    /// only the lanes `last`.
    ///
    /// # Safety
    /// The destination and the addend have those rows and lanes.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        v: V,
        mut values: [[Floats<V>; VECTORS]; ROWS],
        [row, column]: [usize; 2],
        (rows, last): (usize, Lanes<V>),
    ) {
        macro_rules! each {
            ($tile:expr, |$value:ident, $lanes:pat_param, $at:pat_param| $body:expr) => {
                let (mut start, pitch) = ($tile.at(row, column), $tile.pitch);
                for (row, vectors) in values.iter_mut().enumerate() {
                    if row < rows {
                        for (vector, $value) in vectors.iter_mut().enumerate() {
                            let $lanes =
                                if vector + 1 == VECTORS { last } else { v.lanes(V::LANES) };
                            let $at = start.wrapping_add(vector * V::LANES);
                            $body;
                        }
                    }
                    start = start.wrapping_add(pitch);
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(addend) = &self.addend {
                each!(addend, |value, lanes, at| *value = v.pin(*value + lanes.load(at)));
            }
            if let Some([low, high]) = self.clamp {
                for value in values.as_flattened_mut() {
                    *value = v.pin(value.clamp(low, high));
                }
            }
            if V::LANES == LINE && self.streams {
                each!(self.to, |value, _, at| v.stream(*value, at));
            } else {
                each!(self.to, |value, lanes, at| lanes.store(*value, at));
            }
        }
    }
}
