use std::path::Path;

use assert_cmd::Command;
use serde_json::Value;

fn mobigrad(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mobigrad"));
    command.args(arguments.split(' ')).current_dir(folder).env_remove("CLICOLOR_FORCE");
    command
}

fn output(folder: &Path, arguments: &str) -> String {
    let result = mobigrad(folder, arguments).assert().success();
    let text = String::from_utf8(result.get_output().stdout.clone()).unwrap();
    assert!(text.lines().all(|line| !line.contains(char::is_control)), "{text}");
    text
}

#[test]
fn cost_prints_one_object_with_timms_counts() {
    let cost = "cost --model mobilenetv2_100 --gflops 50 --gbps 8";
    let json = output(Path::new("."), &format!("{cost} --json"));
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!([&json["parameters"], &json["macs_per_image"]], [3_504_872, 300_774_272]);
    assert_eq!(json["layers"][0]["output_shape"], serde_json::json!([32, 112, 112, 32]));
    // Three passes at 2 FLOPs a multiply-add, and a little for the other ops.
    let flops = json["flops_per_step"].as_f64().unwrap();
    assert!((6.0..7.0).contains(&(flops / 32.0 / 300_774_272.0)));
    assert!(json["predicted_step_seconds"].as_f64().unwrap() > flops / 50e9);
    // The convolutions write 6.7 million values for each image, and all are saved.
    assert!(json["predicted_peak_mb"].as_f64().unwrap() > 32.0 * 25.0);
    assert!(output(Path::new("."), cost).contains("multiply-adds     301 M for one image"));
}

#[test]
fn profile_prints_tables_that_fit_or_one_object() {
    let profile = "profile --model mobilenet_mini --batch 2 --seconds 0";
    let text = output(Path::new("."), profile);
    assert!(text.lines().all(|line| line.len() <= 100) && text.contains("max_pool2d argmax_grad"));
    let json = output(Path::new("."), &format!("{profile} --unfused --json"));
    let json: Value = serde_json::from_str(&json).unwrap();
    assert!(json["kernels"].as_array().unwrap().iter().any(|row| row["name"] == "relu6 forward"));
}

#[test]
fn bad_arguments_are_named() {
    for (arguments, words) in [
        ("cost --model mobilenet_mini --gflops 50", "--gbps"),
        ("cost --model mobilenet_mini --gflops 0 --gbps 8", "0 GFLOP/s"),
        ("cost --model mobilenet_mini --batch 4000000000", "--batch"),
        ("cost --model missing.toml", "missing.toml"),
        ("report missing", "missing: "),
        ("report src", "no run folder"),
    ] {
        let result = mobigrad(Path::new("."), arguments).assert().failure();
        let said = String::from_utf8_lossy(&result.get_output().stderr);
        assert!(said.contains(words), "{arguments}: {said}");
    }
}

#[test]
fn train_writes_the_page_with_file_names_and_true_colours_and_report_writes_it_again() {
    use base64::Engine;

    let folder = tempfile::tempdir().unwrap();
    let (path, colour) = (folder.path(), [200, 90, 30]);
    // The validation images look alike, so one of the two is wrong.
    for (place, shade) in ["train/a", "train/b", "val/a", "val/b"].into_iter().zip([40, 80, 0, 1]) {
        let place = path.join("photos").join(place);
        std::fs::create_dir_all(&place).unwrap();
        let photo =
            image::RgbImage::from_pixel(20, 20, image::Rgb(colour.map(|it: u8| it ^ shade)));
        photo.save(place.join("Q&A.png")).unwrap();
    }
    let text = output(path, "train --data photos --model mobilenet_mini --size 230x16 --epochs 1");
    assert!(text.trim_end().ends_with("report.html"), "{text}");
    let page = crate::setup::page_in(&path.join("run"));
    assert!(page.contains("Q&amp;A.png"));

    let jpeg = page.split("base64,").nth(1).unwrap().split('"').next().unwrap();
    let jpeg = base64::prelude::BASE64_STANDARD.decode(jpeg).unwrap();
    let thumbnail = image::load_from_memory(&jpeg).unwrap().into_rgb8();
    assert_eq!(thumbnail.dimensions(), (77, 6));
    let is_near = |pixel: &image::Rgb<u8>| (0..3).all(|at| pixel[at].abs_diff(colour[at]) < 5);
    assert!(thumbnail.pixels().all(is_near));

    std::fs::remove_file(path.join("run/report.html")).unwrap();
    output(path, "report run");
    assert!(crate::setup::page_in(&path.join("run")) == page);
}

#[test]
fn cost_in_bf16_has_the_same_flops_and_about_half_the_bytes() {
    let [single, half] = ["f32", "bf16"].map(|precision| -> Value {
        let cost = "cost --model mobilenetv1_100 --gflops 50 --gbps 8 --json --precision";
        serde_json::from_str(&output(Path::new("."), &format!("{cost} {precision}"))).unwrap()
    });
    assert_eq!(half["flops_per_step"], single["flops_per_step"]);
    for key in ["bytes_per_step", "predicted_peak_mb"] {
        let share = half[key].as_f64().unwrap() / single[key].as_f64().unwrap();
        assert!((0.5..0.6).contains(&share), "{key}: {share}");
    }
}

#[test]
fn profile_predicts_for_more_cores_and_says_that_it_does() {
    let profile = "profile --model mobilenet_mini --batch 16 --seconds 0 --cores 16 --gbps";
    let text = output(Path::new("."), &format!("{profile} 80"));
    assert!(text.lines().all(|line| line.len() <= 100) && text.contains("This is a prediction"));
    let json = output(Path::new("."), &format!("{profile} 0.001 --json"));
    let json: Value = serde_json::from_str(&json).unwrap();
    let figure = |key: &str| json[key].as_f64().unwrap();
    assert_eq!(
        figure("scheduled_speedup"),
        figure("one_core_seconds") / figure("scheduled_seconds")
    );
    // At a megabyte a second, the step's hundred take as many seconds.
    let bounded = figure("one_core_seconds") / figure("memory_bound_speedup");
    assert!((80.0..120.0).contains(&bounded), "{bounded}");
    let launches = json["worst_launches"].as_array().unwrap();
    assert!(launches.is_sorted_by(|a, b| a["lost_seconds"].as_f64() >= b["lost_seconds"].as_f64()));
    for (flags, words) in [("--cores 0", "from 1 to 1024"), ("--cores 2 --gbps 0", "above 0")] {
        let arguments = format!("profile --model mobilenet_mini {flags}");
        let result = mobigrad(Path::new("."), &arguments).assert().failure();
        assert!(String::from_utf8_lossy(&result.get_output().stderr).contains(words));
    }
}
