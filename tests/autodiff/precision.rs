//! Bf16 against the `f64` oracle. The activations are smooth, since rounding would cross a kink.

use mobigrad::geometry::{Padding, Window};
use mobigrad::kernels::Simd;
use mobigrad::model::Architecture;
use mobigrad::ndarray::{Array4, ArrayD};
use mobigrad::nn::Activation::*;
use mobigrad::nn::{BatchNorm, Conv2d, InvertedResidual, Layer, Module, Sequential};
use mobigrad::{Mode, Precision, Result, Runtime};

use crate::fusion::{MODES, excite};
use crate::oracle::Norm::*;
use crate::oracle::{Expr, centered, check, check_in};
use crate::trial::{Dice, assert_refused, narrow};

/// A first convolution, so that what follows reads bf16 with work pending.
fn stem(x: Expr, channels: usize) -> Expr {
    x.dense(channels, 1, 1).norm(Batch).activate(Silu)
}

#[test]
fn random_pairs_of_convolutions() {
    for seed in 0..120 {
        check_in(MODES[seed as usize % 3], seed, |g| {
            let mut dice = Dice::new(seed);
            let mut channels = || dice.pick(&[2, 4, 6, 7, 8, 12, 16, 20, 24, 30, 40, 64, 72, 132]);
            // From two channels, a norm's gradient is nearly all terms that cancel, and their rounding.
            let [first, second, third] = [channels().max(6), channels(), channels()];
            let shape = [1 + dice.below(3), 4 + dice.below(5), 4 + dice.below(7), 5];
            g.frozen.set(seed % 7 == 0);
            let mut x = stem(g.in_bf16().x(&shape), first);
            // Each of three norms can magnify the rounding before it.
            g.tolerance.set(0.08);
            for outputs in [second, third] {
                let (size, stride) = (dice.pick(&[1, 1, 2, 3, 5]), dice.pick(&[1, 1, 2]));
                let window = Window::new(size).stride(stride).padding(Padding::Same);
                let depthwise = dice.below(3) == 0;
                let last = if depthwise { dice.pick(&[1, 1, 2]) } else { outputs };
                x = x.convolution(depthwise, last, window, dice.below(2) == 0);
                // Running statistics do not fit these values, to which any activation is a kink.
                let fits = g.mode == Mode::Train && x.shape()[..3].iter().product::<usize>() >= 16;
                x = match dice.below(3) {
                    0 => x,
                    1 if fits => x.norm(Batch).activate(Silu),
                    _ => x.norm(FrozenStatistics),
                };
                g.frozen.set(false);
            }
            x
        });
    }
}

#[test]
fn every_reader_of_a_rounded_value() {
    let readers: [fn(Expr) -> Expr; 15] = [
        |x| x.avg_pool(centered(3, 1)),
        |x| x.global_avg_pool(),
        |x| x.mean_axis(2),
        |x| x.norm(Batch),
        |x| x.activate(Sigmoid),
        |x| x.linear(6, true),
        |x| x.dense(8, 1, 1),
        |x| x.dense(8, 3, 2),
        |x| x.convolution(true, 3, centered(3, 2), true),
        |x| x.reshape(&[3, 20, 35]),
        |x| x.concat(&[x]),
        |x| x * x,
        |x| x + x.depthwise(3, 1).norm(Batch),
        |x| (x.dense(20, 1, 1).norm(Batch) + x).activate(Silu).dense(12, 1, 1),
        excite,
    ];
    for reader in readers {
        for mode in [Mode::Train, Mode::Infer] {
            for gate in [|x| x, excite] as [fn(Expr) -> Expr; 2] {
                check_in(mode, 0, |g| reader(gate(stem(g.in_bf16().x(&[3, 5, 7, 3]), 20))));
            }
        }
    }
}

/// Sums of a few quarters are exact in bf16, so that winners and clamps are the oracle's.
#[test]
fn clamps_and_max_pools() {
    for activation in [Identity, Relu, Relu6] {
        check(|g| {
            g.in_bf16().coarse.set(true);
            let x = g.x(&[2, 7, 9, 4]).dense(24, 1, 1).activate(activation);
            x.max_pool(centered(3, 2)).dense(8, 1, 1)
        });
    }
}

/// They have several tasks, blocks of pixels and a chain, and the widest tensor is streamed.
#[test]
fn large_inverted_residuals() {
    for (shape, wide) in [([5, 96, 95, 8], 96), ([7, 7, 7, 72], 432), ([2, 29, 30, 24], 200)] {
        for mode in [Mode::Train, Mode::Infer] {
            check_in(mode, 0, |g| {
                let x = g.in_bf16().x(&shape).dense(shape[3], 1, 1);
                let expanded = stem(x, wide).depthwise(3, 1).norm(Batch).activate(Silu);
                excite(expanded).dense(shape[3], 1, 1).norm(Batch) + x
            });
        }
    }
}

/// They are large enough not to be stored, unless their reader suits no band of rows.
#[test]
fn large_expansions_that_are_computed_again() {
    let same = |size, stride| Window::new(size).stride(stride).padding(Padding::Same);
    let windows =
        [centered(3, 2), same(5, 2), same(2, 1), Window::new(3), Window::new(3).stride(2)];
    for (case, window) in windows.into_iter().enumerate() {
        check(|g| {
            let x = stem(g.in_bf16().x(&[3, 118, 93, 8]), 12);
            // In some cases it is stored with nothing pending.
            let x = if case % 2 == 0 { x } else { x.dense(12, 1, 1) + x };
            g.tolerance.set(0.08);
            let wide = x.dense(64, 1, 1).norm(if case == 2 { FrozenStatistics } else { Batch });
            let y = wide.activate(Silu).convolution(true, 1, window, case == 3);
            let y = y.norm(Batch).activate(Silu).dense(12, 1, 1);
            if y.shape() == x.shape() { y + x } else { y }
        });
    }
}

/// One value in a hundred rounds across a clamp, which moves a sum of random terms by a tenth. So each
/// gradient is compared as a whole, with that in `f32`.
#[test]
fn a_large_expansion_with_a_clamp() -> Result<()> {
    let block = InvertedResidual::new(16, 96, 16);
    let model = Sequential::new().then(Conv2d::new(8, 16, 1)).then(BatchNorm::new(16)).then(block);
    Runtime::new(0).initialize(&model)?;
    let images = narrow(&Dice::new(0).noise([7, 57, 56, 8]));
    let targets = narrow(&Dice::new(1).noise([7, 57, 56, 16]));
    let [single, half] = [Precision::F32, Precision::Bf16].map(|precision| -> Result<Vec<_>> {
        let tape = Runtime::new(0).precision(precision).train();
        let output = model.forward(tape.input(images.view()))?;
        let gradients = (output * tape.input(targets.view()))?.sum()?.backward()?;
        Ok(model.parameters().iter().filter_map(|it| Some(gradients.get(it)?.to_array())).collect())
    });
    let (single, norm) = (single?, |values: &ArrayD<f32>| values.pow2().sum().sqrt());
    // A norm cancels the gradient of a scale before it.
    let floor = 0.01 * single.iter().map(norm).fold(0.0, f32::max);
    for (single, half) in single.iter().zip(half?) {
        let (error, size) = (norm(&(&half - single)), norm(single).max(floor));
        assert!(error < 0.15 * size, "{:?}: off by {error} of {size}", half.shape());
    }
    Ok(())
}

#[test]
fn mobilenet_v2_moves_under_two_fifths_of_its_bytes() -> Result<()> {
    let model = Architecture::open("mobilenetv2_100")?.build()?;
    let [single, half] = [Precision::F32, Precision::Bf16].map(|precision| -> Result<u64> {
        let runtime = Runtime::shapes_only().precision(precision);
        model.forward(runtime.train().placeholder(&[32, 224, 224, 3])?)?.sum()?.backward()?;
        Ok(runtime.take_ledger().launches().iter().map(|launch| launch.bytes).sum())
    });
    assert!(5 * half? < 2 * single?);
    Ok(())
}

/// The output has a deviation of 1. Stored as it is, the norm's input would be all one or two values.
#[test]
fn a_mean_a_thousand_times_the_deviation() -> Result<()> {
    let images = Dice::new(0).noise([4, 6, 6, 1]).mapv(|noise| 600.0 + noise);
    let expected = (&images - images.mean().unwrap()) / images.std(0.0);
    for simd in Simd::available() {
        let runtime = Runtime::new(0).simd(simd).precision(Precision::Bf16);
        let (conv, norm) = (Conv2d::new(1, 16, 1), BatchNorm::new(16));
        let weights = conv.parameters().remove(0);
        let model = Sequential::new().then(conv).then(norm);
        runtime.initialize(&model)?;
        weights.set(Array4::ones([1, 1, 1, 16]))?;
        // The first pass makes the running statistics the batch's, and the second uses them.
        for mode in [Mode::Calibrate(1.0), Mode::Explain] {
            let output = model.forward(runtime.tape(mode).input(images.mapv(|x| x as f32)))?;
            let errors = output.tensor()?.to_array().mapv(f64::from) - &expected;
            let worst = errors.fold(0.0, |worst: f64, error| worst.max(error.abs()));
            assert!(worst < 0.02, "{simd:?}, {mode:?}: off by {worst}");
        }
    }
    Ok(())
}

#[test]
fn values_are_rounded_to_the_nearest_and_a_nan_stays() -> Result<()> {
    let mut values = Dice::new(0).noise([1, 3, 50, 1]).mapv(|x| (80.0 * x).exp() as f32 * x as f32);
    for (place, odd) in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0].into_iter().enumerate() {
        values[[0, 0, place, 0]] = odd;
    }
    for simd in Simd::available() {
        let tape = Runtime::new(0).simd(simd).precision(Precision::Bf16).infer();
        let ones = tape.input(Array4::ones([1, 1, 1, 18]));
        let copies = tape.input(values.clone()).conv2d(&ones, None, Window::new(1))?.tensor()?;
        for (copies, &value) in copies.as_slice().chunks(18).zip(&values) {
            let nearest = half::bf16::from_f32(value).to_f32();
            let is_right = |&copy: &f32| copy == nearest || (copy.is_nan() && value.is_nan());
            assert!(copies.iter().all(is_right), "{simd:?}: {value} became {copies:?}");
        }
    }
    Ok(())
}

#[test]
fn a_precision_is_read_from_its_name() -> Result<()> {
    assert_eq!([" BF16".parse::<Precision>()?, "f32".parse()?], [Precision::Bf16, Precision::F32]);
    assert_eq!("auto".parse::<Precision>()?, Precision::auto());
    assert_refused("f16".parse::<Precision>(), &["f16", "auto, f32 or bf16"]);
    Ok(())
}
