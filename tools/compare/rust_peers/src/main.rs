//! Times a training step of `mobilenet_mini` in burn or candle, and prints a line of JSON.
//!
//! Usage: `rust_peers burn|candle SECONDS`. A step is what `mobigrad bench step` times: forward,
//! cross-entropy, backward and SGD, on a batch that is in memory.

mod with_burn;
mod with_candle;

use std::time::Instant;

const BATCH: usize = 64;
const SIDE: usize = 28;
const CLASSES: usize = 10;
const STEM: usize = 32;
const LEARNING_RATE: f64 = 0.01;
/// Each separable block's channels in and out, and whether a max-pool follows it.
const BLOCKS: [(usize, usize, bool); 5] =
    [(STEM, 64, true), (64, 128, false), (128, 128, true), (128, 256, false), (256, 256, false)];
const FEATURES: usize = BLOCKS[BLOCKS.len() - 1].1;

/// Runs one step, and gives its loss.
type Step = Box<dyn FnMut() -> f32>;

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let labels: Vec<u32> = (0..BATCH).map(|image| (image % CLASSES) as u32).collect();
    let mut step = match arguments[1].as_str() {
        "burn" => with_burn::step(&labels),
        "candle" => with_candle::step(&labels).expect("the model is valid"),
        other => panic!("no such peer: {other}"),
    };
    let budget: f64 = arguments[2].parse().expect("a number of seconds");
    let (first_loss, mut last_loss, mut times) = (step(), f32::NAN, Vec::new());
    while times.len() < 3 || times.iter().sum::<f64>() < budget {
        let start = Instant::now();
        last_loss = step();
        times.push(start.elapsed().as_secs_f64());
    }
    assert!(last_loss < first_loss, "the loss went from {first_loss} to {last_loss}");
    times.sort_by(f64::total_cmp);
    println!(r#"{{"images_per_s": {}}}"#, BATCH as f64 / times[times.len() / 2]);
}
