use std::path::PathBuf;

use mobigrad::data::{Augmentation, Dataset, Images, Loading, Source};
use mobigrad::model::Preprocessing;

use crate::assert_fails;
use crate::files::{folder_of, load, write};

fn numbered(folder: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |index| format!("{folder}/{index}.png"))
}

fn paths(images: &Images) -> Vec<PathBuf> {
    (0..images.labels().len()).map(|index| images.path(index).unwrap().to_owned()).collect()
}

#[test]
fn images_are_read_whatever_their_names() {
    let names = ["a.jpg", "b.JPG", "c.JPEG", "with spaces.png", "no-extension", "deeper/d.png"];
    let mut names = names.map(|name| PathBuf::from("train/cat").join(name)).to_vec();
    names.extend(["train/dog/1.png", "valid/dog/1.png"].map(PathBuf::from));
    // Other systems allow no such name.
    #[cfg(target_os = "linux")]
    names.push(
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"train/cat/caf\xe9.png")
            .into(),
    );
    let data = load(folder_of(&names).path(), &Loading::default()).unwrap();
    assert_eq!(data.train.class_counts(), [names.len() - 2, 1]);
}

#[test]
fn litter_is_neither_an_image_nor_a_class() {
    let classes = numbered("cat", 2).chain(numbered("dog", 2));
    let litter = ["__MACOSX/cat/1.png", ".ipynb_checkpoints/1.png", "cat/.ipynb_checkpoints/1.png"];
    let folder = folder_of(classes.chain(litter.map(String::from)));
    for name in [".DS_Store", "cat/.DS_Store", "cat/._1.jpg", "dog/Thumbs.db"] {
        write(folder.path().join(name), "no image at all, however it is named");
    }
    write(folder.path().join("dog/notes.txt"), "BMW 0.25 0.5 0.75 1.0\n");
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", folder.path().join("dog/.#notes.txt")).unwrap();
    let data = load(folder.path(), &Loading::default()).unwrap();
    assert_eq!(data.train.classes(), ["cat", "dog"]);
    assert_eq!([data.train.class_counts(), data.validation.class_counts()], [[1, 1]; 2]);
    assert_eq!(data.findings.ignored, [folder.path().join("dog/notes.txt")]);
}

#[test]
fn unreadable_images_are_all_named_and_skipped_only_on_request() {
    let folder = folder_of(numbered("cat", 3).chain(numbered("dog", 3)));
    let whole = std::fs::read(folder.path().join("cat/0.png")).unwrap();
    write(folder.path().join("cat/empty.jpg"), "");
    write(folder.path().join("dog/cut.png"), &whole[..whole.len() / 2]);
    write(folder.path().join("dog/phone.HEIC"), b"\0\0\0\x18ftypheic\0\0\0\0");
    let words = ["empty.jpg", "cut.png", "phone.HEIC", "`Loading::skip_unreadable`"];
    assert_fails(load(folder.path(), &Loading::default()), &words);
    let skipping = Loading { skip_unreadable: true, ..Loading::default() };
    let data = load(folder.path(), &skipping).unwrap();
    assert_eq!((data.findings.unreadable.len(), data.train.class_counts()), (3, vec![2, 2]));

    write(folder.path().join("eel/only.png"), "");
    assert_fails(load(folder.path(), &skipping), &["\"eel\" has no readable"]);
}

#[test]
fn classes_match_by_name_between_splits() {
    let names = [
        "train/ant/1.png",
        "train/bee/1.png",
        "train/cow/1.png",
        "val/cow/1.png",
        "test/bee/1.png",
    ];
    let data = load(folder_of(names).path(), &Loading::default()).unwrap();
    assert_eq!((data.validation.labels(), data.test.unwrap().labels()), (&[2][..], &[1][..]));
    let folder = folder_of(names.into_iter().chain(["val/doe/1.png"]));
    assert_fails(Source::open(folder.path()), &["\"doe\"", "no training images"]);
}

#[test]
fn a_class_can_have_the_name_of_a_split() {
    let classes = |names: &[&str]| Ok(Source::open(folder_of(names).path())?.classes().to_vec());
    assert_eq!(
        classes(&["bus/1.png", "car/1.png", "train/1.png"]).unwrap(),
        ["bus", "car", "train"]
    );
    assert_eq!(classes(&["control/1.png", "test/1.png"]).unwrap(), ["control", "test"]);
    assert_eq!(classes(&["val/cat/1.png", "test/dog/1.png"]).unwrap(), ["cat", "dog"]);
    assert_fails(
        classes(&["cat/1.png", "dog/1.png", "val/cat/1.png"]),
        &["val: is a split", "train/"],
    );
    assert_fails(classes(&["train/1.png", "test1/1.png"]), &["no folders of images"]);
}

#[test]
fn scoring_uses_the_classes_of_the_model() {
    let (folder, preprocessing) =
        (folder_of(["ant/1.png", "cow/1.png"]), Preprocessing::plain([8, 8], 3));
    let load = |classes: [&str; 3]| {
        let (source, classes) = (Source::open(folder.path())?, classes.map(String::from));
        source.load_for_scoring(&classes, &preprocessing, &Loading::default(), |_, _| Ok(()))
    };
    assert_eq!(load(["cow", "bee", "ant"]).unwrap().0.labels(), [2, 0]);
    assert_fails(load(["ant", "bee", "doe"]), &["no class \"cow\""]);
}

#[test]
fn layouts_that_cannot_work_are_explained() {
    let load = |names: &[&str]| load(folder_of(names).path(), &Loading::default());
    assert_fails(load(&[]), &["no folders of images"]);
    assert_fails(load(&["1.png", "2.png"]), &["no folders of images"]);
    assert_fails(load(&["cat/1.png", "cat/2.png"]), &["only class is \"cat\""]);
    assert_fails(load(&["cat/1.png", "dog/1.png"]), &["none can be held out"]);
    assert_fails(load(&["train/cat/1.png", "val/cat/1.png", "valid/cat/1.png"]), &["same split"]);
}

#[test]
fn the_held_out_split_is_stratified_and_seeded() {
    let folder =
        folder_of(numbered("cat", 40).chain(numbered("dog", 10)).chain(numbered("eel", 1)));
    let held =
        |seed| load(folder.path(), &Loading { seed, ..Loading::default() }).unwrap().validation;
    assert_eq!(held(0).class_counts(), [8, 2, 0]);
    assert_eq!(paths(&held(0)), paths(&held(0)));
    assert_ne!(paths(&held(0)), paths(&held(1)));
}

#[test]
fn copies_of_an_image_stay_on_one_side_of_our_split() {
    let names: Vec<_> = numbered("cat", 10).chain(numbered("dog", 10)).collect();
    let folder = folder_of(&names);
    for path in names.iter().map(|name| folder.path().join(name)) {
        std::fs::copy(&path, path.with_extension("copy.png")).unwrap();
    }
    let held = paths(&load(folder.path(), &Loading::default()).unwrap().validation);
    assert_eq!(held.len(), 8);
    assert!(
        held.chunks(2)
            .all(|pair| std::fs::read(&pair[0]).unwrap() == std::fs::read(&pair[1]).unwrap())
    );
}

#[test]
fn an_image_in_two_splits_is_named() {
    let folder = folder_of(["train/cat/1.png", "train/dog/1.png", "validation/cat/1.png"]);
    let pair = ["validation/cat/again.png", "train/cat/1.png"].map(|name| folder.path().join(name));
    std::fs::copy(&pair[1], &pair[0]).unwrap();
    assert_eq!(load(folder.path(), &Loading::default()).unwrap().findings.duplicates, [pair]);
}

#[test]
fn images_past_the_cache_give_the_same_batches() {
    let folder = folder_of(numbered("cat", 10).chain(numbered("dog", 10)));
    let load = |memory_bytes, disk_bytes| {
        load(folder.path(), &Loading { memory_bytes, disk_bytes, ..Loading::default() })
            .unwrap()
            .train
    };
    let augmentation = Augmentation { crop: true, ..Augmentation::default() };
    let read = |images: &Images| {
        images.batches(20).augmented(augmentation, 3).get(0).map(|batch| batch.images.to_array())
    };
    let (in_memory, on_disk, everywhere) = (load(1 << 20, 0), load(0, 1 << 20), load(1000, 1000));
    let expected = read(&in_memory).unwrap();
    assert_eq!(read(&everywhere).unwrap(), expected);
    // Only what is past both bounds needs its file again.
    drop(folder);
    assert_eq!(read(&on_disk).unwrap(), expected);
    assert_fails(read(&everywhere), &[".png"]);
}
