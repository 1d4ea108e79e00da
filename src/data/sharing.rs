//! Decoding a round of images. Each rank decodes its share of the files and hands the pixels to the
//! others, because the shuffle gives a rank other images in every epoch.

use std::io::{BufRead, BufReader};
use std::path::Path;

use prost::Message;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::Picture;
use super::allowance::Allowance;
use super::cache::{Cache, Stored};
use super::images::Entry;
use super::sketch::Sketch;
use super::source::{Example, Item, read_reduced};
use crate::Ranks;
use crate::error::{Error, InFile, Result, ensure, invalid};
use crate::model::Preprocessing;
use crate::tape::mix_seed;

/// What became of one image.
#[derive(Message)]
struct Decoded {
    /// Why it cannot be read.
    #[prost(string, optional, tag = "1")]
    fault: Option<String>,
    #[prost(fixed64, tag = "2")]
    hash: u64,
    #[prost(uint64, tag = "3")]
    rows: u64,
    #[prost(uint64, tag = "4")]
    columns: u64,
    #[prost(uint64, tag = "5")]
    channels: u64,
    /// Empty if the cache has no room for them.
    #[prost(bytes = "vec", tag = "6")]
    pixels: Vec<u8>,
    #[prost(fixed64, tag = "7")]
    source_hash: u64,
    #[prost(bytes = "vec", tag = "8")]
    sketch: Vec<u8>,
}

#[derive(Message)]
struct Share {
    #[prost(message, repeated, tag = "1")]
    images: Vec<Decoded>,
}

/// The images in a round, which bounds what is decoded and not yet stored. All ranks must agree.
pub(super) fn round_len(ranks: Ranks, preprocessing: &Preprocessing) -> usize {
    const PIXELS_FOR_A_THREAD: usize = 2 << 20;
    let each = (PIXELS_FOR_A_THREAD / (preprocessing.size[0] * preprocessing.size[1])).clamp(1, 32);
    match ranks.count() {
        1 => each * rayon::current_num_threads(),
        count => (4 * count).max(8 * each),
    }
}

/// Fails unless this rank has listed the files that rank 0 has. Their folders may differ.
pub(super) fn check_listing(splits: &[Vec<Example>], ranks: Ranks) -> Result<()> {
    let add = |hash, Example { item, label }: &Example| {
        let name = item.path().and_then(|path| path.file_name()).unwrap_or_default();
        xxh3_64_with_seed(name.as_encoded_bytes(), mix_seed(hash, *label as u64))
    };
    let count = splits.iter().map(Vec::len).sum::<usize>() as f64;
    let hash = (splits.iter().flatten().fold(0, add) >> 12) as f64;
    let (first_count, first_hash) = (ranks.of_first(count)?, ranks.of_first(hash)?);
    ensure!(
        hash == first_hash,
        "the {count} images of this rank are not the {first_count} of rank 0: each machine needs \
         the whole data set"
    );
    Ok(())
}

/// An entry for each example, or the [`Error::File`] that says why it cannot be read.
pub(super) fn decode_round(
    round: &[Example],
    (preprocessing, allowance): (&Preprocessing, &Allowance),
    cache: &mut Cache,
    ranks: Ranks,
) -> Result<Vec<Result<Entry>>> {
    // Pixels that came in memory are on every rank already.
    let are_files = round.iter().all(|example| example.item.path().is_some());
    let ranks = if are_files { ranks } else { Ranks::ALONE };
    let own: Vec<_> = round.iter().skip(ranks.index()).step_by(ranks.count()).collect();
    let own = own
        .into_par_iter()
        .with_max_len(1)
        .map(|one| decode(&one.item, (preprocessing, allowance), cache));
    let own = Share { images: own.collect::<Result<_>>()? };
    let mut shares: Vec<_> =
        exchange(own, ranks)?.into_iter().map(|share| share.images.into_iter()).collect();
    let keep = |(place, Example { item, label }): (usize, &Example)| {
        let image = shares[place % ranks.count()].next().expect("the ranks list the same files");
        let Decoded { hash, source_hash, rows, columns, channels, .. } = image;
        let path = item.path().cloned();
        let (size, channels) = ([rows as usize, columns as usize], channels as usize);
        let stored = match (&path, image.fault) {
            (Some(path), Some(cause)) => return Ok(Err(Error::file(path, cause))),
            (Some(path), None) if image.pixels.is_empty() => Stored::Original(path.clone()),
            _ => cache.store(Picture::from_bytes(size, channels, image.pixels), path.as_ref())?,
        };
        let sketch = Sketch::from_bytes(&image.sketch).map(Box::new);
        Ok(Ok(Entry { label: *label, path, hash, source_hash, sketch, stored }))
    };
    round.iter().enumerate().map(keep).collect()
}

fn decode(
    item: &Item,
    (preprocessing, allowance): (&Preprocessing, &Allowance),
    cache: &Cache,
) -> Result<Decoded> {
    let hash_of = |picture: &Picture| xxh3_64_with_seed(&picture.bytes, picture.size[0] as u64);
    let (picture, source_hash, sketch) = match item {
        Item::Pixels(picture) => {
            (picture.reduced(preprocessing)?.into_owned(), hash_of(picture), Vec::new())
        }
        Item::File(path) => {
            let read = read_reduced(path, preprocessing, allowance);
            match read.and_then(|picture| Ok((picture, hash_of_file(path).in_file(path)?))) {
                Ok((picture, hash)) => {
                    let sketch = Sketch::of(&picture)?.0.to_vec();
                    (picture, hash, sketch)
                }
                Err(Error::File { cause, .. }) => {
                    return Ok(Decoded { fault: Some(cause.to_string()), ..Decoded::default() });
                }
                Err(error) => return Err(error),
            }
        }
    };
    let (hash, Picture { size, channels, mut bytes, .. }) = (hash_of(&picture), picture);
    if item.path().is_some() && !cache.has_room_for(bytes.len()) {
        bytes = Vec::new();
    }
    let [rows, columns, channels] = [size[0], size[1], channels].map(|count| count as u64);
    Ok(Decoded { fault: None, hash, rows, columns, channels, pixels: bytes, source_hash, sketch })
}

fn hash_of_file(path: &Path) -> std::io::Result<u64> {
    let mut file = BufReader::with_capacity(1 << 16, std::fs::File::open(path)?);
    let mut hasher = Xxh3::new();
    while let part @ [_, ..] = file.fill_buf()? {
        hasher.update(part);
        let len = part.len();
        file.consume(len);
    }
    Ok(hasher.digest())
}

/// The share of every rank.
fn exchange(own: Share, ranks: Ranks) -> Result<Vec<Share>> {
    if ranks.count() == 1 {
        return Ok(vec![own]);
    }
    let hear = |root| {
        let sent = if root == ranks.index() { own.encode_to_vec() } else { Vec::new() };
        let bytes = ranks.broadcast(root, sent)?;
        Share::decode(&bytes[..]).map_err(|cause| invalid!("the images of rank {root}: {cause}"))
    };
    (0..ranks.count()).map(hear).collect()
}
