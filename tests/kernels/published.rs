//! TensorFlow's published values, and inputs on which other frameworks have gone wrong.

use mobigrad::Result;
use mobigrad::kernels::{Convolution, MaxPool, Padding, Simd};
use mobigrad::ndarray::Array4;

fn array(shape: [usize; 4], values: &[i16]) -> Array4<f32> {
    Array4::from_shape_vec(shape, values.iter().map(|&value| value.into()).collect()).unwrap()
}

/// 1, 2, 3, ...
fn counting(shape: [usize; 4]) -> Array4<f32> {
    array(shape, &Vec::from_iter(1..=shape.iter().product::<usize>() as i16))
}

#[track_caller]
fn assert_values(got: Array4<f32>, expected: &[i16]) {
    assert_eq!(got, array(got.dim().into(), expected));
}

/// The output, the input gradient and the filter gradient of operands that count up.
fn passes(op: Convolution, input: [usize; 4], filter: [usize; 4]) -> Result<[Array4<f32>; 3]> {
    let [x, w, dy] = [input, filter, op.output_shape(input, filter)?].map(counting);
    Ok([
        op.forward(x.view(), w.view(), None)?,
        op.backprop_input(input, w.view(), dy.view())?,
        op.backprop_filter(x.view(), filter, dy.view())?,
    ])
}

#[test]
fn tensorflow_convolutions() -> Result<()> {
    for simd in Simd::available() {
        let (dense, depthwise) = (Convolution::dense().simd(simd), Convolution::depthwise());
        let halving = dense.stride(2).padding(Padding::Same);
        let [y, ..] = passes(depthwise.simd(simd), [1, 2, 3, 2], [2, 2, 2, 2])?;
        assert_values(y, &[196, 216, 272, 296, 252, 280, 344, 376]);
        let [y, ..] = passes(halving, [1, 2, 3, 3], [2, 2, 3, 3])?;
        assert_values(y, &[2271, 2367, 2463, 1230, 1305, 1380]);
        let [_, dx, dw] = passes(dense, [1, 2, 3, 1], [2, 2, 1, 1])?;
        assert_values(dx, &[1, 4, 4, 3, 10, 8]);
        assert_values(dw, &[5, 8, 14, 17]);
        let [.., dw] = passes(dense.stride([1, 2]), [1, 3, 6, 1], [2, 2, 1, 1])?;
        assert_values(dw, &[161, 182, 287, 308]);
        let [.., dw] = passes(halving, [1, 4, 4, 1], [1, 1, 1, 1])?;
        assert_values(dw, &[78]);
    }
    Ok(())
}

#[test]
fn tensorflow_max_pools() -> Result<()> {
    let x = array([2, 3, 3, 1], &[1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 1, 0, 0, 0, 1, 0, 1]);
    let dy = array([2, 2, 2, 1], &[11, 12, 13, 14, 21, 22, 23, 24]);
    for simd in Simd::available() {
        let pool = MaxPool::new(2).stride(1).simd(simd);
        for (pool, expected) in [
            (pool, [0, 1, 3, 5, 0, 2, 6, 8]),
            (pool.include_batch_in_index(true), [0, 1, 3, 5, 9, 11, 15, 17]),
        ] {
            let (y, argmax) = pool.forward(x.view())?;
            assert_values(y, &[1; 8]);
            assert_eq!(argmax.as_slice().unwrap(), expected);
            let dx = pool.argmax_grad([2, 3, 3, 1], dy.view(), argmax.view())?;
            assert_values(dx, &[11, 12, 0, 13, 0, 14, 0, 0, 0, 21, 0, 22, 0, 0, 0, 23, 0, 24]);
        }
        let (_, argmax) = pool.forward(Array4::ones([1, 4, 4, 1]).view())?;
        let dy = array([1, 3, 3, 1], &[11, 12, 13, 15, 16, 17, 19, 20, 21]);
        let dx = pool.argmax_grad([1, 4, 4, 1], dy.view(), argmax.view())?;
        assert_values(dx, &[11, 12, 13, 0, 15, 16, 17, 0, 19, 20, 21, 0, 0, 0, 0, 0]);
    }
    Ok(())
}

#[test]
fn same_padding_differs_from_one_on_each_side() -> Result<()> {
    let (x, w) = (counting([1, 1, 4, 1]), Array4::ones([1, 3, 1, 1]));
    for (padding, y, dx) in [
        (Padding::Same, [6, 7], [1, 1, 2, 1]),
        (Padding::Explicit([0, 0, 1, 1]), [3, 9], [1, 2, 1, 1]),
        (Padding::Centered, [3, 9], [1, 2, 1, 1]),
    ] {
        for simd in Simd::available() {
            for op in [Convolution::dense(), Convolution::depthwise()] {
                let (op, dy) =
                    (op.stride(2).padding(padding).simd(simd), Array4::ones([1, 1, 2, 1]));
                assert_values(op.forward(x.view(), w.view(), None)?, &y);
                assert_values(op.backprop_input([1, 1, 4, 1], w.view(), dy.view())?, &dx);
            }
        }
    }
    Ok(())
}

#[test]
fn dilation_and_stride_together() -> Result<()> {
    let op = Convolution::depthwise().dilation(3).stride(2);
    assert_eq!(op.output_shape([1, 136, 136, 2], [3, 3, 2, 1])?, [1, 65, 65, 2]);
    Ok(())
}

#[test]
fn padding_never_wins_a_pool() -> Result<()> {
    let x = Array4::from_elem([1, 3, 3, 1], f32::NEG_INFINITY);
    for simd in Simd::available() {
        let (y, argmax) = MaxPool::new(3).stride(2).padding(1).simd(simd).forward(x.view())?;
        assert_eq!(y.as_slice().unwrap(), [f32::NEG_INFINITY; 4]);
        assert_eq!(argmax.as_slice().unwrap(), [0, 1, 3, 4]);
    }
    Ok(())
}

#[test]
fn the_first_of_a_tie_wins_and_nan_comes_out() -> Result<()> {
    let values = vec![1.0, 5.0, 5.0, 2.0, f32::NAN, 9.0];
    let x = Array4::from_shape_vec([1, 2, 3, 1], values).unwrap();
    for simd in Simd::available() {
        let pool = MaxPool::new([1, 3]).simd(simd);
        let (y, argmax) = pool.forward(x.view())?;
        assert!(y[[0, 0, 0, 0]] == 5.0 && y[[0, 1, 0, 0]].is_nan());
        assert_eq!(argmax.as_slice().unwrap(), [1, 4]);
        let (y, argmax) = pool.propagate_nans(false).forward(x.view())?;
        assert_values(y, &[5, 9]);
        assert_eq!(argmax.as_slice().unwrap(), [1, 5]);
    }
    Ok(())
}
