use super::reduce::Axes;
use crate::Var;
use crate::error::{Result, ensure};
use crate::geometry::element_count;
use crate::tape::{Described, Detail, Job, Pass};

/// The shape that both broadcast to, by NumPy's rule.
pub(super) fn common_shape(a: &Var, b: &Var) -> Result<Vec<usize>> {
    a.shares_tape_with(b)?;
    let rank = a.shape().len().max(b.shape().len());
    let sizes = padded(a.shape(), rank).into_iter().zip(padded(b.shape(), rank));
    sizes
        .map(|(first, second)| {
            let (a, b) = (a.shape(), b.shape());
            ensure!(
                first == second || first == 1 || second == 1,
                "shapes {a:?} and {b:?} do not broadcast"
            );
            Ok(if first == 1 { second } else { first })
        })
        .collect()
}

fn padded(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - shape.len()], shape].concat()
}

impl Var {
    /// `shape` is one that this value broadcasts to.
    pub(super) fn broadcast_to(self, shape: &[usize]) -> Result<Var> {
        if self.shape() == shape {
            return Ok(self);
        }
        element_count(shape)?;
        let mut current = padded(self.shape(), shape.len());
        let mut var = self.reshape(&current)?;
        for axis in (0..shape.len()).rev() {
            if current[axis] != shape[axis] {
                current[axis] = shape[axis];
                var = var.repeat(Axes::around(&current, axis..axis + 1), &current)?;
            }
        }
        Ok(var)
    }

    fn repeat(self, axes: Axes, shape: &[usize]) -> Result<Var> {
        let ((input, node), site) = (self.plain()?, self.site().with_shape(shape));
        let cost = crate::cost::Cost { flops: 0, ..axes.cost() };
        let output = self.tape().compute(
            &site,
            Job::new("broadcast", Pass::Forward, cost),
            |simd, to| {
                axes.repeat(simd, input.as_slice(), to);
            },
        )?;
        self.tape()
            .record(site, output, &[node], move |gradient, sweep| {
                let gradient = sweep.plain(gradient)?;
                sweep.compute(0, Job::new("broadcast", Pass::Backward, axes.cost()), |simd, to| {
                    axes.sum(simd, gradient.as_slice(), 1.0, to);
                })
            })
            .described("broadcast", [&self], || Detail::None)
    }
}
