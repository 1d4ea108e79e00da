//! The loop that all depthwise passes share.
//!
//! Loop order: bands, their stacks of rows, stretches, groups of channels, column phases. A tile is
//! fetched, computed and stored before the next, all in the first-level cache.

use std::ops::Range;

use super::bands::{Band, Cut};
use super::block::{Accumulating, Correlating, Run, Runs, Stretch};
use super::fold::fold;
use super::sweep::{Halves, Sweep};
use crate::kernels::fusion::{Landing, Pixels, Rows, Tile};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{by_image, pieces};
use crate::kernels::simd::Vector;
use crate::kernels::traffic::Traffic;

/// About the prefetch slots in the work on one vector of the target.
const SLOTS_PER_VECTOR: usize = 3;

pub(super) struct Task<'a> {
    sweep: &'a Sweep<'a>,
    cut: &'a Cut,
    sliding: Rows<'a>,
    halves: Halves<'a>,
    /// The runs of each column phase of the stack.
    runs: Vec<Runs>,
    tile: Buffer,
    /// A span before its channels are folded, and room to fold it.
    unfolded: Option<[Buffer; 2]>,
    traffic: Traffic,
}

impl<'a> Task<'a> {
    pub fn new(sweep: &'a Sweep<'a>, cut: &'a Cut, halves: Halves<'a>) -> Self {
        let (columns, channels) = (&sweep.walks[1], sweep.geometry.out_channels);
        let folds = halves.correlation.as_ref().is_some_and(|(how, _)| how.folded > 1);
        let span_len = columns.targets_of(&(0..cut.stretch)).len() * channels;
        let band_len = cut.band * columns.targets_of(&(0..cut.strip)).len() * channels;
        let repeats = channels / sweep.sliding.channels();
        Self {
            sweep,
            cut,
            sliding: Rows::new(sweep.sliding, columns.sources, cut.window(&sweep.walks), repeats),
            halves,
            runs: vec![Runs::default(); sweep.phases.len()],
            tile: Buffer::scratch(cut.stack * cut.stretch * cut.group),
            unfolded: folds.then(|| [(); 2].map(|()| Buffer::scratch(cut.stack * span_len))),
            traffic: Traffic::starting_with(SLOTS_PER_VECTOR * band_len / sweep.lanes),
        }
    }

    /// # Safety
    /// The halves are this task's, for these target rows.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let (walks @ [rows, columns], cut) = (&self.sweep.walks, self.cut);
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
            for (image, within) in by_image(targets.clone(), rows.targets) {
                for within in pieces(within, cut.stack) {
                    self.list_runs(image, within.clone());
                    let stack =
                        image * rows.targets + within.start..image * rows.targets + within.end;
                    let mut fetched = 0;
                    for positions in pieces(positions.clone(), cut.stretch) {
                        let sources = columns.sources_of(&positions);
                        let new = fetched.max(sources.start)..sources.end;
                        fetched = sources.end;
                        // SAFETY: the caller's promise.
                        unsafe { self.stretch(v, &stack, &positions, &new) };
                    }
                }
            }
        }
        if let Some((_, writer)) = self.halves.correlation {
            // SAFETY: the last span is written.
            unsafe { writer.close(v) };
        }
    }

    #[inline(always)]
    fn list_runs(&mut self, image: usize, targets: Range<usize>) {
        let Sweep { walks: [rows, _], geometry, phases, lanes, .. } = self.sweep;
        let pitch = self.sliding.pitch as isize;
        for runs in &mut self.runs {
            runs.all.clear();
            runs.counts.clear();
        }
        self.sliding.advance();
        for target in targets {
            let mut reads = 0;
            for (tap, row) in rows.reads(target) {
                let row = self.sliding.locate(image * rows.sources + row);
                for (runs, phase) in self.runs.iter_mut().zip(phases) {
                    runs.all.extend(phase.firsts.iter().map(|&(place, column)| Run {
                        column,
                        start: row.wrapping_offset(column.wrapping_mul(pitch)),
                        taps: (tap * geometry.columns.window + place) * lanes,
                    }));
                }
                reads += 1;
            }
            for (runs, phase) in self.runs.iter_mut().zip(phases) {
                runs.counts.push(reads * phase.firsts.len());
            }
        }
    }

    /// Works on a stretch of the rows `stack`, whose windows are the first to read the columns `new`.
    #[inline(always)]
    unsafe fn stretch<V: Vector>(
        &mut self,
        v: V,
        stack: &Range<usize>,
        positions: &Range<usize>,
        new: &Range<usize>,
    ) {
        let Sweep { walks: [_, columns], geometry, .. } = self.sweep;
        let (row_start, within) = (stack.start * columns.targets, columns.targets_of(positions));
        let span = row_start + within.start..row_start + within.end;
        // SAFETY: the rows are this task's, and the phases cover each pixel of the span once. A writer
        // that needs its spans opened gets stacks of one row.
        unsafe {
            if let Some((_, writer)) = &mut self.halves.correlation {
                writer.open(v, span.clone());
            }
            for channels in pieces(0..geometry.out_channels, self.cut.group) {
                self.sliding.fetch(v, [new, &channels], &mut self.traffic);
                for (index, phase) in columns.phases.iter().enumerate() {
                    let positions = positions.start..positions.end.min(phase.count);
                    if !positions.is_empty() {
                        self.tile(v, index, [positions, channels.clone()], (&span, stack.len()));
                    }
                }
            }
            self.fold_spans(v, span, stack.len());
        }
    }

    /// Works on some channels of one column phase, in `span` and the rows below it.
    #[inline(always)]
    unsafe fn tile<V: Vector>(
        &mut self,
        v: V,
        phase: usize,
        [positions, channels]: [Range<usize>; 2],
        (span, height): (&Range<usize>, usize),
    ) {
        let Sweep { walks: [_, columns], geometry, phases, .. } = self.sweep;
        let (all, step, traffic) = (geometry.out_channels, columns.target_step, &mut self.traffic);
        let in_span = Pixels { first: columns.phases[phase].first, step, count: positions.len() };
        let pixels = Pixels { first: span.start + in_span.first, ..in_span };
        let (tile, first) = (Tile::new(&mut self.tile, self.cut.group), channels.start);
        let (in_tile, in_tensor) = (pixels.count * tile.pitch, columns.targets * all);
        // Whole rows are evenly spaced pixels all the way down, and go in one call.
        let merged = if pixels.count * step == columns.targets { height } else { 1 };
        let calls = pieces(0..height, merged).map(|rows| {
            let first = pixels.first + rows.start * columns.targets;
            (
                tile.from(rows.start * pixels.count, 0),
                Pixels { first, step, count: merged * pixels.count },
            )
        });
        let (mut correlating, mut accumulating, mut finishing) = (None, None, None);
        if let Some((source, sums)) = self.halves.accumulation {
            let (fixed, row_pitch) = match source.in_place() {
                Some(stored) => (stored.of(pixels, first), in_tensor),
                None => {
                    for (tile, pixels) in calls.clone() {
                        // SAFETY: the pixels are in the fixed tensor, and the tile holds a stretch.
                        unsafe { source.fetch(v, pixels, channels.clone(), tile, traffic) };
                    }
                    (tile, in_tile)
                }
            };
            accumulating = Some(Accumulating { fixed, row_pitch, sums });
        }
        if let Some((how, writer)) = &self.halves.correlation {
            let (to, row_pitch) = if let Some([row, _]) = &mut self.unfolded {
                (Tile::new(row, all).of(in_span, first).into(), span.len() * all)
            } else if let Some(landing) =
                writer.direct().map(|to| to.of(pixels, first)).filter(Landing::is_ready)
            {
                (landing, in_tensor)
            } else {
                finishing = Some(writer);
                (tile.into(), in_tile)
            };
            correlating =
                Some(Correlating { filter: how.packed.as_ptr(), bias: how.bias, to, row_pitch });
        }
        let (runs, shape, pitch) = (&self.runs[phase], &phases[phase].shape, self.sliding.pitch);
        let stretch = Stretch { runs, shape, pitch, taps: geometry.taps(), positions, channels };
        // SAFETY: the runs are rows of the source, and the pixels are the writer's.
        unsafe {
            stretch.run(v, correlating.as_ref(), accumulating.as_ref(), traffic);
            if let Some(writer) = finishing {
                for (tile, pixels) in calls {
                    writer.put(v, tile, pixels, stretch.channels.clone(), traffic);
                }
            }
        }
    }

    /// Hands `span` and the rows below it to the writer, if their channels had to be folded first.
    #[inline(always)]
    unsafe fn fold_spans<V: Vector>(&mut self, v: V, span: Range<usize>, height: usize) {
        let (Some([values, spare]), Some((how, writer))) =
            (&mut self.unfolded, &mut self.halves.correlation)
        else {
            return;
        };
        let Sweep { walks: [_, columns], geometry, .. } = self.sweep;
        let values = &mut values[..height * span.len() * geometry.out_channels];
        let folded = Tile::new(fold(v, values, spare, how.folded), geometry.in_channels);
        for row in 0..height {
            let (first, from) =
                (span.start + row * columns.targets, folded.from(row * span.len(), 0));
            let pixels = Pixels { first, ..span.clone().into() };
            // SAFETY: the pixels are the writer's, and scratch has a vector to spare.
            unsafe { writer.put(v, from, pixels, 0..geometry.in_channels, &mut self.traffic) };
        }
    }
}
