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
/// The difference between copies, as a share of their contrast.
const MOST_ERROR: f32 = 0.2;
const EDGE_THAT_HALVES: f32 = 24.0;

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

/// Compression and resizing leave errors all over a picture, and a defect stands out from them. JPEG
/// keeps colour on a coarser grid than grey, so colour is compared at half the size.
fn is_one_picture(first: &Picture, second: &Picture) -> Result<bool> {
    let whole =
        [0, 1].map(|axis| first.size[axis].min(second.size[axis]).min(LONGEST_COMPARED_SIDE));
    let halves = Pair::at(first, second, whole.map(|side| side.div_ceil(2)))?;
    let in_grey = |a, b| luma(a).abs_diff(luma(b));
    let in_colour = |a: [u8; 3], b: [u8; 3]| {
        (0..3).map(|channel| a[channel].abs_diff(b[channel]) / 3).fold(in_grey(a, b), u8::max)
    };
    // A broad, faint defect shows against the lower quantile, and a tiny one at the full size.
    Ok(halves.is_mostly_shared()
        && halves.worst_over_usual(in_colour, 0.9) <= 8.0
        && Pair::at(first, second, whole)?.worst_over_usual(in_grey, 0.98) <= 5.0)
}

/// Two pictures at one size.
struct Pair {
    size: [usize; 2],
    pixels: [Vec<[u8; 3]>; 2],
    greys: [Vec<u8>; 2],
}

impl Pair {
    fn at(first: &Picture, second: &Picture, size: [usize; 2]) -> Result<Self> {
        let resized = |picture: &Picture| -> Result<Vec<[u8; 3]>> {
            let small = picture.resized(picture.whole(), size, Interpolation::Bilinear)?;
            Ok(small.with_channels(3).as_chunks().0.to_vec())
        };
        let pixels = [resized(first)?, resized(second)?];
        let greys = pixels.each_ref().map(|pixels| pixels.iter().copied().map(luma).collect());
        Ok(Self { size, pixels, greys })
    }

    /// Whether they differ by little beside their own contrast, as two frames of noise do not.
    fn is_mostly_shared(&self) -> bool {
        let [first, second] =
            self.greys.each_ref().map(|greys| greys.iter().copied().map(f32::from));
        let mean = first.clone().sum::<f32>() / first.len() as f32;
        let contrast = root_mean_square(first.clone().map(|grey| grey - mean));
        root_mean_square(first.zip(second).map(|(a, b)| a - b)) <= MOST_ERROR * contrast
    }

    /// The largest `distance` between their pixels, over its `quantile` plus a level. At an edge that
    /// both have, a distance counts for less.
    fn worst_over_usual(&self, distance: impl Fn([u8; 3], [u8; 3]) -> u8, quantile: f32) -> f32 {
        let weighed = |(at, (&a, &b))| match distance(a, b) {
            0 => 0.0,
            gap => f32::from(gap) / (1.0 + f32::from(self.edge(at)) / EDGE_THAT_HALVES),
        };
        let mut gaps: Vec<_> =
            self.pixels[0].iter().zip(&self.pixels[1]).enumerate().map(weighed).collect();
        let place = (quantile * (gaps.len() - 1) as f32) as usize;
        let (_, &mut usual, above) = gaps.select_nth_unstable_by(place, f32::total_cmp);
        above.iter().copied().fold(usual, f32::max) / (usual + 1.0)
    }

    /// The steepest step from a pixel to a neighbour, in the picture where that is less.
    fn edge(&self, at: usize) -> u8 {
        let ([rows, columns], mut steps) = (self.size, [0; 2]);
        let near = |at: usize, len: usize| at.saturating_sub(1)..len.min(at + 2);
        for row in near(at / columns, rows) {
            for other in near(at % columns, columns).map(|column| row * columns + column) {
                steps = [0, 1]
                    .map(|it| steps[it].max(self.greys[it][at].abs_diff(self.greys[it][other])));
            }
        }
        steps[0].min(steps[1])
    }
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
