//! Whether a table's labels are classes at all, and which of their spellings are one class.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::data::Findings;
use crate::data::listing::Labelled;
use crate::data::names::{label_key, tidy};
use crate::data::source::Rules;
use crate::error::{Result, ensure};

/// Up to this many different numbers are taken for grades.
const MOST_GRADES: usize = 10;

/// Gives each label the commonest spelling of its class, or the first of those.
pub fn unify(splits: &mut Labelled, rules: Rules, findings: &mut Findings) {
    if rules == Rules::Version1 {
        return;
    }
    let mut spellings = HashMap::new();
    for (place, (_, label)) in splits.iter().flatten().enumerate() {
        spellings.entry(&**label).or_insert((0, std::cmp::Reverse(place))).0 += 1;
    }
    let mut classes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (label, merit) in spellings {
        classes.entry(label_key(label)).or_default().push((merit, label));
    }
    let (mut names, mut merged) = (HashMap::new(), Vec::new());
    for mut spellings in classes.into_values() {
        spellings.sort_by_key(|&(merit, _)| std::cmp::Reverse(merit));
        let name = tidy(spellings[0].1);
        merged.extend(spellings.iter().skip(1).map(|(_, other)| format!("{other:?} as {name:?}")));
        names.extend(spellings.into_iter().map(|(_, label)| (label.to_owned(), name.clone())));
    }
    findings.notes.extend(merged.first().map(|first| match merged.len() {
        1 => format!("read the label {first}"),
        count => format!("read the label {first}, and {} other spellings likewise", count - 1),
    }));
    splits.iter_mut().flatten().for_each(|(_, label)| label.clone_from(&names[label]));
}

/// Fails if the labels are measurements or lists.
pub fn check_kind(splits: &Labelled, findings: &mut Findings) -> Result<()> {
    let spellings: BTreeSet<_> = splits.iter().flatten().map(|(_, label)| label).collect();
    let labels: BTreeSet<_> =
        spellings.into_iter().map(|label| tidy(label).to_lowercase()).collect();
    check_lists(&labels)?;
    let number = |label: &String| label.replace(',', ".").parse::<f64>().ok();
    let Some(numbers) = labels.iter().map(number).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let (count, rows) = (numbers.len(), splits.iter().map(Vec::len).sum::<usize>());
    let are_whole = numbers.iter().all(|number| number.fract() == 0.0);
    let are_indices =
        are_whole && numbers.iter().all(|&number| (0.0..=count as f64).contains(&number));
    let are_rare = 2 * count > rows && count > 4;
    ensure!(
        are_indices || (!are_rare && (are_whole || count <= MOST_GRADES)),
        "its labels are {count} different numbers in {rows} rows, such as {}, so they look like \
         measurements: regression is not supported. Group them into classes, or pass `TableLayout::label_column`",
        labels.last().expect("not empty")
    );
    if !are_indices && (count > MOST_GRADES || !are_whole) {
        findings.notes.push(format!("took each of the {count} different numbers for a class"));
    }
    Ok(())
}

fn check_lists(labels: &BTreeSet<String>) -> Result<()> {
    let combines = |label: &&String, separator: char| {
        label.contains(separator) && label.split(separator).all(|part| labels.contains(part.trim()))
    };
    let is_list = |label: &&String| {
        label.contains(['|', ';'])
            || (label.starts_with(['[', '{']) && label.contains(','))
            || combines(label, ',')
    };
    // One such name is a colour like "red orange", and several are lists.
    let list = labels.iter().find(is_list).or(labels.iter().filter(|it| combines(it, ' ')).nth(1));
    ensure!(
        list.is_none(),
        "its labels are lists, such as {:?}, and a classifier takes one for each image: multi-label \
         training is not supported. To make each combination a class, join its words with +",
        list.expect("just checked")
    );
    Ok(())
}
