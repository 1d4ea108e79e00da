//! Folders and tables as data sets are published.

use mobigrad::data::{Dataset, Loading, Source, TableLayout};
use mobigrad::model::{Preprocessing, imagenet_classes};

use crate::assert_fails;
use crate::files::{folder_of, write};

/// Four images under each of `folders`, and then `tables`. What is opened is `start`, and the result
/// is its classes, and the images of training with validation and of test.
fn read(
    folders: &[&str],
    tables: &[(&str, &str)],
    start: &str,
    layout: &TableLayout,
) -> mobigrad::Result<(String, [usize; 2])> {
    let folder = folder_of(
        folders.iter().flat_map(|name| (1..=4).map(move |it| format!("{name}/{it}.png"))),
    );
    tables.iter().for_each(|(name, text)| write(folder.path().join(name), text));
    let layout = TableLayout {
        images: layout.images.as_ref().map(|it| folder.path().join(it)),
        ..layout.clone()
    };
    let source = Source::open_with(folder.path().join(start), &layout)?;
    let data = source.load(&Preprocessing::plain([8, 8], 3), &Loading::default(), |_, _| Ok(()))?;
    let counts = [
        data.train.labels().len() + data.validation.labels().len(),
        data.test.map_or(0, |it| it.labels().len()),
    ];
    Ok((data.train.classes().join(" "), counts))
}

fn folders(names: &[&str]) -> mobigrad::Result<(String, [usize; 2])> {
    read(names, &[], "", &TableLayout::default())
}

fn table(text: &str) -> mobigrad::Result<(String, [usize; 2])> {
    read(&["images"], &[("list.csv", text)], "list.csv", &TableLayout::default())
}

/// A table of the four images with these labels.
fn labelled(labels: [&str; 4]) -> mobigrad::Result<String> {
    let rows: String =
        labels.iter().zip(1..).map(|(label, id)| format!("{id},{label}\n")).collect();
    table(&format!("id,kind\n{rows}")).map(|(classes, _)| classes)
}

#[test]
fn splits_wrappers_and_nested_copies_are_no_classes() {
    let layouts: [(&[&str], usize); 11] = [
        (&["training_set/a", "training_set/b", "test_set/a"], 4),
        (
            &[
                "seg_train/seg_train/a",
                "seg_train/seg_train/b",
                "seg_test/seg_test/a",
                "seg_pred/seg_pred",
            ],
            4,
        ),
        (&["TrainData/a", "TrainData/b", "test2017/b"], 4),
        (&["download/pets/train/a", "download/pets/train/b", "download/pets/test/a"], 4),
        (&["a/train", "b/train", "a/test"], 4),
        (&["wrapper/a", "wrapper/b"], 0),
        (&["pets/pets/train/a", "pets/pets/train/b", "test/test"], 0),
        (&["train/a", "train/b", "test/images"], 0),
        (&["train/a", "train/b", "val"], 0),
        (&["a", "b", "test"], 0),
        (&["a", "b", "again/a", "again/b"], 0),
    ];
    for (names, tested) in layouts {
        assert_eq!(folders(names).unwrap(), ("a b".into(), [8, tested]), "{names:?}");
    }
    assert_fails(folders(&["lernen/a", "lernen/b", "prüfen/a", "prüfen/b"]), &["look like splits"]);
    assert_eq!(folders(&["steam_train", "test_tube"]).unwrap().0, "steam_train test_tube");
    assert_fails(
        read(&[], &[("pets.tar.gz", "")], "pets.tar.gz", &TableLayout::default()),
        &["archive", "unpack"],
    );
}

#[test]
fn folders_are_in_natural_order_and_one_in_any_unicode_form() {
    assert_eq!(folders(&["10", "9", "b2", "B10"]).unwrap().0, "9 10 b2 B10");
    assert_eq!(
        folders(&["train/caf\u{e9}", "train/tea", "test/cafe\u{301}"]).unwrap(),
        ("caf\u{e9} tea".into(), [8, 4])
    );
    let list = "path,label\ncaf\u{e9}/1.png,a\ncaf\u{e9}/2.png,a\ncaf\u{e9}/3.png,b\n";
    assert_eq!(
        read(&["cafe\u{301}"], &[("l.csv", list)], "l.csv", &TableLayout::default()).unwrap().1,
        [3, 0]
    );
}

#[test]
fn a_table_with_one_reading_needs_no_flag() {
    let rows = |heading: &str, row: fn(usize, &str) -> String| {
        let rows = (1..=4).map(|id| row(id, ["a", "b"][id % 2]) + "\n");
        format!("{heading}\n{}", rows.collect::<String>())
    };
    let forms = [
        rows("id,breed", |id, label| format!("{id},{label}")),
        rows("breed;photo", |id, label| format!("{label};{id}.png")),
        rows(",image_id,label", |id, label| format!("{},images/{id},{label}", id - 1)),
        rows("id,image,annotator,choice", |id, label| {
            format!("{id},/data/upload/7/0a1b2c3d-{id}.png,1,{label}")
        }),
        rows("file,label", |id, label| format!("C:\\Users\\me\\photos\\{id}.png,{label}")),
        rows("filename, a, b", |id, _| format!("{id}.png, {}, {}", 1 - id % 2, id % 2)),
    ];
    for form in forms {
        assert_eq!(table(&form).unwrap(), ("a b".into(), [4, 0]), "{form}");
    }
    for (heading, [trained, tested]) in [
        ("subset", ["train", "Test"]),
        ("where", ["training", "testing"]),
        ("is_test", ["False", "True"]),
    ] {
        let text =
            format!("id,kind,{heading}\n1,a,{trained}\n2,a,{trained}\n3,b,{trained}\n4,b,{tested}");
        assert_eq!(table(&text).unwrap().1, [3, 1], "{heading}");
    }
}

#[test]
fn a_table_with_several_readings_names_the_flag() {
    let text = "id,colour,size\n1,red,s\n2,red,m\n3,tan,s\n4,tan,m";
    assert_fails(table(text), &["`TableLayout::label_column`", "id, colour, size"]);
    let layout = TableLayout { label_column: Some("size".into()), ..TableLayout::default() };
    let twice = |layout| read(&["photos", "masks"], &[("l.csv", text)], "l.csv", layout);
    assert_fails(twice(&layout), &["`TableLayout::images`", "masks"]);
    assert_eq!(
        twice(&TableLayout { images: Some("photos".into()), ..layout.clone() }).unwrap().0,
        "m s"
    );
    assert_fails(
        read(&["train"], &[("a.csv", text), ("b.csv", text)], "", &TableLayout::default()),
        &["a.csv, b.csv"],
    );
}

#[test]
fn a_missing_file_is_not_taken_from_another_folder() {
    let text = "path,label\ncat/1,cat\ncat/2,cat\ndog/1,dog\ndog/9,dog";
    let folder = folder_of(["cat/1.png", "cat/2.png", "cat/9.png", "dog/1.png"]);
    write(folder.path().join("list.csv"), text);
    assert_fails(
        crate::files::load(folder.path().join("list.csv"), &Loading::default()),
        &["dog/9"],
    );
}

#[test]
fn each_split_s_folder_can_have_its_table() {
    let text = "filename, a, b\n1.png, 1, 0\n2.png, 1, 0\n3.png, 0, 1\n4.png, 0, 1";
    let tables = [("train/_classes.csv", text), ("test/_classes.csv", text)];
    assert_eq!(
        read(&["train", "test"], &tables, "", &TableLayout::default()).unwrap(),
        ("a b".into(), [4, 4])
    );
}

#[test]
fn spellings_of_a_label_are_one_class_unless_case_may_be_meant() {
    assert_eq!(labelled(["big cat", "Big\u{a0} cat", "BIGCAT", "dog"]).unwrap(), "big cat dog");
    assert_eq!(labelled(["disc", "disc.", "ｄｉｓｃ", "x²"]).unwrap(), "disc x²");
    assert_eq!(labelled(["7", "7.0", "10.0", "9"]).unwrap(), "7 9 10");
    assert_eq!(labelled(["A", "A", "a", "a"]).unwrap(), "A a");
    assert_fails(labelled(["a", "a", "NA", "b"]), &["line 4", "missing"]);
    assert_fails(labelled(["scab", "rust", "scab rust", "rust scab"]), &["lists", "multi-label"]);
    assert_fails(table("path,a,b\n1.png,1,0\n2.png,1,1"), &["line 3", "multi-label"]);
    assert_fails(table("id,a,b\n1,1,0\n2,1,1"), &["line 3", "multi-label"]);
    let weights: String = (0..12).map(|row| format!("{row}.png,{}.5\n", 60 + row)).collect();
    assert_fails(table(&format!("path,kg\n{weights}")), &["measurements"]);
}

#[test]
fn imagenet_s_folders_are_scored_by_id_or_index() {
    let folder = folder_of(["n01440764/1.png", "n02102040/1.png", "999/1.png"]);
    let (source, input) = (Source::open(folder.path()).unwrap(), Preprocessing::plain([8, 8], 3));
    let loaded =
        source.load_for_scoring(&imagenet_classes(), &input, &Loading::default(), |_, _| Ok(()));
    assert_eq!(loaded.unwrap().0.labels(), [999, 0, 217]);
}

#[test]
fn a_table_beside_folders_that_only_store_images_has_the_labels() {
    let (text, layout) = ("id,kind\n1,a\n2,a\n3,b\n4,b", TableLayout::default());
    let tables = [("train.csv", text), ("sample_submission.csv", text)];
    for stores in [&["train/train", "test/test"][..], &["ISIC_Training_Input", "ISIC_Test_Input"]] {
        assert_eq!(read(stores, &tables, "", &layout).unwrap(), ("a b".into(), [4, 0]));
    }
    assert_eq!(read(&["cat", "dog"], &tables, "", &layout).unwrap().0, "cat dog");
    let split = "id,kind,split\n1,a,train\n2,a,train\n3,b,train\n4,b,test";
    assert_fails(
        read(&["train"], &[("train/list.csv", split)], "", &layout),
        &["splits of its own"],
    );
}

#[test]
fn no_row_and_no_split_column_is_passed_over() {
    assert_eq!(labelled(["other", "other", "target", "target"]).unwrap(), "other target");
    assert_fails(table("id,kind\n8,a\n9,b\n1,a\n2,a\n3,b"), &["2 of the images cannot be read"]);
    assert_fails(
        table("id,label,set\n1,a,\n2,a,\n3,b,\n4,b,test"),
        &["line 2", "`TableLayout::split_column` none"],
    );
    assert_eq!(table("id,label,train_flag\n1,a,1\n2,a,1\n3,b,1\n4,b,0").unwrap().1, [3, 1]);
}

#[test]
fn folders_that_only_resemble_splits_or_copies_are_not_taken_for_them() {
    let sessions: Vec<_> =
        (0..8).map(|index| format!("{}/{}", 1 + index / 2, 1 + index % 2)).collect();
    assert_eq!(folders(&Vec::from_iter(sessions.iter().map(String::as_str))).unwrap().0, "1 2 3 4");
    assert_fails(folders(&["bus", "car", "train/steam", "train/diesel"]), &["may be a split"]);
}
