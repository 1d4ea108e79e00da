//! The loop that all depthwise passes share.
//!
//! Loop order: bands, their rows, stretches, groups of channels, column phases. That is memory order,
//! and a tile is fetched, computed and stored before the next, all in the first-level cache.

use std::ops::Range;

use super::bands::Band;
use super::block::{Accumulating, Correlating, Run, Stretch};
use super::fold::fold;
use super::sweep::{Halves, Sweep};
use crate::kernels::fusion::{Pixels, Rows, Tile};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::pieces;
use crate::kernels::simd::Vector;
use crate::kernels::traffic::Traffic;

/// About the prefetch slots in the work on one vector of the target.
const SLOTS_PER_VECTOR: usize = 3;

pub(super) struct Task<'a> {
    sweep: &'a Sweep<'a>,
    sliding: Rows<'a>,
    halves: Halves<'a>,
    /// The runs of each column phase of the row.
    runs: Vec<Vec<Run>>,
    tile: Buffer,
    /// A span before its channels are folded, and room to fold it.
    unfolded: Option<[Buffer; 2]>,
    traffic: Traffic,
}

impl<'a> Task<'a> {
    pub fn new(sweep: &'a Sweep<'a>, halves: Halves<'a>) -> Self {
        let (columns, channels, cut) = (&sweep.walks[1], sweep.geometry.out_channels, &sweep.cut);
        let folds = halves.correlation.as_ref().is_some_and(|(how, _)| how.folded > 1);
        let span_len = columns.targets_of(&(0..cut.stretch)).len() * channels;
        let band_len = cut.band * columns.targets_of(&(0..cut.strip)).len() * channels;
        let repeats = channels / sweep.sliding.channels();
        Self {
            sweep,
            sliding: Rows::new(sweep.sliding, columns.sources, cut.window(&sweep.walks), repeats),
            halves,
            runs: vec![Vec::new(); sweep.phases.len()],
            tile: Buffer::scratch(cut.stretch * cut.group),
            unfolded: folds.then(|| [(); 2].map(|()| Buffer::scratch(span_len))),
            traffic: Traffic::starting_with(SLOTS_PER_VECTOR * band_len / sweep.lanes),
        }
    }

    /// # Safety
    /// The halves are this task's, for these target rows.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let Sweep { walks: walks @ [_, columns], cut, .. } = self.sweep;
        // The next task is most often this thread's too.
        let beyond = Band {
            targets: targets.end..targets.end + cut.band,
            positions: 0..cut.strip.min(columns.phases[0].count),
        };
        let (bands, mut strip) = (cut.bands(walks, targets), 0..0);
        for (index, Band { targets, positions }) in bands.iter().enumerate() {
            if strip != *positions {
                strip = positions.clone();
                self.sliding.start_strip(columns.sources_of(positions).start);
            }
            let upcoming = bands.get(index + 1).unwrap_or(&beyond);
            self.sweep.announce(upcoming, (&self.sliding, &self.halves), &mut self.traffic);
            for target in targets.clone() {
                self.list_runs(target);
                let mut fetched = 0;
                for positions in pieces(positions.clone(), cut.stretch) {
                    let sources = columns.sources_of(&positions);
                    let new = fetched.max(sources.start)..sources.end;
                    fetched = sources.end;
                    // SAFETY: the caller's promise.
                    unsafe { self.span(v, target, &positions, &new) };
                }
            }
        }
        if let Some((_, writer)) = self.halves.correlation {
            // SAFETY: the last span is written.
            unsafe { writer.close(v) };
        }
    }

    #[inline(always)]
    fn list_runs(&mut self, target: usize) {
        let Sweep { walks: [rows, _], geometry, phases, lanes, .. } = self.sweep;
        let (image, pitch) = (target / rows.targets, self.sliding.pitch as isize);
        self.runs.iter_mut().for_each(Vec::clear);
        self.sliding.advance();
        for (tap, row) in rows.reads(target - image * rows.targets) {
            let row = self.sliding.locate(image * rows.sources + row);
            for (runs, phase) in self.runs.iter_mut().zip(phases) {
                runs.extend(phase.firsts.iter().map(|&(place, column)| Run {
                    column,
                    start: row.wrapping_offset(column.wrapping_mul(pitch)),
                    taps: (tap * geometry.columns.window + place) * lanes,
                }));
            }
        }
    }

    /// Works on a stretch of the row `target`, whose windows are the first to read the columns `new`.
    #[inline(always)]
    unsafe fn span<V: Vector>(
        &mut self,
        v: V,
        target: usize,
        positions: &Range<usize>,
        new: &Range<usize>,
    ) {
        let Sweep { walks: [_, columns], geometry, cut, .. } = self.sweep;
        let (row_start, within) = (target * columns.targets, columns.targets_of(positions));
        let span = row_start + within.start..row_start + within.end;
        // SAFETY: the row is this task's, and the phases cover each pixel of the span once.
        unsafe {
            if let Some((_, writer)) = &mut self.halves.correlation {
                writer.open(v, span.clone());
            }
            for channels in pieces(0..geometry.out_channels, cut.group) {
                self.sliding.fetch(v, [new, &channels], &mut self.traffic);
                for (index, phase) in columns.phases.iter().enumerate() {
                    let positions = positions.start..positions.end.min(phase.count);
                    if !positions.is_empty() {
                        self.tile(v, index, [positions, channels.clone()], span.start);
                    }
                }
            }
            self.fold_span(v, span);
        }
    }

    /// Works on some channels of one column phase of the span that starts at pixel `start`.
    #[inline(always)]
    unsafe fn tile<V: Vector>(
        &mut self,
        v: V,
        phase: usize,
        [positions, channels]: [Range<usize>; 2],
        start: usize,
    ) {
        let Sweep { walks: [_, columns], geometry, phases, cut, .. } = self.sweep;
        let (all, step, traffic) = (geometry.out_channels, columns.target_step, &mut self.traffic);
        let in_span = Pixels { first: columns.phases[phase].first, step, count: positions.len() };
        let pixels = Pixels { first: start + in_span.first, ..in_span };
        let (tile, first) = (Tile::new(&mut self.tile, cut.group), channels.start);
        let (mut correlating, mut accumulating, mut finishing) = (None, None, None);
        if let Some((fixed, sums)) = self.halves.accumulation {
            // SAFETY: the pixels are in the fixed tensor, and the tile holds a stretch.
            let fixed = unsafe { fixed.read(v, pixels, channels.clone(), tile, traffic) };
            accumulating = Some(Accumulating { fixed, sums, lead: self.halves.lead });
        }
        if let Some((how, writer)) = &self.halves.correlation {
            let to = if let Some([row, _]) = &mut self.unfolded {
                Tile::new(row, all).of(in_span, first).into()
            } else if let Some(landing) = writer.direct() {
                landing.of(pixels, first)
            } else {
                finishing = Some(writer);
                tile.into()
            };
            correlating = Some(Correlating { filter: how.packed.as_ptr(), bias: how.bias, to });
        }
        let (runs, shape, pitch) =
            (&self.runs[phase][..], &phases[phase].shape, self.sliding.pitch);
        let stretch = Stretch { runs, shape, pitch, taps: geometry.taps(), positions, channels };
        // SAFETY: the runs are rows of the source, and the pixels are in the writer's open span.
        unsafe {
            stretch.run(v, correlating.as_ref(), accumulating.as_ref(), traffic);
            if let Some(writer) = finishing {
                writer.put(v, tile, pixels, stretch.channels, traffic);
            }
        }
    }

    /// Hands the finished `span` of pixels to the writer, if its channels had to be folded first.
    #[inline(always)]
    unsafe fn fold_span<V: Vector>(&mut self, v: V, span: Range<usize>) {
        let (Some([values, spare]), Some((how, writer))) =
            (&mut self.unfolded, &mut self.halves.correlation)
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
