//! Figures, names and tables as the reports write them.

use std::fmt::{self, Formatter};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

pub(super) use crate::text::printable;

const WIDTH: u16 = 100;

/// Three figures and a prefix, such as `1.23G`.
pub(super) fn scaled(value: f64) -> String {
    let prefixes = ["", "k", "M", "G", "T", "P", "E"];
    let power = (1..prefixes.len())
        .take_while(|&power| value >= 0.9995 * 1e3f64.powi(power as i32))
        .count();
    let value = value / 1e3f64.powi(power as i32);
    if power == 0 { format!("{value:.0}") } else { figures(value) + prefixes[power] }
}

pub(super) fn percent(share: impl Into<f64>) -> String {
    format!("{:.1}%", 100.0 * share.into())
}

pub(super) fn whole_percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// As [`scaled`], with a unit: `1.23 GFLOP`.
pub(super) fn amount(value: f64, unit: &str) -> String {
    let text = scaled(value);
    let (digits, prefix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    format!("{digits} {prefix}{unit}")
}

/// Three figures at least, and no prefix.
pub(super) fn figures(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

/// A time that may be far below a second.
pub(super) fn short_duration(seconds: f64) -> String {
    match seconds {
        ..0.9995 => figures(1e3 * seconds) + " ms",
        ..59.5 => figures(seconds) + " s",
        _ => duration(seconds),
    }
}

/// Writes paragraphs. In the alternate form, the heading of each table is bold on a terminal.
pub(super) fn write_paragraphs(to: &mut Formatter, paragraphs: &[String]) -> fmt::Result {
    let emphasise = |text: &String| match text.split_once('\n').filter(|_| to.alternate()) {
        Some((first, rest)) if first.contains("  ") => {
            format!("{}\n{rest}", console::style(first).bold())
        }
        _ => text.clone(),
    };
    let paragraphs: Vec<_> = paragraphs.iter().map(emphasise).collect();
    to.write_str(&paragraphs.join("\n\n"))
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// `value` as one line of JSON that holds nothing which a terminal would obey.
pub fn json_line(value: &impl serde::Serialize) -> String {
    let line = serde_json::to_string(value).expect("its keys are text");
    // `serde_json` escapes only the controls below a space.
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    if line.contains(char::is_control) {
        line.chars().map(escape).collect::<String>()
    } else {
        line
    }
}

/// Columns with no rules: the first `names` to the left and wrapped to fit, the rest to the right.
pub(super) fn table(
    heading: impl IntoIterator<Item: ToString>,
    names: usize,
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH);
    table.set_header(heading.into_iter().map(printable));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(printable).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        if index >= names {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
