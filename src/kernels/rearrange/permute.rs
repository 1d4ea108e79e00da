use super::picks::pick;
use super::{Odometer, Writing, strides};
use crate::kernels::parallel::{self, Disjoint, Split};
use crate::kernels::simd::{LINE, Simd, Vector, each_vector, outlined, vectorized};
use crate::kernels::transpose::{transpose, transpose_into};

/// The most floats in a row that is rearranged by [`pick`], whose plan grows with it.
const LONGEST_PICKED: usize = 64 * LINE;
/// The side of the squares into which a transposition is cut.
const SQUARE: usize = 4 * LINE;

/// The output's axes, each as its size and its stride in the input. Those that stay neighbours are
/// joined, and those of size 1 left out.
fn simplified(shape: &[usize], order: &[usize]) -> Vec<[usize; 2]> {
    let (strides, mut axes) = (strides(shape), Vec::<[usize; 2]>::new());
    for &axis in order.iter().filter(|&&axis| shape[axis] != 1) {
        let (size, stride) = (shape[axis], strides[axis]);
        match axes.last_mut() {
            Some(last) if last[1] == size * stride => *last = [last[0] * size, stride],
            _ => axes.push([size, stride]),
        }
    }
    axes
}

/// Whether no element moves.
pub(crate) fn keeps_order(shape: &[usize], order: &[usize]) -> bool {
    shape.contains(&0) || simplified(shape, order).len() <= 1
}

/// Axis `i` of `to` is axis `order[i]` of `from`. Some element must [move](keeps_order).
pub(crate) fn permute(simd: Simd, from: &[f32], shape: &[usize], order: &[usize], to: &mut [f32]) {
    assert!(from.len() == to.len() && from.len() == shape.iter().product::<usize>());
    let axes = simplified(shape, order);
    let moved = &axes[usize::from(axes[0][0] * axes[0][1] == from.len())..];
    let (row_len, [run, step]) = (moved.iter().map(|axis| axis[0]).product(), axes[axes.len() - 1]);
    let unit = axes.iter().position(|axis| axis[1] == 1).expect("the input's last axis");
    if run.min(axes[unit][0]) < LINE && row_len <= LONGEST_PICKED && 64 * row_len <= from.len() {
        let mut places = Odometer::new(moved, 0);
        let next = || (Some(places.offset), places.advance()).0;
        pick(
            simd,
            from,
            &std::iter::repeat_with(next).take(row_len).collect::<Vec<_>>(),
            Writing::Replace,
            to,
        );
    } else if let &[[columns, 1], [rows, _]] = moved {
        transpose(simd, from, [rows, columns], to);
    } else if step == 1 {
        transpose_strided(simd, from, &axes[..axes.len() - 1], run, to);
    } else {
        transpose_strided(simd, from, &axes, 1, to);
    }
}

/// For elements of `run` floats, transposes the input's last axis and the output's, at each position
/// of the other `axes`.
fn transpose_strided(simd: Simd, from: &[f32], axes: &[[usize; 2]], run: usize, to: &mut [f32]) {
    let (last, len) = (axes.len() - 1, to.len());
    let unit = axes.iter().position(|axis| axis[1] == run).expect("the input's last axis");
    let to_strides = strides(&axes.iter().map(|axis| axis[0]).chain([run]).collect::<Vec<_>>());
    // Along those two axes, a step is a block.
    let sides = [SQUARE, (SQUARE / run).max(1)];
    let side = |at| {
        if at == last {
            sides[0]
        } else if at == unit {
            sides[1]
        } else {
            1
        }
    };
    let steps = |stride: &dyn Fn(usize) -> usize| -> Vec<[usize; 2]> {
        (0..=last).map(|at| [axes[at][0].div_ceil(side(at)), stride(at) * side(at)]).collect()
    };
    let (read, written) = (steps(&|at| axes[at][1]), steps(&|at| to_strides[at]));
    let split =
        Split::new(read.iter().map(|axis| axis[0]).product(), parallel::task_count(0, 2 * len));
    let (to, from_pitch, to_pitch) = (Disjoint::new(to), axes[last][1], to_strides[unit]);
    parallel::for_each(split.parts, &|task| {
        let blocks = split.range(task);
        let [mut read, mut written] =
            [&read, &written].map(|axes| Odometer::new(axes, blocks.start));
        vectorized!(simd, |v| for _ in blocks {
            let size =
                [last, unit].map(|at| side(at).min(axes[at][0] - read.digits[at] * side(at)));
            let (from, to) = (from[read.offset..].as_ptr(), to.at(written.offset));
            // SAFETY: the block lies within both tensors, and no other task has it.
            unsafe {
                if run == 1 {
                    transpose_into(v, (from, from_pitch), size, (to, to_pitch));
                } else {
                    transpose_runs(v, (from, from_pitch), size, run, (to, to_pitch));
                }
            }
            read.advance();
            written.advance();
        })
    });
}

/// As [`transpose_into`], for elements of `run` floats.
///
/// # Safety
/// As for that.
#[inline(always)]
unsafe fn transpose_runs<V: Vector>(
    v: V,
    (from, from_pitch): (*const f32, usize),
    [rows, columns]: [usize; 2],
    run: usize,
    (to, to_pitch): (*mut f32, usize),
) {
    outlined!(
        v,
        for column in 0..columns {
            for row in 0..rows {
                let (from, to) = (
                    from.wrapping_add(row * from_pitch + column * run),
                    to.wrapping_add(column * to_pitch + row * run),
                );
                // SAFETY: the lanes are in one element of each matrix.
                each_vector!(v, 0..run, |at, lanes| unsafe {
                    lanes.store(v.pin(lanes.load(from.add(at))), to.add(at))
                });
            }
        }
    )
}
