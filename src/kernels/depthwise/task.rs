//! The loop that all depthwise passes share.
//!
//! Loop order: images, strips of columns, target rows, stretches of a few blocks, column phases, groups
//! of channels. Most images are one strip, so memory is read and written nearly in address order. The
//! next row is prefetched over this one's work.

use std::ops::Range;

use super::block::{PIXELS, Run, Stretch};
use super::fold::fold;
use super::sweep::{Correlation, Sweep};
use crate::kernels::fusion::{Pixels, Rows, Source, Tile, Writer, sweep_cycles};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::pieces;
use crate::kernels::simd::{LINE, Vector};
use crate::kernels::traffic::{Region, Traffic};

/// Floats in a tile, which goes through the micro-kernel and the sink in one call each.
const TILE_FLOATS: usize = 16 * PIXELS * LINE;

pub(super) struct Task<'a> {
    sweep: &'a Sweep<'a>,
    sliding: Rows<'a>,
    correlation: Option<(&'a Correlation<'a>, Writer<'a>)>,
    accumulation: Option<(&'a Source<'a>, *mut f32)>,
    /// Channels in a tile.
    group: usize,
    /// The runs of each column phase, for the current row.
    runs: Vec<Vec<Run>>,
    tile: Buffer,
    /// A span before its channels are folded, and room to fold it.
    unfolded: Option<[Buffer; 2]>,
    traffic: Traffic<'a>,
}

/// One target row of one strip.
#[derive(Clone)]
struct Step {
    target: usize,
    positions: Range<usize>,
    /// The source rows that the step before it has not read.
    sources: Range<usize>,
}

impl<'a> Task<'a> {
    pub fn new(
        sweep: &'a Sweep<'a>,
        correlation: Option<(&'a Correlation<'a>, Writer<'a>)>,
        accumulation: Option<(&'a Source<'a>, *mut f32)>,
        traffic: Traffic<'a>,
    ) -> Self {
        let ([rows, columns], channels) = (&sweep.walks, sweep.geometry.out_channels);
        let widest = (sweep.strip - 1) * columns.source_step + columns.reach.len();
        let window = [rows.reach.len().min(rows.sources), widest.min(columns.sources)];
        let group = channels
            .next_multiple_of(LINE)
            .min((TILE_FLOATS / sweep.stretch).next_multiple_of(LINE).max(LINE));
        let folds = correlation.as_ref().is_some_and(|(how, _)| how.folded > 1);
        Self {
            sweep,
            sliding: Rows::new(
                sweep.sliding,
                columns.sources,
                window,
                channels / sweep.sliding.channels(),
            ),
            correlation,
            accumulation,
            group,
            runs: vec![Vec::new(); sweep.phases.len()],
            tile: Buffer::scratch(sweep.stretch * group),
            unfolded: folds.then(|| {
                [(); 2].map(|()| {
                    Buffer::scratch(columns.targets_of(&(0..sweep.stretch)).len() * channels)
                })
            }),
            traffic,
        }
    }

    fn steps(&self, targets: Range<usize>) -> Vec<Step> {
        let ([rows, columns], mut steps) = (&self.sweep.walks, Vec::new());
        for image in targets.start / rows.targets..targets.end.div_ceil(rows.targets) {
            let (first, first_source) = (image * rows.targets, image * rows.sources);
            let own = targets.start.saturating_sub(first)..rows.targets.min(targets.end - first);
            for positions in pieces(0..columns.phases[0].count, self.sweep.strip) {
                let mut read = 0;
                for target in own.clone() {
                    let sources = rows
                        .sources_of(&(target / rows.target_step..target / rows.target_step + 1));
                    let unread = std::mem::replace(&mut read, sources.end).max(sources.start);
                    let sources = first_source + unread..first_source + read;
                    steps.push(Step {
                        target: first + target,
                        positions: positions.clone(),
                        sources,
                    });
                }
            }
        }
        steps
    }

    /// # Safety
    /// The writer and the sums are this task's, for these target rows.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let (columns, steps) = (&self.sweep.walks[1], self.steps(targets));
        let (mut strip, mut cycles) = (0..0, 0);
        // Short rows need more than one of them in flight.
        let lead = if self.sweep.strip * self.sweep.geometry.out_channels > 2048 { 1 } else { 2 };
        for (index, Step { target, positions, .. }) in steps.iter().enumerate() {
            if strip != *positions {
                strip = positions.clone();
                self.sliding.read_columns(columns.sources_of(positions));
                cycles = self.row_cycles::<V>(positions);
            }
            self.announce(steps.get(index + lead), cycles);
            self.list_runs(v, *target);
            for positions in pieces(positions.clone(), self.sweep.stretch) {
                let (row_start, within) =
                    (target * columns.targets, columns.targets_of(&positions));
                let span = row_start + within.start..row_start + within.end;
                // SAFETY: the caller's promise. The phases cover each pixel of the span once.
                unsafe {
                    if let Some((_, writer)) = &mut self.correlation {
                        writer.open(v, span.clone(), &mut self.traffic);
                    }
                    for (index, phase) in columns.phases.iter().enumerate() {
                        let positions = positions.start..positions.end.min(phase.count);
                        if !positions.is_empty() {
                            self.stretch(v, index, positions, span.start);
                        }
                    }
                    self.fold_span(v, span);
                }
            }
        }
        if let Some((_, writer)) = &mut self.correlation {
            // SAFETY: the last span is written.
            unsafe { writer.close(v, &mut self.traffic) };
        }
    }

    /// The cycles that an average row reports to the traffic.
    #[inline(always)]
    fn row_cycles<V: Vector>(&self, positions: &Range<usize>) -> usize {
        let (geometry, [rows, columns]) = (self.sweep.geometry, &self.sweep.walks);
        let sweep =
            sweep_cycles(V::LANES, columns.targets_of(positions).len(), geometry.out_channels);
        let products = sweep * geometry.taps() / 4 / (rows.target_step * columns.target_step);
        let fetching = self.sliding.cycles::<V>() * rows.source_step / rows.target_step;
        let accumulating = self.accumulation.map(|(fixed, _)| fixed.as_plain().is_none());
        let correlating = self.correlation.as_ref().map(|(_, writer)| writer.direct().is_none());
        let halves = accumulating.into_iter().chain(correlating);
        fetching + halves.map(|sweeps| products + usize::from(sweeps) * sweep).sum::<usize>()
    }

    /// Paces the traffic of a step that takes `cycles`, with the reads of the `upcoming` one.
    #[inline(always)]
    fn announce(&mut self, upcoming: Option<&Step>, cycles: usize) {
        let (columns, channels, traffic) =
            (&self.sweep.walks[1], self.sweep.geometry.out_channels, &mut self.traffic);
        let written = self.correlation.as_ref().map_or(0, |(how, _)| {
            if how.folded > 1 { self.sweep.geometry.in_channels } else { channels }
        });
        traffic.next_block();
        if let Some(Step { target, positions, sources }) = upcoming {
            let region = |channels| {
                Region::new(
                    *target..target + 1,
                    columns.targets_of(positions),
                    columns.targets,
                    channels,
                )
            };
            self.sliding.announce([sources.clone(), columns.sources_of(positions)], traffic);
            match (self.accumulation, &self.correlation) {
                (Some((fixed, _)), correlation) => {
                    fixed.announce(region(channels), traffic);
                    correlation
                        .iter()
                        .for_each(|(_, writer)| writer.announce(region(written), traffic));
                }
                (None, correlation) => correlation
                    .iter()
                    .for_each(|(_, writer)| writer.announce_with_finish(region(written), traffic)),
            }
        }
        traffic.pace(cycles, self.sweep.strip * columns.target_step * written);
    }

    #[inline(always)]
    fn list_runs<V: Vector>(&mut self, v: V, target: usize) {
        let Sweep { walks: [rows, _], geometry, phases, .. } = self.sweep;
        self.runs.iter_mut().for_each(Vec::clear);
        let (first_source, pitch) =
            (target / rows.targets * rows.sources, self.sliding.pitch as isize);
        for (tap, row) in rows.reads(target % rows.targets) {
            let row = self.sliding.get(v, first_source + row, &mut self.traffic);
            for (runs, phase) in self.runs.iter_mut().zip(phases) {
                for &(place, column) in &phase.firsts {
                    let taps = (tap * geometry.columns.window + place) * V::LANES;
                    runs.push(Run {
                        column,
                        start: row.wrapping_offset(column.wrapping_mul(pitch)),
                        taps,
                    });
                }
            }
        }
    }

    /// Works on `positions` of one column phase, in the span that starts at pixel `start`.
    #[inline(always)]
    unsafe fn stretch<V: Vector>(
        &mut self,
        v: V,
        phase: usize,
        positions: Range<usize>,
        start: usize,
    ) {
        let Sweep { walks: [_, columns], geometry, phases, .. } = self.sweep;
        let (all, step, traffic) = (geometry.out_channels, columns.target_step, &mut self.traffic);
        let in_span = Pixels { first: columns.phases[phase].first, step, count: positions.len() };
        let pixels = Pixels { first: start + in_span.first, ..in_span };
        let tile = Tile::new(&mut self.tile, self.group);
        let (runs, shape, pitch) =
            (&self.runs[phase][..], &phases[phase].shape, self.sliding.pitch);
        let mut stretch =
            Stretch { runs, shape, pitch, taps: geometry.taps(), positions, channels: 0..0 };
        for channels in pieces(0..all, tile.pitch) {
            let first = channels.start;
            stretch.channels = channels.clone();
            // SAFETY: the runs are rows of the source. The pixels are in the fixed tensor and in the
            // writer's open span, and the tile holds a stretch.
            unsafe {
                if let Some((fixed, sums)) = self.accumulation {
                    let mut own = tile;
                    match fixed.as_plain() {
                        Some(data) => {
                            own = Tile { start: data.as_ptr().cast_mut(), pitch: all }
                                .of(pixels, first)
                        }
                        None => fixed.fetch(v, pixels, channels.clone(), tile, traffic),
                    }
                    stretch.accumulate(v, own, sums, traffic);
                }
                let Some((how, writer)) = &self.correlation else { continue };
                let filter = (how.packed.as_ptr(), how.bias);
                if let Some([row, _]) = &mut self.unfolded {
                    stretch.correlate(
                        v,
                        filter,
                        Tile::new(row, all).of(in_span, first).into(),
                        traffic,
                    );
                } else if let Some(landing) = writer.direct() {
                    stretch.correlate(v, filter, landing.of(pixels, first), traffic);
                } else {
                    stretch.correlate(v, filter, tile.into(), traffic);
                    writer.put(v, tile, pixels, channels, traffic);
                }
            }
        }
    }

    /// Hands the finished `span` of pixels to the writer, if its channels had to be folded first.
    #[inline(always)]
    unsafe fn fold_span<V: Vector>(&mut self, v: V, span: Range<usize>) {
        let (Some([values, spare]), Some((how, writer))) =
            (&mut self.unfolded, &mut self.correlation)
        else {
            return;
        };
        let (channels, values) = (
            self.sweep.geometry.in_channels,
            &mut values[..span.len() * self.sweep.geometry.out_channels],
        );
        let folded = Tile::new(fold(v, values, spare, how.folded), channels);
        // SAFETY: the span is open, and scratch has a vector to spare.
        unsafe { writer.put(v, folded, span.into(), 0..channels, &mut self.traffic) };
    }
}
