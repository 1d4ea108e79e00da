use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::{Augmentation, Batches, Fingerprints};
use crate::Tensor;
use crate::error::{Result, ensure, invalid};
use crate::model::Preprocessing;

/// Inputs of one shape, with what a model should make of them. Implement it to train on data of your
/// own: with classes and labels for a classifier, or with a length and targets for another
/// [`Task`](crate::train::Task).
pub trait Dataset: Sync {
    /// The names of the classes.
    fn classes(&self) -> &[String] {
        &[]
    }

    /// The class of each input.
    fn labels(&self) -> &[usize] {
        &[]
    }

    /// The number of inputs.
    fn len(&self) -> usize {
        self.labels().len()
    }

    /// Whether it has none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The targets of input `index`, such as a number, a mask or a list of boxes.
    fn targets(&self, _index: usize) -> Result<Vec<Tensor>> {
        Ok(Vec::new())
    }

    /// The shape of one input. An image is `[rows, columns, channels]`.
    fn shape(&self) -> Vec<usize>;

    /// Writes input `index` as the model sees it in validation. Several threads call it at once.
    fn read(&self, index: usize, to: &mut [f32]) -> Result<()>;

    /// Whether [`Self::read_augmented`] has a random crop.
    fn can_crop(&self) -> bool {
        false
    }

    /// As [`Self::read`], with the crop and the colour jitter that follow from `seed`. Flips and
    /// mixing are left to [`Batches`].
    fn read_augmented(
        &self,
        index: usize,
        augmentation: &Augmentation,
        _seed: u64,
        to: &mut [f32],
    ) -> Result<()> {
        ensure!(
            !augmentation.crop && !augmentation.jitter,
            "this data set has no random crop or colour jitter: switch them off, or use a `Source`"
        );
        self.read(index, to)
    }

    /// The file that input `index` came from, by which reports name it.
    fn path(&self, _index: usize) -> Option<&Path> {
        None
    }

    /// The folder from which reports give those paths. Without one they give the file's name alone.
    fn root(&self) -> Option<&Path> {
        None
    }

    /// What a model that is trained on it has seen. A run folder keeps them, for true scores later.
    fn fingerprints(&self) -> Option<&Fingerprints> {
        None
    }

    /// What made the inputs from images. Reports undo it to show them in their own colours.
    fn preprocessed_by(&self) -> Option<&Preprocessing> {
        None
    }

    /// A hash of the inputs and targets, by which a resumed run notices that they have changed.
    fn fingerprint(&self) -> Result<u64> {
        let (mut hasher, mut input) = (Xxh3::new(), vec![0.0; self.shape().iter().product()]);
        for index in 0..self.len() {
            self.read(index, &mut input)?;
            hasher.update(bytemuck::cast_slice(&input));
            for target in self.targets(index)? {
                hasher.update(bytemuck::cast_slice(target.as_slice()));
            }
        }
        Ok(hasher.digest())
    }

    /// The number of inputs in each class.
    fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes().len()];
        for &label in self.labels() {
            counts.get_mut(label).into_iter().for_each(|count| *count += 1);
        }
        counts
    }

    /// The inputs in order, `size` at a time.
    fn batches(&self, size: usize) -> Batches<'_>
    where
        Self: Sized,
    {
        Batches::new(self, size)
    }
}

/// Inputs that are already numbers, such as an `ndarray` array. The model gets them as they are.
pub struct Arrays {
    inputs: Tensor,
    labels: Vec<usize>,
    classes: Vec<String>,
    targets: Vec<Tensor>,
}

impl Arrays {
    /// `inputs` has one entry for each label along its first axis.
    pub fn new(
        inputs: impl Into<Tensor>,
        labels: Vec<usize>,
        classes: impl IntoIterator<Item: ToString>,
    ) -> Result<Self> {
        let inputs = inputs.into();
        let classes: Vec<_> = classes.into_iter().map(|class| class.to_string()).collect();
        check_labels(inputs.shape(), &labels, classes.len())?;
        check_finite("input", &inputs)?;
        Ok(Self { inputs, labels, classes, targets: Vec::new() })
    }

    /// Inputs with no classes. Each of `targets` has one entry for each input along its first axis.
    pub fn with_targets(
        inputs: impl Into<Tensor>,
        targets: impl IntoIterator<Item: Into<Tensor>>,
    ) -> Result<Self> {
        let (inputs, targets) =
            (inputs.into(), targets.into_iter().map(Into::into).collect::<Vec<_>>());
        let shape = inputs.shape();
        ensure!(
            !shape.is_empty() && !shape.contains(&0),
            "the inputs have shape {shape:?}, and no axis may be empty"
        );
        check_finite("input", &inputs)?;
        for target in &targets {
            let given = target.shape();
            ensure!(
                given.first() == shape.first(),
                "the inputs have shape {shape:?}, and some targets {given:?}: their first axes must agree"
            );
            check_finite("target", target)?;
        }
        Ok(Self { inputs, labels: Vec::new(), classes: Vec::new(), targets })
    }
}

fn check_finite(name: &str, entries: &Tensor) -> Result<()> {
    let Some(at) = entries.as_slice().iter().position(|value| !value.is_finite()) else {
        return Ok(());
    };
    let (index, value) = (at / (entries.len() / entries.shape()[0]), entries.as_slice()[at]);
    Err(invalid!("{name} {index} holds {value}, and every value must be finite"))
}

impl Dataset for Arrays {
    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn labels(&self) -> &[usize] {
        &self.labels
    }

    fn len(&self) -> usize {
        self.inputs.shape()[0]
    }

    fn targets(&self, index: usize) -> Result<Vec<Tensor>> {
        check_index(self, index)?;
        Ok(self
            .targets
            .iter()
            .map(|all| all.view().index_axis_move(ndarray::Axis(0), index).into())
            .collect())
    }

    fn shape(&self) -> Vec<usize> {
        self.inputs.shape()[1..].to_vec()
    }

    fn read(&self, index: usize, to: &mut [f32]) -> Result<()> {
        check_read(self, index, to)?;
        to.copy_from_slice(&self.inputs.as_slice()[index * to.len()..][..to.len()]);
        Ok(())
    }
}

/// Fails unless an array of `shape` has one entry for each label, and each label is a class.
pub(super) fn check_labels(shape: &[usize], labels: &[usize], classes: usize) -> Result<()> {
    ensure!(
        shape.first() == Some(&labels.len()) && !shape.contains(&0),
        "the inputs have shape {shape:?}, and there are {} labels: each needs one entry along the \
         first axis, and no axis may be empty",
        labels.len()
    );
    labels.iter().position(|&label| label >= classes).map_or(Ok(()), |at| {
        Err(invalid!("label {} of input {at} is out of range for {classes} classes", labels[at]))
    })
}

fn check_index(data: &dyn Dataset, index: usize) -> Result<()> {
    ensure!(index < data.len(), "there is no input {index} in a data set of {}", data.len());
    Ok(())
}

pub(super) fn check_read(data: &dyn Dataset, index: usize, to: &[f32]) -> Result<()> {
    check_index(data, index)?;
    let shape = data.shape();
    ensure!(
        to.len() == shape.iter().product::<usize>(),
        "an input has shape {shape:?}, and there is room for {} values",
        to.len()
    );
    Ok(())
}

/// Fails unless `data` has inputs, and its labels, if it has any, are classes.
pub(crate) fn check(data: &dyn Dataset) -> Result<()> {
    ensure!(!data.is_empty(), "the data set is empty");
    check_some(&[vec![data.len()], data.shape()].concat(), data.labels(), data.classes().len())
}

/// As [`check_labels`], where there may be no labels at all.
pub(super) fn check_some(shape: &[usize], labels: &[usize], classes: usize) -> Result<()> {
    if !labels.is_empty() {
        return check_labels(shape, labels, classes);
    }
    ensure!(!shape.contains(&0), "the inputs have shape {shape:?}, and no axis may be empty");
    Ok(())
}
