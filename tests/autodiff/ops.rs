//! Each op alone, on odd sizes and on channel counts that are no multiple of a vector.

use mobigrad::geometry::{Padding, Window};
use mobigrad::kernels::Simd;
use mobigrad::ndarray::{arr1, arr2};
use mobigrad::nn::Activation::{self, *};
use mobigrad::ops::RunningStatistics;
use mobigrad::{Mode, Result, Runtime};

use crate::oracle::{Norm, centered, check, check_in};

pub const ACTIVATIONS: [Activation; 7] =
    [Identity, Relu, Relu6, HardSigmoid, HardSwish, Sigmoid, Silu];
const CHANNELS: [usize; 5] = [1, 3, 16, 19, 41];

#[test]
fn convolutions() {
    let lopsided = Window::new([2, 3]).stride([3, 1]).dilation([2, 3]);
    for window in [
        centered(1, 1),
        centered(1, 2),
        centered(3, 1),
        centered(5, 2),
        Window::new(3).stride(2).padding(Padding::Same),
        lopsided.padding(Padding::Explicit([4, 0, 1, 2])),
    ] {
        for (channels, bias) in CHANNELS.into_iter().zip([true, false, true, true, false]) {
            for (depthwise, last) in [(false, 21), (true, 1), (true, 3)] {
                check(|g| g.x(&[2, 5, 9, channels]).convolution(depthwise, last, window, bias));
            }
        }
    }
}

#[test]
fn linear() {
    check(|g| g.x(&[5, 19]).linear(7, true));
    check(|g| g.x(&[19]).linear(1, true));
    check(|g| g.x(&[2, 3, 1]).linear(35, false));
    check(|g| g.x(&[3, 531]).linear(523, true));
}

#[test]
fn pools() {
    let same = Window::new([3, 2]).stride([1, 2]).padding(Padding::Same);
    for window in
        [centered(1, 2), centered(2, 2), centered(2, 3), centered(3, 2), centered(5, 1), same]
    {
        for channels in CHANNELS {
            check(|g| g.x(&[2, 7, 11, channels]).max_pool(window));
            check(|g| g.x(&[2, 7, 11, channels]).avg_pool(window));
        }
    }
}

#[test]
fn batch_norm() {
    for channels in CHANNELS {
        for leading in [&[3, 5, 7][..], &[9], &[2, 5], &[1, 1, 1]] {
            for kind in [Norm::Batch, Norm::FrozenStatistics, Norm::Frozen] {
                check(|g| g.x(&[leading, &[channels]].concat()).norm(kind));
            }
        }
    }
}

#[test]
fn activations() {
    for activation in ACTIVATIONS {
        for shape in [&[][..], &[37], &[3, 5, 1], &[2, 3, 5, 19]] {
            check(|g| g.between(shape, [-8.0, 8.0]).activate(activation));
        }
        check(|g| g.between(&[99], [-120.0, 120.0]).activate(activation));
    }
}

#[test]
fn slopes_at_kinks_are_pytorchs() {
    for activation in [Relu, Relu6, HardSigmoid, HardSwish] {
        check(|g| {
            g.coarse.set(true);
            g.leaf(arr1(&[-3.0, 0.0, 3.0, 6.0]).into_dyn()).activate(activation)
        });
    }
}

#[test]
fn a_nan_is_never_hidden() -> Result<()> {
    for simd in Simd::available() {
        let tape = Runtime::new(0).simd(simd).train();
        let nan = || tape.input(arr2(&[[f32::NAN, 1.0], [2.0, 3.0]]));
        for activation in ACTIVATIONS {
            assert!(nan().activate(activation)?.sum()?.item()?.is_nan(), "{activation:?} {simd:?}");
        }
        assert!(nan().reshape(&[1, 2, 2, 1])?.max_pool2d(Window::new(2))?.item()?.is_nan());
        assert!(nan().cross_entropy(&[1, 1])?.item()?.is_nan(), "{simd:?}");
        assert!(nan().binary_cross_entropy(&tape.placeholder(&[2, 2])?)?.item()?.is_nan());
    }
    Ok(())
}

#[test]
fn arithmetic_broadcasts_as_numpy_does() {
    let shapes: [&[usize]; 9] = [
        &[3, 5, 2, 19],
        &[3, 1, 1, 19],
        &[3, 1, 1, 1],
        &[3, 5, 2, 1],
        &[1, 5, 1, 19],
        &[2, 19],
        &[19],
        &[1],
        &[],
    ];
    for a in shapes {
        for b in shapes {
            check(|g| g.x(a) + g.x(b));
            check(|g| g.x(a) - g.x(b));
            check(|g| g.x(a) * g.x(b));
        }
        check(|g| g.x(a).scale(-2.5));
        check(|g| g.constant(shapes[0]) * g.x(a));
        check(|g| g.x(shapes[0]) * g.constant(a));
    }
}

#[test]
fn reductions() {
    for shape in [&[3, 5, 7, 19][..], &[2, 1, 1, 3], &[2, 9, 3, 1], &[4, 3, 17], &[5, 37], &[9001]]
    {
        check(|g| g.between(shape, [0.0, 1.0]).sum());
        check(|g| g.between(shape, [0.0, 1.0]).mean());
        for axis in 0..shape.len() {
            check(|g| g.between(shape, [0.0, 1.0]).sum_axis(axis));
            check(|g| g.between(shape, [0.0, 1.0]).mean_axis(axis));
        }
        if shape.len() == 4 {
            check(|g| g.x(shape).global_avg_pool());
        }
    }
}

#[test]
fn shape_ops() {
    check(|g| g.x(&[2, 3, 5, 7]).reshape(&[7, 30]));
    check(|g| g.x(&[2, 3, 5, 7]).reshaped_by(&[2, 105], |x, _| x.flatten()));
    check(|g| g.x(&[2, 3, 5, 7]).concat(&[g.constant(&[2, 3, 5, 1]), g.x(&[2, 3, 5, 19])]));
    check(|g| g.x(&[5]).concat(&[]));
    check(|g| g.x(&[2, 19]).detach() * g.x(&[2, 19]));
}

#[test]
fn losses() {
    for (shape, bound) in [([7, 10], 3.0), ([1, 2], 1.0), ([3, 1], 1.0), ([5, 1001], 100.0)] {
        let range = [-bound, bound];
        for (smoothing, is_weighted) in [(0.0, false), (0.1, false), (0.0, true), (0.3, true)] {
            for is_soft in [false, true] {
                check(|g| g.between(&shape, range).cross_entropy(is_soft, smoothing, is_weighted));
            }
        }
        check(|g| g.between(&shape, range).binary_cross_entropy(g.between(&shape, [0.0, 1.0])));
        check(|g| g.between(&shape, range).mean_squared_error(g.x(&shape)));
    }
    check(|g| g.between(&[4, 9], [998.0, 1002.0]).cross_entropy(false, 0.1, false));
}

#[test]
fn work_that_is_cut_into_tasks() {
    let shape = &[3, 45, 47, 19];
    check(|g| (g.x(shape) + g.x(&[47, 1])) * g.x(shape).scale(3.0));
    check(|g| g.x(shape).concat(&[g.x(shape)]).mean_axis(2).sum_axis(0));
    check(|g| g.x(shape).avg_pool(centered(3, 2)).global_avg_pool());
    check(|g| g.x(shape).mean_squared_error(g.x(shape)));
    check(|g| g.x(shape).binary_cross_entropy(g.between(shape, [0.0, 1.0])));
    check(|g| g.x(&[130, 1001]).cross_entropy(false, 0.1, true));
}

#[test]
fn an_empty_batch() {
    for mode in [Mode::Train, Mode::Infer] {
        check_in(mode, 0, |g| {
            let x = g.x(&[0, 6, 6, 3]).dense(5, 3, 1).norm(Norm::Batch).activate(Relu);
            let x = x.depthwise(3, 1).max_pool(centered(2, 2));
            (x * x.squeeze() + x).concat(&[x]).global_avg_pool().linear(4, true).sum()
        });
    }
}

/// A norm whose scale is zero makes all values tie, so the first of the window gets the gradient.
#[test]
fn a_max_pool_after_a_zero_scale_takes_the_first() -> Result<()> {
    let tape = Runtime::new(0).train();
    let statistics = RunningStatistics::new(1);
    Runtime::new(0).initialize(&statistics)?;
    let images = tape.input(arr1(&[-1.0, 1.0, 1.0, -1.0])).reshape(&[1, 2, 2, 1])?;
    let [scale, shift] = [tape.variable(arr1(&[0.0]))?, tape.variable(arr1(&[1.0]))?];
    let pooled = images.batch_norm(&scale, &shift, &statistics)?.max_pool2d(Window::new(2))?;
    let gradient = pooled.sum()?.backward()?.of(&scale).unwrap().as_slice()[0];
    assert!((gradient + 1.0).abs() < 1e-4, "{gradient}");
    Ok(())
}

/// Moments are summed around a pivot, which a bright corner must not pull far from the mean.
#[test]
fn a_variance_survives_a_few_outlying_first_pixels() -> Result<()> {
    let value = |pixel: usize| if pixel < 8 { 77.7 } else { (pixel as f32).sin() / 3.0 };
    let values: Vec<f32> = (0..4000).map(value).collect();
    let exact = arr1(&values).mapv(f64::from);
    let expected = (exact[0] - exact.mean().unwrap()) / (exact.var(0.0) + 1e-5).sqrt();
    for simd in Simd::available() {
        let (runtime, statistics) = (Runtime::new(0).simd(simd), RunningStatistics::new(16));
        runtime.initialize(&statistics)?;
        let tape = runtime.train();
        let [ones, zeros] = [1.0, 0.0].map(|value| tape.input(arr1(&[value; 16])));
        let matrix = ones.clone().reshape(&[1, 16])?;
        let copies = tape.input(arr1(&values)).reshape(&[4000, 1])?.linear(&matrix, None)?;
        let normed = copies.batch_norm(&ones, &zeros, &statistics)?.tensor()?;
        let error = (f64::from(normed.as_slice()[0]) / expected - 1.0).abs();
        assert!(error < 5e-6, "{error} on {simd:?}");
    }
    Ok(())
}
