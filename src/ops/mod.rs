//! The differentiable ops. The built-in ones are methods of [`Var`]. [`Op`] is the way
//! to add one, and [`GradientCheck`] the way to test it.

mod activation;
mod add;
mod avg_pool;
mod batch_norm;
mod binary_cross_entropy;
mod broadcast;
mod check;
mod concat;
mod convolution;
mod cross_entropy;
mod custom;
mod dropout;
mod max_pool;
mod mean_squared_error;
mod multiply;
mod reduce;
mod reshape;
mod unit;

pub use batch_norm::RunningStatistics;
pub use check::GradientCheck;
pub use cross_entropy::CrossEntropy;
pub use custom::Op;

use crate::Var;
use crate::error::{Result, invalid};

impl Var {
    /// The shape of a batch of images.
    fn image_shape(&self) -> Result<[usize; 4]> {
        let shape = self.shape();
        shape.try_into().map_err(|_| {
            invalid!("input has shape {shape:?}, and must be [batch, rows, columns, channels]")
        })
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
