//! The gradients from a caller's flat argmax, each index of which is checked.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Result, invalid};
use crate::geometry::Geometry;
use crate::kernels::parallel::{self, pieces};
use crate::kernels::simd::{LINE, Simd, Vector, vectorized};

/// A flat argmax with the sizes that give it meaning.
struct Indices<'a> {
    argmax: &'a [i64],
    include_batch: bool,
    inputs_per_image: usize,
    outputs_per_image: usize,
    /// The lowest place at which a bad index was met.
    first_bad: AtomicUsize,
}

impl<'a> Indices<'a> {
    fn new(geometry: &Geometry, argmax: &'a [i64], include_batch: bool) -> Self {
        assert_eq!(argmax.len(), geometry.output_len());
        let Geometry { rows, columns, in_channels, .. } = *geometry;
        Self {
            argmax,
            include_batch,
            inputs_per_image: rows.input * columns.input * in_channels,
            outputs_per_image: rows.output * columns.output * in_channels,
            first_bad: AtomicUsize::new(usize::MAX),
        }
    }

    /// The index of the first element of `image`.
    fn base(&self, image: usize) -> u64 {
        if self.include_batch { (image * self.inputs_per_image) as u64 } else { 0 }
    }

    /// The highest index at `places`, counted from `base`, or none if one is outside that image.
    #[inline(always)]
    fn highest(&self, places: Range<usize>, base: u64) -> Option<usize> {
        let (indices, mut highest) = (&self.argmax[places.clone()], 0);
        for &index in indices {
            highest = (index as u64).wrapping_sub(base).max(highest);
        }
        let is_bad = |index: u64| index >= self.inputs_per_image as u64;
        if !is_bad(highest) {
            return Some(highest as usize);
        }
        let place = indices.iter().position(|&index| is_bad((index as u64).wrapping_sub(base)));
        self.first_bad.fetch_min(places.start + place?, Relaxed);
        None
    }

    fn verdict(self) -> Result<()> {
        let place = self.first_bad.load(Relaxed);
        let Some(index) = self.argmax.get(place) else { return Ok(()) };
        let image = place / self.outputs_per_image;
        let (first, count) = (self.base(image), self.inputs_per_image as u64);
        let last = first + count - 1;
        Err(invalid!(
            "argmax {index} at element {place} is outside image {image}, whose indices are {first} to {last}"
        ))
    }
}

/// Outputs whose indices are checked at a time, while they are in the first-level cache.
const CHUNK: usize = 4 * LINE;

/// Outputs by which the prefetches lead.
const AHEAD: usize = 4 * CHUNK;

/// Adds each output gradient at its index. The input gradient is zeroed just ahead of the indices,
/// so that it passes through the cache once.
pub(crate) fn flat_argmax_grad(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &[f32],
    (argmax, include_batch): (&[i64], bool),
    input_grad: &mut [f32],
) -> Result<()> {
    assert_eq!((output_grad.len(), input_grad.len()), (argmax.len(), geometry.input_len()));
    let indices = Indices::new(geometry, argmax, include_batch);
    let (inputs, outputs) = (indices.inputs_per_image, indices.outputs_per_image);
    let tasks = parallel::task_count(32 * argmax.len(), input_grad.len());
    let row_len = geometry.columns.input * geometry.in_channels;
    let per_chunk = (CHUNK * inputs).div_ceil(outputs).next_multiple_of(LINE);
    parallel::for_each_part(input_grad, inputs, tasks, |range, images| {
        vectorized!(simd, |v| {
            for (image, to) in (range.start / inputs..).zip(images.chunks_exact_mut(inputs)) {
                let (base, mut zeroed) = (indices.base(image), 0);
                for places in pieces(image * outputs..(image + 1) * outputs, CHUNK) {
                    let Some(highest) = indices.highest(places.clone(), base) else { return };
                    for line in (0..CHUNK).step_by(LINE / 2) {
                        v.prefetch(
                            argmax.as_ptr().wrapping_add(places.start + AHEAD + line).cast(),
                        );
                        v.prefetch(output_grad.as_ptr().wrapping_add(places.start + AHEAD + line));
                    }
                    let lead = highest + 1 + geometry.rows.stride * row_len;
                    let end = (zeroed + per_chunk).min(lead).max(highest + 1).min(inputs);
                    if end > zeroed {
                        for vector in to[zeroed..end].chunks_mut(v.width()) {
                            v.prefetch(vector.as_ptr().wrapping_add(4 * AHEAD));
                            v.write(v.zero(), vector);
                        }
                        zeroed = end;
                    }
                    for (&index, gradient) in
                        argmax[places.clone()].iter().zip(&output_grad[places])
                    {
                        // SAFETY: `highest` found every index of the chunk inside the image.
                        unsafe {
                            *to.get_unchecked_mut((index as u64 - base) as usize) += gradient
                        };
                    }
                }
                to[zeroed..].fill(0.0);
            }
        })
    });
    indices.verdict()
}

/// Gathers a tensor of the input's shape at the indices.
pub(crate) fn flat_argmax_grad_grad(
    simd: Simd,
    geometry: &Geometry,
    input: &[f32],
    (argmax, include_batch): (&[i64], bool),
    output: &mut [f32],
) -> Result<()> {
    assert_eq!((output.len(), input.len()), (argmax.len(), geometry.input_len()));
    let indices = Indices::new(geometry, argmax, include_batch);
    let (inputs, outputs) = (indices.inputs_per_image, indices.outputs_per_image);
    let row_len = geometry.columns.output * geometry.in_channels;
    let tasks = parallel::task_count(32 * argmax.len(), input.len());
    parallel::for_each_part(output, row_len, tasks, |range, rows| {
        vectorized!(simd, |_v| for (places, to) in
            pieces(range, row_len).zip(rows.chunks_mut(row_len))
        {
            let image = places.start / outputs;
            let (base, from) = (indices.base(image), &input[image * inputs..][..inputs]);
            if indices.highest(places.clone(), base).is_none() {
                return;
            }
            for (to, &index) in to.iter_mut().zip(&argmax[places]) {
                // SAFETY: `highest` found every index of the row inside the image.
                *to = unsafe { *from.get_unchecked((index as u64 - base) as usize) };
            }
        })
    });
    indices.verdict()
}
