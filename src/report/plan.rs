//! What a run has chosen, as it is printed at its start.

use super::text::{printable, scaled, short_duration};
use crate::model::{Fit, Preprocessing};
use crate::task::classify::PLAIN;
use crate::text::input_size;
use crate::train::{Plan, Settings, without_checksum};

pub(super) fn text(plan: &Plan) -> String {
    let settings = plan.settings;
    let architecture = plan.description.and_then(|description| description.architecture.as_ref());
    let name = architecture.map(|it| format!("{}, ", printable(it.name()))).unwrap_or_default();
    let cut = architecture.and_then(|it| it.last_block()).map(|last| format!("cut after {last}, "));
    let name = name + &cut.unwrap_or_default();
    let fitting = plan.description.map(|it| fitting(&it.preprocessing)).unwrap_or_default();
    let mut recipe = format!("{}, batch {}", length(settings), settings.batch);
    if plan.has_recipe {
        let method = format!("{:?}", settings.method).to_lowercase();
        recipe += &format!(", {method} at {:.1e}", settings.learning_rate);
    }
    let mut augmentation = settings.augmentation.to_string();
    if settings.first_scale < 1.0 {
        augmentation +=
            &format!("; the images start at {:.0}% of their size", 100.0 * settings.first_scale);
    }
    let ranks = if plan.ranks > 1 { format!(" on {} ranks", plan.ranks) } else { String::new() };
    let lines = [
        Some(("model", format!("{name}{} parameters", scaled(plan.parameters as f64)))),
        Some(("input", input_size(&plan.input) + &fitting)),
        (plan.task != PLAIN).then(|| ("task", printable(without_checksum(&plan.task)))),
        Some(("recipe", recipe)),
        plan.has_recipe.then_some(("augmentation", augmentation)),
        Some((
            "machine",
            format!(
                "threads {}{ranks}, {}, FMA peak {:.0} GFLOP/s",
                plan.threads, settings.precision, plan.peak_gflops_per_s
            ),
        )),
    ];
    lines.into_iter().flatten().map(|(name, text)| format!("{name:12}  {text}\n")).collect()
}

fn fitting(input: &Preprocessing) -> String {
    let mut text = match input.fit {
        Fit::Crop => ", a crop of the centre",
        Fit::Stretch => ", the whole image stretched",
        Fit::Pad => ", the whole image padded",
    }
    .to_owned();
    if input.bits != 16 {
        text += &format!(", {} bits of 16", input.bits);
    }
    if input.background != u8::MAX {
        text += &format!(", over a background of {}", input.background);
    }
    text
}

fn length(settings: &Settings) -> String {
    let Settings { epochs, trial, time_budget, .. } = *settings;
    let time = time_budget.map(|time| short_duration(time.as_secs_f64()));
    let count = match trial.map(|trial| trial.epochs).filter(|&trial| trial < epochs) {
        Some(trial) => format!("epochs {trial}, or {epochs} if those gain much"),
        None => format!("epochs {epochs}"),
    };
    match time {
        Some(time) if epochs == Settings::MOST_EPOCHS => format!("as many epochs as fit in {time}"),
        Some(time) => format!("{count}, within {time}"),
        None => count,
    }
}
