//! A transposed convolution is the backprop-input of the convolution from its output to its input.

use super::convolution::filter_shape;
use super::function::signature;
use super::{Call, Function, check_per_channel, image_shape};
use crate::error::{Result, ensure};
use crate::geometry::{Connectivity, Geometry, Padding, Window};
use crate::graph::Op;
use crate::kernels::convolution::{self, FilterGrad, InputGrad, PackedFilter};
use crate::kernels::fusion::{Sink, Source};
use crate::{Var, cost};

const NAME: &str = "conv_transpose2d";

impl Var {
    /// A transposed convolution with a `[rows, columns, out, in]` filter, which sets the window's size.
    ///
    /// A side of `n` becomes `(n - 1) * stride + span`, less the padding. With [`Padding::Same`] it
    /// becomes `n * stride`.
    pub fn conv_transpose2d(self, filter: &Var, bias: Option<&Var>, window: Window) -> Result<Var> {
        let plan = || {
            let geometry = geometry(image_shape(self.shape())?, filter_shape(filter)?, window)?;
            bias.map(|bias| check_per_channel("bias", bias.shape(), geometry.in_channels))
                .transpose()?;
            Ok(geometry)
        };
        let op = ConvTranspose(Var::blame_layer(filter, NAME, plan())?);
        let output = self.apply_filter(op, filter, None)?;
        match bias {
            Some(bias) => output + bias,
            None => Ok(output),
        }
    }
}

fn geometry(input: [usize; 4], filter: [usize; 4], window: Window) -> Result<Geometry> {
    let ([batch, rows, columns, given], [.., outputs, expected]) = (input, filter);
    ensure!(given == expected, "input has {given} channels, the filter expects {expected}");
    let side = |axis: usize, len: usize| {
        let (stride, name) = (window.stride[axis], ["rows", "columns"][axis]);
        let reach = filter[axis].saturating_sub(1).saturating_mul(window.dilation[axis]);
        let padding = match window.padding {
            Padding::Same => return Ok(len.saturating_mul(stride)),
            Padding::Valid => 0,
            Padding::Centered => reach / 2 * 2,
            Padding::Explicit(sides) => sides[2 * axis].saturating_add(sides[2 * axis + 1]),
        };
        let whole = len.saturating_sub(1).saturating_mul(stride).saturating_add(reach);
        ensure!(
            len > 0 && whole >= padding,
            "the padding leaves no {name} of the {len} in the input"
        );
        Ok((whole - padding).saturating_add(1))
    };
    let output = [batch, side(0, rows)?, side(1, columns)?, outputs];
    Geometry::convolution(Connectivity::Dense, output, filter, window)
}

struct ConvTranspose(Geometry);

impl Function for ConvTranspose {
    signature!(self, NAME, Op::ConvTranspose(self.0.of_one_image()), |_| Ok(self
        .0
        .input_shape()
        .into()));

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(geometry), input, filter) = (self, call.inputs[0].lazy()?, call.input(1)?);
        let cost = cost::convolution(&geometry);
        let output = call.compute(cost, |simd, to| {
            let wanted =
                InputGrad { filter: filter.as_slice(), sink: Sink::new(to, geometry.in_channels) };
            convolution::backward(simd, &geometry, &input.source(), Some(wanted), None);
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.backprops(cost, |simd, [input_grad, filter_grad]| {
                let gradient = Source::plain(gradient.as_slice(), geometry.in_channels);
                if let Some(to) = input_grad {
                    let packed = PackedFilter::new(simd, &geometry, filter.as_slice(), None, None);
                    convolution::forward(
                        &geometry,
                        &gradient,
                        &packed,
                        Sink::new(to, geometry.out_channels),
                    );
                }
                let wanted =
                    filter_grad.map(|destination| FilterGrad { input: gradient, destination });
                convolution::backward(simd, &geometry, &input.source(), None, wanted);
            })
        })
    }
}
