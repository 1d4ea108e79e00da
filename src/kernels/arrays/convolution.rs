use ndarray::{Array1, Array4, ArrayView1, ArrayView4, ArrayViewMut1, ArrayViewMut4};

use super::{Layout, zeros};
use crate::error::{Result, ensure};
use crate::geometry::{Connectivity, Geometry, Window, element_count, window_setters};
use crate::kernels::convolution::{self, FilterGrad, InputGrad, PackedFilter};
use crate::kernels::fusion::{PerChannel, Sink, Source};
use crate::kernels::reduce::image_sums;
use crate::kernels::simd::Simd;

/// The three passes of a dense or depthwise convolution, with TensorFlow's semantics.
///
/// A filter is `[rows, columns, in, out]`, or `[rows, columns, channels, depth_multiplier]` for a
/// depthwise convolution. It starts with stride 1, no dilation, VALID padding and NHWC. Each pass has
/// an `_into` form that overwrites the caller's array.
///
/// ```
/// use mobigrad::kernels::{Convolution, Padding};
/// use mobigrad::ndarray::Array4;
///
/// let input = Array4::ones([8, 28, 28, 32]);
/// let filter = Array4::ones([3, 3, 32, 1]);
/// let convolution = Convolution::depthwise().stride(2).padding(Padding::Same);
/// let output = convolution.forward(input.view(), filter.view(), None)?;
/// assert_eq!(output.shape(), [8, 14, 14, 32]);
/// let filter_grad = convolution.backprop_filter(input.view(), [3, 3, 32, 1], output.view())?;
/// # Ok::<(), mobigrad::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Convolution {
    connectivity: Connectivity,
    window: Window,
    layout: Layout,
    simd: Option<Simd>,
}

impl Convolution {
    /// A convolution in which each output channel reads every input channel.
    pub fn dense() -> Self {
        Self {
            connectivity: Connectivity::Dense,
            window: Window::new(1),
            layout: Layout::Nhwc,
            simd: None,
        }
    }

    /// A convolution in which output channel `c * depth_multiplier + m` reads input channel `c`.
    pub fn depthwise() -> Self {
        Self { connectivity: Connectivity::Depthwise, ..Self::dense() }
    }

    window_setters!(window; dilation);

    /// Sets the layout of the input, the output and their gradients.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Sets the vector path, in place of [`Simd::detect`].
    pub fn simd(self, simd: Simd) -> Self {
        Self { simd: Some(simd), ..self }
    }

    /// The checked sizes for these shapes, which the [cost model](crate::cost) takes.
    pub fn geometry(&self, input: [usize; 4], filter: [usize; 4]) -> Result<Geometry> {
        Geometry::convolution(self.connectivity, self.layout.to_nhwc(&input), filter, self.window)
    }

    /// The shape of the output, in this convolution's layout.
    pub fn output_shape(&self, input: [usize; 4], filter: [usize; 4]) -> Result<[usize; 4]> {
        Ok(self.layout.arrange(self.geometry(input, filter)?.output_shape()))
    }

    /// Checks all three shapes. `output` is what to call the output or its gradient.
    fn plan(
        &self,
        input: impl Into<[usize; 4]>,
        filter: impl Into<[usize; 4]>,
        (output, shape): (&str, &[usize]),
    ) -> Result<(Simd, Geometry)> {
        let geometry = self.geometry(input.into(), filter.into())?;
        self.layout.check(output, shape, geometry.output_shape())?;
        Ok((self.simd.map_or_else(Simd::detect, Ok)?, geometry))
    }

    /// The output. A bias has a value for each output channel.
    pub fn forward(
        &self,
        input: ArrayView4<f32>,
        filter: ArrayView4<f32>,
        bias: Option<ArrayView1<f32>>,
    ) -> Result<Array4<f32>> {
        let mut output = zeros(self.output_shape(input.dim().into(), filter.dim().into())?)?;
        self.forward_into(input, filter, bias, output.view_mut())?;
        Ok(output)
    }

    /// As [`Self::forward`].
    pub fn forward_into(
        &self,
        input: ArrayView4<f32>,
        filter: ArrayView4<f32>,
        bias: Option<ArrayView1<f32>>,
        output: ArrayViewMut4<f32>,
    ) -> Result<()> {
        let (simd, geometry) =
            self.plan(input.dim(), filter.dim(), ("the output", output.shape()))?;
        let channels = geometry.out_channels;
        let given = bias.map_or(channels, |bias| bias.len());
        ensure!(given == channels, "the bias has {given} values, the output {channels} channels");
        let filter = Layout::Nhwc.read(simd, filter)?;
        let bias = bias.map(|bias| PerChannel::from_fn(channels, |channel| bias[channel]));
        let filter = PackedFilter::new(simd, &geometry, &filter, None, bias);
        let input = self.layout.read(simd, input)?;
        self.layout.write(simd, output, |output| {
            let input = Source::plain(&input, geometry.in_channels);
            convolution::forward(&geometry, &input, &filter, Sink::new(output, channels));
            Ok(())
        })
    }

    /// The gradient of an input of `input_shape`.
    pub fn backprop_input(
        &self,
        input_shape: [usize; 4],
        filter: ArrayView4<f32>,
        output_grad: ArrayView4<f32>,
    ) -> Result<Array4<f32>> {
        self.plan(input_shape, filter.dim(), (OUTPUT_GRAD, output_grad.shape()))?;
        let mut input_grad = zeros(input_shape)?;
        self.backprop_input_into(filter, output_grad, input_grad.view_mut())?;
        Ok(input_grad)
    }

    /// As [`Self::backprop_input`].
    pub fn backprop_input_into(
        &self,
        filter: ArrayView4<f32>,
        output_grad: ArrayView4<f32>,
        input_grad: ArrayViewMut4<f32>,
    ) -> Result<()> {
        let (simd, geometry) =
            self.plan(input_grad.dim(), filter.dim(), (OUTPUT_GRAD, output_grad.shape()))?;
        let (filter, output_grad) =
            (&Layout::Nhwc.read(simd, filter)?, self.layout.read(simd, output_grad)?);
        self.layout.write(simd, input_grad, |input_grad| {
            let output_grad = Source::plain(&output_grad, geometry.out_channels);
            let wanted = InputGrad { filter, sink: Sink::new(input_grad, geometry.in_channels) };
            convolution::backward(simd, &geometry, &output_grad, Some(wanted), None);
            Ok(())
        })
    }

    /// The gradient of a filter of `filter_shape`.
    pub fn backprop_filter(
        &self,
        input: ArrayView4<f32>,
        filter_shape: [usize; 4],
        output_grad: ArrayView4<f32>,
    ) -> Result<Array4<f32>> {
        self.plan(input.dim(), filter_shape, (OUTPUT_GRAD, output_grad.shape()))?;
        let mut filter_grad = zeros(filter_shape)?;
        self.backprop_filter_into(input, output_grad, filter_grad.view_mut())?;
        Ok(filter_grad)
    }

    /// As [`Self::backprop_filter`].
    pub fn backprop_filter_into(
        &self,
        input: ArrayView4<f32>,
        output_grad: ArrayView4<f32>,
        filter_grad: ArrayViewMut4<f32>,
    ) -> Result<()> {
        let (simd, geometry) =
            self.plan(input.dim(), filter_grad.dim(), (OUTPUT_GRAD, output_grad.shape()))?;
        let (input, output_grad) =
            (self.layout.read(simd, input)?, self.layout.read(simd, output_grad)?);
        Layout::Nhwc.write(simd, filter_grad, |destination| {
            let output_grad = Source::plain(&output_grad, geometry.out_channels);
            let wanted =
                FilterGrad { input: Source::plain(&input, geometry.in_channels), destination };
            convolution::backward(simd, &geometry, &output_grad, None, Some(wanted));
            Ok(())
        })
    }

    /// The gradient of the bias.
    pub fn backprop_bias(&self, output_grad: ArrayView4<f32>) -> Result<Array1<f32>> {
        let channels = self.layout.to_nhwc(output_grad.shape())[3];
        let mut bias_grad = zeros([1, 1, 1, channels])?.into_flat();
        self.backprop_bias_into(output_grad, bias_grad.view_mut())?;
        Ok(bias_grad)
    }

    /// As [`Self::backprop_bias`].
    pub fn backprop_bias_into(
        &self,
        output_grad: ArrayView4<f32>,
        mut bias_grad: ArrayViewMut1<f32>,
    ) -> Result<()> {
        element_count(output_grad.shape())?;
        ensure!(!bias_grad.is_empty(), "the bias has 0 channels, and needs at least 1");
        let (given, channels) = (bias_grad.len(), self.layout.to_nhwc(output_grad.shape())[3]);
        ensure!(given == channels, "the bias has {given} values, the output {channels} channels");
        let simd = self.simd.map_or_else(Simd::detect, Ok)?;
        let output_grad = self.layout.read(simd, output_grad)?;
        let mut sums = vec![0.0; channels];
        image_sums(simd, Source::plain(&output_grad, channels).into(), 1.0, &mut sums);
        bias_grad.assign(&ArrayView1::from(&sums));
        Ok(())
    }
}

const OUTPUT_GRAD: &str = "the output gradient";
