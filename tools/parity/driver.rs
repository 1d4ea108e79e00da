//! mobigrad's side of the parity checks. It takes a [`Job`] as JSON and prints its results as JSON.

#[path = "../../examples/custom_blocks/blocks.rs"]
mod blocks;
mod every_op;
mod single_ops;

use std::path::PathBuf;

use mobigrad::cost::Device;
use mobigrad::data::Arrays;
use mobigrad::model::{
    Architecture, Classifier, Description, Int8Model, Preprocessing, Quantizing, Tflite,
    export_onnx, load_weights, save_model, save_weights,
};
use mobigrad::ndarray::Array4;
use mobigrad::nn::{Layer, Model};
use mobigrad::report::Estimate;
use mobigrad::{Precision, Runtime, Tensor};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    task: Task,
    /// An architecture, a hub name, `every_op` or `custom_blocks`.
    model: String,
    /// It holds `images.f32`, which is NHWC, and takes what is written.
    folder: PathBuf,
    shape: [usize; 4],
    width: f64,
    classes: usize,
    labels: Vec<usize>,
    /// That of a training step.
    precision: Precision,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Task {
    /// Parameters, and the multiply-adds of `mobigrad cost` and of `mobigrad models`.
    Count,
    /// The logits of a hub model.
    Pretrained,
    /// One training step from `start.safetensors`, on normalised images.
    Step,
    /// Trains briefly from our own initial weights, saves, exports, and gives the logits.
    Save,
    /// Saves and exports a model of single ops, and gives its outputs and some losses.
    Ops,
    /// Exports the op that the model names alone, in float and int8, and gives both outputs.
    Op,
}

fn main() -> Result<()> {
    let job: Job = serde_json::from_str(&std::env::args().nth(1).ok_or("give a job as JSON")?)?;
    let results = match job.task {
        Task::Count => {
            let network = job.architecture()?.build()?;
            let device = Device { gflops_per_s: 1.0, gb_per_s: 1.0 };
            let estimate = Estimate::new(&network, job.shape, device)?;
            let macs = [estimate.macs_per_image, network.macs_per_image()?];
            json!({ "parameters": estimate.parameters, "macs": macs })
        }
        Task::Pretrained => job.logits(&Classifier::open(&job.model)?)?,
        Task::Step => job.step()?,
        Task::Save => job.save()?,
        Task::Ops => job.ops()?,
        Task::Op => job.op()?,
    };
    println!("{results}");
    Ok(())
}

impl Job {
    fn architecture(&self) -> Result<Architecture> {
        let [_, rows, columns, channels] = self.shape;
        let adapted = Architecture::open(&self.model)?.with_size([rows, columns]);
        Ok(adapted.with_channels(channels).with_width(self.width).with_classes(self.classes))
    }

    fn images(&self) -> Result<Array4<f32>> {
        let bytes = std::fs::read(self.folder.join("images.f32"))?;
        Ok(Array4::from_shape_vec(self.shape, bytemuck::pod_collect_to_vec(&bytes))?)
    }

    fn logits(&self, classifier: &Classifier) -> Result<Value> {
        let logits = classifier.logits(self.images()?.view())?;
        Ok(json!({ "logits": logits.as_slice(), "classes": classifier.description().classes }))
    }

    fn step(&self) -> Result<Value> {
        let network = self.architecture()?.build()?;
        load_weights(&network, self.folder.join("start.safetensors"))?;
        let images = Runtime::new(0).precision(self.precision).train().input(self.images()?);
        let loss = network.forward(images)?.cross_entropy(&self.labels)?;
        let value = loss.item()?;
        // In place of the parameters, the gradients are saved with PyTorch's names and layouts.
        for (parameter, gradient) in loss.backward()?.iter() {
            parameter.set(gradient)?;
        }
        save_weights(&network, self.folder.join("after.safetensors"))?;
        Ok(json!({ "loss": f64::from(value) }))
    }

    fn ops(&self) -> Result<Value> {
        let (model, runtime) = (single_ops::SingleOps::new(), Runtime::new(0));
        runtime.initialize(&model)?;
        let preprocessing =
            Preprocessing::plain([self.shape[1], self.shape[2]], single_ops::CHANNELS);
        save_weights(&model, self.folder.join("model.safetensors"))?;
        self.export(&model, &Description::hand_written(Vec::new(), preprocessing))?;
        let (input, mut results) = (runtime.infer().input(self.images()?), json!({}));
        for (name, output) in model.output_names().into_iter().zip(model.outputs(input.clone())?) {
            results[name] = json!(output.tensor()?.as_slice());
        }
        for (name, loss) in single_ops::losses(&input)? {
            results[name] = json!([loss]);
        }
        Ok(results)
    }

    fn op(&self) -> Result<Value> {
        let model = single_ops::SingleOps::new().only(&self.model);
        Runtime::new(0).initialize(&model)?;
        let preprocessing =
            Preprocessing::plain([self.shape[1], self.shape[2]], single_ops::CHANNELS);
        let preprocessing = Preprocessing {
            mean: vec![0.5; single_ops::CHANNELS],
            std: vec![0.25; single_ops::CHANNELS],
            ..preprocessing
        };
        let images = self.images()?.mapv(|pixel| (pixel - 0.5) / 0.25).into();
        self.export_both(&model, &Description::hand_written(Vec::new(), preprocessing), images)
    }

    /// Exports in float, and in int8 from these normalised images. It gives both outputs for them.
    fn export_both(
        &self,
        model: &dyn Model,
        description: &Description,
        images: Tensor,
    ) -> Result<Value> {
        self.export(model, description)?;
        let data = Arrays::with_targets(&images, Vec::<Tensor>::new())?;
        let int8 = Int8Model::new(model, description, &data, &Quantizing::default(), |_| ())?;
        int8.export_onnx(self.folder.join("int8.onnx"))?;
        self.save_tflite(&int8.tflite()?, "int8")?;
        let input = Runtime::new(0).infer().input(images);
        let output = |model: &dyn Model| model.outputs(input.clone())?[0].tensor();
        let (logits, rounded) = (output(model)?, output(&int8)?);
        Ok(
            json!({ "logits": logits.as_slice(), "int8": rounded.as_slice(), "classes": description.classes }),
        )
    }

    fn save(&self) -> Result<Value> {
        let classes = (0..self.classes).map(|class| format!("class {class}")).collect();
        let classifier = if self.model == "every_op" {
            let description = Description::hand_written(classes, every_op::preprocessing());
            Classifier::new(every_op::EveryOp::new(self.classes), description)?
        } else if self.model == "custom_blocks" {
            let description = Description::hand_written(classes, every_op::preprocessing());
            Classifier::new(blocks::network(2, self.classes), description)?
        } else {
            let architecture = self.architecture()?;
            Classifier::new(architecture.build()?, Description::new(&architecture, classes))?
        };
        let (model, runtime) = (classifier.model(), Runtime::new(0));
        runtime.initialize(model)?;
        let images: Tensor = classifier.normalize(self.images()?.view())?;
        let mut optimizer = mobigrad::optim::Optimizer::adamw(0.01);
        for _ in 0..2 {
            let logits = model.forward(runtime.train().input(&images))?;
            optimizer.step(&logits.cross_entropy(&self.labels)?.backward()?)?;
        }
        // Without statistics that fit, the logits would hardly depend on the images.
        model.forward(runtime.tape(mobigrad::Mode::Calibrate(1.0)).input(&images))?.finish()?;
        save_model(model, classifier.description(), self.folder.join("model.safetensors"))?;
        self.export_both(model, classifier.description(), images)
    }

    fn export(&self, model: &dyn Model, description: &Description) -> Result<()> {
        export_onnx(model, description, self.folder.join("model.onnx"))?;
        self.save_tflite(&Tflite::new(model, description)?, "model")
    }

    /// With a C array too, unless TFLite Micro lacks one of its ops.
    fn save_tflite(&self, tflite: &Tflite, stem: &str) -> Result<()> {
        let path = self.folder.join(stem);
        tflite.save(path.with_extension("tflite"))?;
        match tflite.save_c_array(path.with_extension("h")) {
            Err(error) if error.to_string().contains("TFLite Micro has no") => Ok(()),
            result => Ok(result?),
        }
    }
}
