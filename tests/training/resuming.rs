use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use mobigrad::data::{Augmentation, Dataset};
use mobigrad::model::{Classifier, Description, Preprocessing};
use mobigrad::train::{EpochMetrics, Event, Existing, Outcome, RunFolder, Settings, Trainer};
use mobigrad::{Error, Result};

use crate::setup::{Net, assert_says, bits, data, net, results, settings};

/// A run with both stages and everything else that has state.
struct Scenario {
    settings: Settings,
    data_seed: u64,
    existing: Existing,
    checkpoint_interval: Duration,
}

impl Scenario {
    fn new() -> Self {
        let augmentation =
            Augmentation { flip: true, mixup: true, cutmix: true, ..Augmentation::default() };
        let settings =
            Settings { augmentation, average: Some(0.9), accumulate: 2, ..settings(4, 8) };
        Self {
            settings,
            data_seed: 0,
            existing: Existing::Resume,
            checkpoint_interval: Duration::MAX,
        }
    }

    /// `on_step` hears the count of steps so far, and returns whether to cancel.
    fn run(
        &self,
        path: &Path,
        mut on_step: impl FnMut(usize, &Net) -> bool,
    ) -> Result<(Outcome, Net)> {
        let (model, train, cancel) = (net(), data(37, self.data_seed), AtomicBool::new(false));
        let description =
            Description::hand_written(train.classes().to_vec(), Preprocessing::plain([8, 8], 3));
        let (folder, mut steps) = (RunFolder::open(path, self.existing)?, 0);
        let outcome = Trainer::new(&model, self.settings.clone())
            .classifier_first(&model.features, &model.classifier)
            .keep_in(&folder, &description)
            .checkpoint_interval(self.checkpoint_interval)
            .cancelled_by(&cancel)
            .fit(&train, &data(33, 99), |event| {
                if matches!(event, Event::Step { .. }) {
                    steps += 1;
                    cancel.store(on_step(steps, &model), Relaxed);
                }
            })?;
        Ok((outcome, model))
    }

    fn finish(&self, path: &Path) -> Result<Outcome> {
        self.run(path, |_, _| false).map(|run| run.0)
    }

    /// Asserts that the run in `path` ends as one that was left alone does.
    fn assert_ends_undisturbed(&self, path: &Path) {
        let alone = tempfile::tempdir().unwrap();
        assert_eq!(
            results(&self.finish(path).unwrap()),
            results(&self.finish(alone.path()).unwrap())
        );
        assert!(read(path, "model.safetensors") == read(alone.path(), "model.safetensors"));
        let lines = String::from_utf8(read(path, "metrics.jsonl")).unwrap();
        let epochs =
            lines.lines().map(|line| serde_json::from_str::<EpochMetrics>(line).unwrap().epoch);
        assert_eq!(epochs.collect::<Vec<_>>(), [1, 2, 3, 4]);
    }
}

fn read(folder: &Path, name: &str) -> Vec<u8> {
    std::fs::read(folder.join(name)).unwrap()
}

#[test]
fn a_run_cancelled_after_every_step_ends_with_the_same_bits() {
    let (folder, scenario, mut stops) = (tempfile::tempdir().unwrap(), Scenario::new(), 0);
    while let Err(error) = scenario.run(folder.path(), |_, _| true) {
        assert!(matches!(error, Error::Cancelled), "{error}");
        stops += 1;
    }
    assert_eq!(stops, 5 + 3 * 3);
    scenario.assert_ends_undisturbed(folder.path());
}

#[test]
fn a_checkpoint_from_within_an_epoch_is_enough_to_go_on() {
    let scenario = Scenario { checkpoint_interval: Duration::ZERO, ..Scenario::new() };
    let (folder, mut checkpoints) = (tempfile::tempdir().unwrap(), Vec::new());
    let keep = |step, _: &Net| {
        checkpoints.extend(
            [3, 7, 14].contains(&step).then(|| read(folder.path(), "checkpoint.safetensors")),
        );
        false
    };
    scenario.run(folder.path(), keep).unwrap();
    for checkpoint in checkpoints {
        let (copy, leftover) = (tempfile::tempdir().unwrap(), ".checkpoint.safetensors.a1b2c3.tmp");
        std::fs::write(copy.path().join("checkpoint.safetensors"), checkpoint).unwrap();
        std::fs::write(copy.path().join(leftover), "half a file").unwrap();
        Scenario::new().assert_ends_undisturbed(copy.path());
        assert!(!copy.path().join(leftover).exists());
    }
}

#[test]
fn a_loss_that_turns_nan_names_the_step_and_op_and_keeps_the_checkpoint() {
    let (folder, scenario) = (tempfile::tempdir().unwrap(), Scenario::new());
    let spoil = |step, model: &Net| {
        if step == 9 {
            model
                .classifier
                .weight
                .set(mobigrad::ndarray::Array2::from_elem((20, 3), f32::NAN))
                .unwrap();
        }
        false
    };
    assert_says(scenario.run(folder.path(), spoil), &["NaN at step 5", "linear in classifier"]);
    // Nor does a cancellation save the spoilt weights.
    let spoil_and_cancel = |_, model: &Net| !spoil(9, model);
    assert_says(
        scenario.run(folder.path(), spoil_and_cancel),
        &["classifier.weight is not finite"],
    );
    scenario.assert_ends_undisturbed(folder.path());
}

#[test]
fn changed_settings_and_data_are_named() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Scenario::new().run(folder.path(), |step, _| step == 7).is_err());
    let mut changed = Scenario { data_seed: 1, ..Scenario::new() };
    changed.settings.learning_rate = 0.1;
    let words = ["learning rate: was 0.03, is now 0.1", "training images: was 37"];
    assert_says(changed.finish(folder.path()), &words);
    Scenario::new().assert_ends_undisturbed(folder.path());
}

#[test]
fn a_folder_is_neither_shared_nor_overwritten_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let (path, with) =
        (folder.path(), |existing| Scenario { existing, data_seed: 1, ..Scenario::new() });
    let intrude = |_, _: &Net| {
        assert_says(RunFolder::open(path, Existing::Overwrite), &["another run"]);
        false
    };
    Scenario::new().run(path, intrude).unwrap();
    let model = read(path, "model.safetensors");
    assert_says(
        with(Existing::Refuse).finish(path),
        &["holds a run", "Existing::Resume", "Existing::Overwrite"],
    );

    let mut impossible = with(Existing::Overwrite);
    impossible.settings.batch = 0;
    assert!(impossible.finish(path).is_err());
    std::fs::remove_file(path.join("checkpoint.safetensors")).unwrap();
    assert_says(with(Existing::Resume).finish(path), &["no checkpoint"]);
    assert!(read(path, "model.safetensors") == model);

    with(Existing::Overwrite).finish(path).unwrap();
    assert!(read(path, "model.safetensors") != model);
}

#[test]
fn a_damaged_or_newer_checkpoint_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    Scenario::new().finish(folder.path()).unwrap();
    let whole = read(folder.path(), "checkpoint.safetensors");
    let (key, mut newer) = (br#"format_version\":2"#, whole.clone());
    newer[whole.windows(key.len()).position(|bytes| bytes == key).unwrap() + key.len() - 1] = b'9';
    let cases = [
        (whole[..whole.len() - 1].to_vec(), "not a whole"),
        (newer, "newer"),
        (read(folder.path(), "model.safetensors"), "not a checkpoint"),
    ];
    for (bytes, words) in cases {
        std::fs::write(folder.path().join("checkpoint.safetensors"), bytes).unwrap();
        assert_says(Scenario::new().finish(folder.path()), &["checkpoint.safetensors", words]);
    }
}

#[test]
fn the_saved_model_is_the_one_that_validated_best() {
    let folder = tempfile::tempdir().unwrap();
    let (outcome, model) = Scenario::new().run(folder.path(), |_, _| false).unwrap();
    let saved =
        Classifier::from_bytes_into(net(), &read(folder.path(), "model.safetensors")).unwrap();
    assert_eq!(bits(saved.model()), bits(&model));
    let again = mobigrad::train::evaluate(saved.model(), &data(33, 99), 8, |_, _| Ok(())).unwrap();
    assert_eq!(again, outcome.validation);
    assert_eq!(again.loss(), outcome.history[outcome.best_epoch - 1].val_loss);
    assert!(outcome.history.iter().all(|epoch| epoch.val_accuracy <= again.accuracy()));
}

#[test]
fn very_many_short_epochs_all_reach_the_files() {
    let (folder, model, train) = (tempfile::tempdir().unwrap(), net(), data(3, 0));
    let description =
        Description::hand_written(train.classes().to_vec(), Preprocessing::plain([8, 8], 3));
    let (run, mut saves) = (RunFolder::open(folder.path(), Existing::Refuse).unwrap(), 0);
    let trainer = Trainer::new(&model, settings(400, 3)).keep_in(&run, &description);
    trainer
        .fit(&train, &train, |event| saves += usize::from(matches!(event, Event::Recorded(_))))
        .unwrap();
    assert_eq!(
        read(folder.path(), "metrics.jsonl").iter().filter(|&&byte| byte == b'\n').count(),
        400
    );
    assert!((100..400).contains(&saves), "{saves}");
}
