//! Trains a small MobileNet on Fashion-MNIST, and shows where the FLOPs and the time went.

use std::path::PathBuf;

use clap::Parser;
use mobigrad::data::{Dataset, Loading, Source};
use mobigrad::model::save_weights;
use mobigrad::nn::{
    Activation, BatchNorm, Conv2d, DepthwiseSeparable, GlobalAvgPool, Linear, MaxPool2d, Padding,
    Sequential,
};
use mobigrad::report::{Reporter, op_table};
use mobigrad::train::{Settings, Trainer};
use mobigrad::{Precision, Ranks};

const WEIGHTS: &str = "mobilenet_mini.safetensors";
const JSON_KEYS: [&str; 7] =
    ["epoch", "train_loss", "val_accuracy", "flops", "seconds", "images_per_s", "gflops_per_s"];

/// Trains a small MobileNet on Fashion-MNIST, and saves it as mobilenet_mini.safetensors.
#[derive(Parser)]
struct Arguments {
    /// Passes over the training images
    #[arg(long, default_value_t = 5)]
    epochs: usize,
    /// Worker threads [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Seeds the weights and the order of the images
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// A folder of idx files, such as all of Fashion-MNIST [default: the bundled 6,000 images]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Print one line of JSON for each epoch
    #[arg(long)]
    json: bool,
}

fn mobilenet_mini(classes: usize) -> Sequential {
    let pool = MaxPool2d::new(3).stride(2).padding(Padding::Centered);
    Sequential::new()
        .then(Conv2d::new(1, 32, 3))
        .then(BatchNorm::new(32))
        .then(Activation::Relu6)
        .then(DepthwiseSeparable::new(32, 64))
        .then(pool)
        .then(DepthwiseSeparable::new(64, 128))
        .then(DepthwiseSeparable::new(128, 128))
        .then(pool)
        .then(DepthwiseSeparable::new(128, 256))
        .then(DepthwiseSeparable::new(256, 256))
        .then(GlobalAvgPool)
        .then(Linear::new(256, classes))
}

fn train(arguments: &Arguments) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let source = arguments.data.as_ref().map_or_else(Source::fashion_mnist, Source::open)?;
    let preprocessing = source.preprocessing().ok_or("--data must be a folder of idx files")?;
    let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(()))?;

    let model = mobilenet_mini(data.train.classes().len());
    // The defaults are AdamW with a warm-up and a cosine decay, in batches of 64.
    let settings = Settings {
        epochs: arguments.epochs,
        seed: arguments.seed,
        precision: Precision::auto(),
        ..Settings::default()
    };
    let mut reporter = Reporter::new(arguments.json).keys(&JSON_KEYS);
    let trainer = Trainer::new(&model, settings);
    let outcome = trainer.fit(&data.train, &data.validation, |event| reporter.show(event))?;
    // Under `mpirun`, the rest is for one rank.
    if !Ranks::current()?.is_first() {
        return Ok(());
    }

    save_weights(&model, WEIGHTS)?;
    if !arguments.json {
        println!("\n{}\n\nThe weights are in {WEIGHTS}", op_table(&outcome.ledger));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let arguments = Arguments::parse();
    let threads = arguments.threads.or(Ranks::current()?.threads());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build()?;
    pool.install(|| train(&arguments))
}
