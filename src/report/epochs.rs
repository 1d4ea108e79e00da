//! The table that grows by a row each epoch.

use super::text::{duration, percent, scaled};
use crate::train::{EpochMetrics, Plan};

/// Each column's two lines of heading, and its width.
const COLUMNS: [(&str, &str, usize); 15] = [
    ("", "epoch", 6),
    ("train", "loss", 7),
    ("val", "accuracy", 9),
    ("learn", "rate", 7),
    ("FLOPs", "in all", 7),
    ("for-", "ward", 6),
    ("back", "input", 6),
    ("back", "filter", 7),
    ("back", "other", 6),
    ("", "GFLOP/s", 8),
    ("of", "peak", 5),
    ("images", "/s", 7),
    ("data", "wait", 5),
    ("peak", "MB", 6),
    ("time", "left", 7),
];

pub(super) fn heading(plan: &Plan) -> String {
    let input: Vec<_> = plan.input.iter().map(usize::to_string).collect();
    format!(
        "{} parameters, input {}, batch {}, epochs {}, threads {}, FMA peak {:.0} GFLOP/s\n\n{}\n{}",
        scaled(plan.parameters as f64),
        input.join("x"),
        plan.settings.batch,
        plan.settings.epochs,
        plan.threads,
        plan.peak_gflops_per_s,
        line(COLUMNS.map(|column| column.0.to_owned())),
        line(COLUMNS.map(|column| column.1.to_owned())),
    )
}

pub(super) fn row(metrics: &EpochMetrics) -> String {
    let whole_percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let loss = metrics.train_loss;
    line([
        metrics.epoch.to_string(),
        if loss < 99.0 { format!("{loss:.3}") } else { format!("{loss:.0e}") },
        format!("{}{}", if metrics.is_best { "*" } else { "" }, percent(metrics.val_accuracy)),
        format!("{:.1e}", metrics.learning_rate),
        scaled(metrics.flops as f64),
        scaled(metrics.forward_flops as f64),
        scaled(metrics.backprop_input_flops as f64),
        scaled(metrics.backprop_filter_flops as f64),
        scaled(metrics.other_flops as f64),
        format!("{:.1}", metrics.gflops_per_s),
        whole_percent(metrics.peak_share),
        format!("{:.0}", metrics.images_per_s),
        whole_percent(metrics.data_wait_seconds / metrics.seconds),
        format!("{:.0}", metrics.peak_memory_mb),
        duration(metrics.remaining_seconds),
    ])
}

fn line(cells: [String; COLUMNS.len()]) -> String {
    let padded =
        cells.iter().zip(COLUMNS).map(|(cell, (.., width))| format!(" {cell:>0$}", width - 1));
    padded.collect()
}
