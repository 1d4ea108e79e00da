//! Fine-tunes a pretrained MobileNet on a folder of photos, then loads the saved model and uses it.
//!
//! `mobigrad::train::Job` does the same in one call. These are its parts, and each takes a model or
//! a data set of your own as well.

use std::path::PathBuf;

use clap::Parser;
use mobigrad::data::{Loading, Source};
use mobigrad::model::{Architecture, Classifier, Description};
use mobigrad::report::{PredictionFormat, Reporter};
use mobigrad::train::{Event, Existing, RunFolder, Settings, Trainer};
use mobigrad::{Ranks, Runtime};

/// Fine-tunes MobileNetV3-Small on a folder of photos. Run it again to resume.
#[derive(Parser)]
struct Arguments {
    /// A folder with a folder of photos for each class
    data: PathBuf,
    /// The run folder
    #[arg(long, default_value = "run")]
    out: PathBuf,
}

fn main() -> mobigrad::Result<()> {
    let arguments = Arguments::parse();
    let mut reporter = Reporter::new(false);

    let source = Source::open(&arguments.data)?;
    let architecture = Architecture::open("mobilenetv3_small_100")?;
    // The model then sees all of each photo, in the photos' own proportions.
    let input = source.survey().input_for(architecture.preprocessing(), true);
    let architecture = architecture.with_preprocessing(input).with_classes(source.classes().len());
    let description = Description::new(&architecture, source.classes().to_vec());
    let network = architecture.build()?;
    network.load_pretrained(&Runtime::new(0))?;

    let data = source.load(&description.preprocessing, &Loading::default(), |done, total| {
        reporter.show(Event::Loading { done, total });
        Ok(())
    })?;
    reporter.show(Event::Loaded(&data));

    let folder = RunFolder::open(&arguments.out, Existing::Resume)?;
    Trainer::new(&network, Settings::fine_tuning(&data.train).for_weights_of(&network))
        .classifier_first(network.features(), network.classifier())
        .keep_in(&folder, &description)
        .fit(&data.train, &data.validation, |event| reporter.show(event))?;
    // Under `mpirun`, the rest is for one rank.
    if !Ranks::current()?.is_first() {
        return Ok(());
    }

    // The file alone is enough to predict.
    let classifier = Classifier::open(folder.model_path())?;
    let photos: Vec<_> = (0..3).filter_map(|index| data.validation.path(index)).collect();
    for result in classifier.predict_files(&photos, 2) {
        let (path, top) = result?;
        print!("{}", PredictionFormat::Table.lines(&path, &top));
    }
    Ok(())
}
