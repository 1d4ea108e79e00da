//! The defaults see the user's data, and say what they chose.

use image::{ImageBuffer, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use mobigrad::model::{Description, Fit};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use crate::workspace::{MODEL, Workspace, json_lines, noise};

/// `data/` has images that `draw` makes for class 0 and class 1, and `plain.toml` does not crop.
fn of_two_classes<T: Into<image::DynamicImage>>(draw: impl Fn(usize, &mut Rng) -> T) -> Workspace {
    let (workspace, mut rng) = (Workspace::stored(), Rng::seed_from_u64(0));
    workspace.write("plain.toml", MODEL.replace(", crop_fraction = 0.875", ""));
    for (split, count) in [("train", 80), ("val", 60)] {
        for index in 0..count {
            workspace.save(
                &format!("data/{split}/{}/{index}.png", index % 2),
                draw(index % 2, &mut rng),
            );
        }
    }
    workspace
}

/// What training with `flags` prints, and the accuracy of `eval` and of `predict` after it.
fn train(workspace: &Workspace, flags: &str) -> (String, f64) {
    let stdout = workspace.succeed(&format!(
        "train --data data --model plain.toml --batch 8 --epochs 10 --overwrite {flags}"
    ));
    let accuracy =
        workspace.json("eval run/model.safetensors --data data")["accuracy"].as_f64().unwrap();
    let predictions =
        json_lines(workspace.succeed("predict run/model.safetensors data/val --json"));
    let is_right = |line: &&serde_json::Value| {
        let path = std::path::Path::new(line["path"].as_str().unwrap());
        path.parent().unwrap().ends_with(line["top"][0]["label"].as_str().unwrap())
    };
    assert_eq!(predictions.iter().filter(is_right).count(), (60.0 * accuracy).round() as usize);
    (stdout, accuracy)
}

fn paint(image: &mut RgbImage, [left, top, width, height]: [u32; 4], colour: [u8; 3]) {
    image::imageops::replace(
        image,
        &RgbImage::from_pixel(width, height, Rgb(colour)),
        left.into(),
        top.into(),
    );
}

#[test]
fn a_defect_at_the_edge_of_a_wide_frame_is_seen() {
    let workspace = of_two_classes(|class, rng| {
        let (mut frame, place) =
            (noise(rng, 64, 36), [56 * rng.random_range(0..2), rng.random_range(0..28)]);
        paint(&mut frame, [place[0], place[1], 8 * class as u32, 8], [230, 30, 30]);
        frame
    });
    let (stdout, accuracy) = train(&workspace, "--size 32x16");
    assert!(accuracy >= 0.98 && stdout.contains("32x16x3, the whole image"), "{stdout}");
    workspace.succeed("export run/model.safetensors --onnx whole.onnx");
    let exported = String::from_utf8_lossy(&workspace.read("whole.onnx")).into_owned();
    assert!(exported.contains("\"fit\":\"stretch\"") && !exported.contains("crop_fraction"));
    assert!(train(&workspace, "--size 32 --fit pad").1 >= 0.98);
    assert!(train(&workspace, "--size 16 --fit crop").1 < 0.75);
}

#[test]
fn classes_are_flipped_only_the_way_that_keeps_them() {
    let workspace = of_two_classes(|class, rng| {
        let (mut image, [left, top]) =
            (noise(rng, 16, 16), [(); 2].map(|()| rng.random_range(2..6)));
        for (half, colour) in [[230, 30, 30], [30, 30, 230]].into_iter().enumerate() {
            paint(&mut image, [left + 4 * (half ^ class) as u32, top, 4, 8], colour);
        }
        image
    });
    let (stdout, accuracy) = train(&workspace, "");
    assert!(
        accuracy >= 0.97 && stdout.contains("0 are flipped left to right and 2 top"),
        "{stdout}"
    );
    assert!(!stdout.contains("2 are flipped left") && train(&workspace, "--augment flip").1 < 0.8);
}

#[test]
fn narrow_data_in_16_bits_trains_as_its_full_range_does() {
    let runs = [16, 4, 1].map(|factor| {
        let workspace = of_two_classes(|class, rng| {
            ImageBuffer::from_fn(16, 16, |x, _| {
                Luma([factor * (rng.random_range(300..340) + 30 * u16::from(class == 1 && x < 4))])
            })
        });
        train(&workspace, "")
    });
    assert!(runs.iter().all(|(_, accuracy)| *accuracy == 1.0));
    assert!(runs[1].0.contains("12 bits of 16") && runs[2].0.contains("10 bits of 16"));
}

#[test]
fn white_figures_on_transparency_are_seen() {
    let workspace = of_two_classes(|class, rng| {
        let side = rng.random_range(3..6) + 7 * class as u32;
        RgbaImage::from_fn(16, 16, |x, y| {
            Rgba([255, 255, 255, rng.random_range(230..=255) * u8::from(x.max(y) < side)])
        })
    });
    assert_eq!(train(&workspace, "").1, 1.0);
}

#[test]
fn the_model_and_the_size_follow_the_images() {
    let chosen = |width, height, flags: &str| {
        let workspace = of_two_classes(|_, rng| noise(rng, width, height));
        workspace.write("mobilenet_mini.toml", include_str!("../../models/mobilenet_mini.toml"));
        workspace
            .succeed(&format!("train --data data --epochs 1 --width 0.25 --overwrite {flags}"));
        let saved = Description::read(workspace.path("run/model.safetensors")).unwrap().unwrap();
        assert_eq!(saved.preprocessing.fit, Fit::Stretch);
        (saved.architecture.unwrap().name().to_owned(), saved.preprocessing.batch_shape(1))
    };
    assert_eq!(chosen(32, 32, ""), ("convnet_mini".into(), [1, 32, 32, 3]));
    assert_eq!(chosen(192, 96, ""), ("mobilenetv2_100".into(), [1, 96, 192, 3]));
    assert_eq!(chosen(32, 32, "--model mobilenet_mini.toml").1, [1, 28, 28, 1]);
}

#[test]
fn a_time_alone_is_used_up() {
    let workspace = Workspace::new();
    let stdout = workspace.succeed("train --data photos --model tiny.toml --time 1s");
    assert!(
        stdout.contains("as many epochs as fit") && stdout.contains("the time is up"),
        "{stdout}"
    );
}

#[test]
fn the_epoch_table_explains_itself() {
    let stdout = Workspace::stored()
        .succeed("train --data photos --weights saved.safetensors --epochs 2 --out new --json");
    let loss = format!("{:.3}", json_lines(stdout)[1]["val_loss"].as_f64().unwrap());
    let stdout = Workspace::stored()
        .succeed("train --data photos --weights saved.safetensors --epochs 2 --out new");
    let words = [&*loss, "Epoch 1 is a stage of its own", "FLOPs are the epoch's", "augmentation "];
    assert!(words.iter().all(|words| stdout.contains(words)), "{stdout}");
}

#[test]
fn predict_takes_a_table() {
    let workspace = Workspace::stored();
    workspace.write("list.csv", "id\n0\n3\n");
    let lines = json_lines(
        workspace.succeed("predict saved.safetensors list.csv --images photos/red --json"),
    );
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| &line["path"])),
        ["photos/red/0.png", "photos/red/3.png"]
    );
}
