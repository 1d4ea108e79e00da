//! Trains a network of hand-written blocks on the bundled Fashion-MNIST, and exports it.

mod blocks;

use mobigrad::data::{Loading, Source};
use mobigrad::model::{Description, export_onnx};
use mobigrad::report::Reporter;
use mobigrad::train::{Settings, Trainer};

fn main() -> mobigrad::Result<()> {
    let source = Source::fashion_mnist()?;
    let preprocessing = source.preprocessing().expect("its images are all of one size");
    let classes = source.classes().to_vec();
    let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(()))?;

    let model = blocks::network(1, classes.len());
    let settings = Settings { epochs: 3, ..Settings::from_scratch(&data.train) };
    let mut reporter = Reporter::new(false);
    Trainer::new(&model, settings)
        .fit(&data.train, &data.validation, |event| reporter.show(event))?;

    let description = Description::hand_written(classes, preprocessing);
    export_onnx(&model, &description, "custom_blocks.onnx")?;
    println!("\nThe exported model is in custom_blocks.onnx");
    Ok(())
}
