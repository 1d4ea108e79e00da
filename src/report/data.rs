use super::text::{printable, table};
use crate::data::{Dataset, Findings, Splits};

/// The count of each class in each split.
pub(super) fn class_table(data: &Splits) -> String {
    let splits = [
        ("train", Some(&data.train)),
        ("validation", Some(&data.validation)),
        ("test", data.test.as_ref()),
    ];
    let (names, counts): (Vec<_>, Vec<_>) = splits
        .into_iter()
        .filter_map(|(name, images)| Some((name, images?.class_counts())))
        .unzip();
    let row = |name: &str, count: &dyn Fn(&[usize]) -> usize| {
        [vec![name.to_owned()], counts.iter().map(|counts| count(counts).to_string()).collect()]
            .concat()
    };
    let classes = data.train.classes().iter().enumerate();
    let rows = classes.map(|(class, name)| row(name, &|counts| counts[class]));
    table(
        [vec!["class"], names].concat(),
        1,
        rows.chain([row("all", &|counts| counts.iter().sum())]),
    )
}

/// A line for each thing that was left out of a data set or looks wrong in it. It is empty if there
/// is none.
pub fn findings_text(findings: &Findings) -> String {
    // Annotations beside the images can run to thousands of files.
    const MOST_IGNORED: usize = 10;
    let skipped = findings.unreadable.iter().map(|error| format!("warning: skipped {error}"));
    let duplicates = findings.duplicates.first().map(|[scored, trained]| {
        let (count, scored, trained) = (findings.duplicates.len(), scored.display(), trained.display());
        format!("note: left {count} copies of training images out of the scores, such as {scored}, which is {trained}")
    });
    let seen = (findings.seen > 0).then(|| {
        format!(
            "note: left {} images out of the scores that the starting weights were trained on",
            findings.seen
        )
    });
    let conflicts = findings.conflicts.iter().map(|files| {
        let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        format!(
            "warning: left out {}, which have the same pixels and different labels",
            names.join(" and ")
        )
    });
    let notes = findings.notes.iter().map(|note| format!("note: {note}"));
    let ignored = (findings.ignored.iter().take(MOST_IGNORED))
        .map(|path| format!("note: ignored {}, which is no image of a class", path.display()));
    let more = findings.ignored.len().saturating_sub(MOST_IGNORED);
    let more = (more > 0).then(|| format!("note: ignored {more} more"));
    skipped
        .chain(conflicts)
        .chain(duplicates)
        .chain(seen)
        .chain(notes)
        .chain(ignored)
        .chain(more)
        .map(|line| printable(line) + "\n")
        .collect()
}
