use ndarray::{ArrayViewD, ArrayViewMutD};

use super::function::NO_EXPORT;
use super::{Call, Function};
use crate::cost::Cost;
use crate::error::{Result, invalid};
use crate::{Pass, Tensor, Var};

/// The short way to write a [`Function`]: on plain arrays, with the inputs as its saved state. Run it
/// with [`Var::apply`].
///
/// ```
/// use mobigrad::ndarray::{ArrayViewD, ArrayViewMutD, arr1, azip};
/// use mobigrad::ops::{GradientCheck, Op};
/// use mobigrad::{Pass, Result, Var, cost};
///
/// struct Square;
///
/// impl Op for Square {
///     fn name(&self) -> &'static str {
///         "square"
///     }
///     fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
///         Ok(inputs[0].to_vec())
///     }
///     fn forward(&self, inputs: &[ArrayViewD<f32>], output: ArrayViewMutD<f32>) {
///         azip!((y in output, x in &inputs[0]) *y = x * x);
///     }
///     fn backward(
///         &self,
///         _index: usize,
///         inputs: &[ArrayViewD<f32>],
///         output_grad: ArrayViewD<f32>,
///         input_grad: ArrayViewMutD<f32>,
///     ) {
///         azip!((dx in input_grad, x in &inputs[0], dy in output_grad) *dx = 2.0 * x * dy);
///     }
///     fn cost(&self, pass: Pass, inputs: &[&[usize]]) -> cost::Cost {
///         let each = if pass == Pass::Forward { 1 } else { 2 };
///         cost::elementwise(inputs[0].iter().product(), each, each + 1)
///     }
/// }
///
/// GradientCheck::new().inputs(&[arr1(&[0.5, -2.0]).into()], |x| Var::apply(Square, x))?;
/// # Ok::<(), mobigrad::Error>(())
/// ```
pub trait Op: 'static {
    /// Its name in errors and in the ledger.
    fn name(&self) -> &'static str;

    /// Checks the inputs' shapes, and gives the output's.
    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>>;

    /// Writes the output, which starts as zeros.
    fn forward(&self, inputs: &[ArrayViewD<f32>], output: ArrayViewMutD<f32>);

    /// Writes the gradient of input `index`, which starts as zeros. It is called once for each input
    /// that needs a gradient.
    fn backward(
        &self,
        index: usize,
        inputs: &[ArrayViewD<f32>],
        output_grad: ArrayViewD<f32>,
        input_grad: ArrayViewMutD<f32>,
    );

    /// The cost of one call of `forward` ([`Pass::Forward`]) or of `backward` ([`Pass::Backward`]).
    fn cost(&self, pass: Pass, inputs: &[&[usize]]) -> Cost;

    /// See [`Function::export`].
    fn export(&self, _inputs: &[Var]) -> Result<Var> {
        Err(invalid!("{NO_EXPORT}"))
    }
}

impl<T: Op> Function for T {
    fn name(&self) -> &'static str {
        Op::name(self)
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        Op::output_shape(self, inputs)
    }

    fn forward(self, call: Call) -> Result<Var> {
        let inputs: Vec<Tensor> = call.inputs.iter().map(Var::plain).collect::<Result<_>>()?;
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        let [forward, backward] = [Pass::Forward, Pass::Backward].map(|it| self.cost(it, &shapes));
        let output = call.compute(forward, |_, to| {
            Op::forward(&self, &views(&inputs), zeroed(call.shape(), to))
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            inputs.iter().enumerate().try_for_each(|(place, input)| {
                back.compute(place, backward, |_, to| {
                    self.backward(
                        place,
                        &views(&inputs),
                        gradient.view(),
                        zeroed(input.shape(), to),
                    );
                })
            })
        })
    }

    fn export(&self, inputs: &[Var]) -> Result<Var> {
        Op::export(self, inputs)
    }
}

fn views(tensors: &[Tensor]) -> Vec<ArrayViewD<'_, f32>> {
    tensors.iter().map(Tensor::view).collect()
}

fn zeroed<'a>(shape: &[usize], values: &'a mut [f32]) -> ArrayViewMutD<'a, f32> {
    values.fill(0.0);
    ArrayViewMutD::from_shape(shape, values).expect("allocated for this shape")
}
