//! What cannot work is an error that gives the values at fault.

use mobigrad::kernels::{Convolution, Layout, MaxPool, Padding, Simd, zeros};
use mobigrad::ndarray::{Array1, Array4, ArrayView4, ShapeBuilder};

use crate::trial::assert_refused;

/// Zeros that take no memory.
fn zero(shape: [usize; 4]) -> ArrayView4<'static, f32> {
    ArrayView4::from_shape(shape.strides([0; 4]), &[0.0]).unwrap()
}

#[test]
fn impossible_convolutions() {
    let (x, w, huge) = ([2, 5, 6, 3], [3, 3, 3, 1], usize::MAX.to_string());
    for op in [Convolution::dense(), Convolution::depthwise()] {
        for (op, x, w, words) in [
            (op.stride([2, 0]), x, w, &["stride", "2x0"][..]),
            (op.dilation([0, 1]), x, w, &["dilation", "0x1"]),
            (op, x, [0, 3, 3, 1], &["window", "0x3"]),
            (op, x, [7, 3, 3, 1], &["7 rows", "5"]),
            (op.dilation([1, 4]), x, w, &["9 columns", "6"]),
            (op, x, [3, 3, 4, 1], &["3 channels", "4"]),
            (op.layout(Layout::Nchw), x, w, &["5 channels", "3"]),
            (op, x, [3, 3, 3, 0], &["0 output channels"]),
            (op, [2, 5, 6, 0], [3, 3, 0, 1], &["0 channels"]),
            (op.padding(Padding::Same), [2, 0, 6, 3], w, &["0 rows"]),
            (op.stride(usize::MAX), x, w, &["stride", &huge]),
            (op.dilation(usize::MAX), x, w, &["dilation", &huge]),
            (op.padding(usize::MAX), x, w, &["padding", &huge]),
            (op, [1 << 20, 1 << 20, 1 << 20, 3], w, &["overflow", "1048576"]),
            (op, x, [3, 3, 3, 1 << 50], &["overflow"]),
            (op.padding(30_000), [1 << 20, 5, 6, 3], w, &["overflow"]),
        ] {
            let dy = zero([2, 3, 4, 1]);
            assert_refused(op.forward(zero(x), zero(w), None), words);
            assert_refused(op.backprop_input(x, zero(w), dy), words);
            assert_refused(op.backprop_filter(zero(x), w, dy), words);
        }
        assert_refused(op.output_shape([usize::MAX, 5, 6, 3], w), &["overflow", &huge]);
        assert_refused(op.output_shape([0, usize::MAX, 6, 3], w), &["overflow", &huge]);
        assert_refused(op.output_shape(x, [3, 3, 3, usize::MAX]), &["overflow", &huge]);
    }
    assert_refused(zeros::<f32>([usize::MAX, 2, 2, 2]), &["overflow"]);
}

#[test]
fn convolution_arrays_of_the_wrong_shape() {
    let (op, x, w) = (Convolution::depthwise(), zero([2, 5, 6, 3]), zero([3, 3, 3, 2]));
    for wrong in [[1, 3, 4, 6], [2, 4, 3, 6], [2, 3, 4, 3]] {
        let words = [&format!("{wrong:?}"), "[2, 3, 4, 6]"];
        assert_refused(op.forward_into(x, w, None, Array4::zeros(wrong).view_mut()), &words);
        assert_refused(op.backprop_input([2, 5, 6, 3], w, zero(wrong)), &words);
        assert_refused(op.backprop_input_into(w, zero(wrong), x.to_owned().view_mut()), &words);
        assert_refused(op.backprop_filter(x, [3, 3, 3, 2], zero(wrong)), &words);
        assert_refused(op.backprop_filter_into(x, zero(wrong), w.to_owned().view_mut()), &words);
    }
    let (mut bias, words) = (Array1::zeros(5), ["bias", "5", "6"]);
    assert_refused(op.forward(x, w, Some(bias.view())), &words);
    assert_refused(op.backprop_bias_into(zero([2, 3, 4, 6]), bias.view_mut()), &words);
    assert!(op.backprop_bias(zero([2, 3, 4, 0])).ok().is_none_or(|grad| grad.is_empty()));
}

#[test]
fn impossible_pools() {
    let (x, argmax) = ([2, 5, 6, 3], Array4::zeros([2, 2, 3, 3]));
    for (pool, x, words) in [
        (MaxPool::new([2, 0]), x, &["window", "2x0"][..]),
        (MaxPool::new(2).stride(0), x, &["stride", "0x0"]),
        (MaxPool::new([2, 7]), x, &["7 columns", "6"]),
        (MaxPool::new(2).padding(3), x, &["padding of 3", "2"]),
        (MaxPool::new(usize::MAX), x, &["window", &usize::MAX.to_string()]),
        (MaxPool::new(2), [2, 5, 6, 0], &["0 channels"]),
        (MaxPool::new(2), [1 << 20, 1 << 20, 1 << 20, 3], &["overflow"]),
    ] {
        assert_refused(pool.forward(zero(x)), words);
        assert_refused(pool.argmax_grad(x, zero([2, 2, 3, 3]), argmax.view()), words);
        assert_refused(pool.argmax_grad_grad(zero(x), argmax.view()), words);
    }
}

#[test]
fn pool_arrays_of_the_wrong_shape() {
    let (pool, x, right, wrong) = (MaxPool::new(2), [2, 5, 6, 3], [2, 2, 3, 3], [2, 3, 2, 3]);
    for (name, y, argmax) in [("output", wrong, right), ("argmax", right, wrong)] {
        let (mut y, mut argmax) = (Array4::zeros(y), Array4::zeros(argmax));
        let words = [name, "[2, 2, 3, 3]", "[2, 3, 2, 3]"];
        assert_refused(pool.forward_into(zero(x), y.view_mut(), argmax.view_mut()), &words);
        assert_refused(pool.argmax_grad(x, y.view(), argmax.view()), &words);
        assert_refused(pool.argmax_grad_grad_into(zero(x), argmax.view(), y.view_mut()), &words);
    }
}

#[test]
fn an_argmax_outside_its_image_is_named() -> mobigrad::Result<()> {
    let (x, per_image) = ([3, 20, 22, 5], 20 * 22 * 5);
    for simd in Simd::available() {
        for (include_batch, bad) in [
            (false, &[-1, per_image, 1 << 32, i64::MAX, i64::MIN][..]),
            (true, &[-1, per_image - 1, 2 * per_image, 3 * per_image, per_image + (1 << 32)]),
        ] {
            let pool = MaxPool::new(2).include_batch_in_index(include_batch).simd(simd);
            let (y, argmax) = pool.forward(zero(x))?;
            for at in [[1, 0, 0, 0], [1, 4, 7, 2], [1, 9, 10, 4]] {
                for &index in bad {
                    let (mut argmax, words) = (argmax.clone(), [&*format!("argmax {index} ")]);
                    argmax[at] = index;
                    assert_refused(pool.argmax_grad(x, y.view(), argmax.view()), &words);
                    assert_refused(pool.argmax_grad_grad(zero(x), argmax.view()), &words);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn an_unknown_vector_path_is_named() {
    assert_refused("avx1024".parse::<Simd>(), &["avx1024", "scalar"]);
    for simd in Simd::available() {
        assert_eq!(simd.name().parse().ok(), Some(simd));
    }
}
