use super::convolution::{filter_shape, with_bias_checked};
use super::function::signature;
use super::{Call, Function, image_shape};
use crate::cost;
use crate::error::{Result, ensure};
use crate::geometry::{Connectivity, Geometry, Window};
use crate::graph::Op;
use crate::kernels::flat::Axes;
use crate::kernels::grouped::{Grouped, Wanted};
use crate::{Pass, Tensor, Var};

const NAME: &str = "grouped_conv2d";

impl Var {
    /// A convolution in which each of `groups` runs of output channels reads its own run of input
    /// channels. The filter is `[rows, columns, in / groups, out]`.
    pub fn grouped_conv2d(
        self,
        filter: &Var,
        bias: Option<&Var>,
        groups: usize,
        window: Window,
    ) -> Result<Var> {
        let plan = || {
            let (input, [rows, columns, each, outputs]) =
                (image_shape(self.shape())?, filter_shape(filter)?);
            let channels = input[3];
            ensure!(
                groups > 0 && channels.is_multiple_of(groups) && outputs.is_multiple_of(groups),
                "{groups} groups must divide both the {channels} input channels and the {outputs} outputs"
            );
            ensure!(
                channels / groups == each,
                "input has {channels} channels, the filter expects {groups} groups of {each}"
            );
            Geometry::convolution(
                Connectivity::Dense,
                input,
                [rows, columns, channels, outputs],
                window,
            )
        };
        let geometry = Var::blame_layer(filter, NAME, plan())?;
        let [rows, columns, channels, outputs] = geometry.filter_shape();
        if groups == 1 {
            self.conv2d(filter, bias, window)
        } else if groups == channels {
            let filter = filter.clone().reshape(&[rows, columns, channels, outputs / channels])?;
            self.depthwise_conv2d(&filter, bias, window)
        } else {
            self.apply_filter(Grouped { geometry, groups }, filter, bias)
        }
    }
}

impl Function for Grouped {
    signature!(
        self,
        NAME,
        Op::GroupedConv { geometry: self.geometry.of_one_image(), groups: self.groups },
        |inputs| with_bias_checked(inputs, &self.geometry.output_shape())
    );

    fn forward(self, call: Call) -> Result<Var> {
        let (input, filter) = (call.input(0)?, call.input(1)?);
        let bias = call.inputs.get(2).map(Var::plain).transpose()?;
        let (cost, has_bias) =
            (cost::grouped_convolution(&self.geometry, self.groups), bias.is_some());
        let mut launch = call.cost(cost);
        if has_bias {
            launch = launch.with("bias", Pass::Forward, call.site.len() as u64);
        }
        let output = call.tape().compute(&call.site, launch, |simd, to| {
            let bias = bias.as_ref().map(Tensor::as_slice);
            self.convolve(simd, input.as_slice(), filter.as_slice(), bias, to);
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            if has_bias {
                let axes = Axes::around(gradient.shape(), 0..3);
                back.compute(2, axes.cost(), |simd, to| {
                    axes.sum(simd, gradient.as_slice(), 1.0, to)
                })?;
            }
            back.backprops(cost, |simd, [input_grad, filter_grad]| {
                let wanted = Wanted { input: input_grad, filter: filter_grad };
                self.backward(
                    simd,
                    input.as_slice(),
                    filter.as_slice(),
                    gradient.as_slice(),
                    wanted,
                );
            })
        })
    }
}
