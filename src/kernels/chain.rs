//! Folded convolutions in a row, a band of rows at a time, so that the wide tensors between them
//! never leave the cache.
//!
//! Each task walks down its rows. A link keeps the rows that the next band reads again, so only a
//! task's first band computes any twice.

use std::ops::Range;

use super::convolution::{self, PackedFilter};
use super::fusion::{Activation, Finish, Sink, Source};
use super::memory::Buffer;
use super::parallel::{self, Disjoint, Split, by_image, pieces};
use crate::geometry::Geometry;

/// Floats in the widest tensor of a band.
const BAND_FLOATS: usize = 96 << 10;
/// Filters larger than this would not stay in cache beside a band.
const MAX_FILTER_FLOATS: usize = 160 << 10;
/// Tensors smaller than this stay in cache anyway.
const MIN_TENSOR_FLOATS: usize = 256 << 10;

pub(crate) struct Link<'a> {
    pub geometry: Geometry,
    pub filter: &'a PackedFilter,
    pub activation: Activation,
}

/// Whether convolutions, each of which reads the one before, gain by running as a chain.
pub(crate) fn pays(geometries: &[Geometry]) -> bool {
    let mut inner = geometries[1..].iter();
    inner.any(|geometry| geometry.input_len() >= MIN_TENSOR_FLOATS)
        && geometries.iter().map(Geometry::filter_len).sum::<usize>() <= MAX_FILTER_FLOATS
        && geometries.iter().all(|geometry| geometry.rows.always_meets_input())
        && geometries.windows(2).all(|pair| pair[0].output_shape() == pair[1].input_shape())
}

/// `residual` is added before the last link's activation.
pub(crate) fn run(links: &[Link], input: &[f32], residual: Option<&[f32]>, output: &mut [f32]) {
    let (last, inner) = links.split_last().expect("a chain has links");
    let (batch, height, row_len) =
        (last.geometry.batch, last.geometry.rows.output, output_row_len(last));
    assert_eq!(output.len(), last.geometry.output_len());
    let widest = inner.iter().map(|link| link.geometry.output_len() / batch).max().unwrap_or(1);
    let (images, rows) = ((BAND_FLOATS / widest).max(1), (BAND_FLOATS * height / widest).max(1));
    // No sum crosses a cut, so this one may follow the thread count without changing a bit.
    let parts = (batch * height / 112).clamp(1, 64).next_multiple_of(rayon::current_num_threads());
    let grain = if rows >= height && batch >= parts { height } else { 1 };
    let (split, output) = (Split::in_grains(batch * height, grain, parts), Disjoint::new(output));
    parallel::for_each(split.parts, &|part| {
        let mut task = Task { links, input, held: inner.iter().map(|_| Held::default()).collect() };
        let mut compute = |images: Range<usize>, rows: Range<usize>| {
            let place = (images.start * height + rows.start) * row_len
                ..((images.end - 1) * height + rows.end) * row_len;
            let residual = residual.map(|residual| &residual[place.clone()]);
            // SAFETY: the rows are in the output, and are this task's.
            task.compute(inner.len(), &images, rows, residual, unsafe { output.part(place) });
        };
        let own = split.range(part);
        if grain == height {
            return pieces(own.start / height..own.end / height, images)
                .for_each(|images| compute(images, 0..height));
        }
        for (image, within) in by_image(own, height) {
            let size = within.len().div_ceil(within.len().div_ceil(rows));
            pieces(within, size).for_each(|rows| compute(image..image + 1, rows));
        }
    });
}

fn output_row_len(link: &Link) -> usize {
    link.geometry.columns.output * link.geometry.out_channels
}

/// The rows of an inner link's output that a task has at hand.
#[derive(Default)]
struct Held {
    values: Option<Buffer>,
    images: Range<usize>,
    rows: Range<usize>,
}

struct Task<'a> {
    links: &'a [Link<'a>],
    input: &'a [f32],
    held: Vec<Held>,
}

impl Task<'_> {
    /// Writes `rows` of one image, or all rows of several, of the link at `index`.
    fn compute(
        &mut self,
        index: usize,
        images: &Range<usize>,
        rows: Range<usize>,
        residual: Option<&[f32]>,
        to: &mut [f32],
    ) {
        let Link { geometry: whole, filter, activation } = &self.links[index];
        let (geometry, sources) = whole.band(images.len(), rows);
        let input = match index.checked_sub(1) {
            Some(before) => self.provide(before, images, sources),
            None => {
                &self.input[(images.start * whole.rows.input + sources.start)
                    * whole.columns.input
                    * whole.in_channels..]
            }
        };
        let sink = Sink::new(to, geometry.out_channels)
            .adding(residual)
            .finishing(Finish::Activate(*activation));
        convolution::forward(
            &geometry,
            &Source::plain(&input[..geometry.input_len()], geometry.in_channels),
            filter,
            sink,
        );
    }

    /// Those rows of an inner link, computing the ones that are not held.
    fn provide(&mut self, index: usize, images: &Range<usize>, rows: Range<usize>) -> &[f32] {
        let (held, row_len) =
            (std::mem::take(&mut self.held[index]), output_row_len(&self.links[index]));
        let len = images.len() * rows.len() * row_len;
        let is_continued = held.images == *images && held.rows.contains(&rows.start);
        let kept = if is_continued { held.rows.end.min(rows.end) - rows.start } else { 0 };
        let old = rows.start.saturating_sub(held.rows.start) * row_len;
        let (mut values, kept) = match held.values {
            Some(mut values) if values.len() >= len => {
                if kept > 0 {
                    values.copy_within(old..old + kept * row_len, 0);
                }
                (values, kept)
            }
            // A little to spare, because the first band has padding where later ones have rows.
            _ => (Buffer::scratch(len + 3 * row_len), 0),
        };
        if kept < rows.len() {
            self.compute(
                index,
                images,
                rows.start + kept..rows.end,
                None,
                &mut values[kept * row_len..len],
            );
        }
        self.held[index] = Held { values: Some(values), images: images.clone(), rows };
        self.held[index].values.as_deref().expect("just stored")
    }
}
