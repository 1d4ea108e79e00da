//! An average pool is a depthwise convolution with a constant filter, and runs on those kernels.

use crate::error::Result;
use crate::geometry::{Geometry, Window};
use crate::kernels::convolution::{self, InputGrad, PackedFilter};
use crate::kernels::fusion::Sink;
use crate::tape::{Described, Detail, LaunchCost, Pass};
use crate::{Var, cost};

impl Var {
    /// The mean of each window. Padding counts as zeros, as it does by default in PyTorch.
    pub fn avg_pool2d(self, window: Window) -> Result<Var> {
        let geometry = self.blame(
            "avg_pool2d",
            self.image_shape().and_then(|shape| Geometry::pool(shape, window)),
        )?;
        let (tape, input, site) =
            (self.tape(), self.operand()?, self.site().with_shape(&geometry.output_shape()));
        let mut filter = tape.alloc(&geometry.filter_shape())?;
        let job = move |pass| LaunchCost::new("avg_pool2d", pass, cost::average_pool(&geometry));
        let output = tape.compute(&site, job(Pass::Forward), |simd, output| {
            filter.as_mut_slice().fill((geometry.taps() as f32).recip());
            let packed = PackedFilter::new(simd, &geometry, filter.as_slice(), None, None);
            convolution::forward(
                &geometry,
                &input.value.source(),
                &packed,
                Sink::new(output, geometry.out_channels),
            );
        })?;
        tape.record(site, output, &[input.node], move |gradient, sweep| {
            sweep.sink_into(0, job(Pass::Backward), |simd, sink| {
                let wanted = sink.map(|sink| InputGrad { filter: filter.as_slice(), sink });
                convolution::backward(
                    simd,
                    &geometry,
                    &gradient.source(&geometry.output_shape()),
                    wanted,
                    None,
                )
            })
        })
        .described("avg_pool2d", [&self], || Detail::Window(geometry))
    }
}
