//! Stores a block of registers, with the sink's epilogue applied on the way.
//!
//! The stores then drain while the next block is computed, where a separate loop would wait for them.

use super::sums::Accumulator;
use super::{Activation, Epilogue, Pixels, TensorTile, Tile, typed};
use crate::kernels::Precision;
use crate::kernels::simd::{Floats, LINE, Lanes, Number, Vector};

/// The [epilogues](Epilogue) that are common enough to be compiled into every micro-kernel.
#[derive(Clone, Copy)]
pub(super) enum RegisterEpilogue {
    None,
    Clamp([f32; 2]),
    HardSwish,
    Silu,
    Moments(*mut Accumulator),
}

impl RegisterEpilogue {
    #[inline(always)]
    pub fn of(epilogue: Epilogue, sums: *mut Accumulator) -> Option<Self> {
        match epilogue {
            Epilogue::Activate(Activation::Identity) => Some(Self::None),
            Epilogue::Activate(Activation::Relu) => Some(Self::Clamp([0.0, f32::INFINITY])),
            Epilogue::Activate(Activation::Relu6) => Some(Self::Clamp([0.0, 6.0])),
            Epilogue::Activate(Activation::HardSwish) => Some(Self::HardSwish),
            Epilogue::Activate(Activation::Silu) => Some(Self::Silu),
            Epilogue::Moments => Some(Self::Moments(sums)),
            Epilogue::Activate(_) | Epilogue::Gradient(..) => None,
        }
    }
}

/// Where a micro-kernel stores its registers, and what it does to them first.
#[derive(Clone, Copy)]
pub(crate) struct TileStore {
    pub(super) to: TensorTile,
    /// Added first. It may be `to` itself.
    pub(super) addend: Option<TensorTile>,
    pub(super) epilogue: RegisterEpilogue,
    /// The channel in column 0.
    pub(super) channel: usize,
    /// Whether the stores go past the caches. Each vector is then a whole, aligned line.
    pub streams: bool,
}

impl From<Tile> for TileStore {
    #[inline(always)]
    fn from(to: Tile) -> Self {
        Self {
            to: to.into(),
            addend: None,
            epilogue: RegisterEpilogue::None,
            channel: 0,
            streams: false,
        }
    }
}

impl TileStore {
    /// One that adds to `tile`, or else overwrites it.
    #[inline(always)]
    pub fn adding(tile: Tile, adds: bool) -> Self {
        Self { addend: adds.then_some(tile.into()), ..tile.into() }
    }

    /// What [`Self::adding`] was given. Made from that again, it has constants that the compiler sees.
    #[inline(always)]
    pub fn as_adding(&self) -> (Tile, bool) {
        (Tile { start: self.to.start, pitch: self.to.pitch }, self.addend.is_some())
    }

    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.addend.is_none()
            && matches!(self.epilogue, RegisterEpilogue::None)
            && self.to.precision == Precision::F32
            && !self.streams
    }

    /// See [`Tile::of`].
    #[inline(always)]
    pub fn of(self, pixels: Pixels, column: usize) -> Self {
        Self {
            to: self.to.of(pixels, column),
            addend: self.addend.map(|addend| addend.of(pixels, column)),
            channel: self.channel + column,
            ..self
        }
    }

    /// Whether it can store its first channel yet. Moments need a pivot, and one from the few rows of a
    /// block would be too far from the mean. It comes from a first [`put`](super::Writer::put).
    ///
    /// # Safety
    /// If it is from a writer, that writer is still open and has its first channel.
    #[inline(always)]
    pub unsafe fn is_ready(&self) -> bool {
        let RegisterEpilogue::Moments(sums) = self.epilogue else { return true };
        // SAFETY: the caller's promise, and a writer has claimed its channels' accumulators.
        unsafe { Accumulator::lanes(sums, self.channel).has_pivot() }
    }

    /// The same channels, that many values further on.
    #[inline(always)]
    pub fn skipping(&self, values: usize) -> Self {
        let addend = self.addend.map(|addend| addend.skipping(values));
        Self { to: self.to.skipping(values), addend, ..*self }
    }

    /// The same memory cut into rows of `pitch`, unless the epilogue depends on the channel. The
    /// present rows must have no gaps between them.
    #[inline(always)]
    pub fn with_pitch(self, pitch: usize) -> Option<Self> {
        let addend = self.addend.map(|addend| TensorTile { pitch, ..addend });
        let is_uniform = !matches!(self.epilogue, RegisterEpilogue::Moments(_));
        is_uniform.then_some(Self { to: TensorTile { pitch, ..self.to }, addend, ..self })
    }

    /// Stores the first `rows` of `values` from `row` and `column` on. The last vector of each has
    /// only the lanes `last`.
    ///
    /// # Safety
    /// The destination and the addend have those rows and lanes. If it is from a writer, that
    /// writer is still open and has those channels.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        v: V,
        mut values: [[Floats<V>; VECTORS]; ROWS],
        [row, column]: [usize; 2],
        (rows, last): (usize, Lanes<V>),
    ) {
        let mut lanes_of = [v.lanes(V::LANES); VECTORS];
        lanes_of[VECTORS - 1] = last;
        macro_rules! each {
            ($tile:expr, |$value:ident, $lanes:pat_param, $at:pat_param| $body:expr) => {{
                let (mut start, pitch) = ($tile.at(row, column), $tile.pitch);
                for (row, vectors) in values.iter_mut().enumerate() {
                    if row < rows {
                        for (vector, $value) in vectors.iter_mut().enumerate() {
                            let ($lanes, $at) =
                                (lanes_of[vector], start.wrapping_add(vector * V::LANES));
                            $body;
                        }
                    }
                    start = start.wrapping_add(pitch);
                }
            }};
        }
        // Written out by the macro, so that every index is a constant.
        macro_rules! each_column {
            (|$vector:ident| $body:expr) => { each_column!($vector, $body, 0 1 2 3) };
            ($vector:ident, $body:expr, $($index:literal)+) => {{$(
                if const { $index < VECTORS } {
                    let $vector: usize = $index % VECTORS;
                    $body
                }
            )+}};
        }
        macro_rules! map {
            (|$value:ident| $mapped:expr) => {
                each_column!(|vector| for values in &mut values {
                    let $value = values[vector];
                    values[vector] = v.pin($mapped);
                })
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(addend) = self.addend {
                typed!([addend], {
                    each!(addend, |value, lanes, at| *value =
                        v.pin(*value + Number::load(lanes, at)))
                });
            }
            match self.epilogue {
                RegisterEpilogue::None => {}
                RegisterEpilogue::Clamp([low, high]) => map!(|value| value.clamp(low, high)),
                RegisterEpilogue::HardSwish => map!(|value| Activation::HardSwish.apply(value)),
                RegisterEpilogue::Silu => map!(|value| Activation::Silu.apply(value)),
                RegisterEpilogue::Moments(sums) => each_column!(|vector| {
                    let sums = Accumulator::lanes(sums, self.channel + column + vector * V::LANES);
                    let mut moments = sums.moments(v, rows);
                    for (row, values) in values.iter().enumerate() {
                        if row < rows {
                            moments.take(values[vector]);
                        }
                    }
                    sums.add(moments.first, moments.second)
                }),
            }
            let to = self.to;
            if V::LANES == LINE && self.streams {
                each!(self.as_adding().0, |value, _, at| v.stream(*value, at));
            } else {
                typed!([to], each!(to, |value, lanes, at| Number::store(lanes, *value, at, false)));
            }
        }
    }
}
