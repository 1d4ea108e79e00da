//! Times one case of `tools/compare/compare.py breadth` through the public API, and prints a line of JSON.
//!
//! Its argument is the case as JSON, such as
//! `{"op": "conv 24 3 1", "shape": [2, 9, 11, 20], "training": true, "seconds": 1}`.
//! `tools/compare/peers/torch_breadth.py` answers the same cases.

mod arrays;
mod layers;
mod models;
mod recorded;
mod updates;

use std::time::Instant;

use mobigrad::{Result, Tensor};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    /// A name, and then its settings.
    op: String,
    shape: Vec<usize>,
    /// Whether the backward pass is timed too.
    training: bool,
    seconds: f64,
}

impl Case {
    fn name(&self) -> &str {
        self.op.split(' ').next().unwrap_or_default()
    }

    fn settings(&self) -> Vec<usize> {
        self.op.split(' ').filter_map(|word| word.parse().ok()).collect()
    }
}

/// A case that is ready to run.
struct Work {
    /// Runs it once, and gives the seconds that count.
    run: Box<dyn FnMut() -> Result<f64>>,
    /// The numbers of outputs and of parameters, which show that the peer does the same work.
    sizes: [usize; 2],
}

impl Work {
    fn new(sizes: [usize; 2], mut work: impl FnMut() -> Result<()> + 'static) -> Self {
        Self { run: Box::new(move || timed(&mut work)), sizes }
    }
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Scrambled numbers from 0 to 1, less `offset`, in memory that is laid out as the peer's is:
/// aligned and on huge pages.
fn noise(shape: &[usize], offset: f32) -> Result<Tensor> {
    let mut array = mobigrad::kernels::zeros([1, 1, 1, shape.iter().product()])?;
    for (value, index) in array.as_slice_mut().expect("it is new").iter_mut().zip(1u32..) {
        let bits = index.wrapping_mul(0x9e37_79b9);
        *value = ((bits ^ (bits >> 15)).wrapping_mul(bits) >> 8) as f32 / 16_777_216.0 - offset;
    }
    Ok(array.into_shape_with_order(shape).expect("sized for it").into())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let case: Case = serde_json::from_str(&std::env::args().nth(1).ok_or("give a case as JSON")?)?;
    let Work { mut run, sizes } = match case.name() {
        "sgd" | "nesterov" | "adamw" | "clip_norm" | "initialize" => updates::work(&case),
        "save" | "load" | "export" | "classify" => models::work(&case),
        name if name.starts_with("array_") || name.starts_with("nchw_") => arrays::work(&case),
        _ => recorded::work(&case),
    }?;
    run()?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < 3 || start.elapsed().as_secs_f64() < case.seconds {
        times.push(run()?);
    }
    times.sort_by(f64::total_cmp);
    let (seconds, mb) = (times[times.len() / 2], mobigrad::bench::peak_rss_mb());
    println!("{}", serde_json::json!({ "seconds": seconds, "mb": mb, "sizes": sizes }));
    Ok(())
}
