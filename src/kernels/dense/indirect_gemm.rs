//! The product of windows and a packed filter: the forward pass, and backprop-input. It is indirect
//! in that the windows are read through tables of offsets.
//!
//! Loop order within a [step](super::steps): phases, strips of pixels, panels. Each strip of a panel
//! goes to the sink while it is in the first-level cache.

use std::ops::Range;

use super::dots;
use super::pairs::Depth;
use super::panels::{MAX_WIDTH, Panels, ROW_GRAIN};
use super::patches::{BlockOrigin, Patches, TargetPixels, Windows};
use super::steps::Blocking;
use super::tile::{Left, form, multiply, slots_in};
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums, Tile, Writer};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split, pieces};
use crate::kernels::planner::{Work, even_count};
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{Simd, Vector, vectorized};

/// Rows that go through the micro-kernel in one call, as a rule and at most.
const STRIP_ROWS: usize = 2 * ROW_GRAIN;
const MAX_STRIP_ROWS: usize = 3 * ROW_GRAIN;

/// A packed right operand.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub panels: &'a Panels,
    pub packed: &'a [f32],
    /// Its paired panels again, as the micro-kernel reads them.
    pub paired: &'a [f32],
    pub bias: Option<&'a PerChannel>,
    /// If it is laid out for [`dots`], the floats of the depth that lie together.
    pub run: Option<usize>,
}

#[repr(align(64))]
struct Results([f32; MAX_STRIP_ROWS * MAX_WIDTH]);

impl<'a> Weights<'a> {
    /// With no `run`, `packed` is from [`Panels::pack`], of matrices whose depths add up to `depth`.
    pub fn new(
        panels: &'a Panels,
        (packed, depth): (&'a [f32], usize),
        run: Option<usize>,
    ) -> Self {
        let paired = if run.is_some() { &[] } else { &packed[depth * panels.padded()..] };
        Self { panels, packed, paired, bias: None, run }
    }

    /// Writes `left` times `panels` of the weights to the pixels `targets`.
    ///
    /// # Safety
    /// `left` is valid and has a row for each target. The targets and the panels' channels are as
    /// [`Writer::put`] requires. A bias has a value for each column.
    #[inline(always)]
    pub unsafe fn multiply_into<V: Vector>(
        &self,
        v: V,
        left: Left,
        panels: Range<usize>,
        (writer, targets): (&Writer, TargetPixels),
        prefetcher: &mut Prefetcher,
    ) {
        let depth = left.depth.len();
        let in_runs = Depth { len: depth, run: left.run };
        let lens = [depth * self.panels.padded(), self.panels.paired_len(in_runs)];
        assert!(self.run.is_some() || self.packed.len() >= lens[0] && self.paired.len() >= lens[1]);
        let mut results = std::mem::MaybeUninit::<Results>::uninit();
        // SAFETY: only the field's address is taken.
        let start = unsafe { &raw mut (*results.as_mut_ptr()).0 }.cast();
        // A few rows more do not make a strip of their own, which would go over the filter again.
        let height = if left.rows.len() <= MAX_STRIP_ROWS { MAX_STRIP_ROWS } else { STRIP_ROWS };
        for strip in pieces(0..left.rows.len(), height) {
            let left = &Left { rows: &left.rows[strip.clone()], ..left };
            let first = targets.run(strip.clone());
            let direct =
                writer.direct().filter(|_| first.count == strip.len() && self.run.is_none());
            for columns in &self.panels.columns[panels.clone()] {
                let mut right = self.panels.packed(self.packed.as_ptr(), depth, columns);
                let tile = Tile { start, pitch: right.pitch };
                let direct = direct.map(|to| to.of(first, columns.start));
                // SAFETY: the panel's channels are the writer's.
                let direct = direct.filter(|to| unsafe { to.is_ready() });
                let (to, width) = match direct {
                    Some(store) => (store, columns.len()),
                    None => (tile.into(), tile.pitch),
                };
                let is_paired = columns.start >= self.panels.first_paired;
                if is_paired {
                    right = self.panels.paired(self.paired.as_ptr(), in_runs, columns);
                }
                right.bias = self.bias.map(|bias| bias.padded_from(columns.start));
                // SAFETY: the caller's promise and the assertion above.
                unsafe {
                    match self.run {
                        None if is_paired => multiply::<V, { form::PAIRED }>(
                            v,
                            left,
                            &right,
                            (&to, width),
                            prefetcher,
                        ),
                        None => multiply::<V, { form::PACKED }>(
                            v,
                            left,
                            &right,
                            (&to, width),
                            prefetcher,
                        ),
                        Some(run) => dots::multiply(
                            v,
                            (left, run),
                            (
                                &self.packed[columns.start * depth..],
                                columns.len(),
                                self.bias.map(|bias| &bias[columns.start..]),
                            ),
                            tile,
                            prefetcher,
                        ),
                    }
                };
                let mut done = if direct.is_some() { strip.len() } else { 0 };
                while done < strip.len() {
                    let run = targets.run(strip.start + done..strip.end);
                    // SAFETY: the caller's promise, and `multiply` filled these rows of the tile.
                    unsafe { writer.put(v, tile.from(done, 0), run, columns.clone(), prefetcher) };
                    done += run.count;
                }
            }
        }
    }
}

/// `weights` holds the packed operand of each pair of phases, one after the other.
///
/// # Safety
/// The patches were planned for `source`. The sink has their target pixels, and a channel for each
/// of the weights' columns, as has a bias.
pub(super) unsafe fn indirect_gemm(
    simd: Simd,
    patches: &Patches,
    source: &Source,
    weights: Weights,
    sink: Sink,
) -> Sums {
    let (columns, channels) = (weights.panels.padded(), weights.panels.count());
    let depth: usize = patches.depths.iter().map(Vec::len).sum();
    let pixels = patches.first_target(patches.units);
    let mean_depth = depth.div_ceil(patches.depths.len());
    let multiply_adds = pixels * mean_depth * columns;
    let work = Work::new(multiply_adds, source.len() + pixels * columns + depth * columns);
    let blocking = Blocking::new(
        patches,
        weights.panels,
        mean_depth,
        patches.word.across(source.channels() + columns),
    );
    let long = blocking.for_matrix(patches, depth * columns).block;
    let shortest = long.div_ceil(patches.word.precision().per_word());
    // One panel cannot be sliced, so it takes shorter parts.
    let fewest = if weights.panels.columns.len() == 1 { 4 } else { 1 };
    let parts =
        sink.parts_for(work.parts().min(even_count((patches.units / shortest).max(fewest))));
    let split = Split::in_grains(patches.units, blocking.grain, parts);
    // Each slice stages the pixels again.
    let staging = weights.panels.staging_share();
    let slices =
        weights.panels.slices(work.slices(split.parts, weights.panels.columns.len(), staging));
    let sink = sink.share(simd, split.parts);

    parallel::for_each(split.parts * slices.len(), &|task| {
        let (part, panels) = (task / slices.len(), &slices[task % slices.len()]);
        let units = split.range(part);
        let (blocking, inputs) = (blocking.evened(units.len()), 0..source.channels());
        let longest = blocking.block * patches.unit_pixels;
        // SAFETY: each task has its own pixels or channels, and slices start on a line.
        let mut writer = unsafe { sink.writer(part, weights.panels.span(panels), Some(longest)) };
        let mut staged = Buffer::scratch(patches.staged_len(blocking.block));
        let steps = split.parts * slices.len() * blocking.step_count(units.len(), panels.len());
        let (mut windows, prefetcher) =
            (Windows::default(), &mut Prefetcher::starting_with(slots_in(multiply_adds / steps)));
        // SAFETY: the caller's promise. The patches' tables address what is staged, and
        // the steps and phases together cover each target pixel of a block once.
        vectorized!(simd, |v| unsafe {
            for (step, next) in blocking.steps(units, panels.clone(), patches.units) {
                prefetcher.next_block();
                if next.is_first_group {
                    patches.enqueue(source, next.chunk.clone(), inputs.clone(), prefetcher);
                }
                let written = weights.panels.span(&next.panels);
                writer.enqueue_with_epilogue(
                    PrefetchRegion::new(patches.targets(&next.chunk), written, channels, 1),
                    prefetcher,
                );
                if step.opens_block() {
                    writer.open(v, patches.targets(&step.block));
                }
                let origin = BlockOrigin { unit: step.block.start, channel: 0 };
                if step.is_first_group {
                    let to = (origin, &mut *staged);
                    patches.stage(v, source, step.chunk.clone(), inputs.clone(), to, prefetcher);
                }
                let start = patches.locate(source, origin, step.chunk.start, &staged);
                let mut weights = weights;
                for (phase, (depth, &run)) in patches.depths.iter().zip(&patches.runs).enumerate() {
                    let (rows, targets) = patches.list(phase, step.chunk.clone(), &mut windows);
                    let left =
                        Left { start, rows, depth, run, precision: patches.word.precision() };
                    weights.multiply_into(
                        v,
                        left,
                        step.panels.clone(),
                        (&writer, targets),
                        prefetcher,
                    );
                    if weights.run.is_none() {
                        weights.packed = &weights.packed[depth.len() * columns..];
                        weights.paired = &weights.paired
                            [weights.panels.paired_len(Depth { len: depth.len(), run })..];
                    }
                }
            }
            writer.close(v);
        })
    });
    sink.sums()
}
