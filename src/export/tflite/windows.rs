//! Convolutions, pools and resizing.

use super::lowering::Lowering;
use super::schema::{Code, GROUPED_VERSION, Options, Padding};
use super::table::Field::{self, Byte, Unset};
use crate::error::Result;
use crate::geometry::{Axis, Connectivity, Geometry};
use crate::graph::Resampling;

impl Lowering<'_> {
    pub fn convolution(&mut self, x: usize, geometry: &Geometry, groups: usize) -> Result<usize> {
        let Geometry { rows, columns, in_channels, out_channels, connectivity, .. } = *geometry;
        let (x, mut options) = self.padded(x, geometry, None);
        let (code, filter) = match connectivity {
            Connectivity::Dense => {
                let shape = [rows.window, columns.window, in_channels / groups, out_channels];
                (Code::CONV_2D, self.filter(shape, [3, 0, 1, 2], 0)?)
            }
            Connectivity::Depthwise => {
                options.push((out_channels / in_channels).into());
                let shape = [1, rows.window, columns.window, out_channels];
                (Code::DEPTHWISE_CONV_2D, self.filter(shape, [0, 1, 2, 3], 3)?)
            }
        };
        options.extend([Byte(self.fused() as u8), columns.dilation.into(), rows.dilation.into()]);
        let bias = self.value(self.trace.graph[self.id].inputs[2])?;
        let output = self.emit(code, &[x, filter, bias], options);
        if groups > 1 {
            self.file.operators.last_mut().expect("just added").version = GROUPED_VERSION;
        }
        Ok(output)
    }

    pub fn conv_transpose(&mut self, x: usize, geometry: &Geometry) -> Result<usize> {
        let (shape, filter) =
            (self.integers(&self.shape()), self.filter(geometry.filter_shape(), [2, 0, 1, 3], 0)?);
        Ok(self.emit(Code::TRANSPOSE_CONV, &[shape, filter, x], stepping(Padding::Valid, geometry)))
    }

    /// The node's filter, seen with this `shape` and then in this order of `axes`.
    fn filter(&mut self, shape: [usize; 4], axes: [usize; 4], output_axis: usize) -> Result<usize> {
        let id = self.trace.graph[self.id].inputs[1];
        let Some(filter) = self.trace.graph.known(id)? else {
            let computed = self.value(id)?;
            let shaped = self.reshape(computed, shape.into());
            return Ok(self.permute(shaped, &axes));
        };
        let coding = self.trace.coding(id);
        let filter = coding.map_or(filter.clone(), |coding| coding.steps(&filter)).reshaped(&shape);
        let place = self.constant(filter.view().permuted_axes(&axes[..]), coding.cloned());
        self.file.values[place].scaled_axis = output_axis;
        Ok(place)
    }

    pub fn pool(&mut self, code: Code, x: usize, geometry: &Geometry) -> usize {
        // Only a max pool has padding here.
        let (x, mut options) = self.padded(x, geometry, Some(f32::MIN));
        options.extend([geometry.columns.window, geometry.rows.window].map(Field::from));
        self.emit(code, &[x], options)
    }

    /// The input of a windowed op, and the first of its options. Padding that is neither of TFLite's
    /// kinds takes an op of its own.
    fn padded(&mut self, x: usize, geometry: &Geometry, fill: Option<f32>) -> (usize, Options) {
        let is_same = |axis: Axis| {
            let total = ((axis.output - 1) * axis.stride + axis.span()).saturating_sub(axis.input);
            (axis.output, axis.pad_before) == (axis.input.div_ceil(axis.stride), total / 2)
        };
        let (x, padding) = match geometry.padding() {
            [0, 0, 0, 0] => (x, Padding::Valid),
            _ if is_same(geometry.rows) && is_same(geometry.columns) => (x, Padding::Same),
            [top, bottom, left, right] => {
                (self.pad(x, &[[0, 0], [top, bottom], [left, right], [0, 0]], fill), Padding::Valid)
            }
        };
        (x, stepping(padding, geometry))
    }

    pub fn resize(&mut self, x: usize, resampling: Resampling) -> usize {
        let (from, to) = (self.file.values[x].shape.clone(), self.shape());
        let doubles = |axis: usize| {
            to[axis].is_multiple_of(from[axis]) && (to[axis] / from[axis]).is_power_of_two()
        };
        let (code, options) = match resampling {
            Resampling::Bilinear => (Code::RESIZE_BILINEAR, vec![Unset, Unset, Unset, Byte(1)]),
            Resampling::Nearest if doubles(1) && doubles(2) => {
                (Code::RESIZE_NEAREST_NEIGHBOR, Vec::new())
            }
            // By their indices, which a runtime's floats could round either way.
            Resampling::Nearest => {
                return [1, 2].into_iter().fold(x, |x, axis| {
                    let indices = (0..to[axis]).map(|at| at * from[axis] / to[axis]);
                    let indices = self.integers(&Vec::from_iter(indices));
                    let shape = [&to[..=axis], &from[axis + 1..]].concat();
                    self.emit_moved(Code::GATHER, &[x, indices], vec![axis.into()], shape)
                });
            }
        };
        let size = self.integers(&to[1..3]);
        self.emit(code, &[x, size], options)
    }
}

fn stepping(padding: Padding, geometry: &Geometry) -> Options {
    vec![Byte(padding as u8), geometry.columns.stride.into(), geometry.rows.stride.into()]
}
