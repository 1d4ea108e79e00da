//! Model files, weights, saved models, the hub and export. `tools/parity/run` compares them with timm.

mod architecture;
mod backbones;
mod classifier;
mod errors;
mod export;
#[cfg(feature = "hub")]
mod hub;
mod int8;
mod tflite;
mod weights;

use mobigrad::model::{Architecture, Description, Network};
use mobigrad::nn::Module;
use mobigrad::{Result, Runtime};

/// One stage of each kind, a line each from line 7 on.
const SMALL: &str = r#"version = 1
classes = 3
activation = "hard_swish"
input = { channels = 2, size = [12, 10], mean = [0.25, 0.5], std = 0.5 }
stem = { channels = 6 }
stages = [
    { block = "separable", channels = 7 },
    { block = "inverted", channels = 7, expand = 2, squeeze_excite = 0.25 },
    { block = "max_pool", kernel = 2 },
    { block = "fused", channels = 5, expand = 1.5, stride = 2 },
    { block = "universal", channels = 5, repeat = 2, expand = 2, start_kernel = 3, kernel = [5, 0] },
    { block = "avg_pool", kernel = 3, stride = 1 },
    { block = "conv", channels = 9, kernel = 1 },
]
head = { channels = 11, after_pool = true }
"#;

fn small(classes: usize, seed: u64) -> Result<(Network, Description)> {
    let architecture = Architecture::parse("small", SMALL)?.with_classes(classes);
    let network = architecture.build()?;
    Runtime::new(seed).initialize(&network)?;
    let names = (0..classes).map(|class| format!("=\"class\"\n{class} é")).collect();
    Ok((network, Description::new(&architecture, names)))
}

fn values(module: &impl Module) -> Vec<Vec<f32>> {
    let parameters = module.parameters();
    parameters.iter().map(|parameter| parameter.value().unwrap().as_slice().to_vec()).collect()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
