//! A tensor seen through a frame that may reach past its edges, where it reads zeros. That is a slice
//! or a padding, and the gradient of either.

use super::picks::pick;
use super::{Odometer, strides};
use crate::kernels::columns::{self, Columns};
use crate::kernels::parallel;
use crate::kernels::simd::{LINE, Simd, Vector, map_rows, update_rows, vectorized};

/// From this many floats on, the system's copy is the fastest.
const LONG_ROW: usize = 64 * LINE;

#[derive(Clone, Copy)]
struct Axis {
    from: usize,
    to: usize,
    /// The input position of output 0.
    start: isize,
}

impl Axis {
    #[inline(always)]
    fn source(self, at: usize) -> Option<usize> {
        at.checked_add_signed(self.start).filter(|&source| source < self.from)
    }
}

#[derive(Clone)]
pub(crate) struct Frame(Vec<Axis>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writing {
    Replace,
    Add,
}

impl Frame {
    /// From a tensor of one shape to one of another, whose first element lies at `starts`.
    pub fn new(from: &[usize], to: &[usize], starts: &[isize]) -> Self {
        let mut axes = vec![Axis { from: 1, to: 1, start: 0 }];
        for ((&from, &to), &start) in from.iter().zip(to).zip(starts) {
            match axes.last_mut() {
                // An axis that is taken whole joins the one before it.
                Some(last) if (from, start) == (to, 0) => {
                    *last = Axis {
                        from: last.from * from,
                        to: last.to * to,
                        start: last.start * from as isize,
                    };
                }
                _ => axes.push(Axis { from, to, start }),
            }
        }
        Self(axes)
    }

    /// The frame that takes the output back to the input's shape.
    pub fn inverse(&self) -> Self {
        let turn = |&Axis { from, to, start }: &Axis| Axis { from: to, to: from, start: -start };
        Self(self.0.iter().map(turn).collect())
    }

    pub fn copy(&self, simd: Simd, from: &[f32], writing: Writing, to: &mut [f32]) {
        let (&row, outer) = self.0.split_last().expect("at least one axis");
        if from.is_empty() || to.is_empty() {
            return if writing == Writing::Replace {
                to.fill(0.0)
            };
        }
        let only_rows_change = matches!(outer, [all] if (all.from, all.start) == (all.to, 0));
        let is_narrow = row.from.min(row.to) < LINE && row.to <= 8 * LINE;
        if only_rows_change && is_narrow && from.len() >= 64 * row.from {
            return pick(
                simd,
                from,
                &Vec::from_iter((0..row.to).map(|at| row.source(at))),
                writing,
                to,
            );
        }
        let taken = row.source(0).zip(row.source(row.to - 1)).filter(|_| only_rows_change);
        if let Some((first, last)) =
            taken.filter(|_| writing == Writing::Replace && row.to < LONG_ROW)
        {
            return columns::join(
                simd,
                &[Columns { values: from, pitch: row.from, taken: first..last + 1 }],
                to,
            );
        }
        let from_strides = strides(&self.0.iter().map(|axis| axis.from).collect::<Vec<_>>());
        let positions: Vec<_> = outer.iter().map(|axis| [axis.to, 0]).collect();
        let (grain, tasks) =
            (if outer.is_empty() { LINE } else { row.to }, parallel::task_count(0, 2 * to.len()));
        parallel::for_each_part(to, grain, tasks, |range, to| {
            // A single row is shared among the tasks.
            let (first, len) = (range.start % row.to, row.to.min(to.len()));
            let start = row.start + first as isize;
            let [begin, end] =
                [0, row.from as isize].map(|edge| (edge - start).clamp(0, len as isize) as usize);
            let column = (start + begin as isize).clamp(0, row.from as isize) as usize;
            let mut position = Odometer::new(&positions, range.start / row.to);
            vectorized!(simd, |v| for to in to.chunks_exact_mut(len) {
                let mut offset = Some(column);
                for ((axis, &at), stride) in outer.iter().zip(&position.digits).zip(&from_strides) {
                    offset = offset.zip(axis.source(at)).map(|(offset, at)| offset + at * stride);
                }
                let from = offset.map_or(&[][..], |offset| &from[offset..][..end - begin]);
                write_row(v, from, begin, writing, to);
                position.advance();
            })
        });
    }
}

/// Writes `from` at `begin`, and zeros round it.
#[inline(always)]
fn write_row<V: Vector>(v: V, from: &[f32], begin: usize, writing: Writing, to: &mut [f32]) {
    let (before, rest) = to.split_at_mut(begin);
    let (middle, after) = rest.split_at_mut(from.len());
    if writing == Writing::Add {
        return update_rows(
            v,
            [from],
            [middle],
            #[inline(always)]
            |[x], [sum]| [sum + x],
        );
    }
    if from.len() >= LONG_ROW {
        before.fill(0.0);
        middle.copy_from_slice(from);
        return after.fill(0.0);
    }
    // Unpinned, these loops become calls, which cost more than a short row.
    map_rows(
        v,
        [],
        before,
        #[inline(always)]
        |[]| v.pin(v.zero()),
    );
    map_rows(
        v,
        [from],
        middle,
        #[inline(always)]
        |[x]| v.pin(x),
    );
    map_rows(
        v,
        [],
        after,
        #[inline(always)]
        |[]| v.pin(v.zero()),
    );
}
