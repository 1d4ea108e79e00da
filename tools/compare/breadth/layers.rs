//! Every op, layer and block, by the name that a case gives it.

use mobigrad::nn::*;
use mobigrad::ops::CrossEntropy;
use mobigrad::{Init, Parameter, Result, Role, Var};

use crate::{Case, models, noise};

/// An op as a layer. Its second operand, if it has one, needs a gradient too.
struct Function<F>(Option<Parameter>, F);

impl<F> Module for Function<F> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.child("operand", &self.0);
    }
}

impl<F: Fn(Var) -> Result<Var> + Send + Sync> Layer for Function<F> {
    fn forward(&self, input: Var) -> Result<Var> {
        self.1(input)
    }
}

fn unary(op: impl Fn(Var) -> Result<Var> + Send + Sync + 'static) -> Box<dyn Layer> {
    Box::new(Function(None, op))
}

/// The second operand has the input's size along the axes that the case names, and 1 elsewhere.
fn binary(case: &Case, op: fn(Var, Var) -> Result<Var>) -> Box<dyn Layer> {
    let axes = case.op.split(' ').nth(1).unwrap_or("nhwc");
    let sizes = case.shape.iter().zip("nhwc".chars());
    let shape: Vec<_> =
        sizes.map(|(&size, axis)| if axes.contains(axis) { size } else { 1 }).collect();
    with_operand(&shape, op)
}

fn with_operand(shape: &[usize], op: fn(Var, Var) -> Result<Var>) -> Box<dyn Layer> {
    let operand = Parameter::new(shape, Role::Weight, Init::Uniform(1.0));
    Box::new(Function(Some(operand.clone()), move |x: Var| {
        let y = x.tape().parameter(&operand)?;
        op(x, y)
    }))
}

fn against_targets(case: &Case, loss: fn(Var, Var) -> Result<Var>) -> Result<Box<dyn Layer>> {
    let targets = noise(&case.shape, 0.0)?;
    Ok(unary(move |x| {
        let targets = x.tape().input(&targets);
        loss(x, targets)
    }))
}

fn repeated(depth: usize, then: impl Fn(Sequential) -> Sequential) -> Box<dyn Layer> {
    Box::new((0..depth).fold(Sequential::new(), |layers, _| then(layers)))
}

pub fn layer(case: &Case) -> Result<Box<dyn Layer>> {
    let channels = case.shape[case.shape.len() - 1];
    let labels: Vec<usize> = (0..case.shape[0]).map(|image| image * 31 % channels).collect();
    let (expanded, centered) = ((3 * channels).min(136), Padding::Centered);
    let common =
        |groups: usize| (1..=groups).rfind(|n| groups % n + channels % n == 0).unwrap_or(1);
    let resized = |percent: usize| [1, 2].map(|axis| (case.shape[axis] * percent).div_ceil(100));
    Ok(match (case.name(), &*case.settings()) {
        ("relu", []) => Box::new(Activation::Relu),
        ("relu6", []) => Box::new(Activation::Relu6),
        ("hard_sigmoid", []) => Box::new(Activation::HardSigmoid),
        ("hard_swish", []) => Box::new(Activation::HardSwish),
        ("sigmoid", []) => Box::new(Activation::Sigmoid),
        ("silu", []) => Box::new(Activation::Silu),
        ("gelu", []) => Box::new(Gelu),
        ("leaky_relu", []) => Box::new(LeakyRelu(0.1)),
        ("tanh", []) => Box::new(Tanh),
        ("exp", []) => unary(Var::exp),
        ("log", []) => unary(Var::log),
        ("sqrt", []) => unary(Var::sqrt),
        ("abs", []) => unary(Var::abs),
        ("clamp", []) => unary(|x| x.clamp(-0.2, 0.3)),
        ("divide", []) => binary(case, |x, y| x / y),
        ("minimum", []) => binary(case, |x, y| x.minimum(&y)),
        ("maximum", []) => binary(case, |x, y| x.maximum(&y)),
        ("softmax", []) => Box::new(Softmax),
        ("log_softmax", []) => unary(Var::log_softmax),
        ("slice", &[axis]) => {
            let len = case.shape[axis];
            unary(move |x| x.slice(axis, len / 4..len))
        }
        ("split", []) => unary(move |x| {
            let [first, second] = x.split(3, [channels / 2, channels.div_ceil(2)])?;
            Var::concat(&[second, first])
        }),
        ("permute", &[a, b, c, d]) => unary(move |x| x.permute(&[a, b, c, d])),
        ("pad", []) => unary(|x| x.pad(&[[0, 0], [2, 1], [1, 2], [0, 0]])),
        ("channel_shuffle", &[groups]) => Box::new(ChannelShuffle(common(groups))),
        ("resize_nearest", &[percent]) => {
            let size = resized(percent);
            unary(move |x| x.resize_nearest(size))
        }
        ("resize_bilinear", &[percent]) => {
            let size = resized(percent);
            unary(move |x| x.resize_bilinear(size))
        }
        ("layer_norm", []) => Box::new(LayerNorm::new(channels)),
        ("group_norm", &[groups]) => Box::new(GroupNorm::new(common(groups), channels)),
        ("grouped_conv", &[outputs, size, groups]) => {
            Box::new(Conv2d::new(channels, outputs, size).groups(common(groups)))
        }
        ("conv_transpose", &[outputs, size]) => {
            Box::new(ConvTranspose2d::new(channels, outputs, size).stride(2))
        }
        ("matmul", &[columns]) => {
            with_operand(&[case.shape[0], channels, columns], |x, y| x.matmul(&y))
        }
        ("huber_loss", []) => against_targets(case, |x, y| x.huber_loss(&y, 0.5))?,
        ("focal_loss", []) => against_targets(case, |x, y| x.focal_loss(&y, Some(0.25), 2.0))?,
        ("kl_divergence", []) => against_targets(case, |x, y| x.kl_divergence(&y, 2.0))?,
        ("add", []) => binary(case, |x, y| x + y),
        ("subtract", []) => binary(case, |x, y| x - y),
        ("multiply", []) => binary(case, |x, y| x * y),
        ("concat", []) => binary(case, |x, y| Var::concat(&[x, y])),
        ("scale", []) => unary(|x| x.scale(0.3)),
        ("sum", []) => unary(Var::sum),
        ("mean", []) => unary(Var::mean),
        ("sum_axis", &[axis]) => unary(move |x| x.sum_axis(axis)),
        ("mean_axis", &[axis]) => unary(move |x| x.mean_axis(axis)),
        ("global_avg_pool", []) => Box::new(GlobalAvgPool),
        ("flatten", []) => Box::new(Flatten),
        ("reshape", []) => Box::new(Reshape(vec![case.shape[1] * case.shape[2], channels])),
        ("dropout", []) => Box::new(Dropout(0.2)),
        ("stochastic_depth", []) => Box::new(StochasticDepth(0.2)),
        ("batch_norm", []) => Box::new(BatchNorm::new(channels)),
        ("max_pool", &[size, stride]) => {
            Box::new(MaxPool2d::new(size).stride(stride).padding(centered))
        }
        ("avg_pool", &[size, stride]) => {
            Box::new(AvgPool2d::new(size).stride(stride).padding(centered))
        }
        ("conv", &[outputs, size, stride]) => {
            Box::new(Conv2d::new(channels, outputs, size).stride(stride).bias())
        }
        ("dilated_conv", &[outputs, size, dilation]) => {
            Box::new(Conv2d::new(channels, outputs, size).dilation(dilation))
        }
        ("depthwise", &[multiplier, size, stride]) => Box::new(
            DepthwiseConv2d::new(channels, size).depth_multiplier(multiplier).stride(stride),
        ),
        ("linear", &[outputs]) => Box::new(Linear::new(channels, outputs)),
        ("squeeze_excite", []) => Box::new(SqueezeExcite::new(channels, 10)),
        ("separable", []) => Box::new(DepthwiseSeparable::new(channels, expanded)),
        ("inverted", []) => Box::new(InvertedResidual::new(channels, expanded, channels)),
        ("fused_inverted", []) => {
            Box::new(FusedInvertedResidual::new(channels, expanded, channels).stride(2))
        }
        ("universal", []) => Box::new(
            UniversalInvertedBottleneck::new(channels, expanded, channels)
                .start_kernel(3)
                .stride(2),
        ),
        ("cross_entropy", []) => unary(move |x| x.cross_entropy(&labels)),
        ("weighted_cross_entropy", []) => {
            let loss = CrossEntropy::new().label_smoothing(0.1).class_weights(vec![0.5; channels]);
            unary(move |x| loss.loss(x, &labels))
        }
        ("soft_cross_entropy", []) => {
            against_targets(case, |x, y| CrossEntropy::new().soft_loss(x, y.tensor()?))?
        }
        ("binary_cross_entropy", []) => against_targets(case, |x, y| x.binary_cross_entropy(&y))?,
        ("mean_squared_error", []) => against_targets(case, |x, y| x.mean_squared_error(&y))?,
        ("deep_linear", &[depth]) => repeated(depth, |layers| {
            layers.then(Linear::new(channels, channels)).then(Activation::Relu)
        }),
        ("deep_conv", &[depth]) => repeated(depth, |layers| {
            layers.then(Conv2d::new(channels, channels, 1)).then(BatchNorm::new(channels))
        }),
        ("model", []) => Box::new(models::architecture(case)?.build()?),
        _ => panic!("no such op: {}", case.op),
    })
}
