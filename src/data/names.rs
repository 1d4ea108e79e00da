//! When two names of a class are the same name.

use unicode_normalization::UnicodeNormalization;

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
    // Full-width letters and a full stop at the end come from how it was typed.
    let typed: String = label.chars().map(narrowed).collect();
    let label = tidy(
        typed.trim_end().strip_suffix('.').filter(|rest| !rest.trim().is_empty()).unwrap_or(&typed),
    );
    match label.parse::<i64>() {
        Ok(number) => number.to_string(),
        Err(_) if label.chars().count() <= LONGEST_CASED => label,
        Err(_) if !label.contains(char::is_alphabetic) => label,
        Err(_) => label.replace(' ', "").to_lowercase(),
    }
}

/// The ordinary form of a full-width character. Unicode's wider folding would also join `x²` and `x2`.
fn narrowed(letter: char) -> char {
    match letter {
        '！'..='～' => letter.nfkc().next().unwrap_or(letter),
        _ => letter,
    }
}
