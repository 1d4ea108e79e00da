//! Softmax and its logarithm along rows, which stay in the first-level cache between their passes.

use rten_vecmath::Ln;

use super::parallel;
use super::simd::{Floats, LINE, Simd, Vector, map_rows, update_rows, vectorized, visit_rows};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scale {
    Probability,
    Logarithm,
}

fn tasks(len: usize, width: usize) -> usize {
    parallel::part_count(0, 4 * len / width * (width + LINE.min(4 * width)))
}

/// Rows that are no longer than a vector, several to one.
struct ShortRows<V: Vector> {
    /// The floats in a vector's rows.
    len: usize,
    /// For each round of a scan, the lane that each lane takes in, and those that have one.
    rounds: [(Floats<V>, V::M32); LINE.ilog2() as usize],
    count: usize,
    /// The last lane of each lane's row.
    ends: Floats<V>,
}

impl<V: Vector> ShortRows<V> {
    #[inline(always)]
    fn new(v: V, width: usize) -> Self {
        let picks = |pick: &dyn Fn(usize) -> usize| -> [f32; LINE] {
            std::array::from_fn(|lane| f32::from_bits(pick(lane).min(V::LANES - 1) as u32))
        };
        let places: [f32; LINE] = std::array::from_fn(|lane| (lane % width) as f32);
        let mut rounds = [(v.zero(), v.first_lanes(0)); _];
        for (round, entry) in rounds.iter_mut().enumerate() {
            let earlier = v.read(&picks(&|lane| lane.saturating_sub(1 << round)), v.zero());
            *entry = (earlier, v.splat((1 << round) as f32 - 0.5).lt(v.read(&places, v.zero())));
        }
        let ends = v.read(&picks(&|lane| lane / width * width + width - 1), v.zero());
        Self {
            len: V::LANES / width * width,
            rounds,
            count: width.next_power_of_two().ilog2() as usize,
            ends,
        }
    }

    /// `join` of each row, in all its lanes.
    #[inline(always)]
    fn reduce(
        &self,
        mut x: Floats<V>,
        join: impl Fn(Floats<V>, Floats<V>) -> Floats<V>,
    ) -> Floats<V> {
        for (round, &(earlier, has_one)) in self.rounds.iter().enumerate() {
            if round < self.count {
                x = join(x, x.v.permute(x, earlier)).when(has_one, x);
            }
        }
        x.v.permute(x, self.ends)
    }

    #[inline(always)]
    fn sum(&self, x: Floats<V>) -> Floats<V> {
        self.reduce(
            x,
            #[inline(always)]
            |a, b| a + b,
        )
    }

    #[inline(always)]
    fn forward(&self, v: V, scale: Scale, input: &[f32], to: &mut [f32]) {
        for (x, to) in input.chunks(self.len).zip(to.chunks_mut(self.len)) {
            let x = v.read(x, v.zero());
            let shifted = x - self.reduce(
                x,
                #[inline(always)]
                |a, b| a.raised_to(b),
            );
            let power = shifted.exp_or_zero();
            let total = self.sum(power);
            v.write(
                if scale == Scale::Logarithm { shifted - total.map(Ln {}) } else { power / total },
                to,
            );
        }
    }

    #[inline(always)]
    fn backward(&self, v: V, scale: Scale, output: &[f32], gradient: &[f32], to: &mut [f32]) {
        for ((y, dy), to) in
            output.chunks(self.len).zip(gradient.chunks(self.len)).zip(to.chunks_mut(self.len))
        {
            let (y, dy) = (v.read(y, v.zero()), v.read(dy, v.zero()));
            let dx = match scale {
                Scale::Logarithm => dy - y.exp_or_zero() * self.sum(dy),
                Scale::Probability => y * (dy - self.sum(y * dy)),
            };
            v.write(dx, to);
        }
    }
}

pub(crate) fn forward(simd: Simd, scale: Scale, input: &[f32], width: usize, to: &mut [f32]) {
    parallel::for_each_part(to, width, tasks(to.len(), width), |range, to| {
        if width <= simd.register_file().0 {
            return vectorized!(simd, |v| ShortRows::new(v, width).forward(
                v,
                scale,
                &input[range],
                to
            ));
        }
        let rows = input[range].chunks_exact(width).zip(to.chunks_exact_mut(width));
        vectorized!(simd, |v| for (row, to) in rows {
            let lowest = v.splat(f32::NEG_INFINITY);
            let (mut highest, mut total) = (lowest, v.zero());
            visit_rows(
                v,
                [row],
                lowest,
                #[inline(always)]
                |[x]| highest = highest.raised_to(x),
            );
            let highest = highest.max();
            // A masked store that is read back at once stalls, so a short row is computed twice.
            if scale == Scale::Logarithm || width < 2 * v.width() {
                visit_rows(
                    v,
                    [row],
                    lowest,
                    #[inline(always)]
                    |[x]| total = total + (x - highest).exp_or_zero(),
                );
                let total = v.splat(total.sum());
                if scale == Scale::Logarithm {
                    let logarithm = total.map(Ln {});
                    map_rows(
                        v,
                        [row],
                        to,
                        #[inline(always)]
                        |[x]| x - highest - logarithm,
                    );
                } else {
                    map_rows(
                        v,
                        [row],
                        to,
                        #[inline(always)]
                        |[x]| (x - highest).exp_or_zero() / total,
                    );
                }
                continue;
            }
            let whole = width / v.width() * v.width();
            let ((row, last), (to, to_last)) = (row.split_at(whole), to.split_at_mut(whole));
            let last = (v.read(last, lowest) - highest).exp_or_zero();
            map_rows(
                v,
                [row],
                to,
                #[inline(always)]
                |[x]| {
                    let power = (x - highest).exp_or_zero();
                    total = total + power;
                    power
                },
            );
            let share = (total + last).sum().recip();
            update_rows(
                v,
                [],
                [to],
                #[inline(always)]
                |[], [power]| [power * share],
            );
            v.write(last * share, to_last);
        })
    });
}

pub(crate) fn backward(
    simd: Simd,
    scale: Scale,
    output: &[f32],
    gradient: &[f32],
    width: usize,
    to: &mut [f32],
) {
    parallel::for_each_part(to, width, tasks(to.len(), width), |range, to| {
        if width <= simd.register_file().0 {
            let (output, gradient) = (&output[range.clone()], &gradient[range]);
            return vectorized!(simd, |v| ShortRows::new(v, width)
                .backward(v, scale, output, gradient, to));
        }
        let rows =
            output[range.clone()].chunks_exact(width).zip(gradient[range].chunks_exact(width));
        let rows = rows.zip(to.chunks_exact_mut(width));
        vectorized!(simd, |v| for ((y, dy), to) in rows {
            let mut sum = v.zero();
            if scale == Scale::Logarithm {
                visit_rows(
                    v,
                    [dy],
                    v.zero(),
                    #[inline(always)]
                    |[dy]| sum = sum + dy,
                );
                let sum = sum.sum();
                map_rows(
                    v,
                    [y, dy],
                    to,
                    #[inline(always)]
                    |[y, dy]| dy - y.exp_or_zero() * sum,
                );
            } else {
                visit_rows(
                    v,
                    [y, dy],
                    v.zero(),
                    #[inline(always)]
                    |[y, dy]| sum = y.mul_add(dy, sum),
                );
                let sum = sum.sum();
                map_rows(
                    v,
                    [y, dy],
                    to,
                    #[inline(always)]
                    |[y, dy]| y * (dy - sum),
                );
            }
        })
    });
}
