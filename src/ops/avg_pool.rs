//! An average pool is a depthwise convolution with a constant filter, and runs on those kernels.

use super::function::signature;
use super::{Call, Function, image_shape};
use crate::error::Result;
use crate::geometry::{Geometry, Window};
use crate::graph::Op;
use crate::kernels::convolution::{self, InputGrad, PackedFilter};
use crate::kernels::fusion::Sink;
use crate::{Pass, Var, cost};

impl Var {
    /// The mean of each window. Padding counts as zeros, as it does by default in PyTorch.
    pub fn avg_pool2d(self, window: Window) -> Result<Var> {
        let geometry = image_shape(self.shape()).and_then(|shape| Geometry::pool(shape, window));
        Var::apply(AvgPool(self.blame("avg_pool2d", geometry)?), &[self])
    }
}

struct AvgPool(Geometry);

impl Function for AvgPool {
    signature!(self, "avg_pool2d", Op::AvgPool(self.0.of_one_image()), |_| Ok(self
        .0
        .output_shape()
        .into()));

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(geometry), input) = (self, call.inputs[0].lazy()?);
        let (mut filter, cost) =
            (call.alloc(&geometry.filter_shape())?, cost::average_pool(&geometry));
        let output = call.compute(cost, |simd, output| {
            filter.as_mut_slice().fill((geometry.taps() as f32).recip());
            let packed = PackedFilter::new(simd, &geometry, filter.as_slice(), None, None);
            let sink = Sink::new(output, geometry.out_channels);
            convolution::forward(&geometry, &input.source(), &packed, sink);
        })?;
        call.record(output, move |back| {
            let (site, gradient) = (back.site, back.lazy_gradient());
            back.sink_into(0, back.cost(Pass::Backward, cost), |simd, sink| {
                let wanted = sink.map(|sink| InputGrad { filter: filter.as_slice(), sink });
                convolution::backward(simd, &geometry, &gradient.source(site), wanted, None)
            })
        })
    }
}
