//! The kernels on plain arrays, and NCHW images on their way in.

use std::hint::black_box;

use mobigrad::kernels::{Convolution, Layout, MaxPool, Padding, zeros};
use mobigrad::ndarray::{Array4, ArrayView4};
use mobigrad::{Result, Tensor};

use crate::{Case, Work, noise};

fn array(shape: [usize; 4]) -> Result<Array4<f32>> {
    let mut array = zeros(shape)?;
    array.assign(&noise(&shape, 0.5)?.view());
    Ok(array)
}

pub fn work(case: &Case) -> Result<Work> {
    let nhwc @ [batch, rows, columns, channels] = case.shape[..].try_into().expect("four axes");
    let (nchw, training) = ([batch, channels, rows, columns], case.training);
    let (convolution, size, last) = match (case.name(), &*case.settings()) {
        ("nchw_conv", &[outputs, size]) => (Convolution::dense(), size, outputs),
        ("nchw_depthwise", &[size]) => (Convolution::depthwise(), size, 1),
        ("array_max_pool", &[size, stride]) => {
            return max_pool(MaxPool::new(size).stride(stride), nhwc, training);
        }
        ("nchw_input", []) => {
            let images = array(nchw)?;
            return Ok(Work::new([images.len(), 0], move || {
                let view: ArrayView4<f32> = images.view().permuted_axes([0, 2, 3, 1]);
                black_box(Tensor::from(view));
                Ok(())
            }));
        }
        _ => panic!("no such op: {}", case.op),
    };
    let convolution = convolution.padding(Padding::Centered).layout(Layout::Nchw);
    let filter_shape = [size, size, channels, last];
    let (input, filter) = (array(nchw)?, array(filter_shape)?);
    let (mut input_grad, mut filter_grad) = (zeros(nchw)?, zeros(filter_shape)?);
    let mut output = convolution.forward(input.view(), filter.view(), None)?;
    Ok(Work::new([output.len(), filter.len()], move || {
        convolution.forward_into(input.view(), filter.view(), None, output.view_mut())?;
        if training {
            convolution.backprop_input_into(filter.view(), output.view(), input_grad.view_mut())?;
            convolution.backprop_filter_into(
                input.view(),
                output.view(),
                filter_grad.view_mut(),
            )?;
        }
        Ok(())
    }))
}

fn max_pool(pool: MaxPool, shape: [usize; 4], training: bool) -> Result<Work> {
    let (pool, input, mut input_grad) =
        (pool.padding(Padding::Centered), array(shape)?, zeros(shape)?);
    let (mut output, mut argmax) = pool.forward(input.view())?;
    Ok(Work::new([output.len(), 0], move || {
        pool.forward_into(input.view(), output.view_mut(), argmax.view_mut())?;
        if training {
            pool.argmax_grad_into(output.view(), argmax.view(), input_grad.view_mut())?;
        }
        Ok(())
    }))
}
