//! An inverted residual's expansion, whose wide output is not stored in bf16 training.
//!
//! With `x` its input and `W` its filter, the batch's statistics follow from the mean `m` and the
//! covariance `C` of `x`. It then runs as the first link of a chain, and again in the backward pass.
//! There the norm's gradient `s dz + k (x - m) W + o` is not known until all of `dz` has gone, so its
//! last two terms are added to the two narrow gradients afterwards.

use super::backward::{FILTER, INPUT, NormBackward, SavedNorm};
use super::{Filter, FusedConv};
use crate::error::Result;
use crate::fusion::norm::{self, Coefficients};
use crate::fusion::{Gradient, Stored, Value};
use crate::geometry::{Connectivity, Geometry};
use crate::kernels::convolution::{self, PackedFilter};
use crate::kernels::expansion::{Expanded, input_moments};
use crate::kernels::fusion::{AffineActivation, NormGradient, PerChannel, Source, Sums};
use crate::kernels::{Precision, Simd};
use crate::ndarray::{Array1, Array2, ArrayView1, Axis};
use crate::tape::{Backward, LaunchCost, Pass, Site};
use crate::{Tape, Tensor};

/// Its places on the tape, after those of the depthwise convolution.
const WEIGHTS: usize = 5;
const SMALL: [usize; 3] = [6, 7, 8];
/// Each output of a wider input costs more to compute again than to store and load.
const MOST_INPUTS: usize = 32;
/// A smaller output stays in the caches.
const FEWEST_OUTPUTS: usize = 2 << 20;
/// Smaller images are in the later layers, which their arithmetic bounds.
const FEWEST_IN_AN_IMAGE: usize = 256 << 10;

/// What is known of an expansion's output without computing it.
pub(super) struct Centered {
    /// What is taken off the output: the mean that the norm uses.
    pub pivot: Vec<f32>,
    /// For the output less the pivot.
    pub coefficients: Coefficients,
    /// `m` and `C W`, if the norm uses the batch.
    moments: Option<(Array1<f64>, Array2<f64>)>,
}

fn matrix(values: &[f32], geometry: &Geometry) -> Array2<f64> {
    let shape = [geometry.in_channels, geometry.out_channels];
    Array2::from_shape_fn(shape, |(row, column)| values[row * shape[1] + column].into())
}

fn vector(values: &[f32]) -> Array1<f64> {
    ArrayView1::from(values).mapv(f64::from)
}

fn narrowed<'a>(values: impl IntoIterator<Item = &'a f64>) -> Vec<f32> {
    values.into_iter().map(|&value| value as f32).collect()
}

impl FusedConv {
    /// Whether it is such an expansion, with its norm, and is being trained.
    pub(super) fn expands(&self, tape: &Tape) -> bool {
        let suits = |Filter { geometry, bias, .. }: &Filter| {
            let (inputs, outputs, len) =
                (geometry.in_channels, geometry.out_channels, geometry.output_len());
            geometry.connectivity == Connectivity::Dense
                && geometry.is_pointwise()
                && bias.is_none()
                && inputs <= MOST_INPUTS.min(outputs / 4)
                && (inputs | outputs).is_multiple_of(4)
                && len >= FEWEST_OUTPUTS.max(FEWEST_IN_AN_IMAGE * geometry.batch)
        };
        tape.fuses()
            && tape.precision() == Precision::Bf16
            && self.filter.as_ref().is_some_and(suits)
            && self.norm.is_some()
            && self.operand().value.gate.is_none()
            && self.operand().value.buffer.precision() == Precision::Bf16
            && self.nodes()[..=FILTER].iter().all(Option::is_some)
    }

    /// Finds what its norm does, unless that is known, and so moves the running statistics.
    pub(super) fn center(&mut self, tape: &Tape, site: &Site) -> Result<()> {
        let (Some(norm), None) = (&self.norm, &self.centered) else { return Ok(()) };
        let (Filter { geometry, weights, .. }, input) = (self.own_filter(), &self.operand().value);
        let sweeps = 2 * usize::from(norm.uses_batch());
        let cost = LaunchCost::default().with(norm::LABEL, Pass::Forward, 0);
        let cost = cost.moving(sweeps * geometry.input_len()).sparing(sweeps * input.saved());
        let centered = tape.launch(site, cost, |simd| {
            let (mut sums, mut moments) = (Sums::default(), None);
            let pivot = norm.known_mean().unwrap_or_else(|| {
                let [mean, covariance] =
                    input_moments(tape.path_for(simd, &site.shape), geometry, &input.source());
                let (mean, filter) = (Array1::from(mean), matrix(weights.as_slice(), geometry));
                let covariance = Array2::from_shape_vec([mean.len(); 2], covariance);
                let spread = covariance.expect("it is square").dot(&filter);
                let squares =
                    (&spread * &filter).sum_axis(Axis(0)) * geometry.output_pixels() as f64;
                sums = Sums { first: vec![0.0; squares.len()], second: squares.to_vec() };
                let pivot = narrowed(&mean.dot(&filter));
                moments = Some((mean, spread));
                pivot
            });
            let coefficients = norm.coefficients(&sums, Some(&pivot), site);
            Some(Centered { pivot, coefficients, moments })
        })?;
        let none =
            || Centered { pivot: Vec::new(), coefficients: Coefficients::none(0), moments: None };
        self.centered = Some(centered.unwrap_or_else(none));
        Ok(())
    }

    /// The filter of one that is [centred](Self::center), with its norm folded in.
    pub(super) fn packed_with_norm(&self, simd: Simd) -> PackedFilter {
        let Centered { pivot, coefficients, .. } = self.centered.as_ref().expect("it is centred");
        folded(simd, self.own_filter(), pivot, &coefficients.affine)
    }
}

fn folded(simd: Simd, filter: &Filter, pivot: &[f32], norm: &AffineActivation) -> PackedFilter {
    let bias = PerChannel::from_fn(pivot.len(), |c| norm.shift[c] - norm.scale[c] * pivot[c]);
    PackedFilter::new(
        simd,
        &filter.geometry,
        filter.weights.as_slice(),
        Some(&norm.scale),
        Some(bias),
    )
}

/// Whether this depthwise convolution can have an expansion as its first link.
pub(super) fn may_lead_to(Filter { geometry, weights, .. }: &Filter) -> bool {
    geometry.connectivity == Connectivity::Depthwise
        && geometry.in_channels == geometry.out_channels
        && geometry.rows.always_meets_input()
        && geometry.rows.reads_all_inputs()
        && weights.node.is_some()
}

/// What the backward pass keeps of an expansion.
pub(super) struct SavedExpansion {
    site: Site,
    filter: Filter,
    input: Value,
    pivot: Vec<f32>,
    pending: AffineActivation,
    norm: SavedNorm,
    moments: Option<(Array1<f64>, Array2<f64>)>,
}

impl SavedExpansion {
    pub fn new(conv: FusedConv, site: Site) -> Self {
        let (input, uses_batch) =
            (conv.operand().value.clone(), Some(conv.uses_batch_statistics()));
        let Centered { pivot, coefficients, moments } = conv.centered.expect("it is centred");
        let Coefficients { affine, inverse_deviation } = coefficients;
        let pending = AffineActivation { activation: conv.activation, ..affine };
        let (filter, norm) =
            (conv.filter.expect("it expands"), SavedNorm { uses_batch, inverse_deviation });
        Self { site, filter, input, pivot, pending, norm, moments }
    }

    /// Runs the backprops of both convolutions. `cost` is that of the depthwise ones on their own.
    pub fn backprops<'a>(
        &self,
        depthwise: &Filter,
        output_grad: impl Fn() -> Source<'a>,
        mut cost: LaunchCost,
        back: &mut Backward,
    ) -> Result<()> {
        let (Self { site, filter, input, pending, .. }, tape) = (self, back.tape);
        let (geometry, input_site) =
            (&filter.geometry, back.input_site(INPUT).expect("it is wanted"));
        let addend = back.take_settled_sum(INPUT)?;
        // The rest is so small that adding it to a rounded value would mostly round back to that.
        let mut input_grad = match self.norm.uses_batch {
            Some(true) => tape.alloc(&input_site.shape)?.into(),
            _ => back.alloc_stored(INPUT)?,
        };
        let own = filter.backward_cost(true, true);
        let saved = input.saved() + input_grad.saved() + addend.as_ref().map_or(0, Stored::saved);
        cost.members.extend(own.members);
        cost.bytes += own.bytes;
        // Between them, the two counted the wide tensor three times.
        cost = cost
            .moving(addend.as_ref().map_or(0, |_| input_site.len()))
            .sparing(saved + 3 * 4 * site.len());
        cost = self.norm.join(pending.activation.join(cost, Pass::Backward, site.len()), site);
        let mut gradients =
            [back.alloc(WEIGHTS)?, back.alloc(FILTER)?].map(|it| it.expect("it is wanted"));
        let mut small = [None, back.alloc(SMALL[1])?, back.alloc(SMALL[2])?];
        let rest = tape.launch(back.site, cost, |simd| {
            let (simd, weights) = (tape.path_for(simd, &site.shape), filter.weights.as_slice());
            let scaled =
                weights.iter().zip(pending.scale.iter().cycle()).map(|(it, scale)| it * scale);
            let expanded = Expanded {
                expansion: geometry,
                input: input.source(),
                packed: &folded(simd, filter, &self.pivot, pending),
                activation: pending.activation,
                scaled_filter: &scaled.collect::<Vec<_>>(),
                depthwise: &depthwise.geometry,
                depthwise_filter: depthwise.weights.as_slice(),
                output_grad: output_grad(),
                addend: addend.as_ref().map(Stored::values),
            };
            let mut both = vec![0.0; weights.len() + depthwise.geometry.filter_len()];
            let first = expanded.backward(simd, input_grad.values_mut(), &mut both).first;
            let (products, second) = both.split_at(weights.len());
            gradients[1].as_mut_slice().copy_from_slice(second);
            // The sums of `dz` times the centred output follow from those of `dz` times `x`.
            let products = matrix(products, geometry);
            let centered = (&products * matrix(weights, geometry)).sum_axis(Axis(0))
                - vector(&self.pivot) * ArrayView1::from(&first);
            let sums = Sums { first, second: centered.to_vec() };
            let norm = self.norm.backward(pending, &sums, site.len(), &mut small);
            self.finish_filter_grad(products, &norm, &mut gradients[0]);
            let NormBackward::Batch(norm) = norm else { return None };
            Some(self.rest_of_input_grad(simd, &norm))
        })?;
        drop(addend);
        self.finish_input_grad(input_grad, rest, back)?;
        let gradients = [WEIGHTS, FILTER]
            .into_iter()
            .zip(gradients.map(Some))
            .chain(SMALL.into_iter().zip(small));
        gradients
            .filter_map(|(place, gradient)| Some((place, gradient?)))
            .try_for_each(|(place, it)| back.add(place, it))
    }

    /// From the `products` of `x` and `dz`: those times `s`, and `N (C W k + m o)`.
    fn finish_filter_grad(
        &self,
        products: Array2<f64>,
        norm: &NormBackward,
        gradient: &mut Tensor,
    ) {
        let geometry = &self.filter.geometry;
        let mut total = products * vector(&self.pending.scale);
        if let (NormBackward::Batch(norm), Some((mean, spread))) = (norm, &self.moments) {
            let offsets = &mean.view().insert_axis(Axis(1)) * vector(&norm.offset);
            total += &((spread * vector(&norm.slope) + offsets) * geometry.output_pixels() as f64);
        }
        gradient.as_mut_slice().copy_from_slice(&narrowed(&total));
    }

    /// The 1x1 convolution that takes `x` to `(k (x - m) W + o)` times the transposed filter.
    fn rest_of_input_grad(&self, simd: Simd, norm: &NormGradient) -> PackedFilter {
        let (mean, _) = self.moments.as_ref().expect("the norm uses the batch");
        let filter = matrix(self.filter.weights.as_slice(), &self.filter.geometry);
        let weights = (&filter * vector(&norm.slope)).dot(&filter.t());
        let bias = PerChannel::from_slice(&narrowed(
            &(filter.dot(&vector(&norm.offset)) - mean.dot(&weights)),
        ));
        PackedFilter::new(simd, &self.square(), &narrowed(&weights), None, Some(bias))
    }

    fn square(&self) -> Geometry {
        Geometry { out_channels: self.filter.geometry.in_channels, ..self.filter.geometry }
    }

    /// Adds the `rest`, if the norm uses the batch, in the launch that stores the input's gradient.
    fn finish_input_grad(
        &self,
        first: Stored,
        rest: Option<PackedFilter>,
        back: &mut Backward,
    ) -> Result<()> {
        if self.norm.uses_batch != Some(true) {
            return back.add(INPUT, first);
        }
        *back.earlier(INPUT) = Some(Gradient::from(first).into());
        let cost = LaunchCost::default().with(norm::LABEL, Pass::Backward, 0);
        let cost = cost.moving(2 * self.square().input_len()).sparing(self.input.saved());
        back.sink_into(INPUT, cost, |_, sink| {
            let (rest, sink) = rest.zip(sink).expect("the norm uses the batch");
            convolution::forward(&self.square(), &self.input.source(), &rest, sink)
        })
    }
}
