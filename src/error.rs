use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::text::{printable, printable_lines};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the user. A program can go by its [`kind`](Self::kind).
///
/// A message names a setting by its path in this crate, such as `Settings::batch`.
#[derive(Clone)]
#[non_exhaustive]
pub enum Error {
    /// A shape, value or setting that cannot work.
    Invalid(String),
    /// A file that could not be read, understood or written.
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Cause,
    },
    /// Training met a loss or a weight that is not finite.
    NotFinite(String),
    /// A model that is newer than this release. One that is read from a path is a [`Self::File`].
    NewerVersion(String),
    /// A file that the hub did not give.
    Download(Cause),
    /// The run was asked to stop.
    Cancelled,
    /// The system refused an allocation.
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },
}

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, value or setting that cannot work.
    Invalid,
    /// A file that is not there.
    NotFound,
    /// A file that may not be read or written.
    PermissionDenied,
    /// Any other failure of the system in reading or writing.
    Io,
    /// A file that is damaged, or whose contents do not suit.
    Contents,
    /// A file of a later release.
    NewerVersion,
    /// A run folder that holds another run, or is in use.
    Conflict,
    /// A file that the hub did not give.
    Download,
    /// A loss or a weight that is not finite.
    NotFinite,
    /// The run was asked to stop.
    Cancelled,
    /// The system refused an allocation.
    OutOfMemory,
}

type Source = dyn std::error::Error + Send + Sync;

/// What is wrong with a file or a download. It reads as its text.
#[derive(Clone, Debug)]
pub struct Cause {
    text: String,
    kind: ErrorKind,
    source: Option<Arc<Source>>,
}

impl Cause {
    fn new(source: Box<Source>) -> Self {
        let mut chain =
            std::iter::successors(Some(&*source as &dyn std::error::Error), |it| it.source());
        let kind = chain.find_map(|error| {
            let own =
                error.downcast_ref().map(Error::kind).filter(|&kind| kind != ErrorKind::Invalid);
            own.or(error.downcast_ref().map(kind_of_io))
        });
        Self {
            text: source.to_string(),
            kind: kind.unwrap_or(ErrorKind::Contents),
            source: Some(source.into()),
        }
    }
}

fn kind_of_io(error: &io::Error) -> ErrorKind {
    match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::Contents,
        _ => ErrorKind::Io,
    }
}

impl From<String> for Cause {
    fn from(text: String) -> Self {
        Self { text, kind: ErrorKind::Contents, source: None }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl std::ops::Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Display for Cause {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self)
    }
}

impl Error {
    /// An error about the contents of the file at `path`.
    pub fn file(path: impl AsRef<Path>, cause: impl Display) -> Self {
        Self::File { path: path.as_ref().to_owned(), cause: cause.to_string().into() }
    }

    /// An error about the file at `path`, which keeps `source` and takes its kind from that.
    pub fn in_file(path: impl AsRef<Path>, source: impl Into<Box<Source>>) -> Self {
        Self::File { path: path.as_ref().to_owned(), cause: Cause::new(source.into()) }
    }

    /// An error that says `what` could not be downloaded.
    pub(crate) fn download(what: impl Display, source: impl Into<Box<Source>>) -> Self {
        let cause = Cause::new(source.into());
        Self::Download(Cause { text: format!("could not download {what}: {cause}"), ..cause })
    }

    /// Its sort.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) => ErrorKind::Invalid,
            Self::File { cause, .. } => cause.kind,
            Self::NotFinite(_) => ErrorKind::NotFinite,
            Self::NewerVersion(_) => ErrorKind::NewerVersion,
            Self::Download(_) => ErrorKind::Download,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::OutOfMemory { .. } => ErrorKind::OutOfMemory,
        }
    }

    /// Sets the kind of an error about a file.
    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        if let Self::File { cause, .. } = &mut self {
            cause.kind = kind;
        }
        self
    }

    /// Puts advice after the message.
    pub(crate) fn advising(mut self, advice: impl Display) -> Self {
        if let Self::Invalid(text) | Self::File { cause: Cause { text, .. }, .. } = &mut self {
            let gap = if text.contains('\n') { "\n" } else { ". " };
            *text += &format!("{gap}{advice}");
        }
        self
    }

    /// Puts the name of the layer or op at fault before the message.
    pub(crate) fn within(mut self, place: &str) -> Self {
        if let Self::Invalid(text) | Self::NotFinite(text) | Self::NewerVersion(text) = &mut self
            && !place.is_empty()
        {
            text.insert_str(0, &format!("{place}: "));
        }
        self
    }
}

impl Display for Error {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Invalid(text) | Self::NotFinite(text) | Self::NewerVersion(text) => {
                to.write_str(&printable_lines(text))
            }
            Self::File { path, cause } => {
                write!(to, "{}: {}", printable(path.display()), printable_lines(cause))
            }
            Self::Download(cause) => to.write_str(&printable_lines(cause)),
            Self::Cancelled => to.write_str("the run was cancelled"),
            Self::OutOfMemory { bytes } => write!(to, "out of memory: could not get {bytes} bytes"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let (Self::File { cause, .. } | Self::Download(cause)) = self else { return None };
        cause.source.as_deref().map(|source| source as _)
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

impl<T, E: Into<Box<Source>>> InFile<T> for Result<T, E> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::in_file(path, cause))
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
