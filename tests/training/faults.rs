use mobigrad::data::Arrays;
use mobigrad::ndarray::Array4;
use mobigrad::nn::{Linear, Module, Sequential};
use mobigrad::train::{Settings, Trainer};

use crate::setup::{assert_says, data, fit, net, settings};

#[test]
fn settings_that_cannot_work_are_named() {
    let cases = [
        (settings(0, 8), "epochs is 0"),
        (settings(1, 0), "batch size is 0"),
        (Settings { learning_rate: f32::NAN, ..settings(1, 8) }, "learning rate is NaN"),
        (Settings { average: Some(1.0), ..settings(1, 8) }, "weight average is 1"),
    ];
    for (settings, words) in cases {
        assert_says(fit(Trainer::new(&net(), settings), &data(8, 0)), &[words]);
    }
}

#[test]
fn a_model_that_does_not_fit_the_data_is_explained() {
    let wide = Sequential::new().then(net()).then(Linear::new(3, 7));
    assert_says(fit(Trainer::new(&wide, settings(1, 8)), &data(8, 0)), &["[8, 7]", "3 classes"]);

    let grey = |classes| Arrays::new(Array4::zeros((3, 8, 8, 1)), vec![0, 1, 2], classes).unwrap();
    let (model, names) = (net(), ["red", "green", "blue"]);
    assert_says(
        fit(Trainer::new(&model, settings(1, 8)), &grey(names)),
        &["features.stem", "1 channels"],
    );
    assert_says(
        fit(Trainer::new(&model, settings(1, 8)), &grey(["a", "b", "c"])),
        &["validation data has the classes"],
    );
    let trainer =
        Trainer::new(&model, settings(1, 8)).classifier_first(&model.features, &model.features);
    assert_says(fit(trainer, &data(8, 0)), &["one linear layer"]);
    model.freeze();
    assert_says(fit(Trainer::new(&model, settings(1, 8)), &data(8, 0)), &["frozen"]);
}

#[test]
fn a_batch_that_does_not_fit_is_refused_with_one_that_does() {
    let run =
        |batch| fit(Trainer::new(&net(), settings(1, batch)).memory_limit(2 << 20), &data(1000, 0));
    let message = run(1000).unwrap_err().to_string();
    assert!(message.contains("a batch of 1000 needs"), "{message}");
    let advised: usize = message
        .split("`Settings::batch` ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(run(advised).is_ok() && run(2 * advised).is_err());
}

#[test]
fn a_batch_that_cannot_learn_is_never_advised() {
    let (model, train) =
        (Sequential::new().then(net()).then(mobigrad::nn::BatchNorm::new(3)), data(64, 0));
    let messages = (1..100).map_while(|step| {
        fit(Trainer::new(&model, settings(1, 64)).memory_limit(step << 12), &train).err()
    });
    let advice: Vec<_> = messages.map(|error| error.to_string()).collect();
    assert!(
        advice.iter().any(|it| it.contains("`Settings::batch` 2 "))
            && !advice.iter().any(|it| it.contains("`Settings::batch` 1 "))
    );
}
