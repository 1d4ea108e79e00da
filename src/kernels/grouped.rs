//! Grouped convolution on the dense kernels.
//!
//! Narrow groups would leave most lanes idle, so neighbours are joined into a bundle, whose filter has
//! zeros between them. A task copies each bundle's channels of a few images out, and convolves those.

use std::ops::Range;

use super::columns::{self, Columns};
use super::convolution::{self, FilterGrad, InputGrad, PackedFilter};
use super::elementwise;
use super::fusion::{PerChannel, Sink, Source};
use super::matmul::MatMul;
use super::memory::Buffer;
use super::parallel::{self, Split, pieces};
use super::simd::{LINE, Simd};
use crate::geometry::Geometry;

/// The floats of the images that a task takes at a time, if one has no more.
const CACHED_FLOATS: usize = 32 << 10;
/// Each task has a filter gradient of its own.
const MOST_TASKS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Grouped {
    /// That of a dense convolution between the same tensors.
    pub geometry: Geometry,
    pub groups: usize,
}

/// What [`Grouped::backward`] is to write.
pub(crate) struct Wanted<'a> {
    pub input: Option<&'a mut [f32]>,
    pub filter: Option<&'a mut [f32]>,
}

impl Grouped {
    /// The count with the fewest vector multiply-adds, where each bundle's copies and calls count as 80.
    fn bundles(&self) -> usize {
        let Geometry { in_channels, out_channels, .. } = self.geometry;
        let work = |&bundles: &usize| {
            let (inputs, outputs) = (in_channels / bundles, out_channels / bundles);
            let each_way = inputs * outputs.div_ceil(LINE) + outputs * inputs.div_ceil(LINE);
            bundles * (self.geometry.taps() * each_way / 2 + 80)
        };
        (1..=self.groups).filter(|&it| self.groups.is_multiple_of(it)).min_by_key(work).unwrap_or(1)
    }

    /// The same, where a 1x1 convolution takes each pixel as an image, so that any few fit the cache.
    fn in_pieces(&self) -> Self {
        let Geometry { in_channels, out_channels, .. } = self.geometry;
        let pixels = MatMul::new(self.geometry.input_pixels(), in_channels, out_channels);
        pixels
            .ok()
            .filter(|_| self.geometry.is_pointwise())
            .map_or(*self, |MatMul(geometry)| Self { geometry, ..*self })
    }

    /// The convolution of one bundle of this many images.
    fn bundle(&self, batch: usize) -> Geometry {
        let Geometry { in_channels, out_channels, .. } = self.geometry;
        let [in_channels, out_channels] =
            [in_channels, out_channels].map(|all| all / self.bundles());
        Geometry { batch, in_channels, out_channels, ..self.geometry }
    }

    /// Each run of weights in the grouped filter, with its start in the bundles' filters.
    fn runs(&self) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let (groups, bundle) = (self.groups, self.bundle(0));
        let (inputs, outputs) =
            (self.geometry.in_channels / groups, self.geometry.out_channels / groups);
        let joined = bundle.in_channels / inputs;
        (0..bundle.taps() * inputs * groups).map(move |run| {
            let (tap, input, group) = (run / groups / inputs, run / groups % inputs, run % groups);
            let row = tap * bundle.in_channels + group % joined * inputs + input;
            let start = row * bundle.out_channels + group % joined * outputs;
            (run * outputs..(run + 1) * outputs, group / joined * bundle.filter_len() + start)
        })
    }

    fn bundled(&self, filter: &[f32]) -> Buffer {
        let mut filters = zeros(self.filters_len());
        self.runs().for_each(|(run, at)| filters[at..][..run.len()].copy_from_slice(&filter[run]));
        filters
    }

    fn filters_len(&self) -> usize {
        self.bundles() * self.bundle(0).filter_len()
    }

    /// The images of each task, in the pieces that it takes at a time.
    fn tasks(&self) -> impl ExactSizeIterator<Item = Vec<Range<usize>>> + use<> {
        let image = self.geometry.of_one_image();
        let (batch, each) = (self.geometry.batch, image.input_len() + image.output_len());
        // A large filter is read once for many images, and those products are shared among threads.
        let at_once = (CACHED_FLOATS.max(2 * self.filters_len()) / each).max(1);
        let split = Split::new(batch, batch.div_ceil(at_once).min(MOST_TASKS));
        (0..split.parts).map(move |task| pieces(split.range(task), at_once).collect())
    }

    pub fn convolve(
        &self,
        simd: Simd,
        input: &[f32],
        filter: &[f32],
        bias: Option<&[f32]>,
        mut to: &mut [f32],
    ) {
        let (this, filters) = (self.in_pieces(), self.bundled(filter));
        let (image, one) = (this.geometry.of_one_image(), this.bundle(1));
        let pack = |(at, filter)| {
            let bias = bias.map(|bias| &bias[at * one.out_channels..][..one.out_channels]);
            PackedFilter::new(simd, &one, filter, None, bias.map(PerChannel::from_slice))
        };
        let packed: Vec<_> =
            filters[..self.filters_len()].chunks(one.filter_len()).enumerate().map(pack).collect();
        let tasks = this.tasks().map(|task| (take(&mut to, &task, image.output_len()), task));
        parallel::for_each_item(tasks, |(outputs, task)| {
            for (images, to) in task.into_iter().zip(outputs) {
                let (bundle, input) = (
                    Geometry { batch: images.len(), ..one },
                    part(input, &images, image.input_len()),
                );
                let mut results = Buffer::scratch(to.len());
                for (at, result) in results[..to.len()].chunks_mut(bundle.output_len()).enumerate()
                {
                    let own = channels_of(simd, input, image.in_channels, at, bundle.in_channels);
                    let source = Source::plain(&own[..bundle.input_len()], bundle.in_channels);
                    convolution::forward(
                        &bundle,
                        &source,
                        &packed[at],
                        Sink::new(result, bundle.out_channels),
                    );
                }
                side_by_side(
                    simd,
                    &results[..to.len()],
                    bundle.output_len(),
                    bundle.out_channels,
                    to,
                );
            }
        });
    }

    pub fn backward(
        &self,
        simd: Simd,
        input: &[f32],
        filter: &[f32],
        gradient: &[f32],
        wanted: Wanted,
    ) {
        let (this, filters, len) = (self.in_pieces(), self.bundled(filter), self.filters_len());
        let (image, one) = (this.geometry.of_one_image(), this.bundle(1));
        let sums_len = if wanted.filter.is_some() { len } else { 0 };
        let mut sums: Vec<_> = (0..this.tasks().len().max(1)).map(|_| zeros(sums_len)).collect();
        let each = if wanted.input.is_some() { image.input_len() } else { 0 };
        let mut to = wanted.input.unwrap_or_default();
        let tasks = this.tasks().map(|task| (take(&mut to, &task, each), task));
        parallel::for_each_item(tasks.zip(&mut sums), |((outputs, task), sums)| {
            for (images, to) in task.into_iter().zip(outputs) {
                let (bundle, mut results) =
                    (Geometry { batch: images.len(), ..one }, Buffer::scratch(to.len()));
                let (input, gradient) = (
                    part(input, &images, image.input_len()),
                    part(gradient, &images, image.output_len()),
                );
                let mut places = results[..to.len()].chunks_mut(bundle.input_len());
                let mut sums = sums[..sums_len].chunks_mut(one.filter_len());
                for (at, filter) in filters[..len].chunks(one.filter_len()).enumerate() {
                    let gradient =
                        channels_of(simd, gradient, image.out_channels, at, bundle.out_channels);
                    let input_grad = places
                        .next()
                        .map(|to| InputGrad { filter, sink: Sink::new(to, bundle.in_channels) });
                    let filter_grad = sums.next().map(|sum| {
                        (channels_of(simd, input, image.in_channels, at, bundle.in_channels), sum)
                    });
                    backprops(simd, &bundle, &gradient, input_grad, filter_grad);
                }
                side_by_side(
                    simd,
                    &results[..to.len()],
                    bundle.input_len(),
                    bundle.in_channels,
                    to,
                );
            }
        });
        let (Some(to), [total, others @ ..]) = (wanted.filter, &mut sums[..]) else { return };
        others.iter().for_each(|sums| add(simd, &mut total[..len], sums));
        self.runs()
            .for_each(|(run, at)| to[run.clone()].copy_from_slice(&total[at..][..run.len()]));
    }
}

/// Those of one bundle. With an input, its filter's gradient is added to the sum beside that.
fn backprops(
    simd: Simd,
    bundle: &Geometry,
    gradient: &[f32],
    mut input_grad: Option<InputGrad>,
    filter_grad: Option<(Buffer, &mut [f32])>,
) {
    let gradient = Source::plain(&gradient[..bundle.output_len()], bundle.out_channels);
    if let Some((input, sum)) = filter_grad {
        let (input, mut share) = (
            Source::plain(&input[..bundle.input_len()], bundle.in_channels),
            Buffer::scratch(sum.len()),
        );
        let wanted = FilterGrad { input, destination: &mut share[..sum.len()] };
        let fused = input_grad.take_if(|_| convolution::backprops_fuse(bundle));
        convolution::backward(simd, bundle, &gradient, fused, Some(wanted));
        add(simd, sum, &share);
    }
    convolution::backward(simd, bundle, &gradient, input_grad, None);
}

fn zeros(len: usize) -> Buffer {
    let mut buffer = Buffer::scratch(len);
    buffer.fill(0.0);
    buffer
}

fn add(simd: Simd, sums: &mut [f32], terms: &[f32]) {
    elementwise::update(simd, sums, [terms], |sum, [term]| sum + term);
}

/// Some `images` of `all`, with `each` floats for one.
fn part<'a>(all: &'a [f32], images: &Range<usize>, each: usize) -> &'a [f32] {
    &all[images.start * each..images.end * each]
}

/// Cuts a slice for each piece of a task off the front of `all`, with `each` floats for an image.
fn take<'a>(all: &mut &'a mut [f32], task: &[Range<usize>], each: usize) -> Vec<&'a mut [f32]> {
    task.iter()
        .map(|images| all.split_off_mut(..images.len() * each).expect("in the batch"))
        .collect()
}

/// A copy of the channels of bundle `at`.
fn channels_of(simd: Simd, values: &[f32], pitch: usize, at: usize, width: usize) -> Buffer {
    let len = values.len() / pitch * width;
    let mut own = Buffer::scratch(len);
    columns::join(
        simd,
        &[Columns { values, pitch, taken: at * width..(at + 1) * width }],
        &mut own[..len],
    );
    own
}

/// Joins the bundles' tensors, each of `len` floats, along their channels.
fn side_by_side(simd: Simd, bundles: &[f32], len: usize, pitch: usize, to: &mut [f32]) {
    let parts = bundles.chunks(len).map(|values| Columns { values, pitch, taken: 0..pitch });
    columns::join(simd, &parts.collect::<Vec<_>>(), to);
}
