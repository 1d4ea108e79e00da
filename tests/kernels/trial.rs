//! Seeded inputs, thread pools and the comparison with an oracle.

use std::fmt::Debug;

use mobigrad::ndarray::{Array, ArrayRef, Dimension, ShapeBuilder};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Uniform between -1 and 1. Each value is exactly an `f32`.
    pub fn noise<D: Dimension>(&mut self, shape: impl ShapeBuilder<Dim = D>) -> Array<f64, D> {
        Array::from_shape_simple_fn(shape, || f64::from(2.0 * self.0.random::<f32>() - 1.0))
    }
}

pub fn narrow<D: Dimension>(values: &ArrayRef<f64, D>) -> Array<f32, D> {
    values.mapv(|value| value as f32)
}

/// Asserts agreement to within `tolerance` of the largest finite expected magnitude, or of `floor`
/// if that is larger. Infinities and NaNs must match.
#[track_caller]
pub fn assert_close<D: Dimension>(
    what: impl Debug,
    got: &ArrayRef<f32, D>,
    expected: &ArrayRef<f64, D>,
    [tolerance, floor]: [f64; 2],
) {
    assert_eq!(got.shape(), expected.shape(), "{what:?}");
    let finite = expected.iter().filter(|value| value.is_finite());
    let limit = tolerance * finite.fold(floor, |largest, value| value.abs().max(largest));
    let pairs = got.iter().map(|&got| f64::from(got)).zip(expected.iter().copied());
    let mut wrong = pairs.enumerate().filter(|&(_, (got, expected))| {
        !((got - expected).abs() <= limit || got == expected || got.is_nan() && expected.is_nan())
    });
    if let Some((at, (value, expected))) = wrong.next() {
        let (shape, more) = (got.shape(), wrong.count());
        panic!(
            "{what:?}: element {at} of {shape:?} is {value}, not {expected}; {more} more differ"
        );
    }
}

/// Asserts that `run` returns the same bits at 1, 2 and 7 threads, and returns its result.
#[track_caller]
pub fn at_any_thread_count<D: Dimension>(
    what: impl Debug,
    run: impl Fn() -> Vec<Array<f32, D>> + Sync,
) -> Vec<Array<f32, D>> {
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let alone = on(1).install(&run);
    for threads in [2, 7] {
        for (index, (got, expected)) in on(threads).install(&run).iter().zip(&alone).enumerate() {
            let same = got.iter().zip(expected).all(|(a, b)| a.to_bits() == b.to_bits());
            assert!(same, "{what:?}: result {index} has other bits at {threads} threads");
        }
    }
    alone
}

/// Asserts that `result` is an error whose message has each of `words`.
#[track_caller]
pub fn assert_refused<T>(result: mobigrad::Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, and should fail with {words:?}") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
