//! `cargo bench`: the standard kernel shapes, backprop-filter beside a naive loop, and our 1x1
//! convolution beside a general matrix product.

use divan::Bencher;
use mobigrad::Pass;
use mobigrad::bench::{KernelOp, KernelShape, Workload};
use mobigrad::geometry::{Connectivity, Geometry, Window};

fn main() {
    divan::main();
}

fn shapes(keep: fn(&KernelShape) -> bool) -> impl Iterator<Item = KernelShape> {
    KernelShape::standard().into_iter().filter(keep)
}

fn time_pass(bencher: Bencher, shape: &KernelShape, pass: Pass) {
    let mut workload = Workload::new(shape).unwrap();
    bencher.bench_local(|| workload.run(pass).unwrap());
}

macro_rules! passes {
    ($($name:ident: $pass:ident, $keep:expr;)*) => {$(
        #[divan::bench(args = shapes($keep), sample_count = 20)]
        fn $name(bencher: Bencher, shape: &KernelShape) {
            time_pass(bencher, shape, Pass::$pass);
        }
    )*};
}

passes! {
    forward: Forward, |_| true;
    backprop_input: BackpropInput, |shape| shape.op != KernelOp::MaxPool;
    backprop_filter: BackpropFilter, |shape| shape.op != KernelOp::MaxPool;
    argmax_grad: ArgmaxGrad, |shape| shape.op == KernelOp::MaxPool;
}

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// The constant is the thread count.
mod depthwise_backprop_filter {
    use rayon::prelude::*;

    use super::*;

    fn depthwise() -> impl Iterator<Item = KernelShape> {
        shapes(|shape| shape.name.starts_with("conv"))
    }

    #[divan::bench(consts = [1, 2, 4], args = depthwise(), sample_count = 20)]
    fn mobigrad<const THREADS: usize>(bencher: Bencher, shape: &KernelShape) {
        let (pool, mut workload) = (pool(THREADS), Workload::new(shape).unwrap());
        bencher.bench_local(|| pool.install(|| workload.run(Pass::BackpropFilter).unwrap()));
    }

    #[divan::bench(consts = [1, 2, 4], args = depthwise(), sample_count = 3)]
    fn naive<const THREADS: usize>(bencher: Bencher, shape: &KernelShape) {
        let KernelOp::Depthwise { multiplier } = shape.op else { unreachable!() };
        let (size, stride) = (shape.window, shape.stride);
        let window = Window::new(size).stride(stride).padding(shape.padding);
        let filter = [size, size, shape.input[3], multiplier];
        let geometry =
            Geometry::convolution(Connectivity::Depthwise, shape.input, filter, window).unwrap();
        let ([batch, height, width, channels], [_, rows, columns, outputs]) =
            (shape.input, geometry.output_shape());
        let [top, _, left, _] = geometry.padding();
        let input = vec![0.5f32; batch * height * width * channels];
        let output_grad = vec![0.25f32; batch * rows * columns * outputs];
        let one_image = |(x, dy): (&[f32], &[f32])| {
            let mut sums = vec![0.0; size * size * outputs];
            for (pixel, dy) in dy.chunks(outputs).enumerate() {
                for (tap, sums) in sums.chunks_mut(outputs).enumerate() {
                    let row = (pixel / columns * stride + tap / size).wrapping_sub(top);
                    let column = (pixel % columns * stride + tap % size).wrapping_sub(left);
                    if row < height && column < width {
                        for (output, (sum, dy)) in sums.iter_mut().zip(dy).enumerate() {
                            *sum += x[(row * width + column) * channels + output / multiplier] * dy;
                        }
                    }
                }
            }
            sums
        };
        let pool = pool(THREADS);
        bencher.bench_local(|| {
            let images = input
                .par_chunks(input.len() / batch)
                .zip(output_grad.par_chunks(output_grad.len() / batch));
            let add = |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).map(|(a, b)| a + b).collect();
            pool.install(|| images.map(one_image).reduce_with(add))
        });
    }
}

/// On one thread.
mod pointwise_forward {
    use super::*;

    fn pointwise() -> impl Iterator<Item = KernelShape> {
        shapes(|shape| shape.window == 1)
    }

    #[divan::bench(args = pointwise(), sample_count = 20)]
    fn mobigrad(bencher: Bencher, shape: &KernelShape) {
        let (pool, mut workload) = (pool(1), Workload::new(shape).unwrap());
        bencher.bench_local(|| pool.install(|| workload.run(Pass::Forward).unwrap()));
    }

    /// `ndarray`'s product is the `matrixmultiply` crate.
    #[divan::bench(args = pointwise(), sample_count = 20)]
    fn matrixmultiply(bencher: Bencher, shape: &KernelShape) {
        use ::mobigrad::ndarray::{Array2, linalg::general_mat_mul};
        let KernelOp::Conv { out_channels } = shape.op else { unreachable!() };
        let (pixels, channels) = (shape.input[..3].iter().product(), shape.input[3]);
        let [input, filter, mut output] =
            [(pixels, channels), (channels, out_channels), (pixels, out_channels)]
                .map(|size| Array2::from_elem(size, 0.5f32));
        bencher.bench_local(|| general_mat_mul(1.0, &input, &filter, 0.0, &mut output));
    }
}
