use super::function::signature;
use super::reshape::view;
use super::{Call, Function};
use crate::error::{Result, ensure, invalid};
use crate::graph::Op;
use crate::kernels::rearrange::{keeps_order, permute};
use crate::{Var, cost};

impl Var {
    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this.
    pub fn permute(self, axes: &[usize]) -> Result<Var> {
        Var::apply(Permute(axes), &[self])
    }

    /// Swaps the last two axes.
    pub fn transpose(self) -> Result<Var> {
        let (shape, rank) = (self.shape(), self.shape().len());
        if rank < 2 {
            return self
                .blame("transpose", Err(invalid!("shape {shape:?} has fewer than two axes")));
        }
        self.permute(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }

    /// Takes the channels as `groups` runs, and deals them out in turn, as ShuffleNet does.
    pub fn channel_shuffle(self, groups: usize) -> Result<Var> {
        let (shape, site) = (self.shape().to_vec(), self.site());
        let channels = shape.last().copied().unwrap_or(0);
        if channels == 0 || !channels.is_multiple_of(groups) {
            let cause = invalid!("{groups} groups do not divide the channels of {shape:?}");
            return self.blame("channel_shuffle", Err(cause));
        }
        let pixels = site.len() / channels;
        self.reshape(&[pixels, groups, channels / groups])?.transpose()?.reshape(&shape)
    }
}

struct Permute<'a>(&'a [usize]);

impl Function for Permute<'_> {
    signature!(self, "permute", Op::Permute(self.0.to_vec()), |inputs| {
        let (shape, axes) = (inputs[0], self.0);
        ensure!(
            axes.len() == shape.len() && (0..shape.len()).all(|axis| axes.contains(&axis)),
            "{axes:?} must name each axis of {shape:?} once"
        );
        Ok(axes.iter().map(|&axis| shape[axis]).collect())
    });

    fn forward(self, call: Call) -> Result<Var> {
        if keeps_order(call.inputs[0].shape(), self.0) {
            return view(call);
        }
        let (input, cost) = (call.input(0)?, cost::elementwise(call.site.len(), 0, 2));
        let output = call
            .compute(cost, |simd, to| permute(simd, input.as_slice(), input.shape(), self.0, to))?;
        let mut inverse = vec![0; self.0.len()];
        self.0.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.compute(0, cost, |simd, to| {
                permute(simd, gradient.as_slice(), gradient.shape(), &inverse, to)
            })
        })
    }
}
