//! Copies columns of several matrices into one, side by side.

use std::ops::Range;

use super::parallel;
use super::simd::{Floats, LINE, Simd, Vector, each_vector, vectorized};

/// Some columns of a matrix whose rows are `pitch` long.
pub(crate) struct Columns<'a> {
    pub values: &'a [f32],
    pub pitch: usize,
    pub taken: Range<usize>,
}

/// Where the lanes of a vector of output come from, in a vector of one matrix.
#[derive(Clone, Copy)]
struct Shuffle<V: Vector> {
    from: *const f32,
    pitch: usize,
    picks: Floats<V>,
    /// The lanes that this matrix fills.
    mask: V::M32,
}

/// Writes each row of `to` as the same row of all the `parts`, in order.
pub(crate) fn join(simd: Simd, parts: &[Columns], to: &mut [f32]) {
    let width: usize = parts.iter().map(|part| part.taken.len()).sum();
    let Some(rows) = to.len().checked_div(width) else { return };
    assert_eq!(rows * width, to.len());
    for Columns { values, pitch, taken } in parts {
        assert!(values.len() == rows * pitch && taken.end <= *pitch);
    }
    let tasks = parallel::task_count(0, 2 * to.len());
    parallel::for_each_part(to, LINE * width, tasks, |range, to| {
        let rows = range.start / width..range.end / width;
        // SAFETY: the rows are in every part, and `to` is as many rows of their joint width.
        vectorized!(simd, |v| unsafe {
            let done = shuffle_rows(v, parts, rows.clone(), to);
            let mut to = to.as_mut_ptr().add(done * width);
            for row in rows.start + done..rows.end {
                for Columns { values, pitch, taken } in parts {
                    let (from, len) = (values.as_ptr().add(row * pitch + taken.start), taken.len());
                    each_vector!(v, 0..len, |at, lanes| {
                        lanes.store(lanes.load(from.add(at)), to.add(at))
                    });
                    to = to.add(len);
                }
            }
        })
    });
}

/// Joins rows that are narrow enough to go several to a vector, and says how many it did. It loads
/// and stores whole vectors, so it leaves out the last vector's length of rows.
///
/// # Safety
/// The rows are in every part, and `to` is as many rows of their joint width.
#[inline(always)]
unsafe fn shuffle_rows<V: Vector>(
    v: V,
    parts: &[Columns],
    rows: Range<usize>,
    to: &mut [f32],
) -> usize {
    let width = to.len() / rows.len();
    let group = V::LANES / parts.iter().fold(width, |widest, part| widest.max(part.pitch));
    if group == 0 {
        return 0;
    }
    let (mut shuffles, mut column) = (Vec::new(), 0);
    for Columns { values, pitch, taken } in parts.iter().filter(|part| !part.taken.is_empty()) {
        let (mut picks, mut fills) = ([0.0; LINE], [0.0; LINE]);
        for row in 0..group {
            for (lane, source) in (row * width + column..).zip(taken.clone()) {
                (picks[lane], fills[lane]) = (f32::from_bits((row * pitch + source) as u32), 1.0);
            }
        }
        let (picks, mask) = (v.read(&picks, v.zero()), v.zero().lt(v.read(&fills, v.zero())));
        let from = values[rows.start * pitch..].as_ptr();
        shuffles.push(Shuffle { from, pitch: *pitch, picks, mask });
        column += taken.len();
    }
    let sizes = [rows.len(), group, width];
    // SAFETY: the caller's promise. Copies of one or two shuffles stay in registers.
    unsafe {
        match shuffles[..] {
            [only] => shuffle_groups(v, &[only], sizes, to),
            [first, second] => shuffle_groups(v, &[first, second], sizes, to),
            _ => shuffle_groups(v, &shuffles, sizes, to),
        }
    }
}

/// # Safety
/// Each shuffle's matrix has `rows` rows that are not empty, and `to` as many of `width`.
#[inline(always)]
unsafe fn shuffle_groups<V: Vector>(
    v: V,
    shuffles: &[Shuffle<V>],
    [rows, group, width]: [usize; 3],
    to: &mut [f32],
) -> usize {
    let mut row = 0;
    while row + V::LANES <= rows {
        let mut joined = v.zero();
        // SAFETY: a vector's length of rows is left.
        unsafe {
            for &Shuffle { from, pitch, picks, mask } in shuffles {
                joined = v.permute(v.load(from.add(row * pitch)), picks).when(mask, joined);
            }
            joined.store(to.as_mut_ptr().add(row * width));
        }
        row += group;
    }
    row
}
