use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::{Augmentation, Batches, Fingerprints};
use crate::Tensor;
use crate::error::{Result, ensure, invalid};
use crate::model::Preprocessing;

/// Labelled inputs of one shape. Implement it to train on data of your own.
pub trait Dataset: Sync {
    /// The names of the classes.
    fn classes(&self) -> &[String];

    /// The class of each input.
    fn labels(&self) -> &[usize];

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

    /// A hash of the inputs, by which a resumed run notices that they have changed.
    fn fingerprint(&self) -> Result<u64> {
        let (mut hasher, mut input) = (Xxh3::new(), vec![0.0; self.shape().iter().product()]);
        for index in 0..self.labels().len() {
            self.read(index, &mut input)?;
            hasher.update(bytemuck::cast_slice(&input));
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
        if let Some(at) = inputs.as_slice().iter().position(|value| !value.is_finite()) {
            let (index, value) = (at / (inputs.len() / labels.len()), inputs.as_slice()[at]);
            return Err(invalid!("input {index} holds {value}, and every value must be finite"));
        }
        Ok(Self { inputs, labels, classes })
    }
}

impl Dataset for Arrays {
    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn labels(&self) -> &[usize] {
        &self.labels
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

pub(super) fn check_read(data: &dyn Dataset, index: usize, to: &[f32]) -> Result<()> {
    let (count, shape) = (data.labels().len(), data.shape());
    ensure!(index < count, "there is no input {index} in a data set of {count}");
    ensure!(
        to.len() == shape.iter().product::<usize>(),
        "an input has shape {shape:?}, and there is room for {} values",
        to.len()
    );
    Ok(())
}

/// Fails unless `data` has inputs, and its labels are classes.
pub(crate) fn check(data: &dyn Dataset) -> Result<()> {
    ensure!(!data.labels().is_empty(), "the data set is empty");
    let shape = [vec![data.labels().len()], data.shape()].concat();
    check_labels(&shape, data.labels(), data.classes().len())
}
