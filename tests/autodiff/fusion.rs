//! Ops in the company that changes how they run. Each case runs fused and unfused.

use mobigrad::Mode;
use mobigrad::geometry::{Padding, Window};
use mobigrad::nn::Activation::*;

use crate::ops::ACTIVATIONS;
use crate::oracle::Norm::{self, *};
use crate::oracle::{Expr, Graph, centered, check, check_in};

pub const MODES: [Mode; 4] = [Mode::Train, Mode::Infer, Mode::Explain, Mode::Calibrate(0.25)];
/// Whether it is depthwise, its outputs or multiplier, its size and its stride.
const CONVOLUTIONS: [(bool, usize, usize, usize); 8] = [
    (false, 21, 1, 1),
    (false, 5, 3, 2),
    (false, 9, 3, 1),
    (true, 1, 3, 1),
    (true, 1, 3, 2),
    (true, 1, 5, 1),
    (true, 1, 5, 2),
    (true, 2, 2, 1),
];

fn convolve(x: Expr, index: usize, bias: bool) -> Expr {
    let (depthwise, last, size, stride) = CONVOLUTIONS[index % CONVOLUTIONS.len()];
    let padding = if bias || size == 2 { Padding::Same } else { Padding::Centered };
    x.convolution(depthwise, last, Window::new(size).stride(stride).padding(padding), bias)
}

fn maybe_norm(x: Expr, norm: Option<Norm>) -> Expr {
    norm.map_or(x, |norm| x.norm(norm))
}

pub fn excite(x: Expr) -> Expr {
    let reduced = x.squeeze().convolution(false, 5, Window::new(1), true).activate(Silu);
    x * reduced.convolution(false, x.channels(), Window::new(1), true).activate(Sigmoid)
}

/// A second convolution reads what each unit leaves pending, and finishes its gradient.
fn check_every_unit(mode: Mode, is_frozen: bool) {
    let mut count = 0;
    for first in [0, 1, 3, 6] {
        for bias in [false, true] {
            for norm in [None, Some(Batch), Some(FrozenStatistics), Some(Frozen)] {
                for activation in ACTIVATIONS {
                    count += 1;
                    check_in(mode, count as u64, |g| {
                        g.frozen.set(is_frozen);
                        let unit = convolve(g.x(&[2, 3, 8, 19]), first, bias);
                        let unit = maybe_norm(unit, norm).activate(activation);
                        g.frozen.set(false);
                        convolve(unit, count, false)
                    });
                }
            }
        }
    }
}

#[test]
fn every_unit_in_training() {
    check_every_unit(Mode::Train, false);
}

#[test]
fn every_unit_frozen() {
    check_every_unit(Mode::Train, true);
}

#[test]
fn every_unit_in_inference() {
    check_every_unit(Mode::Infer, false);
}

/// Each op takes an operand with a norm and an activation pending, and one with a gate on top.
#[test]
fn every_reader_of_pending_work() {
    let readers: [fn(Expr) -> Expr; 21] = [
        |x| x.max_pool(centered(3, 2)),
        |x| x.max_pool(centered(2, 2)),
        |x| x.avg_pool(centered(3, 1)),
        |x| x.global_avg_pool(),
        |x| x.mean_axis(2),
        |x| x.norm(Batch),
        |x| x.activate(HardSwish),
        |x| x.linear(5, true),
        |x| x.dense(5, 3, 2),
        |x| x.depthwise(3, 1),
        |x| x.convolution(true, 3, centered(3, 2), true),
        |x| x.reshape(&[2, 19, 35]),
        |x| x.concat(&[x]),
        |x| x + x,
        |x| x * x,
        |x| x - x.squeeze(),
        |x| x.detach() * x,
        |x| x + x.depthwise(3, 1).norm(Batch),
        |x| (x.dense(19, 1, 1).norm(Batch) + x).activate(Relu),
        |x| x.mean_squared_error(x.scale(0.5)),
        excite,
    ];
    for reader in readers {
        for mode in MODES {
            for gate in [|x| x, excite] as [fn(Expr) -> Expr; 2] {
                check_in(mode, 0, |g| {
                    reader(gate(g.x(&[2, 5, 7, 3]).dense(19, 1, 1).norm(Batch).activate(Relu6)))
                });
            }
        }
    }
}

/// A norm and a clamp stay pending through a pool, whether or not the pool alone reads them.
#[test]
fn a_max_pool_passes_pending_work_on() {
    let readers: [fn(Expr) -> Expr; 5] = [
        |x| x.max_pool(centered(3, 2)).depthwise(3, 1),
        |x| x.max_pool(centered(3, 1)).max_pool(centered(2, 2)).dense(5, 1, 1),
        |x| x.max_pool(centered(3, 1)).dense(19, 1, 1) + x,
        |x| x.depthwise(3, 1) + x.max_pool(centered(3, 1)).depthwise(3, 1),
        |x| x.max_pool(centered(3, 1)).depthwise(3, 1) + x.depthwise(3, 1),
    ];
    for reader in readers {
        for activation in [Identity, Relu, Relu6, HardSwish] {
            check(|g| reader(g.x(&[2, 5, 7, 3]).dense(19, 1, 1).norm(Batch).activate(activation)));
        }
    }
}

#[test]
fn a_max_pool_of_over_256_taps() {
    for size in [16, 17, 19] {
        check(|g| g.x(&[2, 23, 21, 9]).norm(Batch).activate(Silu).max_pool(centered(size, 4)));
    }
}

#[test]
fn gradients_of_shared_values_and_parameters_add() {
    check(|g| {
        let shared = [g.x(&[3, 3, 9, 1]), g.x(&[9])];
        let x = g.x(&[2, 5, 7, 9]).convolve_with(true, &shared, centered(3, 1)).activate(Relu);
        x.convolve_with(true, &shared, centered(3, 2)) * shared[1]
    });
    // Each stage of a unit is also read on its own.
    check(|g| {
        let convolved = g.x(&[2, 5, 7, 9]).depthwise(3, 1);
        let normed = convolved.norm(Batch);
        normed.activate(Relu6) + normed * convolved
    });
    // A filter and a bias that are computed, with work pending on them.
    for mode in MODES {
        check_in(mode, 0, |g| {
            let computed =
                [g.x(&[3, 3, 4, 9]).norm(Batch).activate(Silu), g.x(&[9]).activate(Relu)];
            g.x(&[2, 5, 7, 4]).convolve_with(false, &computed, centered(3, 1)).norm(Batch)
        });
    }
}

#[test]
fn a_mean_a_thousand_times_the_deviation() {
    for shape in [[2, 5, 7, 19], [4, 90, 91, 5]] {
        for is_convolved in [false, true] {
            check(|g| {
                g.tolerance.set(1e-3);
                g.largest_gain.set(1e4);
                let x = match is_convolved {
                    false => g.between(&shape, [998.25, 1001.75]),
                    true => {
                        let filter = g.between(&[1, 1, shape[3], 3], [0.5, 1.5]);
                        let bias = g.between(&[3], [1000.0, 1300.0]);
                        g.x(&shape).convolve_with(false, &[filter, bias], Window::new(1))
                    }
                };
                x.norm(Batch).activate(Silu)
            });
        }
    }
}

/// Ops on any earlier values, some of them frozen and some never read.
fn random_graph(g: &Graph) -> Expr<'_> {
    let below = |end: usize| g.dice.borrow_mut().below(end);
    let channels = || g.dice.borrow_mut().pick(&[1, 3, 8, 17, 24, 35]);
    g.frozen.set(below(2) == 0);
    let mut values = vec![g.x(&[1 + below(3), 2 + below(6), 2 + below(15), channels()])];
    for _ in 0..2 + below(9) {
        g.frozen.set(below(4) == 0);
        let x = values[if below(8) == 0 { below(values.len()) } else { values.len() - 1 }];
        let alike = Vec::from_iter(values.iter().filter(|other| other.shape() == x.shape()));
        let other = *alike[below(alike.len())];
        let norm = [Batch, Batch, FrozenStatistics, Frozen][below(4)];
        let activation = ACTIVATIONS[below(7)];
        values.push(match below(14) {
            0 | 1 => convolve(x, below(8), below(2) == 0),
            2 => convolve(x, below(8), below(2) == 0).norm(norm).activate(activation),
            3 => x.dense(channels(), 1, 1).norm(norm),
            4 => x.norm(norm),
            5 => x.activate(activation),
            6 => x + other,
            7 => other + x.depthwise(3, 1).norm(norm),
            8 => x * other,
            9 => x * other.squeeze().activate(activation),
            10 => x + other.squeeze(),
            11 => x.max_pool(centered(3, 1 + below(2))),
            12 => x.avg_pool(centered(3, 1 + below(2))),
            _ => x.concat(&[other]),
        });
    }
    let last = values[values.len() - 1];
    // The mean of a whole batch is a constant after a norm, which would leave nothing to compare.
    if below(3) == 0 && last.shape()[0] > 1 { last.global_avg_pool() } else { last }
}

#[test]
fn random_graphs() {
    for seed in 0..600 {
        let mode = if seed % 2 == 0 { Mode::Train } else { MODES[seed as usize / 2 % 4] };
        check_in(mode, seed, random_graph);
    }
}

#[test]
fn work_that_is_cut_into_tasks() {
    for mode in [Mode::Train, Mode::Infer] {
        for (input, expanded, size, stride) in [
            ([2, 29, 31, 24], 72, 3, 1),
            ([1, 57, 55, 9], 40, 5, 2),
            ([3, 7, 7, 161], 530, 5, 1),
            ([33, 3, 3, 40], 120, 3, 2),
        ] {
            check_in(mode, 0, |g| {
                let x = g.x(&input).norm(Batch);
                let wide = x.dense(expanded, 1, 1).norm(Batch).activate(Silu);
                let wide = excite(wide.depthwise(size, stride).norm(Batch).activate(Silu));
                let y = wide.dense(input[3], 1, 1).norm(Batch);
                if stride == 1 { y + x } else { y.global_avg_pool() }
            });
        }
        check_in(mode, 0, |g| {
            g.coarse.set(true);
            let x = g.x(&[3, 63, 65, 3]).dense(33, 3, 2).norm(Batch).activate(Relu6);
            x.max_pool(centered(3, 2)).dense(19, 3, 1).norm(Batch)
        });
    }
}

/// Bands within an image, with and without a residual, and then groups of whole images.
#[test]
fn folded_convolutions_in_a_chain() {
    for (input, expanded, size, stride) in [
        ([1, 61, 59, 9], 77, 3, 1),
        ([3, 45, 41, 5], 72, 5, 2),
        ([2, 37, 131, 3], 33, 7, 1),
        ([37, 9, 11, 8], 75, 3, 1),
    ] {
        check_in(Mode::Infer, 0, |g| {
            let x = g.constant(&input);
            let wide = x.dense(expanded, 1, 1).norm(Batch).activate(Relu6);
            let wide = wide.depthwise(size, stride).norm(Batch).activate(HardSwish);
            let y = wide.dense(input[3], 1, 1).norm(Batch);
            if stride == 1 { y + x } else { y }
        });
    }
    for padding in [Padding::Valid, Padding::Same, Padding::Explicit([2, 0, 1, 2])] {
        check_in(Mode::Infer, 0, |g| {
            let window = Window::new(3).stride(2).padding(padding);
            let x =
                g.constant(&[2, 150, 141, 3]).convolution(false, 40, window, true).activate(Relu);
            let x = x.convolution(true, 2, window.dilation(2), false).activate(Silu);
            x.dense(7, 1, 2).activate(Relu6).dense(5, 3, 1)
        });
    }
}

/// The pool is summed from bands or from groups of images, and the gate goes into a paired, a plain
/// or a transposed filter.
#[test]
fn squeeze_and_excite_rides_on_a_chain() {
    for (input, expanded, outputs) in
        [([1, 61, 59, 9], 77, 40), ([27, 11, 13, 5], 72, 64), ([3, 35, 31, 4], 131, 2)]
    {
        check_in(Mode::Infer, 0, |g| {
            let wide = g.constant(&input).dense(expanded, 1, 1).norm(Batch).activate(Silu);
            let wide = excite(wide.depthwise(3, 1).norm(Batch).activate(Silu));
            wide.dense(outputs, 1, 1).norm(Batch).activate(HardSwish)
        });
    }
    check_in(Mode::Infer, 0, |g| g.constant(&[2, 45, 41, 3]).linear(72, true).global_avg_pool());
}

/// A filter is packed once for inference, in a way that depends on its dilation.
#[test]
fn a_folded_filter_serves_two_dilations() {
    check_in(Mode::Infer, 0, |g| {
        let (x, shared) = (g.constant(&[2, 7, 9, 3]), [g.x(&[3, 3, 3, 8]), g.x(&[8])]);
        let window = Window::new(3).padding(Padding::Same);
        x.convolve_with(false, &shared, window.dilation(2))
            + x.convolve_with(false, &shared, window)
    });
}

#[test]
fn rows_so_wide_that_they_are_cut_into_strips() {
    for (size, stride) in [(3, 1), (5, 2)] {
        check(|g| {
            let x = g.x(&[2, 5, 601, 67]).norm(Batch).activate(Silu);
            x.depthwise(size, stride).norm(Batch)
        });
    }
}

/// A stem whose output, and so its gradient, is large enough to bypass the caches.
fn stem(g: &Graph, channels: usize) -> Expr<'_> {
    g.coarse.set(true);
    let batch = (4usize << 20).div_ceil(123 * 119 * channels);
    g.constant(&[batch, 123, 119, 3]).dense(channels, 1, 1).norm(Batch).activate(Relu6)
}

#[test]
fn streamed_through_depthwise() {
    check(|g| stem(g, 24).depthwise(3, 1).norm(Batch).dense(3, 1, 1));
    check(|g| stem(g, 33).depthwise(3, 2).norm(Batch));
}

#[test]
fn streamed_through_pools_and_residuals() {
    check(|g| stem(g, 33).max_pool(centered(3, 2)));
    check(|g| stem(g, 32).max_pool(centered(3, 2)).depthwise(3, 1).norm(Batch));
    for mode in [Mode::Train, Mode::Infer] {
        check_in(mode, 0, |g| {
            let x = stem(g, 24);
            (x.depthwise(3, 1).norm(Batch) + x).dense(2, 3, 2)
        });
    }
}
