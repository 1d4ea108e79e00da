//! What a run keeps for its report, beside `metrics.jsonl`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::facts::{self, Facts};
use super::folder::{CHECKPOINT, Claim, METRICS, PAGE, RECORD};
use super::progress::Progress;
use super::validation::Validated;
use super::{EpochMetrics, RunFolder, Stop};
use crate::Ledger;
use crate::data::Dataset;
use crate::error::{Error, InFile, Result};
use crate::graph::Family;
use crate::kernels::{Machine, Precision};
use crate::model::{Replacement, check_version};
use crate::tape::Entry;
use crate::task::classify::Review;
use crate::task::{Scored, Scores, Task};
use crate::text::last_part;

const VERSION: u64 = 2;

/// All that the report of a run shows: its settings and epochs, the kernels of the latest epoch,
/// and the mistakes of the best.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    format_version: u64,
    pub(crate) facts: Facts,
    pub(crate) stop: Option<Stop>,
    /// That of this process alone, as are the kernels.
    pub(crate) machine: Option<Machine>,
    pub(crate) kernels: Vec<Entry>,
    pub(crate) validation: Option<Review>,
    pub(crate) test: Option<Review>,
    /// Those of a task that has no review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) test_scores: Option<Scores>,
    #[serde(default)]
    omits_thumbnails: bool,
    #[serde(skip)]
    pub(crate) history: Vec<EpochMetrics>,
    #[serde(skip)]
    folder: Option<PathBuf>,
    /// That of the run which writes it.
    #[serde(skip)]
    claim: Option<Claim>,
}

impl Record {
    /// The record in a run folder. The run may still be going on.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        folder.read_dir().in_file(folder)?;
        let path = folder.join(METRICS);
        if !path.exists() {
            let cause = format!("holds no {METRICS}: it is no run folder, or no epoch is done yet");
            return Err(Error::file(folder, cause));
        }
        let bytes = read_without_mark(&path)?;
        let lines = serde_json::Deserializer::from_slice(&bytes);
        let history: Vec<_> = lines.into_iter().collect::<Result<_, _>>().in_file(&path)?;
        if history.is_empty() {
            return Err(Error::file(&path, "holds no epoch"));
        }
        let stored = match (Self::stored_in(folder)?, folder.join(CHECKPOINT)) {
            (Some(stored), _) => stored
                .map_err(|cause| format!("is damaged ({cause}): remove it to report without it"))
                .in_file(folder.join(RECORD))?,
            (None, checkpoint) if checkpoint.exists() => {
                Self { facts: facts::in_checkpoint(&checkpoint)?, ..Self::default() }
            }
            (None, _) => Self::default(),
        };
        Ok(Self { history, folder: Some(folder.to_owned()), ..stored })
    }

    /// Where its page belongs, if the run has a folder.
    pub fn page_path(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join(PAGE))
    }

    /// Takes the pictures of the data out of it, and keeps later ones out.
    pub fn leave_out_thumbnails(&mut self) {
        self.omits_thumbnails = true;
        let reviews = self.validation.iter_mut().chain(&mut self.test);
        reviews
            .flat_map(|review| &mut review.mistakes)
            .for_each(|mistake| mistake.thumbnail = None);
    }

    /// Writes it to its folder again, if that has one.
    pub fn save(&self) -> Result<()> {
        let path = self.folder.as_ref().map(|folder| folder.join(RECORD));
        let Some(path) = path.filter(|_| self.format_version > 0) else { return Ok(()) };
        self.write(&path, &serde_json::to_vec(self).in_file(&path)?)
    }

    /// Writes a file that can be made again. In a run's folder, that takes the run's claim.
    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let own = [PAGE, RECORD]
            .into_iter()
            .find(|name| self.folder.as_ref().is_some_and(|it| it.join(name) == path));
        match self.claim.as_ref().zip(own) {
            Some((claim, name)) => claim.write(name, bytes, false),
            None => Replacement { is_synced: false, ..Replacement::SYNCED }.write(path, bytes),
        }
    }

    /// Version 1 kept paths as they were typed.
    fn shorten_paths(&mut self) {
        let mut root = PathBuf::new();
        for (name, value) in &mut self.facts {
            if name == "data" {
                root = PathBuf::from(&*value);
            }
            if name == "data" || name == "start" {
                *value = last_part(Path::new(value));
            }
        }
        let mistakes =
            self.validation.iter_mut().chain(&mut self.test).flat_map(|it| &mut it.mistakes);
        for file in mistakes.filter_map(|mistake| mistake.file.as_mut()) {
            let path = Path::new(file);
            // A table's files lie beside it.
            let rest = root.ancestors().take(2).find_map(|root| path.strip_prefix(root).ok());
            *file = rest
                .filter(|rest| rest.is_relative())
                .map_or_else(|| last_part(path), |it| it.display().to_string());
        }
        self.format_version = VERSION;
    }

    /// Version 1 knew a kernel's ops only by their names.
    fn name_families(&mut self) {
        let family = |(op, _): &(String, _)| match &**op {
            "conv2d_1x1" | "linear" => Family::Pointwise,
            "depthwise_conv2d" => Family::Depthwise,
            "conv2d" => Family::Dense,
            "max_pool2d" | "avg_pool2d" | "global_avg_pool" => Family::Pooling,
            "batch_norm" => Family::Norm,
            _ => Family::Other,
        };
        self.kernels
            .iter_mut()
            .for_each(|it| it.families = it.members.iter().map(family).collect());
    }

    /// The record in `folder`, if there is one. The inner error is damage.
    fn stored_in(folder: &Path) -> Result<Option<serde_json::Result<Self>>> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u64,
        }

        let path = folder.join(RECORD);
        if !path.exists() {
            return Ok(None);
        }
        let bytes = read_without_mark(&path)?;
        if let Ok(Header { format_version }) = serde_json::from_slice(&bytes) {
            check_version(format_version, VERSION).in_file(&path)?;
        }
        Ok(Some(serde_json::from_slice(&bytes).and_then(|mut record: Self| {
            if record.format_version == 1 {
                record.shorten_paths();
                record.name_families();
            }
            let is_possible = record.validation.iter().chain(&record.test).all(Review::is_possible);
            let fault = || serde::de::Error::custom("it counts a class that it does not name");
            is_possible.then_some(record).ok_or_else(fault)
        })))
    }

    /// Measures the machine, and takes over what `folder` has kept of the epochs in `progress`.
    pub(super) fn start(
        facts: Facts,
        folder: Option<&RunFolder>,
        progress: &Progress,
        precision: Precision,
    ) -> Result<Self> {
        let claim = folder.map(|folder| folder.claim().cloned()).transpose()?;
        let folder = folder.map(|folder| folder.path().to_owned());
        let earlier = folder.as_deref().filter(|_| !progress.history.is_empty());
        // A power cut can damage the record, and the run does not depend on it.
        let earlier = earlier.map(Self::stored_in).transpose()?.flatten();
        let earlier = earlier.and_then(Result::ok).unwrap_or_default();
        // A kill can come between the checkpoint and the record.
        let validation = earlier.validation.filter(|review| review.epoch == progress.best_epoch());
        let test = earlier.test.filter(|_| progress.stop.is_some());
        let test_scores = earlier.test_scores.filter(|_| progress.stop.is_some());
        let machine = match earlier.machine.filter(|_| progress.stop.is_some()) {
            Some(machine) => machine,
            None => Machine::glance(precision)?,
        };
        Ok(Self {
            format_version: VERSION,
            facts,
            machine: Some(machine),
            validation,
            test,
            test_scores,
            folder,
            claim,
            ..earlier
        })
    }

    /// The FMA peak of this process's threads.
    pub(super) fn peak_gflops_per_s(&self) -> f64 {
        self.machine.as_ref().map_or(f64::NAN, |machine| machine.fma_gflops_per_s)
    }

    /// Measures the FMA peak again, and keeps the higher figure. At the start of a process its threads
    /// can share a core, which halves the first.
    pub(super) fn confirm_peak(&mut self, precision: Precision) -> Result<()> {
        if let Some(Machine { fma_gflops_per_s: peak, .. }) = &mut self.machine {
            *peak = peak.max(Machine::peak_in(precision, Duration::ZERO)?);
        }
        Ok(())
    }

    /// Replaces the kernels with those of the latest epoch.
    pub(super) fn set_kernels(&mut self, ledger: &Ledger) {
        self.kernels = ledger.entries();
    }

    fn scored<'a>(&self, epoch: usize, result: &'a Validated, data: &'a dyn Dataset) -> Scored<'a> {
        Scored { epoch, data, measures: &result.measures, has_thumbnails: !self.omits_thumbnails }
    }

    /// Keeps what the best epoch made of the validation images.
    pub(super) fn set_validation(
        &mut self,
        task: &dyn Task,
        epoch: usize,
        result: &Validated,
        data: &dyn Dataset,
    ) {
        let scored = self.scored(epoch, result, data);
        self.validation = task.built_in().map(|task| task.review(scored, self.validation.as_ref()));
    }

    /// The same for the test images.
    pub(super) fn set_test(
        &mut self,
        task: &dyn Task,
        epoch: usize,
        result: &Validated,
        data: &dyn Dataset,
    ) {
        let scored = self.scored(epoch, result, data);
        self.test = task.built_in().map(|task| task.review(scored, None));
        self.test_scores = self.test.is_none().then(|| result.scores.clone());
    }

    /// Catches up with `progress`, and writes the record to its folder if it has one.
    pub(super) fn publish(&mut self, progress: &Progress) -> Result<()> {
        self.history.extend_from_slice(&progress.history[self.history.len()..]);
        self.stop = progress.stop;
        self.save()
    }
}

/// A text file, without the byte order mark that an editor may have added.
fn read_without_mark(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).in_file(path)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_that_was_read_too_low_is_raised_and_none_is_lowered() -> Result<()> {
        let confirmed = |fma_gflops_per_s| {
            let machine = Some(Machine { fma_gflops_per_s, ..Machine::glance(Precision::F32)? });
            let mut record = Record { machine, ..Record::default() };
            record.confirm_peak(Precision::F32).map(|()| record.peak_gflops_per_s())
        };
        assert!(confirmed(0.0)? > 0.0);
        assert_eq!(confirmed(1e9)?, 1e9);
        Ok(())
    }
}
