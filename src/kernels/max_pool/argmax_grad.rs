//! The gradient from the tape's offsets, as a gather.
//!
//! Loop order: input rows, blocks of pixels, vectors of channels, the few windows that cover the
//! pixel. Each adds its gradient where its saved offset names this pixel. No window is searched, and
//! each input gradient is written once.

use super::{offset_bytes, offsets_len};
use crate::geometry::Geometry;
use crate::kernels::fusion::{Sink, Source, Sums, Tile, padded_pitch};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Split, pieces};
use crate::kernels::prefetch::Prefetch;
use crate::kernels::simd::{Simd, Vector, vectorized};

const BLOCK: usize = 8;

pub(crate) fn argmax_grad(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &[f32],
    offsets: &[f32],
    input_grad: Sink,
) -> Sums {
    let channels = geometry.in_channels;
    assert_eq!((output_grad.len(), offsets.len()), (geometry.output_len(), offsets_len(geometry)));
    assert!(input_grad.fits(geometry.input_pixels(), channels));
    let [rows, columns] = geometry.backward_walks();
    let column_reads: Vec<Vec<_>> =
        (0..columns.targets).map(|at| columns.reads(at).collect()).collect();
    let tasks =
        parallel::task_count(4 * output_grad.len() * geometry.taps(), 2 * geometry.input_len());
    let split = Split::new(geometry.batch * rows.targets, input_grad.parts_for(tasks));
    let sink = input_grad.share(split.parts);
    let are_bytes = offset_bytes(geometry) == 1;

    parallel::for_each(split.parts, &|part| {
        let targets = split.range(part);
        // SAFETY: the rows are this task's alone.
        let mut writer =
            unsafe { sink.writer(part, 0..channels, targets.start * columns.targets, BLOCK) };
        let mut buffer = Buffer::scratch(BLOCK * padded_pitch(channels));
        let tile = Tile::new(&mut buffer, padded_pitch(channels));
        let (mut row_reads, mut windows) = (Vec::new(), Vec::new());
        vectorized!(simd, |v| {
            for target in targets {
                let (first, mut prefetch) = (target * columns.targets, Prefetch::new());
                writer.announce_with_finish(
                    first + columns.targets..first + 2 * columns.targets,
                    &mut prefetch,
                );
                let [from, to] =
                    [1, 2].map(|ahead| rows.sources_before(target + ahead) * columns.sources);
                Source::plain(output_grad, channels).announce(from..to, &mut prefetch);
                prefetch.pace_by_ticks(columns.targets);
                row_reads.clear();
                row_reads.extend(rows.reads(target % rows.targets));
                let first_source = target / rows.targets * rows.sources;
                for block in pieces(0..columns.targets, BLOCK) {
                    for column in block.clone() {
                        prefetch.tick(v);
                        windows.clear();
                        for &(row_tap, row) in &row_reads {
                            for &(tap, source) in &column_reads[column] {
                                let at =
                                    ((first_source + row) * columns.sources + source) * channels;
                                windows
                                    .push((at, (row_tap * geometry.columns.window + tap) as i32));
                            }
                        }
                        for vector in pieces(0..channels, v.width()) {
                            let (lanes, mut sum) = (v.lanes(vector.len()), v.zero());
                            // SAFETY: the walks yield real output pixels, the offsets have a vector
                            // to spare, and the tile has whole vectors.
                            unsafe {
                                for &(at, tap) in &windows {
                                    let at = at + vector.start;
                                    let winner = if are_bytes {
                                        v.load_bytes(offsets.as_ptr().cast::<u8>().add(at))
                                    } else {
                                        v.load(offsets.as_ptr().add(at))
                                    };
                                    let gradient = lanes.load(output_grad.as_ptr().add(at));
                                    sum = (sum + gradient).when(winner.has_bits(tap), sum);
                                }
                                sum.store(tile.at(column - block.start, vector.start));
                            }
                        }
                    }
                    // SAFETY: the blocks follow each other through this task's rows.
                    unsafe {
                        writer.open(v, first + block.end);
                        writer.put_run(v, tile, first + block.start..first + block.end);
                    }
                }
            }
            // SAFETY: the last block is written.
            unsafe { writer.close(v) };
        })
    });
    sink.sums(simd)
}
