use std::time::{Duration, Instant};

use serde::Serialize;

use super::{fill_with_noise, median_seconds, peak_rss_mb};
use crate::error::Result;
use crate::graph::Graph;
use crate::kernels::memory::Pool;
use crate::nn::Layer;
use crate::optim::Optimizer;
use crate::{Ledger, Runtime, Tape, Tensor};

/// A step of a classifier on a batch that is already in memory: forward and cross-entropy, and in
/// training also backward and SGD with momentum. Training changes the model's weights.
pub struct Step<'a> {
    runtime: &'a Runtime,
    model: &'a dyn Layer,
    images: Tensor,
    optimizer: Option<Optimizer>,
}

/// The speed of a [`Step`].
#[derive(Clone, Debug, Serialize)]
pub struct StepTiming {
    /// The median time of a steady step.
    pub step_s: f64,
    /// The batch size over that time.
    pub images_per_s: f64,
    /// FLOPs by the cost model, over that time.
    pub gflops_per_s: f64,
    /// See [`peak_rss_mb`].
    pub peak_rss_mb: f64,
    /// The time from the given start to the end of the first step.
    pub first_step_s: f64,
    /// The launches of all steps after the first.
    #[serde(skip)]
    pub ledger: Ledger,
    /// The number of those steps.
    #[serde(skip)]
    pub steps: usize,
    /// Their time in all.
    #[serde(skip)]
    pub seconds: f64,
}

impl<'a> Step<'a> {
    /// A training step of an initialised model, on noise of the NHWC shape `input`.
    pub fn training(runtime: &'a Runtime, model: &'a dyn Layer, input: [usize; 4]) -> Result<Self> {
        Self::new(runtime, model, input, true)
    }

    /// Gives `work` a training step, and then the model its weights back.
    pub(crate) fn borrowing<T>(
        runtime: &'a Runtime,
        model: &'a dyn Layer,
        input: [usize; 4],
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let parameters = model.parameters();
        let values = parameters.iter().map(|parameter| parameter.value());
        let values = values.collect::<Result<Vec<_>>>()?;
        let result = work(&mut Self::training(runtime, model, input)?);
        parameters.iter().zip(values).try_for_each(|(parameter, value)| parameter.set(value))?;
        result
    }

    /// As [`Self::training`], for an inference step.
    pub fn inference(
        runtime: &'a Runtime,
        model: &'a dyn Layer,
        input: [usize; 4],
    ) -> Result<Self> {
        Self::new(runtime, model, input, false)
    }

    fn new(
        runtime: &'a Runtime,
        model: &'a dyn Layer,
        input: [usize; 4],
        trains: bool,
    ) -> Result<Self> {
        let mut pool = Pool::new(0).simulation();
        if runtime.computes() {
            let twin = runtime.shape_only_twin();
            // A model that cannot be traced, such as one that reads values, may still run.
            let _ = Step::new(&twin, model, input, trains)?.run();
            let momenta = if trains { model.parameter_count() } else { 0 };
            let bytes =
                twin.budgeted_bytes() + 4 * (input.iter().product::<usize>() + momenta) as u64;
            crate::budget::check(bytes, format_args!("a batch of {}", input[0]))?;
            pool = Pool::new(0);
        }
        let mut images = Tensor::from_pool(&pool, &input)?;
        fill_with_noise(images.as_mut_slice(), runtime.seed());
        Ok(Self { runtime, model, images, optimizer: trains.then(|| Optimizer::sgd(0.01, 0.9)) })
    }

    /// Runs it once.
    pub fn run(&mut self) -> Result<()> {
        self.run_on(&self.tape())
    }

    /// Runs it once on a shape-only runtime, and returns its ops.
    pub(crate) fn trace(&mut self) -> Result<Graph> {
        let tape = self.tape();
        self.run_on(&tape).map(|()| tape.graph())
    }

    fn tape(&self) -> Tape {
        if self.optimizer.is_some() { self.runtime.train() } else { self.runtime.infer() }
    }

    fn run_on(&mut self, tape: &Tape) -> Result<()> {
        let logits = self.model.forward(tape.input(&self.images))?;
        let classes = logits.shape().last().map_or(1, |&classes| classes.max(1));
        let labels: Vec<usize> =
            (0..self.images.shape()[0]).map(|image| image * 31 % classes).collect();
        let loss = logits.cross_entropy(&labels)?;
        self.optimizer.as_mut().map_or(Ok(()), |optimizer| optimizer.step(&loss.backward()?))
    }

    /// Runs it for about `budget`. `start` is when the work towards the first step began.
    pub fn measure(&mut self, start: Instant, budget: Duration) -> Result<StepTiming> {
        self.runtime.take_ledger();
        self.run()?;
        let (first_step_s, flops) =
            (start.elapsed().as_secs_f64(), self.runtime.take_ledger().flops());
        let (mut steps, steady) = (0, Instant::now());
        let step_s = median_seconds(budget, || {
            steps += 1;
            self.run()
        })?;
        Ok(StepTiming {
            seconds: steady.elapsed().as_secs_f64(),
            step_s,
            images_per_s: self.images.shape()[0] as f64 / step_s,
            gflops_per_s: flops as f64 / step_s / 1e9,
            peak_rss_mb: peak_rss_mb(),
            first_step_s,
            ledger: self.runtime.take_ledger(),
            steps,
        })
    }
}
