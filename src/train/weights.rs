use crate::error::{Error, Result};
use crate::kernels::update::flushed;
use crate::kernels::{Simd, elementwise};
use crate::{Parameter, Tensor};

/// Another set of values for some of a model's parameters: the best so far, or a moving average.
#[derive(Default)]
pub(super) struct Weights(pub Vec<(Parameter, Tensor)>);

impl Weights {
    /// A copy of the current values. Sharing them would make the optimizer's next step allocate.
    pub fn copy_of<'a>(parameters: impl IntoIterator<Item = &'a Parameter>) -> Result<Self> {
        let copy = |parameter: &Parameter| {
            Ok((
                parameter.clone(),
                Tensor::new(parameter.shape(), parameter.value()?.as_slice().to_vec())?,
            ))
        };
        parameters.into_iter().map(copy).collect::<Result<_>>().map(Self)
    }

    /// Moves these towards the parameters' values after update number `step`. The decay starts at 0
    /// and rises to `decay`, so that a short run is not held back by its first weights.
    pub fn follow(&mut self, step: u64, decay: f32) -> Result<()> {
        let (simd, keep) = (Simd::detect()?, decay.min(step as f32 / (step as f32 + 9.0)));
        for (parameter, average) in &mut self.0 {
            let value = parameter.value()?;
            elementwise::update(
                simd,
                average.as_mut_slice(),
                [value.as_slice()],
                move |average, [value]| flushed(value + keep * (average - value), 1e-30),
            );
        }
        Ok(())
    }

    /// Gives the parameters these values, and returns those that they had.
    pub fn apply(&self) -> Result<Self> {
        let swap = |(parameter, value): &(Parameter, Tensor)| {
            let own = parameter.value()?;
            parameter.set(value).map(|()| (parameter.clone(), own))
        };
        self.0.iter().map(swap).collect::<Result<_>>().map(Self)
    }

    /// Runs `work` while the parameters have these values.
    pub fn applied<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (own, result) = (self.apply()?, work());
        own.apply().and(result)
    }
}

pub(super) fn check_finite(parameters: &[Parameter], steps: u64) -> Result<()> {
    for parameter in parameters {
        if !parameter.value()?.as_slice().iter().fold(true, |all, value| all & value.is_finite()) {
            let name = parameter.name();
            return Err(Error::NotFinite(format!(
                "{name} is not finite after step {steps}: try a lower learning rate"
            )));
        }
    }
    Ok(())
}
