//! The names that people give to splits.

use super::source::Split;

/// What a name says of the images under it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Split(Split),
    /// They are to be predicted, and have no labels.
    Prediction,
}

/// Words that go with a split's name and change nothing.
const FILLERS: [&str; 12] = [
    "set", "sets", "data", "dataset", "images", "image", "imgs", "img", "split", "public",
    "private", "files",
];

/// For one of the usual names, as they are.
pub(super) fn usual(name: &str) -> Option<Split> {
    match &*name.to_ascii_lowercase() {
        "train" | "training" => Some(Split::Train),
        "val" | "valid" | "validation" => Some(Split::Validation),
        "test" | "testing" => Some(Split::Test),
        _ => None,
    }
}

/// For a name that can mean nothing else, such as `test1`, `TrainSet` or `val_images`.
pub(super) fn plain(name: &str) -> Option<Purpose> {
    let mut words = words_of(name).filter(|word| !FILLERS.contains(&&**word));
    purpose_of(&words.next()?).filter(|_| words.next().is_none())
}

/// For a name that has such a word among others, such as `seg_train`. So has `steam_train`.
pub(super) fn loose(name: &str) -> Option<Purpose> {
    words_of(name).filter_map(|word| purpose_of(&word)).last()
}

/// Whether a folder of this name says only that it holds images, as `HAM10000_images_part_1` does.
pub(super) fn is_store(name: &str) -> bool {
    let is_general =
        |word: String| ["images", "imgs", "img", "data", "part", "photos"].contains(&&*word);
    loose(name).is_some() || words_of(name).any(is_general)
}

fn purpose_of(word: &str) -> Option<Purpose> {
    let word = FILLERS.iter().find_map(|filler| word.strip_suffix(filler)).unwrap_or(word);
    match word {
        "dev" | "validate" | "eval" | "evaluation" => Some(Purpose::Split(Split::Validation)),
        "holdout" | "tests" => Some(Purpose::Split(Split::Test)),
        "pred" | "predict" | "prediction" | "inference" | "unlabeled" | "unlabelled" => {
            Some(Purpose::Prediction)
        }
        word => usual(word).map(Purpose::Split),
    }
}

/// Its runs of letters, each ending where a capital follows a small letter.
fn words_of(name: &str) -> impl Iterator<Item = String> {
    let runs = name.as_bytes().split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    let words = runs
        .flat_map(|run| run.chunk_by(|a, b| !a.is_ascii_lowercase() || !b.is_ascii_uppercase()));
    words.map(|word| String::from_utf8_lossy(word).to_lowercase())
}
