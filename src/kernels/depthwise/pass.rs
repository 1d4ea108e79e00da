//! Plans a depthwise pass, and cuts it into tasks by rows and by channels.

use std::ops::Range;

use super::block::RunShape;
use super::narrow::Narrow;
use super::packing::{packed_len, unpack};
use super::task::DepthwiseTask;
use super::tiling::{RowBand, Staging, Tiling};
use crate::geometry::{Geometry, Phase, Walk};
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums, Writer};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split};
use crate::kernels::partials::Partials;
use crate::kernels::planner::{Work, even_count};
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{LINE, Simd, vectorized};

/// A smaller output gains more from stacks of rows than from streaming through a buffer.
const MIN_IN_ORDER_FLOATS: usize = 6 << 20;
/// The share of the work that each further slice of the channels repeats, in listing the rows.
const SLICING_SHARE: f64 = 0.08;

/// The half of a pass that writes the target: the window times the filter. A pass has this half,
/// an [`Accumulation`], or both.
pub(super) struct Correlation<'a> {
    pub packed: &'a [f32],
    pub bias: Option<&'a PerChannel>,
    /// Neighbouring results that add up to one channel of the sink: the depth multiplier in
    /// backprop-input, and otherwise 1.
    pub summed_channels: usize,
}

/// The half that sums the filter gradient: the window times a tensor of the target's shape.
pub(super) struct Accumulation<'a> {
    pub fixed: &'a Source<'a>,
    pub filter_grad: &'a mut [f32],
}

/// One task's share of the halves.
pub(super) struct Halves<'a> {
    /// The channels of the window's results.
    pub channels: Range<usize>,
    pub correlation: Option<(&'a Correlation<'a>, Writer<'a>)>,
    /// The fixed tensor, and the sums, which are packed as the filter is.
    pub accumulation: Option<(&'a Source<'a>, *mut f32)>,
}

/// The taps of a column phase as runs.
pub(super) struct PhaseRuns {
    pub shape: RunShape,
    /// The first tap of each run: its place in a packed filter row, and its offset.
    pub firsts: Vec<(usize, isize)>,
}

impl PhaseRuns {
    /// `place` is that of the phase's first tap.
    fn new(walk: &Walk, phase: &Phase, place: usize) -> Self {
        let (taps, stride) = (&phase.taps, walk.source_step);
        let is_one_run = RunShape::has_kernel(taps.len(), stride)
            && taps.windows(2).all(|pair| pair[1].offset == pair[0].offset + 1);
        let width = if is_one_run { taps.len() } else { 1 };
        let firsts: Vec<_> =
            (place..).zip(taps.iter().map(|tap| tap.offset)).step_by(width).collect();
        let columns = [firsts.first(), firsts.last()].map(|run| run.map_or(0, |run| run.1));
        Self { shape: RunShape { width, stride, columns, sources: walk.sources }, firsts }
    }
}

pub(super) struct DepthwisePass<'a> {
    pub geometry: &'a Geometry,
    pub walks: [Walk; 2],
    pub phases: Vec<PhaseRuns>,
    pub sliding: &'a Source<'a>,
    /// Floats in a vector.
    pub lanes: usize,
    simd: Simd,
}

impl<'a> DepthwisePass<'a> {
    /// `sliding` is the input for forward walks, and the output gradient for backward ones.
    pub fn new(
        simd: Simd,
        geometry: &'a Geometry,
        walks: [Walk; 2],
        sliding: &'a Source<'a>,
    ) -> Self {
        let phases = walks[1].phases.iter().scan(0, |place, phase| {
            let first = std::mem::replace(place, *place + phase.taps.len());
            Some(PhaseRuns::new(&walks[1], phase, first))
        });
        let phases = phases.collect();
        let lanes = simd.register_file().0;
        Self { geometry, walks, phases, sliding, lanes, simd }
    }

    /// Starts a block of `prefetcher`, and enqueues all that `band` touches.
    #[inline]
    pub fn enqueue(&self, band: &RowBand, halves: &Halves, prefetcher: &mut Prefetcher) {
        let ([rows, columns], RowBand { targets, positions }) = (&self.walks, band);
        let (all, own) = (self.geometry.out_channels, &halves.channels);
        let region = |rows: Range<usize>, columns, width, channels| match own.len() < all {
            true => PrefetchRegion::new(rows.start * width..rows.end * width, own.clone(), all, 1),
            false => PrefetchRegion::new(rows, columns, width, channels),
        };
        let (new, read) = (rows.new_sources(targets), columns.sources_of(positions));
        prefetcher.next_block();
        self.sliding
            .enqueue(region(new, read, columns.sources, self.sliding.channels()), prefetcher);
        let region = |channels| {
            region(targets.clone(), columns.targets_of(positions), columns.targets, channels)
        };
        if let Some((fixed, _)) = halves.accumulation {
            fixed.enqueue(region(self.geometry.out_channels), prefetcher);
        }
        if let Some((how, writer)) = &halves.correlation {
            let written = region(self.geometry.out_channels / how.summed_channels);
            match halves.accumulation {
                Some(_) => writer.enqueue(written, prefetcher),
                None => writer.enqueue_with_epilogue(written, prefetcher),
            }
        }
    }

    fn staging(
        &self,
        correlation: Option<&(Correlation, Sink)>,
        fixed: Option<&Source>,
    ) -> Staging {
        let is_read_in_place = |source: &Source| {
            source.as_plain().is_some() && source.channels() == self.geometry.out_channels
        };
        let ([rows, columns], geometry) = (&self.walks, self.geometry);
        let is_huge = geometry.batch * rows.targets * columns.targets * geometry.out_channels
            >= MIN_IN_ORDER_FLOATS;
        match correlation {
            Some((how, _)) if how.summed_channels > 1 => Staging::Summed,
            Some((_, sink)) if is_huge && sink.needs_buffer(self.simd) => Staging::InOrder,
            Some((_, sink)) if !sink.is_direct() => Staging::Tiled,
            _ if fixed.into_iter().chain([self.sliding]).all(is_read_in_place) => Staging::InPlace,
            _ => Staging::Tiled,
        }
    }

    /// # Safety
    /// The sliding tensor has the walks' sources, and the sink and the fixed tensor their targets.
    /// All have the geometry's channels, for which the filter and the bias were packed.
    pub unsafe fn run(
        &self,
        correlation: Option<(Correlation, Sink)>,
        accumulation: Option<Accumulation>,
    ) -> Sums {
        let fixed = accumulation.as_ref().map(|accumulation| accumulation.fixed);
        let narrow = Narrow::new(self, correlation.as_ref().map(|(how, _)| how));
        let staging = match narrow {
            Some(_) => Staging::InOrder,
            None => self.staging(correlation.as_ref(), fixed),
        };
        let tiling = &Tiling::new(&self.walks, self.geometry.out_channels, staging);
        let (simd, geometry, [rows, columns]) = (self.simd, self.geometry, &self.walks);
        let passes = usize::from(correlation.is_some()) + usize::from(accumulation.is_some());
        let floats = passes * (geometry.input_len() + geometry.output_len());
        let multiply_adds = passes * geometry.output_len() * geometry.taps();
        let work = Work::new(multiply_adds, floats);
        let mut parts = work.parts();
        if accumulation.is_some() {
            let affordable = geometry.output_pixels() / (8 * geometry.taps());
            parts = parts.min(even_count(affordable.max(2))).max(geometry.output_pixels() >> 16);
        }
        let parts = correlation.as_ref().map_or(parts, |(_, sink)| sink.parts_for(parts));
        let split = Split::new(geometry.batch * rows.targets, parts);
        let is_whole = matches!(staging, Staging::InOrder | Staging::Summed)
            || tiling.strip < columns.phases[0].count
            || geometry.in_channels < geometry.out_channels;
        let most_slices = if is_whole { 1 } else { geometry.out_channels / (4 * LINE) };
        let slices = work.slices(split.parts, most_slices, SLICING_SHARE);
        let slices = Split::in_grains(geometry.out_channels, 2 * LINE, slices);
        let correlation = correlation.map(|(how, sink)| (how, sink.share(simd, split.parts)));
        let packed_len = packed_len(geometry);
        let mut total = Buffer::scratch(packed_len);
        let partials = fixed.map(|_| Partials::new(&mut total[..packed_len], split.parts));
        let longest_span = match narrow {
            Some(_) => Some(columns.targets),
            None if staging == Staging::InOrder => {
                Some(columns.targets_of(&(0..tiling.stretch)).len())
            }
            // A stack of rows is not written in address order.
            None => None,
        };

        // SAFETY: the caller's promise. These channels of the rows, and of the share of the sums, are
        // each task's alone.
        parallel::for_each(split.parts * slices.parts, &|task| unsafe {
            let (part, channels) = (task / slices.parts, slices.range(task % slices.parts));
            let correlation = correlation.as_ref().map(|(how, sink)| {
                let written = channels.start..channels.end / how.summed_channels;
                (how, sink.writer(part, written, longest_span))
            });
            let accumulation = fixed.zip(partials.as_ref()).map(|(fixed, partials)| {
                let [start, end] = [channels.start, channels.end.next_multiple_of(LINE)]
                    .map(|it| it * geometry.taps());
                partials.share(part).add(start).write_bytes(0, end - start);
                (fixed, partials.share(part))
            });
            let (halves, targets) =
                (Halves { channels, correlation, accumulation }, split.range(part));
            match &narrow {
                Some(narrow) => vectorized!(simd, |v| narrow.run(v, tiling, halves, targets)),
                None => {
                    vectorized!(simd, |v| DepthwiseTask::new(self, tiling, halves).run(v, targets))
                }
            }
        });
        if let (Some(partials), Some(accumulation)) = (partials, accumulation) {
            partials.add_up(simd);
            unpack(simd, geometry, columns, &total, accumulation.filter_grad);
        }
        correlation.map(|(_, sink)| sink.sums()).unwrap_or_default()
    }
}
