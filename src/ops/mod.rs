//! The differentiable ops. Each is a [`Function`], and the built-in ones are methods of [`Var`].
//! [`Op`] is a shorter way to write one on arrays, and [`GradientCheck`] the way to test either.

mod activation;
mod add;
mod array_op;
mod avg_pool;
mod batch_norm;
mod broadcast;
mod check;
mod concat;
mod conv_transpose;
mod convolution;
mod dropout;
mod elementwise;
mod fake_quantize;
mod frame;
mod function;
mod grouped_conv;
mod image_norms;
mod losses;
mod matmul;
mod max_pool;
mod multiply;
mod permute;
mod reduce;
mod reshape;
mod resize;
mod softmax;

pub use array_op::Op;
pub use check::GradientCheck;
pub use function::Function;
pub use losses::CrossEntropy;

pub use crate::fusion::RunningStatistics;
pub use crate::tape::{Backward, Call};

use crate::Var;
use crate::error::{Result, ensure, invalid};

/// The shape of a batch of images.
fn image_shape(shape: &[usize]) -> Result<[usize; 4]> {
    shape.try_into().map_err(|_| {
        invalid!("input has shape {shape:?}, and must be [batch, rows, columns, channels]")
    })
}

/// Fails unless `shape` is that of one value for each of the `channels`.
fn check_per_channel(name: &str, shape: &[usize], channels: usize) -> Result<()> {
    ensure!(
        shape == [channels],
        "there are {channels} channels, and the {name} has shape {shape:?}"
    );
    Ok(())
}

fn check_axis(shape: &[usize], axis: usize) -> Result<()> {
    ensure!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
    Ok(())
}

impl Var {
    /// Names a layer by its `weights` in an error, or else the op.
    fn blame_layer<T>(weights: &Var, op: &str, result: Result<T>) -> Result<T> {
        let layer = &weights.site().layer;
        result.map_err(|error| error.within(if layer.is_empty() { op } else { layer }))
    }

    /// Names an op without parameters, and the layer before it, in its error.
    fn blame<T>(&self, op: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| match &*self.site().layer {
            "" => error.within(op),
            layer => error.within(&format!("{op} after {layer}")),
        })
    }
}

/// Implements an operator, for owned and borrowed operands, by a function of two `Var`s.
macro_rules! operator {
    ($operator:ident, $method:ident, $function:expr) => {
        $crate::ops::operator!($operator, $method, $function, (Var, Var), (Var, &Var), (&Var, Var), (&Var, &Var));
    };
    ($operator:ident, $method:ident, $function:expr, $(($left:ty, $right:ty)),*) => {$(
        impl std::ops::$operator<$right> for $left {
            type Output = Result<Var>;

            fn $method(self, other: $right) -> Result<Var> {
                $function(self.into(), other.into())
            }
        }
    )*};
}

use operator;

impl From<&Var> for Var {
    fn from(var: &Var) -> Self {
        var.clone()
    }
}
