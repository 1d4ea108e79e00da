//! A user's own op, and the public gradient checker.

use mobigrad::cost::{self, Cost};
use mobigrad::kernels::Simd;
use mobigrad::ndarray::{ArrayViewD, ArrayViewMutD, arr1, azip};
use mobigrad::nn::*;
use mobigrad::ops::{Call, Function, GradientCheck, Op};
use mobigrad::{Error, Pass, Result, Runtime, Tensor, Var};

use crate::network::{images, initialized, values};
use crate::trial::assert_refused;

/// `a * b * b`, with the gradient of `b` multiplied by the given number.
struct TimesSquare(f32);

impl Op for TimesSquare {
    fn name(&self) -> &'static str {
        "times_square"
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        match inputs {
            [a, b] if a == b => Ok(a.to_vec()),
            _ => Err(Error::Invalid("the shapes differ".into())),
        }
    }

    fn forward(&self, inputs: &[ArrayViewD<f32>], output: ArrayViewMutD<f32>) {
        azip!((y in output, a in &inputs[0], b in &inputs[1]) *y += a * b * b);
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[ArrayViewD<f32>],
        output_grad: ArrayViewD<f32>,
        input_grad: ArrayViewMutD<f32>,
    ) {
        azip!((dx in input_grad, a in &inputs[0], b in &inputs[1], dy in output_grad) {
            *dx += dy * [b * b, 2.0 * a * b * self.0][index];
        });
    }

    fn cost(&self, pass: Pass, inputs: &[&[usize]]) -> Cost {
        cost::elementwise(inputs[0].iter().product(), if pass == Pass::Forward { 2 } else { 3 }, 3)
    }
}

#[test]
fn the_checker_passes_a_right_gradient_and_names_a_wrong_one() -> Result<()> {
    let inputs = [0, 1].map(|seed| Tensor::from(images([2, 3, 3, 5], seed)));
    let check = |fault| GradientCheck::new().inputs(&inputs, |x| Var::apply(TimesSquare(fault), x));
    for fault in [1.05, 0.0, -1.0, f32::NAN] {
        assert_refused(check(fault), &["input 1", "finite differences"]);
    }
    assert_refused(
        GradientCheck::new().inputs(&inputs, |x| &x[0] * x[1].clone().detach()?),
        &["input 1"],
    );
    check(1.0)
}

#[test]
fn a_custom_op_sees_plain_values_between_fused_layers() -> Result<()> {
    let block = || InvertedResidual::new(5, 9, 5).activation(Activation::Silu).residual(false);
    let blocks = initialized(&Runtime::new(0), [block(), block()])?;
    let learned = Vec::from_iter(blocks.parameters().into_iter().filter(|each| each.is_learned()));
    let before = values(&learned);
    for simd in Simd::available() {
        let check =
            GradientCheck { simd: Some(simd), step: 3e-3, samples: 8, ..Default::default() };
        check.parameters(&learned, |tape| {
            let x = blocks[0].forward(tape.input(images([3, 4, 5, 5], 0)))?.sigmoid()?;
            blocks[1].forward(Var::apply(TimesSquare(1.0), &[x.clone().dropout(0.3)?, x])?)
        })?;
    }
    assert_eq!(values(&learned), before);
    Ok(())
}

#[test]
fn a_custom_op_is_counted_and_named() -> Result<()> {
    let runtime = Runtime::new(0);
    let tape = runtime.train();
    let (a, b) = (tape.input(arr1(&[2.0, 3.0])), tape.variable(arr1(&[5.0, 7.0]))?);
    let mismatched = Var::apply(TimesSquare(1.0), &[a.clone(), tape.placeholder(&[3])?]);
    assert_refused(mismatched, &["times_square: the shapes differ"]);
    let loss = Var::apply(TimesSquare(1.0), &[a.clone(), b.clone()])?.sum()?;
    let gradients = loss.backward()?;
    assert_eq!(loss.item()?, 197.0);
    assert_eq!(gradients.of(&b).unwrap().as_slice(), [20.0, 42.0]);
    assert!(gradients.of(&a).is_none());
    let ledger = runtime.take_ledger();
    let own = ledger.members().filter(|member| member.op == "times_square");
    assert_eq!(Vec::from_iter(own.map(|member| member.flops)), [4, 6]);
    Ok(())
}

/// `exp(x)`, which keeps its output. It gives its gradient this many times.
struct KeptExp(usize);

impl Function for KeptExp {
    fn name(&self) -> &'static str {
        "kept_exp"
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(inputs[0].to_vec())
    }

    fn forward(self, call: Call) -> Result<Var> {
        let x = call.input(0)?;
        let cost = cost::elementwise(x.len(), 1, 2);
        let y = call
            .compute(cost, |_, y| y.iter_mut().zip(x.as_slice()).for_each(|(y, x)| *y = x.exp()))?;
        call.record(y.clone(), move |back| {
            let dy = back.output_gradient()?;
            (0..self.0).try_for_each(|_| {
                back.compute(
                    0,
                    cost,
                    |_, dx| azip!((dx in dx, y in y.as_slice(), dy in dy.as_slice()) *dx = y * dy),
                )
            })
        })
    }
}

#[test]
fn a_function_keeps_state_and_runs_without_values_too() -> Result<()> {
    let inputs = [Tensor::from(images([2, 3, 3, 5], 0))];
    GradientCheck::new().inputs(&inputs, |x| Var::apply(KeptExp(1), x))?;
    assert_refused(
        GradientCheck::new().inputs(&inputs, |x| Var::apply(KeptExp(2), x)),
        &["kept_exp", "two gradients"],
    );
    let (runtime, layer) = (Runtime::shapes_only(), Linear::new(3, 4));
    Var::apply(KeptExp(1), &[layer.forward(runtime.train().placeholder(&[5, 3])?)?])?
        .sum()?
        .backward()?;
    assert_eq!(
        runtime
            .take_ledger()
            .members()
            .filter(|it| it.op == "kept_exp")
            .map(|it| it.flops)
            .sum::<u64>(),
        40
    );
    Ok(())
}
