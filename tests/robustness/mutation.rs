//! Seeded changes to a file that keep enough of its form to get past the first check.

use rand::RngExt;
pub use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

/// Those at the edges of our limits and of the machine's types.
const NUMBERS: &str = "0 1 2 3 4 5 7 8 16 17 31 33 64 255 4096 16384 65536 1000000 2147483648 \
    4294967295 9223372036854775807 18446744073709551615 -1 -0.0 0.1 0.5 0.999 1e-40 1e38 1e308";
const MARKS: [&str; 16] = [
    "", "\n", "\r", "\"", ",", ";", "\t", "[]", "[1, 2]", "\\", "\0", "\u{feff}", "é", "nan",
    "true", "false",
];

fn number(rng: &mut Rng) -> &'static str {
    NUMBERS.split(' ').collect::<Vec<_>>().choose(rng).unwrap()
}

fn rounds(rng: &mut Rng) -> std::ops::Range<usize> {
    0..*[1, 1, 1, 2, 2, 3, 5].choose(rng).unwrap()
}

/// Flips, overwrites, cuts and repeats bytes, mostly near the start where the header is.
pub fn bytes(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in rounds(rng) {
        if bytes.is_empty() {
            break;
        }
        let at = (rng.random::<f64>().powi(3) * bytes.len() as f64) as usize;
        let end = bytes.len().min(at + 4);
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            3 => {
                let word = number(rng).parse().unwrap_or(u32::MAX);
                let word = if rng.random() { word.to_be_bytes() } else { word.to_le_bytes() };
                bytes[at..end].copy_from_slice(&word[..end - at]);
            }
            4 => bytes[at] = rng.random_range(0..4),
            _ => bytes[at] ^= 1 << rng.random_range(0..8),
        }
    }
    bytes
}

/// Changes numbers, swaps words for others of the text, and moves lines and punctuation.
pub fn text(rng: &mut Rng, original: &str) -> String {
    let mut text = original.to_owned();
    for _ in rounds(rng) {
        let is_word = |c: char| c.is_alphanumeric() || "._".contains(c);
        let mut parts: Vec<_> = if rng.random_ratio(1, 6) {
            text.split_inclusive('\n').collect()
        } else {
            let pieces = text.split_inclusive(|c| !is_word(c));
            pieces
                .flat_map(|x| <[_; 2]>::from(x.split_at(x.trim_end_matches(|c| !is_word(c)).len())))
                .collect()
        };
        parts.retain(|part| !part.is_empty());
        let Some(&other) = parts.choose(rng) else { break };
        let numbers: Vec<_> =
            (0..parts.len()).filter(|&at| parts[at].parse::<f64>().is_ok()).collect();
        let at = rng.random_range(0..parts.len());
        match (rng.random_range(0..6), numbers.choose(rng)) {
            (0..4, Some(&at)) => parts[at] = number(rng),
            (kind, _) if kind % 2 == 0 => parts[at] = other,
            _ => parts[at] = MARKS.choose(rng).unwrap(),
        }
        text = parts.concat();
    }
    text
}

/// Changes our metadata, a tensor's entry, a value or any byte of a safetensors file.
pub fn safetensors(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let (len, rest) = original.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
    let (mut header, mut data): (Value, _) =
        (serde_json::from_slice(header).unwrap(), data.to_vec());
    match rng.random_range(0..10) {
        0 => return bytes(rng, original),
        1 => json(rng, &mut header),
        2 => {
            let value: f32 = *[f32::NAN, f32::INFINITY, f32::MAX, -1.0].choose(rng).unwrap();
            let at = rng.random_range(0..data.len() / 4);
            data.as_chunks_mut().0[at] = value.to_le_bytes();
        }
        _ => {
            let ours = &mut header["__metadata__"]["mobigrad"];
            let mut metadata = serde_json::from_str(ours.as_str().unwrap()).unwrap();
            rounds(rng).for_each(|_| json(rng, &mut metadata));
            *ours = metadata.to_string().into();
        }
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// Changes values on one line of a file that has JSON on each.
pub fn json_lines(rng: &mut Rng, original: &str) -> String {
    let mut lines: Vec<Value> =
        original.lines().map(|x| serde_json::from_str(x).unwrap()).collect();
    let at = rng.random_range(0..lines.len());
    rounds(rng).for_each(|_| json(rng, &mut lines[at]));
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// Changes one value, most often a leaf, and most often to another of its type.
fn json(rng: &mut Rng, value: &mut Value) {
    let stops = rng.random_ratio(1, 12);
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            // Any change to the version or the identity is refused before the rest is read.
            let keys: Vec<_> = fields.keys().cloned().collect();
            let weight = |key: &String| if ["model", "progress"].contains(&&**key) { 8 } else { 1 };
            let keys: Vec<_> = keys.iter().flat_map(|key| vec![key; weight(key)]).collect();
            let key = *keys.choose(rng).unwrap();
            if stops { drop(fields.remove(key)) } else { json(rng, &mut fields[key]) }
        }
        Value::Array(items) if !items.is_empty() => {
            let at = rng.random_range(0..items.len());
            match (stops, rng.random()) {
                (true, true) => items.truncate(at),
                (true, false) => items.push(items[at].clone()),
                _ => json(rng, &mut items[at]),
            }
        }
        Value::Number(_) if !stops => *value = serde_json::from_str(number(rng)).unwrap(),
        Value::String(words) if !stops => *words = text(rng, words),
        Value::Bool(holds) if !stops => *holds = !*holds,
        _ => {
            let others = [json!(null), json!([]), json!({}), json!("completed"), json!(true)];
            *value = others.choose(rng).unwrap().clone();
        }
    }
}
