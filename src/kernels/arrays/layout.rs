//! Between a caller's arrays and the contiguous NHWC slices that the kernels take.

use ndarray::{Array1, Array4, ArrayView4, ArrayViewMut4, s};

use crate::error::{Error, Result, ensure};
use crate::geometry::element_count;
use crate::kernels::memory::{Buffer, ask_for_huge_pages};
use crate::kernels::simd::Simd;
use crate::kernels::transpose::transpose;

/// The order of an image tensor's axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// Batch, rows, columns, channels. The kernels work in this order.
    #[default]
    Nhwc,
    /// Batch, channels, rows, columns. It costs a transposition each way.
    Nchw,
}

impl Layout {
    /// The caller's axes in NHWC order.
    fn axes(self) -> [usize; 4] {
        match self {
            Self::Nhwc => [0, 1, 2, 3],
            Self::Nchw => [0, 2, 3, 1],
        }
    }

    pub(super) fn to_nhwc(self, shape: &[usize]) -> [usize; 4] {
        self.axes().map(|axis| shape[axis])
    }

    pub(super) fn arrange(self, [batch, rows, columns, channels]: [usize; 4]) -> [usize; 4] {
        match self {
            Self::Nhwc => [batch, rows, columns, channels],
            Self::Nchw => [batch, channels, rows, columns],
        }
    }

    /// Checks that the array called `name` has the NHWC shape `expected`.
    pub(super) fn check(self, name: &str, given: &[usize], expected: [usize; 4]) -> Result<()> {
        let expected = self.arrange(expected);
        ensure!(given == expected, "{name} has shape {given:?}, and must have {expected:?}");
        Ok(())
    }

    /// The array's elements in NHWC order, copied only if they do not lie that way.
    pub(super) fn read<'a, T: Element>(
        self,
        simd: Simd,
        array: ArrayView4<'a, T>,
    ) -> Result<Elements<'a, T>> {
        let array = array.permuted_axes(self.axes());
        if let Some(values) = array.to_slice() {
            return Ok(Elements::Borrowed(values));
        }
        let (_, rows, columns, channels) = array.dim();
        let mut buffer = Buffer::try_scratch(array.len() * size_of::<T>() / 4)?;
        let values: &mut [T] =
            bytemuck::cast_slice_mut(&mut buffer[..array.len() * size_of::<T>() / 4]);
        match array.permuted_axes([0, 3, 1, 2]).to_slice() {
            Some(planes) if size_of::<T>() == 4 => {
                let (from, to) = (bytemuck::cast_slice(planes), bytemuck::cast_slice_mut(values));
                transpose(simd, from, [channels, rows * columns], to);
            }
            _ => {
                ArrayViewMut4::from_shape(array.dim(), values).expect("sized for it").assign(&array)
            }
        }
        Ok(Elements::Copied(buffer, array.len()))
    }

    /// Has `fill` write the array's elements in NHWC order, through a copy only if they do not lie
    /// that way.
    pub(super) fn write<T: Element>(
        self,
        simd: Simd,
        array: ArrayViewMut4<T>,
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<()> {
        let mut array = array.permuted_axes(self.axes());
        if let Some(values) = array.as_slice_mut() {
            return fill(values);
        }
        let (_, rows, columns, channels) = array.dim();
        let mut buffer = Buffer::try_scratch(array.len() * size_of::<T>() / 4)?;
        let values: &mut [T] =
            bytemuck::cast_slice_mut(&mut buffer[..array.len() * size_of::<T>() / 4]);
        fill(values)?;
        let shape = array.dim();
        match array.view_mut().permuted_axes([0, 3, 1, 2]).into_slice() {
            Some(planes) if size_of::<T>() == 4 => {
                let (from, to) = (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(planes));
                transpose(simd, from, [rows * columns, channels], to);
            }
            _ => array.assign(&ArrayView4::from_shape(shape, values).expect("sized for it")),
        }
        Ok(())
    }
}

/// What the kernels' arrays hold: `f32`, or `i64` for an argmax.
pub trait Element: bytemuck::Pod {}

impl Element for f32 {}
impl Element for i64 {}

pub(super) enum Elements<'a, T> {
    Borrowed(&'a [T]),
    Copied(Buffer, usize),
}

impl<T: Element> std::ops::Deref for Elements<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(values) => values,
            Self::Copied(buffer, len) => bytemuck::cast_slice(&buffer[..len * size_of::<T>() / 4]),
        }
    }
}

/// An array of zeros, as the kernels return them: aligned to a cache line, and on huge pages where
/// the system has those. Any other array works too, a little more slowly.
pub fn zeros<T: Element>(shape: [usize; 4]) -> Result<Array4<T>> {
    let (len, slack) = (element_count(&shape)?, 64 / size_of::<T>());
    let mut values: Vec<T> = bytemuck::allocation::try_zeroed_vec(len + slack)
        .map_err(|()| Error::OutOfMemory { bytes: len * size_of::<T>() })?;
    ask_for_huge_pages(&mut values);
    let skip = values.as_ptr().addr().wrapping_neg() % 64 / size_of::<T>();
    let aligned = Array1::from(values).slice_move(s![skip..skip + len]);
    Ok(aligned.into_shape_with_order(shape).expect("sized for it"))
}
