use super::unit::FusedConv;
use crate::error::{Result, ensure, invalid};
use crate::geometry::{Connectivity, Geometry, Window};
use crate::kernels::fusion::PerChannel;
use crate::tape::{Described, Detail, LaunchCost, Operand, Pass, Site};
use crate::{Var, cost};

/// The convolution of a [`FusedConv`].
pub(super) struct Filter {
    op: &'static str,
    pub geometry: Geometry,
    pub weights: Operand,
    pub bias: Option<Operand>,
}

impl Filter {
    pub fn weight_values(&self) -> &[f32] {
        self.weights.value.buffer.as_slice()
    }

    pub fn bias_values(&self) -> Option<PerChannel> {
        self.bias.as_ref().map(|bias| PerChannel::from_slice(bias.value.buffer.as_slice()))
    }

    pub fn forward_job(&self) -> LaunchCost {
        let job = LaunchCost::new(self.op, Pass::Forward, cost::convolution(&self.geometry));
        match self.bias {
            Some(_) => job.with("bias", Pass::Forward, self.geometry.output_len() as u64),
            None => job,
        }
    }

    pub fn backward_job(&self, wants_input: bool, wants_filter: bool) -> LaunchCost {
        let (geometry, mut job) = (&self.geometry, LaunchCost::default());
        for (wanted, pass) in
            [(wants_input, Pass::BackpropInput), (wants_filter, Pass::BackpropFilter)]
        {
            if wanted {
                let flops = cost::convolution(geometry).flops;
                job = job
                    .with(self.op, pass, flops)
                    .moving(geometry.input_len() + geometry.filter_len());
            }
        }
        job.moving(geometry.output_len())
    }
}

impl Var {
    /// A dense convolution with a `[rows, columns, in, out]` filter, which sets the window's size.
    pub fn conv2d(self, filter: &Var, bias: Option<&Var>, window: Window) -> Result<Var> {
        self.convolve_images(Connectivity::Dense, filter, bias, window)
    }

    /// A depthwise convolution with a `[rows, columns, channels, depth_multiplier]` filter, which
    /// sets the window's size.
    pub fn depthwise_conv2d(self, filter: &Var, bias: Option<&Var>, window: Window) -> Result<Var> {
        self.convolve_images(Connectivity::Depthwise, filter, bias, window)
    }

    /// The last axis times an `[in, out]` matrix.
    pub fn linear(self, matrix: &Var, bias: Option<&Var>) -> Result<Var> {
        self.convolve("linear", matrix, bias, |input| {
            let (&[inputs, outputs], Some((&features, leading))) =
                (matrix.shape(), input.shape().split_last())
            else {
                let (input, matrix) = (input.shape(), matrix.shape());
                return Err(invalid!(
                    "cannot multiply {input:?} by {matrix:?}: they must be [.., in] and [in, out]"
                ));
            };
            ensure!(
                features == inputs,
                "input has {features} features, the layer expects {inputs}"
            );
            let (input, filter) =
                ([leading.iter().product(), 1, 1, features], [1, 1, inputs, outputs]);
            let geometry =
                Geometry::convolution(Connectivity::Dense, input, filter, Window::new(1))?;
            Ok((geometry, [leading, &[outputs]].concat()))
        })
    }

    fn convolve_images(
        self,
        connectivity: Connectivity,
        filter: &Var,
        bias: Option<&Var>,
        window: Window,
    ) -> Result<Var> {
        let op = match (connectivity, filter.shape()) {
            (Connectivity::Depthwise, _) => "depthwise_conv2d",
            (Connectivity::Dense, [1, 1, ..]) => "conv2d_1x1",
            (Connectivity::Dense, _) => "conv2d",
        };
        self.convolve(op, filter, bias, |input| {
            let shape = filter.shape();
            let shape = shape
                .try_into()
                .map_err(|_| invalid!("the filter has shape {shape:?}, and must have 4 axes"))?;
            let geometry =
                Geometry::convolution(connectivity, input.image_shape()?, shape, window)?;
            Ok((geometry, geometry.output_shape().to_vec()))
        })
    }

    /// `plan` gives the geometry and the output's shape.
    fn convolve(
        self,
        op: &'static str,
        weights: &Var,
        bias: Option<&Var>,
        plan: impl FnOnce(&Var) -> Result<(Geometry, Vec<usize>)>,
    ) -> Result<Var> {
        let layer = weights.site().layer.clone();
        let planned = plan(&self).and_then(|(geometry, shape)| {
            let weights = self.coefficients(weights)?;
            let bias = bias
                .map(|bias| self.per_channel("bias", bias, geometry.out_channels))
                .transpose()?;
            Ok((Filter { op, geometry, weights, bias }, shape))
        });
        let (filter, shape) =
            planned.map_err(|error| error.within(if layer.is_empty() { op } else { &layer }))?;
        let geometry = filter.geometry;
        let mut unit = FusedConv::convolving(&self)?;
        unit.filter = Some(filter);
        self.tape().defer(Site { layer, shape: shape.into() }, unit).described(
            op,
            [&self, weights].into_iter().chain(bias),
            || Detail::Window(geometry),
        )
    }

    /// `values`, which go with this input, with nothing pending.
    fn coefficients(&self, values: &Var) -> Result<Operand> {
        self.shares_tape_with(values)?;
        Ok(Operand { value: values.plain()?.0.into(), ..values.operand()? })
    }

    /// As [`Self::coefficients`], for one value a channel.
    pub(super) fn per_channel(&self, name: &str, values: &Var, channels: usize) -> Result<Operand> {
        let shape = values.shape();
        ensure!(
            shape == [channels],
            "there are {channels} channels, and the {name} has shape {shape:?}"
        );
        self.coefficients(values)
    }
}
