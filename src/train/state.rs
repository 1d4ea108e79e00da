//! Everything that a run needs to go on, and its form in a checkpoint. The tensors there are named
//! `GROUP/PARAMETER`.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::Settings;
use super::progress::Progress;
use super::weights::{Weights, check_finite};
use crate::error::Result;
use crate::model::{TensorReader, TensorWriter};
use crate::nn::Model;
use crate::optim::Optimizer;
use crate::{Init, Parameter, Role};

pub(super) struct State<'a> {
    pub model: &'a dyn Model,
    pub parameters: Vec<Parameter>,
    pub progress: Progress,
    pub optimizer: Optimizer,
    pub average: Weights,
    pub best: Weights,
    /// Those of the first stage, while it lasts.
    pub features: Vec<f32>,
}

impl<'a> State<'a> {
    /// The parameters of `model` have their first values.
    pub fn new(model: &'a dyn Model, optimizer: Optimizer, settings: &Settings) -> Result<Self> {
        let parameters = model.parameters();
        let averaged = parameters.iter().filter(|it| settings.average.is_some() && is_trained(it));
        let (average, best) = (Weights::copy_of(averaged)?, Weights::default());
        Ok(Self {
            model,
            parameters,
            progress: Progress::default(),
            optimizer,
            average,
            best,
            features: Vec::new(),
        })
    }

    pub fn writer(&mut self) -> Result<TensorWriter> {
        check_finite(&self.parameters, self.progress.steps)?;
        let (mut writer, mut updates) = (TensorWriter::default(), BTreeMap::new());
        writer.module("weights/", self.model)?;
        for (group, weights) in [("average", &self.average), ("best", &self.best)] {
            for (parameter, values) in &weights.0 {
                writer.tensor(&key(group, parameter), parameter, values.as_slice())?;
            }
        }
        for parameter in self
            .parameters
            .iter()
            .filter(|&parameter| self.progress.steps > 0 && is_trained(parameter))
        {
            let state = self.optimizer.state(parameter)?;
            updates.insert(parameter.name().to_string(), state.steps);
            for (index, moment) in state.moments.iter().enumerate() {
                writer.tensor(&moment_key(index, parameter), parameter, moment.as_slice())?;
            }
        }
        if !self.features.is_empty() {
            writer.tensor("features", &plain(&[self.features.len()]), &self.features)?;
        }
        writer.metadata("progress", &self.progress)?;
        writer.metadata("updates", &updates)?;
        Ok(writer)
    }

    /// The run has these `settings`, and its data this many `classes`.
    pub fn restore(
        &mut self,
        reader: &mut TensorReader,
        settings: &Settings,
        classes: usize,
    ) -> Result<()> {
        let progress: Progress = required(reader, "progress")?;
        let updates: BTreeMap<String, u64> = required(reader, "updates")?;
        let has_room = |&steps: &u64| steps < u64::MAX / 2;
        if !progress.is_possible(settings)
            || ![0, classes].contains(&progress.flips.len())
            || !updates.values().chain([&progress.steps]).all(has_room)
        {
            return Err(reader.fault("its record of the run's progress is damaged"));
        }
        reader.load("weights/", self.model)?;
        if !progress.history.is_empty() || progress.start.is_some() {
            self.best = Weights::copy_of(&self.parameters)?;
        }
        for (group, weights) in [("average", &mut self.average), ("best", &mut self.best)] {
            for (parameter, values) in &mut weights.0 {
                *values = reader.tensor(&key(group, parameter), parameter)?;
            }
        }
        for parameter in &self.parameters {
            let Some(&steps) = updates.get(&*parameter.name()) else { continue };
            let state = self.optimizer.state(parameter)?;
            state.steps = steps;
            for (index, moment) in state.moments.iter_mut().enumerate() {
                *moment = reader.tensor(&moment_key(index, parameter), parameter)?;
            }
        }
        if let Some(like) = reader.shape("features").map(plain) {
            self.features = reader.tensor("features", &like)?.as_slice().to_vec();
        }
        self.progress = progress;
        Ok(())
    }
}

pub(super) fn is_trained(parameter: &Parameter) -> bool {
    parameter.is_learned() && !parameter.is_frozen()
}

pub(super) fn required<T: DeserializeOwned>(reader: &TensorReader, key: &str) -> Result<T> {
    reader.metadata(key)?.ok_or_else(|| reader.fault("is not a checkpoint"))
}

fn key(group: &str, parameter: &Parameter) -> String {
    format!("{group}/{}", parameter.name())
}

fn moment_key(index: usize, parameter: &Parameter) -> String {
    key(&format!("moment{index}"), parameter)
}

/// Stands for a tensor that is stored as it lies in memory.
fn plain(shape: &[usize]) -> Parameter {
    Parameter::new(shape, Role::Statistic, Init::Constant(0.0))
}
