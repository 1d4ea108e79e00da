use super::broadcast::{Repeated, common_shape};
use super::function::signature;
use super::{Call, Function, operator};
use crate::error::Result;
use crate::graph::{Binary, Op};
use crate::kernels::elementwise;
use crate::kernels::flat::Axes;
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
        fusion::residual::add(call)
    }
}
