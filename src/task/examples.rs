use crate::data::{Batch, Dataset};
use crate::error::{Result, ensure, invalid};
use crate::{Runtime, Tensor};

/// A batch as a [`Task`](super::Task) sees it. Under `mpirun` it is this rank's part.
pub struct Examples<'a> {
    pub(crate) batch: Batch,
    pub(crate) data: &'a dyn Dataset,
    pub(crate) members: &'a [usize],
    pub(crate) runtime: &'a Runtime,
}

impl Examples<'_> {
    /// The inputs as the model got them.
    pub fn images(&self) -> &Tensor {
        &self.batch.images
    }

    /// The class of each input, if the data has classes.
    pub fn labels(&self) -> &[usize] {
        &self.batch.labels
    }

    /// The place of each input in its data set.
    pub fn members(&self) -> &[usize] {
        self.members
    }

    /// That data set. Ask it for targets whose shapes differ between inputs.
    pub fn data(&self) -> &dyn Dataset {
        self.data
    }

    /// The run's runtime. What another model computes on it counts in the epoch's FLOPs.
    pub fn runtime(&self) -> &Runtime {
        self.runtime
    }

    /// Target number `place` of each input, along a new first axis.
    pub fn targets(&self, place: usize) -> Result<Tensor> {
        let (mut values, mut shape) = (Vec::new(), None);
        for &member in self.members {
            let targets = self.data.targets(member)?;
            let target = targets
                .get(place)
                .ok_or_else(|| invalid!("input {member} has no target {place}"))?;
            let (given, first) =
                (target.shape(), &*shape.get_or_insert_with(|| target.shape().to_vec()));
            ensure!(
                given == first,
                "target {place} of input {member} has shape {given:?}, and another's {first:?}"
            );
            values.extend_from_slice(target.as_slice());
        }
        Tensor::new(&[vec![self.members.len()], shape.unwrap_or_default()].concat(), values)
    }
}
