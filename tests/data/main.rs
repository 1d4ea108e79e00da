//! Reading, splitting, augmenting and batching data, on files that the tests make.

mod batches;
#[cfg(feature = "images")]
mod copies;
#[cfg(feature = "images")]
mod decoding;
#[cfg(feature = "images")]
mod files;
#[cfg(feature = "images")]
mod folders;
mod idx;
#[cfg(feature = "images")]
mod layouts;
#[cfg(feature = "images")]
mod resizing;
#[cfg(feature = "images")]
mod tables;

/// Asserts that `result` is an error whose message has each of `words`.
#[track_caller]
fn assert_fails<T>(result: mobigrad::Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("it worked, and should have said {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} not in: {error}");
}
