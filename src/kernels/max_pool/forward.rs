//! Loop order: output rows, pixels, groups of vectors, the window's real taps in row-major order.
//! The group's maxima and their taps stay in registers. A vector that meets a NaN is searched again,
//! with the comparisons that the common case does without.

use std::ops::Range;

use super::{assert_is_pool, each_group, offset_bytes, offsets_len};
use crate::geometry::{Geometry, Walk};
use crate::kernels::fusion::{PerChannel, Rows, Sink, Source, Writer};
use crate::kernels::parallel::{self, Disjoint, Split, pieces};
use crate::kernels::prefetch::{Lookahead, PrefetchRegion, Prefetcher};
use crate::kernels::simd::{Floats, LINE, Lanes, Simd, Vector, vectorized};
use crate::kernels::stream::{MIN_STREAMED_FLOATS, Stream};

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
struct PoolTap {
    start: *const f32,
    code: f32,
}

/// A row of a window that is not padding.
struct WindowRow {
    /// Its index in the window.
    tap: usize,
    /// Its index in the image.
    row: usize,
    /// Its column 0.
    start: *const f32,
}

/// How a window's winner is chosen.
#[derive(Clone, Copy)]
pub(crate) struct MaxPoolOptions<'a> {
    pub propagates_nans: bool,
    /// In a channel where this is negative, the lowest value wins.
    pub signs: Option<&'a PerChannel>,
}

pub(crate) fn forward(
    simd: Simd,
    geometry: &Geometry,
    input: &Source,
    options: MaxPoolOptions,
    output: &mut [f32],
    argmax: Argmax,
) {
    let channels = geometry.in_channels;
    assert_eq!((input.pixels(), input.channels()), (geometry.input_pixels(), channels));
    assert_eq!(output.len(), geometry.output_len());
    assert_is_pool(geometry);
    assert!(options.signs.is_none_or(|signs| signs.len() == channels));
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
    let streamed = if matches!(form, Form::Flat { .. }) { saved.len() } else { 0 };
    let lanes = simd.register_file().0;
    let are_lines = 2 * lanes >= LINE
        && channels.is_multiple_of(lanes)
        && saved.as_ptr().addr().is_multiple_of(4 * LINE);
    let streams = are_lines && streamed >= MIN_STREAMED_FLOATS;
    let saved = Disjoint::new(saved);
    let tasks =
        parallel::task_count(4 * output.len() * geometry.taps(), input.len() + output.len());
    let split = Split::new(geometry.batch * geometry.rows.output, tasks);
    let sink = Sink::new(output, channels).share(simd, split.parts);
    let [walk, _] = geometry.forward_walks();
    parallel::for_each(split.parts, &|part| {
        let rows = split.range(part);
        let span = geometry.rows.window.min(geometry.rows.input);
        let task = PoolTask {
            geometry,
            walk: &walk,
            input: Rows::new(input, geometry.columns.input, [span, geometry.columns.input], 1),
            // SAFETY: the rows are this task's alone.
            writer: unsafe { sink.writer(part, 0..channels, Some(BLOCK)) },
            prefetcher: Prefetcher::new(),
            form,
            saved: saved.at(0),
            streams,
            stream: (!streams)
                .then(|| Stream::new(saved.at(0), streamed, 2 * BLOCK * channels))
                .flatten(),
            options,
        };
        // SAFETY: the rows are this task's alone, in the output and in the argmax.
        vectorized!(simd, |v| unsafe { task.run(v, rows) });
    });
}

/// Output pixels in a span.
const BLOCK: usize = 8;

struct PoolTask<'a> {
    geometry: &'a Geometry,
    walk: &'a Walk,
    input: Rows<'a>,
    writer: Writer<'a>,
    prefetcher: Prefetcher,
    form: Form,
    /// Where element 0 of the argmax is, or would be, written.
    saved: *mut f32,
    /// Whether its indices go past the caches from registers, or else the buffer that takes them there.
    streams: bool,
    stream: Option<Stream>,
    options: MaxPoolOptions<'a>,
}

impl PoolTask<'_> {
    /// # Safety
    /// These output rows are this task's alone, in the writer and in the argmax.
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self, v: V, targets: Range<usize>) {
        let Geometry { rows, columns, in_channels: channels, .. } = *self.geometry;
        let (mut sources, mut taps) = (Vec::new(), Vec::new());
        for target in targets {
            let (image, row) = (target / rows.output, target % rows.output);
            let (prefetcher, first) = (&mut self.prefetcher, target * columns.output);
            prefetcher.next_block();
            self.input.enqueue(
                [self.walk.new_sources(&(target + 1..target + 2)), 0..columns.input],
                prefetcher,
            );
            self.writer.enqueue(
                PrefetchRegion::pixels(
                    first + columns.output..first + 2 * columns.output,
                    channels,
                ),
                prefetcher,
            );
            sources.clear();
            self.input.advance();
            for (tap, source) in self.walk.reads(row) {
                let start = self.input.locate(image * rows.input + source);
                sources.push(WindowRow { tap, row: source, start });
            }
            let mut fetched = 0;
            let mut listed = 0..0;
            for block in pieces(0..columns.output, BLOCK) {
                // SAFETY: the spans follow each other through this task's rows.
                unsafe {
                    let new = fetched..columns.covered(block.end - 1).end;
                    fetched = new.end;
                    self.input.fetch(v, &new, &(0..channels), &mut self.prefetcher);
                    self.writer.open(v, first + block.start..first + block.end);
                    if let Some(stream) = &mut self.stream {
                        self.saved = stream.open(
                            v,
                            2 * (first + block.start) * channels
                                ..2 * (first + block.end) * channels,
                        );
                    }
                }
                for column in block {
                    let covered = columns.covered(column);
                    let first_tap = covered.start + columns.pad_before - column * columns.stride;
                    if listed != (first_tap..first_tap + covered.len()) {
                        listed = first_tap..first_tap + covered.len();
                        self.list_taps(&sources, listed.clone(), &mut taps);
                    }
                    // SAFETY: the taps are real pixels, and the output pixel is in the open span.
                    unsafe { self.pool_pixel(v, &taps, image, covered.start, first + column) };
                }
            }
        }
        // SAFETY: the last spans are written.
        unsafe {
            self.writer.close(v);
            if let Some(mut stream) = self.stream {
                stream.open(v, 0..0);
            }
            v.fence();
        }
    }

    fn list_taps(&self, sources: &[WindowRow], columns: Range<usize>, taps: &mut Vec<PoolTap>) {
        let geometry = self.geometry;
        taps.clear();
        for &WindowRow { tap: row_tap, row, start } in sources {
            for (column, column_tap) in columns.clone().enumerate() {
                let code = match self.form {
                    Form::Flat { .. } => {
                        (row * geometry.columns.input + column) * geometry.in_channels
                    }
                    _ => row_tap * geometry.columns.window + column_tap,
                };
                let start = start.wrapping_add(column * self.input.pitch);
                taps.push(PoolTap { start, code: f32::from_bits(code as u32) });
            }
        }
    }

    /// # Safety
    /// From `first_column` on, the taps are real pixels that have been fetched. The output `pixel`
    /// is in the open spans.
    #[inline(always)]
    unsafe fn pool_pixel<V: Vector>(
        &mut self,
        v: V,
        taps: &[PoolTap],
        image: usize,
        first_column: usize,
        pixel: usize,
    ) {
        let Geometry { rows, columns, in_channels: channels, .. } = *self.geometry;
        let store = self.writer.direct().expect("the sink is plain");
        let (output, _) = store.as_adding();
        let ahead = &mut self.prefetcher.lookahead(taps.len() * channels.div_ceil(V::LANES), 1);
        let (form, saved, shift) = (self.form, self.saved, first_column * self.input.pitch);
        let skipped =
            if form == (Form::Flat { include_batch: true }) { image * rows.input } else { 0 };
        let base = (skipped * columns.input + first_column) * channels;
        let (options, streams) = (self.options, self.streams);
        each_group!(v, channels, |channel, lanes, VECTORS| {
            // SAFETY: the promise of the caller, and the lengths that `forward` checked.
            unsafe {
                let (best, codes) =
                    search::<V, VECTORS>(v, taps, shift, channel, lanes, options, ahead);
                for (vector, (best, code)) in best.into_iter().zip(codes).enumerate() {
                    let channel = channel + vector * V::LANES;
                    let at = pixel * channels + channel;
                    lanes.store_or_stream(best, output.at(pixel, channel), store.streams);
                    match form {
                        Form::None => {}
                        Form::Word => lanes.store(code, saved.add(at)),
                        Form::Byte => lanes.store_bytes(code, saved.cast::<u8>().add(at)),
                        Form::Flat { .. } => lanes.store_indices(
                            code,
                            base + channel,
                            saved.cast::<i64>().wrapping_add(at),
                            streams,
                        ),
                    }
                }
            }
        });
    }
}

/// For each vector from `channel` on: the winning value `shift` floats past the taps, and the first
/// tap that has it.
///
/// # Safety
/// Each tap has those vectors, `shift` floats on, and any signs have those channels.
#[inline(always)]
unsafe fn search<V: Vector, const VECTORS: usize>(
    v: V,
    taps: &[PoolTap],
    shift: usize,
    channel: usize,
    lanes: Lanes<V>,
    MaxPoolOptions { propagates_nans, signs }: MaxPoolOptions,
    ahead: &mut Lookahead,
) -> ([Floats<V>; VECTORS], [Floats<V>; VECTORS]) {
    let (mut best, mut codes) =
        ([v.splat(f32::NEG_INFINITY); VECTORS], [v.splat(taps[0].code); VECTORS]);
    let (offset, mut flips) = (shift + channel, [v.zero(); VECTORS]);
    if let Some(signs) = signs {
        for (vector, flip) in flips.iter_mut().enumerate() {
            // SAFETY: there is a sign for each channel.
            *flip = unsafe { signs.load(v, channel + vector * V::LANES) }.sign_bit();
        }
    }
    // The sum of all values, which is a NaN if any of them is.
    let mut witness = v.zero();
    for tap in taps {
        let (code, mut seen) = (v.splat(tap.code), v.zero());
        for vector in 0..VECTORS {
            // SAFETY: the caller's taps are real pixels with these lanes.
            let value = unsafe { lanes.load(tap.start.add(offset + vector * V::LANES)) };
            let value = value.xor(flips[vector]);
            ahead.turn(v);
            codes[vector] = code.when(best[vector].lt(value), codes[vector]);
            best[vector] = best[vector].raised_to(value);
            seen = if vector == 0 { value } else { seen + value };
        }
        witness = witness + seen;
    }
    for vector in 0..VECTORS {
        best[vector] = best[vector].xor(flips[vector]);
    }
    if propagates_nans && witness.has_nan() {
        for tap in taps.iter().rev() {
            for vector in 0..VECTORS {
                // SAFETY: as above.
                let value = unsafe { lanes.load(tap.start.add(offset + vector * V::LANES)) };
                let is_number = value.eq(value);
                best[vector] = best[vector].when(is_number, value);
                codes[vector] = codes[vector].when(is_number, v.splat(tap.code));
            }
        }
    }
    (best, codes)
}
