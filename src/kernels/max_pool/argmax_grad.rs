//! The gradient from the tape's offsets, as a gather.
//!
//! Loop order: input rows, blocks of pixels, groups of vectors, the few windows that cover the
//! pixel. Each adds its gradient where its saved offset names this pixel. No window is searched, and
//! each input gradient is written once.

use super::{assert_is_pool, each_group, offset_bytes, offsets_len};
use crate::geometry::Geometry;
use crate::kernels::fusion::{Sink, Sums, Tile, TileStore, padded_pitch};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split, pieces};
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{Simd, Vector, outlined, vectorized};

const BLOCK: usize = 16;

pub(crate) fn argmax_grad(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &[f32],
    offsets: &[f32],
    input_grad: Sink,
) -> Sums {
    let channels = geometry.in_channels;
    assert_eq!((output_grad.len(), offsets.len()), (geometry.output_len(), offsets_len(geometry)));
    assert_is_pool(geometry);
    assert!(input_grad.fits(geometry.input_pixels(), channels));
    let [rows, columns] = geometry.backward_walks();
    let column_reads: Vec<Vec<_>> = (0..columns.targets)
        .map(|at| columns.reads(at).map(|(tap, column)| (tap as i32, column * channels)).collect())
        .collect();
    let tasks =
        parallel::part_count(4 * output_grad.len() * geometry.taps(), 2 * geometry.input_len());
    let split = Split::new(geometry.batch * rows.targets, input_grad.parts_for(tasks));
    let sink = input_grad.share(simd, split.parts);
    let are_bytes = offset_bytes(geometry) == 1;

    parallel::for_each(split.parts, &|part| {
        let (targets, width, prefetcher) =
            (split.range(part), columns.targets, &mut Prefetcher::new());
        // SAFETY: the rows are this task's alone.
        let mut writer = unsafe { sink.writer(part, 0..channels, Some(BLOCK)) };
        let mut buffer = Buffer::scratch(BLOCK * padded_pitch(channels));
        let (tile, mut row_reads) = (Tile::new(&mut buffer, padded_pitch(channels)), Vec::new());
        vectorized!(simd, |v| {
            for target in targets {
                let (first, first_source) = (target * width, target / rows.targets * rows.sources);
                let new = rows.new_sources(&(target + 1..target + 2));
                let (from, to) = (new.start * columns.sources, new.end * columns.sources);
                prefetcher.next_block();
                writer.enqueue_with_epilogue(
                    PrefetchRegion::pixels(first + width..first + 2 * width, channels),
                    prefetcher,
                );
                prefetcher.enqueue(output_grad, PrefetchRegion::pixels(from..to, channels));
                row_reads.clear();
                row_reads.extend(rows.reads(target % rows.targets).map(|(tap, row)| {
                    (
                        (tap * geometry.columns.window) as i32,
                        (first_source + row) * columns.sources * channels,
                    )
                }));
                for block in pieces(0..width, BLOCK) {
                    let reads = (&row_reads[..], &column_reads[block.clone()]);
                    // SAFETY: the walks yield real output pixels, the tile holds a block, and the
                    // blocks follow each other through this task's rows.
                    unsafe {
                        let span = first + block.start..first + block.end;
                        writer.open(v, span.clone());
                        let direct = writer.direct().map(|store| store.of(span.clone().into(), 0));
                        let to = (&direct.unwrap_or(tile.into()), channels);
                        if are_bytes {
                            route::<_, true>(v, output_grad, offsets, reads, to, prefetcher);
                        } else {
                            route::<_, false>(v, output_grad, offsets, reads, to, prefetcher);
                        }
                        if direct.is_none() {
                            writer.put(v, tile, span.into(), 0..channels, prefetcher);
                        }
                    }
                }
            }
            // SAFETY: the last block is written.
            unsafe { writer.close(v) };
        })
    });
    sink.sums()
}

/// A window that covers a pixel, along one axis: its share of the tap's index and of the output's.
type Read = (i32, usize);

/// Fills a row of `to` for each list of column reads.
///
/// # Safety
/// The reads are real output pixels, and `to` has these rows.
#[inline(always)]
unsafe fn route<V: Vector, const ARE_BYTES: bool>(
    v: V,
    output_grad: &[f32],
    offsets: &[f32],
    (rows, columns): (&[Read], &[Vec<Read>]),
    (to, channels): (&TileStore, usize),
    prefetcher: &mut Prefetcher,
) {
    let mut ahead = prefetcher.lookahead(columns.len() * channels.div_ceil(V::LANES), 1);
    outlined!(
        v,
        for (pixel, columns) in columns.iter().enumerate() {
            // SAFETY: the caller's promise, and the offsets have a vector to spare.
            each_group!(v, channels, |channel, lanes, VECTORS| unsafe {
                let mut sums = [v.zero(); VECTORS];
                for &(row_tap, row) in rows {
                    for &(tap, column) in columns {
                        for (vector, sum) in sums.iter_mut().enumerate() {
                            let at = row + column + channel + vector * V::LANES;
                            let winner = if ARE_BYTES {
                                v.load_bytes(offsets.as_ptr().cast::<u8>().add(at))
                            } else {
                                v.load(offsets.as_ptr().add(at))
                            };
                            let gradient = lanes.load(output_grad.as_ptr().add(at));
                            *sum = (*sum + gradient).when(winner.has_bits(row_tap + tap), *sum);
                        }
                    }
                }
                for _ in 0..VECTORS {
                    ahead.turn(v);
                }
                to.store(v, [sums], [pixel, channel], (1, lanes));
            })
        }
    )
}
