//! Folds each batch norm into the convolution or linear layer before it, where it can.

use super::{Graph, Node, Op};
use crate::Tensor;
use crate::error::Result;

/// A batch norm on known statistics, as `scale * x + shift` for each channel.
pub(crate) struct NormAffine {
    pub scale: Vec<f32>,
    pub shift: Vec<f32>,
    pub inverse_deviation: Vec<f32>,
}

impl NormAffine {
    pub fn new(gamma: &[f32], beta: &[f32], mean: &[f32], variance: &[f32], epsilon: f32) -> Self {
        let inverse_deviation = Self::inverse_deviation(variance, epsilon);
        let scale: Vec<f32> = gamma.iter().zip(&inverse_deviation).map(|(a, b)| a * b).collect();
        let shift = (beta.iter().zip(&scale).zip(mean))
            .map(|((&beta, &scale), &mean)| f64::from(beta) - f64::from(scale) * f64::from(mean));
        Self { shift: shift.map(|shift| shift as f32).collect(), scale, inverse_deviation }
    }

    pub fn inverse_deviation(variance: &[f32], epsilon: f32) -> Vec<f32> {
        variance.iter().map(|variance| (variance + epsilon).sqrt().recip()).collect()
    }

    /// The bias of a layer that had `bias`, once its filter is multiplied by the scale.
    pub fn folded_bias(&self, bias: Option<&[f32]>) -> Vec<f32> {
        let moved = |c: usize| bias.map_or(0.0, |bias| self.scale[c] * bias[c]);
        self.shift.iter().enumerate().map(|(c, shift)| shift + moved(c)).collect()
    }
}

impl Graph {
    /// The new constants come last, after the nodes that read them.
    pub fn fold_batch_norms(&mut self, outputs: &[usize]) -> Result<()> {
        let reads = self.reads(outputs);
        for id in (0..reads.len()).filter(|&id| reads[id] > 0) {
            let Some(weights) = self.folded(id, &reads)? else { continue };
            let convolution = self[self[id].inputs[0]].clone();
            let [filter, bias] = weights.map(|tensor| {
                let (layer, shape) = (convolution.layer.clone(), tensor.shape().to_vec());
                let op = Op::Constant(tensor);
                self.push(Node { op, name: "constant", layer, inputs: Vec::new(), shape })
            });
            let inputs = vec![convolution.inputs[0], filter, bias];
            self.nodes[id] = Node { inputs, ..convolution };
        }
        Ok(())
    }

    /// The filter and bias that do the work of node `id` and of the node that it reads.
    fn folded(&self, id: usize, reads: &[usize]) -> Result<Option<[Tensor; 2]>> {
        let Node { inputs, op: Op::BatchNorm { mean, variance, epsilon }, .. } = &self[id] else {
            return Ok(None);
        };
        let source = &self[inputs[0]];
        if !matches!(source.op, Op::Conv(_) | Op::GroupedConv { .. } | Op::Linear)
            || reads[inputs[0]] > 1
        {
            return Ok(None);
        }
        let operands = inputs[1..].iter().chain(&source.inputs[1..]).map(|&id| self.known(id));
        let Some(operands) = operands.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let (mean, variance, mut filter) = (mean.value()?, variance.value()?, operands[2].clone());
        let [gamma, beta] = [0, 1].map(|place| operands[place].as_slice());
        let norm = NormAffine::new(gamma, beta, mean.as_slice(), variance.as_slice(), *epsilon);
        // In each of these filters the output channel varies fastest.
        for row in filter.as_mut_slice().chunks_mut(norm.scale.len()) {
            row.iter_mut().zip(&norm.scale).for_each(|(weight, scale)| *weight *= scale);
        }
        let bias = norm.folded_bias(operands.get(3).map(Tensor::as_slice));
        Ok(Some([filter, Tensor::new(&[bias.len()], bias)?]))
    }
}
