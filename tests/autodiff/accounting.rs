//! The ledger, shape-only runs and memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;

use mobigrad::nn::*;
use mobigrad::optim::Optimizer;
use mobigrad::{Launch, Ledger, Pass, Result, Runtime, Tensor};

use crate::network::{images, initialized, network, step};

/// The FLOPs of each op and pass that has any.
pub fn flops_by_op(ledger: &Ledger) -> BTreeMap<(&'static str, Pass), u64> {
    let mut totals = BTreeMap::new();
    for member in ledger.members().filter(|member| member.flops > 0) {
        *totals.entry((member.op, member.pass)).or_default() += member.flops;
    }
    totals
}

/// The launches without their times.
pub fn rows(ledger: &Ledger) -> Vec<Launch> {
    ledger.launches().iter().map(|launch| Launch { seconds: 0.0, ..launch.clone() }).collect()
}

fn small() -> Sequential {
    Sequential::new()
        .named("stem", Conv2d::new(3, 8, 3).stride(2))
        .named("norm", BatchNorm::new(8))
        .named("depthwise", DepthwiseConv2d::new(8, 5).depth_multiplier(2))
        .then(MaxPool2d::new(3).stride(2))
        .named("pointwise", Conv2d::new(16, 7, 1))
        .then(Flatten)
        .named("head", Linear::new(28, 10).without_bias())
}

/// The ledger of one step of [`small`] on 4 images of 10 x 10.
fn ledger_of(runtime: &Runtime, model: &Sequential) -> Result<Ledger> {
    step(runtime, model, &mut Optimizer::sgd(0.1, 0.9), images([4, 10, 10, 3], 0))?;
    Ok(runtime.take_ledger())
}

const STEM: u64 = 2 * 4 * 25 * 9 * 3 * 8;
const DEPTHWISE: u64 = 2 * 4 * 25 * 25 * 8 * 2;
const POINTWISE: u64 = 2 * 4 * 4 * 16 * 7;
const HEAD: u64 = 2 * 4 * 28 * 10;

#[test]
fn flops_follow_the_formulas() -> Result<()> {
    let mut expected = BTreeMap::from([
        (("conv2d", Pass::Forward), STEM),
        (("conv2d", Pass::BackpropFilter), STEM),
        (("batch_norm", Pass::Forward), 8 * (4 * 100 + 11)),
        (("batch_norm", Pass::Backward), 8 * (11 * 100 + 10)),
        (("max_pool2d", Pass::Forward), 4 * 4 * 16 * 8),
        (("max_pool2d", Pass::ArgmaxGrad), 4 * 4 * 16),
    ]);
    for pass in [Pass::Forward, Pass::BackpropInput, Pass::BackpropFilter] {
        let ops = [("depthwise_conv2d", DEPTHWISE), ("conv2d_1x1", POINTWISE), ("linear", HEAD)];
        expected.extend(ops.map(|(op, flops)| ((op, pass), flops)));
    }
    for runtime in [Runtime::new(0), Runtime::new(0).unfused(), Runtime::shapes_only()] {
        let ledger = ledger_of(&runtime, &initialized(&runtime, small())?)?;
        let mut flops = flops_by_op(&ledger);
        assert_eq!(ledger.flops(), flops.values().sum::<u64>());
        flops.retain(|(op, _), _| *op != "cross_entropy");
        assert_eq!(flops, expected);
    }
    Ok(())
}

#[test]
fn only_needed_gradients_are_computed() -> Result<()> {
    for (frozen, inputs, filters, routed) in [
        (&["depthwise"][..], DEPTHWISE + POINTWISE + HEAD, STEM + POINTWISE + HEAD, 256),
        (&["stem"], DEPTHWISE + POINTWISE + HEAD, DEPTHWISE + POINTWISE + HEAD, 256),
        (&["stem", "norm"], POINTWISE + HEAD, DEPTHWISE + POINTWISE + HEAD, 256),
        (&["stem", "norm", "depthwise"], HEAD, POINTWISE + HEAD, 0),
        (&["stem", "norm", "depthwise", "pointwise"], 0, HEAD, 0),
    ] {
        let runtime = Runtime::new(0);
        let model = initialized(&runtime, small())?;
        frozen.iter().try_for_each(|path| model.select(path).map(|layer| layer.freeze()))?;
        let ledger = ledger_of(&runtime, &model)?;
        let passes = [Pass::BackpropInput, Pass::BackpropFilter, Pass::ArgmaxGrad];
        assert_eq!(
            passes.map(|pass| ledger.flops_of(pass)),
            [inputs, filters, routed],
            "{frozen:?}"
        );
    }
    Ok(())
}

#[test]
fn a_fused_launch_is_one_row_that_names_its_members() -> Result<()> {
    let layers = Sequential::new().named("conv", Conv2d::new(3, 8, 3));
    let model = layers.then(BatchNorm::new(8)).then(Activation::Relu6).then(GlobalAvgPool);
    let first_row = |runtime: Runtime| -> Result<Launch> {
        runtime.initialize(&model)?;
        model.forward(runtime.train().input(images([2, 5, 5, 3], 0)))?.finish()?;
        Ok(runtime.take_ledger().launches()[0].clone())
    };
    let (fused, unfused) = (first_row(Runtime::new(0))?, first_row(Runtime::new(0).unfused())?);
    assert_eq!(fused.name(), "conv2d + batch_norm + relu6 forward");
    assert_eq!(unfused.name(), "conv2d forward");
    assert_eq!((&*fused.layer, fused.calls, fused.bytes), ("conv", 1, 4 * (150 + 216 + 400)));
    assert!(fused.seconds > 0.0);
    Ok(())
}

#[test]
fn steps_add_up_with_a_short_last_batch() -> Result<()> {
    let (runtime, mut optimizer) = (Runtime::new(0), Optimizer::sgd(0.1, 0.9));
    let model = initialized(&runtime, small())?;
    for batch in [4, 4, 1] {
        step(&runtime, &model, &mut optimizer, images([batch, 10, 10, 3], 0))?;
    }
    let ledger = runtime.take_ledger();
    assert_eq!(
        ledger.flops_of(Pass::BackpropFilter),
        (STEM + DEPTHWISE + POINTWISE + HEAD) / 4 * 9
    );
    assert!(ledger.launches().iter().all(|launch| launch.calls % 3 == 0));
    assert!(runtime.take_ledger().launches().is_empty());
    Ok(())
}

#[test]
fn a_shape_only_step_keeps_the_real_books() -> Result<()> {
    for configure in [|runtime| runtime, Runtime::unfused] {
        let [real, traced] =
            [Runtime::new(0), Runtime::shapes_only()].map(configure).map(|runtime| {
                let (model, mut optimizer) =
                    (initialized(&runtime, network())?, Optimizer::adamw(0.01));
                step(&runtime, &model, &mut optimizer, images([3, 21, 19, 3], 0))?;
                model.forward(runtime.infer().input(images([5, 21, 19, 3], 0)))?.finish()?;
                Result::<_>::Ok((rows(&runtime.take_ledger()), runtime.peak_bytes()))
            });
        assert_eq!(traced?, real?);
    }
    Ok(())
}

/// Notes the largest heap allocation of each thread.
struct Watcher;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

// SAFETY: the system's allocator does the work, and the note allocates nothing.
unsafe impl GlobalAlloc for Watcher {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static WATCHER: Watcher = Watcher;

#[test]
fn a_steady_step_allocates_no_tensor_memory() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let (runtime, mut optimizer) = (Runtime::new(0), Optimizer::adamw(0.01));
        let model = initialized(&runtime, network())?;
        let [first, batches @ ..] = [0, 1, 2, 3].map(|seed| images([8, 32, 32, 3], seed));
        step(&runtime, &model, &mut optimizer, first)?;
        let peak = runtime.peak_bytes();
        LARGEST.set(0);
        for batch in batches {
            step(&runtime, &model, &mut optimizer, batch)?;
        }
        // Each activation, and each of the large filters, is larger than this.
        assert!(LARGEST.get() < 64 << 10, "{} bytes came from the heap", LARGEST.get());
        assert_eq!(runtime.peak_bytes(), peak);
        Ok(())
    })
}

#[test]
fn inference_keeps_only_live_buffers_and_training_one_for_each_convolution() -> Result<()> {
    let model =
        (0..10).fold(Sequential::new(), |model, _| model.then(DepthwiseSeparable::new(16, 16)));
    let input = Tensor::from(images([4, 32, 32, 16], 0));
    let (inference, training) = (Runtime::new(0), Runtime::new(0));
    inference.initialize(&model)?;
    model.forward(inference.infer().input(&input))?.finish()?;
    model.forward(training.train().input(&input))?.mean()?.backward()?;
    let buffers = [inference, training].map(|runtime| runtime.peak_bytes() / (4 * input.len()));
    assert!(buffers[0] <= 2 && buffers[1] <= 20 + 2, "{buffers:?}");
    Ok(())
}
