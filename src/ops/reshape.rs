use crate::Var;
use crate::error::{Result, ensure};
use crate::geometry::element_count;
use crate::tape::{Described, Detail, Site};

impl Var {
    /// The same elements, in row-major order, under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Var> {
        let checked = || {
            let (from, old, new) = (self.shape(), self.site().len(), element_count(shape)?);
            ensure!(old == new, "{from:?} has {old} elements, and {shape:?} has {new}");
            Ok(())
        };
        self.blame("reshape", checked())?;
        if shape == self.shape() {
            return Ok(self);
        }
        self.viewed(self.site().with_shape(shape)).described("reshape", [&self], || Detail::None)
    }

    /// The same buffer under the shape of `site`, which has as many elements.
    pub(super) fn viewed(&self, site: Site) -> Result<Var> {
        let (input, node) = self.plain()?;
        let view = input.reshaped(&site.shape);
        self.tape().record(site, view, &[node], |gradient, sweep| {
            let gradient = sweep.plain(gradient)?;
            sweep.add(0, gradient.into())
        })
    }

    /// Joins all axes but the first. Images flatten in NHWC order.
    pub fn flatten(self) -> Result<Var> {
        let (batch, rest) = self.shape().split_first().unwrap_or((&1, &[]));
        let shape = [*batch, rest.iter().product()];
        self.reshape(&shape)
    }
}
