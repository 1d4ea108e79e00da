//! The confusion matrix: a table of counts for a few classes, and a heat map for many.

use maud::{Markup, html};

use super::card;
use crate::report::profile::ratio;
use crate::train::Review;

/// The most classes that get a table.
pub(super) const MOST_NAMED: usize = 20;
/// The most rows of a heat map. Past that, neighbouring classes share one.
const MOST_ROWS: usize = 100;
const SHADES: usize = 8;

pub(super) fn matrix(review: &Review, names: &[String]) -> Markup {
    let each = names.len().div_ceil(MOST_ROWS).max(1);
    let side = names.len().div_ceil(each);
    // Right answers are kept apart, so that mistakes within a group do not count as right.
    let (mut right, mut wrong) = (vec![0.0; side], vec![0.0; side * side]);
    for &[label, predicted, images] in &review.pairs {
        let (row, column) = (label / each, predicted / each);
        *if label == predicted { &mut right[row] } else { &mut wrong[row * side + column] } +=
            images as f64;
    }
    let mut note = "A row is the right class, and a column the predicted one.".to_owned();
    if each > 1 {
        note += &format!(" Each stands for {each} classes, and only the mistakes are shown.");
        right.fill(0.0);
    }
    let content = if side <= MOST_NAMED {
        counts(&right, &wrong, names)
    } else {
        heat_map(&right, &wrong, names)
    };
    card("Confusion matrix", &note, html! { div.confusion { (content) } })
}

/// From 0 to [`SHADES`]. The root keeps a rare mistake visible beside a common one.
fn shade(images: f64, most: f64) -> usize {
    ((ratio(images, most).sqrt() * SHADES as f64).ceil() as usize).min(SHADES)
}

fn counts(right: &[f64], wrong: &[f64], names: &[String]) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                tr {
                    th {}
                    @for (column, name) in names.iter().enumerate() { th title=(name) { (column) } }
                }
                @for (row, name) in names.iter().enumerate() {
                    @let wrong = &wrong[row * names.len()..][..names.len()];
                    @let all = right[row] + wrong.iter().sum::<f64>();
                    tr {
                        th title=(name) { bdi { (name) } " " span.soft { (row) } }
                        @for (column, &images) in wrong.iter().enumerate() {
                            @let (images, kind) =
                                if row == column { (right[row], "c0") } else { (images, "miss") };
                            td class=(kind) style={ "--shade:" (shade(images, all)) }
                               title={ (name) ", taken for " (names[column]) } {
                                @if images > 0.0 { (images) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn heat_map(right: &[f64], wrong: &[f64], names: &[String]) -> Markup {
    let side = right.len();
    // One path for each shade keeps ten thousand cells small.
    let layer = |kind: &str, values: &[f64], stride: usize| {
        let most = values.iter().copied().fold(0.0, f64::max);
        let mut cells = vec![Vec::new(); SHADES + 1];
        for (at, &images) in values.iter().enumerate().filter(|(_, images)| **images > 0.0) {
            cells[shade(images, most)].push(at * stride);
        }
        html! {
            @for (shade, cells) in cells.iter().enumerate().filter(|(_, cells)| !cells.is_empty()) {
                path class=(kind) style={ "--shade:" (shade) }
                     d={ @for at in cells { "M" (at % side) " " (at / side) "h1v1h-1z" } } {}
            }
        }
    };
    html! {
        figure {
            p.soft { "from " bdi { (names[0]) } }
            svg viewBox={ "0 0 " (side) " " (side) } role="img" aria-label="confusion matrix" {
                (layer("miss", wrong, 1))
                (layer("c0", right, side + 1))
            }
            p.soft { "to " bdi { (names[names.len() - 1]) } }
        }
    }
}
