//! Finding the images that are one picture, saved again or resized. Sketches nominate, and the
//! pixels decide.

use std::collections::HashMap;

use super::Picture;
use super::allowance::Allowance;
use super::images::Entry;
use super::picture::luma;
use super::sketch::lookalikes;
use crate::error::Result;
use crate::model::{Interpolation, Preprocessing};

/// An image is compared no further once this many of its lookalikes were something else.
const MOST_MISSES: u8 = 2;
/// More versions of a picture than this are frames of a scene that hardly changes.
const MOST_COPIES: usize = 16;
const LONGEST_COMPARED_SIDE: usize = 512;

/// What an image is among the others.
#[derive(Clone, Copy)]
pub(super) struct Kinship {
    /// The same for it and for all its copies.
    pub picture: u64,
    /// Whether its sketch is like that of an image that is no copy of it.
    pub has_lookalike: bool,
}

/// That of each entry, when only equal pixels are copies.
pub(super) fn exact(entries: &[&Entry]) -> Vec<Kinship> {
    entries.iter().map(|entry| Kinship { picture: entry.hash, has_lookalike: false }).collect()
}

/// That of each entry. Images that are not equal are copies only within a class.
pub(super) fn find(entries: &[&Entry], preprocessing: &Preprocessing) -> Result<Vec<Kinship>> {
    let mut places = HashMap::new();
    let mut distinct = Vec::new();
    for &entry in entries.iter().filter(|entry| entry.sketch.is_some()) {
        places.entry(entry.hash).or_insert_with(|| {
            distinct.push(entry);
            distinct.len() - 1
        });
    }
    let sketches: Vec<_> = distinct.iter().filter_map(|entry| entry.sketch.as_deref()).collect();
    let (pairs, allowance) = (lookalikes(&sketches), Allowance::new());
    let (mut groups, mut misses) = (Groups::new(distinct.len()), vec![0; distinct.len()]);
    for &([first, second], _) in &pairs {
        if distinct[first].label != distinct[second].label
            || groups.root(first) == groups.root(second)
            || misses[first].max(misses[second]) >= MOST_MISSES
        {
            continue;
        }
        let fetch = |index: usize| distinct[index].stored.fetch(preprocessing, &allowance);
        if is_one_picture(&*fetch(first)?, &*fetch(second)?)? {
            groups.join(first, second);
        } else {
            [first, second].iter().for_each(|&index| misses[index] += 1);
        }
    }

    let (mut class_sizes, mut group_sizes) = (HashMap::new(), vec![0; distinct.len()]);
    let mut least_hashes = vec![u64::MAX; distinct.len()];
    for (index, entry) in distinct.iter().enumerate() {
        let root = groups.root(index);
        *class_sizes.entry(entry.label).or_insert(0) += 1;
        (group_sizes[root], least_hashes[root]) =
            (group_sizes[root] + 1, least_hashes[root].min(entry.hash));
    }
    let mut kinships = exact(&distinct);
    for (index, (kinship, entry)) in kinships.iter_mut().zip(&distinct).enumerate() {
        let root = groups.root(index);
        if group_sizes[root] <= (class_sizes[&entry.label] / 2).clamp(3, MOST_COPIES) {
            kinship.picture = least_hashes[root];
        }
    }
    for ([first, second], _) in pairs {
        if kinships[first].picture != kinships[second].picture {
            [first, second].iter().for_each(|&index| kinships[index].has_lookalike = true);
        }
    }
    let known =
        |(entry, alone): (&&Entry, _)| places.get(&entry.hash).map_or(alone, |&at| kinships[at]);
    Ok(entries.iter().zip(exact(entries)).map(known).collect())
}

/// Compression and resizing leave errors all over a picture, and most at its edges. A defect stands
/// out from both. JPEG keeps colour on a coarser grid than grey, so that is compared at half the size.
fn is_one_picture(first: &Picture, second: &Picture) -> Result<bool> {
    let whole =
        [0, 1].map(|axis| first.size[axis].min(second.size[axis]).min(LONGEST_COMPARED_SIDE));
    let in_grey = |a, b| luma(a).abs_diff(luma(b));
    let in_colour = |a: [u8; 3], b: [u8; 3]| {
        (0..3).map(|channel| a[channel].abs_diff(b[channel]) / 2).fold(in_grey(a, b), u8::max)
    };
    Ok(agree([first, second], whole.map(|side| side.div_ceil(2)), in_colour, 0.2)?
        && agree([first, second], whole, in_grey, 0.4)?)
}

/// Whether two pictures at `size` are everywhere as near as they typically are, by `distance`. At an
/// edge they may be further apart by `edge_share` of its step.
fn agree(
    [first, second]: [&Picture; 2],
    size @ [rows, columns]: [usize; 2],
    distance: impl Fn([u8; 3], [u8; 3]) -> u8,
    edge_share: f32,
) -> Result<bool> {
    let in_colour = |picture: &Picture| -> Result<Vec<[u8; 3]>> {
        let small = picture.resized(picture.whole(), size, Interpolation::Bilinear)?;
        Ok(small.with_channels(3).as_chunks().0.to_vec())
    };
    let (first, second) = (in_colour(first)?, in_colour(second)?);
    let gaps: Vec<_> =
        first.iter().zip(&second).map(|(&a, &b)| f32::from(distance(a, b))).collect();
    let typical = root_mean_square(gaps.iter().copied());
    let greys = first.iter().map(|&pixel| f32::from(luma(pixel)));
    let mean = greys.clone().sum::<f32>() / first.len() as f32;
    if typical > 0.2 * root_mean_square(greys.map(|grey| grey - mean)) {
        return Ok(false);
    }
    let edge = |pixels: &[[u8; 3]], at: usize| {
        let near = |at: usize, len: usize| at.saturating_sub(1)..len.min(at + 2);
        let around = near(at / columns, rows)
            .flat_map(|row| near(at % columns, columns).map(move |column| row * columns + column));
        let steps =
            around.flat_map(|other| (0..3).map(move |c| pixels[at][c].abs_diff(pixels[other][c])));
        f32::from(steps.fold(0, u8::max))
    };
    let plain = 4.0 + 5.0 * typical;
    let is_explained = |(at, &gap): (usize, &f32)| {
        gap <= plain || gap <= plain + edge_share * edge(&first, at).min(edge(&second, at))
    };
    Ok(gaps.iter().enumerate().all(is_explained))
}

fn root_mean_square(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    (values.map(|value| value * value).sum::<f32>() / count).sqrt()
}

/// Disjoint sets, as the parent of each member.
struct Groups(Vec<usize>);

impl Groups {
    fn new(len: usize) -> Self {
        Self((0..len).collect())
    }

    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, first: usize, second: usize) {
        let root = self.root(first);
        self.0[root] = self.root(second);
    }
}
