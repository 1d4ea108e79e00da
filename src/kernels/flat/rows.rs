//! Short rows that have one value each, such as a mask over pixels. A table of those values would
//! be as large as the tensor, so they are spread over the lanes in registers.

use crate::kernels::parallel::{self, pieces};
use crate::kernels::simd::{LINE, Simd, Vector, each_vector, vectorized};

/// What becomes of a row's value.
#[derive(Clone, Copy)]
pub(super) enum Use<'a> {
    Scaled(f32),
    AddedTo(&'a [f32]),
    Times(&'a [f32]),
}

/// Writes `len` floats for each of the `values`.
pub(super) fn spread(simd: Simd, values: &[f32], len: usize, usage: Use, to: &mut [f32]) {
    assert_eq!(values.len() * len, to.len());
    if let Use::AddedTo(full) | Use::Times(full) = usage {
        assert_eq!(full.len(), to.len());
    }
    // The row of each float in a vector's worth of rows, which are `len` whole vectors.
    let mut picks = vec![0.0; simd.register_file().0.min(values.len()) * len];
    for (row, picks) in (0..).zip(picks.chunks_exact_mut(len)) {
        picks.fill(f32::from_bits(row));
    }
    let tasks = parallel::task_count(0, 2 * to.len());
    parallel::for_each_part(to, LINE * len, tasks, |range, to| {
        let values = &values[range.start / len..range.end / len];
        vectorized!(simd, |v| {
            let (picks, usage, len, first, to) =
                (picks.as_ptr(), usage, len, range.start, to.as_mut_ptr());
            for rows in pieces(0..values.len(), v.width()) {
                let (several, start) = (v.read(&values[rows.clone()], v.zero()), rows.start * len);
                // SAFETY: the rows are in this task's part, and a full tensor is as long as `to`.
                each_vector!(v, 0..rows.len() * len, |at, lanes| unsafe {
                    let (value, at) = (v.permute(several, lanes.load(picks.add(at))), start + at);
                    let result = match usage {
                        Use::Scaled(scale) => value * v.splat(scale),
                        Use::AddedTo(full) => lanes.load(full.as_ptr().add(first + at)) + value,
                        Use::Times(full) => lanes.load(full.as_ptr().add(first + at)) * value,
                    };
                    lanes.store(result, to.add(at))
                });
            }
        })
    });
}
