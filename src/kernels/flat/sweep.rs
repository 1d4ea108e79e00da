//! Cuts a sweep into blocks, in which a formula sees only vectors that line up.
//!
//! Loop order: blocks, runs, vectors. A run is a few rows of `inner` floats. The short operands are
//! repeated into tables as long as a run, the sums build up in such tables, and all of those stay
//! in the first-level cache.

use std::ops::Range;

use super::Axes;
use super::tables::{expand, sum_repeats};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Disjoint, Split, pieces};
use crate::kernels::partials::Partials;
use crate::kernels::simd::{Floats, LINE, Simd, Vector, each_vector};

/// Floats that a run should have, to hide the latency of its sums.
const SHORTEST_RUN: usize = 8 * LINE;
/// Longer rows are cut, so that their tables fit the cache.
const LONGEST_RUN: usize = 64 * LINE;
/// Images with fewer floats than this go several to a run.
const SMALL_IMAGE: usize = 16 * LINE;
/// The most runs that are summed in one chain.
const LONGEST_SUM: usize = 512;

/// Floats between a load and the prefetch that goes with it.
const AHEAD: usize = 64 * LINE;

/// The operands of a formula, and the places for its value and for the sums of its terms.
pub(super) struct Sweep<'a, const FULL: usize, const SHORT: usize, const SUMS: usize> {
    axes: Axes,
    full: [&'a [f32]; FULL],
    short: [&'a [f32]; SHORT],
    output: Option<&'a mut [f32]>,
    sums: &'a mut [f32],
    scale: f32,
}

/// Runs of `period` floats that start `pitch` apart in `span`. The last may be cut short.
pub(super) struct SweepBlock<const FULL: usize, const SHORT: usize, const SUMS: usize> {
    pub simd: Simd,
    span: Range<usize>,
    period: usize,
    pitch: usize,
    full: [*const f32; FULL],
    short: [*const f32; SHORT],
    output: Option<*mut f32>,
    sums: [*mut f32; SUMS],
}

/// Makes what [`Sweep::run`] takes from a vector of each operand to `(value, [terms])`. An
/// activation named first becomes a constant.
macro_rules! formula {
    ($($activation:ident,)? |$v:ident, $full:pat_param, $short:pat_param| $body:expr) => {
        &|block| {
            $crate::kernels::simd::vectorized!(block.simd, |$v| {
                formula!(@constant $($activation,)? block.each(
                    $v,
                    #[inline(always)]
                    move |$full, $short| $body
                ))
            })
        }
    };
    (@constant $activation:ident, $body:expr) => {
        $crate::kernels::fusion::each_activation!($activation, $body)
    };
    (@constant $body:expr) => {
        $body
    };
}

pub(super) use formula;

impl<const FULL: usize, const SHORT: usize, const SUMS: usize> SweepBlock<FULL, SHORT, SUMS> {
    #[inline(always)]
    pub fn each<V: Vector>(
        &self,
        v: V,
        formula: impl Fn([Floats<V>; FULL], [Floats<V>; SHORT]) -> (Floats<V>, [Floats<V>; SUMS]),
    ) {
        let Self {
            span: Range { mut start, end }, period, pitch, full, short, output, sums, ..
        } = *self;
        while start < end {
            // SAFETY: `run` made the span this task's part of the full tensors, and each table a
            // period long. A table of sums has room for whole vectors.
            each_vector!(v, 0..period.min(end - start), |at, lanes| unsafe {
                let (mut values, mut factors) = ([v.zero(); FULL], [v.zero(); SHORT]);
                for (value, from) in values.iter_mut().zip(full) {
                    // A plain copy is no faster for it.
                    if SUMS > 0 {
                        v.prefetch(from.wrapping_add(start + at + AHEAD));
                    }
                    *value = lanes.load(from.add(start + at));
                }
                for (factor, from) in factors.iter_mut().zip(short) {
                    *factor = lanes.load(from.add(at));
                }
                let (value, terms) = formula(values, factors);
                if let Some(output) = output {
                    lanes.store(value, output.add(start + at));
                }
                for (term, sums) in terms.into_iter().zip(sums) {
                    (v.load(sums.add(at)) + lanes.select(term, v.zero())).store(sums.add(at));
                }
            });
            start += pitch;
        }
    }
}

impl<'a, const FULL: usize, const SHORT: usize, const SUMS: usize> Sweep<'a, FULL, SHORT, SUMS> {
    pub fn new(axes: Axes, full: [&'a [f32]; FULL], short: [&'a [f32]; SHORT]) -> Self {
        assert!(full.iter().all(|values| values.len() == axes.full_len()));
        assert!(short.iter().all(|values| values.len() == axes.short_len()));
        Self { axes, full, short, output: None, sums: &mut [], scale: 1.0 }
    }

    pub fn writing(self, output: Option<&'a mut [f32]>) -> Self {
        assert!(output.as_ref().is_none_or(|output| output.len() == self.axes.full_len()));
        Self { output, ..self }
    }

    /// `sums` is a short tensor for each term, one after the other.
    pub fn summing(self, scale: f32, sums: &'a mut [f32]) -> Self {
        Self { sums, scale, ..self }
    }

    pub fn run(self, simd: Simd, formula: &(dyn Fn(&SweepBlock<FULL, SHORT, SUMS>) + Sync)) {
        let Self { axes: axes @ Axes { count, inner, .. }, full, short, output, sums, scale } =
            self;
        assert_eq!(sums.len(), SUMS * axes.short_len());
        if axes.full_len() == 0 {
            return sums.fill(0.0);
        }
        let tiling = SweepTiling::new(axes, FULL + usize::from(output.is_some()), SUMS > 0);
        let (output, partials) =
            (output.map(Disjoint::new), Partials::new(sums, tiling.rows.parts));
        parallel::for_each(
            tiling.outer.parts * tiling.rows.parts * tiling.columns.parts,
            &|task| {
                let (part, columns) = (task / tiling.columns.parts, task % tiling.columns.parts);
                let (outer, part) =
                    (tiling.outer.range(part / tiling.rows.parts), part % tiling.rows.parts);
                let (rows, columns) = (tiling.rows.range(part), tiling.columns.range(columns));
                let layout = [tiling.repeats, columns.len()];
                let room =
                    (tiling.images * tiling.repeats * columns.len()).next_multiple_of(LINE) + LINE;
                let copied = if tiling.repeats > 1 { SHORT } else { 0 };
                let mut scratch = Buffer::scratch((copied + SUMS) * room);
                let (tables, totals) =
                    scratch[..(copied + SUMS) * room].split_at_mut(copied * room);
                for images in pieces(outer, tiling.images) {
                    let last = images.end - 1;
                    let place = images.start * inner + columns.start..last * inner + columns.end;
                    let mut short = short.map(|values| &values[place.clone()]);
                    for (values, table) in short.iter_mut().zip(tables.chunks_exact_mut(room)) {
                        expand(simd, values, layout, table);
                        *values = table;
                    }
                    totals.fill(0.0);
                    let first_total = totals.as_mut_ptr();
                    formula(&SweepBlock {
                        simd,
                        span: (images.start * count + rows.start) * inner + columns.start
                            ..(last * count + rows.end) * inner,
                        period: tiling.repeats * place.len(),
                        pitch: tiling.repeats * images.len() * inner,
                        full: full.map(<[f32]>::as_ptr),
                        short: short.map(<[f32]>::as_ptr),
                        output: output.as_ref().map(|output| output.at(0)),
                        sums: std::array::from_fn(|term| first_total.wrapping_add(term * room)),
                    });
                    for (term, table) in totals.chunks_exact(room).enumerate() {
                        let at = partials
                            .share(part)
                            .wrapping_add(term * axes.short_len() + place.start);
                        // SAFETY: the place is in this part's share, and is this task's alone.
                        let sums = unsafe { std::slice::from_raw_parts_mut(at, place.len()) };
                        sum_repeats(simd, table, layout, scale, sums);
                    }
                }
            },
        );
        partials.add_up(simd);
    }
}

/// How each axis is shared among tasks, and what a run holds.
struct SweepTiling {
    outer: Split,
    rows: Split,
    columns: Split,
    /// Images in a block. More than one are a single run, with all their rows and columns.
    images: usize,
    /// Rows of an image in a run. With more than one, the columns are not cut.
    repeats: usize,
}

impl SweepTiling {
    /// The sweep moves this many full `tensors`.
    fn new(axes: Axes, tensors: usize, has_sums: bool) -> Self {
        let Axes { outer, count, inner } = axes;
        let tasks = parallel::part_count(0, tensors * axes.full_len());
        if count * inner < SMALL_IMAGE {
            // A multiple of a line of images starts on a line.
            let images = LINE * (LONGEST_RUN / LINE / (count * inner)).max(1);
            let (rows, columns) = (Split::new(count, 1), Split::new(inner, 1));
            let outer = Split::in_grains(outer, images, tasks);
            return Self { outer, rows, columns, images, repeats: count };
        }
        // Rows that add up to whole lines keep every run aligned, if they are few.
        let aligning = LINE >> inner.trailing_zeros().min(LINE.ilog2());
        let grain = if aligning * inner <= 2 * SHORTEST_RUN { aligning } else { 1 };
        let repeats = SHORTEST_RUN.div_ceil(inner).next_multiple_of(grain).min(count.div_ceil(4));
        let most_columns = if has_sums { usize::MAX } else { tasks / (outer * count) };
        let columns = Split::in_grains(inner, LINE, inner.div_ceil(LONGEST_RUN).min(most_columns));
        let chains = if has_sums { count.div_ceil(repeats * LONGEST_SUM) } else { 1 };
        let rows = Split::in_grains(count, repeats, chains.max(tasks / (outer * columns.parts)));
        Self { outer: Split::new(outer, tasks), rows, columns, images: 1, repeats }
    }
}
