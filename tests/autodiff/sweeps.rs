//! Ops with no convolution to ride on, on shapes that reach each way of cutting a flat sweep.

use mobigrad::ndarray::{Array4, arr2, s};
use mobigrad::nn::{Activation, BatchNorm, Layer};
use mobigrad::ops::CrossEntropy;
use mobigrad::{Result, Runtime, Tensor};

use crate::oracle::{Norm, check};
use crate::trial::{Dice, narrow};

const SHAPES: [[usize; 4]; 8] = [
    // Many small images to a run, and a last run that is short.
    [301, 2, 1, 3],
    // Rows that add up to whole lines, and rows that never do.
    [3, 5, 7, 40],
    [2, 9, 11, 23],
    // Rows too long for one table, with many pixels and with few.
    [2, 3, 3, 2101],
    [1, 1, 2, 20_011],
    // Several tasks and several chains of sums to an image.
    [1, 263, 257, 1],
    [1, 151, 149, 3],
    [2, 1, 530, 130],
];

#[test]
fn an_operand_repeated_along_any_axes() {
    for shape in SHAPES {
        for kept in [0b0001, 0b1001, 0b1110, 0b1000, 0b0101] {
            let short =
                [0, 1, 2, 3].map(|axis| if kept & (8 >> axis) > 0 { shape[axis] } else { 1 });
            check(|g| (g.x(&short) + g.x(&shape)) * g.x(&short));
        }
    }
}

#[test]
fn sums_along_any_axis() {
    for shape in SHAPES {
        for axis in 0..4 {
            check(|g| g.between(&shape, [0.0, 1.0]).mean_axis(axis));
        }
    }
}

#[test]
fn a_norm_an_activation_and_a_gate() {
    for shape in SHAPES {
        // The batch's statistics over two pixels would magnify rounding errors.
        let kind = if shape[..3] == [1, 1, 2] { Norm::FrozenStatistics } else { Norm::Batch };
        check(|g| g.x(&shape).norm(kind).activate(Activation::Silu));
        check(|g| {
            let x = g.x(&shape);
            x * x.squeeze()
        });
    }
}

#[test]
fn a_lone_norm_survives_a_mean_a_thousand_times_the_deviation() -> Result<()> {
    for channels in [1, 3, 150] {
        let images = narrow(&(Dice::new(0).noise([2, 90, 91, channels]) * 3f64.sqrt() + 1000.0));
        let (norm, runtime) = (BatchNorm::new(channels), Runtime::new(0));
        runtime.initialize(&norm)?;
        let output = norm.forward(runtime.train().input(images))?.tensor()?;
        for channel in 0..channels {
            let values = output.view().slice(s![.., .., .., channel]).mapv(f64::from);
            let (mean, deviation) = (values.mean().unwrap(), values.std(0.0));
            assert!(mean.abs() < 1e-3 && (deviation - 1.0).abs() < 1e-4, "{mean} {deviation}");
        }
    }
    Ok(())
}

#[test]
fn joining_few_channels() {
    for widths in [[1, 1, 1], [3, 0, 2], [1, 7, 8], [2, 1, 14], [33, 5, 16]] {
        for rows in [1, 17, 4099] {
            let [a, b, c] = widths.map(|width| [rows, width]);
            check(|g| g.x(&a).concat(&[g.x(&b), g.x(&c)]));
        }
    }
}

#[test]
fn a_view_in_any_order_keeps_its_elements() {
    for shape in
        [[2, 1, 9, 7], [3, 3, 31, 17], [1, 4, 200, 201], [2, 300, 1, 3], [2, 37, 5, 29], [0; 4]]
    {
        let array: Array4<f32> = narrow(&Dice::new(0).noise(shape));
        for axes in [[0, 1, 2, 3], [0, 2, 3, 1], [0, 3, 1, 2], [3, 2, 1, 0]] {
            let view = array.view().permuted_axes(axes);
            assert_eq!(Tensor::from(view).view(), view.into_dyn(), "{shape:?} {axes:?}");
            assert_eq!(Tensor::from(array.clone().permuted_axes(axes)).view(), view.into_dyn());
        }
    }
}

#[test]
fn a_class_at_minus_infinity_costs_nothing_unless_it_has_weight() -> Result<()> {
    let runtime = Runtime::new(0);
    let logits = || runtime.train().variable(arr2(&[[0.0, f32::NEG_INFINITY, 0.0]]));
    let soft = |logits| CrossEntropy::new().soft_loss(logits, arr2(&[[1.0, 0.0, 0.0]]));
    for loss in [&soft as &dyn Fn(_) -> _, &|logits| CrossEntropy::new().loss(logits, &[0])] {
        let logits = logits()?;
        let loss = loss(logits.clone())?;
        assert!((loss.item()? - 2f32.ln()).abs() < 1e-6);
        assert_eq!(loss.backward()?.of(&logits).unwrap().as_slice(), [-0.5, 0.0, 0.5]);
    }
    assert_eq!(logits()?.cross_entropy(&[1])?.item()?, f32::INFINITY);
    Ok(())
}
