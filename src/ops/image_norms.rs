//! The norms that take their statistics within one image, and so keep none.

use super::function::signature;
use super::{Call, Function, check_per_channel, image_shape};
use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::kernels::norms::{GroupNorm, LayerNorm, NormGradients};
use crate::{Pass, Var, cost};

impl Var {
    /// Normalises the last axis at each position, then scales and shifts each channel.
    pub fn layer_norm(self, scale: &Var, shift: &Var, epsilon: f32) -> Result<Var> {
        Var::apply(Norm { groups: None, epsilon }, &[self, scale.clone(), shift.clone()])
    }

    /// Normalises each of `groups` runs of channels over each image, then scales and shifts each
    /// channel.
    pub fn group_norm(self, groups: usize, scale: &Var, shift: &Var, epsilon: f32) -> Result<Var> {
        Var::apply(Norm { groups: Some(groups), epsilon }, &[self, scale.clone(), shift.clone()])
    }
}

/// With no groups it is a layer norm.
struct Norm {
    groups: Option<usize>,
    epsilon: f32,
}

impl Function for Norm {
    signature!(
        self,
        if self.groups.is_some() { "group_norm" } else { "layer_norm" },
        match *self {
            Self { groups: Some(groups), epsilon } => Op::GroupNorm { groups, epsilon },
            Self { groups: None, epsilon } => Op::LayerNorm { epsilon },
        },
        |inputs| {
            let (shape, epsilon) = (inputs[0], self.epsilon);
            ensure!(
                !shape.is_empty() && !shape[1.min(shape.len() - 1)..].contains(&0),
                "shape {shape:?} has no values to normalise"
            );
            ensure!(epsilon > 0.0, "epsilon is {epsilon}, and must be positive");
            let channels = shape[shape.len() - 1];
            if let Some(groups) = self.groups {
                image_shape(shape)?;
                ensure!(
                    channels.is_multiple_of(groups),
                    "{groups} groups do not divide {channels} channels"
                );
            }
            check_per_channel("scale", inputs[1], channels)?;
            check_per_channel("shift", inputs[2], channels).map(|()| shape.to_vec())
        }
    );

    fn forward(self, call: Call) -> Result<Var> {
        let (Self { groups, epsilon }, len, channels) =
            (self, call.site.len(), call.site.channels());
        let (input, scale, shift) = (call.input(0)?, call.input(1)?, call.input(2)?);
        let image_len = call.shape().iter().skip(1).product();
        let count = groups.map_or(len / channels, |groups| groups * call.shape()[0]);
        let mut statistics = call.alloc(&[count, 2])?;
        let output = call.compute(cost::elementwise(len, 7, 2), |simd, to| {
            let (input, scale, shift) = (input.as_slice(), scale.as_slice(), shift.as_slice());
            let statistics = statistics.as_mut_slice().as_chunks_mut().0;
            match groups {
                Some(groups) => GroupNorm { input, scale, groups, image_len }
                    .forward(simd, shift, epsilon, statistics, to),
                None => LayerNorm { input, scale }.forward(simd, shift, epsilon, statistics, to),
            }
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            // One pass gives all three, wanted or not.
            let alloc =
                |place, shape| back.alloc(place)?.map_or_else(|| back.tape.alloc(shape), Ok);
            let mut all =
                [alloc(0, input.shape())?, alloc(1, scale.shape())?, alloc(2, scale.shape())?];
            back.tape.launch(
                back.site,
                back.cost(Pass::Backward, cost::elementwise(len, 13, 3)),
                |simd| {
                    let [to_input, to_scale, to_shift] = all.each_mut().map(|it| it.as_mut_slice());
                    let to = NormGradients { input: to_input, scale: to_scale, shift: to_shift };
                    let (input, scale, gradient) =
                        (input.as_slice(), scale.as_slice(), gradient.as_slice());
                    let statistics = statistics.as_slice().as_chunks().0;
                    match groups {
                        Some(groups) => GroupNorm { input, scale, groups, image_len }
                            .backward(simd, statistics, gradient, to),
                        None => LayerNorm { input, scale }.backward(simd, statistics, gradient, to),
                    }
                },
            )?;
            back.add_all(all.map(Some))
        })
    }
}
