//! What is done to a whole model: saving, loading, export and classifying pixels.

use mobigrad::model::{
    Architecture, Classifier, Description, export_onnx, imagenet_classes, load_weights, save_model,
};
use mobigrad::ndarray::Array4;
use mobigrad::nn::Module;
use mobigrad::{Result, Runtime};

use crate::{Case, Work};

/// The model that the case names, for images of its shape.
pub fn architecture(case: &Case) -> Result<Architecture> {
    let model = Architecture::open(case.op.split(' ').nth(1).expect("a model's name"))?;
    Ok(model.with_size([case.shape[1], case.shape[2]]).with_channels(case.shape[3]))
}

pub fn work(case: &Case) -> Result<Work> {
    let architecture = architecture(case)?;
    let (model, description) =
        (architecture.build()?, Description::new(&architecture, imagenet_classes()));
    Runtime::new(0).initialize(&model)?;
    let (sizes, folder) = ([0, model.parameter_count()], tempfile::tempdir().expect("a folder"));
    let path = move || folder.path().join("model");
    Ok(match case.name() {
        "save" => Work::new(sizes, move || save_model(&model, &description, path())),
        "export" => Work::new(sizes, move || export_onnx(&model, &description, path())),
        "load" => {
            save_model(&model, &description, path())?;
            Work::new(sizes, move || load_weights(&model, path()))
        }
        _ => {
            let pixels =
                Array4::from_elem(description.preprocessing.batch_shape(case.shape[0]), 9u8);
            let classifier = Classifier::new(model, description)?;
            Work::new(sizes, move || classifier.predict(pixels.view(), 5).map(drop))
        }
    })
}
