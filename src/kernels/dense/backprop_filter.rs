//! The filter gradient: the transposed windows times the output gradient.
//!
//! Tasks take some of the pixels and a slice of the filter's rows: see [`Cut`]. Loop order within a
//! task: blocks of pixels, strips of filter rows, panels. A 1x1 convolution computes the input
//! gradient too, [step](super::steps) by step as a block is staged.

use std::ops::Range;

use super::backprop_input::{Transposed, backward_path};
use super::cut::Cut;
use super::indirect_gemm::Weights;
use super::panels::{Panels, ROW_GRAIN};
use super::patches::{BlockOrigin, Patches, TargetPixels, Windows};
use super::steps::{Blocking, GemmStep};
use super::tile::{Left, Right, form, multiply, slots_in};
use super::words::Word;
use crate::geometry::Geometry;
use crate::kernels::Precision;
use crate::kernels::convolution::{FilterGrad, InputGrad};
use crate::kernels::fusion::{PairedRows, Source, Sums, Tile, TileStore, Writer, padded_pitch};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, pieces};
use crate::kernels::partials::Partials;
use crate::kernels::planner::Work;
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{Bf16, Simd, Vector, vectorized};
use crate::kernels::transpose::transpose_into;

/// The matrix that the sums are kept in.
struct SumMatrix {
    /// Whether its rows are the output channels, because the input channels fill vectors better.
    is_transposed: bool,
    rows: usize,
    panels: Panels,
}

impl SumMatrix {
    fn new(simd: Simd, depth: usize, outputs: usize, may_transpose: bool) -> Self {
        let [upright, transposed] = [(depth, outputs), (outputs, depth)].map(|(rows, columns)| {
            let panels = Panels::unpaired(simd, columns);
            // A panel of one vector waits for its loads.
            let work =
                rows * panels.columns.iter().map(|c| (4 * panels.vectors(c)).max(5)).sum::<usize>();
            (work, rows, panels)
        });
        let is_transposed = may_transpose && 10 * transposed.0 < 9 * upright.0;
        let (_, rows, panels) = if is_transposed { transposed } else { upright };
        Self { is_transposed, rows, panels }
    }

    /// Adds `left * right` to the rows of `sums`.
    ///
    /// # Safety
    /// The operands are valid, `right` and `sums` for whole panels.
    #[inline(always)]
    unsafe fn add<V: Vector>(
        &self,
        v: V,
        (left, right): (Left, Tile),
        sums: TileStore,
        prefetcher: &mut Prefetcher,
    ) {
        for strip in pieces(0..left.rows.len(), ROW_GRAIN) {
            let left = Left { rows: &left.rows[strip.clone()], ..left };
            for columns in &self.panels.columns {
                let (start, vectors) = (right.at(0, columns.start), self.panels.vectors(columns));
                let right = Right { start, pitch: right.pitch, vectors, bias: None };
                let to = (&sums.of(strip.clone().into(), columns.start), vectors * V::LANES);
                // SAFETY: the caller's promise.
                unsafe { multiply::<V, { form::ANY }>(v, &left, &right, to, prefetcher) };
            }
        }
    }

    /// Copies the sums to the filter's own layout.
    fn unpack(&self, simd: Simd, sums: &[f32], filter_grad: &mut [f32]) {
        let (columns, pitch) = (filter_grad.len() / self.rows, self.panels.padded());
        assert!(columns <= pitch && sums.len() >= self.rows * pitch);
        if self.is_transposed {
            let (from, to) = ((sums.as_ptr(), pitch), (filter_grad.as_mut_ptr(), self.rows));
            // SAFETY: both matrices have `rows * columns` elements at these pitches.
            vectorized!(simd, |v| unsafe { transpose_into(v, from, [self.rows, columns], to) });
        } else {
            let tasks = parallel::task_count(0, 2 * filter_grad.len());
            parallel::for_each_part(filter_grad, columns, tasks, |range, part| {
                let rows = sums[range.start / columns * pitch..].chunks(pitch);
                for (to, from) in part.chunks_exact_mut(columns).zip(rows) {
                    to.copy_from_slice(&from[..columns]);
                }
            });
        }
    }
}

/// Whether pixels of this many channels can be read in place, as either operand: they are whole
/// vectors, and do not crowd into a few cache sets.
fn streams_well(channels: usize) -> bool {
    padded_pitch(channels) == channels
}

/// # Safety
/// The operands fit `geometry`, as `convolution::backward` checks.
pub unsafe fn backprop_filter(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    FilterGrad { input, destination }: FilterGrad,
    input_grad: Option<InputGrad>,
) -> Sums {
    let (depth, outputs) = (geometry.taps() * geometry.in_channels, geometry.out_channels);
    // A word takes two windows of one row.
    let simd = match geometry.is_pointwise() || geometry.columns.output.is_multiple_of(2) {
        true => backward_path(simd, geometry),
        false => simd.multiplying(Precision::F32),
    };
    let (by_pixel, by_channel) =
        (Word::of_pixels(simd.operands()), Word::of_channels(simd.operands()));
    let passes = 1 + usize::from(input_grad.is_some());
    let operands = passes * (geometry.input_len() + geometry.output_len());
    let multiply_adds = passes * geometry.output_pixels() * destination.len();
    let work = Work::new(multiply_adds, operands + destination.len());
    let row_panels = Panels::new(simd, by_channel.across(outputs), depth);
    let patches_of = |width| match geometry.is_pointwise() {
        true => Patches::pixels(&input, width, streams_well(depth), by_pixel),
        false => Patches::windows(&input, geometry.batch, geometry.forward_walks(), by_pixel),
    };
    let mut patches = patches_of(depth);
    let words_per_pixel = by_channel.across(geometry.in_channels + outputs);
    let blocking =
        Blocking::new(&patches, &row_panels, by_channel.across(outputs), words_per_pixel)
            .for_matrix(&patches, depth * outputs);
    let blocking = if input_grad.is_some() { blocking } else { blocking.ungrouped() };
    let sink = input_grad.as_ref().map(|grad| &grad.sink);
    let matrix = SumMatrix::new(simd, depth, outputs, geometry.is_pointwise());
    // The rows of a transposed matrix are not the filter's.
    let most_slices = if matrix.is_transposed { 1 } else { row_panels.columns.len() };
    let cut = Cut::new(
        work,
        (geometry, operands),
        (&patches, blocking),
        sink,
        (&row_panels, most_slices),
    );
    let (runs, slices) = (cut.runs, &cut.slices);
    if geometry.is_pointwise() && slices.len() > 1 {
        patches = patches_of(slices.iter().map(|it| row_panels.span(it).len()).max().unwrap_or(0));
    }
    let transposed = input_grad.as_ref().map(|grad| {
        Transposed::new(
            simd,
            geometry,
            (grad.filter, geometry.filter_shape()),
            &geometry.backward_walks(),
            &row_panels,
        )
    });
    let sink = input_grad.map(|grad| grad.sink.share(simd, runs.parts));

    let sums_len = matrix.rows * matrix.panels.padded();
    let needs_unpacking = matrix.is_transposed || sums_len != destination.len();
    let mut padded = needs_unpacking.then(|| Buffer::scratch(sums_len));
    let total = padded.as_mut().map_or(&mut *destination, |padded| &mut padded[..sums_len]);
    let partials = Partials::new(total, cut.shares.parts);
    let grad_rows = (sink.is_some() && by_channel != by_pixel)
        .then(|| Patches::pixels(output_grad, outputs, true, by_channel));
    let gemm = FilterGradGemm {
        input: &input,
        output_grad,
        inputs: &patches,
        grads: &Patches::pixels(output_grad, outputs, streams_well(outputs), by_pixel),
        grad_rows: grad_rows.as_ref(),
        matrix: &matrix,
        weights: transposed.as_ref().map(|transposed| transposed.weights(&row_panels)),
        is_pointwise: geometry.is_pointwise(),
    };

    parallel::for_each(cut.shares.parts * slices.len(), &|task| {
        let (share, panels) = (task / slices.len(), &slices[task % slices.len()]);
        let (rows, blocking) = (row_panels.span(panels), cut.blocking(runs.range(0).len()));
        let sums = Tile { start: partials.share(share), pitch: matrix.panels.padded() };
        let steps =
            runs.parts * slices.len() * blocking.step_count(runs.range(0).len(), panels.len());
        let prefetcher = &mut Prefetcher::starting_with(slots_in(multiply_adds / passes / steps));
        let own = cut.shares.range(share);
        for run in own.clone() {
            let (units, first_unit) = (runs.range(run), runs.range(own.start).start);
            let blocking = cut.blocking(units.len());
            // SAFETY: each task has its own share or its own rows, of the sums and of the sink alike,
            // and slices start on a line. The patches were planned above, for these sources.
            unsafe {
                let writer =
                    sink.as_ref().map(|sink| sink.writer(run, rows.clone(), Some(blocking.block)));
                let (panels, rows) = (panels.clone(), rows.clone());
                let task = FilterGradTask { units, first_unit, blocking, panels, rows, sums };
                vectorized!(simd, |v| gemm.run(v, task, writer, prefetcher));
            }
        }
    });
    partials.add_up_in(simd, cut.groups);
    if let Some(padded) = padded {
        matrix.unpack(simd, &padded, destination);
    }
    sink.map(|sink| sink.sums()).unwrap_or_default()
}

/// What all tasks share.
struct FilterGradGemm<'a> {
    input: &'a Source<'a>,
    output_grad: &'a Source<'a>,
    inputs: &'a Patches,
    grads: &'a Patches,
    /// The output gradient again, if the input gradient reads it in other words.
    grad_rows: Option<&'a Patches>,
    matrix: &'a SumMatrix,
    /// The transposed filter, if the input gradient is wanted too.
    weights: Option<Weights<'a>>,
    is_pointwise: bool,
}

struct FilterGradTask {
    units: Range<usize>,
    /// The block that starts here overwrites the sums, and later ones add to them.
    first_unit: usize,
    blocking: Blocking,
    /// The slice of the filter, as panels of the transposed one and as rows.
    panels: Range<usize>,
    rows: Range<usize>,
    sums: Tile,
}

/// One task's copy of a block of one operand, and the list of that block's windows.
struct StagedBlock {
    values: Buffer,
    windows: Windows,
}

impl StagedBlock {
    #[inline(always)]
    fn new(patches: &Patches, units: usize) -> Self {
        Self { values: Buffer::scratch(patches.staged_len(units)), windows: Windows::default() }
    }
}

impl<'a> FilterGradGemm<'a> {
    /// # Safety
    /// The patches were planned for these sources, with pitches that hold whole panels. The task's
    /// rows of the sums, and the writer's part of the input gradient, are its alone.
    #[inline(always)]
    unsafe fn run<V: Vector>(
        &self,
        v: V,
        task: FilterGradTask,
        mut writer: Option<Writer<'a>>,
        prefetcher: &mut Prefetcher,
    ) {
        let Self { inputs, grads, .. } = *self;
        let mut x = StagedBlock::new(inputs, task.blocking.block);
        let mut dy = StagedBlock::new(grads, task.blocking.block * inputs.unit_pixels);
        let mut dy_rows = self.grad_rows.map(|rows| StagedBlock::new(rows, task.blocking.block));
        let steps = task.blocking.steps(task.units.clone(), task.panels.clone(), inputs.units);
        for (step, next) in steps {
            self.enqueue(&task, &next, writer.as_ref(), prefetcher);
            let (block, chunk) = (inputs.targets(&step.block), inputs.targets(&step.chunk));
            let x_origin = BlockOrigin { unit: step.block.start, channel: task.rows.start };
            let dy_origin = BlockOrigin { unit: block.start, channel: 0 };
            // SAFETY: the caller's promise. A chunk is staged before it is read, and the steps write
            // each of the writer's blocks in full.
            unsafe {
                if let Some(writer) = writer.as_mut().filter(|_| step.opens_block()) {
                    writer.open(v, block.clone());
                }
                if step.is_first_group {
                    let to = (dy_origin, &mut dy, dy_rows.as_mut());
                    self.stage_grads(v, chunk.clone(), to, prefetcher);
                }
                if let (Some(weights), Some(writer)) = (self.weights, &writer) {
                    let (left, targets) =
                        self.grad_rows(dy_rows.as_mut().unwrap_or(&mut dy), dy_origin, chunk);
                    weights.multiply_into(
                        v,
                        left,
                        step.panels.clone(),
                        (writer, targets),
                        prefetcher,
                    );
                }
                let (channels, to) =
                    (self.input_channels(&task, &step), (x_origin, &mut *x.values));
                inputs.stage(v, self.input, step.chunk.clone(), channels, to, prefetcher);
                if next.opens_block() {
                    let is_later = step.block.start > task.first_unit;
                    let sums = TileStore::adding(task.sums.from(task.rows.start, 0), is_later);
                    let operands = self.block_operands(&task, step.block, block, &mut x, &mut dy);
                    self.matrix.add(v, operands, sums, prefetcher);
                }
            }
        }
        if let Some(writer) = writer {
            // SAFETY: the last block is written.
            unsafe { writer.close(v) };
        }
    }

    /// Stages `pixels` of the output gradient for both products, in one fetch.
    ///
    /// # Safety
    /// As for [`Patches::stage`].
    #[inline(always)]
    unsafe fn stage_grads<V: Vector>(
        &self,
        v: V,
        pixels: Range<usize>,
        (origin, dy, dy_rows): (BlockOrigin, &mut StagedBlock, Option<&mut StagedBlock>),
        prefetcher: &mut Prefetcher,
    ) {
        let (source, outputs, first) =
            (self.output_grad, 0..self.outputs().len(), [pixels.start, 0]);
        let rows = self.grad_rows.zip(dy_rows);
        let rows = rows.and_then(|(rows, staged)| rows.place(first, (origin, &mut staged.values)));
        // SAFETY: the caller's promise.
        unsafe {
            if const { V::MAY_HAVE_DOT }
                && let Some((rows, pairs)) =
                    rows.zip(self.grads.place(first, (origin, &mut dy.values)))
            {
                let to = (rows.cast::<Bf16>(), PairedRows(pairs));
                source.fetch(v, pixels.into(), outputs, to, prefetcher);
            } else {
                self.grads.stage(v, source, pixels, outputs, (origin, &mut dy.values), prefetcher);
            }
        }
    }

    /// The offset of each channel in a pixel of the output gradient.
    #[inline(always)]
    fn outputs(&self) -> &'a [usize] {
        &self.grads.depths[0]
    }

    /// The channels of the input that `step` stages. With the input gradient they are the ones that
    /// it writes, because the sink's epilogue reads the same ones.
    #[inline(always)]
    fn input_channels(&self, task: &FilterGradTask, step: &GemmStep) -> Range<usize> {
        match self.weights {
            Some(weights) => weights.panels.span(&step.panels),
            None if self.is_pointwise => task.rows.clone(),
            None => 0..self.input.channels(),
        }
    }

    /// Starts a block of `prefetcher`, and enqueues all that `step` touches.
    #[inline(always)]
    fn enqueue(
        &self,
        task: &FilterGradTask,
        step: &GemmStep,
        writer: Option<&Writer>,
        prefetcher: &mut Prefetcher,
    ) {
        prefetcher.next_block();
        if step.is_first_group {
            let pixels = self.inputs.targets(&step.chunk);
            self.grads.enqueue(self.output_grad, pixels, 0..self.outputs().len(), prefetcher);
        }
        let channels = self.input_channels(task, step);
        self.inputs.enqueue(self.input, step.chunk.clone(), channels.clone(), prefetcher);
        if let Some(writer) = writer {
            let region =
                PrefetchRegion::new(step.chunk.clone(), channels, self.input.channels(), 1);
            writer.enqueue(region, prefetcher);
        }
    }

    /// Some `pixels` of the staged output gradient, as the left operand of the input gradient.
    #[inline(always)]
    fn grad_rows<'b>(
        &'b self,
        dy: &'b mut StagedBlock,
        origin: BlockOrigin,
        pixels: Range<usize>,
    ) -> (Left<'b>, TargetPixels<'b>) {
        let grads = self.grad_rows.unwrap_or(self.grads);
        let start = grads.locate(self.output_grad, origin, pixels.start, &dy.values);
        let (rows, targets) = grads.list(0, pixels, &mut dy.windows);
        let (depth, precision) = (&grads.depths[0], grads.word.precision());
        (Left { start, rows, depth, run: depth.len(), precision }, targets)
    }

    /// The operands of the filter gradient over a staged block, which is `units` of the input and
    /// `pixels` of the output gradient.
    #[inline(always)]
    fn block_operands<'b>(
        &'b self,
        task: &FilterGradTask,
        units: Range<usize>,
        pixels: Range<usize>,
        x: &'b mut StagedBlock,
        dy: &'b mut StagedBlock,
    ) -> (Left<'b>, Tile) {
        let Self { inputs, grads, .. } = *self;
        let x_origin = BlockOrigin { unit: units.start, channel: task.rows.start };
        let dy_origin = BlockOrigin { unit: pixels.start, channel: 0 };
        let x_start = inputs.locate(self.input, x_origin, units.start, &x.values);
        let dy_start = grads.locate(self.output_grad, dy_origin, pixels.start, &dy.values);
        let (x_windows, _) = inputs.list(0, units, &mut x.windows);
        let (dy_rows, _) = grads.list(0, pixels, &mut dy.windows);
        let precision = inputs.word.precision();
        if self.matrix.is_transposed {
            let left =
                Left { start: dy_start, rows: self.outputs(), depth: dy_rows, run: 1, precision };
            (left, Tile { start: x_start.cast_mut(), pitch: inputs.pitch })
        } else {
            // A 1x1 convolution's offsets already count from the task's first channel.
            let first_row = if self.is_pointwise { 0 } else { task.rows.start };
            let rows = &inputs.depths[0][first_row..][..task.rows.len()];
            let left = Left { start: x_start, rows, depth: x_windows, run: 1, precision };
            (left, Tile { start: dy_start.cast_mut(), pitch: grads.pitch })
        }
    }
}
