use super::function::signature;
use super::{Call, Function, image_shape};
use crate::Var;
use crate::cost::Cost;
use crate::error::{Result, ensure};
use crate::geometry::Pair;
use crate::graph::{Op, Resampling};
use crate::kernels::resize::{Weights, resize};

/// Its square fits in 64 bits, and the tables along a side stay small.
const MOST_SIDE: usize = 1 << 20;

impl Var {
    /// Resizes images to one number or `[rows, columns]`, as PyTorch's `nearest` does.
    pub fn resize_nearest(self, size: impl Into<Pair>) -> Result<Var> {
        Var::apply(Resize(Resampling::Nearest, size.into().0), &[self])
    }

    /// The same as PyTorch's `bilinear` does by default: between pixels' centres, with no antialiasing.
    pub fn resize_bilinear(self, size: impl Into<Pair>) -> Result<Var> {
        Var::apply(Resize(Resampling::Bilinear, size.into().0), &[self])
    }
}

struct Resize(Resampling, [usize; 2]);

impl Function for Resize {
    signature!(
        self,
        match self.0 {
            Resampling::Nearest => "resize_nearest",
            Resampling::Bilinear => "resize_bilinear",
        },
        Op::Resize(self.0),
        |inputs| {
            let ([batch, rows, columns, channels], size) = (image_shape(inputs[0])?, self.1);
            ensure!(
                channels > 0
                    && [rows, columns, size[0], size[1]]
                        .iter()
                        .all(|side| (1..=MOST_SIDE).contains(side)),
                "cannot resize {:?} to {size:?}: it needs a channel, and sides from 1 to {MOST_SIDE}",
                inputs[0]
            );
            Ok(vec![batch, size[0], size[1], channels])
        }
    );

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(resampling, size), input) = (self, call.input(0)?);
        let (along, flops_each): (fn(usize, usize) -> Weights, _) = match resampling {
            Resampling::Nearest => (Weights::nearest, [0, 1]),
            Resampling::Bilinear => (Weights::bilinear, [7, 8]),
        };
        let (weights, channels) =
            ([0, 1].map(|axis| along(input.shape()[axis + 1], size[axis])), input.shape()[3]);
        let [forward, backward] = flops_each
            .map(|flops| Cost::new(flops * call.site.len(), input.len() + call.site.len()));
        let output = call
            .compute(forward, |simd, to| resize(simd, &weights, channels, input.as_slice(), to))?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.compute(0, backward, |simd, to| {
                resize(
                    simd,
                    &weights.each_ref().map(Weights::transposed),
                    channels,
                    gradient.as_slice(),
                    to,
                );
            })
        })
    }
}
