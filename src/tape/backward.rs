//! The reverse sweep. Each node, with the buffers that it saved, is dropped as the sweep passes it.

use std::collections::HashMap;
use std::sync::Arc;

use super::value::per_image;
use super::{Gradients, LaunchCost, Parameter, Pass, Site, Tape, channels};
use crate::error::{Error, Result, invalid};
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{AffineActivation, Epilogue, Sink, Source, Sums};
use crate::kernels::{Activation, Simd};
use crate::{Tensor, cost};

pub(super) struct Node {
    pub site: Site,
    pub inputs: Vec<Option<usize>>,
    pub through: Option<ActivationBackward>,
    pub rule: Rule,
}

pub(super) enum Rule {
    Leaf(Parameter),
    Op(Box<OpRule>),
}

type OpRule = dyn FnOnce(Gradient, &mut Backward) -> Result<()>;

/// The activation at the end of an op, on the buffer before it. The last kernel to add to the op's
/// gradient takes it back through this as it stores, and sums what a batch norm needs.
#[derive(Clone)]
pub(crate) struct ActivationBackward {
    pub pending: Arc<AffineActivation>,
    pub buffer: Tensor,
}

impl ActivationBackward {
    fn finish(&self) -> Epilogue<'_> {
        Epilogue::Gradient(&self.pending, self.buffer.as_slice())
    }
}

/// A gradient on its way back: `buffer * gate + offset`, with a gate and an offset for each image
/// and channel. A missing buffer is zero.
#[derive(Clone, Default)]
pub(crate) struct Gradient {
    pub buffer: Option<Tensor>,
    pub gate: Option<Tensor>,
    pub offset: Option<Tensor>,
    /// Present once the buffer has been taken [`ActivationBackward`] the op's activation.
    pub sums: Option<Sums>,
}

impl From<Tensor> for Gradient {
    fn from(buffer: Tensor) -> Self {
        Self { buffer: Some(buffer), ..Self::default() }
    }
}

impl Gradient {
    fn as_plain(&self) -> Option<&Tensor> {
        self.buffer.as_ref().filter(|_| self.gate.is_none() && self.offset.is_none())
    }

    pub fn source(&self, shape: &[usize]) -> Source<'_> {
        let channels = channels(shape);
        let source = match &self.buffer {
            Some(buffer) => Source::plain(buffer.as_slice(), channels),
            None => Source::zeros(shape.iter().product::<usize>() / channels, channels),
        };
        per_image(source, shape, &self.gate, &self.offset)
    }

    fn into_plain(self, tape: &Tape, site: &Site) -> Result<Tensor> {
        match self.as_plain() {
            Some(buffer) => Ok(buffer.clone().reshaped(&site.shape)),
            None => tape.apply(site, Pass::Backward, || self.source(&site.shape)),
        }
    }
}

/// What the sweep knows of a node that it has not reached.
#[derive(Default)]
struct Awaited {
    gradient: Option<Gradient>,
    /// The readers that have yet to add to it.
    readers: usize,
}

/// An op's view of the sweep. Its inputs are numbered as it recorded them.
pub(crate) struct Backward<'a> {
    pub tape: &'a Tape,
    pub site: &'a Site,
    inputs: &'a [Option<usize>],
    nodes: &'a [Node],
    awaited: &'a mut [Awaited],
}

impl Backward<'_> {
    pub fn wants(&self, input: usize) -> bool {
        self.inputs[input].is_some()
    }

    /// The op's own `gradient`, with nothing pending.
    pub fn plain(&self, gradient: Gradient) -> Result<Tensor> {
        gradient.into_plain(self.tape, self.site)
    }

    /// Launches the sweep that takes the op's own `gradient` through `through`, when no reader has.
    pub fn take_through(
        &self,
        gradient: Gradient,
        through: &ActivationBackward,
        job: LaunchCost,
    ) -> Result<(Tensor, Sums)> {
        let Site { shape, .. } = self.site;
        let is_unchanged = through.pending.activation == Activation::Identity;
        let kept = gradient.as_plain().filter(|_| is_unchanged);
        let mut result = kept.map_or_else(|| self.tape.alloc(shape), |kept| Ok(kept.clone()))?;
        let tensors = 1 + usize::from(gradient.buffer.is_some()) + usize::from(kept.is_none());
        let sums = self.tape.launch(self.site, job.moving(tensors * result.len()), |simd| {
            let sink = match kept {
                Some(_) => Sink::discard(result.len(), channels(shape)),
                None => Sink::new(result.as_mut_slice(), channels(shape)),
            };
            transfer(simd, gradient.source(shape).into(), sink.with_epilogue(through.finish()))
        })?;
        Ok((result, sums))
    }

    /// A tensor for the gradient of `input`, if that is wanted.
    pub fn alloc(&self, input: usize) -> Result<Option<Tensor>> {
        let Some(node) = self.inputs[input].map(|node| &self.nodes[node]) else { return Ok(None) };
        let engine = &self.tape.0.engine;
        let pool = if matches!(node.rule, Rule::Leaf(_)) {
            &engine.gradients
        } else {
            &engine.activations
        };
        Tensor::from_pool(pool, &node.site.shape).map(Some)
    }

    /// Launches a kernel that fills a new gradient for `input`, if that is wanted.
    pub fn compute(
        &mut self,
        input: usize,
        job: LaunchCost,
        kernel: impl FnOnce(Simd, &mut [f32]),
    ) -> Result<()> {
        let Some(mut gradient) = self.alloc(input)? else { return Ok(()) };
        self.tape.launch(self.site, job, |simd| kernel(simd, gradient.as_mut_slice()))?;
        self.add(input, gradient.into())
    }

    /// Adds `gradient` to that of `input`, if that is wanted.
    pub fn add(&mut self, input: usize, gradient: Gradient) -> Result<()> {
        let Some(node) = self.inputs[input] else { return Ok(()) };
        let (awaited, shape) = (&mut self.awaited[node], &self.nodes[node].site.shape);
        let lazy = match awaited.gradient.take() {
            None => Ok(gradient),
            Some(earlier) => match (earlier, gradient) {
                (full @ Gradient { offset: None, .. }, Gradient { buffer: None, offset, .. })
                | (Gradient { buffer: None, offset, .. }, full @ Gradient { offset: None, .. }) => {
                    Ok(Gradient { offset, ..full })
                }
                (plain, other) | (other, plain) if plain.as_plain().is_some() => {
                    Err((plain, other))
                }
                both => Err(both),
            },
        };
        match lazy {
            Ok(sum) => *awaited = Awaited { gradient: Some(sum), readers: awaited.readers - 1 },
            Err((addend, other)) => {
                awaited.gradient = Some(addend);
                let job = LaunchCost::new(
                    "accumulate",
                    Pass::Backward,
                    cost::elementwise(self.nodes[node].site.len(), 0, 2),
                );
                self.sink_into(input, job, |simd, sink| {
                    transfer(simd, other.source(shape).into(), sink.expect("it is wanted"))
                })?;
            }
        }
        Ok(())
    }

    /// Launches a kernel that gets a sink for the gradient of `input`, if that is wanted. The sink
    /// adds what other readers have contributed, and finishes the gradient if none is left.
    pub fn sink_into(
        &mut self,
        input: usize,
        job: LaunchCost,
        kernel: impl FnOnce(Simd, Option<Sink>) -> Sums,
    ) -> Result<()> {
        let Some(id) = self.inputs[input] else {
            return self.tape.launch(self.site, job, |simd| kernel(simd, None)).map(drop);
        };
        let node = &self.nodes[id];
        let addend = self.awaited[id]
            .gradient
            .take()
            .map(|earlier| earlier.into_plain(self.tape, &node.site));
        let addend = addend.transpose()?;
        let mut buffer = self.alloc(input)?.expect("it is wanted");
        let awaited = &mut self.awaited[id];
        awaited.readers -= 1;
        let through = node.through.as_ref().filter(|_| awaited.readers == 0);
        let job = job.moving(addend.as_ref().map_or(0, Tensor::len));
        let sums = self.tape.launch(self.site, job, |simd| {
            let sink = Sink::new(buffer.as_mut_slice(), channels(&node.site.shape))
                .adding(addend.as_ref().map(Tensor::as_slice));
            kernel(
                simd,
                Some(
                    through
                        .into_iter()
                        .fold(sink, |sink, through| sink.with_epilogue(through.finish())),
                ),
            )
        })?;
        awaited.gradient = Some(Gradient { sums: through.map(|_| sums), ..buffer.into() });
        Ok(())
    }

    /// Whether this op gives `input` all of its gradient, which is then to go through `pending`.
    pub fn is_sole_consumer(&self, input: usize, pending: &Arc<AffineActivation>) -> bool {
        self.would_finish(input)
            && self.inputs[input].is_some_and(|id| {
                let through = self.nodes[id].through.as_ref();
                self.awaited[id].gradient.is_none()
                    && through.is_some_and(|through| Arc::ptr_eq(&through.pending, pending))
            })
    }

    /// Whether [`Self::sink_into`] would read the buffer of `input` to finish its gradient.
    pub fn would_finish(&self, input: usize) -> bool {
        self.inputs[input]
            .is_some_and(|id| self.nodes[id].through.is_some() && self.awaited[id].readers == 1)
    }
}

pub(super) fn already_swept() -> Error {
    invalid!("`backward` has used this tape up: take a new one from the runtime for each step")
}

pub(super) fn sweep(tape: &Tape, root: usize) -> Result<Gradients> {
    let mut gradients = Gradients::new(tape.0.engine.clone());
    sweep_into(&mut gradients, (tape, root), 1.0, &mut |_, _| ())?;
    Ok(gradients)
}

/// Hears of a parameter's gradient as soon as the sweep has nothing more to add to it.
pub(crate) type Finished<'a> = &'a mut dyn FnMut(&Parameter, &Tensor);

/// Adds the gradients of `weight` times the value at `root` to `gradients`.
pub(super) fn sweep_into(
    gradients: &mut Gradients,
    (tape, root): (&Tape, usize),
    weight: f32,
    finished: Finished,
) -> Result<()> {
    tape.settle()?;
    let mut nodes = tape.0.nodes.take().ok_or_else(already_swept)?;
    nodes.truncate(root + 1);
    let mut awaited: Vec<Awaited> = nodes.iter().map(|_| Awaited::default()).collect();
    // A shared parameter has a leaf for each use, and the sweep reaches the earliest last.
    let mut earliest_leaves = HashMap::new();
    for (id, node) in nodes.iter().enumerate().rev() {
        if id == root || awaited[id].readers > 0 {
            node.inputs.iter().flatten().for_each(|&input| awaited[input].readers += 1);
            if let Rule::Leaf(parameter) = &node.rule {
                earliest_leaves.insert(parameter.id(), id);
            }
        }
    }
    awaited[root].gradient = Some(Tensor::new(&nodes[root].site.shape, vec![weight])?.into());
    while let (Some(node), Some(Awaited { gradient, .. })) = (nodes.pop(), awaited.pop()) {
        let (Node { site, inputs, rule, .. }, Some(gradient)) = (node, gradient) else { continue };
        match rule {
            Rule::Leaf(parameter) => {
                let sum = gradients.add(parameter.clone(), gradient.into_plain(tape, &site)?)?;
                if earliest_leaves.get(&parameter.id()) == Some(&nodes.len()) {
                    finished(&parameter, sum);
                }
            }
            Rule::Op(rule) => {
                let (site, inputs, nodes, awaited) = (&site, &inputs, &nodes, &mut awaited);
                rule(gradient, &mut Backward { tape, site, inputs, nodes, awaited })?;
            }
        }
    }
    Ok(())
}
