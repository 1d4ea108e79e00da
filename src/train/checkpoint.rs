//! Everything that a run needs to go on, as one safetensors file. Its tensors are named
//! `GROUP/PARAMETER`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::de::DeserializeOwned;

use super::folder::NEXT_CHECKPOINT;
use super::identity::Identity;
use super::progress::Progress;
use super::run::{Run, is_trained};
use super::weights::{Weights, check_finite};
use crate::data::Fingerprints;
use crate::error::{InFile, Result};
use crate::model::{TensorReader, TensorWriter};
use crate::{Init, Parameter, Role};

impl Run<'_> {
    /// Readies the run folder, if there is one. Returns whether the run goes on from a checkpoint.
    pub fn open_folder(&mut self) -> Result<bool> {
        let (path, mut bytes) = (self.find_checkpoint()?, Vec::new());
        let mut is_longer = false;
        if let Some(path) = &path {
            let mut reader = TensorReader::open(path)?;
            is_longer = self.check_identity(&reader, path)?;
            self.restore(&mut reader)?;
            if self.ranks.count() > 1 {
                bytes = std::fs::read(path).in_file(path)?;
            }
        }
        // The other ranks need not see the folder.
        let bytes = self.ranks.broadcast(0, bytes)?;
        if path.is_none() {
            if bytes.is_empty() {
                return Ok(false);
            }
            self.restore(&mut TensorReader::from_bytes(&bytes)?)?;
        }
        if self.ranks.of_first(f64::from(is_longer))? > 0.0 {
            self.progress.extend(&self.trainer.settings);
        }
        self.earlier_seconds = self.progress.elapsed_seconds;
        if !self.progress.history.is_empty() {
            self.publish()?;
        }
        Ok(true)
    }

    fn find_checkpoint(&mut self) -> Result<Option<PathBuf>> {
        let Some((folder, description)) = self.trainer.folder else { return Ok(None) };
        // A model that cannot be saved should fail now, not after its first epoch.
        description.writer(self.trainer.model)?;
        self.identity = Identity::of(&self.trainer, description, [self.train, self.validation])?;
        folder.prepare()
    }

    /// Fails unless the checkpoint is this run's. Returns whether the run now has another length.
    fn check_identity(&self, reader: &TensorReader, path: &Path) -> Result<bool> {
        let (mut earlier, progress): (Identity, Progress) =
            (required(reader, "identity")?, required(reader, "progress")?);
        let is_longer = earlier.allow_length(&self.identity, &progress);
        self.identity.check_against(&earlier).in_file(path).map_err(|error| {
            let model = path.with_file_name(super::folder::MODEL);
            match path.ends_with(NEXT_CHECKPOINT) {
                true => error.advising(
                    "To go on with the run that this one is to replace, remove this file",
                ),
                false if model.exists() => error.advising(format_args!(
                    "To train its model further, start a new run with --weights {}",
                    model.display()
                )),
                false => error,
            }
        })?;
        Ok(is_longer)
    }

    /// Brings the metrics, and the model if it has changed, up to date with the checkpoint.
    pub fn publish(&mut self) -> Result<()> {
        let Some((folder, description)) = self.trainer.folder else { return Ok(()) };
        let best = Some(self.progress.best_epoch());
        if self.published != best {
            let mut model = self.best.applied(|| description.writer(self.trainer.model))?;
            let mut fingerprints = None;
            if let Some(seen) = self.train.fingerprints() {
                model.metadata(Fingerprints::KEY, &seen.checksum())?;
                if self.published.is_none() {
                    let mut writer = TensorWriter::default();
                    fingerprints =
                        Some(seen.store_in(&mut writer).and_then(|()| writer.into_bytes())?);
                }
            }
            folder.write_model(&model.into_bytes()?, fingerprints.as_deref())?;
            self.published = best;
        }
        folder.write_metrics(&self.progress.history)
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        let Some((folder, _)) = self.trainer.folder else { return Ok(()) };
        check_finite(&self.parameters, self.progress.steps)?;
        self.read_clock();
        let (mut writer, mut updates) = (TensorWriter::default(), BTreeMap::new());
        writer.module("weights/", self.trainer.model)?;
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
        self.trainer.setup.map(|setup| setup.store_in(&mut writer)).transpose()?;
        writer.metadata("identity", &self.identity)?;
        writer.metadata("progress", &self.progress)?;
        writer.metadata("updates", &updates)?;
        writer.check_metadata();
        folder.write_checkpoint(&writer.into_bytes()?)?;
        self.checkpointed = Instant::now();
        Ok(())
    }

    fn restore(&mut self, reader: &mut TensorReader) -> Result<()> {
        let progress: Progress = required(reader, "progress")?;
        let updates: BTreeMap<String, u64> = required(reader, "updates")?;
        let has_room = |&steps: &u64| steps < u64::MAX / 2;
        if !progress.is_possible(&self.trainer.settings)
            || ![0, self.train.classes().len()].contains(&progress.flips.len())
            || !updates.values().chain([&progress.steps]).all(has_room)
        {
            return Err(reader.fault("its record of the run's progress is damaged"));
        }
        reader.load("weights/", self.trainer.model)?;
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
