//! Shows which pixels a pretrained model's answer depends on, from the gradient of its input.
//!
//! `cargo run --example saliency -- photo.jpg`

use std::path::PathBuf;

use clap::Parser;
use image::{Rgb, RgbImage};
use mobigrad::data::Picture;
use mobigrad::model::Classifier;
use mobigrad::ndarray::{Array1, Axis};
use mobigrad::{Error, Mode, Result, Runtime};

/// Saves a photo beside the pixels that decide its class.
#[derive(Parser)]
struct Arguments {
    /// The photo.
    image: PathBuf,
    /// A hub name, or a saved model.
    #[arg(long, default_value = "timm/mobilenetv2_100.ra_in1k")]
    model: PathBuf,
    /// The picture to write.
    #[arg(long, default_value = "saliency.png")]
    out: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { image, model, out } = Arguments::parse();
    let (picture, classifier) = (Picture::open(image)?, Classifier::open(model)?);
    let (model, description) = (classifier.model(), classifier.description());
    let picture = picture.fitted(&description.preprocessing)?;
    let input = classifier.normalize(picture.view().insert_axis(Axis(0)))?;

    // An `Explain` tape computes what inference does, and records it. Freezing the model spares the
    // gradients of its parameters.
    model.freeze();
    let tape = Runtime::new(0).tape(Mode::Explain);
    let pixels = tape.variable(input)?;
    let logits = model.forward(pixels.clone())?;
    let scores = logits.tensor()?;
    let ranked = scores.as_slice().iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1));
    let best = ranked.expect("a model has classes").0;
    let only_best = Array1::from_shape_fn(scores.len(), |class| f32::from(class == best));
    let gradients = (logits * tape.input(only_best))?.sum()?.backward()?;
    let gradient = gradients.of(&pixels).expect("the logits depend on the pixels").view();

    let strength = gradient.abs().sum_axis(Axis(3));
    let full = (4.0 * strength.mean().unwrap_or(0.0)).max(f32::MIN_POSITIVE);
    let (rows, columns, channels) = picture.view().dim();
    let both = RgbImage::from_fn(2 * columns as u32, rows as u32, |x, y| {
        let (row, column) = (y as usize, x as usize % columns);
        Rgb([0, 1, 2].map(|colour| {
            if (x as usize) < columns {
                picture.view()[[row, column, colour % channels]]
            } else {
                // From black through red and yellow to white.
                (255.0 * (3.0 * strength[[0, row, column]] / full - colour as f32)) as u8
            }
        }))
    });
    both.save(&out).map_err(|cause| Error::file(&out, cause))?;
    println!("{}: saved as {}", description.classes[best], out.display());
    Ok(())
}
