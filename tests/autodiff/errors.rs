//! A mistake is an error that names its cause, and never a panic.

use mobigrad::geometry::Window;
use mobigrad::ndarray::{Array2, arr1};
use mobigrad::nn::*;
use mobigrad::ops::CrossEntropy;
use mobigrad::{Result, Runtime, Tensor, Var};

use crate::network::{images, initialized, network};
use crate::trial::assert_refused;

#[test]
fn wrong_shapes_and_values_in_real_and_shape_only_runs() -> Result<()> {
    for runtime in [Runtime::new(0), Runtime::shapes_only()] {
        let (tape, window) = (runtime.train(), Window::new(3));
        let of = |shape: &[usize]| tape.placeholder(shape).unwrap();
        let (x, logits, filter) = (|| of(&[2, 5, 6, 3]), || of(&[2, 10]), of(&[3, 3, 3, 4]));
        let norm = initialized(&runtime, BatchNorm::new(3))?;
        let weighted = |weights: &[f32]| CrossEntropy::new().class_weights(weights.to_vec());
        for (result, words) in [
            (x().conv2d(&of(&[3, 3, 7, 4]), None, window), &["conv2d", "3 channels", "7"][..]),
            (x().conv2d(&of(&[3, 3, 3]), None, window), &["filter", "[3, 3, 3]"]),
            (x().conv2d(&filter, Some(&of(&[5])), window), &["bias", "4", "[5]"]),
            (x().conv2d(&filter, None, window.stride(0)), &["stride", "0x0"]),
            (x().depthwise_conv2d(&filter, Some(&of(&[4])), window), &["bias", "12", "[4]"]),
            (logits().conv2d(&filter, None, window), &["[2, 10]", "rows"]),
            (logits().linear(&of(&[9, 4]), None), &["linear", "10", "9"]),
            (of(&[]).linear(&of(&[9, 4]), None), &["[]", "[9, 4]"]),
            (x().max_pool2d(Window::new(7)), &["max_pool2d", "7", "5"]),
            (x().avg_pool2d(window.dilation(2)), &["avg_pool2d", "dilation"]),
            (logits().global_avg_pool(), &["global_avg_pool", "[2, 10]"]),
            (norm.forward(logits()), &["10 channels", "3"]),
            (norm.forward(of(&[3])), &["[3]", "batch"]),
            (x().batch_norm(&of(&[4]), &of(&[3]), &norm.statistics), &["scale", "3", "[4]"]),
            (x() + logits(), &["add", "[2, 5, 6, 3]", "[2, 10]"]),
            (x() * logits(), &["multiply", "[2, 5, 6, 3]", "[2, 10]"]),
            (x().reshape(&[7, 7]), &["reshape", "180", "49"]),
            (x().reshape(&[usize::MAX, 2]), &["overflow"]),
            (x().sum_axis(4), &["axis 4"]),
            (x().mean_axis(usize::MAX), &["axis"]),
            (of(&[0, 3]).mean(), &["mean", "[0, 3]"]),
            (Var::concat(&[]), &["concat"]),
            (Var::concat(&[of(&[])]), &["concat", "[]"]),
            (Var::concat(&[x(), of(&[2, 5, 7, 3])]), &["[2, 5, 6, 3]", "[2, 5, 7, 3]"]),
            (x().dropout(1.5), &["dropout", "1.5"]),
            (x().stochastic_depth(f32::NAN), &["stochastic_depth", "NaN"]),
            (logits().cross_entropy(&[3, 12]), &["label 12", "position 1", "10 classes"]),
            (logits().cross_entropy(&[3, 10]), &["label 10"]),
            (logits().cross_entropy(&[3]), &["1 labels", "2"]),
            (x().cross_entropy(&[0, 0]), &["[2, 5, 6, 3]", "[batch, classes]"]),
            (of(&[0, 10]).cross_entropy(&[]), &["[0, 10]"]),
            (CrossEntropy::new().label_smoothing(-0.5).loss(logits(), &[0, 0]), &["-0.5"]),
            (
                CrossEntropy::new().soft_loss(logits(), Array2::zeros([2, 9])),
                &["[2, 9]", "[2, 10]"],
            ),
            (weighted(&[1.0; 3]).loss(logits(), &[0, 9]), &["3 class weights", "10"]),
            (weighted(&[-2.0; 10]).loss(logits(), &[0, 9]), &["-2"]),
            (weighted(&[0.0; 10]).loss(logits(), &[0, 9]), &["weight of 0"]),
            (logits().mean_squared_error(&of(&[2, 1])), &["[2, 1]", "[2, 10]"]),
            (logits().binary_cross_entropy(&of(&[10])), &["[10]", "[2, 10]"]),
            (tape.placeholder(&[1 << 30, 1 << 30]), &["overflow"]),
        ] {
            assert_refused(result, words);
        }
        assert_refused(logits().item(), &["one element", "[2, 10]"]);
        assert_refused(logits().backward(), &["one element", "[2, 10]"]);
        assert_refused(norm.weight.set(arr1(&[1.0])), &["weight", "[3]", "[1]"]);
    }
    assert_refused(Tensor::new(&[2, 3], vec![0.0; 5]), &["6", "5"]);
    assert_refused(Runtime::shapes_only().train().placeholder(&[1])?.item(), &["shape-only"]);
    Ok(())
}

/// Whether an op takes an odd shape is its own affair, but it must answer, both ways.
#[test]
fn no_shape_causes_a_panic() -> Result<()> {
    let shapes: [&[usize]; 9] = [
        &[],
        &[0],
        &[1],
        &[3, 0],
        &[0, 3],
        &[2, 0, 3],
        &[2, 0, 2, 3],
        &[2, 2, 2, 0],
        &[0, 2, 2, 3],
    ];
    let ops: [fn(Var) -> Result<Var>; 16] = [
        Var::relu,
        Var::flatten,
        Var::mean,
        Var::global_avg_pool,
        |x| x.sum_axis(0),
        |x| x.sum_axis(1),
        |x| x.mean_axis(1),
        |x| x.scale(2.0),
        |x| x.dropout(0.5),
        |x| x.stochastic_depth(0.5),
        |x| x.clone().silu()? + x,
        |x| x.clone().silu()? * x,
        |x| x.tape().variable(arr1(&[2.0]))? * x,
        |x| Var::concat(&[x.clone(), x]),
        |x| x.max_pool2d(Window::new(2)),
        |x| initialized(&Runtime::new(0), Linear::new(3, 2))?.forward(x),
    ];
    let mut panics = Vec::new();
    for shape in shapes {
        for (index, op) in ops.iter().enumerate() {
            let run = || {
                let input = Tensor::new(shape, vec![1.0; shape.iter().product()])?;
                op(Runtime::new(0).train().variable(input)?)?.sum()?.backward().map(drop)
            };
            panics.extend(std::panic::catch_unwind(run).is_err().then_some((index, shape)));
        }
    }
    assert!(panics.is_empty(), "{panics:?}");
    Ok(())
}

#[test]
fn an_error_in_a_model_names_the_layer() -> Result<()> {
    let runtime = Runtime::new(0);
    let block = Sequential::new().then(DepthwiseSeparable::new(32, 8));
    let model = Sequential::new().then(Conv2d::new(3, 24, 3)).named("blocks", block);
    let forward = || model.forward(runtime.train().input(images([1, 4, 4, 3], 0)));
    assert_refused(forward(), &["no values", "initialize"]);
    runtime.initialize(&model)?;
    assert_refused(forward(), &["blocks.0.conv_dw: input has 24 channels, the filter expects 32"]);
    assert_refused(model.select("block"), &["\"block\"", "blocks"]);
    Ok(())
}

#[test]
fn a_tape_is_swept_once() -> Result<()> {
    let x = Runtime::new(0).train().variable(arr1(&[1.0, 2.0]))?;
    let loss = x.clone().sum()?;
    loss.backward()?;
    assert_refused(loss.backward(), &["used this tape up"]);
    assert_refused(x.relu().and_then(Var::mean), &["used this tape up"]);
    assert_eq!(loss.item()?, 3.0);
    Ok(())
}

#[test]
fn values_from_different_tapes_do_not_mix() -> Result<()> {
    let (runtime, norm) = (Runtime::new(0), BatchNorm::new(1));
    runtime.initialize(&norm)?;
    let here = runtime.train().variable(images([1; 4], 0))?;
    let (x, there) = (|| here.clone(), runtime.train().variable(images([1; 4], 0))?);
    let [own, foreign] = [x().reshape(&[1])?, there.clone().reshape(&[1])?];
    for result in [
        x() + &there,
        x() - &there,
        x() * &there,
        Var::concat(&[x(), there.clone()]),
        x().conv2d(&there, None, Window::new(1)),
        x().conv2d(&here, Some(&foreign), Window::new(1)),
        x().batch_norm(&own, &foreign, &norm.statistics),
        x().mean_squared_error(&there),
        x().binary_cross_entropy(&there),
    ] {
        assert_refused(result, &["different tapes"]);
    }
    Ok(())
}

#[test]
fn a_gradient_that_cannot_be_had_is_an_error() -> Result<()> {
    let runtime = Runtime::new(0);
    let model = initialized(&runtime, network())?;
    let loss = |tape: mobigrad::Tape| model.forward(tape.input(images([2, 8, 8, 3], 0)))?.mean();
    assert_refused(loss(runtime.infer())?.backward(), &["needs a gradient", "Infer"]);
    model.freeze();
    assert_refused(loss(runtime.train())?.backward(), &["needs a gradient", "unfrozen"]);
    Ok(())
}

#[test]
fn checking_values_names_the_first_op_that_is_not_finite() -> Result<()> {
    for (path, value, words) in [
        ("stem.weight", f32::NAN, "conv2d in stem"),
        ("norm.bias", f32::INFINITY, "batch_norm in norm"),
        ("gated.conv_dw.weight", f32::NAN, "depthwise_conv2d in gated.conv_dw"),
        ("head.bias", f32::NEG_INFINITY, "linear in head"),
    ] {
        let runtime = Runtime::new(0);
        let model = initialized(&runtime, network())?;
        let loss = || {
            let input = runtime.train().checking_values().input(images([2, 8, 8, 3], 0));
            model.forward(input)?.cross_entropy(&[0, 1])?.item()
        };
        assert!(loss()?.is_finite());
        let parameter = &model.select(path)?[0];
        let mut values = parameter.value()?;
        values.as_mut_slice()[1] = value;
        parameter.set(values)?;
        assert_refused(loss(), &[words, "not finite"]);
    }
    Ok(())
}
