//! Slicing and padding, each of which is the other's gradient.

use std::ops::Range;

use super::function::signature;
use super::reshape::Reshape;
use super::{Call, Function, check_axis};
use crate::cost::Cost;
use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::kernels::rearrange::{Frame, Writing};
use crate::{Pass, Var};

impl Var {
    /// The positions in `range` along `axis`.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Var> {
        Var::apply(Slice { axis, range }, &[self])
    }

    /// Cuts `axis` into parts of these `sizes`, which add up to its own.
    pub fn split<const PARTS: usize>(
        self,
        axis: usize,
        sizes: [usize; PARTS],
    ) -> Result<[Var; PARTS]> {
        let shape = self.shape().to_vec();
        let check = || {
            check_axis(&shape, axis)?;
            let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
            ensure!(
                total == shape[axis],
                "sizes {sizes:?} do not add up to axis {axis} of {shape:?}"
            );
            Ok(())
        };
        self.blame("split", check())?;
        // Pending work is then done once, and not for each part.
        let (whole, mut end) = (Var::apply(Reshape(&shape), &[self])?, 0);
        let part = |size: usize| {
            end += size;
            whole.clone().slice(axis, end - size..end)
        };
        let parts: Vec<_> = sizes.into_iter().map(part).collect::<Result<_>>()?;
        Ok(parts.try_into().expect("one for each size"))
    }

    /// Puts `[before, after]` zeros round each axis.
    pub fn pad(self, zeros: &[[usize; 2]]) -> Result<Var> {
        Var::apply(Pad(zeros), &[self])
    }
}

struct Slice {
    axis: usize,
    range: Range<usize>,
}

impl Function for Slice {
    signature!(self, "slice", Op::Slice { axis: self.axis, range: self.range.clone() }, |inputs| {
        let (Self { axis, range }, mut shape) = (self, inputs[0].to_vec());
        check_axis(&shape, *axis)?;
        ensure!(
            range.start <= range.end && range.end <= shape[*axis],
            "{range:?} is not within axis {axis} of {shape:?}"
        );
        shape[*axis] = range.len();
        Ok(shape)
    });

    fn forward(self, call: Call) -> Result<Var> {
        let mut starts = vec![0; call.shape().len()];
        starts[self.axis] = self.range.start as isize;
        reframe(call, &starts)
    }
}

struct Pad<'a>(&'a [[usize; 2]]);

impl Function for Pad<'_> {
    signature!(self, "pad", Op::Pad(self.0.to_vec()), |inputs| {
        let (shape, given) = (inputs[0], self.0.len());
        ensure!(
            given == shape.len(),
            "there are {given} pairs of padding for the axes of {shape:?}"
        );
        let padded = |(size, zeros): (&usize, &[usize; 2])| {
            size.saturating_add(zeros[0]).saturating_add(zeros[1])
        };
        Ok(shape.iter().zip(self.0).map(padded).collect())
    });

    fn forward(self, call: Call) -> Result<Var> {
        reframe(call, &self.0.iter().map(|zeros| -(zeros[0] as isize)).collect::<Vec<_>>())
    }
}

/// The output's first element lies at `starts` in the input.
fn reframe(call: Call, starts: &[isize]) -> Result<Var> {
    let (input, len) = (call.input(0)?, call.site.len());
    let (frame, input_len, shared) =
        (Frame::new(input.shape(), call.shape(), starts), input.len(), len.min(input.len()));
    let output = call.compute(Cost::new(0, shared + len), |simd, to| {
        frame.copy(simd, input.as_slice(), Writing::Replace, to);
    })?;
    call.record(output, move |back| {
        let (gradient, frame) = (back.output_gradient()?, frame.inverse());
        // The parts of a split then fill one gradient between them.
        let Some(mut sum) = back.take_plain_sum(0) else {
            return back.compute(0, Cost::new(0, shared + input_len), |simd, to| {
                frame.copy(simd, gradient.as_slice(), Writing::Replace, to);
            });
        };
        back.tape.launch(
            back.site,
            back.cost(Pass::Backward, Cost::new(0, 3 * shared)),
            |simd| {
                frame.copy(simd, gradient.as_slice(), Writing::Add, sum.as_mut_slice());
            },
        )?;
        back.add(0, sum)
    })
}
