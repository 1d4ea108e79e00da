//! NumPy's broadcasting. An op on two operands reads a repeated one in place.

use super::function::signature;
use super::{Call, Function};
use crate::Var;
use crate::cost::{self, Cost};
use crate::error::{Result, ensure};
use crate::geometry::element_count;
use crate::graph::Op;
use crate::kernels::flat::Axes;

/// The shape that both broadcast to.
pub(super) fn common_shape(a: &Var, b: &Var) -> Result<Vec<usize>> {
    a.shares_tape_with(b)?;
    broadcast_shapes(a.shape(), b.shape())
}

pub(super) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let sizes = padded(a, rank).into_iter().zip(padded(b, rank)).map(|(first, second)| {
        ensure!(
            first == second || first == 1 || second == 1,
            "shapes {a:?} and {b:?} do not broadcast"
        );
        Ok(if first == 1 { second } else { first })
    });
    let shape = sizes.collect::<Result<Vec<_>>>()?;
    element_count(&shape).map(|_| shape)
}

fn padded(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - shape.len()], shape].concat()
}

/// Two operands, of which the first has the output's shape.
pub(super) struct Repeated {
    pub operands: [Var; 2],
    /// If the second has not, it is still to be repeated along the middle of these.
    pub axes: Option<Axes>,
    pub is_swapped: bool,
}

impl Repeated {
    /// Both broadcast to `shape`.
    pub fn new(a: Var, b: Var, shape: &[usize]) -> Result<Self> {
        let is_full = |var: &Var| var.shape() == shape || padded(var.shape(), shape.len()) == shape;
        if is_full(&a) && is_full(&b) {
            let operands = [a.reshape(shape)?, b.reshape(shape)?];
            return Ok(Self { operands, axes: None, is_swapped: false });
        }
        let is_swapped = is_full(&b);
        let (full, short) = if is_swapped { (b, a) } else { (a, b) };
        let (given, mut kept) = (padded(short.shape(), shape.len()), shape.to_vec());
        let start = given.iter().zip(shape).take_while(|(given, size)| given == size).count();
        let end = start + given[start..].iter().take_while(|&&size| size == 1).count();
        kept[start..end].fill(1);
        let operands = [full.broadcast_to(shape)?, short.broadcast_to(&kept)?];
        Ok(Self { operands, axes: Some(Axes::around(shape, start..end)), is_swapped })
    }

    /// That of an op with these FLOPs for each output.
    pub fn cost(axes: Axes, flops: usize) -> Cost {
        cost::elementwise(axes.full_len(), flops, 2) + Cost::new(0, axes.short_len())
    }
}

impl Var {
    /// `shape` is one that this value broadcasts to. Only an op that broadcasts may read the result.
    pub(super) fn broadcast_to(self, shape: &[usize]) -> Result<Var> {
        if self.shape() == shape {
            return Ok(self);
        }
        let current = padded(self.shape(), shape.len());
        let mut var = self.reshape(&current)?;
        for axis in (0..shape.len()).rev().filter(|&axis| current[axis] != shape[axis]) {
            var = Var::apply(Repeat { axis, count: shape[axis] }, &[var])?;
        }
        Ok(var)
    }
}

struct Repeat {
    axis: usize,
    count: usize,
}

impl Function for Repeat {
    signature!(self, "broadcast", Op::Broadcast, |inputs| {
        Ok([&inputs[0][..self.axis], &[self.count], &inputs[0][self.axis + 1..]].concat())
    });

    fn forward(self, call: Call) -> Result<Var> {
        let (input, axes) = (call.input(0)?, Axes::around(call.shape(), self.axis..self.axis + 1));
        let output = call.compute(Cost { flops: 0, ..axes.cost() }, |simd, to| {
            axes.repeat(simd, input.as_slice(), 1.0, to);
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.compute(0, axes.cost(), |simd, to| axes.sum(simd, gradient.as_slice(), 1.0, to))
        })
    }
}
