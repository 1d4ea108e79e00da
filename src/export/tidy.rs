//! What is done to a fresh trace, so that no format has to: work on constants is done now, and what
//! no file can hold is refused.

use ndarray::ArrayD;

use super::trace::{LIMIT_GIB, Size};
use super::{Gates, Trace};
use crate::error::{Result, ensure, invalid};
use crate::graph::Op;
use crate::{Runtime, Tensor};

impl Trace {
    pub(super) fn tidy(&mut self) -> Result<()> {
        self.skip_copies();
        let read =
            self.graph.nodes.iter().zip(self.reads()).skip(1).filter(|&(_, reads)| reads > 0);
        let bytes: usize =
            read.filter(|(node, _)| node.inputs.is_empty()).map(|(node, _)| 4 * node.len()).sum();
        ensure!(
            bytes >> 30 < LIMIT_GIB,
            "the model takes {bytes} bytes, and such a file holds under {LIMIT_GIB} GiB"
        );
        self.compute_constants()?;
        self.graph.fold_into_filters(&self.output_ids())?;
        self.ops().into_iter().try_for_each(|id| self.check_numbers(id))
    }

    /// Every format's ops broadcast for themselves.
    fn skip_copies(&mut self) {
        let mut sources = Vec::from_iter(0..self.graph.nodes.len());
        for id in 0..sources.len() {
            let node = &self.graph[id];
            let is_copy = match node.op {
                Op::Broadcast => true,
                Op::Reshape => self.sizes(id) == self.sizes(node.inputs[0]),
                _ => false,
            };
            self.graph.nodes[id].inputs.iter_mut().for_each(|input| *input = sources[*input]);
            if is_copy {
                sources[id] = self.graph[id].inputs[0];
            }
        }
        self.outputs.iter_mut().for_each(|(_, id)| *id = sources[*id]);
    }

    /// Afterwards, all that does not depend on the input is an [`Op::Constant`].
    fn compute_constants(&mut self) -> Result<()> {
        let (reads, runtime) = (self.reads(), Runtime::new(0));
        for id in (1..reads.len()).filter(|&id| reads[id] > 0) {
            let node = &self.graph[id];
            if let Op::Opaque(cause) = &node.op {
                return Err(invalid!("{cause}").within(&node.title()));
            }
            let Some(inputs) = self.graph.all_known(&node.inputs)? else { continue };
            let is_fixed = self.sizes(id).iter().all(|size| matches!(size, Size::Fixed(_)));
            ensure!(is_fixed, "a constant changes with the batch size");
            let value = match &node.op {
                Op::Placeholder => ArrayD::zeros(&node.shape[..]).into(),
                _ => {
                    let tape = runtime.infer();
                    let inputs = inputs.iter().map(|input| tape.input(input)).collect();
                    self.apply(id, inputs, &tape, 1, Gates::Whole)?.tensor()?
                }
            };
            let node = &mut self.graph.nodes[id];
            (node.op, node.inputs) = (Op::Constant(value), Vec::new());
        }
        Ok(())
    }

    fn check_numbers(&self, id: usize) -> Result<()> {
        let any = |tensor: Tensor, is_bad: fn(f32) -> bool| {
            tensor.as_slice().iter().fold(false, |found, &value| found | is_bad(value))
        };
        let (node, mut is_spoilt) = (&self.graph[id], false);
        for &input in &node.inputs {
            is_spoilt |= self.graph.known(input)?.is_some_and(|values| any(values, f32::is_nan));
        }
        if let Op::BatchNorm { mean, variance, .. } = &node.op {
            is_spoilt |= any(mean.value()?, f32::is_nan);
            is_spoilt |= any(variance.value()?, |variance| variance.sqrt().is_nan());
        }
        if is_spoilt {
            Err(invalid!("a weight or statistic is NaN").within(&node.layer))
        } else {
            Ok(())
        }
    }
}
