use super::{Layer, Module, Visitor};
use crate::Var;
use crate::error::Result;

/// Layers that run one after the other.
#[derive(Default)]
#[must_use]
pub struct Sequential {
    layers: Vec<(String, Box<dyn Layer>)>,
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
        self.layers.push((name.to_owned(), Box::new(layer)));
        self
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
