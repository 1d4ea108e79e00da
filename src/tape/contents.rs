use std::any::Any;
use std::rc::Rc;

use super::{Site, Tape};
use crate::error::Result;
use crate::{Precision, Tensor};

/// The elements of a value or of a gradient.
#[derive(Clone)]
pub(crate) enum Contents {
    Plain(Tensor),
    Lazy(Rc<dyn Lazy>),
}

/// A tensor with work left on it, which a reader that knows the type can do as it loads.
pub(crate) trait Lazy: Any {
    /// Does that work, for any other reader.
    fn evaluate(&self, tape: &Tape, site: &Site) -> Result<Tensor>;

    /// The format of what is stored.
    fn precision(&self) -> Precision;
}

impl From<Tensor> for Contents {
    fn from(tensor: Tensor) -> Self {
        Self::Plain(tensor)
    }
}

impl Contents {
    /// The elements, in the shape of `site`.
    pub fn plain(&self, tape: &Tape, site: &Site) -> Result<Tensor> {
        match self {
            Self::Plain(tensor) => Ok(tensor.clone().reshaped(&site.shape)),
            Self::Lazy(lazy) => lazy.evaluate(tape, site),
        }
    }

    pub fn precision(&self) -> Precision {
        match self {
            Self::Plain(_) => Precision::F32,
            Self::Lazy(lazy) => lazy.precision(),
        }
    }

    /// Values have one lazy type, and gradients another.
    pub fn downcast<T: Lazy + Clone + From<Tensor>>(self) -> T {
        match self {
            Self::Plain(tensor) => tensor.into(),
            Self::Lazy(lazy) => {
                Rc::unwrap_or_clone((lazy as Rc<dyn Any>).downcast().expect("its one lazy type"))
            }
        }
    }
}
