use mobigrad::data::Arrays;
use mobigrad::ndarray::Array2;
use mobigrad::nn::Sequential;
use mobigrad::report::{evaluation_text, op_table};
use mobigrad::train::{Trainer, evaluate};

use crate::setup::{data, fit, net, settings};

fn cells<'a>(text: &'a str, first: &str) -> Vec<&'a str> {
    let mut rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|cells| cells.first() == Some(&first))
        .unwrap_or_else(|| panic!("no {first} in\n{text}"))
}

#[test]
fn the_op_table_keeps_the_passes_apart() {
    let table =
        op_table(&fit(Trainer::new(&net(), settings(1, 16)), &data(100, 0)).unwrap().ledger);
    assert_eq!(
        cells(&table, "FLOPs")[1..5],
        ["forward", "backprop_input", "backprop_filter", "argmax_grad"]
    );
    // 100 images of 8x8, a 3x3x3x12 filter, and no gradient for the images.
    assert_eq!(cells(&table, "conv2d")[1..], ["4.15M", "-", "4.15M", "-", "-", "8.29M"]);
    // 4x4x12 windows: three comparisons forward, and one routing back.
    assert_eq!(cells(&table, "max_pool2d")[1..], ["57.6k", "-", "-", "19.2k", "-", "76.8k"]);
    assert!(table.lines().all(|line| line.len() <= 100));
}

#[test]
fn a_class_that_is_never_predicted_shows_with_any_number_of_classes() {
    for classes in [2, 12, 1000] {
        let names =
            (0..classes).map(|class| format!("class{class} \x1b[31m{}", "long ".repeat(30)));
        let labels = (0..21).map(|image| usize::from(image == 0)).collect();
        let data = Arrays::new(Array2::zeros((21, classes)), labels, names).unwrap();
        let text = evaluation_text(&evaluate(&Sequential::new(), &data, 8, |_, _| Ok(())).unwrap());
        assert!(text.starts_with("accuracy 95.2%"));
        assert!(cells(&text, "class1").ends_with(&["1", "-", "0.0%"]));
        assert!(text.lines().all(|line| line.len() <= 100 && !line.contains('\x1b')), "{text}");
    }
}
