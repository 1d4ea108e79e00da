//! The table that grows by a row each epoch.

use console::style;

use super::evaluation::metric_text;
use super::text::{duration, figures, scaled, whole_percent};
use crate::train::{EpochMetrics, Plan, Stage};

/// Each column's two lines of heading, and its width.
const COLUMNS: [(&str, &str, usize); 16] = [
    ("", "epoch", 5),
    ("train", "loss", 6),
    ("val", "loss", 5),
    ("val", "acc.", 7),
    ("learn", "rate", 6),
    ("FLOPs", "in all", 6),
    ("for-", "ward", 5),
    ("back", "input", 5),
    ("back", "filter", 6),
    ("GFLOP", "/s", 5),
    ("of", "peak", 4),
    ("images", "/s", 6),
    ("data", "wait", 4),
    ("comm", "wait", 4),
    ("peak", "MB", 5),
    ("time", "left", 6),
];
const SCORE: usize = 3;
const COMMUNICATION: usize = 13;

/// The score is the task's first metric.
pub(super) fn columns(is_classifier: bool) -> [(&'static str, &'static str, usize); COLUMNS.len()] {
    let mut columns = COLUMNS;
    if !is_classifier {
        columns[SCORE].1 = "score";
    }
    columns
}

/// What the headings leave unsaid.
pub(super) fn legend(has_classifier_stage: bool) -> String {
    let columns = "FLOPs are the epoch's. Most are in its forward pass, and in the backward passes that give the\n\
                   gradients of each layer's input and filter. A star marks the best validation so far.";
    let stages = "\nEpoch 1 is a stage of its own: it fits the classifier alone. The later ones train the network,\n\
                  on augmented images, so their training loss may start higher.";
    format!("{columns}{}", if has_classifier_stage { stages } else { "" })
}

pub(super) fn heading(plan: &Plan) -> String {
    let line = |pick: fn((&'static str, &'static str, usize)) -> &'static str| {
        style(line(
            padded(columns(plan.is_classifier).map(|column| pick(column).to_owned())),
            plan.ranks,
        ))
        .bold()
    };
    format!("{}\n\n{}\n{}", legend(plan.has_classifier_stage), line(|it| it.0), line(|it| it.1))
}

pub(super) fn row(metrics: &EpochMetrics) -> String {
    let mut cells = padded(cells(metrics));
    if metrics.is_best {
        cells[SCORE] = style(&cells[SCORE]).green().to_string();
    }
    line(cells, metrics.ranks)
}

pub(super) fn cells(metrics: &EpochMetrics) -> [String; COLUMNS.len()] {
    let loss = |loss: f32, most: f32| {
        if loss < most {
            format!("{loss:.3}")
        } else if loss < 99.0 {
            format!("{loss:.1}")
        } else {
            format!("{loss:.0e}")
        }
    };
    let score = metrics.scores().metrics.first().map(|it| metric_text(it).1).unwrap_or_default();
    let is_fit = metrics.stage == Stage::Classifier;
    let whole = |value: f64| if value < 99_999.0 { format!("{value:.0}") } else { scaled(value) };
    [
        metrics.epoch.to_string(),
        loss(metrics.train_loss, 99.0),
        loss(metrics.val_loss, 9.99),
        format!("{}{}", if metrics.is_best { "*" } else { "" }, score),
        if is_fit { "fit".to_owned() } else { format!("{:.1e}", metrics.learning_rate) },
        scaled(metrics.flops as f64),
        scaled(metrics.forward_flops as f64),
        scaled(metrics.backprop_input_flops as f64),
        scaled(metrics.backprop_filter_flops as f64),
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
