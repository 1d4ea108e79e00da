//! Muon (Jordan et al., 2024): a dense filter moves along its momentum with the singular values
//! evened out.

use crate::error::Result;
use crate::kernels::matmul::MatMul;
use crate::kernels::transpose::transposed;
use crate::kernels::update::flushed;
use crate::kernels::{Simd, parallel, reduce};
use crate::parameter::FileLayout;
use crate::{Parameter, Role};

const MOMENTUM: f32 = 0.9;
/// `x (a + b x^2 + c x^4)`, applied this often, takes singular values from 0.002 up to about 1.
const POLYNOMIAL: [f32; 3] = [3.4445, -4.775, 2.0315];
const ITERATIONS: usize = 5;
/// The root mean square of an update at a rate of 1. It is about AdamW's, so their rates carry over.
const UPDATE_SIZE: f32 = 0.2;

/// The rows and columns of `parameter` as a matrix, if Muon updates it.
pub(super) fn matrix_of(parameter: &Parameter) -> Option<[usize; 2]> {
    let &columns = parameter.shape().last()?;
    let is_filter = parameter.role() == Role::Weight && parameter.layout() == FileLayout::Dense;
    (is_filter && parameter.len() > 0).then(|| [parameter.len() / columns, columns])
}

/// One filter's update.
pub(super) struct Update<'a> {
    pub shape: [usize; 2],
    pub rate: f32,
    pub decay: f32,
    pub weights: &'a mut [f32],
    pub gradient: &'a [f32],
    pub velocity: &'a mut [f32],
}

pub(super) fn update(simd: Simd, updates: Vec<Update>) -> Result<()> {
    let mut updates: Vec<_> = updates.into_iter().map(|update| (update, Ok(()))).collect();
    let tasks = updates.len();
    // The largest go first, so that the threads end together.
    updates.sort_by_key(|(update, _)| std::cmp::Reverse(update.weights.len()));
    parallel::for_each_part(&mut updates, 1, tasks, |_, updates| {
        updates.iter_mut().for_each(|(update, result)| *result = update.apply(simd));
    });
    updates.into_iter().try_for_each(|(_, result)| result)
}

impl Update<'_> {
    fn apply(&mut self, simd: Simd) -> Result<()> {
        let ahead = |(velocity, gradient): (&mut f32, &f32)| {
            *velocity = flushed(MOMENTUM * *velocity + gradient, 1e-16);
            gradient + MOMENTUM * *velocity
        };
        let direction = self.velocity.iter_mut().zip(self.gradient).map(ahead).collect();
        let direction = orthogonalized(simd, direction, self.shape)?;
        let rate = self.rate * UPDATE_SIZE * (self.shape[0].max(self.shape[1]) as f32).sqrt();
        let keep = 1.0 - self.rate * self.decay;
        for (weight, step) in self.weights.iter_mut().zip(direction) {
            *weight = flushed(keep * *weight - rate * step, 1e-20);
        }
        Ok(())
    }
}

/// Newton-Schulz iteration. It runs on the Gram matrix of the shorter side, because a MobileNet's
/// filters are several times as long as they are wide.
fn orthogonalized(simd: Simd, mut matrix: Vec<f32>, shape: [usize; 2]) -> Result<Vec<f32>> {
    let ([rows, columns], [a, b, c]) = (shape, POLYNOMIAL);
    let scale = (reduce::total(simd, &matrix, |x| x * x).sqrt() as f32 + 1e-12).recip();
    matrix.iter_mut().for_each(|value| *value = flushed(*value * scale, 1e-9));
    let (side, is_tall) = (rows.min(columns), rows >= columns);
    let turned = transposed(simd, &matrix, shape);
    let (wide, tall) = if is_tall { (&turned, &matrix) } else { (&matrix, &turned) };
    let times = |left: &[f32], right: &[f32]| product(simd, left, right, side);
    let (mut gram, mut total) = (times(wide, tall)?, Vec::new());
    for iteration in 1..=ITERATIONS {
        let mut factor = times(&gram, &gram)?;
        factor.iter_mut().zip(&gram).for_each(|(square, gram)| *square = b * gram + c * *square);
        factor.iter_mut().step_by(side + 1).for_each(|diagonal| *diagonal += a);
        if iteration < ITERATIONS {
            gram = times(&factor, &times(&gram, &factor)?)?;
        }
        total = if iteration == 1 { factor } else { times(&total, &factor)? };
    }
    if is_tall { times(&matrix, &total) } else { product(simd, &total, &matrix, columns) }
}

/// `left` times `right`, which has `columns`.
fn product(simd: Simd, left: &[f32], right: &[f32], columns: usize) -> Result<Vec<f32>> {
    let depth = right.len() / columns;
    let rows = left.len() / depth;
    let mut result = vec![0.0; rows * columns];
    MatMul::new(rows, depth, columns)?.forward(simd, left, right, &mut result);
    Ok(result)
}
