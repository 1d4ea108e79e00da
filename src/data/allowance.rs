//! The memory for whole images, which the threads that decode them share.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::Result;
use crate::{budget, lock};

/// Threads wait for each other rather than hold more than this together.
const MOST_SHARED_BYTES: u64 = 1 << 30;

pub(super) struct Allowance {
    shared: u64,
    taken: Mutex<u64>,
    returned: Condvar,
}

impl Allowance {
    pub fn new() -> Self {
        let shared = (budget::available_bytes() / 8).min(MOST_SHARED_BYTES);
        Self { shared, taken: Mutex::new(0), returned: Condvar::new() }
    }

    /// Waits until `bytes` are free. An image that needs more than all of them is decoded alone, if
    /// the process has the room.
    #[cfg_attr(not(feature = "images"), expect(dead_code))]
    pub fn take(&self, bytes: u64) -> Result<Loan<'_>> {
        let is_full = |taken: &mut u64| *taken > 0 && *taken + bytes > self.shared;
        let taken = self.returned.wait_while(lock(&self.taken), is_full);
        let mut taken = taken.unwrap_or_else(PoisonError::into_inner);
        budget::check(bytes, "decoding it")?;
        *taken += bytes;
        Ok(Loan(self, bytes))
    }
}

pub(super) struct Loan<'a>(&'a Allowance, u64);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        *lock(&self.0.taken) -= self.1;
        self.0.returned.notify_all();
    }
}
