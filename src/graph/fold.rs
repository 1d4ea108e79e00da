//! Folds batch norms, and constant factors and terms, into the filters beside them.

use super::{Binary, Graph, Node, Op, Unary};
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

/// A node that is `scale * x + shift` of another, for each channel.
struct Affine {
    input: usize,
    terms: NormAffine,
}

impl Graph {
    /// The new constants come last, after the nodes that read them.
    pub fn fold_into_filters(&mut self, outputs: &[usize]) -> Result<()> {
        let reads = self.reads(outputs);
        for id in (0..reads.len()).filter(|&id| reads[id] > 0) {
            self.fold_backwards(id, &reads)?;
            self.fold_input_scale(id)?;
        }
        Ok(())
    }

    /// Makes node `id` the layer that it reads, if it is affine and that one's only reader.
    fn fold_backwards(&mut self, id: usize, reads: &[usize]) -> Result<()> {
        let Some(Affine { input, terms }) = self.affine(id)? else { return Ok(()) };
        let layer = self[input].clone();
        if !matches!(layer.op, Op::Conv(_) | Op::GroupedConv { .. } | Op::Linear)
            || reads[input] > 1
        {
            return Ok(());
        }
        let Some(mut weights) = self.all_known(&layer.inputs[1..])? else { return Ok(()) };
        // In each of these filters the output channel varies fastest.
        for row in weights[0].as_mut_slice().chunks_mut(terms.scale.len()) {
            row.iter_mut().zip(&terms.scale).for_each(|(weight, scale)| *weight *= scale);
        }
        let bias = terms.folded_bias(weights.get(1).map(Tensor::as_slice));
        let [filter, bias] = [weights.swap_remove(0), Tensor::new(&[bias.len()], bias)?]
            .map(|tensor| self.push_constant(tensor, input));
        self.nodes[id] = Node { inputs: vec![layer.inputs[0], filter, bias], ..layer };
        Ok(())
    }

    /// Takes a scale into the convolution `id` that reads it. A shift would miss the padding.
    fn fold_input_scale(&mut self, id: usize) -> Result<()> {
        let (Op::Conv(_), &[scaled, filter, ..]) = (&self[id].op, &self[id].inputs[..]) else {
            return Ok(());
        };
        let affine = self.affine(scaled)?.filter(|it| it.terms.shift.iter().all(|&x| x == 0.0));
        let Some((Affine { input, terms }, mut filter)) = affine.zip(self.known(filter)?) else {
            return Ok(());
        };
        let run = filter.shape()[3];
        for (weights, scale) in
            filter.as_mut_slice().chunks_mut(run).zip(terms.scale.iter().cycle())
        {
            weights.iter_mut().for_each(|weight| *weight *= scale);
        }
        let filter = self.push_constant(filter, id);
        self.nodes[id].inputs[..2].copy_from_slice(&[input, filter]);
        Ok(())
    }

    fn affine(&self, id: usize) -> Result<Option<Affine>> {
        let Node { op, inputs, shape, .. } = &self[id];
        let Some(&channels @ 1..) = shape.last() else { return Ok(None) };
        let of = |input, scale: &[f32], shift: &[f32]| {
            let [scale, shift] = [scale, shift]
                .map(|values| values.iter().cycle().take(channels).copied().collect());
            Some(Affine {
                input,
                terms: NormAffine { scale, shift, inverse_deviation: Vec::new() },
            })
        };
        Ok(match (op, &inputs[..]) {
            (Op::BatchNorm { mean, variance, epsilon }, &[input, ref rest @ ..]) => {
                let Some(rest) = self.all_known(rest)? else { return Ok(None) };
                let known = [&rest[0], &rest[1], &mean.value()?, &variance.value()?];
                let [gamma, beta, mean, variance] = known.map(Tensor::as_slice);
                Some(Affine {
                    input,
                    terms: NormAffine::new(gamma, beta, mean, variance, *epsilon),
                })
            }
            (Op::Unary(Unary::Scale(factor)), &[input]) => of(input, &[*factor], &[0.0]),
            (Op::Binary(op @ (Binary::Add | Binary::Multiply)), &[input, other]) => {
                let is_by_channel = |constant: &Tensor| {
                    constant.len() == constant.shape().last().copied().unwrap_or(1)
                        && self[input].shape == *shape
                };
                self.known(other)?.filter(is_by_channel).and_then(|constant| match op {
                    Binary::Add => of(input, &[1.0], constant.as_slice()),
                    _ => of(input, constant.as_slice(), &[0.0]),
                })
            }
            _ => None,
        })
    }
}
