//! The features of the training images, and the classifiers that follow from their means.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::data::Batch;
use crate::error::Result;
use crate::nn::Linear;
use crate::{Runtime, Tensor};

/// Features are centred and scaled to this mean squared length, so one rate suits every network.
const SQUARED_LENGTH: f32 = 16.0;
const ROWS_AT_ONCE: usize = 1024;

/// Features, and what brings them to a standard length round zero.
pub struct Features<'a> {
    pub rows: ArrayView2<'a, f32>,
    pub labels: &'a [usize],
    pub mean: Array1<f32>,
    pub scale: f32,
}

impl<'a> Features<'a> {
    pub fn new(rows: ArrayView2<'a, f32>, labels: &'a [usize], is_centred: bool) -> Self {
        let mean = rows.sum_axis(Axis(0)) * (f32::from(is_centred) / labels.len() as f32);
        let squares = rows.rows().into_iter().map(|row| (&row - &mean).mapv_into(|x| x * x).sum());
        let squares: f64 = squares.map(f64::from).sum();
        let scale = (SQUARED_LENGTH / (squares / labels.len() as f64).max(1e-12) as f32).sqrt();
        Self { rows, labels, mean, scale }
    }

    fn standard(&self, members: &[usize]) -> Array2<f32> {
        (self.rows.select(Axis(0), members) - &self.mean) * self.scale
    }

    pub fn batch(&self, members: &[usize]) -> Batch {
        let labels = members.iter().map(|&member| self.labels[member]).collect();
        Batch { images: self.standard(members).into(), labels, targets: None }
    }

    /// Makes `layer` choose the class with the nearest mean. With a runtime to compute on, distance is
    /// measured by the spread within the classes, which is linear discriminant analysis.
    pub fn choose_nearest_mean(&self, layer: &Linear, runtime: Option<&Runtime>) -> Result<()> {
        let means = self.class_means(layer.weight.shape()[1]);
        let directions = match runtime {
            Some(runtime) => {
                let whitening = inverse_cholesky(self.spread(&means, runtime)?);
                let inverse = product(runtime, whitening.t(), whitening.view())?;
                product(runtime, means.view(), inverse.view())?
            }
            None => means.clone(),
        };
        if let Some(bias) = &layer.bias {
            bias.set((means * &directions).sum_axis(Axis(1)) * -0.5)?;
        }
        layer.weight.set(directions.reversed_axes())
    }

    /// A row for each class.
    fn class_means(&self, classes: usize) -> Array2<f32> {
        let (mut means, mut counts) =
            (Array2::zeros((classes, self.mean.len())), vec![0.0; classes]);
        for (row, &label) in self.rows.rows().into_iter().zip(self.labels) {
            means.row_mut(label).scaled_add(1.0, &row);
            counts[label] += 1.0;
        }
        for (mut sum, &count) in means.rows_mut().into_iter().zip(&counts) {
            let factor = self.scale / f32::max(count, 1.0);
            sum.zip_mut_with(&self.mean, |sum, mean| *sum = (*sum - count * mean) * factor);
        }
        means
    }

    /// The covariance round the class `means`. Half of it is made even in all directions, because few
    /// images measure the narrow ones badly.
    fn spread(&self, means: &Array2<f32>, runtime: &Runtime) -> Result<Array2<f32>> {
        let (count, width) = self.rows.dim();
        let mut sum = Array2::zeros((width, width));
        for (members, labels) in
            Vec::from_iter(0..count).chunks(ROWS_AT_ONCE).zip(self.labels.chunks(ROWS_AT_ONCE))
        {
            let rest = self.standard(members) - means.select(Axis(0), labels);
            sum += &product(runtime, rest.t(), rest.view())?;
        }
        sum /= 2.0 * count as f32;
        // Classes of one image each have no spread at all.
        let even = sum.diag().sum().max(1e-3 * SQUARED_LENGTH) / width as f32;
        sum.diag_mut().mapv_inplace(|variance| variance + even);
        Ok(sum)
    }
}

fn product(
    runtime: &Runtime,
    left: ArrayView2<f32>,
    right: ArrayView2<f32>,
) -> Result<Array2<f32>> {
    let tape = runtime.infer();
    let result: Tensor = tape.input(left).linear(&tape.input(right), None)?.tensor()?;
    Ok(result.to_array().into_dimensionality().expect("a product of matrices"))
}

/// The inverse of the lower triangle `L` for which `L Lᵀ` is the positive definite `matrix`.
fn inverse_cholesky(mut matrix: Array2<f32>) -> Array2<f32> {
    let mut inverse = Array2::eye(matrix.nrows());
    for row in 0..matrix.nrows() {
        for column in 0..=row {
            let known = matrix.slice(s![row, ..column]).dot(&matrix.slice(s![column, ..column]));
            let rest = matrix[[row, column]] - known;
            matrix[[row, column]] =
                if column < row { rest / matrix[[column, column]] } else { rest.sqrt() };
        }
        let (above, mut below) = inverse.view_mut().split_at(Axis(0), row);
        for column in 0..row {
            below
                .slice_mut(s![0, ..=column])
                .scaled_add(-matrix[[row, column]], &above.slice(s![column, ..=column]));
        }
        below.row_mut(0).mapv_inplace(|value| value / matrix[[row, row]]);
    }
    inverse
}
