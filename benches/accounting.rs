//! Holds the cost model and the ledger against measured steps of every built-in model at two sizes.
//! It prints a Markdown table, and fails if a figure is past its limit.
//!
//! ```sh
//! cargo bench --bench accounting             # five rounds
//! cargo bench --bench accounting -- 2        # two
//! ```
//!
//! Each measurement has a process of its own, for its peak memory, and probes the machine right
//! after its steps. A row is the round with the median error, so a drifting machine moves it
//! little.

use std::hint::black_box;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use mobigrad::bench::{Step, peak_rss_mb};
use mobigrad::cost::Load;
use mobigrad::kernels::Machine;
use mobigrad::model::Architecture;
use mobigrad::report::Estimate;
use mobigrad::{Ledger, Runtime};
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const BATCH: usize = 32;
/// For the errors of the time and the memory, the time that the ledger misses, and its cost.
const LIMITS: [f64; 4] = [0.25, 0.15, 0.05, 0.01];

#[derive(Serialize, Deserialize)]
struct Sample {
    /// Predicted and measured.
    seconds: [f64; 2],
    megabytes: [f64; 2],
    /// Shares of the steps' wall time.
    ledger_sum: f64,
    ledger_cost: f64,
    /// The predicted seconds of each field of the load.
    parts: [f64; 4],
    device: [f64; 2],
}

fn error([predicted, measured]: [f64; 2]) -> f64 {
    predicted / measured - 1.0
}

fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}

fn measure(model: &str, size: usize) -> Result<Sample> {
    let architecture = Architecture::open(model)?.with_size(size);
    let input = architecture.preprocessing().batch_shape(BATCH);
    let (network, runtime) = (architecture.build()?, Runtime::new(0));
    runtime.initialize(&network)?;
    let mut step = Step::training(&runtime, &network, input)?;
    step.run()?;
    let (mut total, mut steps, start) = (runtime.take_ledger(), Vec::new(), Instant::now());
    while steps.len() < 2 || start.elapsed() < Duration::from_millis(250) {
        let before = Instant::now();
        step.run()?;
        let (seconds, ledger) = (before.elapsed().as_secs_f64(), runtime.take_ledger());
        steps.push([
            seconds,
            ledger.seconds() / seconds,
            bookkeeping(ledger, &mut total) / seconds,
        ]);
    }
    let [seconds, ledger_sum, ledger_cost] =
        [0, 1, 2].map(|figure| median(steps.clone(), |step| step[figure])[figure]);
    let megabytes = peak_rss_mb();

    let device = Machine::measure(Duration::from_millis(30))?.device();
    let estimate = Estimate::new(&network, input, device)?;
    let (Load { matrix_flops, vector_flops, weight_bytes, bytes }, none) =
        (estimate.load, Load::default());
    let parts = [
        Load { matrix_flops, ..none },
        Load { vector_flops, ..none },
        Load { weight_bytes, ..none },
        Load { bytes, ..none },
    ];
    Ok(Sample {
        seconds: [estimate.predicted_step_seconds, seconds],
        megabytes: [estimate.predicted_peak_mb, megabytes],
        ledger_sum,
        ledger_cost,
        parts: parts.map(|part| device.predicted_seconds(part)),
        device: [device.gflops_per_s, device.gb_per_s],
    })
}

/// The time to keep a step's ledger as the trainer does. The ledger cannot be switched off, so its
/// work is done again: two readings of the clock and an entry for each launch, and a merge.
fn bookkeeping(ledger: Ledger, total: &mut Ledger) -> f64 {
    let (start, mut entered) = (Instant::now(), Ledger::default());
    for _ in ledger.launches().iter().flat_map(|launch| 0..launch.calls) {
        black_box(Instant::now().elapsed());
    }
    entered.merge(&ledger);
    total.merge(&entered);
    drop(ledger);
    start.elapsed().as_secs_f64()
}

/// What the three fitted factors of `src/cost/prediction.rs` should be multiplied by for the least
/// squared relative error, by coordinate descent.
fn fit(samples: &[Sample]) -> [f64; 3] {
    let rows: Vec<_> = samples.iter().map(|it| it.parts.map(|part| part / it.seconds[1])).collect();
    let mut scales = [1.0; 4];
    for part in (0..3).cycle().take(30_000) {
        let (mut slope, mut curvature) = (0.0, 0.0);
        for row in &rows {
            let ratio: f64 = row.iter().zip(scales).map(|(share, scale)| share * scale).sum();
            slope += row[part] * (1.0 - ratio);
            curvature += row[part] * row[part];
        }
        scales[part] = (scales[part] + slope / curvature).max(0.0);
    }
    [scales[0], scales[1], scales[2]]
}

fn compare(rounds: usize) -> Result<ExitCode> {
    let cases = Architecture::built_in().flat_map(|model| {
        let own = model.preprocessing().size[0];
        [own, if own < 128 { 64 } else { 128 }].map(|size| (model.name().to_owned(), size))
    });
    let mut cases: Vec<_> = cases.map(|(model, size)| (model, size, Vec::new())).collect();
    for round in 1..=rounds.max(1) {
        eprintln!("round {round}");
        for (model, size, samples) in &mut cases {
            let mut child = Command::new(std::env::current_exe()?);
            let child = child.args([model, &size.to_string()]).stderr(std::io::stderr());
            samples.push(serde_json::from_slice::<Sample>(&child.output()?.stdout)?);
        }
    }

    println!(
        "| Model | Size | GFLOP/s, GB/s | Step, ms | Predicted | Peak, MB | Predicted | Ledger's sum \
         | Ledger's cost |\n|{}",
        " --- |".repeat(9)
    );
    let (mut chosen, mut misses) = (Vec::new(), 0);
    for (model, size, samples) in cases {
        let sample = median(samples, |sample| error(sample.seconds));
        let Sample { seconds, megabytes, ledger_sum, ledger_cost, device, .. } = sample;
        let errors = [error(seconds), error(megabytes), 1.0 - ledger_sum, ledger_cost];
        misses += errors.iter().zip(LIMITS).filter(|(error, limit)| error.abs() > *limit).count();
        let [time, memory, missing, cost] = errors.map(|share| 100.0 * share);
        println!(
            "| `{model}` | {size} | {:.0}, {:.0} | {:.1} | {time:+.0}% | {:.0} | {memory:+.0}% \
             | {:.1}% | {cost:.2}% |",
            device[0],
            device[1],
            1e3 * seconds[1],
            megabytes[1],
            100.0 - missing,
        );
        chosen.push(sample);
    }
    let [matrix, vector, weights] = fit(&chosen);
    println!("\nBest fit: MATRIX x {matrix:.2}, VECTOR x {vector:.2}, WEIGHTS x {weights:.2}.");
    println!("{misses} figures are past their limits.");
    Ok(if misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    match &arguments[..] {
        [] => compare(5),
        [rounds] => compare(rounds.parse()?),
        [model, size] => {
            println!("{}", serde_json::to_string(&measure(model, size.parse()?)?)?);
            Ok(ExitCode::SUCCESS)
        }
        _ => Err("give a number of rounds, or a model and a size".into()),
    }
}
