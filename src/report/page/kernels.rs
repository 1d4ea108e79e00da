//! The profile of the latest epoch: the roofline, the kernels and the layers.

use maud::{Markup, html};

use super::chart::{Axis, Chart, legend};
use super::{bar, card, table};
use crate::cost::Device;
use crate::graph::Family;
use crate::report::profile::{HEADING, Measured, Profile, by_layer, ratio};
use crate::report::text::{figures, percent, printable, whole_percent};
use crate::train::{EpochMetrics, Record};

pub(super) fn section(record: &Record, latest: &EpochMetrics) -> Markup {
    let Some(machine) = record.machine.as_ref().filter(|_| !record.kernels.is_empty()) else {
        return html! {};
    };
    let profile = Profile::of(&record.kernels, machine.device(), None);
    let scope = if latest.ranks > 1 { "the latest epoch on rank 0" } else { "the latest epoch" };
    let about_dots = format!(
        "The GFLOP/s of each kernel at each layer, sized by its time in {scope}. Caches can lift \
         a dot over the slope."
    );
    let about_kernels = format!(
        "Together they reach {} of the roofline. The most time lost against it comes first.",
        whole_percent(profile.total.roofline_share)
    );
    let about_layers = "Each layer's share of both, with its batch norm and activation. A longer \
                        bar of time marks slow arithmetic.";
    let kernels = profile.kernels.iter().map(|row| {
        let [_, cells @ ..] = profile.cells(row);
        [name(row)].into_iter().chain(cells.map(|cell| html! { (cell) }))
    });
    let layers = by_layer(&record.kernels, profile.device, None);
    html! {
        div.two {
            (card("Roofline", &about_dots, roofline(&profile)))
            (card("FLOPs beside time", about_layers, layer_table(&layers, &profile.total)))
        }
        (card("Kernels", &about_kernels, html! {
            div #kernels { (table(["kernel"].iter().chain(&HEADING), kernels)) }
        }))
    }
}

fn name(row: &Measured) -> Markup {
    html! { span class={ "key c" (row.family as usize) } { (printable(&row.name)) } }
}

fn roofline(Profile { device, launches, total, .. }: &Profile) -> Markup {
    let &Device { gflops_per_s: peak, gb_per_s: bandwidth } = device;
    // Launches too short to matter would only stretch the axes.
    let matters = |row: &&Measured| row.seconds > 1e-3 * total.seconds;
    let mut rows: Vec<_> =
        launches.iter().filter(matters).filter(|row| row.flops > 0.0 && row.bytes > 0.0).collect();
    rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let point = |row: &Measured| (row.flops / row.bytes, row.gflops_per_s);
    let ridge = peak / bandwidth;
    let chart = Chart {
        x: Axis::logarithmic(rows.iter().map(|row| point(row).0).chain([ridge / 2.0, 2.0 * ridge])),
        y: Axis::logarithmic(rows.iter().map(|row| point(row).1).chain([peak / 4.0, peak])),
    };
    let ([left, right], [bottom, _]) = (chart.x.ends(), chart.y.ends());
    let foot = left.max(bottom / bandwidth);
    let on_slope = (foot * ridge.powi(2)).cbrt();
    let marks = html! {
        (chart.line([(foot, foot * bandwidth), (ridge, peak), (right, peak)], "roof"))
        @for row in &rows {
            @let radius = 2.5 + 10.0 * (row.seconds / rows[0].seconds).sqrt();
            @let tip = format!(
                "{}\n{} of the time, {} GFLOP/s, {} of the roofline",
                printable(&row.name),
                percent(row.seconds / total.seconds),
                figures(row.gflops_per_s),
                whole_percent(row.roofline_share),
            );
            (chart.dot(point(row), radius as u8, row.family as usize, &tip))
        }
        (chart.caption((right, peak), &format!("{} GFLOP/s", figures(peak))))
        (chart.caption((on_slope, on_slope * bandwidth), &format!("{} GB/s", figures(bandwidth))))
    };
    let shown = Family::SHOWN.into_iter().filter(|&it| rows.iter().any(|row| row.family == it));
    html! {
        (legend(shown.map(|family| (family as usize, family.name()))))
        (chart.draw("roofline", ["FLOPs a byte", "GFLOP/s"], marks))
    }
}

fn layer_table(layers: &[Measured], total: &Measured) -> Markup {
    let shares =
        |row: &Measured| [ratio(row.flops, total.flops), ratio(row.seconds, total.seconds)];
    let longest = layers.iter().flat_map(shares).fold(0.0, f64::max);
    let rows = layers.iter().map(|row| {
        let bars = shares(row).map(|it| bar(&percent(it), (it, longest), row.family as usize));
        [html! { (printable(&row.name)) }].into_iter().chain(bars)
    });
    html! { div #layers.bars { (table(["layer", "FLOPs", "time"], rows)) } }
}
