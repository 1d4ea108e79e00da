//! Collective operations that fail rather than hang.
//!
//! Before each, the ranks tell each other what they are about to do. A rank that has met an error,
//! or is exiting, says that instead, and the others' operation fails with its reason.

use crate::error::{Error, Result, invalid};

/// The collectives of MPI that are used. Dropping it ends MPI.
pub(super) trait Wire {
    /// This rank's number, and the number of ranks.
    fn place(&self) -> (usize, usize);
    fn maximum(&self, own: &[i64], result: &mut [i64]);
    fn sum_floats(&self, own: &[f32], result: &mut [f32]);
    fn sum_doubles(&self, own: &[f64], result: &mut [f64]);
    fn broadcast(&self, root: usize, bytes: &mut [u8]);
}

#[derive(Clone, Copy, PartialEq)]
enum Intent {
    SumFloats,
    SumDoubles,
    Broadcast,
    Conclude,
    Leave,
}

pub(super) struct Session {
    wire: Box<dyn Wire>,
    /// Why an operation failed. Those after it fail too, unsent, until the work is concluded.
    failure: Option<Error>,
}

impl Session {
    pub fn new(wire: Box<dyn Wire>) -> Self {
        Self { wire, failure: None }
    }

    pub fn place(&self) -> (usize, usize) {
        self.wire.place()
    }

    pub fn sum_floats(&mut self, own: &[f32], sum: &mut [f32]) -> Result<()> {
        self.begin(Intent::SumFloats, own.len())?;
        self.wire.sum_floats(own, sum);
        Ok(())
    }

    pub fn sum_doubles(&mut self, own: &[f64]) -> Result<Vec<f64>> {
        self.begin(Intent::SumDoubles, own.len())?;
        let mut sum = vec![0.0; own.len()];
        self.wire.sum_doubles(own, &mut sum);
        Ok(sum)
    }

    pub fn broadcast(&mut self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.begin(Intent::Broadcast, root)?;
        Ok(self.spread(root, bytes))
    }

    /// Ends a piece of shared work in which this rank met `error`. It fails if any rank met one.
    pub fn conclude(&mut self, error: Option<Error>) -> Result<()> {
        self.failure.take().map_or_else(|| self.meet(Intent::Conclude, 0, error), Err)
    }

    /// Fails whatever the other ranks try, until they are all leaving.
    pub fn leave(self) {
        while self.meet(Intent::Leave, 0, None).is_err() {}
    }

    fn begin(&mut self, intent: Intent, detail: usize) -> Result<()> {
        if self.failure.is_none() {
            self.failure = self.meet(intent, detail, None).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Fails on every rank, unless all have the same intent and detail, and none has an error.
    fn meet(&self, intent: Intent, detail: usize, error: Option<Error>) -> Result<()> {
        let (index, count) = self.place();
        // The maximum of these names the lowest rank for which something holds.
        let mark = |holds: bool| if holds { (count - index) as i64 } else { 0 };
        let plan = (detail as i64) << 8 | intent as i64;
        let mut all = [0; 4];
        let own = [plan, -plan, mark(error.is_some()), mark(intent == Intent::Leave)];
        self.wire.maximum(&own, &mut all);
        let [highest, minus_lowest, failed, leaving] = all;
        if failed > 0 {
            return Err(self.hear_error(count - failed as usize, error));
        }
        match leaving {
            _ if highest == -minus_lowest => Ok(()),
            0 => Err(invalid!(
                "the ranks are out of step: each must make the same calls, one at a time, on the \
                 same model and data"
            )),
            _ => Err(invalid!("rank {} has left the job", count - leaving as usize)),
        }
    }

    fn hear_error(&self, culprit: usize, own: Option<Error>) -> Error {
        let text = own.filter(|error| !matches!(error, Error::Cancelled)).map(|error| {
            let machine = sysinfo::System::host_name().unwrap_or_default();
            format!("rank {culprit} on {machine}: {error}")
        });
        match &self.spread(culprit, text.unwrap_or_default().into_bytes())[..] {
            [] => Error::Cancelled,
            text => Error::Invalid(String::from_utf8_lossy(text).into_owned()),
        }
    }

    fn spread(&self, root: usize, mut bytes: Vec<u8>) -> Vec<u8> {
        let mut len = (bytes.len() as u64).to_le_bytes();
        self.wire.broadcast(root, &mut len);
        bytes.resize(u64::from_le_bytes(len) as usize, 0);
        self.wire.broadcast(root, &mut bytes);
        bytes
    }
}
