//! Data sets in folders: which of them are classes, and which are splits or wrappers.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::listing::{Labelled, entries, images_under, is_image};
use super::source::{Rules, Split};
use super::split_names::{self, Purpose};
use super::{Findings, Source, TableLayout, table};
use crate::error::{Error, Result, ensure};
use crate::text::composed;

/// Links can make wrappers without end.
const MOST_WRAPPERS: usize = 8;

pub(super) fn open(root: &Path, layout: &TableLayout, rules: Rules) -> Result<Source> {
    let mut reader = Reader { layout, rules, findings: Findings::default(), has_table: false };
    let mut top = reader.list(root);
    if rules == Rules::Current {
        top = reader.unwrapped(top, |name| split_names::usual(name).is_some());
        top = reader.past_unlabelled(top);
        if let Some(source) = super::idx::open(&top.path)? {
            return Ok(source);
        }
    }
    let children = reader.children(&top);
    let mut splits = match reader.purposes(&children)? {
        Some(purposes) => reader.splits(children, purposes)?,
        None => reader.unsplit(children)?,
    };
    let tables = top.tables();
    let classes: BTreeSet<_> = splits.iter().flatten().map(|(_, class)| class).collect();
    let are_stores =
        rules == Rules::Current && classes.iter().all(|name| split_names::is_store(name));
    let wants_table = (are_stores && !tables.is_empty()) || *layout != TableLayout::default();
    if classes.is_empty() || (wants_table && !reader.has_table) {
        return match &tables[..] {
            [table] => table::open(table, layout, rules),
            _ => Err(no_classes(&top, layout)),
        };
    }
    if reader.has_table {
        table::unify_labels(&mut splits, rules, &mut reader.findings);
    }
    reader.findings.ignored.extend(top.files);
    // A folder is listed once for its role, and again for its images.
    let mut named = BTreeSet::new();
    reader.findings.unreadable.retain(|error| named.insert(error.to_string()));
    Source::from_files(splits, root, reader.findings, rules)
}

/// What lies directly in a folder.
struct Folder {
    path: PathBuf,
    name: String,
    folders: Vec<PathBuf>,
    files: Vec<PathBuf>,
    has_images: bool,
}

impl Folder {
    fn tables(&self) -> Vec<PathBuf> {
        // A competition's sample of answers has made-up labels.
        let has_labels = |file: &&PathBuf| !name_of(file).to_lowercase().contains("submission");
        self.files.iter().filter(|file| table::is_table(file)).filter(has_labels).cloned().collect()
    }

    fn folder_names(&self) -> BTreeSet<String> {
        self.folders.iter().map(|folder| composed(&name_of(folder))).collect()
    }

    /// Whether it can say what its images are.
    fn has_labels(&self) -> bool {
        !self.folders.is_empty() || self.tables().len() == 1
    }
}

struct Reader<'a> {
    layout: &'a TableLayout,
    rules: Rules,
    findings: Findings,
    has_table: bool,
}

impl Reader<'_> {
    fn list(&mut self, path: &Path) -> Folder {
        let listed = entries(path, 1, &mut self.findings).into_iter();
        let (folders, files): (Vec<_>, Vec<_>) = listed.partition(|it| it.file_type().is_dir());
        let has_images = files.iter().any(is_image);
        let [folders, files] =
            [folders, files].map(|all| all.into_iter().map(|it| it.into_path()).collect());
        Folder { path: path.to_owned(), name: name_of(path), folders, files, has_images }
    }

    fn children(&mut self, folder: &Folder) -> Vec<Folder> {
        folder.folders.iter().map(|path| self.list(path)).collect()
    }

    /// Enters a folder's only subfolder for as long as that holds folders or files of labels, and
    /// its name has no meaning.
    fn unwrapped(&mut self, mut folder: Folder, has_meaning: impl Fn(&str) -> bool) -> Folder {
        for _ in 0..MOST_WRAPPERS {
            let [only] = &folder.folders[..] else { break };
            let inner = self.list(only);
            let is_wrapper =
                !inner.has_images || inner.folders.len() > 1 || inner.tables().len() == 1;
            if !is_wrapper || has_meaning(&inner.name) || !folder.tables().is_empty() {
                break;
            }
            self.findings.ignored.append(&mut folder.files);
            folder = inner;
        }
        folder
    }

    /// Enters a wrapper that has nothing beside it but images to be predicted.
    fn past_unlabelled(&mut self, folder: Folder) -> Folder {
        let (unlabelled, others): (Vec<_>, Vec<_>) =
            folder.folders.iter().partition(|path| is_for_testing(&name_of(path)));
        let ([only], [_, ..]) = (&others[..], &unlabelled[..]) else { return folder };
        let inner = self.list(only);
        let has_classes = unlabelled.iter().any(|path| self.list(path).folders.len() > 1);
        if has_classes
            || inner.has_images
            || split_names::loose(&inner.name).is_some()
            || !folder.tables().is_empty()
        {
            return folder;
        }
        unlabelled.into_iter().for_each(|path| self.note_unlabelled(path));
        self.unwrapped(inner, |name| split_names::usual(name).is_some())
    }

    /// The purpose of each of `children`, if they are splits. A class can be called `train`.
    fn purposes(&self, children: &[Folder]) -> Result<Option<Vec<Option<Purpose>>>> {
        let by = |read: &dyn Fn(&str) -> Option<Purpose>| -> Vec<_> {
            children.iter().map(|child| read(&child.name)).collect()
        };
        let is_train = |purpose: &Option<Purpose>| *purpose == Some(Purpose::Split(Split::Train));
        let mut purposes = by(&|name| split_names::usual(name).map(Purpose::Split));
        if self.rules == Rules::Current {
            let (plain, loose) = (by(&split_names::plain), by(&split_names::loose));
            let has_train = |purposes: &[_]| {
                children.iter().zip(purposes).any(|(child, it)| is_train(it) && child.has_labels())
            };
            let is_loose = has_train(&loose)
                && !has_train(&plain)
                && !loose.iter().flatten().all(|&it| is_train(&Some(it)));
            // Beside a split of the usual name, `train_old` is no split.
            let known = purposes.clone();
            for (purpose, other) in purposes.iter_mut().zip(if is_loose { loose } else { plain }) {
                *purpose = purpose.or(other.filter(|_| !known.contains(&other)));
            }
        }
        let with = |wanted: fn(&Option<Purpose>) -> bool| {
            children.iter().zip(&purposes).filter(move |(_, it)| wanted(it)).map(|(child, _)| child)
        };
        let others: Vec<_> = with(Option::is_none).collect();
        let train = children.iter().zip(&purposes).find(|(_, purpose)| is_train(purpose));
        if let Some((train, _)) =
            train.filter(|(train, _)| train.has_labels() && self.rules == Rules::Current)
        {
            ensure!(
                with(Option::is_some).count() > 1
                    || others.iter().filter(|it| it.has_images).count() < 2,
                "{} may be a split, or a class like the folders of images beside it: rename it if it \
                 is a class, and otherwise give it as the data",
                train.path.display()
            );
        }
        if others.is_empty()
            || train.is_some_and(|(train, _)| others.len() < 2 || train.has_labels())
        {
            return Ok(Some(purposes));
        }
        for split in with(Option::is_some) {
            let classes = split.folder_names();
            if let Some(class) =
                others.iter().find(|other| classes.contains(&composed(&other.name)))
            {
                let (class, advice) = (class.path.display(), "move those into train/");
                let cause =
                    format!("is a split, and lies beside classes such as {class}: {advice}");
                return Err(Error::file(&split.path, cause));
            }
        }
        Ok(None)
    }

    fn splits(
        &mut self,
        children: Vec<Folder>,
        purposes: Vec<Option<Purpose>>,
    ) -> Result<Labelled> {
        let (mut splits, mut classes): (Labelled, _) = (Default::default(), BTreeSet::new());
        let mut children: Vec<_> = children.into_iter().zip(purposes).collect();
        children.sort_by_key(|(_, purpose)| *purpose != Some(Purpose::Split(Split::Train)));
        for (child, purpose) in children {
            let path = child.path.clone();
            let split = match purpose {
                Some(Purpose::Split(split)) => split,
                Some(Purpose::Prediction) => {
                    self.note_unlabelled(&path);
                    continue;
                }
                None => {
                    self.findings.ignored.push(path);
                    continue;
                }
            };
            let files = self.split(child, &classes)?;
            let own: BTreeSet<_> = files.iter().map(|(_, class)| composed(class)).collect();
            // Loaders that need a class's folder get one such as `test/images` or `test/unknown`.
            let is_dummy = (own.len() == 1 || self.has_table)
                && !classes.is_empty()
                && own.is_disjoint(&classes);
            match split {
                Split::Train
                    if own.len() <= 1 && !self.has_table && own.iter().all(|it| it == "images") =>
                {
                    return Ok(Labelled::default());
                }
                Split::Train => classes = own,
                _ if files.is_empty() || is_dummy => {
                    self.note_unlabelled(&path);
                    continue;
                }
                _ => {}
            }
            if !splits[split as usize].is_empty() {
                return Err(Error::file(path, "another folder beside it is the same split"));
            }
            splits[split as usize] = files;
        }
        Ok(splits)
    }

    /// The labelled files of one split. `classes` are those of training, if they are known yet.
    fn split(
        &mut self,
        mut folder: Folder,
        classes: &BTreeSet<String>,
    ) -> Result<Vec<(PathBuf, String)>> {
        if self.rules == Rules::Current {
            folder = self.unwrapped(folder, |name| classes.contains(&composed(name)));
            let is_class = folder.folder_names().iter().any(|name| classes.contains(name));
            if let ([table], true) = (&folder.tables()[..], folder.folders.len() < 2 && !is_class) {
                self.has_table = true;
                return table::of_split(table, self.layout, classes.is_empty(), &mut self.findings);
            }
        }
        if !folder.folders.is_empty() {
            self.findings.ignored.append(&mut folder.files);
        }
        let children = self.children(&folder);
        Ok(self.classes(children))
    }

    /// Class folders with no split above them.
    fn unsplit(&mut self, mut children: Vec<Folder>) -> Result<Labelled> {
        let mut splits = Labelled::default();
        if self.rules == Rules::Version1 {
            splits[0] = self.classes(children);
            return Ok(splits);
        }
        if children.iter().filter(|child| !is_for_testing(&child.name)).count() >= 2 {
            for child in children.extract_if(.., |child| is_for_testing(&child.name)) {
                let path = child.path.display();
                self.findings.notes.push(format!(
                    "left out {path}, which has no labels: rename it if it is a class"
                ));
            }
        }
        let inner = |child: &Folder| {
            child.folders.iter().map(|it| split_names::usual(&name_of(it))).collect()
        };
        let inner: Option<Vec<Vec<_>>> = children.iter().map(inner).collect();
        let has_no_images = children.iter().all(|child| !child.has_images);
        if let Some(inner) = inner.filter(|_| has_no_images) {
            // The splits lie within the classes, as in `cat/train`.
            for (child, own) in children.iter().zip(inner) {
                for (path, split) in child.folders.iter().zip(own) {
                    let files = images_under(path, &mut self.findings).into_iter();
                    splits[split as usize].extend(files.map(|file| (file, child.name.clone())));
                }
            }
            return Ok(splits);
        }
        if let [first, others @ ..] = &children[..]
            && let shared = first.folder_names()
            && has_no_images
            && shared.len() > 1
            && !others.is_empty()
            && others.iter().all(|other| other.folder_names() == shared)
        {
            let alike = format!(
                "{} and the folders beside it each hold the same folders",
                first.path.display()
            );
            ensure!(
                children.len() > Split::ALL.len(),
                "{alike}, so they look like splits: name them train, val and test. If they are \
                 classes, put the images directly in them"
            );
            self.findings.notes.push(format!("{alike}: the outer ones are taken for the classes"));
        }
        splits[0] = self.classes(children);
        Ok(splits)
    }

    /// The images in class folders, each with its folder's name.
    fn classes(&mut self, children: Vec<Folder>) -> Vec<(PathBuf, String)> {
        let names: BTreeSet<_> = children.iter().map(|child| composed(&child.name)).collect();
        let repeats = |child: &Folder| {
            let repeated = child.folder_names().intersection(&names).count();
            repeated >= 2 && 2 * repeated >= names.len()
        };
        // Where most do, as in numbered classes of numbered sessions, none is a copy.
        let has_copies =
            2 * children.iter().filter(|child| repeats(child)).count() < children.len();
        let mut labelled = Vec::new();
        for child in children {
            if self.rules == Rules::Current && has_copies && repeats(&child) {
                let path = child.path.display();
                self.findings.notes.push(format!("left out {path}, which holds the classes again"));
                continue;
            }
            let earlier = self.findings.ignored.len();
            let files = images_under(&child.path, &mut self.findings);
            if files.is_empty() {
                // The folder stands for all that is in it.
                self.findings.ignored.truncate(earlier);
                self.findings.ignored.push(child.path);
            }
            labelled.extend(files.into_iter().map(|file| (file, child.name.clone())));
        }
        labelled
    }

    fn note_unlabelled(&mut self, path: &Path) {
        self.findings.notes.push(format!("left out {}, which has no labels", path.display()));
    }
}

/// Whether a folder of this name, with no training split beside it, holds images without labels.
fn is_for_testing(name: &str) -> bool {
    // Beside classes, this short word is more likely one of them.
    !name.eq_ignore_ascii_case("dev")
        && split_names::plain(name).is_some_and(|purpose| purpose != Purpose::Split(Split::Train))
}

fn no_classes(folder: &Folder, layout: &TableLayout) -> Error {
    let tables: Vec<_> = folder.tables().iter().map(|table| name_of(table)).collect();
    let cause = match (tables.is_empty(), *layout == TableLayout::default()) {
        (true, true) => {
            "has no folders of images for classes, as in cat/1.jpg or train/cat/1.jpg".into()
        }
        (true, false) => "has no table for the columns that were named".into(),
        (false, _) => {
            format!("has no class folders: give one of its tables, {}", tables.join(", "))
        }
    };
    Error::file(&folder.path, cause)
}

/// Bytes that are not UTF-8 are escaped, so that two such names stay two classes.
fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or(OsStr::new(""));
    name.to_str().map_or_else(|| name.as_encoded_bytes().escape_ascii().to_string(), String::from)
}
