//! The ops that blocks of one's own are made of, each alone.

use mobigrad::geometry::{Padding, Window};
use mobigrad::kernels::Simd;
use mobigrad::ndarray::{arr1, arr2};
use mobigrad::nn::Activation::Relu6;
use mobigrad::{Result, Runtime, Var};

use crate::oracle::{Binary, Norm, Unary, centered, check};
use crate::trial::{Dice, assert_refused};

const SHAPES: [&[usize]; 4] = [&[1], &[37], &[3, 5, 1], &[2, 3, 5, 19]];

#[test]
fn functions_of_one_element() {
    let signed = [
        Unary::ABS,
        Unary::CLAMP,
        Unary::EXP,
        Unary::GELU,
        Unary::LEAKY_RELU,
        Unary::SHIFT,
        Unary::TANH,
    ];
    for shape in SHAPES {
        signed.iter().for_each(|op| check(|g| g.between(shape, [-4.0, 4.0]).unary(op)));
        [Unary::LOG, Unary::SQRT]
            .iter()
            .for_each(|op| check(|g| g.between(shape, [0.05, 9.0]).unary(op)));
    }
    check(|g| g.x(&[3, 40_001]).unary(&Unary::GELU));
}

#[test]
fn functions_of_two_elements_broadcast() {
    let full: &[usize] = &[2, 3, 5, 19];
    for other in [full, &[], &[19], &[2, 1, 1, 19], &[2, 3, 5, 1], &[3, 1, 19], &[4, 1, 1, 1, 1]] {
        for [a, b] in [[full, other], [other, full]] {
            check(|g| g.x(a) / g.between(b, [0.3, 2.0]));
            check(|g| g.constant(a) / g.between(b, [0.3, 2.0]));
            check(|g| g.x(a).binary(Binary::Minimum, g.x(b)));
            check(|g| g.x(a).binary(Binary::Maximum, g.constant(b)));
        }
    }
    check(|g| g.x(&[9, 1201, 19]) / g.between(&[19], [0.3, 2.0]));
}

#[test]
fn values_at_the_edges_are_pytorchs() -> Result<()> {
    let (inf, nan) = (f32::INFINITY, f32::NAN);
    type Case = (fn(Var) -> Result<Var>, [f32; 4], [f32; 4]);
    let cases: [Case; 8] = [
        (Var::exp, [-inf, 89.0, inf, nan], [0.0, inf, inf, nan]),
        (Var::log, [0.0, -1.0, inf, nan], [-inf, nan, inf, nan]),
        (Var::sqrt, [0.0, -1.0, inf, nan], [0.0, nan, inf, nan]),
        (Var::tanh, [-inf, 50.0, inf, nan], [-1.0, 1.0, 1.0, nan]),
        (Var::gelu, [-1e9, 0.0, 1e9, nan], [0.0, 0.0, 1e9, nan]),
        (|x| x.clamp(0.0, 1.0), [-inf, 0.5, inf, nan], [0.0, 0.5, 1.0, nan]),
        (
            |x| x.clone().maximum(&x.channel_shuffle(2)?),
            [1.0, nan, 2.0, -inf],
            [1.0, nan, nan, -inf],
        ),
        (Var::softmax, [1e30, -inf, 1e30, -1e30], [0.5, 0.0, 0.5, 0.0]),
    ];
    for simd in Simd::available() {
        let runtime = Runtime::new(0).simd(simd);
        for (op, given, expected) in cases {
            let got = op(runtime.infer().input(arr1(&given)))?.tensor()?;
            let is_alike = |(a, b): (&f32, f32)| *a == b || (a.is_nan() && b.is_nan());
            assert!(
                got.as_slice().iter().zip(expected).all(is_alike),
                "{simd:?}: {given:?} gave {got:?}"
            );
        }
        let tape = runtime.train();
        let x = tape.variable(arr1(&[0.0, 1.0, 2.0]))?;
        let kinks = (x.clone().abs()? + x.clone().clamp(1.0, 1.5)?)?;
        let sum = (kinks + x.clone().minimum(&tape.input(arr1(&[2.0])))?)?.sum()?;
        assert_eq!(sum.backward()?.of(&x).unwrap().as_slice(), [1.0, 3.0, 1.5]);
        let teacher = runtime.infer().input(arr2(&[[0.0, -inf]]));
        let loss =
            teacher.tape().input(arr2(&[[0.0, 0.0]])).kl_divergence(&teacher, 1.0)?.item()?;
        assert!((loss - 2f32.ln()).abs() < 1e-6);
    }
    Ok(())
}

#[test]
fn softmax_and_norms() {
    for channels in [1, 2, 3, 5, 8, 16, 19, 32, 41, 300] {
        check(|g| g.between(&[3, 7, channels], [-6.0, 6.0]).softmax());
        check(|g| g.between(&[11, channels], [-60.0, 60.0]).log_softmax());
    }
    for channels in [3, 16, 19, 41, 300] {
        check(|g| g.x(&[3, 7, channels]).image_norm(None));
        check(|g| g.constant(&[channels]).image_norm(None));
    }
    for (groups, channels) in [(1, 1), (1, 19), (3, 3), (4, 20), (8, 64)] {
        check(|g| g.x(&[3, 5, 7, channels]).image_norm(Some(groups)));
    }
    for groups in [None, Some(2)] {
        check(|g| g.between(&[2, 5, 7, 18], [99.0, 101.0]).image_norm(groups));
        check(|g| g.x(&[3, 41, 43, 22]).image_norm(groups));
    }
    check(|g| g.x(&[301, 5, 5, 6]).image_norm(Some(3)));
    check(|g| g.x(&[9001, 13]).softmax());
}

#[test]
fn losses() {
    for shape in SHAPES {
        check(|g| g.between(shape, [-3.0, 3.0]).huber(g.x(shape), 0.75));
        check(|g| g.between(shape, [-6.0, 6.0]).kl_divergence(g.between(shape, [-6.0, 6.0]), 2.5));
        for (alpha, gamma) in [(None, 0.0), (Some(0.25), 2.0), (Some(0.6), 0.5)] {
            check(|g| {
                g.between(shape, [-8.0, 8.0]).focal(g.between(shape, [0.01, 0.99]), alpha, gamma)
            });
        }
    }
}

#[test]
fn matrix_products() {
    let pairs: [[&[usize]; 2]; 6] = [
        [&[5, 19], &[19, 7]],
        [&[3, 1, 1], &[3, 1, 35]],
        [&[2, 3, 9, 17], &[2, 3, 17, 9]],
        [&[2, 3, 9, 17], &[2, 1, 17, 2]],
        [&[9, 4], &[70, 4, 3]],
        [&[9, 120, 64], &[9, 64, 49]],
    ];
    for [a, b] in pairs {
        check(|g| g.x(a).matmul(g.x(b)));
        check(|g| g.constant(a).matmul(g.x(b)));
        check(|g| g.x(a).matmul(g.constant(b)));
    }
}

#[test]
fn grouped_convolutions() {
    let lopsided = Window::new([2, 3])
        .stride([3, 1])
        .dilation([2, 1])
        .padding(Padding::Explicit([2, 0, 1, 2]));
    for window in [centered(1, 1), centered(3, 2), lopsided] {
        for (inputs, outputs, groups) in
            [(6, 4, 2), (5, 7, 1), (5, 10, 5), (38, 34, 2), (48, 96, 12), (64, 32, 32)]
        {
            check(|g| g.x(&[3, 5, 6, inputs]).grouped(outputs, groups, window, groups % 2 == 0));
        }
    }
    check(|g| g.constant(&[2, 5, 6, 32]).grouped(32, 2, centered(3, 1), false));
    check(|g| g.x(&[19, 23, 21, 32]).grouped(32, 2, centered(3, 2), false));
    check(|g| g.x(&[37, 23, 21, 32]).grouped(48, 4, centered(1, 1), true));
}

#[test]
fn transposed_convolutions() {
    let same = |size, stride| Window::new(size).stride(stride).padding(Padding::Same);
    let lopsided = Window::new([3, 2])
        .stride([2, 3])
        .dilation([1, 2])
        .padding(Padding::Explicit([1, 0, 2, 1]));
    for (window, [rows, columns]) in [
        (same(4, 2), [10, 12]),
        (same(3, 2), [10, 12]),
        (same(1, 3), [15, 18]),
        (Window::new(2).stride(2), [10, 12]),
        (centered(3, 2), [9, 11]),
        (centered(5, 1), [5, 6]),
        (lopsided, [10, 15]),
    ] {
        for (inputs, outputs) in [(1, 1), (3, 21), (19, 2)] {
            check(|g| g.x(&[2, 5, 6, inputs]).transposed([rows, columns, outputs], window));
        }
    }
}

#[test]
fn resizing() {
    for size in [[10, 14], [5, 7], [3, 2], [1, 1], [13, 4]] {
        for channels in [1, 3, 16, 41] {
            [false, true]
                .into_iter()
                .for_each(|bilinear| check(|g| g.x(&[2, 5, 7, channels]).resize(bilinear, size)));
        }
    }
    for size in [[23, 40], [9, 11]] {
        [1, 2, 3].into_iter().for_each(|channels| {
            check(|g| g.x(&[3, 20, 21, channels]).resize(channels != 2, size))
        });
    }
    check(|g| g.x(&[3, 20, 21, 24]).resize(true, [40, 42]));
}

#[test]
fn random_moves() {
    let mut dice = Dice::new(7);
    for _ in 0..120 {
        let mut shape =
            Vec::from_iter((0..=dice.below(4)).map(|_| [1, 2, 3, 5, 8, 17][dice.below(6)]));
        let (rank, axis) = (shape.len(), dice.below(shape.len()));
        shape[dice.below(rank)] = [4, 19, 70][dice.below(3)];
        if shape.iter().product::<usize>() > 8000 {
            continue;
        }
        let mut order = Vec::from_iter(0..rank);
        (0..rank).for_each(|place| order.swap(place, dice.below(rank)));
        let zeros =
            Vec::from_iter((0..rank).map(|_| [[0, 0], [0, 0], [1, 0], [2, 3]][dice.below(4)]));
        let start = dice.below(shape[axis]);
        let end = start + 1 + dice.below(shape[axis] - start);
        check(|g| g.x(&shape).permute(&order));
        check(|g| g.x(&shape).pad(&zeros));
        check(|g| g.x(&shape).slice(axis, start..end));
        check(|g| g.x(&shape).rotate(axis, start));
    }
}

#[test]
fn large_moves() {
    for order in [[0, 3, 1, 2], [3, 2, 1, 0], [0, 2, 1, 3], [0, 1, 3, 2]] {
        check(|g| g.x(&[2, 3, 131, 70]).permute(&order));
    }
    for (channels, groups) in [(4, 2), (6, 3), (58, 2), (240, 3), (240, 60)] {
        check(|g| g.x(&[2, 9, 11, channels]).channel_shuffle(groups));
    }
    check(|g| g.x(&[90_001]).slice(0, 7..80_000));
    check(|g| g.x(&[70_001]).pad(&[[30_000, 5]]));
    check(|g| g.x(&[5, 91, 72]).slice(2, 18..72).pad(&[[0, 0], [0, 0], [40, 1]]));
    check(|g| g.x(&[2, 70, 67, 3]).permute(&[0, 2, 1, 3]));
    check(|g| g.x(&[3, 91, 70, 3]).slice(3, 1..2));
}

#[test]
fn slices_add_to_the_gradients_of_other_readers() {
    for slice_first in [false, true] {
        check(|g| {
            let x = g.x(&[2, 4, 5, 6]).dense(8, 1, 1).norm(Norm::Batch).activate(Relu6);
            if slice_first {
                x.slice(3, 1..4) * x.dense(3, 3, 1)
            } else {
                (x + x.scale(2.0)).slice(3, 0..3) * x.slice(3, 2..5)
            }
        });
    }
}

#[test]
fn shapes_that_cannot_work_are_named() -> Result<()> {
    let tape = Runtime::new(0).infer();
    let [x, three, filter] =
        [&[2, 4, 5, 6][..], &[3], &[3, 3, 2, 4]].map(|shape| tape.placeholder(shape).unwrap());
    let (x, window) = (|| x.clone(), Window::new(3));
    assert_refused(x().slice(4, 0..1), &["slice", "no axis 4"]);
    assert_refused(x().slice(1, 2..5), &["2..5", "[2, 4, 5, 6]"]);
    assert_refused(x().split(3, [2, usize::MAX]), &["split", "do not add up"]);
    assert_refused(x().permute(&[0, 1, 1, 3]), &["permute", "each axis"]);
    assert_refused(x().pad(&[[1, 1]]), &["1 pairs"]);
    assert_refused(x().pad(&[[usize::MAX, 1]; 4]), &["overflows"]);
    assert_refused(x().resize_bilinear(0), &["resize_bilinear", "[0, 0]"]);
    assert_refused(x().layer_norm(&three, &three, 1e-5), &["6 channels", "[3]"]);
    assert_refused(x().clamp(1.0, f32::NAN), &["clamp", "NaN"]);
    assert_refused(x().matmul(&x()), &["6 columns meet 5 rows"]);
    assert_refused(&x() / &three, &["divide", "do not broadcast"]);
    assert_refused(x().huber_loss(&x(), 0.0), &["delta is 0"]);
    assert_refused(x().focal_loss(&x(), Some(2.0), 2.0), &["alpha is 2"]);
    assert_refused(x().kl_divergence(&x(), 0.0), &["temperature is 0"]);
    assert_refused(x().conv_transpose2d(&filter, None, window), &["6 channels", "expects 4"]);
    assert_refused(x().grouped_conv2d(&filter, None, 2, window), &["2 groups of 2"]);
    for groups in [0, 4] {
        assert_refused(x().channel_shuffle(groups), &["groups do not divide"]);
        assert_refused(x().group_norm(groups, &three, &three, 1e-5), &["groups do not divide"]);
        assert_refused(x().grouped_conv2d(&filter, None, groups, window), &["groups must divide"]);
    }
    Ok(())
}

#[test]
fn an_empty_batch_passes_through() -> Result<()> {
    let tape = Runtime::new(0).train();
    let [x, scale, filter] = [&[0, 4, 6, 6][..], &[6], &[1, 1, 3, 6]]
        .map(|shape| tape.variable(mobigrad::ndarray::ArrayD::ones(shape)).unwrap());
    let y =
        x.grouped_conv2d(&filter, None, 2, Window::new(1))?.group_norm(2, &scale, &scale, 1e-5)?;
    let y = y
        .layer_norm(&scale, &scale, 1e-5)?
        .channel_shuffle(2)?
        .softmax()?
        .resize_bilinear(6)?
        .gelu()?;
    let y =
        (y.clone().matmul(&y.transpose()?)? / &scale)?.pad(&[[1, 0]; 4])?.slice(1, 0..2)?.sum()?;
    assert_eq!(y.item()?, 0.0);
    let gradients = y.backward()?;
    assert!(
        [scale, filter].iter().all(|it| gradients
            .of(it)
            .unwrap()
            .as_slice()
            .iter()
            .all(|&x| x == 0.0))
    );
    Ok(())
}

#[test]
fn fake_quantize_rounds_passes_gradients_in_range_and_fuses() -> Result<()> {
    let values = Vec::from_iter((0..2 * 9 * 7 * 19).map(|at| (at % 401) as f32 * 0.0173 - 2.0003));
    let rounded = |x: f32| (x / 0.01).round().clamp(-55.0, 200.0) * 0.01;
    let identity =
        mobigrad::ndarray::Array2::<f32>::eye(19).into_shape_with_order([1, 1, 19, 19]).unwrap();
    for simd in Simd::available() {
        for (runtime, fuses) in [(Runtime::new(0), true), (Runtime::new(0).unfused(), false)] {
            let runtime = runtime.simd(simd);
            for tape in [runtime.infer(), runtime.train()] {
                let (x, filter) = (
                    tape.variable(mobigrad::Tensor::new(&[2, 9, 7, 19], values.clone())?)?,
                    tape.input(identity.clone()),
                );
                let copy = |x: Var| x.conv2d(&filter, None, Window::new(1));
                let y = copy(copy(x.clone())?.fake_quantize(-0.55, 2.0)?)?;
                for (got, &x) in y.tensor()?.as_slice().iter().zip(&values) {
                    let is_tie = ((x / 0.01).fract().abs() - 0.5).abs() < 1e-3;
                    assert!(is_tie || (got - rounded(x)).abs() < 1e-5, "{x} gave {got}");
                }
                if tape.mode() == mobigrad::Mode::Train {
                    let expected =
                        values.iter().map(|&x| f32::from(u8::from(-0.555 < x && x < 2.005)));
                    assert_eq!(
                        y.sum()?.backward()?.of(&x).unwrap().as_slice(),
                        Vec::from_iter(expected)
                    );
                }
                let ledger = runtime.take_ledger();
                let is_sweep =
                    |name: String| name.contains("fake_quantize") && !name.contains("conv2d");
                assert!(
                    !fuses
                        || !ledger.launches().iter().any(|it| it.bytes > 0 && is_sweep(it.name()))
                );
            }
        }
    }
    let x = Runtime::new(0).infer().input(arr1(&[1.0]));
    for [low, high] in [[0.5, 1.0], [0.0, 0.0], [0.0, f32::INFINITY], [f32::NAN, 1.0]] {
        assert_refused(x.clone().fake_quantize(low, high), &["fake_quantize", "range"]);
    }
    Ok(())
}
