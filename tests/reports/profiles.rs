use std::time::Duration;

use mobigrad::Runtime;
use mobigrad::bench::Step;
use mobigrad::cost::Device;
use mobigrad::model::Architecture;
use mobigrad::nn::{Layer, Module};
use mobigrad::report::{Bound, Measured, Profile};

use crate::setup::{DEVICE, MACS, message, net};

fn measure(runtime: Runtime, device: Device) -> Profile {
    let model = net(5);
    runtime.initialize(&model).unwrap();
    Profile::measure(&runtime, &model, [10, 8, 8, 3], device, Duration::ZERO).unwrap()
}

fn named<'a>(rows: &'a [Measured], name: &str) -> &'a Measured {
    rows.iter().find(|row| row.name == name).unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}

#[test]
fn kernels_and_layers_each_add_up_to_a_step_with_the_worst_loss_first() {
    let profile = measure(Runtime::new(0), DEVICE);
    assert!(profile.total.seconds <= profile.step_seconds.unwrap());
    for rows in [&profile.kernels, &profile.layers] {
        let seconds: f64 = rows.iter().map(|row| row.seconds).sum();
        assert!((seconds / profile.total.seconds - 1.0).abs() < 1e-9);
        assert_eq!(rows.iter().map(|row| row.flops).sum::<f64>(), profile.total.flops);
        assert!(rows.is_sorted_by(|a, b| a.lost_seconds >= b.lost_seconds));
    }
    let both = named(&profile.kernels, "depthwise_conv2d backprop_input+filter");
    assert_eq!(both.flops, 2.0 * 20.0 * MACS[1] as f64);
    assert!(profile.to_string().lines().all(|line| line.len() <= 100), "{profile}");
}

#[test]
fn the_slower_limit_is_the_bound() {
    let (flops, bytes) = (20.0 * MACS[1] as f64, 4.0 * (2.0 * 2560.0 + 36.0));
    for (gb_per_s, bound, seconds) in
        [(1.0, Bound::Memory, bytes / 1e9), (1e3, Bound::Compute, flops / 1e11)]
    {
        let profile = measure(Runtime::new(0), Device { gb_per_s, ..DEVICE });
        let row = named(&profile.kernels, "depthwise_conv2d forward");
        assert_eq!((row.flops, row.bytes, row.bound), (flops, bytes, bound));
        assert!((row.roofline_share * row.seconds / seconds - 1.0).abs() < 1e-9);
        assert!((row.gflops_per_s * 1e9 * row.seconds / flops - 1.0).abs() < 1e-9);
    }
}

#[test]
fn unfused_each_op_and_pass_has_a_row() {
    let profile = measure(Runtime::new(0).unfused(), DEVICE);
    for pass in ["forward", "backprop_input", "backprop_filter"] {
        let row = named(&profile.kernels, &format!("depthwise_conv2d {pass}"));
        assert_eq!(row.flops, 20.0 * MACS[1] as f64);
    }
    for name in ["batch_norm forward", "batch_norm backward", "relu forward", "relu backward"] {
        assert!(named(&profile.kernels, name).seconds > 0.0);
    }
    assert_eq!(profile.total.flops, measure(Runtime::new(0), DEVICE).total.flops);
}

#[test]
fn work_that_another_kernel_does_has_no_rate_of_its_own() {
    let model = Architecture::open("mobilenetv3_small_100").unwrap().build().unwrap();
    let runtime = Runtime::new(0);
    runtime.initialize(&model).unwrap();
    Step::training(&runtime, &model, [2, 64, 64, 3]).unwrap().run().unwrap();
    let profile = Profile::new(&runtime.take_ledger(), DEVICE);
    let gate = named(&profile.kernels, "multiply forward");
    assert!(gate.flops > 0.0 && gate.gflops_per_s == 0.0 && gate.roofline_share == 0.0);
    assert!(profile.to_string().lines().all(|line| line.len() <= 100), "{profile}");
}

#[test]
fn measuring_leaves_the_weights_alone_and_refuses_a_batch_that_cannot_fit() {
    let (runtime, model) = (Runtime::new(0), net(5));
    runtime.initialize(&model).unwrap();
    let values = || {
        let tensors = model.parameters().into_iter().map(|parameter| parameter.value().unwrap());
        tensors.flat_map(|tensor| tensor.as_slice().to_vec()).collect::<Vec<_>>()
    };
    let before = values();
    Profile::measure(&runtime, &model, [4, 8, 8, 3], DEVICE, Duration::ZERO).unwrap();
    assert_eq!(values(), before);
    let huge = Profile::measure(&runtime, &model, [9000, 2048, 2048, 3], DEVICE, Duration::ZERO);
    assert!(message(huge).contains("a batch of 9000 needs"));
}

#[test]
fn a_ledger_without_times_has_no_rate_that_is_not_a_number() {
    let runtime = Runtime::shapes_only();
    assert!(Profile::new(&runtime.take_ledger(), DEVICE).kernels.is_empty());
    net(5).forward(runtime.infer().placeholder(&[1, 8, 8, 3]).unwrap()).unwrap().finish().unwrap();
    let text = Profile::new(&runtime.take_ledger(), DEVICE).to_string();
    assert!(text.contains("linear forward") && !text.contains("NaN") && !text.contains("inf"));
}
