use mobigrad::model::{Architecture, imagenet_classes};
use mobigrad::ndarray::Array4;
use mobigrad::nn::{Layer, Module};
use mobigrad::{Result, Runtime};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{SMALL, assert_fails, small};

/// Counted on timm's models, for the first on its PyTorch twin, and for the last by hand.
const COUNTS: [(&str, usize, u64); 10] = [
    ("mobilenet_mini", 136_202, 12_201_600),
    ("mobilenetv1_100", 4_231_976, 568_740_352),
    ("mobilenetv2_100", 3_504_872, 300_774_272),
    ("mobilenetv3_small_100", 2_542_856, 56_510_400),
    ("mobilenetv3_small_050", 1_593_224, 24_188_688),
    ("mobilenetv3_large_100", 5_483_032, 216_589_760),
    ("mobilenetv4_conv_small", 3_774_024, 186_005_568),
    ("efficientnet_b0", 5_288_548, 385_814_752),
    ("efficientnet_lite0", 4_652_008, 385_187_552),
    ("convnet_mini", 531_370, 23_594_560),
];

#[test]
fn built_in_models_have_pytorchs_counts() -> Result<()> {
    assert_eq!(Architecture::built_in().count(), COUNTS.len());
    for (name, parameters, macs) in COUNTS {
        let network = Architecture::open(name)?.build()?;
        assert_eq!((network.parameter_count(), network.macs_per_image()?), (parameters, macs));
    }
    Ok(())
}

#[cfg(feature = "cli")]
#[test]
fn the_command_lists_them() {
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_mobigrad"));
    let table = String::from_utf8(command.arg("models").unwrap().stdout).unwrap();
    let row = table.lines().find(|row| row.contains("mobilenetv2_100")).unwrap();
    assert!(["3.50 M", "300.8 M", "timm/mobilenetv2_100.ra_in1k"].iter().all(|x| row.contains(x)));
    let lines = String::from_utf8(command.arg("--json").unwrap().stdout).unwrap();
    assert_eq!(lines.lines().count(), COUNTS.len());
    for (line, (name, parameters, _)) in lines.lines().zip(COUNTS) {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(line["name"] == name && line["parameters"] == parameters, "{line}");
    }
}

#[test]
fn settings_adapt_every_built_in_model() -> Result<()> {
    for architecture in Architecture::built_in() {
        let adapted = architecture.with_width(0.35).with_classes(5).with_channels(4);
        let network = adapted.with_size([45, 70]).build()?;
        let shape = network.architecture().preprocessing().batch_shape(2);
        assert_eq!(shape, [2, 45, 70, 4]);
        let logits = network.forward(Runtime::shapes_only().train().placeholder(&shape)?)?;
        assert_eq!(logits.shape(), [2, 5]);
    }
    Ok(())
}

#[test]
fn features_then_classifier_is_the_network() -> Result<()> {
    let ((network, _), runtime) = (small(3, 0)?, Runtime::new(0));
    let images = Array4::from_shape_fn([2, 12, 10, 2], |(n, y, x, c)| (n + y * x + c) as f32);
    let whole = network.forward(runtime.infer().input(images.view()))?.tensor()?;
    let features = network.features().forward(runtime.infer().input(images))?.tensor()?;
    assert_eq!(features.shape(), [2, network.feature_count()]);
    let parts = network.classifier().forward(runtime.infer().input(features))?.tensor()?;
    assert_eq!(whole.view(), parts.view());
    Ok(())
}

#[test]
fn training_is_random_only_when_asked() -> Result<()> {
    let plain = Architecture::parse("small", SMALL)?;
    let images = Array4::from_shape_fn([8, 12, 10, 2], |(n, y, x, c)| ((n + y) * x % 7 + c) as f32);
    for (architecture, is_random) in [
        (plain.clone(), false),
        (plain.clone().with_dropout(0.5), true),
        (plain.with_stochastic_depth(0.9), true),
        (Architecture::parse("small", &format!("{SMALL}dropout = 0.5"))?, true),
    ] {
        let (network, runtime) = (architecture.build()?, Runtime::new(0));
        runtime.initialize(&network)?;
        let step = || network.forward(runtime.train().input(images.view()))?.tensor();
        assert_eq!(step()?.view() != step()?.view(), is_random);
    }
    Ok(())
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    for (right, wrong, line, words) in [
        ("version = 1", "version = 2\nnovelty = 1", 1, "newer"),
        ("classes = 3", "classes = 0", 2, "0 is not a whole number from 1"),
        ("hard_swish", "hardswish", 3, "expected one of"),
        ("[0.25, 0.5]", "[0.25]", 4, "1 values for 2 channels"),
        ("std = 0.5", "std = 0", 4, "must be positive"),
        ("[12, 10]", "[12, 10, 2]", 4, "[rows, columns]"),
        ("[12, 10]", "99999", 4, "to 16384"),
        ("channels = 6", "channels = 6, kernel = 4", 5, "odd"),
        ("channels = 7 }", "chanels = 7 }", 7, "unknown field `chanels`"),
        ("channels = 7 }", "channels = -7 }", 7, "-7 is not"),
        (", channels = 7 }", " }", 7, "needs `channels`"),
        ("channels = 7 }", "channels = 7, expand = 2 }", 7, "`expand` does not apply"),
        ("channels = 7 }", "channels = 7, repeat = 4096 }", 8, "at most 4096 blocks"),
        ("squeeze_excite = 0.25", "squeeze_excite = nan", 8, "NaN is not"),
        ("\"fused\"", "\"fuzed\"", 10, "unknown variant `fuzed`"),
        ("stride = 2", "stride = 0", 10, "0 is not"),
        ("stride = 2", "kernel = 0", 10, "only in a universal block"),
        ("[5, 0]", "[5, 0, 3]", 11, "lists 3 values, and `repeat` is 2"),
        ("[5, 0]", "[5, 99]", 11, "99 is not"),
        ("after_pool = true", "after_pool = yes", 15, ""),
    ] {
        let result = Architecture::parse("small", &SMALL.replacen(right, wrong, 1));
        assert_fails(result, &[&format!("line {line}:"), words]);
    }
}

#[test]
fn impossible_settings_are_refused() -> Result<()> {
    let open = || Architecture::open("mobilenetv2_100");
    assert_fails(open()?.with_width(f64::NAN).build(), &["width multiplier is NaN"]);
    assert_fails(open()?.with_classes(0).build(), &["0 classes"]);
    assert_fails(open()?.with_classes(1_000_000).build(), &["parameters", "limit"]);
    assert_fails(open()?.with_channels(0).build(), &["channels"]);
    assert_fails(open()?.with_channels(usize::MAX).build(), &["channels"]);
    assert_fails(open()?.with_size([0, 5]).build(), &["[0, 5]"]);
    assert_fails(open()?.with_dropout(1.0).build(), &["dropout is 1"]);
    assert_fails(Architecture::open("mobilenet_v2"), &["mobilenet_v2", "mobilenetv2_100"]);
    Ok(())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my net.toml");
    std::fs::write(&path, format!("\u{feff}{}", SMALL.replace('\n', " \r\n"))).unwrap();
    let network = Architecture::open(&path)?.build()?;
    assert_eq!(network.architecture().name(), "my net");
    assert_eq!(format!("{:?}", network.parameters()), format!("{:?}", small(3, 0)?.0.parameters()));

    std::fs::write(&path, "# é".repeat(1 << 20)).unwrap();
    assert_fails(Architecture::open(&path), &["my net.toml", "at most 1048576 bytes"]);
    Ok(())
}

#[test]
fn imagenet_has_a_thousand_distinct_names() {
    let names = imagenet_classes();
    assert_eq!([&names[0], &names[985], &names[999]], ["tench", "daisy", "toilet tissue"]);
    assert_eq!(names.into_iter().collect::<std::collections::HashSet<_>>().len(), 1000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 1000, ..Default::default() })]

    #[test]
    fn a_file_with_other_numbers_gives_logits_or_its_line(
        place in any::<prop::sample::Index>(),
        number in "-?[0-9]{1,2}|[0-9]{3,20}|0\\.[0-9]|1e-?[0-9]{1,3}|inf|\\[[0-9]?\\]",
    ) {
        let digits: Vec<_> = SMALL.match_indices(char::is_numeric).map(|(at, _)| at).collect();
        let at = *place.get(&digits);
        let text = format!("{}{number}{}", &SMALL[..at], &SMALL[at + 1..]);
        match Architecture::parse("small", &text) {
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
            Ok(architecture) => {
                let shape = architecture.preprocessing().batch_shape(2);
                let input = Runtime::shapes_only().infer().placeholder(&shape).unwrap();
                match architecture.build().and_then(|network| network.forward(input)) {
                    Ok(logits) => prop_assert_eq!(logits.shape(), [2, architecture.classes()]),
                    Err(error) => {
                        let message = error.to_string();
                        prop_assert!(message.contains("limit") || message.contains("window spans"), "{error}");
                    }
                }
            }
        }
    }
}
