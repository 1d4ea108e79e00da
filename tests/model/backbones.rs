//! Parts of networks, and parts of their weights.

use mobigrad::model::{
    Architecture, Classifier, Description, load_weights, load_weights_in_part, save_model,
};
use mobigrad::ndarray::Array4;
use mobigrad::nn::{GlobalAvgPool, Layer, Linear, Module, Sequential};
use mobigrad::{Result, Runtime};

use crate::{assert_fails, small, values};

fn images() -> Array4<f32> {
    Array4::from_shape_fn([2, 12, 10, 2], |(n, y, x, c)| ((n + 3 * y * x + c) as f32).sin())
}

/// These are timm's `feature_info` with `features_only`.
#[test]
fn the_feature_maps_are_timms() -> Result<()> {
    for (name, channels) in [
        ("mobilenetv2_100", [16, 24, 32, 96, 320]),
        ("mobilenetv3_small_100", [16, 16, 24, 48, 576]),
        ("efficientnet_lite0", [16, 24, 40, 112, 320]),
    ] {
        let network = Architecture::open(name)?.build()?;
        let outputs =
            network.forward_maps(Runtime::shapes_only().infer().placeholder(&[1, 64, 96, 3])?)?;
        assert_eq!(outputs.len(), 5);
        for (place, (map, output)) in network.feature_maps().iter().zip(outputs).enumerate() {
            assert_eq!((map.stride, map.channels), (2 << place, channels[place]), "{name}");
            assert_eq!(output.shape(), [1, 64 / map.stride, 96 / map.stride, map.channels]);
        }
    }
    Ok(())
}

#[test]
fn the_parts_of_a_sequential_make_up_the_whole() -> Result<()> {
    let ((network, _), runtime) = (small(3, 0)?, Runtime::new(0).unfused());
    let (whole, input) = (network.features(), || runtime.infer().input(images()));
    let [front, back] = whole.split_after("blocks.4")?;
    assert_eq!(front.names().last(), Some("blocks.4.1"));
    let expected = whole.forward(input())?.tensor()?;
    assert_eq!(back.forward(front.forward(input())?)?.tensor()?, expected);
    assert_eq!(
        (0..whole.len()).try_fold(input(), |x, place| whole[place].forward(x))?.tensor()?,
        expected
    );
    assert_eq!([front.parameters(), back.parameters()].concat(), whole.parameters());
    assert_fails(whole.split_after("blocks.9"), &["blocks.9", "blocks.6.0"]);
    assert_fails(whole.slice(2..99), &["not within"]);
    Ok(())
}

#[test]
fn a_cut_network_takes_the_whole_ones_weights_and_is_saved_as_cut() -> Result<()> {
    let ((whole, description), folder, runtime) =
        (small(3, 0)?, tempfile::tempdir().unwrap(), Runtime::new(1));
    let path = folder.path().join("model.safetensors");
    save_model(&whole, &description, &path)?;
    let architecture = whole.architecture().clone().cut_after("blocks.4.0")?;
    let cut = architecture.build()?;
    assert!(cut.start_from(&runtime, &path)?);
    assert_eq!(cut.keep_classes(&description.classes, &path)?, 0);
    let front = whole.features().split_after("blocks.4.0")?[0].clone().then(GlobalAvgPool);
    let features = |layers: &Sequential| layers.forward(runtime.infer().input(images()))?.tensor();
    assert_eq!(features(cut.features())?, features(&front)?);

    save_model(&cut, &Description::new(&architecture, description.classes), &path)?;
    assert_eq!(values(&Classifier::open(&path)?.model()), values(&cut));
    assert_fails(whole.start_from(&runtime, &path), &["blocks.4.1", "is missing"]);
    assert_fails(architecture.cut_after("blocks.5"), &["no block \"blocks.5\"", "blocks.4.0"]);
    Ok(())
}

#[test]
fn weights_load_in_part_with_a_list_of_what_is_left() -> Result<()> {
    let ((saved, description), (other, _), folder) =
        (small(3, 0)?, small(3, 1)?, tempfile::tempdir().unwrap());
    let path = folder.path().join("model.safetensors");
    save_model(&saved, &description, &path)?;
    let own = Sequential::new()
        .named("classifier", Linear::new(11, 7))
        .named("extra", Linear::new(1, 1).without_bias());
    Runtime::new(2).initialize(&own)?;
    let (before, front) = (values(&own), other.features().split_after("blocks.6")?[0].clone());
    let model = front.clone().named("", own.clone());
    assert_fails(load_weights(&model, &path), &["extra.weight is missing"]);

    let left = load_weights_in_part(&model, &path)?;
    assert_eq!(left.missing, ["extra.weight"]);
    assert_eq!(left.misshapen, ["classifier.weight", "classifier.bias"]);
    assert!(left.unused.len() == 6 && left.unused.iter().all(|name| name.contains("_head.")));
    assert_eq!(
        (values(&front), values(&own)),
        (values(&saved.features().split_after("blocks.6")?[0]), before)
    );
    assert_fails(load_weights_in_part(&own, &path), &["do not fit"]);
    Ok(())
}
