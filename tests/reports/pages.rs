use std::path::Path;

use mobigrad::report::write_page;
use mobigrad::train::{Existing, Record};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::setup::{HOSTILE, message, page_in, run_in, stripes};

const CLASSES: [&str; 3] = ["plain", HOSTILE, "\"><script>\x1b[31m"];

fn finished_run() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    run_in(folder.path(), &stripes(60, &CLASSES), Existing::Refuse).unwrap();
    folder
}

fn rebuilt(folder: &Path) -> mobigrad::Result<String> {
    write_page(&Record::read(folder)?, folder.join("report.html")).map(|()| page_in(folder))
}

/// Changes each JSON value in a file.
fn edit(folder: &Path, name: &str, change: impl Fn(&mut Value)) {
    let text = std::fs::read_to_string(folder.join(name)).unwrap();
    let lines = text.lines().map(|line| {
        let mut value = serde_json::from_str(line).unwrap();
        change(&mut value);
        value.to_string() + "\n"
    });
    std::fs::write(folder.join(name), lines.collect::<String>()).unwrap();
}

#[test]
fn the_folder_alone_gives_the_page_that_the_run_wrote_and_names_stay_text() {
    let folder = finished_run();
    let written = page_in(folder.path());
    assert!(written.contains("&lt;img src=x onerror=alert(1)&gt;"));
    assert!(
        !written.contains(HOSTILE) && !written.contains("<script") && !written.contains('\x1b')
    );
    assert!(rebuilt(folder.path()).unwrap() == written);

    for path in ["metrics.jsonl", "record.json"].map(|name| folder.path().join(name)) {
        let text = std::fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
        std::fs::write(path, format!("\u{feff}{text}\r\n")).unwrap();
    }
    assert!(rebuilt(folder.path()).unwrap() == written);
}

#[test]
fn the_matrix_and_the_mistakes_are_those_of_the_best_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = run_in(folder.path(), &stripes(60, &CLASSES), Existing::Refuse).unwrap();
    let (page, verdicts) = (page_in(folder.path()), outcome.validation.verdicts());
    let cells = page.split("<td class=").skip(1).map(|cell| {
        let text = cell.split("</td>").next().unwrap().rsplit('>').next().unwrap();
        text.parse().unwrap_or(0)
    });
    assert_eq!(cells.collect::<Vec<u32>>(), outcome.validation.confusion().concat());

    let mut wrong: Vec<_> = (0..60).filter(|&image| verdicts[image].rank > 0).collect();
    wrong.sort_by(|&a, &b| verdicts[b].loss.total_cmp(&verdicts[a].loss));
    let shown = page.split("<bdi>image ").skip(1).map(|rest| rest.split('<').next().unwrap());
    assert_eq!(shown.map(|index| index.parse().unwrap()).collect::<Vec<usize>>(), wrong[..24]);
}

#[test]
fn with_a_thousand_classes_the_page_stays_small_and_names_each() {
    let names: Vec<_> = (0..1000).map(|class| format!("class number {class}")).collect();
    let folder = tempfile::tempdir().unwrap();
    run_in(folder.path(), &stripes(2000, &names), Existing::Refuse).unwrap();
    let page = page_in(folder.path());
    assert!(page.len() < 400_000, "{} bytes", page.len());
    assert!(names.iter().all(|name| page.contains(&format!("<td>{name}</td>"))));
    assert!(page.contains("Each stands for 10 classes") && page.contains("Commonest confusions"));
}

fn page_of_fixture(run: &str) -> String {
    let record = Record::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(run)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    write_page(&record, folder.path().join("report.html")).unwrap();
    page_in(folder.path())
}

#[test]
fn a_record_of_format_version_1_gives_every_part() {
    let page = page_of_fixture("tests/reports/version1");
    for words in ["<dd>tiny</dd>", "id=\"roofline\"", "Confusion matrix", "base64,", "/0.png"] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn a_folder_from_before_records_gives_its_curves_and_settings() {
    let page = page_of_fixture("tests/fixtures/version1/run");
    for words in ["4 of 8 epochs", "id=\"accuracy\"", "<dt>learning rate</dt>", "Resuming the run"]
    {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn a_damaged_record_is_explained_and_does_not_stop_a_resumption() {
    let damages: [fn(&Path); 2] = [
        |folder| std::fs::write(folder.join("record.json"), "").unwrap(),
        |folder| edit(folder, "record.json", |it| it["validation"]["pairs"] = json!([[0, 3, 1]])),
    ];
    for damage in damages {
        let folder = finished_run();
        damage(folder.path());
        assert!(message(rebuilt(folder.path())).contains("record.json: is damaged"));
        run_in(folder.path(), &stripes(60, &CLASSES), Existing::Resume).unwrap();
        assert!(rebuilt(folder.path()).unwrap().contains("Confusion matrix"));
    }
}

#[test]
fn a_newer_record_and_a_folder_with_no_run_are_refused() {
    let folder = finished_run();
    let (path, data) = (folder.path(), stripes(60, &CLASSES));
    edit(path, "record.json", |record| *record = json!({ "format_version": 900 }));
    assert!(message(rebuilt(path)).contains("newer"));
    assert!(message(run_in(path, &data, Existing::Resume)).contains("newer"));
    run_in(path, &data, Existing::Overwrite).unwrap();

    for (metrics, words) in [("", "holds no epoch"), ("{\"epoch\": 1}", "missing field")] {
        std::fs::write(path.join("metrics.jsonl"), metrics).unwrap();
        assert!(message(rebuilt(path)).contains(words));
    }
    std::fs::remove_file(path.join("metrics.jsonl")).unwrap();
    assert!(message(rebuilt(path)).contains("no run folder"));
}

#[test]
fn several_ranks_show_their_communication() {
    let folder = finished_run();
    assert!(!page_in(folder.path()).contains("rank"));
    edit(folder.path(), "metrics.jsonl", |metrics| {
        metrics["communication_seconds"] = json!(metrics["seconds"].as_f64().unwrap() / 4.0);
        metrics["ranks"] = json!(3);
    });
    let page = rebuilt(folder.path()).unwrap();
    for words in ["on 3 ranks", "waiting for other ranks", "<th>comm wait</th>", "<td>25%</td>"] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn extreme_figures_still_give_a_page() {
    let folder = finished_run();
    for extreme in [0.0, -1.0, 1e-30, 3e38] {
        let spoil = |value: &mut Value| {
            let numbers = value.as_object_mut().unwrap().values_mut().filter(|it| it.is_f64());
            numbers.for_each(|number| *number = json!(extreme));
        };
        edit(folder.path(), "metrics.jsonl", spoil);
        edit(folder.path(), "record.json", |record| {
            spoil(&mut record["machine"]);
            record["kernels"].as_array_mut().unwrap().iter_mut().for_each(spoil);
        });
        let page = rebuilt(folder.path()).unwrap();
        assert!(page.len() < 100_000 && page.contains("id=\"roofline\""));
    }
}
