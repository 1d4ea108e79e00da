//! Learning from a teacher.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mobigrad::data::Dataset;
use mobigrad::model::{Classifier, Description, Preprocessing};
use mobigrad::ndarray::{Axis, arr1, arr2};
use mobigrad::nn::{GlobalAvgPool, Linear, Sequential};
use mobigrad::train::{Event, Existing, Outcome, RunFolder, Teacher, Trainer};
use mobigrad::{ErrorKind, Result};

use crate::setup::{assert_says, bits, data, images, net, settings};

fn student() -> Description {
    let input = Preprocessing {
        mean: vec![0.1, 0.2, 0.3],
        std: vec![0.5; 3],
        ..Preprocessing::plain([8, 8], 3)
    };
    Description::hand_written(data(3, 0).classes().to_vec(), input)
}

/// Its logits are `gain` times the mean of each channel of the student's input. It has another size,
/// normalisation and order of classes.
fn teacher(gain: f32) -> Result<Teacher> {
    let linear = Linear::new(3, 4);
    linear
        .weight
        .set(arr2(&[[0.0, 0.0, 0.0, 2.0], [0.0, 0.0, 2.0, 0.0], [2.0, 0.0, 0.0, 0.0]]) * gain)?;
    linear.bias.as_ref().unwrap().set(arr1(&[-0.6, 0.0, -0.4, -0.2]) * gain)?;
    let classes = ["blue", "other", "green", "red"].map(String::from).into();
    let description = Description::hand_written(classes, Preprocessing::plain([16, 16], 3));
    Teacher::new(
        Classifier::new(Sequential::new().then(GlobalAvgPool).then(linear), description)?,
        &student(),
    )
}

/// A run on the teacher's answers alone, which is cancelled after this many steps.
fn run(path: &Path, steps: usize) -> Result<(Outcome, Vec<u32>)> {
    let (model, teacher, description) = (net(), teacher(100.0)?, student());
    let (folder, cancel, mut done) =
        (RunFolder::open(path, Existing::Resume)?, AtomicBool::new(false), 0);
    let trainer =
        Trainer::new(&model, settings(12, 8)).keep_in(&folder, &description).cancelled_by(&cancel);
    let trainer = trainer.loss("distilled at 3", |outputs, batch| {
        let taught = teacher.logits(batch)?;
        let expected = batch.images().view().sum_axis(Axis(1)).sum_axis(Axis(1)) * (100.0 / 64.0);
        assert!((&taught.view() - &expected).iter().all(|error| error.abs() < 1e-2));
        outputs[0].clone().kl_divergence(&outputs[0].tape().input(taught), 3.0)
    });
    let outcome = trainer.fit(&data(61, 0), &data(33, 99), |event| {
        done += usize::from(matches!(event, Event::Step { .. }));
        cancel.store(done >= steps, Relaxed);
    })?;
    Ok((outcome, bits(&model)))
}

#[test]
fn a_run_with_its_own_loss_resumes_to_the_same_bits() -> Result<()> {
    let [alone, stopped] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (outcome, expected) = run(alone.path(), usize::MAX)?;
    assert!(outcome.validation.accuracy() > 0.9, "{:?}", crate::setup::results(&outcome));
    for steps in [3, 11, 8] {
        assert_eq!(run(stopped.path(), steps).unwrap_err().kind(), ErrorKind::Cancelled);
    }
    assert!(run(stopped.path(), usize::MAX)?.1 == expected);
    Ok(())
}

#[test]
fn a_teacher_outweighs_wrong_labels_and_its_flops_count() -> Result<()> {
    let right = images((0..60).map(|index| index % 3).collect(), 0.7, 0);
    let inputs = right.batches(60).get(0)?.images;
    let wrong = mobigrad::data::Arrays::new(
        inputs,
        (1..61).map(|index| index % 3).collect(),
        right.classes(),
    )?;
    let (teacher, [alone, taught]) = (teacher(100.0)?, [net(), net()]);
    let alone = Trainer::new(&alone, settings(5, 8)).fit(&wrong, &data(33, 99), |_| {})?;
    let taught = Trainer::new(&taught, settings(5, 8)).teacher(&teacher).fit(
        &wrong,
        &data(33, 99),
        |_| {},
    )?;
    assert!(alone.history[4].val_accuracy < 0.1 && taught.history[4].val_accuracy > 0.9);
    assert!(taught.history[0].forward_flops > alone.history[0].forward_flops + 60 * 16 * 16 * 3);
    Ok(())
}

#[test]
fn a_teacher_must_know_every_class() -> Result<()> {
    let description =
        Description::hand_written(vec!["red".into()], Preprocessing::plain([8, 8], 3));
    assert_says(
        Teacher::new(Classifier::new(GlobalAvgPool, description)?, &student()),
        &["no class \"green\""],
    );
    Ok(())
}
