use crate::error::Result;
use crate::geometry::{Geometry, Window};
use crate::kernels::max_pool::{self, Argmax};
use crate::tape::{Described, Detail, Job, Pass};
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
        let job = Job::new("max_pool2d", Pass::Forward, cost::max_pool(&geometry, index_bytes));
        let output = tape.compute(&site, job, |simd, output| {
            let argmax = offsets
                .as_mut()
                .map_or(Argmax::None, |offsets| Argmax::Offsets(offsets.as_mut_slice()));
            max_pool::forward(simd, &geometry, &input.value.source(), true, output, argmax);
        })?;
        tape.record(site, output, &[input.node], move |gradient, sweep| {
            let (gradient, offsets) =
                (sweep.plain(gradient)?, offsets.expect("saved for a gradient"));
            let job =
                Job::new("max_pool2d", Pass::ArgmaxGrad, cost::argmax_grad(&geometry, index_bytes))
                    .moving(usize::from(sweep.would_finish(0)) * geometry.input_len());
            sweep.sink_into(0, job, |simd, sink| {
                let sink = sink.expect("it is wanted");
                max_pool::argmax_grad(
                    simd,
                    &geometry,
                    gradient.as_slice(),
                    offsets.as_slice(),
                    sink,
                )
            })
        })
        .described("max_pool2d", [&self], || Detail::Window(geometry))
    }
}
