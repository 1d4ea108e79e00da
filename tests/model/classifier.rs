use mobigrad::model::{Classifier, Description, Preprocessing, save_model, save_weights};
use mobigrad::ndarray::{Array4, Axis, arr2, s};
use mobigrad::nn::{GlobalAvgPool, Layer, Linear, Sequential};
use mobigrad::{Mode, Result, Runtime};
use tempfile::NamedTempFile;

use crate::{assert_fails, small};

fn pixels(count: usize) -> Array4<u8> {
    Array4::from_shape_fn([count, 12, 10, 2], |(n, y, x, c)| (n * 37 + y * x * (n + c)) as u8)
}

#[test]
fn the_file_alone_predicts_what_the_network_did() -> Result<()> {
    let (file, (network, description)) = (NamedTempFile::new().unwrap(), small(3, 0)?);
    let (images, runtime) = (pixels(5), Runtime::new(0));
    let mut input = images.mapv(|pixel| f32::from(pixel) / 255.0);
    input.indexed_iter_mut().for_each(|((.., c), x)| *x = (*x - [0.25, 0.5][c]) / 0.5);
    network.forward(runtime.tape(Mode::Calibrate(1.0)).input(input.view()))?.finish()?;
    let expected = network.forward(runtime.infer().input(input))?.tensor()?;
    save_model(&network, &description, &file)?;

    assert_eq!(Description::read(&file)?.as_ref(), Some(&description));
    let bytes = std::fs::read(&file).unwrap();
    for classifier in [Classifier::open(&file)?, Classifier::from_bytes(&bytes)?] {
        assert_eq!(classifier.description(), &description);
        let logits = classifier.logits(images.view())?;
        let floats = images.mapv(|pixel| f32::from(pixel) / 255.0);
        for logits in [&logits, &classifier.logits(floats.view())?] {
            assert_eq!(logits.shape(), expected.shape());
            assert!(logits.iter().zip(expected.as_slice()).all(|(a, b)| (a - b).abs() < 1e-4));
        }
        let reversed = classifier.logits(images.slice(s![..;-1, .., .., ..]))?;
        assert_eq!(reversed.slice(s![..;-1, ..]), logits);
        assert_eq!(classifier.logits(pixels(0).view())?.dim(), (0, 3));
    }
    Ok(())
}

#[test]
fn threads_share_one_classifier() -> Result<()> {
    let ((network, description), images) = (small(3, 0)?, pixels(4));
    let classifier = Classifier::new(network, description)?;
    let run = |index| classifier.logits(images.select(Axis(0), &[index]).view());
    let together = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|index| {
            scope.spawn(move || vec![index; 20].into_iter().map(run).collect::<Vec<_>>())
        });
        threads.map(|thread| thread.join().unwrap())
    });
    for (index, results) in together.into_iter().enumerate() {
        for result in results {
            assert_eq!(result?, run(index)?);
        }
    }
    Ok(())
}

/// Its logits are the image's mean brightness times 1, 3 and 2.
fn hand_written(size: usize) -> Result<(Sequential, Description)> {
    let linear = Linear::new(1, 3).without_bias();
    linear.weight.set(arr2(&[[1.0, 3.0, 2.0]]))?;
    let classes = ["a", "b", "c"].map(String::from).into();
    let description = Description::hand_written(classes, Preprocessing::plain([size; 2], 1));
    Ok((Sequential::new().then(GlobalAvgPool).then(linear), description))
}

#[test]
fn a_hand_written_model_loads_only_into_its_struct() -> Result<()> {
    let (file, (model, description)) = (NamedTempFile::new().unwrap(), hand_written(2)?);
    save_model(&model, &description, &file)?;
    assert_fails(Classifier::open(&file), &["hand-written", "struct"]);

    let empty = Sequential::new().then(GlobalAvgPool).then(Linear::new(1, 3).without_bias());
    let classifier = Classifier::from_bytes_into(empty, &std::fs::read(&file).unwrap())?;
    let best = classifier.predict(Array4::from_elem([1, 2, 2, 1], 255u8).view(), 2)?.remove(0);
    let ranks: Vec<_> = best.iter().map(|class| (class.index, &class.label[..])).collect();
    assert_eq!(ranks, [(1, "b"), (2, "c")]);
    let softmax = 3f32.exp() / (1f32.exp() + 2f32.exp() + 3f32.exp());
    assert!((best[0].probability - softmax).abs() < 1e-6);

    save_weights(&model, &file)?;
    assert_eq!(Description::read(&file)?, None);
    assert_fails(Classifier::open(&file), &["weights alone"]);
    Ok(())
}

#[test]
fn a_batch_too_large_for_one_pass_keeps_its_order() -> Result<()> {
    let (model, description) = hand_written(512)?;
    let images = Array4::from_shape_fn([5, 512, 512, 1], |(n, ..)| n as f32 / 4.0);
    let classifier = Classifier::new(model, description)?;
    assert_eq!(classifier.batch(), 2);
    let logits = classifier.logits(images.view())?;
    assert_eq!(logits.column(2).to_vec(), [0.0, 0.5, 1.0, 1.5, 2.0]);
    Ok(())
}

#[test]
fn what_cannot_work_is_named() -> Result<()> {
    let (file, (network, mut description)) = (NamedTempFile::new().unwrap(), small(3, 0)?);
    description.classes.pop();
    assert_fails(save_model(&network, &description, &file), &["2 class names for 3 classes"]);
    assert_fails(Classifier::open("resnet18"), &["timm/efficientnet_b0.ra_in1k"]);

    let (model, description) = hand_written(2)?;
    let classifier = Classifier::new(model, description)?;
    assert_fails(classifier.logits(pixels(1).view()), &["[1, 12, 10, 2]", "[1, 2, 2, 1]"]);
    let broken = Array4::from_shape_fn([2, 2, 2, 1], |(n, ..)| [0.0, f32::NAN][n]);
    assert_fails(classifier.predict(broken.view(), 1), &["image 1", "not finite"]);
    Ok(())
}
