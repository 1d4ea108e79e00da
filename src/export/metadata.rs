//! What every format says about a model beside its graph.

use serde_json::json;

use crate::model::{Description, Fit, Preprocessing};

pub const INPUT: &str = "images";

pub fn graph_name(description: &Description) -> String {
    format!("mobigrad:{}", description.architecture.as_ref().map_or("", |it| it.name()))
}

/// Each key with its JSON. The mean and deviation are left out, so that nobody applies them twice.
pub fn entries(description: &Description, layout: &str) -> [(&'static str, String); 3] {
    let Preprocessing { size, fit, crop_fraction, background, bits, interpolation, .. } =
        &description.preprocessing;
    let mut steps = json!({
        "size": size,
        "fit": fit,
        "background": background,
        "bits": bits,
        "interpolation": interpolation,
        "layout": layout,
        "range": [0, 1],
    });
    // A program that was written for version 1 then fails, where it would have cropped.
    if *fit == Fit::Crop {
        steps["crop_fraction"] = json!(crop_fraction);
    }
    let version = if (*fit, *background, *bits) == (Fit::Crop, 255, 16) { 1 } else { 2 };
    [
        ("format_version", json!(version)),
        ("labels", json!(description.classes)),
        ("preprocessing", steps),
    ]
    .map(|(key, value)| (key, value.to_string()))
}
