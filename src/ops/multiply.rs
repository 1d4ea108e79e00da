use super::broadcast::{Repeated, common_shape};
use super::function::signature;
use super::{Call, Function, operator};
use crate::error::Result;
use crate::fusion::gate;
use crate::graph::{Binary, Op};
use crate::kernels::elementwise::{Join, join};
use crate::kernels::flat::Axes;
use crate::{Var, cost};

operator!(Mul, mul, multiply);

fn multiply(a: Var, b: Var) -> Result<Var> {
    let shape = a.blame("multiply", common_shape(&a, &b))?;
    let (a, b) = if a.shape() != shape && b.shape() == shape { (b, a) } else { (a, b) };
    if let Some(gate) = gate::shape_for(&shape, b.shape()).filter(|_| a.shape() == shape) {
        return Var::apply(Multiply::Gate, &[a, b.broadcast_to(&gate)?]);
    }
    let Repeated { operands, axes, .. } = Repeated::new(a, b, &shape)?;
    Var::apply(axes.map_or(Multiply::Each, Multiply::Repeated), &operands)
}

/// How the second input goes with the first.
enum Multiply {
    Each,
    /// Along the middle axis.
    Repeated(Axes),
    Gate,
}

impl Function for Multiply {
    signature!(self, "multiply", Op::Binary(Binary::Multiply), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        match self {
            Self::Each => each(call),
            Self::Repeated(axes) => repeated(call, axes),
            Self::Gate => gate::multiply(call),
        }
    }
}

fn each(call: Call) -> Result<Var> {
    let (a, b) = (call.inputs[0].lazy()?, call.inputs[1].lazy()?);
    let cost = cost::elementwise(call.site.len(), 1, 3);
    let product = call
        .compute(cost, |simd, to| join(simd, a.source(), Join::Multiply, b.source(), to.into()))?;
    call.record(product, move |back| {
        let (site, gradient) = (back.site, back.lazy_gradient());
        [b, a].iter().enumerate().try_for_each(|(place, other)| {
            back.compute(place, cost, |simd, to| {
                join(simd, gradient.source(site), Join::Multiply, other.source(), to.into());
            })
        })
    })
}

fn repeated(call: Call, axes: Axes) -> Result<Var> {
    let (full, short) = (call.input(0)?, call.input(1)?);
    let product = call.compute(Repeated::cost(axes, 1), |simd, to| {
        axes.multiply(simd, full.as_slice(), short.as_slice(), to);
    })?;
    call.record(product, move |back| {
        let (gradient, len) = (back.output_gradient()?, axes.full_len());
        back.compute(1, cost::elementwise(len, 2, 2), |simd, to| {
            axes.sum_products(simd, [gradient.as_slice(), full.as_slice()], 1.0, to);
        })?;
        back.compute(0, cost::elementwise(len, 1, 2), |simd, to| {
            axes.multiply(simd, gradient.as_slice(), short.as_slice(), to);
        })
    })
}
