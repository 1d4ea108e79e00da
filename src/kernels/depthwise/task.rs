//! The loop that all depthwise passes share.
//!
//! Loop order: bands, their stacks of rows, stretches, groups of channels, column phases. A tile is
//! fetched, computed and stored before the next, all in the first-level cache.

use std::ops::Range;

use super::block::{Accumulating, Correlating, Stretch, TapRun, TapRuns};
use super::multiplier::sum_groups;
use super::pass::{DepthwisePass, Halves};
use super::tiling::{RowBand, Tiling};
use crate::kernels::fusion::{Pixels, Rows, Tile, TileStore};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{by_image, pieces};
use crate::kernels::prefetch::Prefetcher;
use crate::kernels::simd::Vector;

/// About the prefetch slots in the work on one vector of the target.
const SLOTS_PER_VECTOR: usize = 3;

pub(super) struct DepthwiseTask<'a> {
    pass: &'a DepthwisePass<'a>,
    tiling: &'a Tiling,
    sliding: Rows<'a>,
    halves: Halves<'a>,
    /// The runs of each column phase of the stack.
    runs: Vec<TapRuns>,
    tile: Buffer,
    /// A span before its channels are summed in groups, and room for the sums.
    unsummed: Option<[Buffer; 2]>,
    prefetcher: Prefetcher,
}

impl<'a> DepthwiseTask<'a> {
    pub fn new(pass: &'a DepthwisePass<'a>, tiling: &'a Tiling, halves: Halves<'a>) -> Self {
        let (columns, channels) = (&pass.walks[1], pass.geometry.out_channels);
        let sums_channels =
            halves.correlation.as_ref().is_some_and(|(how, _)| how.summed_channels > 1);
        let span_len = columns.targets_of(&(0..tiling.stretch)).len() * channels;
        let band_len = tiling.band * columns.targets_of(&(0..tiling.strip)).len() * channels;
        let repeats = channels / pass.sliding.channels();
        Self {
            pass,
            tiling,
            sliding: Rows::new(pass.sliding, columns.sources, tiling.window(&pass.walks), repeats),
            halves,
            runs: vec![TapRuns::default(); pass.phases.len()],
            tile: Buffer::scratch(tiling.stack * tiling.stretch * tiling.group),
            unsummed: sums_channels
                .then(|| [(); 2].map(|()| Buffer::scratch(tiling.stack * span_len))),
            prefetcher: Prefetcher::starting_with(SLOTS_PER_VECTOR * band_len / pass.lanes),
        }
    }

    /// # Safety
    /// The halves are this task's, for these target rows.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let (walks @ [rows, columns], tiling) = (&self.pass.walks, self.tiling);
        // The next task is most often this thread's too.
        let beyond = RowBand {
            targets: targets.end..targets.end + tiling.band,
            positions: 0..tiling.strip.min(columns.phases[0].count),
        };
        let (bands, mut strip) = (tiling.bands(walks, targets), 0..0);
        for (index, RowBand { targets, positions }) in bands.iter().enumerate() {
            if strip != *positions {
                strip = positions.clone();
                self.sliding.start_strip(columns.sources_of(positions).start);
            }
            let upcoming = bands.get(index + 1).unwrap_or(&beyond);
            self.pass.enqueue(upcoming, &self.halves, &mut self.prefetcher);
            for (image, within) in by_image(targets.clone(), rows.targets) {
                for within in pieces(within, tiling.stack) {
                    self.list_runs(image, within.clone());
                    let stack =
                        image * rows.targets + within.start..image * rows.targets + within.end;
                    let mut fetched = 0;
                    for positions in pieces(positions.clone(), tiling.stretch) {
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
        let DepthwisePass { walks: [rows, _], geometry, phases, lanes, .. } = self.pass;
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
                    runs.all.extend(phase.firsts.iter().map(|&(place, column)| TapRun {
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
    ///
    /// # Safety
    /// The rows are this task's, their runs are listed, and the positions are a stretch of the
    /// strip.
    #[inline(always)]
    unsafe fn stretch<V: Vector>(
        &mut self,
        v: V,
        stack: &Range<usize>,
        positions: &Range<usize>,
        new: &Range<usize>,
    ) {
        let columns = &self.pass.walks[1];
        let (row_start, within) = (stack.start * columns.targets, columns.targets_of(positions));
        let span = row_start + within.start..row_start + within.end;
        // SAFETY: the rows are this task's, and the phases cover each pixel of the span once. A writer
        // that needs its spans opened gets stacks of one row.
        unsafe {
            if let Some((_, writer)) = &mut self.halves.correlation {
                writer.open(v, span.clone());
            }
            for channels in pieces(self.halves.channels.clone(), self.tiling.group) {
                self.sliding.fetch(v, new, &channels, &mut self.prefetcher);
                for (index, phase) in columns.phases.iter().enumerate() {
                    let positions = positions.start..positions.end.min(phase.count);
                    if !positions.is_empty() {
                        self.tile(v, index, positions, channels.clone(), &span, stack.len());
                    }
                }
            }
            self.put_summed(v, span, stack.len());
        }
    }

    /// Works on some channels of one column phase, in `span` and the rows below it.
    ///
    /// # Safety
    /// As for [`Self::stretch`]. The span is open, the channels are one group, and they are
    /// fetched.
    #[inline(always)]
    unsafe fn tile<V: Vector>(
        &mut self,
        v: V,
        phase: usize,
        positions: Range<usize>,
        channels: Range<usize>,
        span: &Range<usize>,
        height: usize,
    ) {
        let DepthwisePass { walks: [_, columns], geometry, phases, .. } = self.pass;
        let (all, step, prefetcher) =
            (geometry.out_channels, columns.target_step, &mut self.prefetcher);
        let in_span = Pixels { first: columns.phases[phase].first, step, count: positions.len() };
        let pixels = Pixels { first: span.start + in_span.first, ..in_span };
        let (tile, first) = (Tile::new(&mut self.tile, self.tiling.group), channels.start);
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
        let (mut correlating, mut accumulating, mut tile_writer) = (None, None, None);
        if let Some((source, sums)) = self.halves.accumulation {
            let (fixed, row_pitch) = match source.in_place() {
                Some(stored) => (stored.of(pixels, first), in_tensor),
                None => {
                    for (tile, pixels) in calls.clone() {
                        // SAFETY: the pixels are in the fixed tensor, and the tile holds a stretch.
                        unsafe { source.fetch(v, pixels, channels.clone(), tile, prefetcher) };
                    }
                    (tile, in_tile)
                }
            };
            accumulating = Some(Accumulating { fixed, row_pitch, sums });
        }
        if let Some((how, writer)) = &self.halves.correlation {
            // SAFETY: the writer has all channels.
            let is_ready = |to: &TileStore| unsafe { to.is_ready() };
            let (to, row_pitch) = if let Some([row, _]) = &mut self.unsummed {
                (Tile::new(row, all).of(in_span, first).into(), span.len() * all)
            } else if let Some(store) =
                writer.direct().map(|to| to.of(pixels, first)).filter(is_ready)
            {
                (store, in_tensor)
            } else {
                tile_writer = Some(writer);
                (tile.into(), in_tile)
            };
            correlating =
                Some(Correlating { filter: how.packed.as_ptr(), bias: how.bias, to, row_pitch });
        }
        let (runs, shape, pitch) = (&self.runs[phase], &phases[phase].shape, self.sliding.pitch);
        let stretch = Stretch { runs, shape, pitch, taps: geometry.taps(), positions, channels };
        // SAFETY: the runs are rows of the source, and the pixels are the writer's.
        unsafe {
            stretch.run(v, correlating.as_ref(), accumulating.as_ref(), prefetcher);
            if let Some(writer) = tile_writer {
                for (tile, pixels) in calls {
                    writer.put(v, tile, pixels, stretch.channels.clone(), prefetcher);
                }
            }
        }
    }

    /// Hands `span` and the rows below it to the writer, if their channels have to be summed first.
    ///
    /// # Safety
    /// The pixels are the writer's.
    #[inline(always)]
    unsafe fn put_summed<V: Vector>(&mut self, v: V, span: Range<usize>, height: usize) {
        let (Some([values, spare]), Some((how, writer))) =
            (&mut self.unsummed, &mut self.halves.correlation)
        else {
            return;
        };
        let DepthwisePass { walks: [_, columns], geometry, .. } = self.pass;
        let values = &mut values[..height * span.len() * geometry.out_channels];
        let summed =
            Tile::new(sum_groups(v, values, spare, how.summed_channels), geometry.in_channels);
        for row in 0..height {
            let (first, from) =
                (span.start + row * columns.targets, summed.from(row * span.len(), 0));
            let pixels = Pixels { first, ..span.clone().into() };
            // SAFETY: the pixels are the writer's, and scratch has a vector to spare.
            unsafe { writer.put(v, from, pixels, 0..geometry.in_channels, &mut self.prefetcher) };
        }
    }
}
