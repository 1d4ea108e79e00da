use super::broadcast::{Spread, common_shape};
use super::operator;
use super::unit::FusedConv;
use crate::error::Result;
use crate::kernels::Simd;
use crate::kernels::elementwise::{self, Join, Operands};
use crate::kernels::fusion::{Sink, Source};
use crate::tape::{Described, Detail, LaunchCost, Pass};
use crate::{Var, cost};

operator!(Add, add, add);
operator!(Sub, sub, subtract);

fn subtract(a: Var, b: Var) -> Result<Var> {
    if a.shape() != b.shape() {
        return add(a, b.scale(-1.0)?);
    }
    a.blame("subtract", a.shares_tape_with(&b))?;
    let (tape, site, (first, a_node), (second, b_node)) =
        (a.tape(), a.site().clone(), a.plain()?, b.plain()?);
    let len = site.len();
    let job =
        move |pass, tensors| LaunchCost::new("subtract", pass, cost::elementwise(len, 1, tensors));
    let difference = tape.compute(&site, job(Pass::Forward, 3), |simd, to| {
        elementwise::map(simd, to, [first.as_slice(), second.as_slice()], |[a, b]| a - b);
    })?;
    tape.record(site, difference, &[a_node, b_node], move |gradient, sweep| {
        let gradient = sweep.plain(gradient)?;
        sweep.compute(1, job(Pass::Backward, 2), |simd, to| {
            elementwise::scale(simd, gradient.as_slice(), -1.0, to);
        })?;
        sweep.add(0, gradient.into())
    })
    .described("subtract", [&a, &b], || Detail::None)
}

fn add(a: Var, b: Var) -> Result<Var> {
    let shape = a.blame("add", common_shape(&a, &b))?;
    if Spread::is_needed(&a, &b, &shape) {
        return Spread::new(a, b, &shape)?.add();
    }
    let (a, b) = (a.reshape(&shape)?, b.reshape(&shape)?);
    for (branch, residual) in [(&a, &b), (&b, &a)] {
        let accepts =
            |unit: &FusedConv| unit.folds() && unit.ends_linear() && residual.is_constant();
        if let Some(mut unit) = branch.take_deferred(accepts) {
            unit.residual = Some(residual.operand()?);
            return branch.tape().defer(branch.site().clone(), unit).described(
                "add",
                [&a, &b],
                || Detail::None,
            );
        }
    }
    let (tape, site, first, second) = (a.tape(), a.site().clone(), a.operand()?, b.operand()?);
    let job = LaunchCost::new("add", Pass::Forward, cost::elementwise(site.len(), 1, 3));
    let sum = tape.compute(&site, job, |simd, to| {
        join(simd, first.value.source(), Join::Add, second.value.source(), to)
    })?;
    tape.record(site, sum, &[first.node, second.node], |gradient, sweep| {
        sweep.add(0, gradient.clone())?;
        sweep.add(1, gradient)
    })
    .described("add", [&a, &b], || Detail::None)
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
