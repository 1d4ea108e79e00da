//! Several ranks against one process.

use mobigrad::data::{Arrays, Augmentation};
use mobigrad::ndarray::{Array4, Axis};
use mobigrad::nn::{
    Activation, BatchNorm, Conv2d, DepthwiseSeparable, Flatten, GlobalAvgPool, Layer, Linear,
    Module, Sequential,
};
use mobigrad::train::{EpochMetrics, Method, Settings, Trainer};
use mobigrad::{Result, Runtime, Var};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::launch::Program;
use crate::regression::{Regression, pictures, two_heads};
use crate::setup::{Net, bits, data, net, settings};
use crate::watched::Watched;

/// It fills several buckets, uses one layer twice and another never, and has no dropout.
struct Features {
    convolutions: Sequential,
    unused: Linear,
    twice: Linear,
    narrow: Linear,
}
mobigrad::module!(Features { convolutions, unused, twice, narrow });

impl Layer for Features {
    fn forward(&self, input: Var) -> Result<Var> {
        let once = self.twice.forward(self.convolutions.forward(input)?)?;
        self.narrow.forward(self.twice.forward(Activation::Silu.forward(once)?)?)
    }
}

fn branching_net() -> Net {
    let convolutions = Sequential::new()
        .then(Conv2d::new(3, 12, 3))
        .then(BatchNorm::new(12))
        .then(Activation::Silu)
        .then(DepthwiseSeparable::new(12, 200))
        .then(GlobalAvgPool);
    let (unused, twice, narrow) = (Linear::new(5, 5), Linear::new(200, 200), Linear::new(200, 20));
    let features = Sequential::new().then(Features { convolutions, unused, twice, narrow });
    Net { features, classifier: Linear::new(20, 3) }
}

fn pixels(count: usize) -> Array4<f32> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(count as u64);
    Array4::from_shape_fn((count, 8, 8, 3), |(image, _, _, channel)| {
        4.0 * rng.random::<f32>() - 2.0 + f32::from(channel == image % 5 % 3)
    })
}

/// Classes of unequal sizes.
fn uneven(count: usize) -> Arrays {
    let labels = (0..count).map(|image| image % 5 % 3).collect();
    Arrays::new(pixels(count), labels, ["red", "green", "blue"]).unwrap()
}

fn values(bits: &[u32]) -> Vec<f32> {
    bits.iter().copied().map(f32::from_bits).collect()
}

fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn two_and_three_ranks_give_the_weights_of_one_process_after_twenty_steps() {
    let program = Program::new(|ranks, _, _| {
        let plain = Settings {
            method: Method::Sgd,
            learning_rate: 0.05,
            freeze_statistics: true,
            ..settings(1, 10)
        };
        let augmentation =
            Augmentation { flip: true, mixup: true, cutmix: true, ..Augmentation::default() };
        let everything = Settings {
            accumulate: 2,
            balance: true,
            clip_norm: Some(0.1),
            average: Some(0.9),
            augmentation,
            ..plain.clone()
        };
        // The last batches leave one rank or two without an image.
        let cases = [(191, plain.clone()), (195, plain.clone()), (393, everything), (43, plain)];
        cases.map(|(images, settings)| {
            let (model, start) = (branching_net(), branching_net());
            // Only rank 0's first weights count.
            Runtime::new(ranks.index() as u64).initialize(&model).unwrap();
            Runtime::new(0).initialize(&start).unwrap();
            let mut trainer = Trainer::new(&model, settings);
            if images == 43 {
                trainer = trainer.classifier_first(&model.features, &model.classifier);
            }
            let outcome = trainer.fit(&uneven(images), &uneven(31), |_| {}).unwrap();
            assert!(largest_difference(&values(&bits(&model)), &values(&bits(&start))) > 1e-3);
            let epoch = &outcome.history[0];
            (bits(&model), [epoch.train_loss, epoch.val_loss, epoch.val_accuracy])
        })
    });
    let alone = program.on(1, "").remove(0);
    for count in [2, 3] {
        let ranks = program.on(count, "");
        assert!(ranks.iter().all(|rank| *rank == ranks[0]), "the ranks end apart");
        for (case, (got, expected)) in ranks[0].iter().zip(&alone).enumerate() {
            let [weights, expected_weights] = [got, expected].map(|result| values(&result.0));
            let gap = largest_difference(&weights, &expected_weights);
            println!("{count} ranks, case {case}: {gap:e}");
            assert!(gap < 1e-5, "{count} ranks, case {case}: {gap}");
            assert!(largest_difference(&got.1, &expected.1) < 1e-4, "{count} ranks, case {case}");
        }
    }
}

#[test]
fn each_image_is_read_by_one_rank_and_counted_once() {
    let program = Program::<([Vec<usize>; 2], EpochMetrics, usize)>::new(|_, _, _| {
        let [train, validation] = [45, 22].map(|count| Watched::new(data(count, 0), |_| Ok(())));
        let (model, mut events) = (net(), 0);
        let trainer = Trainer::new(&model, Settings { freeze_statistics: true, ..settings(1, 7) });
        let mut outcome = trainer.fit(&train, &validation, |_| events += 1).unwrap();
        assert_eq!(outcome.validation.verdicts().len(), 22);
        let reads = [train, validation].map(Watched::into_reads);
        (reads, outcome.history.remove(0), events)
    });
    let ((_, alone, events), ranks) = (program.on(1, "").remove(0), program.on(3, ""));
    for (split, count) in [45, 22].into_iter().enumerate() {
        let mut reads: Vec<_> = ranks.iter().rev().flat_map(|rank| rank.0[split].clone()).collect();
        // After validation, rank 0 reads its mistakes again for the report.
        reads.truncate(if split == 1 { count } else { usize::MAX });
        reads.sort();
        assert!(reads.into_iter().eq(0..count));
        assert!(ranks.iter().all(|rank| rank.0[split].len() > count / 5));
    }
    assert_eq!(ranks.iter().map(|rank| rank.2).collect::<Vec<_>>(), [events, 0, 0]);
    let shared = &ranks[0].1;
    assert_eq!((shared.ranks, alone.ranks, alone.communication_seconds), (3, 1, 0.0));
    assert!(shared.communication_seconds > 0.0);
    assert_eq!((shared.images_per_s * shared.seconds).round(), 45.0);
    let backprops =
        |epoch: &EpochMetrics| [epoch.backprop_input_flops, epoch.backprop_filter_flops];
    assert_eq!(backprops(shared), backprops(&alone));
    assert!(shared.flops.abs_diff(alone.flops) < alone.flops / 100);
}

#[test]
fn running_statistics_are_those_of_all_the_ranks_images() {
    let program = Program::new(|_, _, _| {
        let model =
            Sequential::new().then(BatchNorm::new(3)).then(Flatten).then(Linear::new(192, 3));
        Trainer::new(&model, settings(2, 7)).fit(&uneven(45), &uneven(9), |_| {}).unwrap();
        let mean =
            model.parameters().into_iter().find(|each| each.name().ends_with("running_mean"));
        (mean.unwrap().value().unwrap().as_slice().to_vec(), bits(&model))
    });
    let ranks = program.on(3, "");
    let expected = pixels(45).into_shape_with_order((45 * 64, 3)).unwrap().mean_axis(Axis(0));
    assert!(largest_difference(&ranks[0].0, expected.unwrap().as_slice().unwrap()) < 1e-5);
    assert!(ranks.iter().all(|rank| *rank == ranks[0]), "the ranks end apart");
}

#[test]
fn a_task_of_the_programs_own_scores_as_in_one_process() {
    let program = Program::new(|_, _, _| {
        let model = two_heads();
        let trainer = Trainer::new(&model, settings(2, 9));
        let outcome =
            trainer.fit_task(&Regression("heads"), &pictures(50, 0.0), &pictures(20, 0.0), |_| {});
        [values(&bits(&model)), vec![outcome.unwrap().validation.metrics[0].value]].concat()
    });
    let alone = program.on(1, "").remove(0);
    assert!(program.on(3, "").iter().all(|rank| largest_difference(rank, &alone) < 1e-5));
}
