use std::ops::Range;
use std::sync::Mutex;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::warp::Warp;
use super::{Augmentation, Dataset, augment};
use crate::error::{Result, ensure, invalid};
use crate::kernels::memory::{Buffer, Pool};
use crate::kernels::parallel;
use crate::tape::mix_seed;
use crate::{Ranks, Tensor, lock};

/// Some inputs of a data set, with their labels.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The inputs, along the first axis.
    pub images: Tensor,
    /// The class of each, if the data set has classes.
    pub labels: Vec<usize>,
    /// With mixup or CutMix, each image's share of each class, to train on in place of the labels.
    pub targets: Option<Tensor>,
}

impl Batch {
    /// The number of inputs.
    pub fn size(&self) -> usize {
        self.images.shape().first().copied().unwrap_or(0)
    }
}

/// The ways in which an image is mirrored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flips {
    pub horizontal: bool,
    pub vertical: bool,
}

impl Flips {
    /// Mirrors an image of `[rows, columns, channels]`.
    pub fn apply(self, image: &mut [f32], shape: [usize; 3]) {
        if self.horizontal {
            augment::flip(image, shape);
        }
        if self.vertical {
            augment::flip_vertically(image, shape);
        }
    }
}

/// One pass over a data set. The last batch may be short. Each is filled by all the threads of the
/// current rayon pool.
#[must_use]
pub struct Batches<'a> {
    data: &'a dyn Dataset,
    size: usize,
    order: Vec<usize>,
    augmentation: Augmentation,
    /// For each class, the flips that it gets beside those of the augmentation.
    class_flips: Vec<Flips>,
    /// The rows and columns to resize the images to.
    resized: Option<[usize; 2]>,
    seed: u64,
    pool: Pool,
}

impl<'a> Batches<'a> {
    /// The inputs of `data` in order, `size` at a time.
    pub fn new(data: &'a dyn Dataset, size: usize) -> Self {
        Self::in_pool(data, size, &Self::pool())
    }

    /// Memory for batches. Passes that share it fault its pages in once.
    pub(crate) fn pool() -> Pool {
        Pool::new(64 << 20)
    }

    pub(crate) fn in_pool(data: &'a dyn Dataset, size: usize, pool: &Pool) -> Self {
        let (order, pool) = ((0..data.len()).collect(), pool.clone());
        let (augmentation, class_flips) = (Augmentation::default(), Vec::new());
        Self { data, size, order, augmentation, class_flips, resized: None, seed: 0, pool }
    }

    /// Takes them in the order that follows from `seed`. Give each epoch its own.
    pub fn shuffled(mut self, seed: u64) -> Self {
        self.order.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        self
    }

    /// Changes each image in the way that follows from `seed` and its place in the data set.
    pub fn augmented(self, augmentation: Augmentation, seed: u64) -> Self {
        Self { augmentation, seed, ..self }
    }

    pub(crate) fn with_class_flips(self, class_flips: Vec<Flips>) -> Self {
        Self { class_flips, ..self }
    }

    pub(crate) fn resize(&mut self, size: Option<[usize; 2]>) {
        self.resized = size;
    }

    pub(crate) fn resized(&self) -> Option<[usize; 2]> {
        self.resized
    }

    /// Stops after `inputs` inputs.
    pub fn limited(mut self, inputs: usize) -> Self {
        self.order.truncate(inputs);
        self
    }

    /// The place in the data set of each input, in the order of the batches.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// The number of batches.
    pub fn count(&self) -> usize {
        self.order.len().div_ceil(self.size.max(1))
    }

    /// Each batch in turn.
    pub fn iter(&self) -> impl Iterator<Item = Result<Batch>> {
        (0..self.count()).map(|index| self.get(index))
    }

    /// Batch number `index`.
    pub fn get(&self, index: usize) -> Result<Batch> {
        self.gather(self.places(index)?, || ())
    }

    /// The places in [`Self::order`] of batch number `index`.
    pub(crate) fn places(&self, index: usize) -> Result<Range<usize>> {
        ensure!(self.size > 0, "the batch size is 0, and must be at least 1");
        ensure!(index < self.count(), "there is no batch {index}");
        let start = index * self.size;
        Ok(start..self.order.len().min(start.saturating_add(self.size)))
    }

    /// This rank's part of batch number `index`, if it gets one, after the place in [`Self::order`]
    /// at which it starts. The parts of all ranks make up what [`Self::get`] gives.
    pub(crate) fn share(&self, index: usize, ranks: Ranks) -> Result<Option<(usize, Batch)>> {
        self.share_behind(index, ranks, || ())
    }

    /// The same, made by the threads that `first` leaves idle. If there is nothing to make, `first` is
    /// not called.
    pub(crate) fn share_behind(
        &self,
        index: usize,
        ranks: Ranks,
        first: impl FnOnce(),
    ) -> Result<Option<(usize, Batch)>> {
        let whole = self.places(index)?;
        // Mixing pairs neighbours, and a pair must stay on one rank.
        let part = ranks.share(whole.len(), if self.mixes() { 2 } else { 1 });
        let (start, end) = (whole.start + part.start, whole.start + part.end);
        (start < end).then(|| Ok((start, self.gather(start..end, first)?))).transpose()
    }

    fn mixes(&self) -> bool {
        self.augmentation.mixup || self.augmentation.cutmix
    }

    fn gather(&self, places: Range<usize>, first: impl FnOnce()) -> Result<Batch> {
        let members = &self.order[places];
        let each =
            if self.resized.is_some() { self.image_shape()?.into() } else { self.data.shape() };
        let shape = [vec![members.len()], each].concat();
        let labels: Vec<_> = members.iter().filter_map(|&member| self.label(member)).collect();
        super::dataset::check_some(&shape, &labels, self.data.classes().len())?;

        let mut images = Tensor::from_pool(&self.pool, &shape)?;
        let len = images.len() / members.len();
        let slots = images.as_mut_slice().chunks_exact_mut(len).map(|to| Mutex::new((to, Ok(()))));
        let slots: Vec<_> = slots.collect();
        let read = |place: usize| {
            let (to, result) = &mut *lock(&slots[place]);
            *result = self.read(members[place], to);
        };
        parallel::for_each_behind(members.len(), &read, first);
        slots.into_iter().try_for_each(|slot| lock(&slot).1.clone())?;

        let targets = self.mixes().then(|| self.mix(&mut images, members)).transpose()?;
        Ok(Batch { images, labels, targets })
    }

    fn read(&self, member: usize, to: &mut [f32]) -> Result<()> {
        let augmentation = &self.augmentation;
        let read = |to: &mut [f32]| {
            if *augmentation == Augmentation::default() {
                return self.data.read(member, to);
            }
            self.data.read_augmented(member, augmentation, self.draw(member, 0), to)
        };
        if augmentation.zoom || augmentation.shift || augmentation.rotate || self.resized.is_some()
        {
            let ([rows, columns, channels], seed) = (self.stored_shape()?, self.draw(member, 3));
            let mut scratch = Buffer::try_scratch(rows * columns * channels)?;
            let source = &mut scratch[..rows * columns * channels];
            read(source)?;
            let size = self.resized.unwrap_or([rows, columns]);
            Warp::random(augmentation, [rows, columns], size, seed).apply(source, to);
        } else {
            read(to)?;
        }
        let own =
            self.label(member).and_then(|it| self.class_flips.get(it).copied()).unwrap_or_default();
        let coins = self.draw(member, 1);
        let flips = Flips {
            horizontal: (augmentation.flip || own.horizontal) && coins & 1 != 0,
            vertical: (augmentation.vflip || own.vertical) && coins & 2 != 0,
        };
        if flips != Flips::default() {
            flips.apply(to, self.image_shape()?);
        }
        Ok(())
    }

    /// Mixes neighbours in pairs, and returns the targets.
    fn mix(&self, images: &mut Tensor, members: &[usize]) -> Result<Tensor> {
        let (shape, classes) = (self.image_shape()?, self.data.classes().len());
        ensure!(
            self.data.labels().len() == self.data.len(),
            "mixup and CutMix need a class for each image"
        );
        let len: usize = shape.iter().product();
        let mut pairs: Vec<_> =
            images.as_mut_slice().chunks_exact_mut(2 * len).map(|pair| (pair, 0.0)).collect();
        parallel::for_each_part(&mut pairs, 1, members.len().div_ceil(4), |range, pairs| {
            for (at, (pair, share)) in range.zip(pairs) {
                let seed = self.draw(members[2 * at], 2);
                *share =
                    augment::mix(pair.split_at_mut(len).into(), shape, &self.augmentation, seed);
            }
        });
        let mut targets = vec![0.0; members.len() * classes];
        for (at, target) in targets.chunks_exact_mut(classes).enumerate() {
            let (partner, share) = pairs.get(at / 2).map_or((at, 0.0), |pair| (at ^ 1, pair.1));
            target[self.data.labels()[members[at]]] += 1.0 - share;
            target[self.data.labels()[members[partner]]] += share;
        }
        Tensor::new(&[members.len(), classes], targets)
    }

    fn label(&self, member: usize) -> Option<usize> {
        self.data.labels().get(member).copied()
    }

    fn draw(&self, member: usize, purpose: u64) -> u64 {
        mix_seed(mix_seed(self.seed, member as u64), purpose)
    }

    /// That of an image in a batch.
    fn image_shape(&self) -> Result<[usize; 3]> {
        let [rows, columns, channels] = self.stored_shape()?;
        let [rows, columns] = self.resized.unwrap_or([rows, columns]);
        Ok([rows, columns, channels])
    }

    fn stored_shape(&self) -> Result<[usize; 3]> {
        self.data.shape().try_into().map_err(|shape| {
            invalid!("augmentation needs [rows, columns, channels], and an input is {shape:?}")
        })
    }
}
