use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};

/// How a model did on a data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
#[non_exhaustive]
pub struct Scores {
    /// The mean loss. Among epochs with an equal first metric, the lowest wins.
    pub loss: f32,
    /// The first is the one that tables show.
    pub metrics: Vec<Metric>,
}

/// One figure of [`Scores`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metric {
    /// Such as `mae`.
    pub name: String,
    /// The figure.
    pub value: f32,
    /// Whether a lower one is better.
    pub is_error: bool,
}

impl Scores {
    /// With no metrics yet.
    pub fn new(loss: f32) -> Self {
        Self { loss, metrics: Vec::new() }
    }

    /// Adds a metric of which more is better.
    pub fn with_score(self, name: &str, value: f32) -> Self {
        self.with(Metric { name: name.to_owned(), value, is_error: false })
    }

    /// Adds a metric of which less is better.
    pub fn with_error(self, name: &str, value: f32) -> Self {
        self.with(Metric { name: name.to_owned(), value, is_error: true })
    }

    fn with(mut self, metric: Metric) -> Self {
        self.metrics.push(metric);
        self
    }

    /// The metric of this name.
    pub fn get(&self, name: &str) -> Option<f32> {
        self.metrics.iter().find(|metric| metric.name == name).map(|metric| metric.value)
    }

    /// The higher, the better. It goes by the `preferred` metric if there is one of that name.
    pub(crate) fn merit(&self, preferred: Option<&str>) -> (f32, f32) {
        let metric =
            self.metrics.iter().find(|it| Some(&*it.name) == preferred).or(self.metrics.first());
        (metric.map_or(0.0, |it| if it.is_error { -it.value } else { it.value }), -self.loss)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let metrics = self.metrics.iter().map(|metric| (&*metric.name, metric.value));
        for (name, value) in metrics.chain([("loss", self.loss)]) {
            ensure!(value.is_finite(), "the task's {name} is {value}, and must be finite");
        }
        Ok(())
    }
}
