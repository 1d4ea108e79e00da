//! Resampling of images, as a weighted sum of rows and then of pixels. Its gradient is the same with
//! the weights transposed, so that it too only gathers.

use super::memory::Buffer;
use super::parallel::{self, pieces};
use super::rearrange::{Shuffle, shuffles};
use super::simd::{LINE, Simd, Vector, each_vector, vectorized};

/// A sparse matrix: for each output position along an axis, the inputs that it reads, with their
/// weights.
#[derive(Clone)]
pub(crate) struct Weights {
    inputs: usize,
    taps: Vec<Vec<(usize, f32)>>,
}

impl Weights {
    pub fn nearest(inputs: usize, outputs: usize) -> Self {
        Self { inputs, taps: (0..outputs).map(|at| vec![(at * inputs / outputs, 1.0)]).collect() }
    }

    pub fn bilinear(inputs: usize, outputs: usize) -> Self {
        let taps = |at: usize| {
            let centre = (at as f64 + 0.5) * inputs as f64 / outputs as f64 - 0.5;
            let centre = centre.clamp(0.0, (inputs - 1) as f64);
            let (first, share) = (centre as usize, centre.fract() as f32);
            let both = [(first, 1.0 - share), (first + 1, share)];
            both.into_iter().filter(|&(_, weight)| weight > 0.0).collect()
        };
        Self { inputs, taps: (0..outputs).map(taps).collect() }
    }

    /// For pixels of few `channels`, several to a vector: the loads that each vector of a row sums,
    /// with each lane's weight.
    fn in_vectors(&self, channels: usize, lanes: usize) -> Vec<Vec<(Shuffle, [f32; LINE])>> {
        let vector = |floats: std::ops::Range<usize>| {
            let taps = floats.map(|at| (&self.taps[at / channels], at % channels));
            let mut loads = Vec::new();
            for place in 0..taps.clone().map(|(taps, _)| taps.len()).max().unwrap_or(0) {
                let (mut weights, taps) =
                    ([0.0; LINE], taps.clone().map(|(taps, c)| (taps.get(place), c)));
                weights
                    .iter_mut()
                    .zip(taps.clone())
                    .for_each(|(to, (tap, _))| *to = tap.map_or(0.0, |tap| tap.1));
                let sources = taps.map(|(tap, channel)| tap.map(|tap| tap.0 * channels + channel));
                loads
                    .extend(shuffles(sources, lanes).into_iter().map(|shuffle| (shuffle, weights)));
            }
            loads
        };
        pieces(0..self.taps.len() * channels, lanes).map(vector).collect()
    }

    pub fn transposed(&self) -> Self {
        let mut taps = vec![Vec::new(); self.inputs];
        for (output, own) in self.taps.iter().enumerate() {
            own.iter().for_each(|&(input, weight)| taps[input].push((output, weight)));
        }
        Self { inputs: self.taps.len(), taps }
    }
}

pub(crate) fn resize(
    simd: Simd,
    [down, across]: &[Weights; 2],
    channels: usize,
    input: &[f32],
    to: &mut [f32],
) {
    let (from_row, to_row) = (across.inputs * channels, across.taps.len() * channels);
    let lanes = simd.register_file().0;
    let plan = (4 * channels <= lanes && to.len() >= 16 * to_row)
        .then(|| across.in_vectors(channels, lanes));
    let tasks = parallel::task_count(0, 2 * (input.len() + to.len()));
    parallel::for_each_part(to, to_row, tasks, |range, to| {
        let mut mixed = Buffer::scratch(from_row + LINE);
        let rows = (range.start / to_row..).zip(to.chunks_exact_mut(to_row));
        vectorized!(simd, |v| for (row, to) in rows {
            let image = &input[row / down.taps.len() * down.inputs * from_row..];
            if let Some(plan) = &plan {
                mix(v, image, &down.taps[row % down.taps.len()], &mut mixed[..from_row]);
                for (loads, to) in plan.iter().zip(to.chunks_mut(v.width())) {
                    let mut sum = v.zero();
                    for (Shuffle { from, picks }, weights) in loads {
                        let (picks, weights) = (v.read(picks, v.zero()), v.read(weights, v.zero()));
                        let picked =
                            v.permute(v.read(&mixed[*from..][..v.width()], v.zero()), picks);
                        sum = sum.when(picks.lt(v.zero()), picked.mul_add(weights, sum));
                    }
                    v.write(sum, to);
                }
                continue;
            }
            let line = match down.taps[row % down.taps.len()][..] {
                [(only, 1.0)] => &image[only * from_row..][..from_row],
                ref taps => {
                    mix(v, image, taps, &mut mixed[..from_row]);
                    &mixed[..from_row]
                }
            };
            for (taps, pixel) in across.taps.iter().zip(to.chunks_exact_mut(channels)) {
                mix(v, line, taps, pixel);
            }
        })
    });
}

/// Writes the weighted sum of some of the runs of `from`, which are as long as `to`.
#[inline(always)]
fn mix<V: Vector>(v: V, from: &[f32], taps: &[(usize, f32)], to: &mut [f32]) {
    let len = to.len();
    macro_rules! sum {
        ($taps:expr) => {{
            let taps = $taps;
            assert!(taps.iter().all(|&(run, _)| (run + 1) * len <= from.len()));
            // SAFETY: the lanes are in `to`, and in runs that were just checked.
            each_vector!(v, 0..len, |at, lanes| unsafe {
                let mut sum = v.zero();
                for &(run, weight) in taps {
                    sum =
                        lanes.load(from.as_ptr().add(run * len + at)).mul_add(v.splat(weight), sum);
                }
                lanes.store(sum, to.as_mut_ptr().add(at))
            })
        }};
    }
    // Copies of one or two taps stay in registers.
    match *taps {
        [only] => sum!(&[only]),
        [first, second] => sum!(&[first, second]),
        _ => sum!(taps),
    }
}
