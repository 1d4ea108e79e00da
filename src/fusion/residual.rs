//! The sum of two tensors of one shape, which reads their pending work and keeps their precision.

use super::value::fill;
use super::{Value, conv};
use crate::error::Result;
use crate::kernels::elementwise::{Join, join};
use crate::tape::Call;
use crate::{Precision, Var, cost};

pub(crate) fn add(call: Call) -> Result<Var> {
    if let Some(sum) = conv::add_residual(&call)? {
        return Ok(sum);
    }
    let (a, b, site) = (call.inputs[0].lazy()?, call.inputs[1].lazy()?, &call.site);
    let precision = match [a.buffer.precision(), b.buffer.precision()] {
        [Precision::F32, other] | [other, _] => other,
    };
    let cost = call.cost(cost::elementwise(site.len(), 1, 3)).sparing(a.saved() + b.saved());
    let sum = fill(call.tape(), (site, precision), cost, |simd, to| {
        join(simd, a.source(), Join::Add, b.source(), to)
    })?;
    call.record_lazy(Value::from(sum).into(), None, |back| {
        let gradient = back.lazy_gradient();
        back.add(0, gradient.clone())?;
        back.add(1, gradient)
    })
}
