//! The loop that all depthwise passes share.
//!
//! Loop order: bands, stretches, groups of channels, the band's rows, column phases. The rows of a
//! stretch share their sources in the first-level cache, and the next band is prefetched, in address
//! order, over this one's work.

use std::ops::Range;

use super::bands::Band;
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
    /// The runs of each row of the band, and of each column phase.
    runs: Vec<Vec<Run>>,
    tile: Buffer,
    /// A span before its channels are folded, and room to fold it.
    unfolded: Option<[Buffer; 2]>,
    traffic: Traffic<'a>,
}

impl<'a> Task<'a> {
    pub fn new(
        sweep: &'a Sweep<'a>,
        correlation: Option<(&'a Correlation<'a>, Writer<'a>)>,
        accumulation: Option<(&'a Source<'a>, *mut f32)>,
        traffic: Traffic<'a>,
    ) -> Self {
        let (columns, channels, cut) = (&sweep.walks[1], sweep.geometry.out_channels, &sweep.cut);
        let group = channels
            .next_multiple_of(LINE)
            .min((TILE_FLOATS / cut.stretch).next_multiple_of(LINE).max(LINE));
        let folds = correlation.as_ref().is_some_and(|(how, _)| how.folded > 1);
        Self {
            sweep,
            sliding: Rows::new(
                sweep.sliding,
                columns.sources,
                cut.window(&sweep.walks),
                channels / sweep.sliding.channels(),
            ),
            correlation,
            accumulation,
            group,
            runs: vec![Vec::new(); cut.band * sweep.phases.len()],
            tile: Buffer::scratch(cut.stretch * group),
            unfolded: folds.then(|| {
                [(); 2].map(|()| {
                    Buffer::scratch(columns.targets_of(&(0..cut.stretch)).len() * channels)
                })
            }),
            traffic,
        }
    }

    /// # Safety
    /// The writer and the sums are this task's, for these target rows.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let Sweep { walks, cut, geometry, .. } = self.sweep;
        let (bands, all) = (cut.bands(walks, targets), geometry.out_channels);
        // A span that is streamed or folded needs all its channels before the next.
        let slice =
            if self.traffic.stream.is_some() || self.unfolded.is_some() { all } else { self.group };
        let (mut strip, mut cycles) = (0..0, 0);
        for (index, Band { targets, positions, .. }) in bands.iter().enumerate() {
            if strip != *positions {
                strip = positions.clone();
                self.sliding.read_columns(walks[1].sources_of(positions));
                cycles = self.row_cycles::<V>(positions);
            }
            self.announce(bands.get(index + 1), targets.len(), cycles);
            self.list_runs(v, targets.clone());
            for positions in pieces(positions.clone(), cut.stretch) {
                for channels in pieces(0..all, slice) {
                    for (row, target) in targets.clone().enumerate() {
                        // SAFETY: the caller's promise.
                        unsafe { self.span(v, (row, target), &positions, &channels) };
                    }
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

    /// Paces the traffic of a band of `rows` that take `cycles` each, with the reads of the `upcoming` one.
    #[inline(always)]
    fn announce(&mut self, upcoming: Option<&Band>, rows: usize, cycles: usize) {
        let (columns, channels, traffic) =
            (&self.sweep.walks[1], self.sweep.geometry.out_channels, &mut self.traffic);
        let written = self.correlation.as_ref().map_or(0, |(how, _)| {
            if how.folded > 1 { self.sweep.geometry.in_channels } else { channels }
        });
        traffic.next_block();
        if let Some(Band { targets, positions, sources }) = upcoming {
            let region = |channels| {
                Region::new(
                    targets.clone(),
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
        traffic.pace(rows * cycles, rows * self.sweep.cut.strip * columns.target_step * written);
    }

    #[inline(always)]
    fn list_runs<V: Vector>(&mut self, v: V, targets: Range<usize>) {
        let Sweep { walks: [rows, _], geometry, phases, .. } = self.sweep;
        let (image, pitch) = (targets.start / rows.targets, self.sliding.pitch as isize);
        for (target, runs) in targets.zip(self.runs.chunks_mut(phases.len())) {
            runs.iter_mut().for_each(Vec::clear);
            for (tap, row) in rows.reads(target - image * rows.targets) {
                let row = self.sliding.get(v, image * rows.sources + row, &mut self.traffic);
                for (runs, phase) in runs.iter_mut().zip(phases) {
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
    }

    /// Works on a stretch of one row of the band, which is `target` in the batch.
    #[inline(always)]
    unsafe fn span<V: Vector>(
        &mut self,
        v: V,
        (row, target): (usize, usize),
        positions: &Range<usize>,
        channels: &Range<usize>,
    ) {
        let columns = &self.sweep.walks[1];
        let (row_start, within) = (target * columns.targets, columns.targets_of(positions));
        let span = row_start + within.start..row_start + within.end;
        // SAFETY: the row is this task's, and the phases cover each pixel of the span once.
        unsafe {
            if let Some((_, writer)) = &mut self.correlation {
                writer.open(v, span.clone(), &mut self.traffic);
            }
            for (index, phase) in columns.phases.iter().enumerate() {
                let positions = positions.start..positions.end.min(phase.count);
                if !positions.is_empty() {
                    self.stretch(v, [row, index], [positions, channels.clone()], span.start);
                }
            }
            self.fold_span(v, span);
        }
    }

    /// Works on one column phase of the span that starts at pixel `start`.
    #[inline(always)]
    unsafe fn stretch<V: Vector>(
        &mut self,
        v: V,
        [row, phase]: [usize; 2],
        [positions, channels]: [Range<usize>; 2],
        start: usize,
    ) {
        let Sweep { walks: [_, columns], geometry, phases, .. } = self.sweep;
        let (all, step, traffic) = (geometry.out_channels, columns.target_step, &mut self.traffic);
        let in_span = Pixels { first: columns.phases[phase].first, step, count: positions.len() };
        let pixels = Pixels { first: start + in_span.first, ..in_span };
        let tile = Tile::new(&mut self.tile, self.group);
        let (runs, shape, pitch) =
            (&self.runs[row * phases.len() + phase][..], &phases[phase].shape, self.sliding.pitch);
        let mut stretch =
            Stretch { runs, shape, pitch, taps: geometry.taps(), positions, channels: 0..0 };
        for channels in pieces(channels, tile.pitch) {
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
                        &Tile::new(row, all).of(in_span, first).into(),
                        traffic,
                    );
                } else if let Some(landing) = writer.direct() {
                    stretch.correlate(v, filter, &landing.of(pixels, first), traffic);
                } else {
                    stretch.correlate(v, filter, &tile.into(), traffic);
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
