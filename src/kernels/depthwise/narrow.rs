//! Passes over a tensor with so few channels that one pixel would leave most of a vector idle.
//!
//! A target row is taken as one run of floats, so a vector spans pixels. Which channel a lane holds
//! repeats after a *period* of a few vectors. One load from a padded source row serves several taps,
//! each of which permutes it into place.
//!
//! Loop order: rows, blocks of periods, the vectors of a period, loads, taps. A block's loads, and
//! its results or own values, stay in registers.

use std::ops::Range;

use super::block::PIXELS as BLOCK;
use super::packing::packed_index;
use super::pass::{Correlation, DepthwisePass, Halves};
use super::tiling::{RowBand, Tiling};
use crate::kernels::fusion::{PerChannel, Rows, Tile, TileStore};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::pieces;
use crate::kernels::prefetch::{Lookahead, Prefetcher};
use crate::kernels::simd::{LINE, Lanes, Vector, outlined};

/// The most target channels, columns in a stride, and columns that a window reaches either way.
const LIMIT: usize = 4 * LINE;

pub(super) struct Narrow<'a> {
    pass: &'a DepthwisePass<'a>,
    /// Target floats in a period, and the source floats that it moves on by.
    period: usize,
    advance: usize,
    /// For each vector of the period, the first source float that it reads.
    firsts: Vec<usize>,
    /// The most neighbouring taps that one load serves.
    group: usize,
    /// For each tap of a load and each float of the period, its lane in the load, as bits.
    picks: PerChannel,
    /// For each vector of the period, a vector for each packed tap.
    weights: PerChannel,
    /// A value for each float of the period.
    bias: PerChannel,
}

/// What a row's products go to.
#[derive(Clone, Copy)]
enum Half<'a> {
    Correlate(&'a TileStore),
    /// The row's own values, and sums that are laid out as the weights are.
    Accumulate(*const f32, *mut f32),
}

/// The same vector in each of `count` periods from `first` on.
struct Periods {
    first: usize,
    count: usize,
    vector: usize,
}

/// Neighbouring taps on a real row.
struct Load {
    /// What the first reads for position 0.
    start: *const f32,
    /// Their places among a vector's weights, in floats.
    taps: Range<usize>,
}

impl<'a> Narrow<'a> {
    /// The plan for `pass`, if it is narrow and what each vector reads lies within one vector.
    pub fn new(pass: &'a DepthwisePass<'a>, correlation: Option<&Correlation>) -> Option<Self> {
        let (columns, lanes) = (&pass.walks[1], pass.lanes);
        let (inputs, outputs) = (pass.sliding.channels(), pass.geometry.out_channels);
        let reach = columns.reach.start.unsigned_abs().max(columns.reach.end.unsigned_abs());
        if 2 * inputs > lanes
            || columns.target_step > 1
            || outputs.max(columns.source_step).max(reach) > LIMIT
            || correlation.is_some_and(|how| how.summed_channels > 1)
        {
            return None;
        }
        let period = (1..).map(|pixels| pixels * outputs).find(|len| len % lanes == 0)?;
        let source = |float: usize| {
            float / outputs * columns.source_step * inputs + float % outputs / (outputs / inputs)
        };
        let firsts: Vec<usize> = (0..period).step_by(lanes).map(source).collect();
        let lane = |float: usize| source(float) - firsts[float / lanes];
        let room = lanes.checked_sub((0..period).map(lane).max()? + 1)?;
        let apart = pass.geometry.columns.dilation.saturating_mul(inputs);
        let group = pass.geometry.columns.window.min(1 + room / apart);
        let pick = |at: usize| f32::from_bits((lane(at % period) + at / period * apart) as u32);
        let weights: Vec<f32> = correlation.map_or_else(Vec::new, |how| {
            packed_indices(pass, period).map(|index| how.packed[index]).collect()
        });
        let bias = correlation.and_then(|how| how.bias);
        Some(Self {
            pass,
            period,
            advance: source(period),
            group,
            picks: PerChannel::from_fn(group * period, pick),
            firsts,
            weights: PerChannel::from_slice(&weights),
            bias: PerChannel::from_fn(period, |float| {
                bias.map_or(0.0, |bias| bias[float % outputs])
            }),
        })
    }

    /// # Safety
    /// The halves are this task's, for these target rows.
    #[inline(always)]
    pub unsafe fn run<V: Vector>(
        &self,
        v: V,
        tiling: &Tiling,
        mut halves: Halves,
        targets: Range<usize>,
    ) {
        let DepthwisePass { walks: walks @ [_, columns], geometry, sliding, .. } = self.pass;
        let (width, inputs, outputs) = (columns.targets, sliding.channels(), geometry.out_channels);
        // The last blocks load whole periods past the row's end.
        let loaded = ((width * outputs).div_ceil(self.period) + BLOCK) * self.advance;
        let end = loaded + LIMIT * inputs + LINE;
        let (before, after) = (LIMIT * inputs, end.saturating_sub(columns.sources * inputs));
        let mut sliding =
            Rows::padded(sliding, columns.sources, tiling.window(walks)[0], before, after);
        let (mut buffer, mut loads) = (Buffer::scratch(width * outputs), Vec::new());
        let mut sums = Buffer::scratch(self.period * geometry.taps());
        sums.fill(0.0);
        let (tile, prefetcher) = (Tile::new(&mut buffer, outputs), &mut Prefetcher::new());
        let height = 2 * tiling.band;
        for band in pieces(targets, height) {
            let upcoming = RowBand { targets: band.end..band.end + height, positions: 0..width };
            self.pass.enqueue(&upcoming, &halves, prefetcher);
            for target in band {
                self.list_loads(target, &mut sliding, &mut loads);
                let (span, loads) = (target * width..(target + 1) * width, &loads);
                // SAFETY: the margins cover every load, the tile holds a row, and the row is this
                // task's.
                unsafe {
                    sliding.fetch(v, &(0..columns.sources), &(0..inputs), prefetcher);
                    if let Some((fixed, _)) = halves.accumulation {
                        let own =
                            fixed.read(v, span.clone().into(), 0..outputs, tile, prefetcher).start;
                        let (sums, prefetcher) = (sums.as_mut_ptr(), &mut *prefetcher);
                        outlined!(v, self.row(v, loads, Half::Accumulate(own, sums), prefetcher));
                    }
                    let Some((_, writer)) = &mut halves.correlation else { continue };
                    writer.open(v, span.clone());
                    let direct = writer
                        .direct()
                        .and_then(|store| store.of(span.clone().into(), 0).with_pitch(self.period));
                    let to = &direct.unwrap_or(Tile { pitch: self.period, ..tile }.into());
                    let ahead = &mut *prefetcher;
                    outlined!(v, self.row(v, loads, Half::Correlate(to), ahead));
                    if direct.is_none() {
                        writer.put(v, tile, span.into(), 0..outputs, prefetcher);
                    }
                }
            }
        }
        // SAFETY: the last span is written, and the task's totals are as long as the packed filter.
        unsafe {
            if let Some((_, writer)) = halves.correlation {
                writer.close(v);
            }
            if let Some((_, totals)) = halves.accumulation {
                let places = packed_indices(self.pass, self.period);
                places.zip(&*sums).for_each(|(index, sum)| *totals.add(index) += sum);
            }
        }
    }

    fn list_loads(&self, target: usize, sliding: &mut Rows, loads: &mut Vec<Load>) {
        let DepthwisePass { walks: [rows, columns], geometry, lanes, .. } = self.pass;
        let (image, window) = (target / rows.targets, geometry.columns.window);
        loads.clear();
        sliding.advance();
        for (tap, row) in rows.reads(target - image * rows.targets) {
            let (start, pitch) =
                (sliding.locate(image * rows.sources + row), sliding.pitch as isize);
            loads.extend(pieces(0..window, self.group).map(|group| Load {
                start: start.wrapping_offset(columns.phases[0].taps[group.start].offset * pitch),
                taps: (tap * window + group.start) * lanes..(tap * window + group.end) * lanes,
            }));
        }
    }

    /// # Safety
    /// The loads are in padded rows that have been fetched, and `half` points to a whole row.
    #[inline(always)]
    unsafe fn row<V: Vector>(&self, v: V, loads: &[Load], half: Half, prefetcher: &mut Prefetcher) {
        let (period, all) = (self.period, v.lanes(V::LANES));
        let len = self.pass.walks[1].targets * self.pass.geometry.out_channels;
        let ahead = &mut prefetcher.lookahead(len.div_ceil(BLOCK * V::LANES) * loads.len(), 4);
        for first in (0..len.div_ceil(period)).step_by(BLOCK) {
            for vector in 0..self.firsts.len() {
                let left = len.saturating_sub(first * period + vector * V::LANES);
                // SAFETY: each block is cut to the floats that are left in the row.
                unsafe {
                    if left >= (BLOCK - 1) * period + V::LANES {
                        let periods = Periods { first, count: BLOCK, vector };
                        self.block::<V, BLOCK>(v, loads, half, periods, all, ahead);
                        continue;
                    }
                    let whole = (left + period - V::LANES) / period;
                    if whole > 0 {
                        let periods = Periods { first, count: whole, vector };
                        self.block::<V, BLOCK>(v, loads, half, periods, all, ahead);
                    }
                    if left > whole * period {
                        let last = Periods { first: first + whole, count: 1, vector };
                        let lanes = v.lanes(left - whole * period);
                        self.block::<V, 1>(v, loads, half, last, lanes, ahead);
                    }
                }
            }
        }
    }

    /// Works on `lanes` of the same vector in at most `MOST` periods.
    ///
    /// # Safety
    /// As for [`Self::row`], and these lanes of these periods are in the row.
    #[inline(always)]
    unsafe fn block<V: Vector, const MOST: usize>(
        &self,
        v: V,
        loads: &[Load],
        half: Half,
        Periods { first, count, vector }: Periods,
        lanes: Lanes<V>,
        ahead: &mut Lookahead,
    ) {
        let (column, advance, weights) =
            (vector * V::LANES, self.advance, self.weights.padded_from(0));
        let (shift, first_tap) =
            (first * advance + self.firsts[vector], column * self.pass.geometry.taps());
        let (first_picks, period) = (self.picks.padded_from(column), self.period);
        // SAFETY: the caller's promise, and the weights and sums have every tap of every vector.
        unsafe {
            let mut held = [[self.bias.load(v, column)]; MOST];
            if let Half::Accumulate(own, _) = half {
                for (index, [value]) in held.iter_mut().enumerate() {
                    if index < count {
                        *value = lanes.load(own.add((first + index) * self.period + column));
                    }
                }
            }
            for load in loads {
                ahead.turn(v);
                let mut loaded = [v.zero(); MOST];
                for (index, value) in loaded.iter_mut().enumerate() {
                    *value = v.load(load.start.add(shift + index * advance));
                }
                let (mut tap, mut next_picks) = (first_tap + load.taps.start, first_picks);
                while tap < first_tap + load.taps.end {
                    let (picks, mut sum) = (v.load(next_picks), v.zero());
                    let weight = match half {
                        Half::Correlate(_) => v.load(weights.add(tap)),
                        Half::Accumulate(..) => v.zero(),
                    };
                    for (index, [value]) in held.iter_mut().enumerate() {
                        let x = v.permute(loaded[index], picks);
                        match half {
                            Half::Correlate(_) => *value = x.mul_add(weight, *value),
                            // What lies past the row's end may be a NaN, so it is left out.
                            Half::Accumulate(..) if index < count => sum = x.mul_add(*value, sum),
                            Half::Accumulate(..) => {}
                        }
                    }
                    if let Half::Accumulate(_, sums) = half {
                        lanes.store(v.load(sums.add(tap)) + sum, sums.add(tap));
                    }
                    (tap, next_picks) = (tap + V::LANES, next_picks.wrapping_add(period));
                }
            }
            if let Half::Correlate(to) = half {
                to.store(v, held, [first, column], (count, lanes));
            }
        }
    }
}

/// The place in the packed filter of each of [`Narrow::weights`].
fn packed_indices(pass: &DepthwisePass, period: usize) -> impl Iterator<Item = usize> {
    let DepthwisePass { geometry, lanes, .. } = *pass;
    pieces(0..period, lanes).flat_map(move |vector| {
        let channels = vector.map(|float| float % geometry.out_channels);
        let firsts: Vec<_> =
            channels.map(|channel| packed_index(geometry, lanes, channel)).collect();
        (0..geometry.taps() * lanes).map(move |at| firsts[at & (lanes - 1)] + (at & !(lanes - 1)))
    })
}
