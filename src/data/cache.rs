//! Where decoded images wait between epochs: in memory, then in a temporary file, then nowhere.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::allowance::Allowance;
use super::{Loading, Picture};
use crate::error::{Error, Result};
use crate::model::Preprocessing;
use crate::{budget, lock};

const LEFT_FOR_TRAINING: u64 = 4 << 30;

/// A reduced image, or the way to get it back.
pub(super) enum Stored {
    Memory(Picture),
    Disk { file: Arc<Mutex<File>>, offset: u64, size: [usize; 2], channels: usize },
    Original(PathBuf),
}

pub(super) struct Cache {
    memory_left: usize,
    disk_left: u64,
    /// It has no name, so the system removes it however the process ends.
    file: Option<Arc<Mutex<File>>>,
}

impl Cache {
    pub fn new(loading: &Loading) -> Self {
        // Training needs the memory more, and the system keeps what it can of the file at hand.
        let available = budget::available_bytes();
        let room = (available / 8).max(available.saturating_sub(LEFT_FOR_TRAINING));
        let memory_left = room.min(loading.memory_bytes as u64);
        let mut disk_left = loading.disk_bytes;
        if budget::is_in_memory(&std::env::temp_dir()) {
            disk_left = disk_left.min(room - memory_left);
        }
        Self { memory_left: memory_left as usize, disk_left, file: None }
    }

    /// Whether a picture of `len` bytes would be kept.
    pub fn has_room_for(&self, len: usize) -> bool {
        len <= self.memory_left || len as u64 <= self.disk_left
    }

    /// Keeps `picture` in the fastest place that has room. One with no `path` stays in memory.
    pub fn store(&mut self, picture: Picture, path: Option<&PathBuf>) -> Result<Stored> {
        let len = picture.bytes.len();
        match path.filter(|_| len > self.memory_left) {
            None => {
                self.memory_left = self.memory_left.saturating_sub(len);
                Ok(Stored::Memory(picture))
            }
            Some(path) if len as u64 > self.disk_left => Ok(Stored::Original(path.clone())),
            Some(_) => {
                self.disk_left -= len as u64;
                self.spill(&picture).map_err(in_temporary_folder)
            }
        }
    }

    fn spill(&mut self, picture: &Picture) -> std::io::Result<Stored> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile()?.into())),
        };
        let mut writer = lock(file);
        let offset = writer.seek(SeekFrom::End(0))?;
        writer.write_all(&picture.bytes)?;
        Ok(Stored::Disk {
            file: file.clone(),
            offset,
            size: picture.size,
            channels: picture.channels,
        })
    }
}

impl Stored {
    pub fn fetch(
        &self,
        preprocessing: &Preprocessing,
        allowance: &Allowance,
    ) -> Result<Cow<'_, Picture>> {
        match self {
            Self::Memory(picture) => Ok(Cow::Borrowed(picture)),
            &Self::Disk { ref file, offset, size, channels } => {
                let (mut bytes, mut reader) = (vec![0; size[0] * size[1] * channels], lock(file));
                let read = reader
                    .seek(SeekFrom::Start(offset))
                    .and_then(|_| reader.read_exact(&mut bytes));
                read.map_err(in_temporary_folder)?;
                Ok(Cow::Owned(Picture::from_bytes(size, channels, bytes)))
            }
            Self::Original(path) => {
                super::source::read_reduced(path, preprocessing, allowance).map(Cow::Owned)
            }
        }
    }
}

fn in_temporary_folder(cause: std::io::Error) -> Error {
    let advice = "lower the size of the disk cache, or point TMPDIR at a larger disk";
    Error::file(std::env::temp_dir(), format!("the image cache failed: {cause}; {advice}"))
}
