//! NumPy's broadcasting. A sum or a product reads a repeated operand in place.

use crate::error::{Result, ensure};
use crate::geometry::element_count;
use crate::kernels::Simd;
use crate::kernels::flat::Axes;
use crate::tape::{Backward, Described, Detail, LaunchCost, Pass};
use crate::{Tensor, Var, cost};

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

/// Two operands, of which the second still has to be repeated along the middle of the axes.
pub(super) struct Spread {
    full: Var,
    short: Var,
    axes: Axes,
}

impl Spread {
    /// Whether either has to be repeated to get `shape`, which both broadcast to.
    pub fn is_needed(a: &Var, b: &Var, shape: &[usize]) -> bool {
        [a, b].iter().any(|var| var.shape() != shape && padded(var.shape(), shape.len()) != shape)
    }

    /// The order of `a` and `b` is not kept.
    pub fn new(a: Var, b: Var, shape: &[usize]) -> Result<Self> {
        element_count(shape)?;
        let (full, short) = if padded(b.shape(), shape.len()) == shape { (b, a) } else { (a, b) };
        let (given, mut kept) = (padded(short.shape(), shape.len()), shape.to_vec());
        let start = given.iter().zip(shape).take_while(|(given, size)| given == size).count();
        let end = start + given[start..].iter().take_while(|&&size| size == 1).count();
        kept[start..end].fill(1);
        let (full, short) = (full.broadcast_to(shape)?, short.broadcast_to(&kept)?);
        Ok(Self { full, short, axes: Axes::around(shape, start..end) })
    }

    pub fn add(self) -> Result<Var> {
        let axes = self.axes;
        self.join("add", Axes::add, |_| {
            move |gradient, sweep: &mut Backward| {
                sum_back(axes, 1, &gradient, sweep)?;
                sweep.add(0, gradient.into())
            }
        })
    }

    pub fn multiply(self) -> Result<Var> {
        let axes = self.axes;
        let job = move |flops| {
            LaunchCost::new(
                "multiply",
                Pass::Backward,
                cost::elementwise(axes.full_len(), flops, 2),
            )
        };
        self.join("multiply", Axes::multiply, |[full, short]| {
            move |gradient: Tensor, sweep: &mut Backward| {
                sweep.compute(1, job(2), |simd, to| {
                    axes.sum_products(simd, [gradient.as_slice(), full.as_slice()], 1.0, to);
                })?;
                sweep.compute(0, job(1), |simd, to| {
                    axes.multiply(simd, gradient.as_slice(), short.as_slice(), to);
                })
            }
        })
    }

    /// `backward` makes the backward rule, which keeps what it needs of the two operands.
    fn join<Rule: FnOnce(Tensor, &mut Backward) -> Result<()> + 'static>(
        self,
        op: &'static str,
        forward: fn(Axes, Simd, &[f32], &[f32], &mut [f32]),
        backward: impl FnOnce([Tensor; 2]) -> Rule,
    ) -> Result<Var> {
        let Self { full, short, axes } = self;
        let (tape, site) = (full.tape(), full.site().clone());
        let ((a, a_node), (b, b_node)) = (full.plain()?, short.plain()?);
        let job =
            LaunchCost::new(op, Pass::Forward, cost::elementwise(site.len(), 1, 2)).moving(b.len());
        let output = tape
            .compute(&site, job, |simd, to| forward(axes, simd, a.as_slice(), b.as_slice(), to))?;
        let rule = backward([a, b]);
        tape.record(site, output, &[a_node, b_node], |gradient, sweep| {
            rule(sweep.plain(gradient)?, sweep)
        })
        .described(op, [&full, &short], || Detail::None)
    }
}

/// Gives `input`, which was repeated, the sums of `gradient`.
fn sum_back(axes: Axes, input: usize, gradient: &Tensor, sweep: &mut Backward) -> Result<()> {
    sweep.compute(input, LaunchCost::new("broadcast", Pass::Backward, axes.cost()), |simd, to| {
        axes.sum(simd, gradient.as_slice(), 1.0, to);
    })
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
        let cost = cost::Cost { flops: 0, ..axes.cost() };
        let output = self.tape().compute(
            &site,
            LaunchCost::new("broadcast", Pass::Forward, cost),
            |simd, to| {
                axes.repeat(simd, input.as_slice(), 1.0, to);
            },
        )?;
        self.tape()
            .record(site, output, &[node], move |gradient, sweep| {
                sum_back(axes, 0, &sweep.plain(gradient)?, sweep)
            })
            .described("broadcast", [&self], || Detail::None)
    }
}
