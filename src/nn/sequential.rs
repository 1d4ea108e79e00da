use std::ops::{Index, RangeBounds};
use std::sync::Arc;

use super::{Layer, Module, Visitor, is_under};
use crate::Var;
use crate::error::{Result, invalid};

/// Layers that run one after the other. A clone or a part shares their parameters.
#[derive(Clone, Default)]
#[must_use]
pub struct Sequential {
    layers: Vec<(String, Arc<dyn Layer>)>,
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends `layer`, named by its position.
    pub fn then(self, layer: impl Layer + 'static) -> Self {
        let name = self.layers.len().to_string();
        self.named(&name, layer)
    }

    /// Appends `layer` under `name`.
    pub fn named(mut self, name: &str, layer: impl Layer + 'static) -> Self {
        self.layers.push((name.to_owned(), Arc::new(layer)));
        self
    }

    /// The number of layers.
    pub fn len(&self) -> usize {
        self.layers.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// Each layer's name, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().map(|(name, _)| &**name)
    }

    /// The place of the last layer that is called `name`, or lies under it as `blocks.3.1` does under
    /// `blocks.3`.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.layers.iter().rposition(|(own, _)| is_under(own, name)).ok_or_else(|| {
            let names: Vec<_> = self.names().filter(|name| !name.is_empty()).collect();
            invalid!("no layer is called {name:?}, only {}", names.join(", "))
        })
    }

    /// The layers at these places, under the same names.
    pub fn slice(&self, places: impl RangeBounds<usize>) -> Result<Self> {
        let bounds = (places.start_bound().cloned(), places.end_bound().cloned());
        let layers = self
            .layers
            .get(bounds)
            .ok_or_else(|| invalid!("the range is not within the {} layers", self.len()))?;
        Ok(Self { layers: layers.to_vec() })
    }

    /// The layers up to the one at that [`position`](Self::position), and those after it.
    pub fn split_after(&self, name: &str) -> Result<[Self; 2]> {
        let last = self.position(name)?;
        Ok([self.slice(..=last)?, self.slice(last + 1..)?])
    }
}

impl Index<usize> for Sequential {
    type Output = dyn Layer;

    fn index(&self, place: usize) -> &Self::Output {
        &*self.layers[place].1
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.layers.iter().for_each(|(name, layer)| visitor.child(name, layer));
    }
}

impl Layer for Sequential {
    fn forward(&self, input: Var) -> Result<Var> {
        self.layers.iter().try_fold(input, |value, (_, layer)| layer.forward(value))
    }
}
