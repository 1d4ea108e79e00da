//! The backward pass of a 1x1 expansion and the depthwise convolution after it, where the wide tensor
//! between them was never stored. A band of its rows is computed again, and used up while in cache.

use super::chain::{BAND_FLOATS, bands};
use super::convolution::{self, FilterGrad, InputGrad, PackedFilter};
use super::elementwise::transfer;
use super::fusion::{
    Activation, AffineActivation, Epilogue, PerChannel, Sink, Source, Sums, Transform,
};
use super::memory::Buffer;
use super::parallel::{self, Disjoint, Split};
use super::partials::Partials;
use super::planner::even_count;
use super::{Simd, Values, ValuesMut};
use crate::geometry::Geometry;

/// The mean of the input of a 1x1 convolution, and its covariance, a matrix of its channels.
pub(crate) fn input_moments(simd: Simd, geometry: &Geometry, input: &Source) -> [Vec<f64>; 2] {
    let (channels, count) = (geometry.in_channels, geometry.input_pixels() as f64);
    let sink = Sink::discard(input.len(), channels).with_epilogue(Epilogue::Moments);
    let sums = transfer(simd, (*input).into(), sink).first;
    let mean: Vec<f64> = sums.iter().map(|sum| sum / count).collect();
    // The products of all pairs of channels are the filter gradient of the input with itself.
    let (square, mut products) =
        (Geometry { out_channels: channels, ..*geometry }, vec![0.0; channels * channels]);
    let wanted = FilterGrad { input: *input, destination: &mut products };
    convolution::backward(simd, &square, input, None, Some(wanted));
    let centered = |(at, &sum): (usize, &f32)| {
        f64::from(sum) / count - mean[at / channels] * mean[at % channels]
    };
    let covariance = products.iter().enumerate().map(centered).collect();
    [mean, covariance]
}

/// What the backward pass reads.
pub(crate) struct Expanded<'a> {
    pub expansion: &'a Geometry,
    pub input: Source<'a>,
    /// Its filter with its norm folded in.
    pub packed: &'a PackedFilter,
    pub activation: Activation,
    /// The expansion's filter, with each output multiplied by its norm's scale.
    pub scaled_filter: &'a [f32],
    pub depthwise: &'a Geometry,
    pub depthwise_filter: &'a [f32],
    pub output_grad: Source<'a>,
    /// Added to the input gradient.
    pub addend: Option<Values<'a>>,
}

impl Expanded<'_> {
    /// With `dz` the gradient at the norm's output, it writes `dz` times the scaled filter to
    /// `input_grad`. `filter_grads` gets the input times `dz`, and then the depthwise filter's gradient.
    /// The first sums are those of `dz`.
    pub fn backward(&self, simd: Simd, input_grad: ValuesMut, filter_grads: &mut [f32]) -> Sums {
        let Self { expansion, depthwise, .. } = *self;
        assert_eq!(input_grad.shared().len(), expansion.input_len());
        assert_eq!(filter_grads.len(), expansion.filter_len() + depthwise.filter_len());
        let (height, width, wide) =
            (expansion.rows.input, expansion.columns.input, expansion.out_channels);
        let (rows, most) = (expansion.batch * height, (BAND_FLOATS / (width * wide)).max(1));
        let (split, len) = (Split::new(rows, even_count(rows / most)), filter_grads.len());
        let partials = Partials::new(filter_grads, split.parts);
        let (precision, input_grad) = (input_grad.precision, Disjoint::new(input_grad.words));
        let row_words = precision.words(width * expansion.in_channels);
        let sums = parallel::map_whole(split.parts, |part| {
            // SAFETY: the share is this task's alone, and as long as the total.
            let totals = unsafe { std::slice::from_raw_parts_mut(partials.share(part), len) };
            totals.fill(0.0);
            let mut own = Buffer::scratch(len);
            let sums = bands(split.range(part), height, most).map(|(image, rows)| {
                let first = image * height + rows.start;
                // SAFETY: the rows are in the tensor, and are this task's.
                let words =
                    unsafe { input_grad.part(first * row_words..(first + rows.len()) * row_words) };
                let sums =
                    self.band(simd, (image, rows), ValuesMut { words, precision }, &mut own[..len]);
                totals.iter_mut().zip(&*own).for_each(|(total, own)| *total += own);
                sums
            });
            sums.fold(Sums::default(), Sums::plus)
        });
        partials.add_up(simd);
        sums.into_iter().fold(Sums::default(), Sums::plus)
    }

    fn band(
        &self,
        simd: Simd,
        (image, rows): (usize, std::ops::Range<usize>),
        input_grad: ValuesMut,
        filter_grads: &mut [f32],
    ) -> Sums {
        let (expansion, _) = self.expansion.band(1, rows.clone());
        let (depthwise, outputs) = self.depthwise.band_of_inputs(rows.clone());
        let (narrow, wide, len) =
            (expansion.in_channels, expansion.out_channels, expansion.output_len());
        let first = (image * self.expansion.rows.input + rows.start) * expansion.columns.input;
        let input = self.input.part(first..first + expansion.input_pixels());
        let addend = self.addend.map(|it| it.part(first * narrow..first * narrow + input.len()));
        let first = (image * self.depthwise.rows.output + outputs.start) * depthwise.columns.output;
        let output_grad = self.output_grad.part(first..first + depthwise.output_pixels());
        let (products, destination) = filter_grads.split_at_mut(expansion.filter_len());

        // A clamp's output tells as well as its input where it is flat, and can be read in place.
        let pending = &AffineActivation::new(PerChannel::filled(wide, 1.0), self.activation);
        let (applied, left) = match self.activation.only_clamps() {
            true => (self.activation, Transform::Plain),
            false => (Activation::Identity, Transform::Activate(pending)),
        };
        let mut y = Buffer::scratch(len);
        let sink = Sink::new(&mut y[..len], wide).with_epilogue(Epilogue::Activate(applied));
        convolution::forward(&expansion, &input, self.packed, sink);
        let (y, precision) = (y[..len].into(), simd.operands());
        let mut dz = Buffer::scratch(precision.words(len));
        let words = &mut dz[..precision.words(len)];
        let sink = Sink::storing(ValuesMut { words, precision }, wide)
            .with_epilogue(Epilogue::Gradient(pending, y));
        let activated = Source::new(y, wide, left);
        let sums = convolution::backward(
            simd,
            &depthwise,
            &output_grad,
            Some(InputGrad { filter: self.depthwise_filter, sink }),
            Some(FilterGrad { input: activated, destination }),
        );
        let sink = Sink::storing(input_grad, narrow).adding(addend);
        convolution::backward(
            simd,
            &expansion,
            &Source::new(Values { words, precision }, wide, Transform::Plain),
            Some(InputGrad { filter: self.scaled_filter, sink }),
            Some(FilterGrad { input, destination: products }),
        );
        sums
    }
}
