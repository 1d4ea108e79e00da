//! Safe loops over the vectors of rows of equal length.

use super::{Floats, Vector, each_vector};

/// Calls `visit` on each vector of the `rows`. Lanes past their end hold `otherwise`.
#[inline(always)]
pub(crate) fn visit_rows<V: Vector, const ROWS: usize>(
    v: V,
    rows: [&[f32]; ROWS],
    otherwise: Floats<V>,
    mut visit: impl FnMut([Floats<V>; ROWS]),
) {
    let len = rows[0].len();
    assert!(rows.iter().all(|row| row.len() == len));
    each_vector!(v, 0..len, |at, lanes| {
        let mut vectors = [otherwise; ROWS];
        for (vector, row) in vectors.iter_mut().zip(rows) {
            // SAFETY: the lanes are in the row.
            *vector = lanes.select(unsafe { lanes.load(row.as_ptr().add(at)) }, otherwise);
        }
        visit(vectors)
    })
}

/// Writes `formula` of each vector of the `rows`.
#[inline(always)]
pub(crate) fn map_rows<V: Vector, const ROWS: usize>(
    v: V,
    rows: [&[f32]; ROWS],
    to: &mut [f32],
    mut formula: impl FnMut([Floats<V>; ROWS]) -> Floats<V>,
) {
    update_rows(
        v,
        rows,
        [to],
        #[inline(always)]
        |vectors, _| [formula(vectors)],
    )
}

/// As [`map_rows`], for several outputs whose old values the formula gets too.
#[inline(always)]
pub(crate) fn update_rows<V: Vector, const ROWS: usize, const OUTPUTS: usize>(
    v: V,
    rows: [&[f32]; ROWS],
    mut outputs: [&mut [f32]; OUTPUTS],
    mut formula: impl FnMut([Floats<V>; ROWS], [Floats<V>; OUTPUTS]) -> [Floats<V>; OUTPUTS],
) {
    let len = outputs[0].len();
    assert!(rows.iter().all(|row| row.len() == len) && outputs.iter().all(|row| row.len() == len));
    // SAFETY: the lanes are in every row.
    each_vector!(v, 0..len, |at, lanes| unsafe {
        let (mut vectors, mut old) = ([v.zero(); ROWS], [v.zero(); OUTPUTS]);
        for (vector, row) in vectors.iter_mut().zip(rows) {
            *vector = lanes.load(row.as_ptr().add(at));
        }
        for (vector, row) in old.iter_mut().zip(&outputs) {
            *vector = lanes.load(row.as_ptr().add(at));
        }
        for (vector, row) in formula(vectors, old).into_iter().zip(&mut outputs) {
            lanes.store(vector, row.as_mut_ptr().add(at));
        }
    })
}
