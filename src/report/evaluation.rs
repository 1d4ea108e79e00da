use super::text::{percent, printable, table};
use crate::data::Scope;
use crate::task::classify::{ACCURACY, BALANCED_ACCURACY};
use crate::train::{Evaluation, Metric, Scores};

/// The most classes whose confusion matrix fits the width.
const MATRIX_CLASSES: usize = 12;

/// Accuracy, each class's precision and recall, and the confusion matrix. With many classes, the
/// commonest confusions stand for the matrix.
pub fn evaluation_text(evaluation: &Evaluation) -> String {
    format!("{}\n\n{}\n\n{}", headline(evaluation), class_table(evaluation), confusions(evaluation))
}

/// One line on which images a score is of. `has_fingerprints` is whether the model came with any.
pub fn scope_text(scope: &Scope, has_fingerprints: bool) -> String {
    let images = match scope.split {
        "all" => "Scored all of the data".to_owned(),
        "held-out" => "Scored a fifth of the data, which calibration did not see".to_owned(),
        split => format!("Scored the {split} split"),
    };
    match (has_fingerprints, scope.is_training_accuracy) {
        (false, _) => format!("{images}, with no fingerprints to check for training images."),
        (_, true) => {
            format!("{images}. The model was trained on every image: this is a training accuracy.")
        }
        _ => format!(
            "{images}, and left out {} images that the model was trained on.",
            scope.left_out
        ),
    }
}

/// A metric's name in words, and its value.
pub(super) fn metric_text(metric: &Metric) -> (String, String) {
    match &*metric.name {
        ACCURACY => (metric.name.clone(), percent(metric.value)),
        BALANCED_ACCURACY => ("mean recall".to_owned(), percent(metric.value)),
        name if metric.value == 0.0 || (1e-3..99.0).contains(&metric.value.abs()) => {
            (printable(name), format!("{:.3}", metric.value))
        }
        name => (printable(name), format!("{:.1e}", metric.value)),
    }
}

pub(super) fn scores_text(scores: &Scores) -> String {
    let metrics =
        scores.metrics.iter().map(metric_text).map(|(name, value)| format!("{name} {value}, "));
    format!("{}loss {:.3}", metrics.collect::<String>(), scores.loss)
}

pub(super) fn headline(evaluation: &Evaluation) -> String {
    let has_top_5 = evaluation.classes().len() > 5;
    let top_5 = has_top_5.then(|| format!(", top-5 {}", percent(evaluation.top_accuracy(5))));
    format!(
        "accuracy {}{}, mean recall {}, on {} images",
        percent(evaluation.accuracy()),
        top_5.unwrap_or_default(),
        percent(evaluation.balanced_accuracy()),
        evaluation.verdicts().len()
    )
}

/// It leaves out the classes that are neither present nor predicted.
pub(super) fn class_table(evaluation: &Evaluation) -> String {
    let classes =
        evaluation.classes().into_iter().filter(|class| class.precision.or(class.recall).is_some());
    let rows = classes.map(|class| {
        let [precision, recall] =
            [class.precision, class.recall].map(|share| share.map_or("-".to_owned(), percent));
        [class.name, class.images.to_string(), precision, recall]
    });
    table(["class", "images", "precision", "recall"], 1, rows)
}

fn confusions(evaluation: &Evaluation) -> String {
    let names: Vec<_> = evaluation.classes().into_iter().map(|class| class.name).collect();
    if names.len() <= MATRIX_CLASSES {
        let rows = evaluation.confusion().into_iter().zip(&names).enumerate().map(
            |(index, (counts, name))| {
                [format!("{index} {name}")]
                    .into_iter()
                    .chain(counts.into_iter().map(|count| count.to_string()))
            },
        );
        let numbers = (0..names.len()).map(|index| index.to_string());
        return table(["predicted as".to_owned()].into_iter().chain(numbers), 1, rows);
    }
    let rows = commonest(&evaluation.pairs()).into_iter().map(|[label, predicted, images]| {
        [names[label].clone(), names[predicted].clone(), images.to_string()]
    });
    table(["class", "mistaken for", "images"], 2, rows)
}

/// The 20 commonest mistakes among the cells of a confusion matrix.
pub(super) fn commonest(pairs: &[[usize; 3]]) -> Vec<[usize; 3]> {
    let mut wrong: Vec<_> = pairs.iter().copied().filter(|pair| pair[0] != pair[1]).collect();
    wrong.sort_by_key(|&[.., images]| std::cmp::Reverse(images));
    wrong.truncate(20);
    wrong
}
