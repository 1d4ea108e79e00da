//! Matrix transposition, a square of vectors at a time in registers.

use super::columns::{self, Columns};
use super::memory::ask_for_huge_pages;
use super::parallel::{self, Disjoint, Split, pieces};
use super::simd::{LINE, Simd, Vector, outlined, vectorized};

/// A matrix with no more rows or columns than this would leave most of each square empty.
const NARROW: usize = 4;

/// Writes element `(row, column)` of the matrix at `from` to `(column, row)` of the one at `to`.
///
/// # Safety
/// Both pointers are valid for their matrices, whose rows are the given pitches apart.
#[inline(always)]
pub(crate) unsafe fn transpose_into<V: Vector>(
    v: V,
    (from, from_pitch): (*const f32, usize),
    [rows, columns]: [usize; 2],
    (to, to_pitch): (*mut f32, usize),
) {
    outlined!(v, {
        for row in pieces(0..rows, V::LANES) {
            for column in pieces(0..columns, V::LANES) {
                let (read, written) = (v.lanes(column.len()), v.lanes(row.len()));
                let mut square = [v.zero(); LINE];
                for (index, vector) in square[..V::LANES].iter_mut().enumerate() {
                    let row = (row.start + index).min(rows - 1);
                    // SAFETY: the row and the lanes are inside the source.
                    *vector = unsafe { read.load(from.add(row * from_pitch + column.start)) };
                }
                // Zipping the two halves rotates the bits of an element's index by one.
                for _ in 0..V::LANES.ilog2() {
                    let before = square;
                    for index in 0..V::LANES / 2 {
                        [square[2 * index], square[2 * index + 1]] =
                            v.zip(before[index], before[index + V::LANES / 2]);
                    }
                }
                for (index, &vector) in square[..V::LANES].iter().enumerate() {
                    if index < column.len() {
                        let at = (column.start + index) * to_pitch + row.start;
                        // SAFETY: the row and the lanes are inside the destination.
                        unsafe { written.store(vector, to.add(at)) };
                    }
                }
            }
        }
    })
}

/// Transposes each of the `rows` x `columns` matrices in `from`.
pub(crate) fn transpose(simd: Simd, from: &[f32], [rows, columns]: [usize; 2], to: &mut [f32]) {
    const BLOCK: usize = 4 * LINE;
    assert_eq!(from.len(), to.len());
    if rows <= 1 || columns <= 1 {
        return to.copy_from_slice(from);
    }
    if rows.min(columns) <= NARROW && rows.max(columns) >= 4 * BLOCK {
        let (len, tasks) = (rows * columns, parallel::task_count(0, 2 * from.len()));
        return parallel::for_each_part(to, len, tasks, |range, to| {
            for (from, to) in from[range].chunks_exact(len).zip(to.chunks_exact_mut(len)) {
                transpose_narrow(simd, from, [rows, columns], to);
            }
        });
    }
    let [down, across] = [rows, columns].map(|size| size.div_ceil(BLOCK));
    let blocks = from.len() / (rows * columns) * down * across;
    let split = Split::new(blocks, parallel::task_count(0, 2 * from.len()));
    let to = Disjoint::new(to);
    parallel::for_each(split.parts, &|task| {
        vectorized!(simd, |v| for block in split.range(task) {
            let matrix = block / (down * across) * rows * columns;
            let (row, column) = (block / across % down * BLOCK, block % across * BLOCK);
            let size = [BLOCK.min(rows - row), BLOCK.min(columns - column)];
            let source = (from[matrix + row * columns + column..].as_ptr(), columns);
            // SAFETY: the block lies within one whole matrix, and no other task has it.
            unsafe { transpose_into(v, source, size, (to.at(matrix + column * rows + row), rows)) };
        })
    });
}

fn transpose_narrow(simd: Simd, from: &[f32], [rows, columns]: [usize; 2], to: &mut [f32]) {
    if rows <= NARROW {
        let planes =
            from.chunks_exact(columns).map(|values| Columns { values, pitch: 1, taken: 0..1 });
        return columns::join(simd, &planes.collect::<Vec<_>>(), to);
    }
    for (column, plane) in to.chunks_exact_mut(rows).enumerate() {
        let taken = column..column + 1;
        columns::join(simd, &[Columns { values: from, pitch: columns, taken }], plane);
    }
}

/// As [`transpose`], into a new vector.
pub(crate) fn transposed(simd: Simd, from: &[f32], [rows, columns]: [usize; 2]) -> Vec<f32> {
    if rows <= 1 || columns <= 1 {
        return copied(from);
    }
    let mut to = vec![0.0; from.len()];
    ask_for_huge_pages(&mut to);
    transpose(simd, from, [rows, columns], &mut to);
    to
}

fn copied(from: &[f32]) -> Vec<f32> {
    let mut copy = Vec::with_capacity(from.len());
    let room = &mut copy.spare_capacity_mut()[..from.len()];
    ask_for_huge_pages(room);
    parallel::for_each_part(room, LINE, parallel::task_count(0, 2 * from.len()), |range, to| {
        to.write_copy_of_slice(&from[range]);
    });
    // SAFETY: the parts cover this length, and each has been written.
    unsafe { copy.set_len(from.len()) };
    copy
}
