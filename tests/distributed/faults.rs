//! Errors and interruptions on one rank, through the library.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use mobigrad::Error;
use mobigrad::data::{Augmentation, Dataset};
use mobigrad::model::{Description, Preprocessing};
use mobigrad::train::{Existing, RunFolder, Settings, Stop, Trainer};

use crate::launch::Program;
use crate::setup::{assert_says, bits, data, fit, net, results, settings};
use crate::watched::Watched;

#[test]
fn an_error_on_one_rank_reaches_all_and_they_can_go_on() {
    let program = Program::new(|ranks, _, _| {
        let (model, is_last) = (net(), ranks.index() + 1 == ranks.count());
        let bad = Watched::new(data(60, 0), |reads| match reads {
            9 if is_last => Err(Error::file("cat.jpg", "is cut short")),
            _ => Ok(()),
        });
        let culprit = if is_last { "" } else { "rank 2 on " };
        let result = fit(Trainer::new(&model, settings(1, 6)), &bad);
        assert_says(result, &[culprit, "cat.jpg: is cut short"]);

        let result = fit(Trainer::new(&model, settings(1, 6 + usize::from(is_last))), &data(9, 0));
        assert_says(result, &[culprit, "batch: rank 0 has 6, this rank 7"]);
        let result = fit(Trainer::new(&model, settings(1, 5)), &data(9, 0));
        assert_says(result, &["a batch of 5", "3 ranks", "`Settings::batch` 6"]);
        assert_says(fit(Trainer::new(&model, settings(1, 6)), &data(5, 0)), &["5 training images"]);

        // Their clocks differ, and they must still stop at one step.
        std::thread::sleep(Duration::from_millis(if is_last { 150 } else { 0 }));
        let time_budget = Some(Duration::from_millis(400));
        let hurried = Settings { time_budget, ..settings(100_000, 6) };
        assert_eq!(fit(Trainer::new(&model, hurried), &data(60, 0)).unwrap().stop, Stop::OutOfTime);

        if !is_last {
            let result = fit(Trainer::new(&model, settings(1, 6)), &data(9, 0));
            assert_says(result, &["rank 2 has left the job"]);
        }
        bits(&model)
    });
    let ranks = program.on(3, "");
    assert!(ranks.iter().all(|rank| *rank == ranks[0]), "the ranks end apart");
}

#[test]
fn a_run_that_one_rank_cancels_goes_on_with_the_same_bits_or_with_other_ranks() {
    // The case is the run's name, and the read on the last rank at which to cancel it.
    let program = Program::new(|ranks, case, folder| {
        let (name, reads) = case.split_once(' ').unwrap();
        let (cancel, model) = (AtomicBool::new(false), net());
        let train = Watched::new(data(61, 0), |done| {
            let is_time = ranks.index() + 1 == ranks.count() && done.to_string() == reads;
            cancel.fetch_or(is_time, Relaxed);
            Ok(())
        });
        // The other ranks never look at the folder.
        let path = if ranks.is_first() { folder.join(name) } else { folder.join("0/no/such") };
        let folder = RunFolder::open(path, Existing::Resume).unwrap();
        let description =
            Description::hand_written(train.classes().to_vec(), Preprocessing::plain([8, 8], 3));
        let augmentation = Augmentation { flip: true, mixup: true, ..Augmentation::default() };
        let settings = Settings { average: Some(0.9), augmentation, ..settings(4, 10) };
        let trainer = Trainer::new(&model, settings).keep_in(&folder, &description);
        let trainer = trainer.classifier_first(&model.features, &model.classifier);
        match fit(trainer.cancelled_by(&cancel), &train) {
            Err(Error::Cancelled) => None,
            result => {
                let outcome = result.unwrap();
                let counts: Vec<_> = outcome.history.iter().map(|epoch| epoch.ranks).collect();
                Some((bits(&model), results(&outcome), counts))
            }
        }
    });
    let whole = program.on(2, "whole never");
    // In the classifier stage, in an epoch, and as the statistics are calibrated.
    for reads in [12, 30, 30] {
        assert_eq!(program.on(2, &format!("cut {reads}")), [None, None]);
    }
    assert!(program.on(2, "cut never") == whole);

    assert_eq!(program.on(2, "moved 40"), [None, None]);
    let moved = program.on(3, "moved never");
    assert!(moved.iter().all(|rank| *rank == moved[0]), "the ranks end apart");
    let (_, epochs, counts) = moved[0].clone().unwrap();
    assert_eq!((epochs[0], counts), (whole[0].as_ref().unwrap().1[0], vec![2, 3, 3, 3]));
}
