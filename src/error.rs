use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::text::{printable, printable_lines};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the user.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, value or setting that cannot work.
    #[error("{}", printable_lines(.0))]
    Invalid(String),
    /// A file that could not be read, understood or written.
    #[error("{}: {}", printable(path.display()), printable_lines(cause))]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The run was asked to stop.
    #[error("the run was cancelled")]
    Cancelled,
    /// The system refused an allocation.
    #[error("out of memory: could not get {bytes} bytes")]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },
}

impl Error {
    /// An error about the file at `path`.
    pub fn file(path: impl AsRef<Path>, cause: impl Display) -> Self {
        Self::File { path: path.as_ref().to_owned(), cause: cause.to_string() }
    }

    /// Puts advice after the message.
    pub(crate) fn advising(self, advice: impl Display) -> Self {
        let after = |text: String| {
            let gap = if text.contains('\n') { "\n" } else { ". " };
            format!("{text}{gap}{advice}")
        };
        match self {
            Self::Invalid(message) => Self::Invalid(after(message)),
            Self::File { path, cause } => Self::File { path, cause: after(cause) },
            other => other,
        }
    }

    /// Puts the name of the layer or op at fault before the message.
    pub(crate) fn within(self, place: &str) -> Self {
        match self {
            Self::Invalid(message) if !place.is_empty() => {
                Self::Invalid(format!("{place}: {message}"))
            }
            other => other,
        }
    }
}

// A `main` that returns an error prints this form, so it is the message too.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Display::fmt(self, formatter)
    }
}

/// Attributes any error to a file.
pub(crate) trait InFile<T> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}

macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::Invalid(format!($($message)+)) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)+));
        }
    };
}

pub(crate) use {ensure, invalid};
