use std::sync::Arc;

use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, ArrayViewMutD, Dimension};

use crate::error::{Result, ensure};
use crate::geometry::element_count;
use crate::kernels::Simd;
use crate::kernels::memory::{Buffer, Pool};
use crate::kernels::transpose::transposed;

/// An op copies several shapes, and those of images need no allocation.
pub(crate) type Shape = smallvec::SmallVec<[usize; 4]>;

/// A contiguous array of `f32`. Clones share their elements.
///
/// An owned `ndarray` array in standard layout becomes a tensor without a copy, and
/// [`Tensor::view`] goes back without one. NCHW images go in as
/// `images.view().permuted_axes([0, 2, 3, 1])`, which costs one vectorised transposition.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    storage: Arc<Storage>,
}

enum Storage {
    Pooled(Buffer),
    /// The elements are those from the offset on.
    Owned(Vec<f32>, usize),
}

impl Tensor {
    /// A tensor of `values` in row-major order.
    pub fn new(shape: &[usize], values: Vec<f32>) -> Result<Self> {
        let (len, given) = (element_count(shape)?, values.len());
        ensure!(len == given, "shape {shape:?} has {len} elements, and {given} were given");
        Ok(Self { shape: shape.into(), storage: Arc::new(Storage::Owned(values, 0)) })
    }

    /// A tensor with arbitrary elements, or none at all if the pool is simulated.
    pub(crate) fn from_pool(pool: &Pool, shape: &[usize]) -> Result<Self> {
        let storage = Storage::Pooled(pool.take(element_count(shape)?)?);
        Ok(Self { shape: shape.into(), storage: Arc::new(storage) })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements in row-major order.
    pub fn as_slice(&self) -> &[f32] {
        match &*self.storage {
            Storage::Pooled(buffer) => buffer,
            Storage::Owned(values, offset) => &values[*offset..],
        }
    }

    /// The elements in row-major order, copied first if a clone shares them.
    pub fn as_mut_slice(&mut self) -> &mut [f32] {
        if Arc::get_mut(&mut self.storage).is_none() {
            self.storage = Arc::new(Storage::Owned(self.as_slice().to_vec(), 0));
        }
        match Arc::get_mut(&mut self.storage).expect("no longer shared") {
            Storage::Pooled(buffer) => buffer,
            Storage::Owned(values, offset) => &mut values[*offset..],
        }
    }

    /// The elements as an array.
    pub fn view(&self) -> ArrayViewD<'_, f32> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()).expect("the shape fits the elements")
    }

    /// The elements as an array, copied first if a clone shares them.
    pub fn view_mut(&mut self) -> ArrayViewMutD<'_, f32> {
        let shape = self.shape.clone();
        ArrayViewMutD::from_shape(&shape[..], self.as_mut_slice())
            .expect("the shape fits the elements")
    }

    /// A copy of the elements.
    pub fn to_array(&self) -> ArrayD<f32> {
        self.view().to_owned()
    }

    /// Whether a clone has the same elements.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.storage) > 1
    }

    /// The same elements under a shape of the same size.
    pub(crate) fn reshaped(self, shape: &[usize]) -> Self {
        assert_eq!(self.len(), shape.iter().product::<usize>());
        Self { shape: shape.into(), ..self }
    }
}

impl<D: Dimension> From<Array<f32, D>> for Tensor {
    fn from(array: Array<f32, D>) -> Self {
        if !array.is_standard_layout() {
            return array.view().into();
        }
        let (shape, len) = (array.shape().into(), array.len());
        let (mut values, offset) = array.into_raw_vec_and_offset();
        let offset = offset.unwrap_or(0);
        values.truncate(offset + len);
        Self { shape, storage: Arc::new(Storage::Owned(values, offset)) }
    }
}

impl<D: Dimension> From<ArrayView<'_, f32, D>> for Tensor {
    fn from(view: ArrayView<'_, f32, D>) -> Self {
        let view = view.into_dyn();
        let matrices = match (view.to_slice(), view.shape()) {
            (Some(values), _) => Some((values, [1, 1])),
            (None, &[_, rows, columns, channels]) => {
                let planes = view.clone().permuted_axes(&[0, 3, 1, 2][..]).to_slice();
                planes.map(|planes| (planes, [channels, rows * columns]))
            }
            (None, _) => None,
        };
        let (Some((values, size)), Ok(simd)) = (matrices, Simd::detect()) else {
            return view.as_standard_layout().into_owned().into();
        };
        let storage = Storage::Owned(transposed(simd, values, size), 0);
        Self { shape: view.shape().into(), storage: Arc::new(storage) }
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.as_slice() == other.as_slice()
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.view(), formatter)
    }
}
