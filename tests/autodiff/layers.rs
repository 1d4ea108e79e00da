//! Each layer and block computes the ops that its name stands for, in every mode.

use mobigrad::geometry::Window;
use mobigrad::nn::Activation::*;
use mobigrad::nn::*;

use crate::oracle::Norm::Batch;
use crate::oracle::{Expr, centered, check_layer};

const IMAGES: &[usize] = &[2, 6, 7, 9];

#[test]
fn single_layers() {
    let dilated = Window::new([2, 3]).stride([1, 2]).dilation(2).padding(Padding::Same);
    let layer = Conv2d::new(9, 5, [2, 3]).stride([1, 2]).dilation(2).padding(Padding::Same);
    check_layer(layer.bias(), IMAGES, |x| x.convolution(false, 5, dilated, true));
    check_layer(Conv2d::new(9, 5, 3), IMAGES, |x| x.dense(5, 3, 1));
    let layer = DepthwiseConv2d::new(9, 5).bias().depth_multiplier(2).stride(2);
    check_layer(layer, IMAGES, |x| x.convolution(true, 2, centered(5, 2), true));
    check_layer(Linear::new(9, 5), &[3, 9], |x| x.linear(5, true));
    check_layer(Linear::new(9, 5).without_bias(), &[3, 9], |x| x.linear(5, false));
    check_layer(BatchNorm::new(9), IMAGES, |x| x.norm(Batch));
    check_layer(MaxPool2d::new(2), IMAGES, |x| x.max_pool(centered(2, 2)));
    check_layer(AvgPool2d::new(3).stride(2).padding(1), IMAGES, |x| x.avg_pool(centered(3, 2)));
    check_layer(GlobalAvgPool, IMAGES, |x| x.global_avg_pool());
    check_layer(Flatten, IMAGES, |x| x.reshape(&[2, 378]));
    check_layer(Reshape(vec![9, 42]), IMAGES, |x| x.reshape(&[2, 9, 42]));
}

fn excite(x: Expr, inner: Activation, gate: Activation) -> Expr {
    let reduced = x.squeeze().convolution(false, 4, Window::new(1), true).activate(inner);
    x * reduced.convolution(false, x.channels(), Window::new(1), true).activate(gate)
}

#[test]
fn squeeze_and_excite() {
    check_layer(SqueezeExcite::new(9, 4), IMAGES, |x| excite(x, Relu, HardSigmoid));
    let layer = SqueezeExcite::new(9, 4).activations(Silu, Sigmoid);
    check_layer(layer, IMAGES, |x| excite(x, Silu, Sigmoid));
}

#[test]
fn depthwise_separable() {
    check_layer(DepthwiseSeparable::new(9, 9), IMAGES, |x| {
        x.depthwise(3, 1).norm(Batch).activate(Relu6).dense(9, 1, 1).norm(Batch).activate(Relu6)
    });
    let bare = DepthwiseSeparable::new(9, 19).stride(2).without_norm().activation(Identity);
    check_layer(bare, IMAGES, |x| x.depthwise(3, 2).dense(19, 1, 1));
    let gated = DepthwiseSeparable::new(9, 9).squeeze_excite(SqueezeExcite::new(9, 4));
    check_layer(gated.linear_output().residual(true), IMAGES, |x| {
        let gated = excite(x.depthwise(3, 1).norm(Batch).activate(Relu6), Relu, HardSigmoid);
        gated.dense(9, 1, 1).norm(Batch) + x
    });
}

#[test]
fn inverted_residuals() {
    for (outputs, stride) in [(9, 1), (9, 2), (11, 1)] {
        let block = InvertedResidual::new(9, 19, outputs).kernel(5).stride(stride);
        let block = block.activation(HardSwish).squeeze_excite(SqueezeExcite::new(19, 4));
        check_layer(block, IMAGES, |x| {
            let wide = x.dense(19, 1, 1).norm(Batch).activate(HardSwish);
            let wide = wide.depthwise(5, stride).norm(Batch).activate(HardSwish);
            let y = excite(wide, Relu, HardSigmoid).dense(outputs, 1, 1).norm(Batch);
            if y.shape() == IMAGES { y + x } else { y }
        });
        check_layer(FusedInvertedResidual::new(9, 19, outputs).stride(stride), IMAGES, |x| {
            let wide = x.dense(19, 3, stride).norm(Batch).activate(Relu6);
            let y = wide.dense(outputs, 1, 1).norm(Batch);
            if y.shape() == IMAGES { y + x } else { y }
        });
    }
}

#[test]
fn universal_inverted_bottlenecks() {
    for (start, middle, stride) in [(0, 0, 1), (0, 3, 1), (3, 0, 2), (5, 3, 2), (3, 5, 1)] {
        let block = UniversalInvertedBottleneck::new(9, 19, 9).start_kernel(start).kernel(middle);
        check_layer(block.stride(stride).activation(Relu), IMAGES, |x| {
            let mut y = x;
            if start > 0 {
                y = y.depthwise(start, if middle > 0 { 1 } else { stride }).norm(Batch);
            }
            y = y.dense(19, 1, 1).norm(Batch).activate(Relu);
            if middle > 0 {
                y = y.depthwise(middle, stride).norm(Batch).activate(Relu);
            }
            y = y.dense(9, 1, 1).norm(Batch);
            if stride == 1 { y + x } else { y }
        });
    }
}
