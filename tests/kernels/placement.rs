//! Arrays laid out in the ways that catch a stray read or write.
//!
//! Each lies between two unreadable pages, and all else between those has every bit set, which is a
//! NaN. If a test dies of a segmentation fault, `--nocapture` shows the case.

use std::marker::PhantomData;
use std::ops::Range;

use memmap2::MmapMut;
use mobigrad::kernels::Element;
use mobigrad::ndarray::{Array4, ArrayView4, ArrayViewMut4, Axis, Slice};

use crate::trial::Dice;

/// A multiple of the page size on any system.
const GUARD: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// Contiguous, this many elements after an unreadable page.
    Start(usize),
    /// Contiguous, and ending at an unreadable page.
    End,
    /// With this step along this axis.
    Stepped(usize, isize),
    /// With the first axis varying fastest.
    ColumnMajor,
}

impl Placement {
    pub fn any(dice: &mut Dice) -> Self {
        match dice.below(12) {
            0..5 => Self::End,
            5..8 => Self::Start(0),
            8..10 => Self::Start(dice.below(16)),
            10 => Self::Stepped(dice.below(4), dice.pick(&[-1, 2, -3])),
            _ => Self::ColumnMajor,
        }
    }
}

pub struct Placed<T> {
    memory: MmapMut,
    /// The bytes that hold an array of shape `backing`, of which the placed array is a view.
    bytes: Range<usize>,
    backing: [usize; 4],
    placement: Placement,
    element: PhantomData<T>,
}

impl<T: Element> Placed<T> {
    /// An array with every bit set, for a kernel to overwrite.
    pub fn blank(mut backing: [usize; 4], placement: Placement) -> Self {
        match placement {
            Placement::Stepped(axis, step) => backing[axis] *= step.unsigned_abs(),
            Placement::ColumnMajor => backing.reverse(),
            Placement::Start(_) | Placement::End => {}
        }
        let len = backing.iter().product::<usize>() * size_of::<T>();
        let end = GUARD + (len + 16 * size_of::<T>()).next_multiple_of(GUARD);
        let mut memory = MmapMut::map_anon(end + GUARD).unwrap();
        memory[GUARD..end].fill(u8::MAX);
        #[cfg(target_os = "linux")]
        for guard in [0, end] {
            let page = memory[guard..].as_mut_ptr().cast();
            // SAFETY: the page belongs to this mapping, and only a faulty kernel touches it.
            assert_eq!(unsafe { libc::mprotect(page, GUARD, libc::PROT_NONE) }, 0);
        }
        let start = match placement {
            Placement::Start(offset) => GUARD + offset * size_of::<T>(),
            _ => end - len,
        };
        Self { memory, bytes: start..start + len, backing, placement, element: PhantomData }
    }

    pub fn copy(values: ArrayView4<T>, placement: Placement) -> Self {
        let mut placed = Self::blank(values.dim().into(), placement);
        placed.view_mut().assign(&values);
        placed
    }

    pub fn view_mut(&mut self) -> ArrayViewMut4<'_, T> {
        let values = bytemuck::cast_slice_mut(&mut self.memory[self.bytes.clone()]);
        let view = ArrayViewMut4::from_shape(self.backing, values).unwrap();
        match self.placement {
            Placement::Stepped(axis, step) => {
                view.slice_axis_move(Axis(axis), Slice::new(0, None, step))
            }
            Placement::ColumnMajor => view.reversed_axes(),
            Placement::Start(_) | Placement::End => view,
        }
    }

    /// The elements, once it is asserted that nothing around them was written.
    pub fn into_array(mut self) -> Array4<T> {
        let values = self.view_mut().to_owned();
        self.view_mut().fill(bytemuck::pod_read_unaligned(&[u8::MAX; 8][..size_of::<T>()]));
        let room = &self.memory[GUARD..self.memory.len() - GUARD];
        let bits = room.iter().fold(u8::MAX, |bits, byte| bits & byte);
        assert_eq!(bits, u8::MAX, "a write strayed from an array of shape {:?}", values.shape());
        values
    }
}

/// What `kernel` writes over a blank array.
pub fn written<T: Element>(
    shape: impl Into<[usize; 4]>,
    placement: Placement,
    kernel: impl FnOnce(ArrayViewMut4<T>) -> mobigrad::Result<()>,
) -> Array4<T> {
    let mut placed = Placed::blank(shape.into(), placement);
    kernel(placed.view_mut()).unwrap();
    placed.into_array()
}
