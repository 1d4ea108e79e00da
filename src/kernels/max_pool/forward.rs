//! Loop order: output rows, pixels, vectors of channels, the window's real taps in row-major order.
//! The maximum and its tap stay in registers. A vector that meets a NaN is searched again, with the
//! comparisons that the common case does without.

use std::ops::Range;

use super::{offset_bytes, offsets_len};
use crate::geometry::{Geometry, Walk};
use crate::kernels::fusion::{Rows, Sink, Source, Writer};
use crate::kernels::parallel::{self, Disjoint, Split, pieces};
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{Floats, Lanes, Simd, Vector, vectorized};
use crate::kernels::stream::{MIN_STREAMED_BYTES, Stream};

/// The form in which the winners are saved.
pub(crate) enum Argmax<'a> {
    None,
    /// Each winner's tap in its window, in [`offset_bytes`] bytes.
    Offsets(&'a mut [f32]),
    /// Each winner's index in its image, or in the batch.
    Flat {
        indices: &'a mut [i64],
        include_batch: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    None,
    Byte,
    Word,
    Flat { include_batch: bool },
}

/// A real tap of a window: where it is relative to the window's first column, and the integer that
/// stands for it, as the bits of a float.
#[derive(Clone, Copy)]
struct Tap {
    start: *const f32,
    code: f32,
}

pub(crate) fn forward(
    simd: Simd,
    geometry: &Geometry,
    input: &Source,
    propagate_nans: bool,
    output: &mut [f32],
    argmax: Argmax,
) {
    let channels = geometry.in_channels;
    assert_eq!((input.pixels(), input.channels()), (geometry.input_pixels(), channels));
    assert_eq!(output.len(), geometry.output_len());
    let (form, saved): (Form, &mut [f32]) = match argmax {
        Argmax::None => (Form::None, &mut []),
        Argmax::Offsets(offsets) => {
            assert_eq!(offsets.len(), offsets_len(geometry));
            (if offset_bytes(geometry) == 1 { Form::Byte } else { Form::Word }, offsets)
        }
        Argmax::Flat { indices, include_batch } => {
            assert_eq!(indices.len(), output.len());
            assert!(u32::try_from(geometry.rows.input * geometry.columns.input * channels).is_ok());
            (Form::Flat { include_batch }, bytemuck::cast_slice_mut(indices))
        }
    };
    let streams = matches!(form, Form::Flat { .. }) && size_of_val(saved) >= MIN_STREAMED_BYTES;
    let saved = Disjoint::new(saved);
    let tasks =
        parallel::task_count(4 * output.len() * geometry.taps(), input.len() + output.len());
    let split = Split::new(geometry.batch * geometry.rows.output, tasks);
    let sink = Sink::new(output, channels).share(split.parts);
    let [walk, _] = geometry.forward_walks();
    parallel::for_each(split.parts, &|part| {
        let rows = split.range(part);
        let first = rows.start * geometry.columns.output;
        let span = geometry.rows.window.min(geometry.rows.input);
        let task = Task {
            geometry,
            walk: &walk,
            input: Rows::new(input, geometry.columns.input, span, 1),
            // SAFETY: the rows are this task's alone.
            writer: unsafe { sink.writer(part, 0..channels, first, BLOCK) },
            form,
            saved: saved.at(0),
            stream: streams
                .then(|| Stream::new(saved.at(0), 2 * first * channels, 2 * BLOCK * channels)),
            propagate_nans,
        };
        // SAFETY: the rows are this task's alone, in the output and in the argmax.
        vectorized!(simd, |v| unsafe { task.run(v, rows) });
    });
}

/// Output pixels in a span.
const BLOCK: usize = 4;

struct Task<'a> {
    geometry: &'a Geometry,
    walk: &'a Walk,
    input: Rows<'a>,
    writer: Writer<'a>,
    form: Form,
    /// Where element 0 of the argmax is, or would be, written.
    saved: *mut f32,
    stream: Option<Stream>,
    propagate_nans: bool,
}

impl Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let Geometry { rows, columns, in_channels: channels, .. } = *self.geometry;
        let (mut sources, mut taps) = (Vec::new(), Vec::new());
        let mut announced = self.walk.sources_before(targets.start + 1);
        for target in targets {
            let (image, row) = (target / rows.output, target % rows.output);
            let (mut prefetch, first) = (Prefetch::new(), target * columns.output);
            let upcoming = self.walk.sources_before(target + 2).max(announced);
            self.writer.announce(first + columns.output..first + 2 * columns.output, &mut prefetch);
            self.input.announce(announced..upcoming, &mut prefetch);
            announced = upcoming;
            let fetching = self.input.ticks::<V>() * rows.stride.min(rows.window);
            prefetch.pace_by_ticks(columns.output * channels.div_ceil(V::LANES) + fetching);
            sources.clear();
            for (tap, source) in self.walk.reads(row) {
                sources.push((
                    tap,
                    source,
                    self.input.get(v, image * rows.input + source, &mut prefetch),
                ));
            }
            let mut listed = 0..0;
            for block in pieces(0..columns.output, BLOCK) {
                // SAFETY: the spans follow each other through this task's rows.
                unsafe {
                    self.writer.open(v, first + block.end);
                    if let Some(stream) = &mut self.stream {
                        self.saved = stream.open(v, 2 * (first + block.end) * channels);
                    }
                }
                for column in block {
                    let covered = columns.covered(column);
                    let first_tap = covered.start + columns.pad_before - column * columns.stride;
                    if listed != (first_tap..first_tap + covered.len()) {
                        listed = first_tap..first_tap + covered.len();
                        self.list_taps(&sources, listed.clone(), &mut taps);
                    }
                    let window = (image, covered.start, first + column);
                    // SAFETY: the taps are real pixels, and the output pixel is in the open span.
                    unsafe { self.pool_pixel(v, &taps, window, &mut prefetch) };
                }
            }
        }
        // SAFETY: the last spans are written.
        unsafe {
            self.writer.close(v);
            if let Some(stream) = self.stream {
                stream.finish(v);
            }
        }
    }

    /// `sources` has the tap, the row in the image and the pixels of each real row of the window.
    fn list_taps(
        &self,
        sources: &[(usize, usize, *const f32)],
        columns: Range<usize>,
        taps: &mut Vec<Tap>,
    ) {
        let geometry = self.geometry;
        taps.clear();
        for &(row_tap, row, start) in sources {
            for (column, column_tap) in columns.clone().enumerate() {
                let code = match self.form {
                    Form::Flat { .. } => {
                        (row * geometry.columns.input + column) * geometry.in_channels
                    }
                    _ => row_tap * geometry.columns.window + column_tap,
                };
                let start = start.wrapping_add(column * self.input.pitch);
                taps.push(Tap { start, code: f32::from_bits(code as u32) });
            }
        }
    }

    #[inline(always)]
    unsafe fn pool_pixel<V: Vector>(
        &mut self,
        v: V,
        taps: &[Tap],
        (image, first_column, pixel): (usize, usize, usize),
        prefetch: &mut Prefetch,
    ) {
        let Geometry { rows, columns, in_channels: channels, .. } = *self.geometry;
        let output = self.writer.direct().expect("the sink is plain");
        let (form, saved, shift) = (self.form, self.saved, first_column * self.input.pitch);
        let skipped =
            if form == (Form::Flat { include_batch: true }) { image * rows.input } else { 0 };
        let base = (skipped * columns.input + first_column) * channels;
        for vector in pieces(0..channels, V::LANES) {
            prefetch.tick(v);
            let (lanes, at) = (v.lanes(vector.len()), pixel * channels + vector.start);
            // SAFETY: the promise of the caller, and the lengths that `forward` checked.
            unsafe {
                let (best, code) =
                    search(v, taps, shift + vector.start, lanes, self.propagate_nans);
                lanes.store(best, output.wrapping_add(at));
                match form {
                    Form::None => {}
                    Form::Word => lanes.store(code, saved.add(at)),
                    Form::Byte => lanes.store_bytes(code, saved.cast::<u8>().add(at)),
                    Form::Flat { .. } => {
                        lanes.store_indices(
                            code,
                            base + vector.start,
                            saved.cast::<i64>().wrapping_add(at),
                        );
                    }
                }
            }
            self.writer.wrote(v, V::LANES);
            if let Some(stream) = &mut self.stream {
                stream.drain(v, 2 * V::LANES);
            }
        }
    }
}

/// The largest value at `offset` from the taps, and the code of the first tap that has it.
#[inline(always)]
unsafe fn search<V: Vector>(
    v: V,
    taps: &[Tap],
    offset: usize,
    lanes: Lanes<V>,
    propagate_nans: bool,
) -> (Floats<V>, Floats<V>) {
    let (mut best, mut code) = (v.splat(f32::NEG_INFINITY), v.splat(taps[0].code));
    let mut witness = v.zero();
    for tap in taps {
        // SAFETY: the caller's taps are real pixels with these lanes.
        let value = unsafe { lanes.load(tap.start.add(offset)) };
        code = v.splat(tap.code).when(best.lt(value), code);
        best = best.raised_to(value);
        witness = witness + value;
    }
    if propagate_nans && witness.has_nan() {
        for tap in taps.iter().rev() {
            // SAFETY: as above.
            let value = unsafe { lanes.load(tap.start.add(offset)) };
            let is_number = value.eq(value);
            (best, code) = (best.when(is_number, value), code.when(is_number, v.splat(tap.code)));
        }
    }
    (best, code)
}
