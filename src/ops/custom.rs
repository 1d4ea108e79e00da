use ndarray::{ArrayViewD, ArrayViewMutD};

use crate::cost::Cost;
use crate::error::{Result, invalid};
use crate::tape::{Described, Detail, LaunchCost, Pass};
use crate::{Tensor, Var};

/// An op of your own, on plain arrays. Run it with [`Var::apply`].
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
}

impl Var {
    /// Runs `op` on `inputs`.
    pub fn apply(op: impl Op, inputs: &[Var]) -> Result<Var> {
        let first =
            inputs.first().ok_or_else(|| invalid!("{}: an op needs an input", op.name()))?;
        let shapes: Vec<&[usize]> = inputs.iter().map(Var::shape).collect();
        let checked = inputs.iter().try_for_each(|input| first.shares_tape_with(input));
        let shape = first.blame(op.name(), checked.and_then(|()| op.output_shape(&shapes)))?;
        let [forward, backward] = [Pass::Forward, Pass::Backward]
            .map(|pass| LaunchCost::new(op.name(), pass, op.cost(pass, &shapes)));
        let (name, vars) = (op.name(), inputs);
        let (inputs, nodes): (Vec<Tensor>, Vec<_>) =
            inputs.iter().map(Var::plain).collect::<Result<_>>()?;
        let site = first.site().with_shape(&shape);
        let output = first
            .tape()
            .compute(&site, forward, |_, to| op.forward(&views(&inputs), zeroed(&shape, to)))?;
        first
            .tape()
            .record(site, output, &nodes, move |gradient, sweep| {
                let gradient = sweep.plain(gradient)?;
                inputs.iter().enumerate().try_for_each(|(index, input)| {
                    sweep.compute(index, backward.clone(), |_, to| {
                        op.backward(
                            index,
                            &views(&inputs),
                            gradient.view(),
                            zeroed(input.shape(), to),
                        );
                    })
                })
            })
            .described(name, vars, || Detail::Opaque)
    }
}

fn views(tensors: &[Tensor]) -> Vec<ArrayViewD<'_, f32>> {
    tensors.iter().map(Tensor::view).collect()
}

fn zeroed<'a>(shape: &[usize], values: &'a mut [f32]) -> ArrayViewMutD<'a, f32> {
    values.fill(0.0);
    ArrayViewMutD::from_shape(shape, values).expect("allocated for this shape")
}
