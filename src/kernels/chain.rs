//! Folded convolutions in a row, a band of rows at a time, so that the wide tensors between them
//! never leave the cache.
//!
//! Each task walks down its rows. A link keeps the rows that the next band reads again, so only a
//! task's first band computes any twice. Squeeze-and-excite is fused into both ends: its pool is
//! summed from each band of the output, and its gate goes into the next filter.

use std::ops::Range;

use super::convolution::{self, PackedFilter};
use super::fusion::{Epilogue, Sink, Source, Sums, Transform};
use super::memory::Buffer;
use super::parallel::{self, Disjoint, Split, by_image, pieces};
use super::planner::even_count;
use super::reduce::image_sums;
use super::{Precision, Values, ValuesMut, flat};
use crate::geometry::{Connectivity, Geometry};

/// Floats in the widest tensor of a band.
pub(super) const BAND_FLOATS: usize = 96 << 10;
/// Filters larger than this would not stay in cache beside a band.
const MAX_FILTER_FLOATS: usize = 160 << 10;
/// Tensors smaller than this stay in cache anyway.
const MIN_TENSOR_FLOATS: usize = 256 << 10;

pub(crate) struct Link<'a> {
    pub geometry: Geometry,
    pub filter: &'a PackedFilter,
    pub epilogue: Epilogue<'a>,
}

/// Whether convolutions, each of which reads the one before, gain by running as a chain.
pub(crate) fn pays(geometries: &[Geometry]) -> bool {
    let mut inner = geometries[1..].iter();
    inner.any(|geometry| geometry.input_len() >= MIN_TENSOR_FLOATS)
        && geometries.iter().map(Geometry::filter_len).sum::<usize>() <= MAX_FILTER_FLOATS
        && geometries.iter().all(|geometry| geometry.rows.always_meets_input())
        && geometries.windows(2).all(|pair| pair[0].output_shape() == pair[1].input_shape())
}

/// Whether a convolution of a gated input is faster with each image's gate multiplied into its filter.
pub(crate) fn gates_filter(geometry: &Geometry) -> bool {
    let pixels = geometry.rows.input * geometry.columns.input;
    geometry.connectivity == Connectivity::Dense
        && geometry.is_pointwise()
        && pixels >= 2 * geometry.out_channels.max(64)
        && geometry.filter_len() <= MAX_FILTER_FLOATS
}

/// Whether the sums over its output's rows are better taken band by band than by a sweep of their own.
pub(crate) fn sums_rows(geometry: &Geometry) -> bool {
    geometry.output_len() >= MIN_TENSOR_FLOATS
        && geometry.filter_len() <= MAX_FILTER_FLOATS
        && geometry.rows.always_meets_input()
}

/// The tensors that a chain reads and writes.
pub(crate) struct Ends<'a> {
    pub input: Source<'a>,
    /// A factor for each image and channel of the input, if the first link [`gates_filter`].
    pub gate: Option<&'a [f32]>,
    /// Added before the last link's activation.
    pub residual: Option<Values<'a>>,
    pub output: ValuesMut<'a>,
    /// The sum of each channel over each row of the output, if the last link [`sums_rows`].
    pub row_sums: Option<&'a mut [f32]>,
}

/// The sums are those of the last link's epilogue.
pub(crate) fn run(links: &[Link], Ends { input, gate, residual, output, row_sums }: Ends) -> Sums {
    let (last, inner) = links.split_last().expect("a chain has links");
    let (batch, height, row_len) =
        (last.geometry.batch, last.geometry.rows.output, output_row_len(last));
    assert_eq!(output.shared().len(), last.geometry.output_len());
    let channels = last.geometry.out_channels;
    assert!(row_sums.as_ref().is_none_or(|sums| sums.len() == batch * height * channels));
    let kept = if row_sums.is_some() { links } else { inner };
    let widest = kept.iter().map(|link| link.geometry.output_len() / batch).max().unwrap_or(1);
    let images = if gate.is_some() { 1 } else { (BAND_FLOATS / widest).max(1) };
    let rows = (BAND_FLOATS * height / widest).max(1);
    let parts = match last.epilogue {
        // No sum crosses a cut, so this one may follow the thread count without changing a bit.
        Epilogue::Activate(_) => (batch * height / 112)
            .max(batch / images)
            .clamp(1, 64)
            .next_multiple_of(parallel::threads()),
        _ => even_count(batch * height / 18),
    };
    let grain = if rows >= height && batch >= parts { height } else { 1 };
    let split = Split::in_grains(batch * height, grain, parts);
    let (precision, output) = (output.precision, Disjoint::new(output.words));
    let row_sums = row_sums.map(Disjoint::new);
    let sums = parallel::map_whole(split.parts, |part| {
        let held = inner.iter().map(|_| Held::default()).collect();
        let mut task = ChainTask { links, input, gate, held };
        let mut compute = |images: Range<usize>, rows: Range<usize>| {
            let own = images.start * height + rows.start..(images.end - 1) * height + rows.end;
            let place = own.start * row_len..own.end * row_len;
            let residual = residual.map(|residual| residual.part(place.clone()));
            // SAFETY: the rows are in the output and in the sums, and are this task's.
            unsafe {
                let words = output.part(precision.words(place.start)..precision.words(place.end));
                let sums = task.compute(
                    inner.len(),
                    &images,
                    rows,
                    residual,
                    ValuesMut { words, precision },
                );
                if let Some(sums) = &row_sums {
                    let sums = sums.part(own.start * channels..own.end * channels);
                    sum_rows(last, Values { words, precision }, sums);
                }
                sums
            }
        };
        let own = split.range(part);
        if grain == height {
            let groups = pieces(own.start / height..own.end / height, images);
            return groups
                .map(|images| compute(images, 0..height))
                .fold(Sums::default(), Sums::plus);
        }
        let bands = bands(own, height, rows).map(|(image, rows)| compute(image..image + 1, rows));
        bands.fold(Sums::default(), Sums::plus)
    });
    sums.into_iter().fold(Sums::default(), Sums::plus)
}

/// Rows that are numbered through a batch, as even bands of at `most` so many, each with its image.
pub(super) fn bands(
    rows: Range<usize>,
    height: usize,
    most: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    by_image(rows, height).flat_map(move |(image, within)| {
        let size = within.len().div_ceil(within.len().div_ceil(most));
        pieces(within, size).map(move |rows| (image, rows))
    })
}

fn sum_rows(link: &Link, band: Values, sums: &mut [f32]) {
    let (simd, channels) = (link.filter.simd(), link.geometry.out_channels);
    match band.as_f32() {
        Some(band) => {
            flat::sum_repeats(simd, band, [link.geometry.columns.output, channels], 1.0, sums)
        }
        None => image_sums(simd, Source::new(band, channels, Transform::Plain).into(), 1.0, sums),
    }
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

struct ChainTask<'a> {
    links: &'a [Link<'a>],
    input: Source<'a>,
    gate: Option<&'a [f32]>,
    held: Vec<Held>,
}

impl ChainTask<'_> {
    /// Writes `rows` of one image, or all rows of several, of the link at `index`.
    fn compute(
        &mut self,
        index: usize,
        images: &Range<usize>,
        rows: Range<usize>,
        residual: Option<Values>,
        to: ValuesMut,
    ) -> Sums {
        let Link { geometry: whole, filter, epilogue } = &self.links[index];
        let (geometry, sources) = whole.band(images.len(), rows);
        let gated = self.gate.filter(|_| index == 0).map(|gate| {
            filter.gated(whole, &gate[images.start * whole.in_channels..][..whole.in_channels])
        });
        let input = match index.checked_sub(1) {
            Some(before) => Source::new(
                self.provide(before, images, sources),
                geometry.in_channels,
                Transform::Plain,
            ),
            None => {
                let start = (images.start * whole.rows.input + sources.start) * whole.columns.input;
                self.input.part(start..start + geometry.input_pixels())
            }
        };
        let sink =
            Sink::storing(to, geometry.out_channels).adding(residual).with_epilogue(*epilogue);
        convolution::forward(&geometry, &input, gated.as_ref().unwrap_or(filter), sink)
    }

    /// Those rows of an inner link, computing the ones that are not held.
    fn provide(&mut self, index: usize, images: &Range<usize>, rows: Range<usize>) -> Values<'_> {
        // They are kept in the format that the next link reads in place.
        let precision: Precision = self.links[index + 1].filter.simd().operands();
        let row_len = precision.words(output_row_len(&self.links[index]));
        let held = std::mem::take(&mut self.held[index]);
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
                ValuesMut { words: &mut values[kept * row_len..len], precision },
            );
        }
        self.held[index] = Held { values: Some(values), images: images.clone(), rows };
        Values {
            words: &self.held[index].values.as_deref().expect("just stored")[..len],
            precision,
        }
    }
}
