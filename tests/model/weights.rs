use std::collections::HashMap;
use std::path::Path;

use half::{bf16, f16};
use mobigrad::model::{load_weights, save_weights};
use mobigrad::nn::{BatchNorm, Conv2d, DepthwiseConv2d, Linear, Module, Sequential};
use mobigrad::{Result, Runtime};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::NamedTempFile;

use crate::{assert_fails, small, values};

type Stored<'a> = (&'a str, Dtype, &'a [usize], &'a [u8]);

fn write(path: &Path, tensors: &[Stored], metadata: Option<&str>) {
    let views = tensors.iter().map(|&(name, dtype, shape, bytes)| {
        (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap())
    });
    let metadata = metadata.map(|text| HashMap::from([("mobigrad".into(), text.into())]));
    std::fs::write(path, safetensors::serialize(views, metadata).unwrap()).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 32, ..Default::default() })]

    #[test]
    fn files_have_pytorchs_layouts_and_load_back(
        [inputs, outputs] in [1..40usize, 1..70usize],
        [rows, columns, multiplier] in [1..4usize, 1..4usize, 1..4usize],
    ) {
        let build = || Sequential::new()
            .named("dense", Conv2d::new(inputs, outputs, [rows, columns]))
            .named("depthwise", DepthwiseConv2d::new(inputs, [rows, columns]).depth_multiplier(multiplier))
            .named("linear", Linear::new(inputs, outputs))
            .named("norm", BatchNorm::new(outputs));
        let (model, copy, file) = (build(), build(), NamedTempFile::new()?);
        Runtime::new(0).initialize(&model)?;
        model.select("norm.num_batches_tracked")?[0].set(mobigrad::ndarray::arr0(41.0))?;
        save_weights(&model, &file)?;

        let bytes = std::fs::read(&file)?;
        let stored = SafeTensors::deserialize(&bytes)?;
        let check = |name: &str, shape: &[usize], place: &dyn Fn(&[usize]) -> Vec<usize>| {
            let (tensor, ours) = (stored.tensor(name).unwrap(), model.select(name).unwrap()[0].value().unwrap());
            assert_eq!((tensor.dtype(), tensor.shape()), (Dtype::F32, shape));
            let floats: Vec<f32> = bytemuck::pod_collect_to_vec(tensor.data());
            for (index, value) in mobigrad::ndarray::indices(shape).into_iter().zip(floats) {
                assert_eq!(ours.view()[&place(mobigrad::ndarray::Dimension::slice(&index))[..]], value);
            }
        };
        check("dense.weight", &[outputs, inputs, rows, columns], &|i| vec![i[2], i[3], i[1], i[0]]);
        check("depthwise.weight", &[inputs * multiplier, 1, rows, columns], &|i| {
            vec![i[2], i[3], i[0] / multiplier, i[0] % multiplier]
        });
        check("linear.weight", &[outputs, inputs], &|i| vec![i[1], i[0]]);
        let counter = TensorView::new(Dtype::I64, vec![], &[41, 0, 0, 0, 0, 0, 0, 0])?;
        prop_assert_eq!(stored.tensor("norm.num_batches_tracked")?, counter);

        load_weights(&copy, &file)?;
        prop_assert_eq!(values(&copy), values(&model));
        prop_assert_eq!(&*copy.parameters()[0].name(), "dense.weight");
    }
}

#[test]
fn other_float_types_load() -> Result<()> {
    let (file, layer) = (NamedTempFile::new().unwrap(), Linear::new(2, 2).without_bias());
    let numbers = [1.5f32, -0.25, 96.0, 0.0];
    for (dtype, bytes) in [
        (Dtype::F16, numbers.map(|x| f16::from_f32(x).to_le_bytes()).concat()),
        (Dtype::BF16, numbers.map(|x| bf16::from_f32(x).to_le_bytes()).concat()),
        (Dtype::F64, numbers.map(|x| f64::from(x).to_le_bytes()).concat()),
    ] {
        write(file.path(), &[("weight", dtype, &[2, 2], &bytes)], None);
        load_weights(&layer, &file)?;
        assert_eq!(values(&layer), [[1.5, 96.0, -0.25, 0.0]]);
    }
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_is_named_and_changes_nothing() -> Result<()> {
    let (file, layer) = (NamedTempFile::new().unwrap(), Linear::new(3, 2));
    Runtime::new(0).initialize(&layer)?;
    let before = values(&layer);
    let weight: Stored = ("weight", Dtype::F32, &[2, 3], &[0; 24]);
    let bias: Stored = ("bias", Dtype::F32, &[2], &[0; 8]);
    let cases: [(&[Stored], _, _); 6] = [
        (&[weight], None, "bias is missing"),
        (&[weight, bias, ("gain", Dtype::F32, &[], &[0; 4])], None, "gain is not in the model"),
        (&[("weight", Dtype::F32, &[3, 2], &[0; 24]), bias], None, "weight has shape [3, 2]"),
        (&[weight, ("bias", Dtype::I8, &[2], &[0; 2])], None, "bias is I8"),
        (&[weight, bias], Some(r#"{"format_version": 900}"#), "version 900, newer"),
        (&[weight, bias], Some("{"), "metadata is damaged"),
    ];
    for (tensors, metadata, words) in cases {
        write(file.path(), tensors, metadata);
        assert_fails(load_weights(&layer, &file), &[file.path().to_str().unwrap(), words]);
        assert_eq!(values(&layer), before);
    }
    Ok(())
}

#[test]
fn a_damaged_file_is_refused() -> Result<()> {
    let (file, layer) = (NamedTempFile::new().unwrap(), Linear::new(3, 2));
    Runtime::new(0).initialize(&layer)?;
    save_weights(&layer, &file)?;
    let whole = std::fs::read(&file).unwrap();
    let header =
        br#"{"bias":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}"#;
    let boastful = [&(header.len() as u64).to_le_bytes()[..], header].concat();
    let others = [&boastful[..], b"PK\x03\x04\x00\x00\x08\x08 a zip of pickles"];
    for bytes in (0..whole.len()).map(|len| &whole[..len]).chain(others) {
        std::fs::write(&file, bytes).unwrap();
        assert_fails(load_weights(&layer, &file), &["not a whole safetensors file"]);
    }
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file_and_no_other() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, taken) = (folder.path().join("weights"), folder.path().join("taken"));
    std::fs::write(&path, "old").unwrap();
    std::fs::create_dir(&taken).unwrap();
    let twins = Sequential::new().named("a", Linear::new(1, 1)).named("a", Linear::new(1, 1));
    assert_fails(save_weights(&twins, &path), &["no values yet"]);
    Runtime::new(0).initialize(&twins)?;
    assert_fails(save_weights(&twins, &path), &["two parameters are named \"a.weight\""]);
    assert_fails(save_weights(&small(3, 0)?.0, &taken), &["taken"]);
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    Ok(())
}

#[test]
fn equal_weights_make_equal_ordinary_files() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, ordinary] = ["a", "b", "c"].map(|name| folder.path().join(name));
    save_weights(&small(3, 0)?.0, &first)?;
    save_weights(&small(3, 0)?.0, &second)?;
    assert_eq!(std::fs::read(&first).unwrap(), std::fs::read(second).unwrap());
    std::fs::write(&ordinary, "").unwrap();
    assert_eq!(first.metadata().unwrap().permissions(), ordinary.metadata().unwrap().permissions());
    Ok(())
}

#[test]
fn only_a_classifier_for_another_class_count_is_replaced() -> Result<()> {
    let (file, (source, _), runtime) =
        (NamedTempFile::new().unwrap(), small(3, 1)?, Runtime::new(2));
    save_weights(&source, &file)?;

    let same = source.architecture().build()?;
    assert!(!same.start_from(&runtime, &file)?);
    assert_eq!(values(&same), values(&source));

    let other = source.architecture().clone().with_classes(5).build()?;
    assert_fails(load_weights(&other, &file), &["classifier.weight has shape [3, 11]"]);
    assert!(other.start_from(&runtime, &file)?);
    assert_eq!(values(other.features()), values(source.features()));
    assert_eq!(values(other.classifier()), values(small(5, 2)?.0.classifier()));

    let grey = other.architecture().clone().with_channels(1).build()?;
    assert_fails(grey.start_from(&runtime, &file), &["conv_stem.weight has shape [6, 2, 3, 3]"]);
    assert_fails(grey.load_pretrained(&runtime), &["small has no pretrained weights"]);
    Ok(())
}
