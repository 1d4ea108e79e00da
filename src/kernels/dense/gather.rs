//! The product of windows and a packed filter: the forward pass, and backprop-input.
//!
//! Loop order: blocks of pixels, phases, groups of panels that fit the second-level cache, strips
//! of pixels, panels. Each tile goes to the sink while it is in the first-level cache.

use std::ops::Range;

use super::panels::{MAX_ROWS, MAX_WIDTH, Panels, ROW_GRAIN};
use super::patches::Patches;
use super::tile::{Addend, Left, multiply};
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums, Tile, Writer};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split, pieces};
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{Simd, Vector, vectorized};

/// Floats of packed filter that a block's strips go over before the next ones are touched.
const GROUP_FLOATS: usize = 48 << 10;
/// Floats of input and output in a block that is to stay in the first-level cache.
const THIN_BLOCK_FLOATS: usize = 6 << 10;
/// Pixels in a block that has to pay for streaming a large filter through the cache.
const FAT_BLOCK_PIXELS: usize = 6 * ROW_GRAIN;

/// A packed right operand.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub panels: &'a Panels,
    pub packed: &'a [f32],
    pub bias: Option<&'a PerChannel>,
}

#[repr(align(64))]
struct Landing([f32; MAX_ROWS * MAX_WIDTH]);

impl Weights<'_> {
    /// The steps of the micro-kernel in [`Self::multiply_into`].
    #[inline(always)]
    pub fn steps(&self, pixels: usize, depth: usize, panels: &Range<usize>) -> usize {
        pixels.div_ceil(self.panels.tile_rows) * panels.len() * depth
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
        (writer, targets): (&mut Writer, &[usize]),
        prefetch: &mut Prefetch,
    ) {
        let depth = left.depth.len();
        assert!(self.packed.len() >= depth * self.panels.padded());
        let mut landing = std::mem::MaybeUninit::<Landing>::uninit();
        // SAFETY: only the field's address is taken.
        let start = unsafe { &raw mut (*landing.as_mut_ptr()).0 }.cast();
        let tile = Tile { start, pitch: MAX_WIDTH };
        let width = self.panels.columns[panels.start].len();
        for group in pieces(panels, (GROUP_FLOATS / (depth * width).max(1)).max(1)) {
            for strip in pieces(0..targets.len(), self.panels.tile_rows) {
                let left = Left { rows: &left.rows[strip.clone()], ..left };
                for columns in &self.panels.columns[group.clone()] {
                    let right = self.panels.packed(self.packed.as_ptr(), depth, columns);
                    let addend = match self.bias {
                        Some(bias) => Addend::Bias(bias.padded_from(columns.start)),
                        None => Addend::Nothing,
                    };
                    // SAFETY: the caller's promise and the assertion above. `multiply` fills the
                    // part of the tile that `put` reads.
                    unsafe {
                        multiply(v, left, right, addend, tile, prefetch);
                        writer.put(v, tile, &targets[strip.clone()], columns.clone());
                    }
                }
            }
        }
    }
}

/// Pixels in a block of a product with these sizes.
pub(super) fn block_pixels(floats_per_pixel: usize, filter_len: usize) -> usize {
    if filter_len > GROUP_FLOATS {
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
    let columns = weights.panels.padded();
    let depth: usize = patches.depths.iter().map(Vec::len).sum();
    let pixels = patches.first_target(patches.units);
    let multiply_adds = pixels * depth / patches.depths.len() * columns;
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
        let (first, longest) = (patches.first_target(units.start), block * patches.unit_pixels);
        // SAFETY: each task has its own pixels or channels, and slices start on a line.
        let mut writer = unsafe { sink.writer(part, weights.panels.span(panels), first, longest) };
        let mut staged = Buffer::scratch(patches.staged_len(block));
        let mut windows = [Vec::new(), Vec::new()];
        vectorized!(simd, |v| {
            for (block, next) in patches.blocks(units, block) {
                let mut prefetch = Prefetch::new();
                if slices.len() == 1 {
                    let targets = patches.first_target(next.start)..patches.first_target(next.end);
                    writer.announce_with_finish(targets, &mut prefetch);
                }
                patches.announce(source, next, &mut prefetch);
                let per_phase = block.len() * patches.unit_pixels / patches.depths.len();
                prefetch.pace_by_steps(weights.steps(per_phase, depth, panels));
                // SAFETY: the patches were planned for this source. Their tables address what is
                // staged, and the phases together cover each target pixel of the block once.
                unsafe {
                    let all = 0..source.channels();
                    let start = patches.stage(v, source, (block.clone(), all), &mut staged);
                    writer.open(v, patches.first_target(block.end));
                    let mut weights = weights;
                    for (phase, depth) in patches.depths.iter().enumerate() {
                        patches.list(phase, block.clone(), &mut windows);
                        let left = Left { start, rows: &windows[0], depth };
                        let to = (&mut writer, &windows[1][..]);
                        weights.multiply_into(v, left, panels.clone(), to, &mut prefetch);
                        weights.packed = &weights.packed[depth.len() * columns..];
                    }
                }
            }
            // SAFETY: the last block is written.
            unsafe { writer.close(v) };
        })
    });
    sink.sums(simd)
}
