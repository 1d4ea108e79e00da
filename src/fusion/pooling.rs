//! What pools share with the convolution, norm and activation before them.

use std::any::Any;
use std::rc::Rc;

use super::conv::FusedConv;
use super::gradient::ActivationBackward;
use super::{Gradient, Value};
use crate::cost::{self, Cost};
use crate::error::Result;
use crate::kernels::flat::Axes;
use crate::kernels::fusion::{AffineActivation, PerChannel, Sink, Sums};
use crate::kernels::{Simd, elementwise, reduce};
use crate::tape::{Backward, Call, Lazy, Pass};
use crate::{Tensor, Var};

/// The input of a max-pool. Work that keeps or reverses each channel's order stays pending on the
/// smaller output, and the winners are picked from the buffer itself.
pub(crate) struct MaxPoolInput {
    pub value: Value,
    passed: Option<Rc<AffineActivation>>,
}

impl MaxPoolInput {
    pub fn new(input: &Var) -> Result<Self> {
        let value = input.lazy()?;
        // Where a clamp makes values tie their gradient is zero, and a gradient may go through it twice.
        let commutes = |pending: &Rc<AffineActivation>| {
            pending.activation.only_clamps() && pending.scale.iter().all(|scale| scale.is_normal())
        };
        Ok(match value.pending.clone().filter(|it| value.gate.is_none() && commutes(it)) {
            Some(pending) => Self { value: value.buffer.into(), passed: Some(pending) },
            None => Self { value, passed: None },
        })
    }

    /// A channel whose sign is negative takes its minimum.
    pub fn signs(&self) -> Option<&PerChannel> {
        self.passed.as_ref().map(|pending| &pending.scale)
    }

    /// Ends the call. `route` sends the output's gradient to the winners, at this `cost`.
    pub fn record(
        self,
        call: Call,
        output: Tensor,
        cost: Cost,
        route: impl FnOnce(Simd, &[f32], Sink) -> Sums + 'static,
    ) -> Result<Var> {
        let Self { passed, .. } = self;
        let value = Value { pending: passed.clone(), ..output.clone().into() };
        let offer =
            passed.clone().map(|pending| ActivationBackward { pending, buffer: output.into() });
        call.record_lazy(value.into(), offer.map(|it| Rc::new(it) as Rc<dyn Any>), move |back| {
            let mut gradient = back.lazy_gradient();
            // The sums over the winners are those over all the input, whose other gradients are zero.
            let sums = (gradient.sums.take())
                .filter(|_| passed.is_some_and(|pending| back.is_sole_consumer(0, &pending)));
            let gradient = gradient.evaluate(back.tape, back.site)?;
            let (cost, input) =
                (back.cost(Pass::ArgmaxGrad, cost), back.input_site(0).expect("it is wanted"));
            if sums.is_none() {
                let cost = match back.activation_of(0) {
                    Some(through) => cost.moving(input.len()).sparing(through.buffer.saved()),
                    None => cost,
                };
                return back.sink_into(0, cost, |simd, sink| {
                    route(simd, gradient.as_slice(), sink.expect("it is wanted"))
                });
            }
            let mut routed = back.alloc_stored(0)?;
            back.tape.launch(back.site, cost.sparing(routed.saved()), |simd| {
                route(simd, gradient.as_slice(), routed.sink(input.channels()))
            })?;
            back.add(0, Gradient { sums, ..routed.into() })
        })
    }
}

/// `scale` times the sums over each image's pixels. They read pending work, or come from the
/// convolution that makes the input.
pub(crate) fn image_sums(call: &Call, axes: Axes, scale: f32) -> Result<Tensor> {
    let row_sums = FusedConv::ask_for_row_sums(&call.inputs[0]);
    let (mut input, mut cost) = (call.inputs[0].lazy()?, axes.cost());
    if let Some(sums) = row_sums.take() {
        cost.bytes = cost::reduction(sums.len(), axes.short_len()).bytes;
        input = sums.into();
    }
    cost.bytes -= input.saved() as u64;
    call.compute(cost, |simd, to| reduce::image_sums(simd, input.source().into(), scale, to))
}

/// The gradient of those sums, as an offset for the next reader to add.
pub(crate) fn image_sums_backward(back: &mut Backward, axes: Axes, scale: f32) -> Result<()> {
    let gradient = back.output_gradient()?;
    let cost = Cost { flops: axes.cost().flops, ..cost::elementwise(gradient.len(), 0, 2) };
    let scaled = back.tape.compute(back.site, back.cost(Pass::Backward, cost), |simd, to| {
        elementwise::scale(simd, gradient.as_slice(), scale, to);
    })?;
    back.add(0, Gradient { offset: Some(scaled), ..Gradient::default() })
}
