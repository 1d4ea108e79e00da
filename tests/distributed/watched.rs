use std::sync::Mutex;

use mobigrad::Result;
use mobigrad::data::{Arrays, Dataset};

/// A data set that notes which inputs are read.
pub struct Watched<F> {
    data: Arrays,
    reads: Mutex<Vec<usize>>,
    before_read: F,
}

impl<F: Fn(usize) -> Result<()>> Watched<F> {
    /// `before_read` hears the number of earlier reads, and can fail the next.
    pub fn new(data: Arrays, before_read: F) -> Self {
        Self { data, reads: Mutex::default(), before_read }
    }

    pub fn into_reads(self) -> Vec<usize> {
        self.reads.into_inner().unwrap()
    }
}

impl<F: Fn(usize) -> Result<()> + Sync> Dataset for Watched<F> {
    fn classes(&self) -> &[String] {
        self.data.classes()
    }

    fn labels(&self) -> &[usize] {
        self.data.labels()
    }

    fn shape(&self) -> Vec<usize> {
        self.data.shape()
    }

    fn read(&self, index: usize, to: &mut [f32]) -> Result<()> {
        let mut reads = self.reads.lock().unwrap();
        reads.push(index);
        (self.before_read)(reads.len() - 1).and_then(|()| self.data.read(index, to))
    }
}
