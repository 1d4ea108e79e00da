//! MNIST's file format: a big-endian header, then bytes.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::Picture;
use super::picture::check_size;
use super::source::{Example, Item, Source};
use crate::error::{Error, InFile, Result, ensure, invalid};

const BYTE_LIMIT: usize = 2 << 30;
const COUNT_LIMIT: usize = 10_000_000;

const FASHION_CLASSES: [&str; 10] = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
];

/// A file's name, and its contents after any decompression.
type Stream = (PathBuf, Box<dyn Read>);

impl Source {
    /// The bundled data set: the first 6,000 training and 1,000 test images of Zalando's
    /// Fashion-MNIST. The test images are the validation split.
    pub fn fashion_mnist() -> Result<Self> {
        macro_rules! bundled {
            ($name:literal) => {{
                let bytes =
                    include_bytes!(concat!("../../data/fashion-mnist/", $name, "-ubyte.gz"));
                ($name.into(), Box::new(MultiGzDecoder::new(&bytes[..])))
            }};
        }
        Ok(Self {
            train: examples(bundled!("train-images-idx3"), bundled!("train-labels-idx1"))?,
            validation: examples(bundled!("t10k-images-idx3"), bundled!("t10k-labels-idx1"))?,
            classes: FASHION_CLASSES.map(String::from).to_vec(),
            is_numbered: true,
            ..Self::default()
        })
    }
}

/// The idx files in `folder`, or `None` if it has none.
pub(super) fn open(folder: &Path) -> Result<Option<Source>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().in_file(folder)? {
        let path = entry.in_file(folder)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_idx = name.trim_end_matches(".gz").ends_with("-ubyte") && !name.starts_with('.');
        files.extend((is_idx && path.is_file()).then_some((name, path)));
    }
    if files.is_empty() {
        return Ok(None);
    }
    files.sort();
    // A file that was unpacked beside its archive is the same file.
    files.dedup_by(|packed, plain| packed.0.strip_suffix(".gz") == Some(&plain.0));
    let find = |splits: &[&str], kind: &str| {
        let fits =
            |name: &str| splits.iter().any(|split| name.contains(&format!("{split}-{kind}")));
        let found: Vec<_> = files.iter().filter(|file| fits(&file.0)).collect();
        match found[..] {
            [] => Ok(None),
            [(_, path)] => stream(path).map(Some),
            [(a, _), (b, _), ..] => {
                Err(Error::file(folder, format!("has both {a} and {b}: keep one")))
            }
        }
    };
    let read = |splits: &[&str]| match (find(splits, "images")?, find(splits, "labels")?) {
        (Some(images), Some(labels)) => examples(images, labels),
        (None, None) => Ok(Vec::new()),
        (Some((path, _)), None) => Err(Error::file(path, "has no labels file beside it")),
        (None, Some((path, _))) => Err(Error::file(path, "has no images file beside it")),
    };
    let (train, validation) = (read(&["train"])?, read(&["t10k", "test"])?);
    let Some(highest) = train.iter().chain(&validation).map(|example| example.label).max() else {
        return Err(Error::file(
            folder,
            "has no train-images-idx3-ubyte or t10k-images-idx3-ubyte",
        ));
    };
    let trained = train.iter().map(|example| example.label).max().unwrap_or(highest);
    if highest > trained {
        let cause =
            format!("test label {highest} is out of range: training labels end at {trained}");
        return Err(Error::file(folder, cause));
    }
    let classes = (0..=highest).map(|label| label.to_string()).collect();
    Ok(Some(Source { train, validation, classes, is_numbered: true, ..Source::default() }))
}

fn stream(path: &Path) -> Result<Stream> {
    let file = BufReader::new(File::open(path).in_file(path)?);
    let is_packed = path.extension().is_some_and(|extension| extension == "gz");
    Ok((
        path.to_owned(),
        if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) },
    ))
}

fn examples(
    (image_path, mut images): Stream,
    (label_path, mut labels): Stream,
) -> Result<Vec<Example>> {
    let [count, rows, columns] = header(&mut images).in_file(&image_path)?;
    check_size([rows, columns]).in_file(&image_path)?;
    let [label_count] = header(&mut labels).in_file(&label_path)?;
    if label_count != count {
        let cause =
            format!("has {label_count} labels, and {} has {count} images", image_path.display());
        return Err(Error::file(label_path, cause));
    }
    let labels = body(&mut labels, count).in_file(&label_path)?;
    let pixels = body(&mut images, count * rows * columns).in_file(&image_path)?;
    let examples = pixels.chunks_exact(rows * columns).zip(labels).map(|(bytes, label)| {
        let picture = Picture::from_bytes([rows, columns], 1, bytes.to_vec());
        Example { item: Item::Pixels(picture), label: label.into() }
    });
    Ok(examples.collect())
}

fn header<const AXES: usize>(reader: &mut dyn Read) -> Result<[usize; AXES]> {
    let mut word = || {
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes) as usize).map_err(damaged)
    };
    let (magic, expected) = (word()?, 0x800 + AXES);
    ensure!(
        magic == expected,
        "starts with {magic:#010x}, and idx{AXES}-ubyte with {expected:#010x}"
    );
    let mut shape = [0; AXES];
    for size in &mut shape {
        *size = word()?;
    }
    let bytes = shape.iter().fold(1usize, |bytes, &size| bytes.saturating_mul(size));
    ensure!(
        (1..=BYTE_LIMIT).contains(&bytes) && shape[0] <= COUNT_LIMIT,
        "its header gives the shape {shape:?}, and an idx file holds from 1 to {COUNT_LIMIT} items \
         in at most {} GiB",
        BYTE_LIMIT >> 30
    );
    Ok(shape)
}

/// The `len` bytes that remain. The buffer grows with what is there, not with what was promised.
fn body(reader: &mut dyn Read, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(len as u64 + 1).read_to_end(&mut bytes).map_err(damaged)?;
    ensure!(bytes.len() >= len, "is cut short: it has {} of its {len} bytes of data", bytes.len());
    ensure!(bytes.len() == len, "has more than the {len} bytes of data that its header gives");
    Ok(bytes)
}

fn damaged(cause: std::io::Error) -> Error {
    match cause.kind() {
        ErrorKind::UnexpectedEof => invalid!("is cut short"),
        _ => invalid!("is damaged: {cause}"),
    }
}
