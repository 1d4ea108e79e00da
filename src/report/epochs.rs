//! The table that grows by a row each epoch.

use console::style;

use super::text::{duration, figures, percent, scaled, sides, whole_percent};
use crate::train::{EpochMetrics, Plan};

/// Each column's two lines of heading, and its width.
pub(super) const COLUMNS: [(&str, &str, usize); 16] = [
    ("", "epoch", 5),
    ("train", "loss", 6),
    ("val", "acc.", 7),
    ("learn", "rate", 6),
    ("FLOPs", "in all", 6),
    ("for-", "ward", 5),
    ("back", "input", 5),
    ("back", "filter", 6),
    ("back", "other", 5),
    ("GFLOP", "/s", 5),
    ("of", "peak", 4),
    ("images", "/s", 6),
    ("data", "wait", 4),
    ("comm", "wait", 4),
    ("peak", "MB", 5),
    ("time", "left", 6),
];
const ACCURACY: usize = 2;
const COMMUNICATION: usize = 13;

pub(super) fn heading(plan: &Plan) -> String {
    let ranks = if plan.ranks > 1 { format!(" on {} ranks,\n", plan.ranks) } else { ", ".into() };
    format!(
        "{} parameters, input {}, batch {}, epochs {}, threads {}{ranks}FMA peak {:.0} GFLOP/s\n\n{}\n{}",
        scaled(plan.parameters as f64),
        sides(&plan.input),
        plan.settings.batch,
        plan.settings.epochs,
        plan.threads,
        plan.peak_gflops_per_s,
        style(line(padded(COLUMNS.map(|column| column.0.to_owned())), plan.ranks)).bold(),
        style(line(padded(COLUMNS.map(|column| column.1.to_owned())), plan.ranks)).bold(),
    )
}

pub(super) fn row(metrics: &EpochMetrics) -> String {
    let mut cells = padded(cells(metrics));
    if metrics.is_best {
        cells[ACCURACY] = style(&cells[ACCURACY]).green().to_string();
    }
    line(cells, metrics.ranks)
}

pub(super) fn cells(metrics: &EpochMetrics) -> [String; COLUMNS.len()] {
    let loss = metrics.train_loss;
    let whole = |value: f64| if value < 99_999.0 { format!("{value:.0}") } else { scaled(value) };
    [
        metrics.epoch.to_string(),
        if loss < 99.0 { format!("{loss:.3}") } else { format!("{loss:.0e}") },
        format!("{}{}", if metrics.is_best { "*" } else { "" }, percent(metrics.val_accuracy)),
        format!("{:.1e}", metrics.learning_rate),
        scaled(metrics.flops as f64),
        scaled(metrics.forward_flops as f64),
        scaled(metrics.backprop_input_flops as f64),
        scaled(metrics.backprop_filter_flops as f64),
        scaled(metrics.other_flops as f64),
        figures(metrics.gflops_per_s),
        whole_percent(metrics.peak_share),
        whole(metrics.images_per_s),
        whole_percent(metrics.data_wait_seconds / metrics.seconds),
        whole_percent(metrics.communication_seconds / metrics.seconds),
        whole(metrics.peak_memory_mb),
        duration(metrics.remaining_seconds),
    ]
}

/// Leaves out the column that means nothing for one rank.
pub(super) fn shown<T>(cells: [T; COLUMNS.len()], ranks: usize) -> impl Iterator<Item = T> {
    let cells = cells.into_iter().enumerate();
    cells.filter(move |&(column, _)| column != COMMUNICATION || ranks > 1).map(|(_, cell)| cell)
}

fn padded(cells: [String; COLUMNS.len()]) -> [String; COLUMNS.len()] {
    std::array::from_fn(|column| format!("{:>1$}", cells[column], COLUMNS[column].2))
}

fn line(cells: [String; COLUMNS.len()], ranks: usize) -> String {
    shown(cells, ranks).collect::<Vec<_>>().join(" ")
}
