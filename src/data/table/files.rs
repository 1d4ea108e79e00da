//! Finding the file that a cell means: a path, a name with no ending, or another machine's path.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::data::decode::has_extension;
use crate::data::listing::{EXTENSIONS, entries};
use crate::data::source::Split;
use crate::data::split_names::{self, Purpose};
use crate::data::{Findings, TableLayout};
use crate::error::{InFile, Result, ensure, invalid};
use crate::text::composed;

/// How far under the root images are looked for. A table may lie in a home folder.
const DEPTH: usize = 5;

pub struct Finder {
    root: PathBuf,
    /// The split that the table's own name stands for, as in `train.csv`.
    own_split: Option<Purpose>,
    /// It is made only if a path does not lead straight to its file.
    index: OnceCell<Index>,
}

#[derive(Default)]
struct Index {
    /// Each image, with the composed names on the way to it from the root.
    files: Vec<(PathBuf, Vec<String>)>,
    /// Their places, by file name and by stem.
    places: HashMap<String, Vec<usize>>,
    folders: HashSet<String>,
}

impl Finder {
    pub fn new(table: &Path, layout: &TableLayout) -> Result<Self> {
        if let Some(images) = &layout.images {
            images.read_dir().in_file(images)?;
        }
        let root = layout.images.as_deref().or(table.parent()).unwrap_or(Path::new("")).to_owned();
        let own_split =
            split_names::loose(&table.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Self { root, own_split, index: OnceCell::new() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A list that was made on Windows has backslashes between its folders.
    fn direct(&self, cell: &str) -> PathBuf {
        let path = self.root.join(cell);
        if cell.contains('\\') && !path.exists() {
            self.root.join(cell.replace('\\', "/"))
        } else {
            path
        }
    }

    pub fn is_at_hand(&self, cell: &str) -> bool {
        self.direct(cell).is_file()
    }

    pub fn finds(&self, cell: &str) -> bool {
        self.is_at_hand(cell) || !self.candidates(cell).is_empty()
    }

    /// The file of each cell, given its row's split. One that is missing keeps its direct path.
    pub fn locate(&self, cells: &[(&str, Option<Split>)]) -> Result<Vec<PathBuf>> {
        let mut files: Vec<_> = cells.iter().map(|(cell, _)| self.direct(cell)).collect();
        let lost: Vec<_> = (0..cells.len()).filter(|&row| !files[row].is_file()).collect();
        let choices: Vec<_> = lost.iter().map(|&row| self.choices(cells[row])).collect();
        let folder = |path: &'_ Path| path.parent().unwrap_or(path).to_owned();
        // Among namesakes, a folder wins if it holds over twice as many of the table's files as any other.
        let mut votes: HashMap<_, usize> = HashMap::new();
        let at_hand = (0..cells.len()).filter(|row| lost.binary_search(row).is_err());
        for path in choices.iter().flatten().copied().chain(at_hand.map(|row| &*files[row])) {
            *votes.entry(folder(path)).or_default() += 1;
        }
        let (mut winners, mut losers) = (Vec::new(), HashSet::new());
        for (&row, choices) in lost.iter().zip(&choices) {
            let most = choices.iter().map(|path| votes[&folder(path)]).fold(0, usize::max);
            let (best, others): (Vec<&Path>, Vec<_>) =
                choices.iter().partition(|path| 2 * votes[&folder(path)] >= most);
            if let [first, second, ..] = best[..] {
                let (cell, first, second) = (cells[row].0, first.display(), second.display());
                return Err(invalid!(
                    "{cell} may be {first} or {second}: pass `TableLayout::images` with the right folder"
                ));
            }
            losers.extend(others.into_iter().map(folder));
            winners.extend(best.first().map(|&path| (row, path)));
        }
        // A file that is missing must not be taken from a namesake's folder.
        let is_direct = 2 * lost.len() < cells.len();
        for (row, path) in winners {
            let is_beside = composed(&folder(path).to_string_lossy())
                == composed(&folder(&files[row]).to_string_lossy());
            if is_beside || !(is_direct || losers.contains(&folder(path))) {
                files[row] = path.to_owned();
            }
        }
        ensure!(
            files.iter().any(|file| file.exists()),
            "none of its images exists, such as {}: its paths start from its own folder, or from \
             that of `TableLayout::images`",
            files[0].display()
        );
        Ok(files)
    }

    /// A cell's candidates, without those in another split's folder if it has some in its own.
    fn choices(&self, (cell, split): (&str, Option<Split>)) -> Vec<&Path> {
        let (all, wanted) = (self.candidates(cell), split.map(Purpose::Split).or(self.own_split));
        let under = |wanted: Option<Purpose>| {
            let is_own = |names: &[String]| {
                wanted.is_none()
                    || names[..names.len() - 1].iter().any(|it| split_names::loose(it) == wanted)
            };
            Vec::from_iter(all.iter().filter(|(_, names)| is_own(names)).map(|(path, _)| &**path))
        };
        // Validation rows are often picked from the training folder.
        let second = wanted
            .filter(|&it| it == Purpose::Split(Split::Validation))
            .map(|_| Purpose::Split(Split::Train));
        [wanted, second, None]
            .into_iter()
            .map(under)
            .find(|files| !files.is_empty())
            .unwrap_or_default()
    }

    /// The images of a cell's name whose folders agree best with the cell's.
    fn candidates(&self, cell: &str) -> Vec<&(PathBuf, Vec<String>)> {
        let index = self.index.get_or_init(|| Index::of(&self.root));
        let cell = composed(cell).replace('\\', "/");
        let mut parts: Vec<_> = cell.split('/').filter(|part| !["", "."].contains(part)).collect();
        let Some(name) = parts.pop() else { return Vec::new() };
        let places = spellings(name).find_map(|name| index.places.get(&name));
        let agreement = |names: &[String]| {
            let folders = names.iter().rev().skip(1);
            folders.zip(parts.iter().rev()).take_while(|(own, given)| own == *given).count()
        };
        let mut files: Vec<_> = places.into_iter().flatten().map(|&at| &index.files[at]).collect();
        // Where the cell names a folder that is here, its file is in that folder or nowhere.
        let least = usize::from(parts.last().is_some_and(|folder| index.folders.contains(*folder)));
        let best = files.iter().map(|(_, names)| agreement(names)).fold(least, usize::max);
        files.retain(|(_, names)| agreement(names) == best);
        files
    }
}

/// A file's name as it stands, as an address has it, and without the prefix of an upload.
fn spellings(name: &str) -> impl Iterator<Item = String> {
    let in_address = name.split('?').find(|part| !part.is_empty()).unwrap_or(name);
    let in_address = percent_encoding::percent_decode_str(in_address.trim_start_matches("d="));
    let in_address = composed(&in_address.decode_utf8_lossy());
    let is_prefix =
        |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let uploaded = in_address.split_once('-').filter(|(prefix, _)| is_prefix(prefix));
    let (uploaded, number) =
        (uploaded.map(|(_, rest)| rest.to_owned()), crate::data::names::tidy(name));
    [Some(name.to_owned()), Some(in_address), uploaded, Some(number)].into_iter().flatten()
}

impl Index {
    fn of(root: &Path) -> Self {
        let (mut index, start) =
            (Self::default(), if root == Path::new("") { Path::new(".") } else { root });
        for entry in entries(start, DEPTH, &mut Findings::default()) {
            let path = entry.path().strip_prefix(start).expect("it was walked from there");
            let names: Vec<_> = path.iter().map(|name| composed(&name.to_string_lossy())).collect();
            let name = &names[names.len() - 1];
            if entry.file_type().is_dir() {
                index.folders.insert(name.clone());
            } else if has_extension(path, EXTENSIONS) {
                for key in [name, name.rsplit_once('.').unwrap_or_default().0] {
                    index.places.entry(key.to_owned()).or_default().push(index.files.len());
                }
                index.files.push((root.join(path), names));
            }
        }
        index
    }
}
