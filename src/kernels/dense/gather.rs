//! The product of windows and a packed filter: the forward pass, and backprop-input.
//!
//! Loop order: blocks of pixels, phases, groups of panels that fit the second-level cache, strips
//! of pixels, panels. Each tile goes to the sink while it is in the first-level cache.

use std::ops::Range;

use super::panels::{MAX_ROWS, MAX_WIDTH, Panels, ROW_GRAIN};
use super::patches::{Patches, Targets, Windows};
use super::tile::{Left, Right, multiply};
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums, Tile, Writer, sweep_cycles};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split, pieces};
use crate::kernels::simd::{Simd, Vector, vectorized};
use crate::kernels::traffic::{Region, Traffic};

/// Floats of packed filter that a block's strips go over before the next ones are touched.
const GROUP_FLOATS: usize = 48 << 10;
/// Floats of input and output in a block that is to stay in the first-level cache.
const THIN_BLOCK_FLOATS: usize = 6 << 10;
/// Pixels in a block that has to pay for streaming a large filter through the cache.
const FAT_BLOCK_PIXELS: usize = 4 * ROW_GRAIN;

/// A packed right operand.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub panels: &'a Panels,
    pub packed: &'a [f32],
    pub bias: Option<&'a PerChannel>,
}

#[repr(align(64))]
struct Results([f32; MAX_ROWS * MAX_WIDTH]);

impl Weights<'_> {
    /// The cycles that [`Self::multiply_into`] reports.
    #[inline(always)]
    pub fn cycles<V: Vector>(
        &self,
        _: V,
        pixels: usize,
        depth: usize,
        panels: &Range<usize>,
        writer: &Writer,
    ) -> usize {
        let columns = self.panels.span(panels);
        let putting = if writer.direct().is_some() {
            0
        } else {
            sweep_cycles(V::LANES, pixels, columns.len())
        };
        pixels * depth * self.panels.vectors(&columns) / 2 + putting
    }

    /// Writes `left` times `panels` of the weights to the pixels `targets`.
    ///
    /// # Safety
    /// `left` is valid and has a row for each target. The targets and the panels' channels are as
    /// [`Writer::put`] requires.
    #[inline(always)]
    pub unsafe fn multiply_into<V: Vector>(
        &self,
        v: V,
        left: Left,
        panels: Range<usize>,
        (writer, targets): (&Writer, Targets),
        traffic: &mut Traffic,
    ) {
        let depth = left.depth.len();
        assert!(self.packed.len() >= depth * self.panels.padded());
        let mut results = std::mem::MaybeUninit::<Results>::uninit();
        // SAFETY: only the field's address is taken.
        let start = unsafe { &raw mut (*results.as_mut_ptr()).0 }.cast();
        let tile = Tile { start, pitch: MAX_WIDTH };
        let width = self.panels.columns[panels.start].len();
        for group in pieces(panels, (GROUP_FLOATS / (depth * width).max(1)).max(1)) {
            for strip in pieces(0..left.rows.len(), self.panels.tile_rows) {
                let left = Left { rows: &left.rows[strip.clone()], ..left };
                let first = targets.run(strip.clone());
                let direct = writer.direct().filter(|_| first.count == strip.len());
                for columns in &self.panels.columns[group.clone()] {
                    let right = self.panels.packed(self.packed.as_ptr(), depth, columns);
                    let right = Right {
                        bias: self.bias.map(|bias| bias.padded_from(columns.start)),
                        ..right
                    };
                    // SAFETY: the caller's promise and the assertion above. `multiply` fills the
                    // part of the tile that `put` reads.
                    unsafe {
                        if let Some(landing) = direct {
                            multiply(
                                v,
                                &left,
                                &right,
                                (&landing.of(first, columns.start), columns.len()),
                                traffic,
                            );
                            continue;
                        }
                        multiply(v, &left, &right, (&tile.into(), right.pitch), traffic);
                        let (mut run, mut done) = (first, 0);
                        loop {
                            writer.put(v, tile.from(done, 0), run, columns.clone(), traffic);
                            done += run.count;
                            if done == strip.len() {
                                break;
                            }
                            run = targets.run(strip.start + done..strip.end);
                        }
                    }
                }
            }
        }
    }
}

/// Pixels in a block of a product with these sizes.
pub(super) fn block_pixels(floats_per_pixel: usize, filter_len: usize) -> usize {
    if filter_len > 2 * THIN_BLOCK_FLOATS {
        FAT_BLOCK_PIXELS
    } else {
        (THIN_BLOCK_FLOATS / floats_per_pixel / ROW_GRAIN).clamp(2, 8) * ROW_GRAIN
    }
}

/// `weights` holds the packed operand of each pair of phases, one after the other.
pub(super) fn gather(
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
    let tasks =
        parallel::task_count(multiply_adds, source.len() + pixels * columns + depth * columns);
    let block = patches.block_units(block_pixels(source.channels() + columns, depth * columns));
    let grain = patches.block_units(MAX_ROWS);
    let parts = sink.parts_for(tasks.min(1 << (patches.units / block).max(1).ilog2()));
    let split = Split::in_grains(patches.units, grain, parts);
    let slices = weights.panels.slices(tasks / parts);
    let sink = sink.share(split.parts);

    parallel::for_each(split.parts * slices.len(), &|task| {
        let (part, panels) = (task % split.parts, &slices[task / split.parts]);
        let units = split.range(part);
        let block = units.len().div_ceil(units.len().div_ceil(block)).next_multiple_of(grain);
        let longest = block * patches.unit_pixels;
        let traffic = &mut Traffic::new();
        // SAFETY: each task has its own pixels or channels, and slices start on a line.
        let mut writer =
            unsafe { sink.writer(part, weights.panels.span(panels), longest, traffic) };
        let mut staged = Buffer::scratch(patches.staged_len(block));
        let mut windows = Windows::default();
        vectorized!(simd, |v| {
            for (block, next) in patches.blocks(units, block) {
                let targets = patches.targets(&block);
                traffic.next_block();
                patches.announce(source, (next.clone(), 0..source.channels()), traffic);
                writer.announce_with_finish(
                    Region::new(patches.targets(&next), weights.panels.span(panels), channels, 1),
                    traffic,
                );
                let cycles = weights.cycles(v, targets.len(), mean_depth, panels, &writer)
                    + patches.cycles(v, &block, source.channels());
                traffic.pace(cycles, targets.len() * columns);
                // SAFETY: the patches were planned for this source. Their tables address what is
                // staged, and the phases together cover each target pixel of the block once.
                unsafe {
                    writer.open(v, targets, traffic);
                    let start = patches.stage(
                        v,
                        source,
                        (block.clone(), 0..source.channels()),
                        &mut staged,
                        traffic,
                    );
                    let mut weights = weights;
                    for (phase, depth) in patches.depths.iter().enumerate() {
                        let (rows, targets) = patches.list(phase, block.clone(), &mut windows);
                        weights.multiply_into(
                            v,
                            Left { start, rows, depth },
                            panels.clone(),
                            (&writer, targets),
                            traffic,
                        );
                        weights.packed = &weights.packed[depth.len() * columns..];
                    }
                }
            }
            // SAFETY: the last block is written.
            unsafe { writer.close(v, traffic) };
        })
    });
    sink.sums(simd)
}
