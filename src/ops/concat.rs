use super::function::signature;
use super::{Call, Function, check_axis};
use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::kernels::columns::{Columns, join};
use crate::{Tensor, Var, cost};

impl Var {
    /// Joins `parts` along the last axis, which is the channels.
    pub fn concat(parts: &[Var]) -> Result<Var> {
        Var::concat_along(
            parts,
            parts.first().map_or(0, |first| first.shape().len().saturating_sub(1)),
        )
    }

    /// Joins `parts` along `axis`.
    pub fn concat_along(parts: &[Var], axis: usize) -> Result<Var> {
        ensure!(!parts.is_empty(), "concat: there is nothing to join");
        Var::apply(Concat(axis), parts)
    }
}

struct Concat(usize);

impl Function for Concat {
    signature!(self, "concat", Op::Concat { axis: self.0 }, |inputs| {
        let (first, axis, mut shape) = (inputs[0], self.0, inputs[0].to_vec());
        check_axis(first, axis)?;
        let place = if axis + 1 == first.len() {
            "their last axis".to_owned()
        } else {
            format!("axis {axis}")
        };
        for other in &inputs[1..] {
            let fits = other.len() == first.len()
                && (0..first.len()).all(|at| at == axis || other[at] == first[at]);
            ensure!(fits, "shapes {first:?} and {other:?} must differ in {place} only");
            shape[axis] += other[axis];
        }
        Ok(shape)
    });

    fn forward(self, call: Call) -> Result<Var> {
        let inputs: Vec<Tensor> = call.inputs.iter().map(Var::plain).collect::<Result<_>>()?;
        let widths: Vec<usize> =
            inputs.iter().map(|it| it.shape()[self.0..].iter().product()).collect();
        let (total, rows) = (widths.iter().sum(), call.shape()[..self.0].iter().product::<usize>());
        let cost = move |width| cost::elementwise(rows * width, 0, 2);
        let output = call.compute(cost(total), |simd, to| {
            let whole = (inputs.iter().zip(&widths)).map(|(input, &pitch)| Columns {
                values: input.as_slice(),
                pitch,
                taken: 0..pitch,
            });
            join(simd, &whole.collect::<Vec<_>>(), to);
        })?;
        call.record(output, move |back| {
            let (gradient, mut start) = (back.output_gradient()?, 0);
            widths.into_iter().enumerate().try_for_each(|(place, width)| {
                let taken = start..start + width;
                start = taken.end;
                back.compute(place, cost(width), |simd, to| {
                    join(simd, &[Columns { values: gradient.as_slice(), pitch: total, taken }], to);
                })
            })
        })
    }
}
