//! What a program can tell from an error.

use std::error::Error as _;

use mobigrad::model::{Architecture, Classifier};
use mobigrad::train::{Existing, RunFolder};
use mobigrad::{Error, ErrorKind, Result};

fn error<T>(result: Result<T>) -> Error {
    result.err().expect("an error")
}

#[test]
fn errors_have_kinds_and_keep_their_source() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let missing = error(Classifier::open(&path));
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    let source = missing.source().unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().kind(), std::io::ErrorKind::NotFound);

    std::fs::write(&path, "version = 99").unwrap();
    assert_eq!(error(Classifier::open(&path)).kind(), ErrorKind::Contents);
    assert_eq!(error(Architecture::open(&path)).kind(), ErrorKind::NewerVersion);
    assert_eq!(error(Architecture::parse("", "version = 99")).kind(), ErrorKind::NewerVersion);
    assert_eq!(error(Architecture::parse("", "version = 1")).kind(), ErrorKind::Invalid);

    let taken = error(RunFolder::open(folder.path(), Existing::Refuse));
    assert_eq!(taken.kind(), ErrorKind::Conflict);
    assert!(
        taken.to_string().contains("`Existing::Overwrite`") && !taken.to_string().contains(" --")
    );
}
