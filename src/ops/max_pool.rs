use super::function::signature;
use super::{Call, Function, image_shape};
use crate::error::Result;
use crate::fusion::pooling::MaxPoolInput;
use crate::geometry::{Geometry, Window};
use crate::graph::Op;
use crate::kernels::max_pool::{self, Argmax, MaxPoolOptions};
use crate::{Var, cost};

impl Var {
    /// The maximum of each window. The first of equal values wins, a NaN comes out, and padding
    /// never wins. The gradient goes by the saved argmax.
    pub fn max_pool2d(self, window: Window) -> Result<Var> {
        let geometry = image_shape(self.shape()).and_then(|shape| Geometry::pool(shape, window));
        Var::apply(MaxPool(self.blame("max_pool2d", geometry)?), &[self])
    }
}

struct MaxPool(Geometry);

impl Function for MaxPool {
    signature!(self, "max_pool2d", Op::MaxPool(self.0.of_one_image()), |_| Ok(self
        .0
        .output_shape()
        .into()));

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(geometry), input) = (self, MaxPoolInput::new(&call.inputs[0])?);
        let saves = call.wants_gradient(0)?;
        let mut offsets =
            saves.then(|| call.alloc(&[max_pool::offsets_len(&geometry)])).transpose()?;
        let index_bytes = if saves { max_pool::offset_bytes(&geometry) } else { 0 };
        let mut cost = cost::max_pool(&geometry, index_bytes);
        cost.bytes -= input.value.saved() as u64;
        let output = call.compute(cost, |simd, output| {
            let argmax =
                offsets.as_mut().map_or(Argmax::None, |it| Argmax::Offsets(it.as_mut_slice()));
            let options = MaxPoolOptions { propagates_nans: true, signs: input.signs() };
            max_pool::forward(simd, &geometry, &input.value.source(), options, output, argmax);
        })?;
        let cost = cost::argmax_grad(&geometry, index_bytes);
        input.record(call, output, cost, move |simd, gradient, sink| {
            let offsets = offsets.expect("saved for a gradient");
            max_pool::argmax_grad(simd, &geometry, gradient, offsets.as_slice(), sink)
        })
    }
}
