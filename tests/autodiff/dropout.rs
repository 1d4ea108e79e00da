//! The statistics of dropout and stochastic depth. Bounds are 5 standard deviations.

use mobigrad::kernels::Simd;
use mobigrad::ndarray::{Array4, ArrayD};
use mobigrad::{Mode, Result, Runtime, Tape, Var};

const SHAPE: [usize; 4] = [2001, 3, 3, 19];
type Dropper = fn(Var, f32) -> Result<Var>;

/// What `op` makes of ones.
fn mask(tape: &Tape, op: Dropper, rate: f32) -> Result<ArrayD<f32>> {
    Ok(op(tape.input(Array4::ones(SHAPE)), rate)?.tensor()?.to_array())
}

#[track_caller]
fn assert_share(events: impl Iterator<Item = bool>, chance: f32) {
    let (count, hits) = events.fold((0.0, 0.0), |(n, hits), hit| (n + 1.0, hits + f32::from(hit)));
    let deviation = (count * chance * (1.0 - chance)).sqrt();
    assert!((hits - count * chance).abs() <= 5.0 * deviation, "{hits} of {count}, at {chance}");
}

#[test]
fn the_rate_is_met_and_the_rest_keep_the_mean() -> Result<()> {
    for simd in Simd::available() {
        let runtime = Runtime::new(3).simd(simd);
        for rate in [0.0, 0.01, 0.2, 0.5, 0.9, 1.0] {
            for (op, run) in [(Var::dropout as Dropper, 1), (Var::stochastic_depth, 3 * 3 * 19)] {
                let tape = runtime.train();
                let ones = tape.variable(Array4::ones(SHAPE))?;
                let output = op(ones.clone(), rate)?;
                let mask = output.tensor()?;
                let (mask, gradients) = (mask.as_slice(), output.sum()?.backward()?);
                assert!(gradients.of(&ones).unwrap().as_slice() == mask);
                assert!(mask.iter().all(|&x| x == 0.0 || (x * (1.0 - rate) - 1.0).abs() < 1e-4));
                assert!(mask.chunks(run).all(|run| run.iter().all(|&x| x == run[0])));
                assert_share(mask.chunks(run).map(|run| run[0] == 0.0), rate);
            }
        }
    }
    Ok(())
}

#[test]
fn masks_are_independent_across_elements_ops_steps_and_seeds() -> Result<()> {
    let runtime = Runtime::new(0);
    let tape = runtime.train();
    let first = mask(&tape, Var::dropout, 0.5)?;
    for tape in [tape, runtime.train(), Runtime::new(1).train()] {
        let other = mask(&tape, Var::dropout, 0.5)?;
        assert_share(first.iter().zip(&other).map(|(a, b)| a == b), 0.5);
    }
    for lag in [1, 2, 8, 16, 19, 171, 1 << 10, 1 << 16] {
        assert_share(first.iter().zip(first.iter().skip(lag)).map(|(a, b)| a == b), 0.5);
    }
    Ok(())
}

#[test]
fn a_mask_follows_from_the_seed_and_the_step_on_any_path() -> Result<()> {
    let runtime = Runtime::new(4);
    let [_, second] = [runtime.train(), runtime.train()];
    let expected = mask(&second, Var::dropout, 0.3)?;
    for simd in Simd::available() {
        let resumed = Runtime::new(4).simd(simd);
        resumed.set_step(1);
        drop(resumed.infer());
        assert!(mask(&resumed.train(), Var::dropout, 0.3)? == expected);
    }
    Ok(())
}

#[test]
fn only_training_drops() -> Result<()> {
    for mode in [Mode::Infer, Mode::Explain, Mode::Calibrate(0.5)] {
        for op in [Var::dropout, Var::stochastic_depth] {
            assert!(mask(&Runtime::new(0).tape(mode), op, 0.5)?.iter().all(|&x| x == 1.0));
        }
    }
    Ok(())
}
