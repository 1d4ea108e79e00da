//! The backward pass. Each node, with the buffers that it saved, is dropped as the pass leaves it.

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;

use smallvec::SmallVec;

use super::{Contents, Gradients, LaunchCost, Pass, Site, Tape};
use crate::cost::Cost;
use crate::error::{Error, Result, ensure, invalid};
use crate::graph::Label;
use crate::{Parameter, Precision, Tensor};

pub(super) struct Node {
    pub site: Site,
    /// That of its value, in which it takes its gradient too.
    pub precision: Precision,
    pub inputs: Vec<Option<usize>>,
    pub offer: Option<Rc<dyn Any>>,
    pub rule: Rule,
}

pub(super) enum Rule {
    Leaf(Parameter),
    Op(Label, Box<OpRule>),
}

type OpRule = dyn FnOnce(&mut Backward) -> Result<()>;

/// What the pass knows of a node that it has not reached.
#[derive(Default)]
struct Awaited {
    gradient: Option<Contents>,
    /// The readers that have yet to add to it.
    readers: usize,
}

/// One op's turn in the backward pass. Its inputs have the places that they had in its
/// [`Call`](super::Call).
pub struct Backward<'a> {
    pub(crate) tape: &'a Tape,
    pub(crate) site: &'a Site,
    label: Label,
    gradient: Option<Contents>,
    /// The inputs that have had their gradient.
    served: SmallVec<[usize; 5]>,
    inputs: &'a [Option<usize>],
    nodes: &'a [Node],
    awaited: &'a mut [Awaited],
}

impl<'a> Backward<'a> {
    /// Whether the input at this place needs a gradient.
    pub fn wants_gradient(&self, place: usize) -> bool {
        self.inputs[place].is_some()
    }

    /// The gradient of the output.
    pub fn output_gradient(&mut self) -> Result<Tensor> {
        let gradient = self.take_output_gradient().plain(self.tape, self.site)?;
        self.gradient = Some(gradient.clone().into());
        Ok(gradient)
    }

    pub(crate) fn take_output_gradient(&mut self) -> Contents {
        self.gradient.take().expect("an op takes it once")
    }

    pub(crate) fn cost(&self, pass: Pass, cost: Cost) -> LaunchCost {
        LaunchCost::new(self.label, pass, cost)
    }

    /// That of an input which needs a gradient.
    pub(crate) fn input_site(&self, place: usize) -> Option<&'a Site> {
        self.inputs[place].map(|id| &self.nodes[id].site)
    }

    /// The format in which an input's gradient is best stored.
    pub(crate) fn input_precision(&self, place: usize) -> Precision {
        self.inputs[place].map_or(Precision::F32, |id| self.nodes[id].precision)
    }

    /// Work that the op behind an input would like its last reader to do, as that stores the
    /// gradient. There is none while other readers are to come.
    pub(crate) fn offer<T: Any>(&self, place: usize) -> Option<&'a T> {
        let id = self.inputs[place].filter(|&id| self.awaited[id].readers == 1)?;
        self.nodes[id].offer.as_deref()?.downcast_ref()
    }

    /// A tensor for the gradient of an input, if that is wanted.
    pub(crate) fn alloc(&self, place: usize) -> Result<Option<Tensor>> {
        let Some(node) = self.inputs[place].map(|id| &self.nodes[id]) else { return Ok(None) };
        let engine = &self.tape.0.engine;
        let is_leaf = matches!(node.rule, Rule::Leaf(_));
        let pool = if is_leaf { &engine.gradients } else { &engine.activations };
        Tensor::from_pool(pool, &node.site.shape).map(Some)
    }

    /// What other readers have given an input so far. [`Self::set_sum`] must get it back.
    pub(crate) fn earlier(&mut self, place: usize) -> &mut Option<Contents> {
        &mut self.awaited[self.inputs[place].expect("it is wanted")].gradient
    }

    /// Sets the gradient of an input, with this op's share in it.
    pub(crate) fn set_sum(&mut self, place: usize, sum: Contents) {
        let awaited = &mut self.awaited[self.inputs[place].expect("it is wanted")];
        *awaited = Awaited { gradient: Some(sum), readers: awaited.readers - 1 };
        self.served.push(place);
    }

    /// Fails unless the op has this input, and has not yet given it its gradient.
    pub(crate) fn check_unserved(&self, place: usize) -> Result<()> {
        let name = self.label.name;
        ensure!(place < self.inputs.len(), "{name}: it has no input {place}");
        ensure!(!self.served.contains(&place), "{name}: it gives input {place} two gradients");
        Ok(())
    }
}

pub(super) fn used_up() -> Error {
    invalid!("`backward` has used this tape up: take a new one from the runtime for each step")
}

/// Hears of a parameter's gradient as soon as the pass has nothing more to add to it.
pub(crate) type Finished<'a> = &'a mut dyn FnMut(&Parameter, &Tensor);

/// Adds the gradients of `weight` times the value at `root` to `gradients`.
pub(super) fn backward_into(
    gradients: &mut Gradients,
    tape: &Tape,
    root: usize,
    weight: f32,
    finished: Finished,
) -> Result<()> {
    tape.settle()?;
    let mut nodes = tape.0.nodes.take().ok_or_else(used_up)?;
    nodes.truncate(root + 1);
    let mut awaited: Vec<Awaited> = nodes.iter().map(|_| Awaited::default()).collect();
    // A shared parameter has a leaf for each use, and the pass reaches the earliest last.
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
                // The sum is added to in place, so the gradient must have no other owner.
                let gradient = { gradient }.plain(tape, &site)?;
                let sum = gradients.add(parameter.clone(), gradient)?;
                if earliest_leaves.get(&parameter.id()) == Some(&nodes.len()) {
                    finished(&parameter, sum);
                }
            }
            Rule::Op(label, rule) => {
                let (site, inputs, nodes, awaited) = (&site, &inputs, &nodes, &mut awaited);
                let (gradient, served) = (Some(gradient), SmallVec::new());
                rule(&mut Backward {
                    tape,
                    site,
                    label,
                    gradient,
                    served,
                    inputs,
                    nodes,
                    awaited,
                })?;
            }
        }
    }
    Ok(())
}
