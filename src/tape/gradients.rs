use std::collections::HashMap;

use super::backward::{Finished, backward_into};
use super::runtime::Engine;
use super::{LaunchCost, Pass, Runtime, Site, Var};
use crate::error::{Result, ensure, invalid};
use crate::kernels::{Simd, elementwise, reduce};
use crate::{Parameter, Tensor, cost};

/// The result of [`Var::backward`].
pub struct Gradients {
    engine: Engine,
    entries: Vec<(Parameter, Tensor)>,
    places: HashMap<usize, usize>,
}

impl Gradients {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, entries: Vec::new(), places: HashMap::new() }
    }

    /// None yet.
    pub(crate) fn none(runtime: &Runtime) -> Self {
        Self::new(runtime.engine.clone())
    }

    /// Adds those of `weight` times `loss`, which has one element. The pass uses its tape up.
    pub(crate) fn add_those_of(
        &mut self,
        loss: &Var,
        weight: f32,
        finished: Finished,
    ) -> Result<()> {
        let root = loss.computed()?.node;
        let root = root.ok_or_else(|| invalid!("the loss depends on no unfrozen parameter"))?;
        backward_into(self, loss.tape(), root, weight, finished)
    }

    /// Adds a copy of `values` to the gradient of `parameter`.
    pub(crate) fn add_values(&mut self, parameter: &Parameter, values: &[f32]) -> Result<()> {
        let mut gradient = Tensor::from_pool(&self.engine.gradients, parameter.shape())?;
        gradient.as_mut_slice().copy_from_slice(values);
        self.add(parameter.clone(), gradient).map(drop)
    }

    /// The gradient of `parameter`, unless it is frozen or the loss does not depend on it.
    pub fn get(&self, parameter: &Parameter) -> Option<&Tensor> {
        let place = self.places.get(&parameter.id()).filter(|_| self.engine.computes)?;
        Some(&self.entries[*place].1)
    }

    /// The gradient of a [variable](super::Tape::variable), unless the loss does not depend on it.
    pub fn of(&self, variable: &Var) -> Option<&Tensor> {
        self.get(&variable.computed().ok()?.origin?.parameter)
    }

    /// The model's parameters that have a gradient, each with it.
    pub fn iter(&self) -> impl Iterator<Item = (&Parameter, &Tensor)> {
        self.learned().filter(|_| self.engine.computes)
    }

    /// As [`Self::iter`], for changing the gradients.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Parameter, &mut [f32])> {
        let entries = self.entries.iter_mut().filter(|(parameter, _)| parameter.is_learned());
        entries.map(|(parameter, gradient)| (&*parameter, gradient.as_mut_slice()))
    }

    /// As [`Self::iter`], in a shape-only run too.
    pub(crate) fn learned(&self) -> impl Iterator<Item = (&Parameter, &Tensor)> {
        self.entries
            .iter()
            .map(|(parameter, gradient)| (parameter, gradient))
            .filter(|entry| entry.0.is_learned())
    }

    /// Adds the gradients of another batch to these.
    pub fn accumulate(&mut self, other: Gradients) -> Result<()> {
        ensure!(
            self.engine.computes == other.engine.computes,
            "a shape-only run has no gradients to add"
        );
        other
            .entries
            .into_iter()
            .try_for_each(|(parameter, gradient)| self.add(parameter, gradient).map(drop))
    }

    /// Multiplies the parameters' gradients by `factor`.
    pub fn scale(&mut self, factor: f32) -> Result<()> {
        let (engine, cost) = (self.engine.clone(), self.launch_cost("scale_gradients", 2));
        engine.launch(&Site::default(), cost, |simd| {
            for (_, gradient) in self.iter_mut() {
                elementwise::update(simd, gradient, [], move |x, []| x * factor);
            }
        })
    }

    /// The Euclidean norm of all the parameters' gradients together.
    pub fn norm(&self) -> Result<f32> {
        self.launch(self.launch_cost("gradient_norm", 1), |simd| {
            let squares = self
                .iter()
                .map(|(_, gradient)| reduce::total(simd, gradient.as_slice(), |x| x * x));
            squares.sum::<f64>().sqrt() as f32
        })
    }

    /// Scales the gradients down to a [norm](Self::norm) of at most `limit`, and returns the norm
    /// that they had.
    pub fn clip_norm(&mut self, limit: f32) -> Result<f32> {
        ensure!(limit > 0.0, "the limit on the gradients' norm is {limit}, and must be positive");
        let norm = self.norm()?;
        if norm > limit {
            self.scale(limit / norm)?;
        }
        Ok(norm)
    }

    /// A sweep over `tensors` tensors the size of all the parameters' gradients.
    pub(crate) fn launch_cost(&self, op: &'static str, tensors: usize) -> LaunchCost {
        let len = self.learned().map(|(_, gradient)| gradient.len()).sum();
        LaunchCost::new(op, Pass::Update, cost::elementwise(len, 0, tensors))
    }

    pub(crate) fn launch<R: Default>(
        &self,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd) -> R,
    ) -> Result<R> {
        self.engine.launch(&Site::default(), cost, kernel)
    }

    /// Returns the sum.
    pub(super) fn add(&mut self, parameter: Parameter, gradient: Tensor) -> Result<&Tensor> {
        let place = *self.places.entry(parameter.id()).or_insert(self.entries.len());
        if place == self.entries.len() {
            self.entries.push((parameter, gradient));
            return Ok(&self.entries[place].1);
        }
        let sum = &mut self.entries[place].1;
        let cost = LaunchCost::new("accumulate", Pass::Update, cost::elementwise(sum.len(), 0, 3));
        self.engine.launch(&Site::default(), cost, |simd| {
            elementwise::update(simd, sum.as_mut_slice(), [gradient.as_slice()], |sum, [x]| {
                sum + x
            });
        })?;
        Ok(sum)
    }
}
