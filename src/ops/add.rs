use super::broadcast::{Repeated, common_shape};
use super::function::signature;
use super::{Call, Function, operator};
use crate::error::Result;
use crate::graph::{Binary, Op};
use crate::kernels::Simd;
use crate::kernels::elementwise::{self, Join, Operands};
use crate::kernels::flat::Axes;
use crate::kernels::fusion::{Sink, Source};
use crate::{Var, cost, fusion};

operator!(Add, add, add);
operator!(Sub, sub, subtract);

fn subtract(a: Var, b: Var) -> Result<Var> {
    if a.shape() == b.shape() { Var::apply(Subtract, &[a, b]) } else { add(a, b.scale(-1.0)?) }
}

fn add(a: Var, b: Var) -> Result<Var> {
    let shape = a.blame("add", common_shape(&a, &b))?;
    let Repeated { operands, axes, .. } = Repeated::new(a, b, &shape)?;
    Var::apply(Add(axes), &operands)
}

struct Subtract;

impl Function for Subtract {
    signature!(self, "subtract", Op::Binary(Binary::Subtract), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        let (a, b) = (call.input(0)?, call.input(1)?);
        let len = a.len();
        let difference = call.compute(cost::elementwise(len, 1, 3), |simd, to| {
            elementwise::map(simd, to, [a.as_slice(), b.as_slice()], |[a, b]| a - b);
        })?;
        call.record(difference, move |back| {
            let gradient = back.output_gradient()?;
            back.compute(1, cost::elementwise(len, 1, 2), |simd, to| {
                elementwise::scale(simd, gradient.as_slice(), -1.0, to);
            })?;
            back.pass_on(0, gradient)
        })
    }
}

/// With axes, the second input is repeated along the middle one.
struct Add(Option<Axes>);

impl Function for Add {
    signature!(self, "add", Op::Binary(Binary::Add), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        if let Some(axes) = self.0 {
            let (a, b) = (call.input(0)?, call.input(1)?);
            let sum = call.compute(Repeated::cost(axes, 1), |simd, to| {
                axes.add(simd, a.as_slice(), b.as_slice(), to);
            })?;
            return call.record(sum, move |back| {
                let gradient = back.output_gradient()?;
                back.compute(1, axes.cost(), |simd, to| {
                    axes.sum(simd, gradient.as_slice(), 1.0, to)
                })?;
                back.pass_on(0, gradient)
            });
        }
        if let Some(sum) = fusion::conv::add_residual(&call)? {
            return Ok(sum);
        }
        let (a, b) = (call.inputs[0].lazy()?, call.inputs[1].lazy()?);
        let sum = call.compute(cost::elementwise(call.site.len(), 1, 3), |simd, to| {
            join(simd, a.source(), Join::Add, b.source(), to)
        })?;
        call.record(sum, |back| {
            let gradient = back.lazy_gradient();
            back.add(0, gradient.clone())?;
            back.add(1, gradient)
        })
    }
}

/// Plain operands are taken as flat, so that few channels do not leave lanes idle.
pub(super) fn join(simd: Simd, a: Source, join: Join, b: Source, to: &mut [f32]) {
    match (a.as_plain(), join, b.as_plain()) {
        (Some(a), Join::Add, Some(b)) => elementwise::map(simd, to, [a, b], |[a, b]| a + b),
        (Some(a), Join::Multiply, Some(b)) => elementwise::map(simd, to, [a, b], |[a, b]| a * b),
        _ => drop(elementwise::transfer(
            simd,
            Operands::joined(a, join, b),
            Sink::new(to, a.channels()),
        )),
    }
}
