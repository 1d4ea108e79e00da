use super::add::join;
use super::broadcast::{Spread, common_shape};
use super::operator;
use crate::error::Result;
use crate::kernels::elementwise::{self, Join, Operands};
use crate::kernels::reduce::image_sums;
use crate::tape::{Described, Detail, Gradient, LaunchCost, Pass, Value};
use crate::{Var, cost};

operator!(Mul, mul, multiply);

fn multiply(a: Var, b: Var) -> Result<Var> {
    let shape = a.blame("multiply", common_shape(&a, &b))?;
    if let [batch, ref pixels @ .., channels] = shape[..] {
        let gate_shape = [&[batch][..], &vec![1; pixels.len()], &[channels]].concat();
        let fits = |gate: &Var| {
            gate.shape().iter().rev().zip(gate_shape.iter().rev()).all(|(size, most)| size <= most)
        };
        if gate_shape != shape && !shape.contains(&0) {
            if a.shape() == shape && fits(&b) {
                return gated(a, b.broadcast_to(&gate_shape)?);
            } else if b.shape() == shape && fits(&a) {
                return gated(b, a.broadcast_to(&gate_shape)?);
            }
        }
    }
    if Spread::is_needed(&a, &b, &shape) {
        return Spread::new(a, b, &shape)?.multiply();
    }
    let (a, b) = (a.reshape(&shape)?, b.reshape(&shape)?);
    let (tape, site, first, second) = (a.tape(), a.site().clone(), a.operand()?, b.operand()?);
    let cost = cost::elementwise(site.len(), 1, 3);
    let product =
        tape.compute(&site, LaunchCost::new("multiply", Pass::Forward, cost), |simd, to| {
            join(simd, first.value.source(), Join::Multiply, second.value.source(), to);
        })?;
    tape.record(site, product, &[first.node, second.node], move |gradient, sweep| {
        for (input, other) in [second.value, first.value].iter().enumerate() {
            sweep.compute(
                input,
                LaunchCost::new("multiply", Pass::Backward, cost),
                |simd, to| {
                    join(simd, gradient.source(&shape), Join::Multiply, other.source(), to);
                },
            )?;
        }
        Ok(())
    })
    .described("multiply", [&a, &b], || Detail::None)
}

/// A factor for each image and channel needs no sweep: it stays pending, both ways.
fn gated(input: Var, factors: Var) -> Result<Var> {
    let (tape, site, operand) = (input.tape(), input.site().clone(), input.operand()?);
    let (gate, gate_node) = factors.plain()?;
    let ungated = match operand.value.gate {
        None => operand.value,
        Some(_) => tape.plain(&site, &operand.value)?.into(),
    };
    let (mut value, len) = (Value { gate: Some(gate.clone()), ..ungated.clone() }, site.len());
    let job = |pass, tensors| LaunchCost::new("multiply", pass, cost::elementwise(len, 1, tensors));
    if tape.fuses() {
        tape.launch(&site, job(Pass::Forward, 0), |_| ())?;
    } else {
        value = tape.sweep(&site, job(Pass::Forward, 2), || value.source())?.into();
    }
    tape.record(site, value, &[operand.node, gate_node], move |gradient, sweep| {
        let (shape, buffer) = (&sweep.site.shape, sweep.plain(gradient)?);
        let plain = Gradient::from(buffer);
        sweep.compute(
            1,
            LaunchCost::new("multiply", Pass::Backward, cost::elementwise(len, 2, 2)),
            |simd, to| {
                image_sums(
                    simd,
                    Operands::joined(plain.source(shape), Join::Multiply, ungated.source()),
                    1.0,
                    to,
                );
            },
        )?;
        if sweep.wants(0) {
            sweep.tape.launch(
                sweep.site,
                LaunchCost::new("multiply", Pass::Backward, cost::elementwise(len, 1, 0)),
                |_| (),
            )?;
        }
        sweep.add(0, Gradient { gate: Some(gate), ..plain })
    })
    .described("multiply", [&input, &factors], || Detail::None)
}

impl Var {
    /// Multiplies each element by `factor`.
    pub fn scale(self, factor: f32) -> Result<Var> {
        self.self_adjoint("scale", Detail::Factor(factor), move |simd, from, to| {
            elementwise::scale(simd, from, factor, to)
        })
    }

    /// An elementwise linear op, whose backward pass is the op itself.
    pub(super) fn self_adjoint(
        self,
        op: &'static str,
        detail: Detail,
        kernel: impl Fn(crate::kernels::Simd, &[f32], &mut [f32]) + 'static,
    ) -> Result<Var> {
        let ((input, node), site) = (self.plain()?, self.site().clone());
        let cost = cost::elementwise(site.len(), 1, 2);
        let output =
            self.tape().compute(&site, LaunchCost::new(op, Pass::Forward, cost), |simd, to| {
                kernel(simd, input.as_slice(), to)
            })?;
        self.tape()
            .record(site, output, &[node], move |gradient, sweep| {
                let gradient = sweep.plain(gradient)?;
                sweep.compute(0, LaunchCost::new(op, Pass::Backward, cost), |simd, to| {
                    kernel(simd, gradient.as_slice(), to)
                })
            })
            .described(op, [&self], || detail)
    }
}
