//! The range of each channel of each tensor on real images, and how much the outputs depend on it.

use std::cell::RefCell;
use std::rc::Rc;

use super::gates::useful_ranges;
use crate::error::{Result, ensure};
use crate::export::{Gates, Trace};
use crate::kernels::flat::Axes;
use crate::kernels::{Grid, Simd, channels};
use crate::ops::{Call, Function};
use crate::tape::mix_seed;
use crate::{Mode, Runtime, Tensor, Var};

/// The batches that also have a backward pass, for the sensitivities.
const PROBED_BATCHES: usize = 3;
/// A channel that spans only this many steps has much the same error all over an image.
const FEW_STEPS: f32 = 16.0;
/// The share of the error that is common to an image in any channel.
const LEAST_SHARED: f32 = 0.02;

/// One tensor's channels. Those of a tensor that is never stored are empty.
#[derive(Clone, Default)]
pub struct Channels {
    pub low: Vec<f32>,
    pub high: Vec<f32>,
    /// The outputs' squared error, when each value has a random error of variance 1.
    pub sensitivity: Vec<f32>,
    /// The same, when all of a channel's values in an image have one error.
    pub shared_sensitivity: Vec<f32>,
}

impl Channels {
    pub fn grid(&self) -> Grid {
        let low = self.low.iter().copied().fold(0.0, f32::min);
        Grid::covering(low, self.high.iter().copied().fold(0.0, f32::max))
    }

    /// The outputs' squared error from rounding it to `grid`.
    pub fn noise(&self, grid: Grid) -> f32 {
        let harm = |channel: usize| {
            let steps = (self.high[channel] - self.low[channel]) / grid.scale;
            let shared = (FEW_STEPS / steps).powi(2).clamp(LEAST_SHARED, 1.0);
            (1.0 - shared) * self.sensitivity[channel] + shared * self.shared_sensitivity[channel]
        };
        grid.scale.powi(2) / 12.0 * (0..self.low.len()).map(harm).sum::<f32>()
    }

    /// The same after each channel is multiplied by its factor.
    pub fn scaled(&self, factors: &[f32]) -> Self {
        let each = |values: &[f32], power| {
            values.iter().zip(factors).map(|(value, factor)| value * factor.powi(power)).collect()
        };
        Self {
            low: each(&self.low, 1),
            high: each(&self.high, 1),
            sensitivity: each(&self.sensitivity, -2),
            shared_sensitivity: each(&self.shared_sensitivity, -2),
        }
    }
}

/// `batches` are pixels, and all of one size.
pub fn calibrate(
    trace: &Trace,
    runtime: &Runtime,
    batches: impl Iterator<Item = Result<Tensor>>,
) -> Result<Vec<Channels>> {
    let (simd, clamps) = (Simd::detect()?, trace.fused_clamps());
    let mut extremes = vec![[Reach::default(), Reach::default()]; clamps.len()];
    let sensitivities = Rc::new(RefCell::new(vec![[Vec::new(), Vec::new()]; clamps.len()]));
    for (index, pixels) in batches.enumerate() {
        let is_probed = index < PROBED_BATCHES;
        let tape = runtime.tape(if is_probed { Mode::Explain } else { Mode::Infer });
        let outputs = trace.replay(tape.variable(pixels?)?, Gates::Whole, &mut |step| {
            let (id, value) = (step.id, step.run()?);
            if clamps[id].is_some() || (id > 0 && trace.graph[id].inputs.is_empty()) {
                return Ok(value);
            }
            let (tensor, count) = (value.tensor()?, value.site().channels());
            let [low, high] = channels::extremes(simd, tensor.as_slice(), count);
            let is_finite = low.iter().chain(&high).all(|limit| limit.is_finite());
            ensure!(is_finite, "{} gives values that are not finite", trace.graph[id].title());
            extremes[id][0].add(low.iter().map(|low| -low));
            extremes[id][1].add(high.into_iter());
            Var::apply(Probe { id, tensor, sensitivities: sensitivities.clone() }, &[value])
        })?;
        if is_probed {
            projection(outputs, index as u64)?.backward()?;
        }
        runtime.take_ledger();
    }
    let (mut tensors, outputs) = (Vec::new(), trace.output_ids());
    for (id, (reaches, [least, most])) in extremes.iter().zip(useful_ranges(trace)).enumerate() {
        let pixels = trace.shape(id, 1).iter().product::<usize>() / trace.graph[id].channels();
        // An output's range need only tell classes apart.
        let margin = Some(margin(pixels)).filter(|_| !outputs.contains(&id));
        let [below, above] = reaches.each_ref().map(|reach| reach.limits(margin));
        let [sensitivity, shared_sensitivity] = std::mem::take(&mut sensitivities.borrow_mut()[id])
            .map(|sums| sums.into_iter().chain(std::iter::repeat(0.0)).take(below.len()).collect());
        let low = below.iter().map(|below| (-below).max(least)).collect();
        tensors.push(Channels {
            low,
            high: above.iter().map(|above| above.min(most)).collect(),
            sensitivity,
            shared_sensitivity,
        });
    }
    Ok(tensors)
}

/// The fewer values an image has in a channel, the more it loses when one is clipped.
fn margin(pixels: usize) -> f32 {
    (5.0 - (pixels as f32).log2() / 3.0).max(1.0)
}

/// How far each channel got from zero, in one direction, in each batch.
#[derive(Clone, Default)]
struct Reach {
    batches: f32,
    /// The sum, the sum of squares and the most.
    moments: Vec<[f32; 3]>,
}

impl Reach {
    fn add(&mut self, reaches: impl ExactSizeIterator<Item = f32>) {
        self.batches += 1.0;
        self.moments.resize(reaches.len(), [0.0; 3]);
        for ([sum, squares, most], reach) in
            self.moments.iter_mut().zip(reaches.map(|it| it.max(0.0)))
        {
            (*sum, *squares, *most) = (*sum + reach, *squares + reach * reach, most.max(reach));
        }
    }

    /// This many deviations past the mean, or else the most.
    fn limits(&self, margin: Option<f32>) -> Vec<f32> {
        let limit = |&[sum, squares, most]: &[f32; 3]| {
            let mean = sum / self.batches;
            let deviation = (squares / self.batches - mean * mean).max(0.0).sqrt();
            margin.map_or(most, |margin| mean + margin * deviation)
        };
        self.moments.iter().map(limit).collect()
    }
}

/// The outputs' sum with random signs. Its gradient's square is, on average, the sensitivity.
fn projection(outputs: Vec<Var>, seed: u64) -> Result<Var> {
    let mut signs = (0..).map(|at| if mix_seed(seed, at) & 1 == 0 { 1.0 } else { -1.0 });
    let mut sums = outputs.into_iter().map(|output| {
        let signs =
            Tensor::new(output.shape(), signs.by_ref().take(output.site().len()).collect())?;
        (output.tape().input(signs) * output)?.sum()
    });
    let first = sums.next().expect("a trace has an output");
    sums.fold(first, |total, sum| total? + sum?)
}

/// The identity, which adds up the squares of its gradient.
struct Probe {
    id: usize,
    tensor: Tensor,
    sensitivities: Rc<RefCell<Vec<[Vec<f32>; 2]>>>,
}

impl Function for Probe {
    fn name(&self) -> &'static str {
        "probe"
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(inputs[0].to_vec())
    }

    fn forward(self, call: Call) -> Result<Var> {
        let (Self { id, tensor, sensitivities }, count) = (self, call.site.channels());
        call.record(tensor, move |back| {
            let (gradient, simd) = (back.output_gradient()?, Simd::detect()?);
            let outer = if let [images, _, ..] = *gradient.shape() { images } else { 1 };
            let axes = Axes { outer, count: gradient.len() / outer / count, inner: count };
            let mut sums = vec![0.0; axes.short_len()];
            axes.sum(simd, gradient.as_slice(), 1.0, &mut sums);
            for (totals, values) in
                sensitivities.borrow_mut()[id].iter_mut().zip([gradient.as_slice(), &sums])
            {
                totals.resize(count, 0.0);
                let squares = channels::sums_of_squares(simd, values, count);
                totals.iter_mut().zip(squares).for_each(|(total, square)| *total += square);
            }
            back.pass_on(0, gradient)
        })
    }
}
