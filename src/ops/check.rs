use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::error::{Result, ensure};
use crate::kernels::Simd;
use crate::{Init, Parameter, Role, Runtime, Tape, Tensor, Var};

/// Compares the tape's gradients with central finite differences.
///
/// The function's output, of any shape, is reduced to a number by fixed random weights. It runs on a
/// training tape, with the same dropout masks each time. Keep inputs a step away from kinks, such as
/// ReLU's at 0.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GradientCheck {
    /// How far an element is moved each way. It starts at 0.01, which suits `f32` values near 1.
    pub step: f32,
    /// The largest error allowed, as a share of the largest gradient. It starts at 0.01.
    pub tolerance: f32,
    /// The most elements of each tensor that are tried. It starts at 64.
    pub samples: usize,
    /// The vector path, in place of [`Simd::detect`].
    pub simd: Option<Simd>,
}

impl Default for GradientCheck {
    fn default() -> Self {
        Self { step: 1e-2, tolerance: 1e-2, samples: 64, simd: None }
    }
}

impl GradientCheck {
    /// A check with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks the gradients of `function` at `inputs`. The error names the worst element.
    pub fn inputs(
        &self,
        inputs: &[Tensor],
        function: impl Fn(&[Var]) -> Result<Var>,
    ) -> Result<()> {
        let mut parameters = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let parameter = Parameter::new(input.shape(), Role::Weight, Init::Constant(0.0));
            parameter.set_name(&format!("input {index}"));
            parameter.set(input)?;
            parameters.push(parameter);
        }
        self.parameters(&parameters, |tape| {
            function(
                &parameters
                    .iter()
                    .map(|parameter| tape.parameter(parameter))
                    .collect::<Result<Vec<_>>>()?,
            )
        })
    }

    /// Checks the gradients of those `parameters` that are learned and not frozen, such as a
    /// model's. They keep their values, but running statistics move as in any training step.
    pub fn parameters(
        &self,
        parameters: &[Parameter],
        function: impl Fn(&Tape) -> Result<Var>,
    ) -> Result<()> {
        let runtime = Runtime::new(0).simd(self.simd.map_or_else(Simd::detect, Ok)?);
        let run = || {
            runtime.set_step(0);
            function(&runtime.train())
        };
        let output = run()?;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let weights: Vec<f32> = (0..output.site().len())
            .map(|_| rng.random_range(0.5..1.5) * if rng.random() { 1.0 } else { -1.0 })
            .collect();
        let projection = output.tape().input(Tensor::new(output.shape(), weights.clone())?);
        let gradients = (output * projection)?.sum()?.backward()?;

        let (mut largest, mut worst) = (0f64, (0.0, String::new()));
        for parameter in
            parameters.iter().filter(|parameter| parameter.is_learned() && !parameter.is_frozen())
        {
            let original = parameter.value()?;
            for index in
                rand::seq::index::sample(&mut rng, original.len(), self.samples.min(original.len()))
            {
                let at = |step: f32| -> Result<(f64, f64)> {
                    let mut moved = original.clone();
                    moved.as_mut_slice()[index] += step;
                    parameter.set(&moved)?;
                    let output = run().and_then(|output| output.tensor());
                    parameter.set(&original)?;
                    let output = output?;
                    let terms = output.as_slice().iter().zip(&weights);
                    Ok((
                        moved.as_slice()[index].into(),
                        terms.map(|(&y, &w)| f64::from(y) * f64::from(w)).sum(),
                    ))
                };
                let (above, below) = (at(self.step)?, at(-self.step)?);
                let expected = (above.1 - below.1) / (above.0 - below.0);
                let got =
                    gradients.get(parameter).map_or(0.0, |gradient| gradient.as_slice()[index]);
                let error = (f64::from(got) - expected).abs();
                let error = if error.is_nan() { f64::INFINITY } else { error };
                largest = largest.max(if expected.is_finite() { expected.abs() } else { 0.0 });
                if error > worst.0 {
                    let name = parameter.name();
                    worst = (
                        error,
                        format!(
                            "element {index} of {name} has gradient {got}, and finite differences give {expected:.6}"
                        ),
                    );
                }
            }
        }
        ensure!(worst.0 <= f64::from(self.tolerance) * largest, "{}", worst.1);
        Ok(())
    }
}
