//! A model with an output for each of many ops on its input. `single_ops.py` has PyTorch's forms.

use mobigrad::nn::*;
use mobigrad::{Init, Parameter, Result, Role, Var};

pub const CHANNELS: usize = 12;

pub struct SingleOps {
    grouped: Conv2d,
    doubling: ConvTranspose2d,
    lopsided: ConvTranspose2d,
    sparse: ConvTranspose2d,
    layer_norm: LayerNorm,
    group_norm: GroupNorm,
    matrices: Parameter,
    probes: Vec<Probe>,
}

mobigrad::module!(SingleOps {
    grouped,
    doubling,
    lopsided,
    sparse,
    layer_norm,
    group_norm,
    matrices
});

type Probe = (&'static str, fn(&SingleOps, Var) -> Result<Var>);

const PROBES: &[Probe] = &[
    ("slice", |_, x| x.slice(1, 2..5)?.slice(3, 1..9)),
    ("split", |_, x| x.split(3, [5, 7]).and_then(|[a, b]| Var::concat(&[b, a]))),
    ("concat", |_, x| Var::concat_along(&[x.clone().exp()?, x], 2)),
    ("permute", |_, x| x.permute(&[0, 3, 1, 2])),
    ("pad", |_, x| x.pad(&[[0, 0], [1, 2], [3, 0], [2, 1]])),
    ("channel_shuffle", |_, x| x.channel_shuffle(3)),
    ("grouped", |model, x| model.grouped.forward(x)),
    ("doubling", |model, x| model.doubling.forward(x)),
    ("lopsided", |model, x| model.lopsided.forward(x)),
    ("sparse", |model, x| model.sparse.forward(x)),
    ("nearest_whole", |_, x| Upsample::Nearest(3).forward(x)),
    ("nearest", |_, x| x.resize_nearest([9, 4])),
    ("bilinear_whole", |_, x| Upsample::Bilinear(2).forward(x)),
    ("bilinear", |_, x| x.resize_bilinear([9, 4])),
    ("layer_norm", |model, x| model.layer_norm.forward(x)),
    ("group_norm", |model, x| model.group_norm.forward(x)),
    ("gelu", |_, x| x.gelu()),
    ("leaky_relu", |_, x| x.leaky_relu(0.2)),
    ("tanh", |_, x| x.tanh()),
    ("softmax", |_, x| x.softmax()),
    ("log_softmax", |_, x| x.log_softmax()),
    ("exp", |_, x| x.exp()),
    ("log", |_, x| x.abs()?.shift(0.1)?.log()),
    ("sqrt", |_, x| x.abs()?.sqrt()),
    ("clamp", |_, x| x.clamp(-0.5, f32::INFINITY)),
    ("fake_quantize", |_, x| x.fake_quantize(-1.0, 1.55)),
    ("divide", |_, x| x.clone().slice(3, 0..1)? / x.exp()?),
    ("minimum", |_, x| x.clone().minimum(&x.slice(1, 0..1)?)),
    ("maximum", |_, x| x.clone().maximum(&x.channel_shuffle(2)?)),
    ("matmul", |_, x| x.clone().matmul(&x.transpose()?)),
    ("shared_matmul", |model, x| x.clone().matmul(&x.tape().parameter(&model.matrices)?)),
];

/// A loss cannot be exported, so these are compared with PyTorch directly.
pub fn losses(x: &Var) -> Result<Vec<(&'static str, f32)>> {
    let other = x.clone().channel_shuffle(2)?;
    let targets = other.clone().sigmoid()?;
    Ok(vec![
        ("kl_divergence", x.clone().kl_divergence(&other, 3.0)?.item()?),
        ("huber", x.clone().huber_loss(&other, 0.7)?.item()?),
        ("focal", x.clone().focal_loss(&targets, Some(0.25), 1.5)?.item()?),
    ])
}

impl SingleOps {
    pub fn new() -> Self {
        let uniform = |shape: &[usize]| Parameter::new(shape, Role::Weight, Init::Uniform(1.0));
        let (mut layer_norm, mut group_norm) =
            (LayerNorm::new(CHANNELS), GroupNorm::new(3, CHANNELS));
        [layer_norm.weight, layer_norm.bias, group_norm.weight, group_norm.bias] =
            [(); 4].map(|()| uniform(&[CHANNELS]));
        let lopsided = ConvTranspose2d::new(CHANNELS, 5, [3, 2]).stride([2, 3]).dilation([1, 2]);
        Self {
            grouped: Conv2d::new(CHANNELS, 8, 3).groups(4).stride(2).bias(),
            doubling: ConvTranspose2d::new(CHANNELS, 5, 4).stride(2).bias(),
            lopsided: lopsided.padding(Padding::Explicit([1, 0, 1, 1])),
            sparse: ConvTranspose2d::new(CHANNELS, 5, 1).stride(2),
            layer_norm,
            group_norm,
            matrices: uniform(&[CHANNELS, 3]),
            probes: PROBES.into(),
        }
    }

    /// With the output of this name alone.
    pub fn only(mut self, name: &str) -> Self {
        self.probes.retain(|probe| probe.0 == name);
        self
    }
}

impl Model for SingleOps {
    fn outputs(&self, input: Var) -> Result<Vec<Var>> {
        self.probes.iter().map(|(_, probe)| probe(self, input.clone())).collect()
    }

    fn output_names(&self) -> Vec<String> {
        self.probes.iter().map(|&(name, _)| name.to_owned()).collect()
    }
}
