use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::family::{kernel_name, layer_name, shown_family};
use super::text::{
    amount, figures, percent, short_duration, table, whole_percent, write_paragraphs,
};
use crate::bench::Step;
use crate::cost::{Cost, Device};
use crate::error::Result;
use crate::graph::Family;
use crate::nn::Layer;
use crate::tape::Entry;
use crate::{Ledger, Runtime};

/// Where measured time went, and how far each part was from a device's roofline. It displays as
/// tables, with colour in the form `{:#}`, and serialises as `mobigrad profile --json` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The limits that it is held against.
    pub device: Device,
    /// The steps that were timed, if [`Self::measure`] made it. All figures are then for one step.
    pub steps: Option<usize>,
    /// The mean wall time of those steps.
    pub step_seconds: Option<f64>,
    /// All launches together.
    pub total: Measured,
    /// Each kernel over all layers, with the worst loss first.
    pub kernels: Vec<Measured>,
    /// Each layer over all passes, with the worst loss first.
    pub layers: Vec<Measured>,
    /// Each kernel at each layer, in the order of their first calls.
    pub launches: Vec<Measured>,
}

/// The limit that would take longer, of a device's two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    /// The FMA peak.
    Compute,
    /// The memory bandwidth.
    Memory,
}

/// Some kernel launches, as a row of a [`Profile`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measured {
    /// A kernel, a layer, or both.
    pub name: String,
    /// Measured time.
    pub seconds: f64,
    /// FLOPs by the cost model.
    pub flops: f64,
    /// Bytes by the cost model.
    pub bytes: f64,
    /// The FLOPs over the time, in billions.
    pub gflops_per_s: f64,
    /// The bytes over the time, in billions.
    pub gb_per_s: f64,
    /// The limit behind most of the roofline time.
    pub bound: Bound,
    /// The time if each launch ran at the limit that bounds it.
    pub roofline_seconds: f64,
    /// That over the measured time. It passes 1 where caches serve the bytes.
    pub roofline_share: f64,
    /// The measured time less the roofline time.
    pub lost_seconds: f64,
    #[serde(skip)]
    pub(super) family: Family,
}

impl Profile {
    /// The profile of all that `ledger` holds, such as a loop of your own.
    pub fn new(ledger: &Ledger, device: Device) -> Self {
        Self::of(&ledger.entries(), device, None)
    }

    /// Times training [`Step`]s of an initialised model on the NHWC shape `input`, for about
    /// `budget` and at least seven steps. It takes the runtime's ledger. The model keeps its
    /// weights.
    pub fn measure(
        runtime: &Runtime,
        model: &dyn Layer,
        input: [usize; 4],
        device: Device,
        budget: Duration,
    ) -> Result<Self> {
        let timing =
            Step::borrowing(runtime, model, input, |step| step.measure(Instant::now(), budget))?;
        let profile = Self::of(&timing.ledger.entries(), device, Some(timing.steps));
        Ok(Self { step_seconds: Some(timing.seconds / timing.steps as f64), ..profile })
    }

    pub(super) fn of(entries: &[Entry], device: Device, steps: Option<usize>) -> Self {
        let sum = |name, entries: &[&Entry]| Measured::sum(name, entries, device, steps);
        let worst_first = |mut rows: Vec<Measured>| {
            rows.sort_by(|a, b| b.lost_seconds.total_cmp(&a.lost_seconds));
            rows
        };
        let kernels = grouped(entries, kernel_name).into_iter();
        let kernels = kernels.map(|group| sum(kernel_name(group[0]), &group)).collect();
        let launches = entries.iter().map(|entry| sum(launch_name(entry), &[entry]));
        Self {
            device,
            steps,
            step_seconds: None,
            total: sum("all".to_owned(), &Vec::from_iter(entries)),
            kernels: worst_first(kernels),
            layers: worst_first(by_layer(entries, device, steps)),
            launches: launches.collect(),
        }
    }

    /// The cells of a table's row, under [`HEADING`].
    pub(super) fn cells(&self, row: &Measured) -> [String; 8] {
        let rate = |rate: f64| if rate > 0.0 { figures(rate) } else { "-".to_owned() };
        [
            row.name.clone(),
            figures(1e3 * row.seconds),
            percent(ratio(row.seconds, self.total.seconds)),
            rate(row.gflops_per_s),
            rate(row.gb_per_s),
            if row.bound == Bound::Compute { "compute" } else { "memory" }.to_owned(),
            if row.bytes > 0.0 { whole_percent(row.roofline_share) } else { "fused".to_owned() },
            rate(1e3 * row.lost_seconds),
        ]
    }

    fn table<'a>(&self, title: &str, rows: impl IntoIterator<Item = &'a Measured>) -> String {
        table([title].iter().chain(&HEADING), 1, rows.into_iter().map(|row| self.cells(row)))
    }
}

pub(super) const HEADING: [&str; 7] =
    ["ms", "share", "GFLOP/s", "GB/s", "bound", "of roof", "lost ms"];

pub(super) fn launch_name(entry: &Entry) -> String {
    let place = if entry.layer.is_empty() { "" } else { " in " };
    format!("{}{place}{}", kernel_name(entry), entry.layer)
}

/// Each layer over all passes, in the model's order.
pub(super) fn by_layer(entries: &[Entry], device: Device, steps: Option<usize>) -> Vec<Measured> {
    let layers = grouped(entries, |entry| (&entry.layer, &entry.shape)).into_iter();
    let name = |first: &Entry| match (first.members.first(), first.families.first()) {
        (Some((op, _)), Some(&family)) => layer_name(&first.layer, op, family),
        _ => first.layer.clone(),
    };
    layers.map(|group| Measured::sum(name(group[0]), &group, device, steps)).collect()
}

fn grouped<'a, Key: Eq + Hash>(
    entries: &'a [Entry],
    key: impl Fn(&'a Entry) -> Key,
) -> Vec<Vec<&'a Entry>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<_>>::new());
    for entry in entries {
        let place = *places.entry(key(entry)).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(entry);
    }
    groups
}

/// Zero where there is no whole, as with the times of a shape-only run.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Measured {
    fn sum(name: String, entries: &[&Entry], device: Device, steps: Option<usize>) -> Self {
        let mean = |figure: &dyn Fn(&Entry) -> f64| {
            entries.iter().fold(0.0, |sum, entry| sum + figure(entry)) / steps.unwrap_or(1) as f64
        };
        let cost = |entry: &Entry| Cost { flops: entry.flops, bytes: entry.bytes };
        let seconds = mean(&|entry| entry.seconds);
        let (flops, bytes) = (mean(&|entry| entry.flops as f64), mean(&|entry| entry.bytes as f64));
        let roofline_seconds = mean(&|entry| device.roofline_seconds(cost(entry)));
        let computing = mean(&|entry| {
            let seconds = device.compute_seconds(cost(entry));
            if seconds > device.memory_seconds(cost(entry)) { seconds } else { 0.0 }
        });
        // A launch that moves nothing only enters work that another kernel does as it loads.
        let working = if bytes > 0.0 { seconds } else { 0.0 };
        Self {
            name,
            seconds,
            flops,
            bytes,
            gflops_per_s: ratio(flops, working) / 1e9,
            gb_per_s: ratio(bytes, working) / 1e9,
            bound: if computing > roofline_seconds / 2.0 { Bound::Compute } else { Bound::Memory },
            roofline_seconds,
            roofline_share: ratio(roofline_seconds, working),
            lost_seconds: seconds - roofline_seconds,
            family: entries.first().map_or(Family::Other, |entry| shown_family(entry)),
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let Self { device: Device { gflops_per_s, gb_per_s }, total, .. } = self;
        let time = match self.steps.zip(self.step_seconds) {
            Some((steps, seconds)) => format!(
                "A step takes {} (the mean of {steps}), of which the kernels take {}",
                short_duration(seconds),
                percent(total.seconds / seconds)
            ),
            None => format!("The kernels took {}", short_duration(total.seconds)),
        };
        let summary = format!(
            "{time}.\n\
             They do {} and move {}, and would take {} at the roofline.\n\
             The limits are {} GFLOP/s and {} GB/s, so memory bounds work of under {} FLOPs \
             a byte.",
            amount(total.flops, "FLOP"),
            amount(total.bytes, "B"),
            short_duration(total.roofline_seconds),
            figures(*gflops_per_s),
            figures(*gb_per_s),
            figures(gflops_per_s / gb_per_s),
        );
        let note = "\"of roof\" is the roofline's time over the measured time. It passes 100% where the \
                    data is in a\ncache, which is faster than the memory that the roofline assumes. \
                    \"lost\" is the time above the\nroofline's, and the worst comes first.";
        let kernels = self.table("kernel", self.kernels.iter().chain([total]));
        write_paragraphs(to, &[summary, note.into(), kernels, self.table("layer", &self.layers)])
    }
}
