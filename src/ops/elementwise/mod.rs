//! The ops that are a formula of one or two elements. Each has a file, and these two traits do the
//! rest.

mod abs;
mod clamp;
mod divide;
mod exp;
mod extremes;
mod gelu;
mod leaky_relu;
mod log;
mod scale;
mod sqrt;
mod tanh;

use super::broadcast::{Repeated, common_shape};
use super::function::signature;
use super::{Call, Function};
use crate::error::Result;
use crate::graph::{Binary, Op, Unary};
use crate::kernels::flat::Axes;
use crate::kernels::formulas::{self, BinaryFormula, Kept, OutputGradient, UnaryFormula};
use crate::kernels::{Floats, Simd, Vector};
use crate::{Pass, Tensor, Var, cost};

trait UnaryOp: UnaryFormula {
    const NAME: &str;
    /// For each element, forward and backward.
    const FLOPS: [usize; 2];

    fn node(self) -> Unary;

    fn on(self, input: Var) -> Result<Var> {
        Var::apply(Map(self), &[input])
    }
}

struct Map<F>(F);

impl<F: UnaryOp> Function for Map<F> {
    signature!(self, F::NAME, Op::Unary(self.0.node()), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(formula), input, len) = (self, call.input(0)?, call.site.len());
        let output = call.compute(cost::elementwise(len, F::FLOPS[0], 2), |simd, to| {
            formulas::unary(simd, formula, input.as_slice(), to);
        })?;
        let kept = if F::KEEPS == Kept::Input { input } else { output.clone() };
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.compute(0, cost::elementwise(len, F::FLOPS[1], 3), |simd, to| {
                formulas::unary_gradient(simd, formula, kept.as_slice(), gradient.as_slice(), to);
            })
        })
    }
}

trait BinaryOp: BinaryFormula {
    const NAME: &str;
    /// For each output, forward and for one gradient.
    const FLOPS: [usize; 2];
    const NODE: Binary;

    /// The operands broadcast.
    fn on(self, a: Var, b: Var) -> Result<Var> {
        let shape = a.blame(Self::NAME, common_shape(&a, &b))?;
        let Repeated { mut operands, axes, is_swapped } = Repeated::new(a, b, &shape)?;
        operands.rotate_left(is_swapped.into());
        Var::apply(Zip { formula: self, axes, is_swapped }, &operands)
    }
}

/// With axes, one input is repeated along the middle one: the second, or if swapped the first.
struct Zip<F> {
    formula: F,
    axes: Option<Axes>,
    is_swapped: bool,
}

impl<F: BinaryOp> Function for Zip<F> {
    signature!(self, F::NAME, Op::Binary(F::NODE), |inputs| Ok(inputs
        [usize::from(self.is_swapped)]
    .to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        let Self { formula, axes, is_swapped } = self;
        match axes {
            Some(axes) => zip_repeated(call, Ordered { formula, is_swapped }, axes, F::FLOPS),
            None => zip_each(call, formula, F::FLOPS),
        }
    }
}

fn zip_each(call: Call, formula: impl BinaryFormula, flops: [usize; 2]) -> Result<Var> {
    let (pair, len) = ([call.input(0)?, call.input(1)?], call.site.len());
    let output = call.compute(cost::elementwise(len, flops[0], 3), |simd, to| {
        formulas::binary(simd, formula, slices(&pair), to);
    })?;
    call.record(output, move |back| {
        let (gradient, cost) = (back.output_gradient()?, cost::elementwise(len, flops[1], 4));
        back.pair_gradients(formula, &pair, cost, || OutputGradient::Each(gradient.as_slice()))
    })
}

fn zip_repeated<F: BinaryFormula>(
    call: Call,
    formula: Ordered<F>,
    axes: Axes,
    flops: [usize; 2],
) -> Result<Var> {
    let [full, short] = if formula.is_swapped { [1, 0] } else { [0, 1] };
    let pair = [call.input(full)?, call.input(short)?];
    let output = call.compute(Repeated::cost(axes, flops[0]), |simd, to| {
        axes.combine(simd, formula, slices(&pair), to);
    })?;
    call.record(output, move |back| {
        let (gradient, mut own) = (back.output_gradient()?, back.alloc(full)?);
        let mut sums = back.alloc(short)?.map_or_else(|| back.tape.alloc(pair[1].shape()), Ok)?;
        let cost = cost::elementwise(axes.full_len(), 2 * flops[1], 2 + usize::from(own.is_some()));
        back.tape.launch(back.site, back.cost(Pass::Backward, cost), |simd| {
            let (own, sums) = (own.as_mut().map(Tensor::as_mut_slice), sums.as_mut_slice());
            axes.combine_backward(simd, formula, slices(&pair), gradient.as_slice(), own, sums);
        })?;
        own.map(|own| back.add(full, own)).transpose()?;
        back.add(short, sums)
    })
}

pub(super) fn slices(pair: &[Tensor; 2]) -> [&[f32]; 2] {
    pair.each_ref().map(Tensor::as_slice)
}

impl super::Backward<'_> {
    /// Gives the two inputs of `formula` their gradients.
    pub(super) fn pair_gradients<'a>(
        &mut self,
        formula: impl BinaryFormula,
        pair: &[Tensor; 2],
        cost: cost::Cost,
        gradient: impl Fn() -> OutputGradient<'a>,
    ) -> Result<()> {
        self.compute(0, cost, |simd, to| {
            formulas::binary_gradient::<0>(simd, formula, slices(pair), gradient(), to)
        })?;
        self.compute(1, cost, |simd, to| {
            formulas::binary_gradient::<1>(simd, formula, slices(pair), gradient(), to)
        })
    }
}

/// A formula that may take its operands the other way round.
#[derive(Clone, Copy)]
struct Ordered<F> {
    formula: F,
    is_swapped: bool,
}

impl<F: BinaryFormula> BinaryFormula for Ordered<F> {
    #[inline(always)]
    fn value<V: Vector>(self, a: Floats<V>, b: Floats<V>) -> Floats<V> {
        if self.is_swapped { self.formula.value(b, a) } else { self.formula.value(a, b) }
    }

    #[inline(always)]
    fn gradients<V: Vector>(
        self,
        a: Floats<V>,
        b: Floats<V>,
        gradient: Floats<V>,
    ) -> [Floats<V>; 2] {
        if !self.is_swapped {
            return self.formula.gradients(a, b, gradient);
        }
        let [for_b, for_a] = self.formula.gradients(b, a, gradient);
        [for_a, for_b]
    }
}

/// An element-wise linear op, whose backward pass is the op itself.
pub(super) fn self_adjoint(
    call: Call,
    kernel: impl Fn(Simd, &[f32], &mut [f32]) + 'static,
) -> Result<Var> {
    let (input, cost) = (call.input(0)?, cost::elementwise(call.site.len(), 1, 2));
    let output = call.compute(cost, |simd, to| kernel(simd, input.as_slice(), to))?;
    call.record(output, move |back| {
        let gradient = back.output_gradient()?;
        back.compute(0, cost, |simd, to| kernel(simd, gradient.as_slice(), to))
    })
}
