use std::time::Duration;

use mobigrad::data::{Arrays, Augmentation, Dataset};
use mobigrad::ndarray::{Array2, array};
use mobigrad::nn::{Layer, Linear, Module, Sequential};
use mobigrad::optim::Optimizer;
use mobigrad::train::{Method, Outcome, Settings, Stage, Stop, Trainer, Trial, evaluate};
use mobigrad::{Role, Runtime, Tensor};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::setup::{bits, data, fit, images, net, results, settings};

#[test]
fn twenty_steps_validate_as_well_as_they_train() {
    for average in [None, Some(0.999)] {
        let outcome =
            fit(Trainer::new(&net(), Settings { average, ..settings(1, 16) }), &data(320, 0));
        let accuracy = outcome.unwrap().validation.accuracy();
        assert!(accuracy > 0.95, "{accuracy} with {average:?}");
    }
}

#[test]
fn the_running_statistics_are_those_of_the_training_images() {
    let model =
        Sequential::new().named("norm", mobigrad::nn::BatchNorm::new(2)).then(Linear::new(2, 2));
    let inputs = Array2::from_shape_fn((40, 2), |(row, column)| (100 * column + row) as f32);
    let train = Arrays::new(inputs, (0..40).map(|row| row / 20).collect(), 0..2).unwrap();
    Trainer::new(&model, settings(1, 16)).fit(&train, &train, |_| {}).unwrap();
    let mean = model.select("norm.running_mean").unwrap()[0].value().unwrap();
    assert!((mean.as_slice()[0] - 19.5).abs() < 1e-3 && (mean.as_slice()[1] - 119.5).abs() < 1e-3);
}

#[test]
fn a_last_batch_of_one_image_is_trained_on_and_counted() {
    let model = Sequential::new().then(net()).then(mobigrad::nn::BatchNorm::new(3));
    let run = |count| fit(Trainer::new(&model, settings(2, 32)), &data(count, 0)).unwrap();
    let (outcome, even) = (run(33), run(32));
    assert!(
        outcome
            .history
            .iter()
            .all(|epoch| epoch.train_loss.is_finite() && epoch.val_loss.is_finite())
    );
    assert_eq!(outcome.validation.verdicts().len(), 33);
    // The stem's filter gradient, and the block's two and the classifier's, for one image.
    let each = 2 * (64 * 27 * 12 + 16 * 9 * 12 + 16 * 12 * 20 + 20 * 3);
    assert_eq!(
        [&outcome, &even].map(|run| run.history[1].backprop_filter_flops),
        [33 * each, 32 * each]
    );
    assert_eq!(
        outcome.history.iter().map(|epoch| epoch.flops).sum::<u64>(),
        outcome.ledger.flops()
    );
}

#[test]
fn frozen_layers_keep_their_weights_and_statistics() {
    let (model, free) = (net(), fit(Trainer::new(&net(), settings(1, 16)), &data(48, 0)).unwrap());
    Runtime::new(0).initialize(&model).unwrap();
    let frozen =
        [model.select("features.stem").unwrap(), model.select("features.norm").unwrap()].concat();
    frozen.freeze();
    let before = (bits(&frozen), bits(&model.classifier));
    let outcome =
        fit(Trainer::new(&model, Settings { average: Some(0.9), ..settings(1, 16) }), &data(48, 0));
    assert_eq!(bits(&frozen), before.0);
    assert_ne!(bits(&model.classifier), before.1);
    assert!(outcome.unwrap().history[0].flops < free.history[0].flops);
}

#[test]
fn weight_decay_leaves_biases_and_batch_norms_alone() {
    let step = |weight_decay| {
        let model = net();
        fit(Trainer::new(&model, Settings { weight_decay, ..settings(1, 16) }), &data(16, 0))
            .unwrap();
        [Role::Weight, Role::Bias].map(|role| {
            bits(
                &model
                    .parameters()
                    .into_iter()
                    .filter(|parameter| parameter.role() == role)
                    .collect::<Vec<_>>(),
            )
        })
    };
    let ([weights, biases], [decayed_weights, decayed_biases]) = (step(0.0), step(1.0));
    assert_ne!(weights, decayed_weights);
    assert_eq!(biases, decayed_biases);
}

#[test]
fn the_thread_count_changes_no_bit() {
    let run = |threads, seed| {
        let augmentation =
            Augmentation { flip: true, mixup: true, cutmix: true, ..Augmentation::default() };
        let (model, pool) =
            (net(), rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
        let trainer = Trainer::new(&model, Settings { augmentation, seed, ..settings(2, 64) });
        (results(&pool.install(|| fit(trainer, &data(150, 0))).unwrap()), bits(&model))
    };
    assert_eq!([run(2, 0), run(5, 0)], [run(1, 0), run(1, 0)]);
    assert_ne!(run(1, 0), run(1, 1));
}

fn points(count: usize) -> Arrays {
    let inputs = Array2::from_shape_fn((count, 4), |(row, column)| {
        ((row * 7 + column * 3) % 11) as f32 / 5.0
    });
    Arrays::new(inputs, (0..count).map(|row| row % 2).collect(), 0..2).unwrap()
}

#[test]
fn accumulated_batches_make_the_update_of_one_large_batch() {
    let run = |batch, accumulate| {
        let (model, settings) = (Linear::new(4, 2), Settings { accumulate, ..settings(1, batch) });
        Trainer::new(&model, settings.with_method(Method::Sgd))
            .fit(&points(45), &points(45), |_| {})
            .unwrap();
        model.weight.value().unwrap().to_array()
    };
    assert!((run(12, 1) - run(4, 3)).iter().all(|difference| difference.abs() < 1e-5));
    assert!((run(12, 1) - run(4, 1)).iter().any(|difference| difference.abs() > 1e-3));
}

#[test]
fn the_kept_weights_are_the_warmed_up_average_of_the_steps() {
    let (model, mut steps) = (Linear::new(4, 2), Vec::new());
    let trainer = Trainer::new(&model, Settings { average: Some(0.8), ..settings(1, 2) });
    let record = |event: mobigrad::train::Event| {
        if matches!(event, mobigrad::train::Event::Step { .. }) {
            steps.push(model.weight.value().unwrap().to_array());
        }
    };
    trainer.fit(&points(200), &points(8), record).unwrap();
    assert_eq!(steps.len(), 100);
    let expected = steps.iter().zip(0u8..).fold(steps[0].clone(), |average, (weights, step)| {
        let decay = (f32::from(step) / (f32::from(step) + 9.0)).min(0.8);
        average * decay + weights * (1.0 - decay)
    });
    assert!(
        (expected - model.weight.value().unwrap().view()).iter().all(|error| error.abs() < 1e-5)
    );
}

#[test]
fn balancing_finds_a_class_with_a_twentieth_of_the_images() {
    // The rare class lies from 0 to 1, and the common one from -1 to 1.
    let common = (0..400u16).map(|step| f32::from(step) / 200.0 - 1.0);
    let inputs = common.chain((0..20u8).map(|step| f32::from(step) / 20.0)).collect();
    let labels = (0..420).map(|index| usize::from(index >= 400)).collect();
    let data =
        Arrays::new(Tensor::new(&[420, 1], inputs).unwrap(), labels, ["common", "rare"]).unwrap();
    let recall = |balance| {
        let (model, settings) = (Linear::new(1, 2), Settings { balance, ..settings(10, 32) });
        let outcome = Trainer::new(&model, settings).fit(&data, &data, |_| {}).unwrap();
        outcome.validation.classes()[1].recall.unwrap()
    };
    assert_eq!(recall(false), 0.0);
    assert!(recall(true) >= 0.7);
}

#[test]
fn a_worse_second_stage_does_not_replace_the_first() {
    let model = net();
    fit(Trainer::new(&model, settings(1, 16)), &data(320, 0)).unwrap();
    Runtime::new(5).initialize(&model.classifier).unwrap();
    let features = bits(&model.features);
    let ruinous = Settings {
        learning_rate: 3.0,
        freeze_statistics: true,
        patience: Some(2),
        ..settings(9, 16)
    };
    let trainer =
        Trainer::new(&model, ruinous).classifier_first(&model.features, &model.classifier);
    let outcome = fit(trainer.test(&data(30, 7)), &data(48, 1)).unwrap();

    let stages: Vec<_> = outcome.history.iter().map(|epoch| epoch.stage).collect();
    assert_eq!(stages, [Stage::Classifier, Stage::Network, Stage::Network]);
    assert_eq!((outcome.best_epoch, outcome.stop), (1, Stop::NoImprovement));
    assert!(outcome.history[0].val_accuracy > 0.95 && outcome.test.unwrap().accuracy() > 0.95);
    assert_eq!(bits(&model.features), features);
    assert!(model.parameters().iter().all(|parameter| !parameter.is_frozen()));
}

#[test]
fn the_test_images_choose_nothing() {
    let run = |test: Arrays| {
        let model = net();
        fit(Trainer::new(&model, settings(3, 16)).test(&test), &data(48, 0)).unwrap();
        bits(&model)
    };
    assert_eq!(run(data(9, 1)), run(images(vec![0; 20], -1.0, 2)));
}

#[test]
fn a_time_budget_ends_the_run_with_a_validated_model() {
    let settings =
        Settings { time_budget: Some(Duration::from_millis(300)), ..settings(1_000_000, 16) };
    let outcome = fit(Trainer::new(&net(), settings), &data(160, 0)).unwrap();
    assert_eq!(outcome.stop, Stop::OutOfTime);
    assert!(outcome.history.iter().rev().skip(1).all(|epoch| epoch.elapsed_seconds < 0.3));
}

#[test]
fn an_optimizer_of_the_caller_s_is_used() {
    let model = Linear::new(4, 2);
    Runtime::new(0).initialize(&model).unwrap();
    let (before, still) = (bits(&model), Optimizer::sgd(0.0, 0.0));
    Trainer::new(&model, settings(1, 4))
        .optimizer(still)
        .fit(&points(8), &points(8), |_| {})
        .unwrap();
    assert_eq!(bits(&model), before);
}

#[test]
fn an_evaluation_has_the_figures_worked_out_by_hand() {
    // With no layers, the inputs are the logits.
    let logits = array![[2f32, 0., 0.], [2., 1., 0.], [0., 2., 1.], [1., 2., 0.], [0., 0., 0.]];
    let data = Arrays::new(logits, vec![0, 1, 1, 2, 2], ["a", "b", "c"]).unwrap();
    let result = evaluate(&Sequential::new() as &dyn Layer, &data, 2, |_, _| Ok(())).unwrap();
    assert_eq!([1, 2, 3].map(|count| result.top_accuracy(count)), [0.4, 0.6, 1.0]);
    assert_eq!(result.confusion(), [[1, 0, 0], [1, 1, 0], [1, 1, 0]]);
    let scores: Vec<_> =
        result.classes().iter().map(|class| (class.precision, class.recall)).collect();
    assert_eq!(scores, [(Some(1.0 / 3.0), Some(1.0)), (Some(0.5), Some(0.5)), (None, Some(0.0))]);
    assert_eq!((result.balanced_accuracy(), data.class_counts()), (0.5, vec![1, 2, 2]));
    assert!((result.loss() - (0.23954 + 1.40761 + 0.40761 + 2.40761 + 1.09861) / 5.0).abs() < 1e-4);
}

/// A model that is only a classifier, so that its inputs are the features.
fn fit_classifier(data: [&Arrays; 2], settings: Settings) -> Outcome {
    let (nothing, classifier) =
        (Sequential::new(), Linear::new(data[0].shape()[0], data[0].classes().len()));
    let trainer = Trainer::new(&classifier, settings).classifier_first(&nothing, &classifier);
    trainer.fit(data[0], data[1], |_| {}).unwrap()
}

/// Points round the corners of a cube, one corner for each class. The best rule reads each axis, and
/// gets it right with a probability of 0.9772.
fn corners(axes: usize, count: usize, seed: u64) -> Arrays {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut normal = || (0..12).map(|_| rng.random::<f32>()).sum::<f32>() - 6.0;
    let mut points = Array2::zeros((count, 40));
    for (row, mut point) in points.outer_iter_mut().enumerate() {
        // Noise that all 40 features share hides the corner from a rule that ignores the spread.
        let shared = 0.5 * normal();
        for (axis, value) in point.indexed_iter_mut() {
            *value =
                shared + if axis < axes { (row >> axis & 1) as f32 + 0.25 * normal() } else { 0.0 };
        }
    }
    Arrays::new(points, (0..count).map(|row| row % (1 << axes)).collect(), 0..1 << axes).unwrap()
}

#[test]
fn the_first_stage_fits_many_classes_nearly_as_well_as_can_be() {
    let outcome = fit_classifier([&corners(9, 20480, 0), &corners(9, 4096, 1)], settings(1, 512));
    let (accuracy, loss) = (outcome.validation.accuracy(), outcome.validation.loss());
    // The class means come from 40 points each, and the covariance is shrunk. Guessing loses 6.2.
    assert!(accuracy > 0.9772f32.powi(9) - 0.06 && loss < 1.3, "{accuracy}, {loss}");
}

#[test]
fn the_first_stage_keeps_to_a_time() {
    let data = [&corners(3, 10240, 0), &corners(3, 512, 1)];
    let hurried = Settings { time_budget: Some(Duration::ZERO), ..settings(1, 512) };
    let [whole, hurried] =
        [settings(1, 512), hurried].map(|settings| fit_classifier(data, settings));
    assert!(hurried.history[0].flops < whole.history[0].flops / 100);
    assert!(whole.validation.accuracy() > 0.9 && !hurried.validation.is_at_chance());
}

#[test]
fn a_trial_that_gains_is_followed_by_the_other_epochs() {
    let epochs = |learning_rate| {
        let trial =
            Trial { epochs: 3, later_rate: 2.0, later_augmentation: Augmentation::default() };
        let settings = Settings { trial: Some(trial), learning_rate, ..settings(5, 16) };
        // One validation image is under the wrong label, so that there is always more to gain.
        let mut validation = data(33, 99).labels().to_vec();
        let inputs = data(33, 99).batches(33).get(0).unwrap().images;
        validation[0] = 1;
        let validation = Arrays::new(inputs, validation, ["red", "green", "blue"]).unwrap();
        Trainer::new(&net(), settings).fit(&data(80, 0), &validation, |_| {}).unwrap().history.len()
    };
    assert_eq!([0.03, 0.0].map(epochs), [5, 3]);
}

#[test]
fn images_that_start_small_grow_to_their_size() {
    let flops = |first_scale| {
        let outcome =
            fit(Trainer::new(&net(), Settings { first_scale, ..settings(5, 16) }), &data(32, 0));
        Vec::from_iter(outcome.unwrap().history.iter().map(|epoch| epoch.flops))
    };
    let (growing, whole) = (flops(0.5), flops(1.0));
    assert!(growing[0] < whole[0] / 3 && growing[4] == whole[4], "{growing:?}");
}
