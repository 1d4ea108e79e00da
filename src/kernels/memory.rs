//! Buffers that are reused without being cleared or faulted in again.
//!
//! A pool hands out the lowest free run of a few large mappings, and joins runs as they come back.
//! Buffers of any size share the same pages, so resident memory stays near the peak of what is live.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use crate::budget::address_limit;
use crate::error::{Error, Result};
use crate::lock;

const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<Arena>>);

#[derive(Default)]
struct Arena {
    /// Address space to map at a time. Only the pages that get used cost memory.
    reserve: usize,
    /// A simulated pool keeps the books and has no memory.
    simulated: bool,
    mappings: Vec<Mapping>,
}

struct Mapping {
    _memory: Option<MmapMut>,
    start: usize,
    size: usize,
    /// Sorted offsets from `start`.
    free: Vec<Range<usize>>,
    high_water: usize,
}

impl Pool {
    pub fn new(reserve: usize) -> Self {
        // Under a limit on address space, one pool's reserve would starve the others.
        let most = address_limit().map_or(u64::MAX, |limit| limit / 128);
        let reserve = most.min(reserve as u64) as usize;
        Self(Arc::new(Mutex::new(Arena { reserve, ..Arena::default() })))
    }

    /// A pool that places buffers as this one would from empty. Its buffers have no elements.
    pub fn simulation(&self) -> Self {
        let reserve = lock(&self.0).reserve;
        Self(Arc::new(Mutex::new(Arena { reserve, simulated: true, mappings: Vec::new() })))
    }

    /// The bytes that have ever been handed out, which is what the pool keeps resident.
    pub fn footprint(&self) -> usize {
        lock(&self.0).mappings.iter().map(|mapping| mapping.high_water).sum()
    }

    /// What it takes of the [budget](crate::budget).
    pub fn cost(&self) -> usize {
        if address_limit().is_none() {
            return self.footprint();
        }
        lock(&self.0).mappings.iter().map(|mapping| mapping.size + HUGE_PAGE).sum()
    }

    /// A buffer of `len` floats, aligned to a cache line, with whatever was last in it.
    pub fn take(&self, len: usize) -> Result<Buffer> {
        let bytes = len.saturating_mul(4);
        if isize::try_from(bytes).is_err() {
            return Err(Error::OutOfMemory { bytes });
        }
        let bytes = bytes.max(1).next_multiple_of(ALIGNMENT);
        let mut arena = lock(&self.0);
        let (mapping, offset) = loop {
            let mut mappings = arena.mappings.iter_mut().enumerate();
            match mappings.find_map(|(index, mapping)| Some((index, mapping.take(bytes)?))) {
                Some(place) => break place,
                None => arena.grow(bytes)?,
            }
        };
        Ok(Buffer {
            pool: self.clone(),
            mapping,
            place: offset..offset + bytes,
            address: arena.mappings[mapping].start + offset,
            len: if arena.simulated { 0 } else { len },
        })
    }
}

impl Arena {
    fn grow(&mut self, bytes: usize) -> Result<()> {
        let mut size = bytes.max(self.reserve);
        let mut memory = None;
        if !self.simulated {
            let map = |size| MmapMut::map_anon(size + HUGE_PAGE);
            // Under a limit on address space, the reserve is the first thing to give up.
            let mapped = map(size).or_else(|_| {
                size = bytes;
                map(size)
            });
            memory = Some(mapped.map_err(|_| Error::OutOfMemory { bytes })?);
        }
        let start = memory.as_mut().map_or(HUGE_PAGE, |memory| {
            ask_for_huge_pages(memory);
            memory.as_mut_ptr().expose_provenance().next_multiple_of(HUGE_PAGE)
        });
        let free = std::iter::once(0..size).collect();
        self.mappings.push(Mapping { _memory: memory, start, size, free, high_water: 0 });
        Ok(())
    }
}

impl Mapping {
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let index = self.free.iter().position(|run| run.len() >= bytes)?;
        let offset = self.free[index].start;
        self.free[index].start += bytes;
        if self.free[index].is_empty() {
            self.free.remove(index);
        }
        self.high_water = self.high_water.max(offset + bytes);
        Some(offset)
    }

    fn give_back(&mut self, mut run: Range<usize>) {
        let index = self.free.partition_point(|free| free.start < run.start);
        if self.free.get(index).is_some_and(|next| next.start == run.end) {
            run.end = self.free.remove(index).end;
        }
        match self.free[..index].last_mut() {
            Some(previous) if previous.end == run.start => previous.end = run.end,
            _ => self.free.insert(index, run),
        }
    }
}

/// Floats on loan from a [`Pool`].
pub(crate) struct Buffer {
    pool: Pool,
    mapping: usize,
    place: Range<usize>,
    address: usize,
    len: usize,
}

impl Buffer {
    /// Working space from this thread's own pool, with a cache line to spare at the end so that a
    /// whole vector can be loaded or stored at any index below `len`.
    pub fn try_scratch(len: usize) -> Result<Self> {
        thread_local!(static SCRATCH: Pool = Pool::new(64 << 20));
        SCRATCH.with(|pool| pool.take(len.saturating_add(ALIGNMENT / 4)))
    }

    /// As [`Self::try_scratch`], for space that is small beside tensors that already exist. It
    /// fails as a `Vec` does.
    pub fn scratch(len: usize) -> Self {
        Self::try_scratch(len).unwrap_or_else(|_| {
            let layout = std::alloc::Layout::array::<f32>(len);
            std::alloc::handle_alloc_error(layout.expect("tensor sizes are limited"))
        })
    }

    /// The first float, for reading or writing. Unlike a pointer from a slice of the buffer, it
    /// leaves earlier pointers valid, and lasts until the buffer is dropped.
    #[inline(always)]
    pub fn start(&self) -> *mut f32 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        // SAFETY: the run is mapped while the pool lives, is aligned, and is on loan to this buffer
        // alone. Mapped pages are initialised, and any bits are a float.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.pool.0).mappings[self.mapping].give_back(self.place.clone());
    }
}

/// Asks the system to back the untouched part of `memory` with huge pages, where it can be asked.
pub(crate) fn ask_for_huge_pages<T>(memory: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        let skip = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        if let Some(bytes) = size_of_val(memory).checked_sub(skip + HUGE_PAGE) {
            let bytes = bytes - bytes % HUGE_PAGE + HUGE_PAGE;
            // SAFETY: the range lies within `memory`, and this advice changes no contents.
            unsafe {
                let start = memory.as_mut_ptr().byte_add(skip);
                libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE);
            }
        }
    }
    let _ = memory;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_join_to_serve_a_larger_buffer() -> Result<()> {
        let pool = Pool::new(1 << 20);
        let [first, second, third, _kept] = [(); 4].map(|()| pool.take(1024).unwrap());
        let start = first.as_ptr();
        drop((first, third, second));
        assert_eq!(pool.take(3 * 1024)?.as_ptr(), start);
        assert_eq!(pool.footprint(), 4 * 4096);
        Ok(())
    }
}
