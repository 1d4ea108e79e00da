//! The work of a source and a sink as a flat sweep, where all of it is one formula. That is how a
//! norm, an activation or a gate runs when it has no convolution to fuse into.

use super::Axes;
use super::sweep::{Sweep, formula};
use crate::kernels::elementwise::{self, Join, Operands};
use crate::kernels::fusion::{
    AffineActivation, Epilogue, NormGradient, PerImage, Sink, Sums, Transform,
};
use crate::kernels::simd::Simd;
use crate::kernels::{Activation, Precision};

/// Does [`elementwise::transfer`], unless the work has more than one stage or is in bf16.
pub(in crate::kernels) fn transfer(simd: Simd, from: &Operands, to: &mut Sink) -> Option<Sums> {
    let (data, transform, per_image) = from.second().is_none().then(|| from.first().parts())?;
    let data = data.as_f32().filter(|_| to.precision() == Precision::F32)?;
    let (destination, addend, epilogue) = to.parts();
    let addend = addend.map_or(Some(None), |addend| addend.as_f32().map(Some))?;
    let axes = Axes { outer: 1, count: from.first().pixels(), inner: from.first().channels() };
    if let (Transform::Plain, None, None) = (transform, per_image, addend) {
        match epilogue {
            Epilogue::Moments => return Some(moments(simd, axes, data, destination)),
            Epilogue::Gradient(affine, buffer) => {
                return Some(gradient(simd, axes, affine, data, buffer.as_f32()?, destination));
            }
            Epilogue::Activate(_) => {}
        }
    }
    let (Epilogue::Activate(Activation::Identity), Some(to)) = (epilogue, destination) else {
        return None;
    };
    match (transform, per_image, addend) {
        (Transform::Plain, None, Some(addend)) => {
            elementwise::map(simd, to, [data, addend], |[a, b]| a + b);
        }
        (Transform::Activate(affine), None, None) => activate(simd, axes, affine, data, to),
        (Transform::NormGradient(norm, input), None, None) => {
            norm_gradient(simd, axes, norm, data, input.as_f32()?, to);
        }
        (_, Some(PerImage { pixels: count @ 1.., gate, offset }), None) => {
            let axes = Axes { outer: axes.count / count, count, ..axes };
            match (transform, gate, offset) {
                (Transform::Zero, None, Some(offset)) => axes.repeat(simd, offset, 1.0, to),
                (Transform::Plain, None, Some(offset)) => axes.add(simd, data, offset, to),
                (Transform::Plain, Some(gate), None) => axes.multiply(simd, data, gate, to),
                (Transform::Plain, Some(gate), Some(offset)) => {
                    let sweep = Sweep::new(axes, [data], [gate, offset]).writing(Some(to));
                    sweep.run(simd, formula!(|v, [x], [a, b]| (x.mul_add(a, b), [])));
                }
                _ => return None,
            }
        }
        _ => return None,
    }
    Some(Sums::default())
}

/// Does [`reduce::image_sums`](crate::kernels::reduce::image_sums), if the operands are plain.
pub(in crate::kernels) fn image_sums(
    simd: Simd,
    from: &Operands,
    axes: Axes,
    scale: f32,
    sums: &mut [f32],
) -> Option<()> {
    match (from.first().as_plain()?, from.second()) {
        (values, None) => axes.sum(simd, values, scale, sums),
        (a, Some((Join::Multiply, b))) => axes.sum_products(simd, [a, b.as_plain()?], scale, sums),
        (_, Some((Join::Add, _))) => return None,
    }
    Some(())
}

fn activate(simd: Simd, axes: Axes, affine: &AffineActivation, buffer: &[f32], to: &mut [f32]) {
    let (activation, mut axes, mut short) =
        (affine.activation, axes, [&*affine.scale, &*affine.shift]);
    // An activation on its own has the same coefficients for every channel, so one will do.
    let bits = short.map(bytemuck::cast_slice::<f32, u32>);
    if axes.inner > 1 && bits.iter().all(|bits| bits[1..] == bits[..bits.len() - 1]) {
        axes = Axes { outer: 1, count: axes.full_len(), inner: 1 };
        short = short.map(|values| &values[..1]);
    }
    Sweep::new(axes, [buffer], short).writing(Some(to)).run(
        simd,
        formula!(activation, |v, [y], [scale, shift]| {
            (activation.apply(y.mul_add(scale, shift)), [])
        }),
    );
}

fn norm_gradient(
    simd: Simd,
    axes: Axes,
    norm: &NormGradient,
    dz: &[f32],
    y: &[f32],
    to: &mut [f32],
) {
    let NormGradient { scale, slope, mean, offset } = norm;
    Sweep::new(axes, [dz, y], [scale, slope, mean, offset]).writing(Some(to)).run(
        simd,
        formula!(|v, [dz, y], [scale, slope, mean, offset]| {
            (dz.mul_add(scale, (y - mean).mul_add(slope, offset)), [])
        }),
    );
}

fn gradient(
    simd: Simd,
    axes: Axes,
    affine: &AffineActivation,
    gradient: &[f32],
    y: &[f32],
    to: Option<&mut [f32]>,
) -> Sums {
    let (&AffineActivation { ref scale, ref shift, ref mean, activation }, mut sums) =
        (affine, vec![0.0; 2 * axes.inner]);
    let sweep = Sweep::new(axes, [gradient, y], [scale, shift, mean]);
    sweep.writing(to).summing(1.0, &mut sums).run(
        simd,
        formula!(activation, |v, [gradient, y], [scale, shift, mean]| {
            let dz = activation.backward(y.mul_add(scale, shift), gradient);
            (dz, [dz, dz * (y - mean)])
        }),
    );
    widened(&sums)
}

/// Sums around a pivot near the mean, so that 32 bits survive a mean far larger than the deviation.
fn moments(simd: Simd, axes: Axes, values: &[f32], to: Option<&mut [f32]>) -> Sums {
    let (mut pivots, mut sums) = (vec![0.0; axes.inner], vec![0.0; 2 * axes.inner]);
    // Among this many evenly spread pixels, one outlier moves the mean by a deviation at most.
    let sample = values.chunks_exact(axes.inner).step_by(axes.count.isqrt() | 1);
    let share = (sample.len() as f32).recip();
    for pixel in sample {
        pivots.iter_mut().zip(pixel).for_each(|(pivot, value)| *pivot += share * value);
    }
    let sweep = Sweep::new(axes, [values], [&pivots]).writing(to).summing(1.0, &mut sums);
    sweep.run(simd, formula!(|v, [x], [pivot]| (x, [x - pivot, (x - pivot) * (x - pivot)])));
    let mut sums = widened(&sums);
    for ((sum, squares), pivot) in sums.first.iter_mut().zip(&mut sums.second).zip(pivots) {
        let (around, pivot) = (*sum, f64::from(pivot));
        *sum += axes.count as f64 * pivot;
        *squares += pivot * (around + *sum);
    }
    sums
}

fn widened(sums: &[f32]) -> Sums {
    let (first, second) = sums.split_at(sums.len() / 2);
    let [first, second] = [first, second].map(|sums| sums.iter().copied().map(f64::from).collect());
    Sums { first, second }
}
