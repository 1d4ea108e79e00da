//! What a shape-only run says of a model's structure, for export and for reports.

use std::ops::Range;
use std::sync::Arc;

use super::{Parameter, Tape, Var};
use crate::Tensor;
use crate::error::Result;
use crate::geometry::Geometry;

/// The ops of a shape-only run as the model called them, before any fusion. A value's
/// [id](Var::id) is the index of the step that made it.
pub(crate) type Graph = Vec<Step>;

#[derive(Clone)]
pub(crate) struct Step {
    pub op: &'static str,
    pub layer: Arc<str>,
    pub inputs: Vec<usize>,
    pub shape: Vec<usize>,
    pub detail: Detail,
}

/// What an op needs beside its inputs.
#[derive(Clone)]
pub(crate) enum Detail {
    None,
    /// The op has no description: a loss, a random op or a user's own.
    Opaque,
    Constant(Tensor),
    Parameter(Parameter),
    Window(Geometry),
    Statistics {
        mean: Parameter,
        variance: Parameter,
        epsilon: f32,
    },
    Axes(Range<usize>),
    Factor(f32),
}

impl Tape {
    /// The steps so far. Only a shape-only run has any.
    pub(crate) fn graph(&self) -> Graph {
        self.0.graph.borrow().clone()
    }
}

impl Var {
    /// Its place in the tape's [`Graph`].
    pub(crate) fn id(&self) -> usize {
        self.0.id.get()
    }

    pub(super) fn describe<'a>(
        self,
        op: &'static str,
        inputs: impl IntoIterator<Item = &'a Var>,
        detail: impl FnOnce() -> Detail,
    ) -> Self {
        if !self.tape().computes() {
            let (layer, shape) = (self.site().layer.clone(), self.shape().to_vec());
            let inputs = inputs.into_iter().map(Var::id).collect();
            let mut graph = self.tape().0.graph.borrow_mut();
            self.0.id.set(graph.len());
            graph.push(Step { op, layer, inputs, shape, detail: detail() });
        }
        self
    }
}

/// Enters an op's new output in the graph.
pub(crate) trait Described {
    fn described<'a>(
        self,
        op: &'static str,
        inputs: impl IntoIterator<Item = &'a Var>,
        detail: impl FnOnce() -> Detail,
    ) -> Self;
}

impl Described for Result<Var> {
    fn described<'a>(
        self,
        op: &'static str,
        inputs: impl IntoIterator<Item = &'a Var>,
        detail: impl FnOnce() -> Detail,
    ) -> Self {
        self.map(|var| var.describe(op, inputs, detail))
    }
}
