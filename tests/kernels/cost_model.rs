//! The test values of TensorFlow's op-level cost estimator, and counts made by hand.

use mobigrad::Result;
use mobigrad::cost::{self, Cost, Device};
use mobigrad::kernels::{Convolution, MaxPool, Padding};

const DEVICE: Device = Device { gflops_per_s: 10.0, gb_per_s: 4.0 };

/// The compute time, rounded up. The slack absorbs the rounding of seconds as a float.
fn nanoseconds(cost: Cost) -> u64 {
    (DEVICE.compute_seconds(cost) * 1e9 - 1e-3).ceil() as u64
}

#[test]
fn convolutions() -> Result<()> {
    let [dense, depthwise] =
        [Convolution::dense(), Convolution::depthwise()].map(|op| op.padding(Padding::Same));
    let cost = |op: Convolution, x, w| op.geometry(x, w).map(|layer| cost::convolution(&layer));
    assert_eq!(nanoseconds(cost(dense, [16, 19, 19, 48], [5, 5, 48, 256])?), 354_877_440);
    assert_eq!(nanoseconds(cost(depthwise, [16, 19, 19, 48], [5, 5, 48, 3])?), 4_158_720);
    let expected = Cost { flops: 2304, bytes: 4 * (128 + 72 + 128) };
    assert_eq!(cost(depthwise, [1, 4, 4, 8], [3, 3, 8, 1])?, expected);
    let expected = Cost { flops: 2 * 24 * 6 * 3 * 5, bytes: 4 * (210 + 90 + 120) };
    assert_eq!(cost(dense.stride(2), [2, 5, 7, 3], [2, 3, 3, 5])?, expected);
    Ok(())
}

#[test]
fn pools() -> Result<()> {
    for (size, stride, padding, side, forward, gradient) in [
        (3, 2, Padding::Same, 10, 307_200, 614_400),
        (1, 2, Padding::Same, 10, 38_400, 153_600),
        (2, 3, Padding::Valid, 7, 56_448, 210_048),
    ] {
        let pool =
            MaxPool::new(size).stride(stride).padding(padding).geometry([10, 20, 20, 384])?;
        assert_eq!(nanoseconds(cost::max_pool(&pool, 8)), forward);
        assert_eq!(nanoseconds(cost::max_pool_grad(&pool)), gradient);
        let (inputs, outputs) = (10 * 20 * 20 * 384, 10 * side * side * 384);
        let bytes = 4 * inputs + 12 * outputs;
        assert_eq!(cost::max_pool(&pool, 8).bytes, bytes);
        assert_eq!(cost::argmax_grad(&pool, 8), Cost { flops: outputs, bytes });
    }
    Ok(())
}

#[test]
fn batch_norms() {
    assert_eq!(nanoseconds(cost::batch_norm_training(4000, 96)), 153_706);
    assert_eq!(nanoseconds(cost::batch_norm_training(4000, 32)), 51_236);
    assert_eq!(nanoseconds(cost::batch_norm_inference(4000, 96)), 76_800);
    assert_eq!(nanoseconds(cost::batch_norm_inference(4000, 32)), 25_600);
    assert_eq!(nanoseconds(cost::batch_norm_grad(4000, 96)), 422_496);
    assert_eq!(nanoseconds(cost::batch_norm_grad(128 * 7 * 7, 384)), 2_649_677);
}

#[test]
fn predicted_time_is_the_larger_or_the_sum() {
    for (flops, bytes, roofline, serial) in [(30, 4, 3.0, 4.0), (10, 20, 5.0, 6.0)] {
        let cost = Cost { flops: flops * 1_000_000_000, bytes: bytes * 1_000_000_000 };
        assert_eq!(DEVICE.roofline_seconds(cost), roofline);
        assert_eq!(DEVICE.serial_seconds(cost), serial);
    }
}
