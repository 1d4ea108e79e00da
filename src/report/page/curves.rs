//! What the epochs' figures show: curves, and the division of FLOPs and of time.

use maud::{Markup, html};

use super::chart::{Axis, Chart, legend};
use super::{card, is_classifier, sum};
use crate::report::profile::ratio;
use crate::report::text::{amount, figures, percent, printable, short_duration};
use crate::train::EpochMetrics;

/// With more epochs, their dots would hide the line.
const MOST_DOTS: usize = 40;

type Series<'a> = (&'a str, fn(&EpochMetrics) -> f64);

pub(super) fn section(history: &[EpochMetrics], is_smoothed: bool) -> Markup {
    let training = if is_smoothed { "training, smoothed labels" } else { "training" };
    let loss: [Series; 2] =
        [("validation", |it| it.val_loss.into()), (training, |it| it.train_loss.into())];
    let accuracy: [Series; 2] = [
        ("validation", |it| 100.0 * f64::from(it.val_accuracy)),
        ("mean recall", |it| 100.0 * f64::from(it.val_balanced_accuracy)),
    ];
    let is_balanced =
        history.iter().all(|it| (it.val_accuracy - it.val_balanced_accuracy).abs() < 1e-4);
    let accuracy = &accuracy[..if is_balanced { 1 } else { 2 }];
    html! {
        div.three {
            (curve(history, "Loss", &loss, "", None))
            @if is_classifier(&history[0]) {
                (curve(history, "Accuracy", accuracy, "%", None))
            } @else if let Some(metric) = history[0].val_metrics.first() {
                (curve(history, &printable(&metric.name), &[("validation", first_metric)], "", None))
            }
            (curve(history, "Throughput", &[("images/s", |it| it.images_per_s)], "", Some(0.0)))
        }
        h2 { "Where the FLOPs and the time went" }
        div.two { (flops_by_pass(history)) (time_by_task(history)) }
    }
}

fn first_metric(metrics: &EpochMetrics) -> f64 {
    metrics.val_metrics.first().map_or(0.0, |metric| metric.value.into())
}

fn curve(
    history: &[EpochMetrics],
    title: &str,
    series: &[Series],
    unit: &str,
    origin: Option<f64>,
) -> Markup {
    let values = series.iter().flat_map(|&(_, figure)| history.iter().map(figure));
    let chart =
        Chart { x: Axis::counting(1, history.len()), y: Axis::linear(values.chain(origin), unit) };
    let marks = html! {
        @for (colour, &(name, figure)) in series.iter().enumerate().rev() {
            @let points = history.iter().map(|metrics| (metrics.epoch as f64, figure(metrics)));
            (chart.line(points.clone(), &format!("c{colour}")))
            @if history.len() <= MOST_DOTS {
                @for (x, y) in points {
                    @let tip = format!("epoch {x}, {name}: {}{unit}", figures(y));
                    (chart.dot((x, y), 3, colour, &tip))
                }
            }
        }
    };
    let content = html! {
        (legend(series.iter().map(|&(name, _)| name).enumerate()))
        (chart.draw(&title.to_lowercase(), ["epoch", title], marks))
    };
    card(title, "", content)
}

fn flops_by_pass(history: &[EpochMetrics]) -> Markup {
    let parts = [
        ("forward", sum(history, |it| it.forward_flops as f64)),
        ("backprop-input", sum(history, |it| it.backprop_input_flops as f64)),
        ("backprop-filter", sum(history, |it| it.backprop_filter_flops as f64)),
        ("other gradients", sum(history, |it| it.other_flops as f64)),
    ];
    card("FLOPs by pass", "", division(parts, |flops| amount(flops, "FLOP")))
}

fn time_by_task(history: &[EpochMetrics]) -> Markup {
    let training = sum(history, |it| it.seconds);
    let data = sum(history, |it| it.data_wait_seconds);
    let communication = sum(history, |it| it.communication_seconds);
    let elapsed = history.last().map_or(0.0, |latest| latest.elapsed_seconds);
    let parts = [
        ("training steps", training - data - communication),
        ("waiting for data", data),
        ("waiting for other ranks", communication),
        ("decoding, validation and saving", elapsed - training),
    ];
    card("Time by task", "", division(parts, short_duration))
}

/// One bar in parts, over a legend with their amounts.
fn division(parts: [(&str, f64); 4], in_words: fn(f64) -> String) -> Markup {
    let parts = || parts.into_iter().enumerate().filter(|(_, (_, value))| *value > 0.0);
    let whole: f64 = parts().map(|(_, (_, value))| value).sum();
    let entry = |name, value| {
        html! { span { (name) } span.soft { (in_words(value)) } b { (percent(value / whole)) } }
    };
    html! {
        div.division {
            @for (colour, (_, value)) in parts() {
                i class={ "c" (colour) } style=(format!("flex:{:.1}", 1e3 * ratio(value, whole))) {}
            }
        }
        (legend(parts().map(|(colour, (name, value))| (colour, entry(name, value)))))
    }
}
