//! A factor for each image and channel, such as squeeze-and-excite's, stays pending both ways.

use super::value::write_out;
use super::{Gradient, Value};
use crate::error::Result;
use crate::kernels::elementwise::{Join, Operands};
use crate::kernels::reduce::image_sums;
use crate::tape::{Call, Lazy, Pass};
use crate::{Var, cost};

/// The shape of a gate on a tensor of `shape`, if `factors` broadcast to one.
pub(crate) fn shape_for(shape: &[usize], factors: &[usize]) -> Option<Vec<usize>> {
    let &[batch, ref pixels @ .., channels] = shape else { return None };
    let gate = [&[batch][..], &vec![1; pixels.len()], &[channels]].concat();
    let fits = factors.iter().rev().zip(gate.iter().rev()).all(|(size, most)| size <= most);
    (fits && gate != shape && !shape.contains(&0)).then_some(gate)
}

/// The first input times the second, which has the shape of a gate.
pub(crate) fn multiply(call: Call) -> Result<Var> {
    let (tape, site, input, gate) =
        (call.tape(), &call.site, call.inputs[0].lazy()?, call.input(1)?);
    let ungated = if input.gate.is_some() { input.settled(tape, site)?.into() } else { input };
    let (mut value, len) = (Value { gate: Some(gate.clone()), ..ungated.clone() }, site.len());
    if tape.fuses() {
        tape.count(site, call.cost(cost::elementwise(len, 1, 0)))?;
    } else {
        let cost = call.cost(cost::elementwise(len, 1, 2)).sparing(value.saved());
        value = write_out(tape, (site, value.precision()), cost, || value.source())?.into();
    }
    call.record_lazy(value.into(), None, move |back| {
        let site = back.site;
        let plain = Gradient::from(back.lazy_gradient().settled(back.tape, site)?);
        let mut cost = cost::elementwise(len, 2, 2);
        cost.bytes -= (plain.saved() + ungated.saved()) as u64;
        back.compute(1, cost, |simd, to| {
            let products = Operands::joined(plain.source(site), Join::Multiply, ungated.source());
            image_sums(simd, products, 1.0, to);
        })?;
        if back.wants_gradient(0) {
            back.tape.count(site, back.cost(Pass::Backward, cost::elementwise(len, 1, 0)))?;
        }
        back.add(0, Gradient { gate: Some(gate), ..plain })
    })
}
