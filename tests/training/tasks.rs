//! Tasks and blocks of a program's own.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mobigrad::data::{Augmentation, Dataset};
use mobigrad::model::{Classifier, Description, Preprocessing, export_onnx, save_model};
use mobigrad::report::write_page;
use mobigrad::train::{
    Event, Existing, Outcome, Record, RunFolder, Scores, Settings, Trainer, evaluate,
};
use mobigrad::{ErrorKind, Result};

use crate::blocks;
use crate::regression::{Regression, pictures, two_heads};
use crate::setup::{assert_says, bits, data, fit, settings};

/// It is cancelled after this many steps.
fn run(
    path: &Path,
    task: &'static str,
    offset: f32,
    steps: usize,
) -> Result<(Outcome<Scores>, Vec<u32>)> {
    let (model, cancel, mut done) = (two_heads(), AtomicBool::new(false), 0);
    let description = Description::hand_written(Vec::new(), Preprocessing::plain([2, 3], 3));
    let (folder, test) = (RunFolder::open(path, Existing::Resume)?, pictures(9, 0.0));
    let settings = Settings { learning_rate: 0.1, weight_decay: 0.0, ..settings(16, 4) };
    let trainer = Trainer::new(&model, settings)
        .keep_in(&folder, &description)
        .test(&test)
        .cancelled_by(&cancel);
    let outcome = trainer.fit_task(
        &Regression(task),
        &pictures(50, offset),
        &pictures(20, 0.0),
        |event| {
            done += usize::from(matches!(event, Event::Step { .. }));
            cancel.store(done >= steps, Relaxed);
        },
    )?;
    export_onnx(&model, &description, path.join("model.onnx"))?;
    Ok((outcome, bits(&model)))
}

#[test]
fn a_task_learns_resumes_to_the_same_bits_and_is_reported() -> Result<()> {
    let [alone, stopped] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (outcome, expected) = run(alone.path(), "heads", 0.0, usize::MAX)?;
    let errors =
        Vec::from_iter(outcome.history.iter().map(|epoch| epoch.scores().get("<mae>").unwrap()));
    assert!(
        errors[0] > 0.1 && outcome.test.as_ref().unwrap().get("<mae>").unwrap() < 0.02,
        "{errors:?}"
    );
    assert_eq!(errors[outcome.best_epoch - 1], errors.iter().copied().fold(f32::MAX, f32::min));

    assert_eq!(run(stopped.path(), "heads", 0.0, 17).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_says(run(stopped.path(), "other", 0.0, usize::MAX), &["task: was heads, is now other"]);
    assert_says(run(stopped.path(), "heads", 1.0, usize::MAX), &["training images"]);
    assert!(run(stopped.path(), "heads", 0.0, usize::MAX)?.1 == expected);

    let page = stopped.path().join("page.html");
    write_page(&Record::read(stopped.path())?, &page)?;
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("Test &lt;mae&gt;") && !page.contains("<mae>"));
    assert!(!page.contains("NaN") && !page.to_lowercase().contains("accuracy"));
    Ok(())
}

#[test]
fn what_would_not_suit_the_targets_is_refused() {
    let (model, data) = (two_heads(), pictures(8, 0.0));
    assert_eq!(Settings::from_scratch(&data).augmentation, Augmentation::default());
    for (augmentation, words) in [("flip", "not their targets"), ("mixup", "classifiers alone")] {
        let settings = Settings { augmentation: augmentation.parse().unwrap(), ..settings(1, 4) };
        assert_says(
            Trainer::new(&model, settings).fit_task(&Regression(""), &data, &data, |_| {}),
            &[words],
        );
    }
    assert_says(
        Trainer::new(&model, settings(1, 4)).fit(&data, &data, |_| {}),
        &["0 labels for 8 inputs"],
    );
}

#[test]
fn hand_written_blocks_train_reload_and_export() -> Result<()> {
    let (model, train, folder) = (blocks::network(3, 3), data(96, 0), tempfile::tempdir().unwrap());
    let outcome =
        fit(Trainer::new(&model, Settings { learning_rate: 5e-3, ..settings(6, 16) }), &train)?;
    assert!(outcome.validation.accuracy() > 0.9);
    let description =
        Description::hand_written(train.classes().to_vec(), Preprocessing::plain([8, 8], 3));
    let path = folder.path().join("model.safetensors");
    save_model(&model, &description, &path)?;
    let reloaded =
        Classifier::from_bytes_into(blocks::network(3, 3), &std::fs::read(path).unwrap())?;
    assert_eq!(evaluate(reloaded.model(), &data(33, 99), 16, |_, _| Ok(()))?, outcome.validation);
    export_onnx(reloaded.model(), &description, folder.path().join("model.onnx"))
}
