//! The gradients from a caller's flat argmax, each index of which is checked.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::error::{Result, invalid};
use crate::geometry::Geometry;
use crate::kernels::parallel::{self, by_image, pieces};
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

    /// The element of its image that the index at `place` names, if it names one.
    #[inline(always)]
    fn element(&self, place: usize, base: u64) -> Option<usize> {
        let element = (self.argmax[place] as u64).wrapping_sub(base);
        if element >= self.inputs_per_image as u64 {
            self.first_bad.fetch_min(place, Relaxed);
            return None;
        }
        Some(element as usize)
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

/// Outputs between one round of prefetching and zeroing and the next.
const CHUNK: usize = 2 * LINE;

/// Outputs by which the prefetches lead.
const AHEAD: usize = 8 * CHUNK;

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
    let (tasks, height) =
        (parallel::part_count(32 * argmax.len(), input_grad.len()), geometry.rows.input);
    let row_len = indices.inputs_per_image / height;
    let mut scatter_all = |grain: usize, tasks: usize| {
        let has_strays = AtomicBool::new(false);
        parallel::for_each_part(input_grad, grain * row_len, tasks, |range, mut to| {
            for (image, rows) in by_image(range.start / row_len..range.end / row_len, height) {
                let to = to.split_off_mut(..rows.len() * row_len).expect("the part has these rows");
                let band = ScatterBand { geometry, indices: &indices, image, rows };
                let is_whole = vectorized!(simd, |v| band.scatter(v, output_grad, to));
                has_strays.fetch_or(!is_whole, Relaxed);
            }
        });
        !has_strays.into_inner()
    };
    // Each sum has the same order in a band as in a whole image, so the cut may follow the threads.
    let threads = parallel::threads().min(tasks);
    let is_even = geometry.batch.is_multiple_of(threads) || geometry.batch > 4 * threads;
    // Windows on the edge of a band take the slow way, on both its sides.
    let is_tall = geometry.batch * height >= 4 * threads * geometry.rows.window;
    if is_even || !is_tall || !scatter_all(1, threads) {
        scatter_all(height, tasks);
    }
    indices.verdict()
}

/// Some input rows of one image.
struct ScatterBand<'a> {
    geometry: &'a Geometry,
    indices: &'a Indices<'a>,
    image: usize,
    rows: Range<usize>,
}

impl ScatterBand<'_> {
    /// Writes the band's gradient from the windows that reach it. Returns false at an index that is
    /// outside both the band and its own window's rows, since the band that owns it would miss it.
    #[inline(always)]
    fn scatter<V: Vector>(&self, v: V, output_grad: &[f32], to: &mut [f32]) -> bool {
        let Self { geometry: Geometry { rows, .. }, indices, image, .. } = *self;
        let (argmax, inputs, outputs) =
            (indices.argmax, indices.inputs_per_image, indices.outputs_per_image);
        let (row_len, output_row_len) = (inputs / rows.input, outputs / rows.output);
        let first_window = (self.rows.start + rows.pad_before + 1)
            .saturating_sub(rows.window)
            .div_ceil(rows.stride);
        let windows =
            first_window..(self.rows.end + rows.pad_before).div_ceil(rows.stride).min(rows.output);
        let place_of = |window: usize| image * outputs + window * output_row_len;
        let (base, first) = (indices.base(image), self.rows.start * row_len);
        let per_chunk = (CHUNK * inputs).div_ceil(outputs).div_ceil(LINE);
        let mut zeroed = (rows.window * row_len).min(to.len());
        to[..zeroed].fill(0.0);
        for places in pieces(place_of(windows.start)..place_of(windows.end), CHUNK) {
            for line in (0..CHUNK).step_by(LINE / 2) {
                v.prefetch(argmax.as_ptr().wrapping_add(places.start + AHEAD + line).cast());
                v.prefetch(output_grad.as_ptr().wrapping_add(places.start + AHEAD + line));
            }
            for line in to[zeroed..].chunks_exact_mut(LINE).take(per_chunk) {
                v.prefetch(line.as_ptr().wrapping_add(4 * AHEAD));
                line.fill(0.0);
                zeroed += LINE;
            }
            let gradients = &output_grad[places.clone()];
            let done =
                scatter(&argmax[places.clone()], base + first as u64, gradients, &mut to[..zeroed]);
            for place in places.skip(done) {
                let Some(element) = indices.element(place, base) else { return false };
                let Some(own) = element.checked_sub(first).filter(|&own| own < to.len()) else {
                    let reached = rows.covered((place - place_of(0)) / output_row_len);
                    if !(reached.start * row_len..reached.end * row_len).contains(&element) {
                        return false;
                    }
                    continue;
                };
                if own >= zeroed {
                    to[zeroed..=own].fill(0.0);
                    zeroed = own + 1;
                }
                to[own] += output_grad[place];
            }
        }
        to[zeroed..].fill(0.0);
        true
    }
}

/// Adds gradients in order until an index is outside `to`, and returns how many it added.
#[inline(always)]
fn scatter(argmax: &[i64], base: u64, gradients: &[f32], to: &mut [f32]) -> usize {
    let (Some(argmax), Some(gradients)) =
        (argmax.first_chunk::<CHUNK>(), gradients.first_chunk::<CHUNK>())
    else {
        return 0;
    };
    for (done, (&index, gradient)) in argmax.iter().zip(gradients).enumerate() {
        let element = usize::try_from((index as u64).wrapping_sub(base)).ok();
        let Some(sum) = element.and_then(|element| to.get_mut(element)) else { return done };
        *sum += gradient;
    }
    CHUNK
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
    let tasks = parallel::part_count(32 * argmax.len(), input.len());
    parallel::for_each_part(output, row_len, tasks, |range, rows| {
        vectorized!(simd, |_v| for (places, to) in
            pieces(range, row_len).zip(rows.chunks_mut(row_len))
        {
            let image = places.start / outputs;
            let (base, from) = (indices.base(image), &input[image * inputs..][..inputs]);
            for (to, place) in to.iter_mut().zip(places) {
                let Some(element) = indices.element(place, base) else { return };
                *to = from[element];
            }
        })
    });
    indices.verdict()
}
