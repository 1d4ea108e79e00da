//! A run's settings in words, for its report.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::state::is_trained;
use super::{Freeze, Job, Settings, Trainer};
use crate::data::Dataset;
use crate::error::{Result, invalid};
use crate::model::TensorReader;
use crate::nn::Model;
use crate::task::Task;
use crate::task::classify::PLAIN;
use crate::text::last_part;

/// Names and values, in the order in which they are shown.
pub(crate) type Facts = Vec<(String, String)>;

pub(super) fn fact(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}

pub(super) fn of_job(job: &Job, start: Option<&str>) -> Facts {
    let data = job.data.as_deref().map(last_part);
    let freeze = match &job.freeze {
        Freeze::Paths(paths) => paths.join(", "),
        Freeze::Backbone => "backbone".to_owned(),
        Freeze::Auto if start.is_some() => "auto".to_owned(),
        Freeze::Auto | Freeze::None => "none".to_owned(),
    };
    vec![
        fact("data", data.as_deref().unwrap_or("the bundled Fashion-MNIST")),
        fact("start", start.unwrap_or("random weights")),
        fact("freeze", freeze),
    ]
}

/// The learned values that are not frozen.
pub(crate) fn trained_count(model: &dyn Model) -> usize {
    let trained = model.parameters().into_iter().filter(is_trained);
    trained.map(|weights| weights.shape().iter().product::<usize>()).sum()
}

pub(super) fn of_model(model: &dyn Model, input: &[usize]) -> Facts {
    vec![
        fact("parameters", model.parameter_count()),
        fact("trained parameters", trained_count(model)),
        fact("input", crate::text::input_size(input)),
    ]
}

pub(super) fn of_run(
    trainer: &Trainer,
    task: &dyn Task,
    [train, validation]: [&dyn Dataset; 2],
) -> Result<Facts> {
    let architecture = trainer.folder.and_then(|(_, saved)| saved.architecture.as_ref());
    let mut facts = Vec::from_iter(architecture.map(|model| fact("model", model.name())));
    facts.extend(trainer.facts.iter().cloned());
    facts.extend(of_model(trainer.model, &train.shape()));
    let name = task.name();
    facts.extend((name != PLAIN).then(|| fact("task", without_checksum(&name))));
    facts.extend((!train.classes().is_empty()).then(|| fact("classes", train.classes().len())));
    let splits =
        [("training", Some(train)), ("validation", Some(validation)), ("test", trainer.test)];
    let count = |(name, data): (_, Option<&dyn Dataset>)| {
        Some(fact(&format!("{name} images"), data?.len()))
    };
    facts.extend(splits.into_iter().filter_map(count));
    let mut settings = fields(&trainer.settings)?;
    settings.insert(
        "trial".into(),
        trainer.settings.trial.map(|trial| format!("{} epochs", trial.epochs)).into(),
    );
    if trainer.settings.epochs == Settings::MOST_EPOCHS {
        settings.remove("epochs");
    }
    if task.built_in().is_none() {
        settings.retain(|name, _| !["label smoothing", "balance"].contains(&&**name));
    }
    if trainer.has_own_optimizer {
        settings.retain(|name, _| !["method", "learning rate", "weight decay"].contains(&&**name));
        facts.push(fact("optimizer", "the program's own"));
    }
    facts.extend(settings.iter().map(|(name, value)| fact(name, in_words(value))));
    Ok(facts)
}

/// What a checkpoint says of its run, for a folder that has no record.
pub(super) fn in_checkpoint(path: &Path) -> Result<Facts> {
    let identity: Option<BTreeMap<String, String>> =
        TensorReader::open(path)?.metadata("identity")?;
    let facts = identity.unwrap_or_default().into_iter().map(|(name, text)| {
        let text = without_checksum(&text);
        let value = serde_json::from_str(text).unwrap_or(Value::from(text));
        (name, in_words(&value))
    });
    Ok(facts.filter(|(name, _)| name != "classes").collect())
}

pub(crate) fn without_checksum(text: &str) -> &str {
    text.split(" with checksum ").next().unwrap_or_default()
}

/// The fields of a struct, with spaces in their names.
pub(super) fn fields(value: &impl serde::Serialize) -> Result<BTreeMap<String, Value>> {
    // By way of text, so that an `f32` reads as it was typed.
    let fields: BTreeMap<String, Value> = serde_json::to_string(value)
        .and_then(|text| serde_json::from_str(&text))
        .map_err(|cause| invalid!("{cause}"))?;
    Ok(fields.into_iter().map(|(name, value)| (name.replace('_', " "), value)).collect())
}

fn in_words(value: &Value) -> String {
    let list = |words: Vec<String>| if words.is_empty() { "none".into() } else { words.join(", ") };
    match value {
        Value::Null => "none".to_owned(),
        Value::Bool(is_on) => if *is_on { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => list(items.iter().map(in_words).collect()),
        Value::Object(fields) => match serde_json::from_value(value.clone()) {
            Ok(time) => format!("{} s", std::time::Duration::as_secs_f64(&time)),
            // Switches, such as those of augmentation.
            Err(_) => list(fields.keys().filter(|&name| fields[name] == true).cloned().collect()),
        },
    }
}
