//! Short rows that have one value each, such as a mask over pixels. A table of those values would
//! be as large as the tensor, so they are spread over the lanes in registers.

use crate::kernels::parallel::{self, pieces};
use crate::kernels::simd::{Floats, LINE, Simd, Vector, each_vector};

/// Writes `$value` for each vector of rows that are `$len` long. It gets that of `$full`, if there is
/// one, and the rows' `$values`.
macro_rules! spread {
    ($simd:expr, $full:expr, $values:expr, $len:expr, $to:expr, |$v:ident, $x:pat_param, $y:ident| $value:expr) => {
        $crate::kernels::flat::rows::in_parts($simd, $full, $values, $len, $to, &|part| {
            $crate::kernels::simd::vectorized!($simd, |$v| part.each(
                $v,
                #[inline(always)]
                move |$x, $y| $value
            ))
        })
    };
}

pub(super) use spread;

/// One task's rows.
pub(super) struct ShortRows<'a> {
    full: Option<&'a [f32]>,
    values: &'a [f32],
    picks: &'a [f32],
    to: &'a mut [f32],
}

pub(super) fn in_parts(
    simd: Simd,
    full: Option<&[f32]>,
    values: &[f32],
    len: usize,
    to: &mut [f32],
    work: &(dyn Fn(ShortRows) + Sync),
) {
    assert!(values.len() * len == to.len() && full.is_none_or(|full| full.len() == to.len()));
    // The row of each float in a vector's worth of rows, which are `len` whole vectors.
    let mut picks = vec![0.0; simd.register_file().0.min(values.len()) * len];
    for (row, picks) in (0..).zip(picks.chunks_exact_mut(len)) {
        picks.fill(f32::from_bits(row));
    }
    let tasks = parallel::task_count(0, 2 * to.len());
    parallel::for_each_part(to, LINE * len, tasks, |range, to| {
        let values = &values[range.start / len..range.end / len];
        work(ShortRows { full: full.map(|full| &full[range]), values, picks: &picks, to });
    });
}

impl ShortRows<'_> {
    #[inline(always)]
    pub fn each<V: Vector>(self, v: V, formula: impl Fn(Floats<V>, Floats<V>) -> Floats<V>) {
        let Self { full, values, picks, to } = self;
        let (len, to) = (to.len() / values.len(), to.as_mut_ptr());
        assert!(picks.len() >= V::LANES.min(values.len()) * len);
        for rows in pieces(0..values.len(), V::LANES) {
            let (several, start) = (v.read(&values[rows.clone()], v.zero()), rows.start * len);
            // SAFETY: the rows are in `to`, a full tensor is as long, and the picks cover them.
            each_vector!(v, 0..rows.len() * len, |at, lanes| unsafe {
                let value = v.permute(several, lanes.load(picks.as_ptr().add(at)));
                let own = if let Some(full) = full {
                    lanes.load(full.as_ptr().add(start + at))
                } else {
                    value
                };
                lanes.store(formula(own, value), to.add(start + at))
            });
        }
    }
}
