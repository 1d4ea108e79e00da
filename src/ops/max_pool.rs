use crate::error::Result;
use crate::geometry::{Geometry, Window};
use crate::kernels::fusion::{AffineActivation, Sink};
use crate::kernels::max_pool::{self, Argmax, MaxPoolOptions};
use crate::tape::{
    ActivationBackward, Described, Detail, Gradient, LaunchCost, Operand, Pass, Value,
};
use crate::{Var, cost};

impl Var {
    /// The maximum of each window. The first of equal values wins, a NaN comes out, and padding
    /// never wins. The gradient goes by the saved argmax.
    pub fn max_pool2d(self, window: Window) -> Result<Var> {
        let geometry = self.blame(
            "max_pool2d",
            self.image_shape().and_then(|shape| Geometry::pool(shape, window)),
        )?;
        let (tape, input, site) =
            (self.tape(), self.operand()?, self.site().with_shape(&geometry.output_shape()));
        let mut offsets =
            input.node.map(|_| tape.alloc(&[max_pool::offsets_len(&geometry)])).transpose()?;
        let index_bytes = input.node.map_or(0, |_| max_pool::offset_bytes(&geometry));
        let job =
            LaunchCost::new("max_pool2d", Pass::Forward, cost::max_pool(&geometry, index_bytes));
        let passed = input
            .value
            .pending
            .clone()
            .filter(|pending| input.value.gate.is_none() && commutes(pending));
        let (pending, pooled) = match passed {
            Some(pending) => (Some(pending), input.value.buffer.into()),
            None => (None, input.value),
        };
        let output = tape.compute(&site, job, |simd, output| {
            let argmax = offsets
                .as_mut()
                .map_or(Argmax::None, |offsets| Argmax::Offsets(offsets.as_mut_slice()));
            let signs = pending.as_ref().map(|pending| &pending.scale);
            let options = MaxPoolOptions { propagates_nans: true, signs };
            max_pool::forward(simd, &geometry, &pooled.source(), options, output, argmax);
        })?;
        let value = Value { pending: pending.clone(), ..output.clone().into() };
        let through = pending.clone().map(|pending| ActivationBackward { pending, buffer: output });
        let node =
            tape.record_through(&site, &[input.node], through, move |mut gradient, sweep| {
                // The sums over the winners are those over all the input, whose other gradients are zero.
                let sums = gradient
                    .sums
                    .take()
                    .filter(|_| pending.is_some_and(|pending| sweep.is_sole_consumer(0, &pending)));
                let (gradient, offsets) =
                    (sweep.plain(gradient)?, offsets.expect("saved for a gradient"));
                let job = LaunchCost::new(
                    "max_pool2d",
                    Pass::ArgmaxGrad,
                    cost::argmax_grad(&geometry, index_bytes),
                );
                let route = |simd, sink: Sink| {
                    max_pool::argmax_grad(
                        simd,
                        &geometry,
                        gradient.as_slice(),
                        offsets.as_slice(),
                        sink,
                    )
                };
                if sums.is_none() {
                    let job = job.moving(usize::from(sweep.would_finish(0)) * geometry.input_len());
                    return sweep
                        .sink_into(0, job, |simd, sink| route(simd, sink.expect("it is wanted")));
                }
                let mut routed = sweep.alloc(0)?.expect("it is wanted");
                sweep.tape.launch(sweep.site, job, |simd| {
                    route(simd, Sink::new(routed.as_mut_slice(), geometry.in_channels))
                })?;
                sweep.add(0, Gradient { sums, ..routed.into() })
            })?;
        Ok(Var::ready(tape, site, Operand { value, node, origin: None })).described(
            "max_pool2d",
            [&self],
            || Detail::Window(geometry),
        )
    }
}

/// Whether the work can stay pending on the pool's smaller output. It keeps or reverses each channel's
/// order, and where it makes values tie their gradient is zero. Taking a gradient through it twice
/// does no harm.
fn commutes(pending: &AffineActivation) -> bool {
    pending.activation.only_clamps() && pending.scale.iter().all(|scale| scale.is_normal())
}
