//! A model's ops in inference, with the sizes that follow the batch marked.

use crate::error::{Result, ensure};
use crate::model::Description;
use crate::nn::Layer;
use crate::tape::{Detail, Graph};
use crate::{Runtime, Tensor};

/// Stands for a size that follows the batch, as it does in ONNX's `Reshape`.
pub const FREE: i64 = -1;

/// The first step is the input.
pub struct Trace {
    pub steps: Graph,
    pub shapes: Vec<Vec<i64>>,
    pub output: usize,
    /// How often the output, or a step that it depends on, reads each step.
    pub reads: Vec<usize>,
}

impl Trace {
    pub fn of(model: &dyn Layer, description: &Description) -> Result<Self> {
        let run = |batch| -> Result<_> {
            let tape = Runtime::shapes_only().infer();
            let input = tape.placeholder(&description.preprocessing.batch_shape(batch))?;
            let output = model.forward(input)?;
            description.check_logits(output.shape(), batch)?;
            Ok((tape.graph(), output.id()))
        };
        // A batch of 1 would hide its broadcasts.
        let ((steps, output), (others, other_output)) = (run(2)?, run(3)?);
        let is_same = output == other_output
            && steps.len() == others.len()
            && steps.iter().zip(&others).all(|(a, b)| {
                (a.op, &a.inputs, a.shape.len()) == (b.op, &b.inputs, b.shape.len())
                    && is_same_detail(&a.detail, &b.detail)
            });
        ensure!(is_same, "the model's ops or constants change with the batch size");

        let shapes = steps.iter().zip(&others).map(|(a, b)| {
            let sizes = a.shape.iter().zip(&b.shape);
            sizes.map(|(&a, &b)| if a == b { a as i64 } else { FREE }).collect()
        });
        let mut reads = vec![0; steps.len()];
        reads[output] = 1;
        for (id, step) in steps.iter().enumerate().rev() {
            if reads[id] > 0 {
                step.inputs.iter().for_each(|&input| reads[input] += 1);
            }
        }
        Ok(Self { shapes: shapes.collect(), steps, output, reads })
    }

    /// The size of the parameters and constants that the output depends on.
    pub fn constant_bytes(&self) -> usize {
        let steps = self.steps.iter().zip(&self.reads).skip(1);
        let constants = steps.filter(|&(step, &reads)| reads > 0 && step.inputs.is_empty());
        constants.map(|(step, _)| size_of::<f32>() * step.shape.iter().product::<usize>()).sum()
    }

    /// The values of a step that is a parameter or a constant.
    pub fn known(&self, id: usize) -> Result<Option<Tensor>> {
        match &self.steps[id].detail {
            Detail::Constant(tensor) => Ok(Some(tensor.clone())),
            Detail::Parameter(parameter) => parameter.value().map(Some),
            _ => Ok(None),
        }
    }
}

fn is_same_detail(a: &Detail, b: &Detail) -> bool {
    match (a, b) {
        (Detail::Constant(a), Detail::Constant(b)) => a.view() == b.view(),
        (Detail::Factor(a), Detail::Factor(b)) => a == b,
        _ => true,
    }
}
