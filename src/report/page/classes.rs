//! What the best epoch made of a set of images.

use maud::{Markup, html};

use super::{bar, card, confusion, table};
use crate::report::evaluation::commonest;
use crate::report::text::{percent, printable};
use crate::train::{ClassScore, Mistake, Review};

pub(super) fn section(split: &str, review: &Review) -> Markup {
    let names: Vec<_> = review.classes.iter().map(|class| printable(&class.name)).collect();
    let is_many = names.len() > confusion::MOST_NAMED;
    let images = review.classes.iter().fold(0usize, |sum, class| sum.saturating_add(class.images));
    let order = if is_many { "The lowest recall comes first." } else { "" };
    html! {
        h2 {
            (split)
            span.soft {
                " " (percent(review.accuracy)) " of " (images) " images right, "
                "at epoch " (review.epoch)
            }
        }
        div.two {
            (confusion::matrix(review, &names))
            (card("Precision and recall", order, scores(&review.classes, &names, is_many)))
        }
        @if is_many && !review.mistakes.is_empty() {
            @let rows = commonest(&review.pairs).into_iter().map(|[label, predicted, images]| {
                [names[label].clone(), names[predicted].clone(), images.to_string()]
            });
            (card("Commonest confusions", "", html! {
                div.names { (table(["class", "mistaken for", "images"], rows)) }
            }))
        }
        @if !review.mistakes.is_empty() {
            (card("Worst mistakes", "Highest loss first. Some may be wrongly labelled.", html! {
                div.mistakes { @for mistake in &review.mistakes { (figure(mistake, &names)) } }
            }))
        }
    }
}

fn scores(classes: &[ClassScore], names: &[String], worst_first: bool) -> Markup {
    let mut rows: Vec<_> = classes.iter().zip(names).collect();
    if worst_first {
        let recall = |class: &ClassScore| class.recall.unwrap_or(f32::INFINITY);
        rows.sort_by(|(a, _), (b, _)| recall(a).total_cmp(&recall(b)));
    }
    let share = |share: Option<f32>| match share {
        Some(share) => bar(&percent(share), (share.into(), 1.0), 0),
        None => bar("-", (0.0, 1.0), 0),
    };
    let rows = rows.into_iter().map(|(class, name)| {
        [html! { (name) }, html! { (class.images) }, share(class.precision), share(class.recall)]
    });
    html! { div.bars.scores { (table(["class", "images", "precision", "recall"], rows)) } }
}

fn figure(mistake: &Mistake, names: &[String]) -> Markup {
    let file = mistake.file.as_ref().map(printable);
    let file = file.unwrap_or_else(|| format!("image {}", mistake.index));
    let (label, predicted) = (&names[mistake.label], &names[mistake.predicted]);
    html! {
        figure title={ (file) "\n" (label) ", taken for " (predicted) } {
            @if let Some(jpeg) = &mistake.thumbnail {
                img src={ "data:image/jpeg;base64," (jpeg) } alt=(file);
            }
            figcaption {
                b { (label) }
                div.wrong { "as " bdi { (predicted) } }
                div.soft { (percent(mistake.confidence)) " sure" }
                div.soft.file { bdi { (file) } }
            }
        }
    }
}
