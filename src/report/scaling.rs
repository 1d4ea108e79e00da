//! A training step on more cores than this machine has.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::profile::{launch_name, ratio};
use super::text::{figures, percent, short_duration, table, write_paragraphs};
use crate::Runtime;
use crate::bench::Step;
use crate::error::{Result, ensure};
use crate::kernels::rehearsal::{Rehearsal, Stopwatch, launch_seconds};
use crate::nn::Layer;
use crate::tape::Entry;

const MOST_CORES: usize = 1024;
const FEWEST_STEPS: usize = 7;
const ROWS_SHOWN: usize = 10;

/// A prediction of a step on some number of cores. Each task and each serial gap is timed alone, and
/// the tasks are scheduled as a real step schedules them. It leaves out that cores share their memory,
/// caches and power. It displays as text, and serialises as `mobigrad profile --cores N --json` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scaling {
    /// The cores that it is for.
    pub cores: usize,
    /// The measured time of a step on one core.
    pub one_core_seconds: f64,
    /// The predicted time on all of them.
    pub scheduled_seconds: f64,
    /// The first over the second.
    pub scheduled_speedup: f64,
    /// The measured cost of starting and gathering the threads, which each launch pays.
    pub launch_seconds: f64,
    /// The time between the launches, which one core spends alone.
    pub between_launches_seconds: f64,
    /// The memory bandwidth behind the bound.
    pub gb_per_s: f64,
    /// The speedup if no launch can move its bytes faster than that.
    pub memory_bound_speedup: f64,
    /// The launches, with those that lose the most against perfect scaling first.
    pub worst_launches: Vec<ScaledLaunch>,
}

/// A row of a [`Scaling`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScaledLaunch {
    /// The kernel and its layer.
    pub name: String,
    /// Its measured time on one core.
    pub one_core_seconds: f64,
    /// Its predicted time on all of them.
    pub scheduled_seconds: f64,
    /// What that is above an even share of the first.
    pub lost_seconds: f64,
}

impl Scaling {
    /// Times training [`Step`]s of an initialised model on the NHWC shape `input`, for about `budget`
    /// and at least fourteen steps. The cost of a launch is measured on the current rayon pool. It
    /// takes the runtime's ledger. The model keeps its weights.
    pub fn predict(
        runtime: &Runtime,
        model: &dyn Layer,
        input: [usize; 4],
        (cores, gb_per_s): (usize, f64),
        budget: Duration,
    ) -> Result<Self> {
        ensure!(
            (1..=MOST_CORES).contains(&cores),
            "there are {cores} cores, and must be from 1 to {MOST_CORES}"
        );
        ensure!(
            gb_per_s > 0.0 && gb_per_s.is_finite(),
            "the bandwidth is {gb_per_s} GB/s, and must be above 0"
        );
        let launch_seconds = launch_seconds();
        let [alone, together] = Step::borrowing(runtime, model, input, |step| {
            let (start, mut steps) = (Instant::now(), [Vec::new(), Vec::new()]);
            let mut rehearsals = [1, cores].map(|cores| Rehearsal::new(cores, launch_seconds));
            // The two take turns, so that a drift in the machine's speed reaches both.
            while steps[0].len() < FEWEST_STEPS || start.elapsed() < budget {
                for (steps, rehearsal) in steps.iter_mut().zip(&mut rehearsals) {
                    steps.push(rehearsal.run(|| timed(runtime, step))?);
                }
            }
            Ok(steps.map(median))
        })?;
        let pairs = || alone.0.iter().zip(&together.0);
        let rows = pairs().map(|(one, all)| ScaledLaunch {
            name: launch_name(one),
            one_core_seconds: one.seconds,
            scheduled_seconds: all.seconds,
            lost_seconds: all.seconds - one.seconds / cores as f64,
        });
        let mut worst_launches: Vec<_> = rows.collect();
        worst_launches.sort_by(|a, b| b.lost_seconds.total_cmp(&a.lost_seconds));
        let total =
            |(entries, between): &Timed| entries.iter().map(|it| it.seconds).sum::<f64>() + between;
        let bounded = together.0.iter().map(|it| it.seconds.max(it.bytes as f64 / gb_per_s / 1e9));
        let (one_core_seconds, scheduled_seconds) = (total(&alone), total(&together));
        Ok(Self {
            cores,
            one_core_seconds,
            scheduled_seconds,
            scheduled_speedup: ratio(one_core_seconds, scheduled_seconds),
            launch_seconds,
            between_launches_seconds: together.1,
            gb_per_s,
            memory_bound_speedup: ratio(one_core_seconds, bounded.sum::<f64>() + together.1),
            worst_launches,
        })
    }
}

/// A step's launches, and the seconds between them.
type Timed = (Vec<Entry>, f64);

fn timed(runtime: &Runtime, step: &mut Step) -> Result<Timed> {
    runtime.take_ledger();
    let watch = Stopwatch::start();
    step.run()?;
    let (seconds, ledger) = (watch.seconds(), runtime.take_ledger());
    Ok((ledger.entries(), seconds - ledger.seconds()))
}

/// That of each figure by itself.
fn median(steps: Vec<Timed>) -> Timed {
    let middle = |figure: &dyn Fn(&Timed) -> Option<f64>| {
        let mut figures: Vec<f64> = steps.iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    let entries = steps[0].0.iter().enumerate().map(|(place, entry)| Entry {
        seconds: middle(&|step| Some(step.0.get(place)?.seconds)),
        ..entry.clone()
    });
    (entries.collect(), middle(&|step| Some(step.1)))
}

impl fmt::Display for Scaling {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let summary = format!(
            "A step takes {} on one core. The prediction for {} is {}, or {} times as fast.\n\
             With {} GB/s of memory bandwidth it is at most {} times as fast.\n\
             Of the predicted time, {} is between the launches. Each launch costs {} µs more.",
            short_duration(self.one_core_seconds),
            self.cores,
            short_duration(self.scheduled_seconds),
            figures(self.scheduled_speedup),
            figures(self.gb_per_s),
            figures(self.memory_bound_speedup),
            percent(ratio(self.between_launches_seconds, self.scheduled_seconds)),
            figures(1e6 * self.launch_seconds),
        );
        let note = "This is a prediction, from tasks that were timed one at a time. Real cores share their \
                    caches\nand their power, and gain less.";
        let rows = self.worst_launches.iter().take(ROWS_SHOWN).map(|row| {
            let [one, all, lost] = [row.one_core_seconds, row.scheduled_seconds, row.lost_seconds];
            [row.name.clone(), figures(1e3 * one), figures(ratio(one, all)), figures(1e3 * lost)]
        });
        let heading = ["launches that scale worst", "ms alone", "speedup", "lost ms"];
        write_paragraphs(to, &[summary, note.into(), table(heading, 1, rows)])
    }
}
