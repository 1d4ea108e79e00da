//! `report.html`. It has no scripts and refers to nothing outside itself, and `maud` escapes every
//! name that goes into it.

mod chart;
mod classes;
mod confusion;
mod curves;
mod kernels;

use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::epochs;
use super::evaluation::metric_text;
use super::profile::ratio;
use super::text::{amount, duration, figures, printable, short_duration, whole_percent};
use crate::error::{Result, ensure};
use crate::task::classify::ACCURACY;
use crate::train::{EpochMetrics, Record, Review, Scores, Stage, Stop};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// Writes the report of a run to `path`, as one self-contained web page.
pub fn write_page(record: &Record, path: impl AsRef<Path>) -> Result<()> {
    ensure!(!record.history.is_empty(), "a report needs at least one epoch");
    record.write(path.as_ref(), page(record).into_string().as_bytes())
}

fn page(record: &Record) -> Markup {
    let fact = |name| record.facts.iter().find(|fact| fact.0 == name).map(|fact| &*fact.1);
    let model = printable(fact("model").unwrap_or("Training report"));
    let is_smoothed = fact("label smoothing").is_some_and(|share| share != "0.0");
    let reviews = [("Validation", &record.validation), ("Test", &record.test)];
    let latest = &record.history[record.history.len() - 1];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (model) " · mobigrad" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 {
                        (model)
                        @if let Some(data) = fact("data") { span.soft { " on " (printable(data)) } }
                    }
                    p.soft { (status(record.stop, latest, fact("epochs"))) }
                }
                (tiles(record, latest))
                (curves::section(&record.history, is_smoothed))
                (kernels::section(record, latest))
                @for (split, review) in reviews {
                    @if let Some(review) = review { (classes::section(split, review)) }
                }
                @if record.kernels.is_empty() || (record.validation.is_none() && is_classifier(latest)) {
                    p.card.soft {
                        "This run's folder lacks the times of its kernels or the mistakes of its "
                        "best epoch. Resuming the run adds the mistakes, and "
                        "the times too if an epoch is left."
                    }
                }
                h2 { "The run" }
                (epoch_table(&record.history))
                (settings(record))
                footer.soft {
                    "mobigrad " (env!("CARGO_PKG_VERSION")) ". A multiply-add is 2 FLOPs."
                }
            }
        }
    }
}

fn is_classifier(metrics: &EpochMetrics) -> bool {
    !metrics.val_accuracy.is_nan()
}

fn status(stop: Option<Stop>, latest: &EpochMetrics, planned: Option<&str>) -> String {
    let planned = planned.map(|epochs| format!(" of {epochs}")).unwrap_or_default();
    let ending = match stop {
        Some(Stop::NoImprovement) => "It stopped early: validation no longer improved.".to_owned(),
        Some(Stop::OutOfTime) => "It stopped when its time was up.".to_owned(),
        None if latest.remaining_seconds > 0.0 => {
            format!("The rest should take {}.", duration(latest.remaining_seconds))
        }
        _ => "It is finished.".to_owned(),
    };
    let time = short_duration(latest.elapsed_seconds);
    format!("The run has done {}{planned} epochs, in {time}. {ending}", latest.epoch)
}

fn sum(history: &[EpochMetrics], figure: impl Fn(&EpochMetrics) -> f64) -> f64 {
    history.iter().map(figure).sum()
}

fn tiles(
    Record { history, validation, test, test_scores, .. }: &Record,
    latest: &EpochMetrics,
) -> Markup {
    let reviewed =
        |review: &Review| (Scores::new(0.0).with_score(ACCURACY, review.accuracy), review.epoch);
    let best =
        history.iter().rfind(|metrics| metrics.is_best).map(|best| (best.scores(), best.epoch));
    // No epoch is the best if none beat the starting weights.
    let best =
        best.or(validation.as_ref().map(reviewed)).unwrap_or((latest.scores(), latest.epoch));
    let test = test.as_ref().map(reviewed).or(test_scores.clone().map(|scores| (scores, best.1)));
    let flops = sum(history, |metrics| metrics.flops as f64);
    let ranks = if latest.ranks > 1 { format!(", on {} ranks", latest.ranks) } else { "".into() };
    let memory = history.iter().map(|metrics| metrics.peak_memory_mb).fold(0.0, f64::max);
    let tile = |name: &str, value: String, note: String| {
        html! { div.card { div.soft { (name) } b { (value) } div.soft { (note) } } }
    };
    html! {
        div.tiles {
            @for (split, (scores, epoch)) in [("Validation", best)].into_iter().chain(test.map(|it| ("Test", it))) {
                @let loss = ("loss".to_owned(), figures(scores.loss.into()));
                @let (name, value) = scores.metrics.first().map_or(loss, metric_text);
                (tile(&format!("{split} {name}"), value, format!("at epoch {epoch}")))
            }
            (tile("Arithmetic", amount(flops, "FLOP"), format!("in all{ranks}")))
            (tile("Images/s", figures(latest.images_per_s), format!("in epoch {}", latest.epoch)))
            (tile("GFLOP/s", figures(latest.gflops_per_s),
                  format!("{} of the FMA peak", whole_percent(latest.peak_share))))
            (tile("Memory", format!("{memory:.0} MB"), "at the peak".to_owned()))
        }
    }
}

fn epoch_table(history: &[EpochMetrics]) -> Markup {
    let ranks = history.iter().map(|metrics| metrics.ranks).max().unwrap_or(1);
    let heading = epochs::columns(is_classifier(&history[0])).map(|(first, second, _)| {
        if first.ends_with('-') || second.starts_with('/') {
            format!("{}{second}", first.trim_end_matches('-'))
        } else {
            format!("{first} {second}")
        }
    });
    let rows = history.iter().map(|metrics| epochs::shown(epochs::cells(metrics), ranks));
    card(
        "Epochs",
        &epochs::legend(history[0].stage == Stage::Classifier),
        table(epochs::shown(heading, ranks), rows),
    )
}

fn settings(record: &Record) -> Markup {
    let machine = record.machine.iter().flat_map(|machine| {
        [("threads", machine.threads.to_string()), ("vector path", machine.simd.clone())]
    });
    let facts = record.facts.iter().map(|(name, value)| (&**name, value.clone())).chain(machine);
    let list = html! {
        dl {
            @for (name, value) in facts {
                div { dt { (printable(name)) } dd { (printable(value)) } }
            }
        }
    };
    if record.facts.is_empty() {
        html! {}
    } else {
        card("Settings", "", list)
    }
}

fn card(title: &str, note: &str, content: Markup) -> Markup {
    html! {
        section.card {
            h3 { (title) }
            @if !note.is_empty() { p.soft { (note) } }
            (content)
        }
    }
}

/// It scrolls under its heading if it is long or wide.
fn table(
    heading: impl IntoIterator<Item: maud::Render>,
    rows: impl IntoIterator<Item: IntoIterator<Item: maud::Render>>,
) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for cell in heading { th { (cell) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            }
        }
    }
}

/// A figure beside a bar that is `part` of `whole` long, in the colour of number `colour`.
fn bar(text: &str, (part, whole): (f64, f64), colour: usize) -> Markup {
    let width = (100.0 * ratio(part, whole)).round().min(100.0) as u8;
    html! { span class={ "bar c" (colour) } style={ "--w:" (width) "%" } { (text) } }
}
