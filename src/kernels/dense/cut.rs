//! How the filter gradient is shared among tasks.
//!
//! Each part of the pixels has a partial sum, so a large filter can afford only a few. Within a part,
//! each block's product is added to those before it. Where more threads want work, every block gets a
//! task and a partial sum, and those are added in that same order afterwards.

use std::ops::Range;

use super::panels::Panels;
use super::patches::Patches;
use super::steps::Blocking;
use crate::geometry::Geometry;
use crate::kernels::fusion::Sink;
use crate::kernels::parallel::Split;
use crate::kernels::planner::{Work, even_count};

/// The operands must be at least this many times as large as the partial sums of all parts.
const OPERANDS_PER_PARTIAL: usize = 6;
/// The most blocks that may each get a partial sum, and the most floats in those.
const MOST_BLOCKS: usize = 128;
const MOST_PARTIAL_FLOATS: usize = 16 << 20;

pub(super) struct Cut {
    /// The units in runs, each with its own sums for the input gradient: blocks, or else whole parts.
    pub runs: Split,
    /// The runs that share a task and a partial sum.
    pub shares: Split,
    /// The shares of each part.
    pub groups: Split,
    /// The filter's rows, as panels of the transposed one.
    pub slices: Vec<Range<usize>>,
    blocking: Blocking,
    are_blocks: bool,
}

impl Cut {
    /// The kernel moves this many floats of `operands`, and may cut `rows` into `most_slices`.
    pub fn new(
        work: Work,
        (geometry, operands): (&Geometry, usize),
        (patches, blocking): (&Patches, Blocking),
        sink: Option<&Sink>,
        (rows, most_slices): (&Panels, usize),
    ) -> Self {
        let affordable = even_count(operands / OPERANDS_PER_PARTIAL / geometry.filter_len());
        let parts = work.parts().min(affordable).max(geometry.output_pixels() >> 16);
        let parts = sink.map_or(parts, |sink| sink.parts_for(parts));
        let blocks = patches.units.div_ceil(blocking.block);
        let count = even_count(blocks + blocks / 2).min(2 * work.parts()) / parts * parts;
        let are_blocks = count > parts
            && blocks <= MOST_BLOCKS.min(count + count / 2)
            && count * geometry.filter_len() <= MOST_PARTIAL_FLOATS;
        let runs =
            Split::in_grains(patches.units, blocking.grain, if are_blocks { count } else { parts });
        let by_part = Split::new(runs.parts, parts);
        // Each slice stages the whole output gradient again.
        let staging = rows.staging_share();
        let plan = |shares: usize, repeated: f64| {
            let slices = work.slices(shares, most_slices, staging);
            (work.cycles_in(shares * slices, repeated + (slices - 1) as f64 * staging), slices)
        };
        // Adding a partial sum takes as long as the multiply-adds of this many pixels.
        let adding = (12 * runs.parts) as f64 / geometry.output_pixels() as f64;
        let (together, apart) = (plan(by_part.parts, 0.0), plan(runs.parts, adding));
        let each = |count| Split::new(count, count);
        let (shares, groups, slices) = match apart.0 < together.0 {
            true => (each(runs.parts), by_part, apart.1),
            false => (by_part, each(by_part.parts), together.1),
        };
        Self { runs, shares, groups, slices: rows.slices(slices), blocking, are_blocks }
    }

    /// That of a run of this many units.
    pub fn blocking(&self, units: usize) -> Blocking {
        if self.are_blocks { self.blocking.whole(units) } else { self.blocking.evened(units) }
    }
}
