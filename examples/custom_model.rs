//! A hand-written network with branches and an op of its own: checked, trained, counted and saved.
//!
//! `cargo run --example custom_model`

use mobigrad::cost::{self, Cost};
use mobigrad::data::{Dataset, Loading, Source};
use mobigrad::model::{Description, load_weights, save_model};
use mobigrad::ndarray::{ArrayViewD, ArrayViewMutD, arr1, azip};
use mobigrad::nn::{
    BatchNorm, Conv2d, DepthwiseSeparable, InvertedResidual, Layer, Linear, Module,
};
use mobigrad::ops::{GradientCheck, Op};
use mobigrad::optim::Optimizer;
use mobigrad::train::evaluate;
use mobigrad::{Pass, Result, Runtime, Var};

/// `x / (1 + |x|)`.
struct Softsign;

impl Op for Softsign {
    fn name(&self) -> &'static str {
        "softsign"
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(inputs[0].to_vec())
    }

    fn forward(&self, inputs: &[ArrayViewD<f32>], output: ArrayViewMutD<f32>) {
        azip!((y in output, x in &inputs[0]) *y = x / (1.0 + x.abs()));
    }

    fn backward(
        &self,
        _index: usize,
        inputs: &[ArrayViewD<f32>],
        output_grad: ArrayViewD<f32>,
        input_grad: ArrayViewMutD<f32>,
    ) {
        azip!((dx in input_grad, x in &inputs[0], dy in output_grad) *dx = dy / (1.0 + x.abs()).powi(2));
    }

    fn cost(&self, pass: Pass, inputs: &[&[usize]]) -> Cost {
        let (flops_each, tensors) = if pass == Pass::Forward { (3, 2) } else { (4, 3) };
        cost::elementwise(inputs[0].iter().product(), flops_each, tensors)
    }
}

/// Two branches look at the stem's output through windows of different sizes. The head sees what
/// the body makes of them, and the branches themselves.
struct TwoBranches {
    stem: Conv2d,
    stem_norm: BatchNorm,
    branches: [DepthwiseSeparable; 2],
    body: InvertedResidual,
    head: Linear,
}

mobigrad::module!(TwoBranches { stem, stem_norm, branches, body, head });

impl TwoBranches {
    fn new(classes: usize) -> Self {
        Self {
            stem: Conv2d::new(1, 32, 3).stride(2),
            stem_norm: BatchNorm::new(32),
            branches: [3, 7].map(|kernel| DepthwiseSeparable::new(32, 32).kernel(kernel).stride(2)),
            body: InvertedResidual::new(64, 256, 128).kernel(5).stride(2),
            head: Linear::new(128 + 64, classes),
        }
    }
}

impl Layer for TwoBranches {
    fn forward(&self, images: Var) -> Result<Var> {
        let stem = Var::apply(Softsign, &[self.stem_norm.forward(self.stem.forward(images)?)?])?;
        let [fine, coarse] = &self.branches;
        let joined = Var::concat(&[fine.forward(stem.clone())?, coarse.forward(stem)?])?;
        let deep = self.body.forward(joined.clone())?.relu()?;
        self.head.forward(Var::concat(&[deep.global_avg_pool()?, joined.global_avg_pool()?])?)
    }
}

fn main() -> Result<()> {
    GradientCheck::new().inputs(&[arr1(&[-2.0, 0.3, 1.5]).into()], |x| Var::apply(Softsign, x))?;

    let source = Source::fashion_mnist()?;
    let preprocessing = source.preprocessing().expect("its images are all of one size");
    let classes = source.classes().to_vec();
    let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(()))?;

    let (model, runtime) = (TwoBranches::new(classes.len()), Runtime::new(0));
    runtime.initialize(&model)?;
    println!("{} parameters", model.parameter_count());
    let mut optimizer = Optimizer::adamw(0.01).weight_decay(0.02);
    for (epoch, rate_factor) in (1..).zip([1.0, 1.0, 0.3, 0.1]) {
        optimizer.set_rate_factor(rate_factor);
        for batch in data.train.batches(64).shuffled(epoch).iter() {
            let batch = batch?;
            let logits = model.forward(runtime.train().input(batch.images))?;
            let mut gradients = logits.cross_entropy(&batch.labels)?.backward()?;
            gradients.clip_norm(5.0)?;
            optimizer.step(&gradients)?;
        }
        let ledger = runtime.take_ledger();
        let ours = ledger.members().filter(|member| member.op == "softsign");
        let [all, ours] = [ledger.flops(), ours.map(|op| op.flops).sum()].map(|x| x as f64 / 1e9);
        println!("epoch {epoch}: {all:.1} GFLOP, of which {ours:.2} in softsign");
    }

    let path = "custom_model.safetensors";
    save_model(&model, &Description::hand_written(classes.clone(), preprocessing), path)?;
    let loaded = TwoBranches::new(classes.len());
    load_weights(&loaded, path)?;
    let accuracy = evaluate(&loaded, &data.validation, 250, |_, _| Ok(()))?.accuracy();
    println!("{path}, loaded again, has a validation accuracy of {:.1}%", 100.0 * accuracy);
    Ok(())
}
