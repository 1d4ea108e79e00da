use mobigrad::Runtime;
use mobigrad::bench::Step;
use mobigrad::cost::Device;
use mobigrad::model::Architecture;
use mobigrad::nn::{Conv2d, DepthwiseConv2d, GlobalAvgPool, Module, Sequential};
use mobigrad::report::Estimate;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::setup::{DEVICE, MACS, message, net};

#[test]
fn each_layer_has_the_counts_of_its_formulas() {
    let estimate = Estimate::new(&net(5), [10, 8, 8, 3], DEVICE).unwrap();
    let names: Vec<_> = estimate.layers.iter().map(|layer| &*layer.name).collect();
    assert_eq!(names[..5], ["stem", "spatial", "mix", "mix > global_avg_pool", "head"]);
    let filters: Vec<_> = estimate.layers.iter().filter(|layer| layer.macs_per_image > 0).collect();
    assert_eq!(filters.iter().map(|layer| layer.macs_per_image).collect::<Vec<_>>(), MACS);
    for (layer, macs) in filters.iter().zip(MACS) {
        assert_eq!(layer.backprop_filter_flops, 2 * 10 * macs);
        // The images need no gradient.
        assert_eq!(layer.backprop_input_flops, if layer.name == "stem" { 0 } else { 20 * macs });
    }

    let (stem, outputs) = (&estimate.layers[0], 10 * 64 * 4);
    assert_eq!(stem.ops, ["conv2d", "batch_norm", "relu"]);
    assert_eq!((&stem.output_shape[..], stem.parameters), (&[10, 8, 8, 4][..], 108 + 8));
    assert_eq!(stem.forward_flops, 20 * MACS[0] + (4 * outputs + 4 * 11) + outputs);
    assert_eq!(stem.other_flops, (11 * outputs + 4 * 10) + outputs);
    // Both passes touch the input, the filter and the output. The second also reads its gradient.
    assert_eq!(stem.bytes, 4 * (2 * (10 * 64 * 3 + 108 + outputs) + outputs));
}

#[test]
fn the_layers_of_each_built_in_model_add_up_to_a_real_step() {
    for architecture in Architecture::built_in() {
        let architecture = architecture.with_size(32);
        let input = architecture.preprocessing().batch_shape(2);
        let (network, runtime) = (architecture.build().unwrap(), Runtime::new(0));
        runtime.initialize(&network).unwrap();
        for is_frozen in [false, true] {
            if is_frozen {
                network.features().freeze();
            }
            let estimate = Estimate::new(&network, input, DEVICE).unwrap();
            Step::training(&runtime, &network, input).unwrap().run().unwrap();
            let ledger = runtime.take_ledger();
            let bytes: u64 = ledger.launches().iter().map(|launch| launch.bytes).sum();
            let totals = estimate.layers.iter().fold([0; 3], |[flops, bytes, count], layer| {
                [flops + layer.flops, bytes + layer.bytes, count + layer.parameters]
            });
            assert_eq!(totals, [ledger.flops(), bytes, network.parameter_count() as u64]);
            assert_eq!([estimate.flops_per_step, estimate.bytes_per_step], totals[..2]);
            assert!(estimate.layers.iter().all(|it| it.forward_flops >= 4 * it.macs_per_image));

            let ops = estimate.layers.iter().flat_map(|layer| &layer.ops);
            let depthwise = ops.filter(|&&op| op == "depthwise_conv2d").count();
            assert_eq!(estimate.separable_blocks.len(), depthwise, "{}", architecture.name());
            assert!(estimate.to_string().lines().all(|line| line.len() <= 100), "{estimate}");
        }
    }
}

#[test]
fn the_time_follows_the_device_and_is_never_below_its_roofline() {
    let network = Architecture::open("mobilenetv2_100").unwrap().build().unwrap();
    let on = |gflops_per_s, gb_per_s| {
        Estimate::new(&network, [8, 96, 96, 3], Device { gflops_per_s, gb_per_s })
    };
    let seconds = |gflops, gb| {
        let estimate = on(gflops, gb).unwrap();
        assert!(estimate.predicted_step_seconds >= estimate.roofline_step_seconds);
        estimate.predicted_step_seconds
    };
    let base = seconds(100.0, 20.0);
    assert!((seconds(50.0, 10.0) / base - 2.0).abs() < 1e-9);
    assert!(seconds(1e6, 20.0) < base && seconds(100.0, 1e6) < base);
    assert!(seconds(100.0, 0.1) > 10.0 * base);
    for rate in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(message(on(rate, 20.0)).contains("GFLOP/s"));
        assert!(message(on(100.0, rate)).contains("GB/s"));
    }
}

#[test]
fn a_model_that_does_not_fit_its_input_is_explained() {
    assert!(message(Estimate::new(&net(5), [1, 8, 8, 2], DEVICE)).starts_with("stem: "));
    assert!(message(Estimate::new(&net(5), [usize::MAX; 4], DEVICE)).contains("too large"));
    assert!(Estimate::new(&net(5), [0, 8, 8, 3], DEVICE).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_saving_is_against_the_dense_convolution_that_would_replace_the_block(
        (inputs, outputs, multiplier) in (1..9usize, 1..9usize, 1..4usize),
        (reach, stride, side, batch) in (1..4usize, 1..3usize, 5..12usize, 1..4usize),
    ) {
        let window = 2 * reach + 1;
        let depthwise = DepthwiseConv2d::new(inputs, window).stride(stride);
        let block = Sequential::new()
            .then(depthwise.depth_multiplier(multiplier))
            .then(Conv2d::new(inputs * multiplier, outputs, 1));
        let dense = Sequential::new().then(Conv2d::new(inputs, outputs, window).stride(stride));
        let [block, dense] = [block, dense].map(|model| {
            Estimate::new(&model.then(GlobalAvgPool), [batch, side, side, inputs], DEVICE).unwrap()
        });
        let saving = &block.separable_blocks[0];
        let weights = inputs * multiplier * (window * window + outputs);
        prop_assert_eq!(saving.parameters as usize, weights);
        prop_assert_eq!(saving.macs_per_image as usize, weights * side.div_ceil(stride).pow(2));
        prop_assert_eq!(saving.dense_macs_per_image, dense.macs_per_image);
        prop_assert_eq!(saving.dense_parameters as usize, dense.parameters);
        prop_assert!(dense.separable_blocks.is_empty());
    }
}
