use crate::error::{Result, ensure};
use crate::kernels::{elementwise, reduce};
use crate::tape::{Described, Detail, LaunchCost, Pass};
use crate::{Var, cost};

const OP: &str = "mean_squared_error";

impl Var {
    /// The mean squared difference from `targets`, which have the same shape.
    pub fn mean_squared_error(self, targets: &Var) -> Result<Var> {
        let len = self.matches_targets(OP, targets)?;
        let ((values, node), (targets, target_node)) = (self.plain()?, targets.plain()?);
        let (tape, site) = (self.tape(), self.site().with_shape(&[]));
        let mut errors = tape.alloc(self.shape())?;
        let output = tape.compute(
            &site,
            LaunchCost::new(OP, Pass::Forward, cost::elementwise(len, 3, 3)),
            |simd, output| {
                elementwise::map(
                    simd,
                    errors.as_mut_slice(),
                    [values.as_slice(), targets.as_slice()],
                    |[a, b]| a - b,
                );
                output[0] = (reduce::total(simd, errors.as_slice(), |error| error * error)
                    / len as f64) as f32;
            },
        )?;
        tape.record(site, output, &[node, target_node], move |gradient, sweep| {
            let gradient = sweep.plain(gradient)?;
            [2.0, -2.0].into_iter().enumerate().try_for_each(|(input, slope)| {
                sweep.compute(
                    input,
                    LaunchCost::new(OP, Pass::Backward, cost::elementwise(len, 1, 2)),
                    |simd, to| {
                        let factor = slope * gradient.as_slice()[0] / len as f32;
                        elementwise::scale(simd, errors.as_slice(), factor, to);
                    },
                )
            })
        })
        .described(OP, [&self], || Detail::Opaque)
    }

    /// The number of elements that an elementwise loss averages over.
    pub(super) fn matches_targets(&self, op: &str, targets: &Var) -> Result<usize> {
        let checked = self.shares_tape_with(targets).and_then(|()| {
            let (shape, given) = (self.shape(), targets.shape());
            ensure!(shape == given, "the targets have shape {given:?}, the predictions {shape:?}");
            ensure!(!shape.contains(&0), "shape {shape:?} has no elements to average");
            Ok(self.site().len())
        });
        checked.map_err(|error| error.within(op))
    }
}
