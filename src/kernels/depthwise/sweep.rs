//! The loop that all depthwise passes share.
//!
//! Loop order: target rows, blocks of pixels, column phases, groups of channels. Memory is thus read
//! and written in address order, and the next row is prefetched over the work of this one.

use std::ops::Range;

use super::block::{Block, Landing, PIXELS, Run, RunShape};
use super::fold::fold;
use crate::geometry::{Geometry, Phase, Walk};
use crate::kernels::fusion::{PerChannel, Rows, Sink, Source, Sums, Tile, Writer};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split, pieces};
use crate::kernels::partials::Partials;
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{LINE, Simd, Vector, vectorized};

/// Channels that go through the micro-kernel and the sink at a time.
const GROUP: usize = 4 * LINE;

/// The half of a sweep that writes the target: the window times the filter.
pub(super) struct Correlation<'a> {
    pub packed: &'a [f32],
    pub bias: Option<&'a PerChannel>,
    /// Lanes that add up to one channel of the sink.
    pub folded: usize,
}

/// The half that sums the filter gradient: the window times a tensor of the target's shape.
pub(super) struct Accumulation<'a> {
    pub fixed: &'a Source<'a>,
    pub filter_grad: &'a mut [f32],
}

/// The taps of a column phase as runs: the first tap's index and offset for each.
struct PhaseRuns {
    shape: RunShape,
    firsts: Vec<(usize, isize)>,
    /// Source columns from one column of a run to the next.
    column_step: usize,
}

impl PhaseRuns {
    fn new(phase: &Phase, stride: usize) -> Self {
        let taps = &phase.taps;
        let is_one_run = RunShape::has_kernel(taps.len(), stride)
            && taps.windows(2).all(|pair| pair[1].offset == pair[0].offset + 1);
        let (shape, column_step) = if is_one_run {
            let tap_step = taps[1].index as isize - taps[0].index as isize;
            (RunShape { width: taps.len(), stride, tap_step }, 1)
        } else {
            (RunShape { width: 1, stride: 1, tap_step: 0 }, stride)
        };
        let firsts = taps.iter().step_by(shape.width).map(|tap| (tap.index, tap.offset)).collect();
        Self { shape, firsts, column_step }
    }

    /// A bit for each of `count` columns from `first` on that is among the `sources` real ones.
    #[inline(always)]
    fn real_columns(&self, first: isize, count: usize, sources: usize) -> u32 {
        let before = |column: isize| {
            let distance = (column - first).max(0) as usize;
            let columns =
                if self.column_step == 1 { distance } else { distance.div_ceil(self.column_step) };
            (1u32 << columns.min(count)) - 1
        };
        before(sources as isize) & !before(0)
    }
}

pub(super) struct Sweep<'a> {
    geometry: &'a Geometry,
    walks: [Walk; 2],
    phases: Vec<PhaseRuns>,
    sliding: &'a Source<'a>,
}

impl<'a> Sweep<'a> {
    /// `sliding` is the input for forward walks, and the output gradient for backward ones.
    pub fn new(geometry: &'a Geometry, walks: [Walk; 2], sliding: &'a Source<'a>) -> Self {
        let stride = walks[1].source_step;
        let phases = walks[1].phases.iter().map(|phase| PhaseRuns::new(phase, stride)).collect();
        Self { geometry, walks, phases, sliding }
    }

    pub fn run(
        &self,
        simd: Simd,
        correlation: Option<(Correlation, Sink)>,
        accumulation: Option<Accumulation>,
    ) -> Sums {
        let (geometry, [rows, columns]) = (self.geometry, &self.walks);
        let passes = usize::from(correlation.is_some()) + usize::from(accumulation.is_some());
        let floats = passes * (geometry.input_len() + geometry.output_len());
        let multiply_adds = passes * geometry.output_len() * geometry.taps();
        let mut parts = parallel::task_count(multiply_adds, floats);
        if accumulation.is_some() {
            let affordable = geometry.output_pixels() / (8 * geometry.taps());
            parts = parts.min(1 << affordable.max(2).ilog2()).max(geometry.output_pixels() >> 16);
        }
        let parts = correlation.as_ref().map_or(parts, |(_, sink)| sink.parts_for(parts));
        let split = Split::new(geometry.batch * rows.targets, parts);
        let correlation = correlation.map(|(how, sink)| (how, sink.share(split.parts)));
        let packed_len = geometry.taps() * geometry.out_channels.next_multiple_of(LINE);
        let mut total = Buffer::scratch(packed_len);
        let fixed = accumulation.as_ref().map(|accumulation| accumulation.fixed);
        let partials = fixed.map(|_| Partials::new(&mut total[..packed_len], split.parts));

        parallel::for_each(split.parts, &|part| {
            let targets = split.range(part);
            // SAFETY: the rows, and the share of the sums, are this task's alone.
            unsafe {
                let correlation = correlation.as_ref().map(|(how, sink)| {
                    let first = targets.start * columns.targets;
                    let block = columns.targets.min(PIXELS * columns.target_step);
                    let longest = if how.folded > 1 { columns.targets } else { block };
                    (how, sink.writer(part, 0..geometry.out_channels / how.folded, first, longest))
                });
                let accumulation = fixed.zip(partials.as_ref()).map(|(fixed, partials)| {
                    partials.share(part).write_bytes(0, packed_len);
                    (fixed, partials.share(part))
                });
                let task = Task::new(self, correlation, accumulation);
                vectorized!(simd, |v| task.run(v, targets));
            }
        });
        if let (Some(partials), Some(accumulation)) = (partials, accumulation) {
            partials.add_up(simd);
            super::backprop_filter::unpack(simd, geometry, &total, accumulation.filter_grad);
        }
        correlation.map(|(_, sink)| sink.sums(simd)).unwrap_or_default()
    }
}

struct Task<'a> {
    sweep: &'a Sweep<'a>,
    sliding: Rows<'a>,
    correlation: Option<(&'a Correlation<'a>, Writer<'a>)>,
    accumulation: Option<(&'a Source<'a>, *mut f32)>,
    /// For each tap row that falls on the image: the index of its first tap, and the source row.
    tap_rows: Vec<(usize, *const f32)>,
    runs: Vec<Run>,
    /// A tile for the results and one for the fixed pixels.
    tiles: Buffer,
    /// A target row before its channels are folded, and room to fold it.
    unfolded: Option<[Buffer; 2]>,
    prefetch: Prefetch,
}

impl<'a> Task<'a> {
    fn new(
        sweep: &'a Sweep<'a>,
        correlation: Option<(&'a Correlation<'a>, Writer<'a>)>,
        accumulation: Option<(&'a Source<'a>, *mut f32)>,
    ) -> Self {
        let ([rows, columns], channels) = (&sweep.walks, sweep.geometry.out_channels);
        let span = rows.reach().len().min(rows.sources);
        let repeats = channels / sweep.sliding.channels();
        let folds = correlation.as_ref().is_some_and(|(how, _)| how.folded > 1);
        Self {
            sweep,
            sliding: Rows::new(sweep.sliding, columns.sources, span, repeats),
            correlation,
            accumulation,
            tap_rows: Vec::new(),
            runs: Vec::new(),
            tiles: Buffer::scratch(2 * PIXELS * GROUP),
            unfolded: folds.then(|| [(); 2].map(|()| Buffer::scratch(columns.targets * channels))),
            prefetch: Prefetch::new(),
        }
    }

    /// # Safety
    /// The writer and the sums are this task's, for these target rows.
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let Sweep { walks: [rows, columns], geometry, .. } = self.sweep;
        let mut announced = rows.sources_before(targets.start + 1);
        for target in targets {
            let upcoming = rows.sources_before(target + 2).max(announced);
            self.plan_prefetch::<V>(announced..upcoming, target + 1);
            announced = upcoming;
            self.tap_rows.clear();
            let first_source = target / rows.targets * rows.sources;
            for (tap, row) in rows.reads(target % rows.targets) {
                let start = self.sliding.get(v, first_source + row, &mut self.prefetch);
                self.tap_rows.push((tap * geometry.columns.window, start));
            }
            let row = target * columns.targets..(target + 1) * columns.targets;
            // SAFETY: the caller's promise. The phases cover each pixel of a span once.
            unsafe {
                for positions in pieces(0..columns.phases[0].count, PIXELS) {
                    if let (Some((_, writer)), None) = (&mut self.correlation, &self.unfolded) {
                        writer
                            .open(v, row.end.min(row.start + positions.end * columns.target_step));
                    }
                    for (phase, runs) in columns.phases.iter().zip(&self.sweep.phases) {
                        let positions = positions.start..positions.end.min(phase.count);
                        if !positions.is_empty() {
                            let first = phase.first + positions.start * columns.target_step;
                            self.block(v, runs, positions, (row.start, first));
                        }
                    }
                }
                self.fold_row(v, row);
            }
        }
        if let Some((_, writer)) = self.correlation {
            // SAFETY: the last span is written.
            unsafe { writer.close(v) };
        }
    }

    #[inline(always)]
    fn plan_prefetch<V: Vector>(&mut self, sources: Range<usize>, target: usize) {
        let ([rows, columns], channels) = (&self.sweep.walks, self.sweep.geometry.out_channels);
        let pixels = target * columns.targets..(target + 1) * columns.targets;
        let blocks: usize = columns.phases.iter().map(|phase| phase.count.div_ceil(PIXELS)).sum();
        let (prefetch, mut passes) = (&mut self.prefetch, 0);
        *prefetch = Prefetch::new();
        if let Some((fixed, _)) = self.accumulation {
            fixed.announce(pixels.clone(), prefetch);
            passes += if fixed.as_plain().is_some() { 1 } else { 2 };
        }
        if let Some((_, writer)) = &self.correlation {
            match self.accumulation {
                Some(_) => writer.announce(pixels, prefetch),
                None => writer.announce_with_finish(pixels, prefetch),
            }
            passes += 1;
        }
        self.sliding.announce(sources, prefetch);
        let fetching = self.sliding.ticks::<V>() * rows.source_step / rows.target_step;
        prefetch.pace_by_ticks(passes * blocks * channels.div_ceil(V::LANES) + fetching);
    }

    /// Works on `positions` of one phase, the first of which is `column` of the row at `row_start`.
    #[inline(always)]
    unsafe fn block<V: Vector>(
        &mut self,
        v: V,
        phase: &PhaseRuns,
        positions: Range<usize>,
        (row_start, column): (usize, usize),
    ) {
        let Sweep { walks: [_, columns], geometry, .. } = self.sweep;
        let (count, step, pitch) = (positions.len(), columns.target_step, self.sliding.pitch);
        self.runs.clear();
        for &(tap, offset) in &phase.firsts {
            let first = (positions.start * columns.source_step) as isize + offset;
            let real = phase.real_columns(first, phase.shape.columns(count), columns.sources);
            for &(row_tap, row) in &self.tap_rows {
                let start = row.wrapping_offset(first.wrapping_mul(pitch as isize));
                self.runs.push(Run { start, columns: real, tap: row_tap + tap });
            }
        }
        let block = Block {
            runs: &self.runs,
            shape: phase.shape,
            pitch: pitch * phase.column_step,
            is_padded: self.sliding.is_padded(),
            taps: geometry.taps(),
            pixels: count,
        };
        let (first, all) = (row_start + column, geometry.out_channels);
        let pixels: [usize; PIXELS] = std::array::from_fn(|pixel| first + pixel * step);
        let results = Tile::new(&mut self.tiles, GROUP);
        let rows_at = |start: *mut f32, pixel: usize, channel: usize| Tile {
            start: start.wrapping_add(pixel * all + channel),
            pitch: step * all,
        };
        for channels in pieces(0..all, GROUP) {
            let prefetch = &mut self.prefetch;
            // SAFETY: the runs read real pixels only. The block's pixels are in the fixed tensor
            // and in the writer's open span, and the tiles hold a block of one group.
            unsafe {
                if let Some((fixed, sums)) = self.accumulation {
                    let mut own = results.from(PIXELS, 0);
                    match fixed.as_plain() {
                        Some(data) => {
                            own = rows_at(data.as_ptr().cast_mut(), first, channels.start)
                        }
                        None => {
                            let pixels = (first..pixels[count - 1] + 1, step);
                            fixed.fetch(v, pixels, channels.clone(), own, prefetch);
                        }
                    }
                    block.accumulate(v, channels.clone(), own, sums, prefetch);
                }
                let Some((how, writer)) = &mut self.correlation else { continue };
                let filter = (how.packed.as_ptr(), how.bias);
                if let Some([row, _]) = &mut self.unfolded {
                    let to = Landing::Exact(rows_at(row.as_mut_ptr(), column, channels.start));
                    block.correlate(v, channels, filter, to, prefetch);
                } else if let Some(origin) = writer.direct() {
                    let to = Landing::Exact(rows_at(origin, first, channels.start));
                    block.correlate(v, channels.clone(), filter, to, prefetch);
                    writer.wrote(v, count * channels.len());
                } else {
                    block.correlate(v, channels.clone(), filter, Landing::Roomy(results), prefetch);
                    writer.put(v, results, &pixels[..count], channels);
                }
            }
        }
    }

    /// Hands the finished `row` of pixels to the writer, if its channels had to be folded first.
    #[inline(always)]
    unsafe fn fold_row<V: Vector>(&mut self, v: V, row: Range<usize>) {
        let (Some([values, spare]), Some((how, writer))) =
            (&mut self.unfolded, &mut self.correlation)
        else {
            return;
        };
        let geometry = self.sweep.geometry;
        let values = &mut values[..row.len() * geometry.out_channels];
        let folded = Tile::new(fold(values, spare, how.folded), geometry.in_channels);
        // SAFETY: the row is the writer's next span, and scratch has a vector to spare.
        unsafe {
            writer.open(v, row.end);
            writer.put_run(v, folded, row);
        }
    }
}
