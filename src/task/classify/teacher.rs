use std::collections::HashMap;

use ndarray::{Array1, Axis};
use xxhash_rust::xxh3::Xxh3;

use crate::error::{Result, ensure, invalid};
use crate::model::{Classifier, Description, Preprocessing};
use crate::task::Examples;
use crate::text::composed;
use crate::{Tensor, Var};

const TEMPERATURE: f32 = 2.0;
/// The teacher's share of the loss. The labels have the rest.
const SHARE: f32 = 0.7;

/// A trained classifier whose answers another learns from.
pub struct Teacher {
    classifier: Classifier,
    /// The student's.
    input: Preprocessing,
    /// The teacher's place for each of the student's classes.
    places: Vec<usize>,
    name: String,
}

impl Teacher {
    /// A teacher for the model that `student` describes. It must know each of that one's classes by
    /// name. Its input may have another size and normalisation.
    pub fn new(classifier: Classifier, student: &Description) -> Result<Self> {
        let own = classifier.description();
        let known: HashMap<_, _> = own.classes.iter().map(|name| composed(name)).zip(0..).collect();
        let place = |name: &String| {
            known.get(&composed(name)).copied().ok_or_else(|| {
                invalid!("the teacher has no class {name:?}: train it on the same classes first")
            })
        };
        let places = student.classes.iter().map(place).collect::<Result<_>>()?;
        let (given, needed) = (student.preprocessing.channels(), own.preprocessing.channels());
        ensure!(
            given == needed || given == 1,
            "the teacher takes {needed} channels, and the student's images have {given}"
        );
        student.preprocessing.check()?;
        let mut hasher = Xxh3::new();
        for parameter in classifier.model().parameters() {
            hasher.update(bytemuck::cast_slice(parameter.value()?.as_slice()));
        }
        let model = own.architecture.as_ref().map_or("a hand-written model", |it| it.name());
        let name = format!("{model} with checksum {:016x}", hasher.digest());
        Ok(Self { classifier, input: student.preprocessing.clone(), places, name })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Its logits for the student's images, in the order of the student's classes.
    pub fn logits(&self, batch: &Examples) -> Result<Tensor> {
        let (tape, own) = (batch.runtime().infer(), &self.classifier.description().preprocessing);
        let mut images = tape.input(batch.images());
        if (&own.mean, &own.std) != (&self.input.mean, &self.input.std) {
            let [mean, std, own_mean, own_std] =
                [&self.input.mean, &self.input.std, &own.mean, &own.std]
                    .map(|it| Array1::from(it.clone()));
            images = ((images * tape.input(&std / &own_std))?
                + tape.input((&mean - &own_mean) / &own_std))?;
        }
        if images.shape().get(1..3) != Some(&own.size) {
            images = images.resize_bilinear(own.size)?;
        }
        let logits = self.classifier.model().forward(images)?.tensor()?;
        self.classifier.description().check_logits(logits.shape(), batch.members().len())?;
        Ok(logits.view().select(Axis(1), &self.places).into())
    }

    /// The `loss` by the labels, with the divergence of the student's `logits` from its own.
    pub(super) fn blend(&self, loss: Var, logits: Var, batch: &Examples) -> Result<Var> {
        let taught = logits.tape().input(self.logits(batch)?);
        loss.scale(1.0 - SHARE)? + logits.kl_divergence(&taught, TEMPERATURE)?.scale(SHARE)?
    }
}
