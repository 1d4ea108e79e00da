//! Ops that move or mix elements, each as a list of which input goes to which output.

use std::ops::Range;
use std::sync::Arc;

use mobigrad::ndarray::{Dimension, indices};
use mobigrad::{Result, Var};

use super::{Expr, Values, flat, shaped};

/// The place of an index in row-major order, if it is within `shape`.
fn place_in(shape: &[usize], index: &[usize]) -> Option<usize> {
    shape
        .iter()
        .zip(index)
        .try_fold(0, |place, (&size, &at)| (at < size).then(|| place * size + at))
}

impl Expr<'_> {
    /// `sources` gives the weighted indices that an output index reads. One outside the input is zero.
    fn mixed(
        self,
        name: &str,
        shape: Vec<usize>,
        on_tape: impl Fn(Var) -> Result<Var> + Sync + 'static,
        sources: impl Fn(Vec<usize>) -> Vec<(Vec<usize>, f64)>,
    ) -> Self {
        let (own, mut terms) = (self.shape(), Vec::new());
        for (to, index) in indices(&shape[..]).into_iter().enumerate() {
            let read = sources(index.slice().to_vec()).into_iter();
            terms.extend(
                read.filter_map(|(from, weight)| Some((to, place_in(&own, &from)?, weight))),
            );
        }
        let (terms, name) = (Arc::new(terms), format!("{name} to {shape:?}"));
        let (forward_terms, len) = (terms.clone(), shape.iter().product());
        let forward = move |x: &[&Values]| {
            let (x, mut y) = (flat(x[0]), vec![0.0; len]);
            forward_terms.iter().for_each(|&(to, from, weight)| y[to] += weight * x[from]);
            shaped(&shape, y)
        };
        self.op(
            &name,
            &[],
            move |x, _| on_tape(x),
            forward,
            move |x, dy| {
                let (dy, mut dx) = (flat(dy), vec![0.0; x[0].len()]);
                terms.iter().for_each(|&(to, from, weight)| dx[from] += weight * dy[to]);
                vec![shaped(x[0].shape(), dx)]
            },
        )
    }

    pub fn slice(self, axis: usize, range: Range<usize>) -> Self {
        let (mut shape, start) = (self.shape(), range.start);
        shape[axis] = range.len();
        self.mixed(
            "slice",
            shape,
            move |x| x.slice(axis, range.clone()),
            |mut index| {
                index[axis] += start;
                vec![(index, 1.0)]
            },
        )
    }

    /// Splits `axis` after `first`, and joins the parts the other way round.
    pub fn rotate(self, axis: usize, first: usize) -> Self {
        let size = self.shape()[axis];
        let on_tape = move |x: Var| {
            x.split(axis, [first, size - first]).and_then(|[a, b]| Var::concat_along(&[b, a], axis))
        };
        self.mixed("split", self.shape(), on_tape, |mut index| {
            index[axis] = (index[axis] + first) % size;
            vec![(index, 1.0)]
        })
    }

    pub fn pad(self, zeros: &[[usize; 2]]) -> Self {
        let (given, shape) =
            (zeros.to_vec(), self.shape().iter().zip(zeros).map(|(n, [a, b])| n + a + b).collect());
        self.mixed(
            "pad",
            shape,
            move |x| x.pad(&given),
            |index| {
                vec![(
                    index.iter().zip(zeros).map(|(at, zeros)| at.wrapping_sub(zeros[0])).collect(),
                    1.0,
                )]
            },
        )
    }

    pub fn permute(self, axes: &[usize]) -> Self {
        let (given, own) = (axes.to_vec(), self.shape());
        self.mixed(
            "permute",
            axes.iter().map(|&axis| own[axis]).collect(),
            move |x| x.permute(&given),
            |index| {
                let mut from = index.clone();
                axes.iter().zip(index).for_each(|(&axis, at)| from[axis] = at);
                vec![(from, 1.0)]
            },
        )
    }

    pub fn channel_shuffle(self, groups: usize) -> Self {
        let each = self.channels() / groups;
        self.mixed(
            "shuffle",
            self.shape(),
            move |x| x.channel_shuffle(groups),
            |mut index| {
                let channel = index.last_mut().unwrap();
                *channel = *channel % groups * each + *channel / groups;
                vec![(index, 1.0)]
            },
        )
    }

    pub fn resize(self, is_bilinear: bool, size: [usize; 2]) -> Self {
        let own = self.shape();
        let along = |axis: usize, at: usize| -> Vec<(usize, f64)> {
            let (from, to) = (own[axis + 1], size[axis]);
            if !is_bilinear {
                return vec![(at * from / to, 1.0)];
            }
            let centre =
                ((at as f64 + 0.5) * from as f64 / to as f64 - 0.5).clamp(0.0, (from - 1) as f64);
            (0..from)
                .map(|source| (source, 1.0 - (source as f64 - centre).abs()))
                .filter(|tap| tap.1 > 0.0)
                .collect()
        };
        let on_tape = move |x: Var| {
            if is_bilinear { x.resize_bilinear(size) } else { x.resize_nearest(size) }
        };
        self.mixed("resize", vec![own[0], size[0], size[1], own[3]], on_tape, |index| {
            let (rows, columns) = (along(0, index[1]), along(1, index[2]));
            let pairs = rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column)));
            pairs
                .map(|(row, column)| (vec![index[0], row.0, column.0, index[3]], row.1 * column.1))
                .collect()
        })
    }
}
