//! When two names of a class are the same name.

use crate::text::composed;

/// Labels of up to this many letters keep their case, as `A` and `a` or `AA` and `Aa` need to.
const LONGEST_CASED: usize = 2;

/// `label` as a clean table would have it: composed, with single spaces, and `1` for `1.0`.
pub(super) fn tidy(label: &str) -> String {
    let label = composed(label).split_whitespace().collect::<Vec<_>>().join(" ");
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    match label.split_once(['.', ',']) {
        // With three zeros after it, the mark may be one for thousands.
        Some((whole, "0" | "00")) if is_digits(whole.trim_start_matches('-')) => whole.to_owned(),
        _ => label,
    }
}

/// What is the same for all spellings of a label.
pub(super) fn label_key(label: &str) -> String {
    let label = tidy(label);
    match label.parse::<i64>() {
        Ok(number) => number.to_string(),
        Err(_) if label.chars().count() <= LONGEST_CASED => label,
        Err(_) if !label.contains(char::is_alphabetic) => label,
        Err(_) => label.replace(' ', "").to_lowercase(),
    }
}
