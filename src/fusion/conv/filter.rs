use crate::cost;
use crate::error::Result;
use crate::fusion::value::Operand;
use crate::geometry::Geometry;
use crate::graph::Label;
use crate::tape::{Call, LaunchCost, Pass};

/// The convolution of a [`FusedConv`](super::FusedConv).
pub(super) struct Filter {
    label: Label,
    pub geometry: Geometry,
    pub weights: Operand,
    pub bias: Option<Operand>,
}

impl Filter {
    pub fn new(call: &Call, geometry: Geometry) -> Result<Self> {
        let weights = Operand::plain(&call.inputs[1])?;
        let bias = call.inputs.get(2).map(Operand::plain).transpose()?;
        Ok(Self { label: call.label, geometry, weights, bias })
    }

    pub fn bias_values(&self) -> Option<&[f32]> {
        self.bias.as_ref().map(Operand::as_slice)
    }

    pub fn forward_cost(&self) -> LaunchCost {
        let cost = LaunchCost::new(self.label, Pass::Forward, cost::convolution(&self.geometry));
        match self.bias {
            Some(_) => cost.with("bias", Pass::Forward, self.geometry.output_len() as u64),
            None => cost,
        }
    }

    pub fn backward_cost(&self, wants_input: bool, wants_filter: bool) -> LaunchCost {
        let (geometry, mut cost) = (&self.geometry, LaunchCost::default());
        for (wanted, pass) in
            [(wants_input, Pass::BackpropInput), (wants_filter, Pass::BackpropFilter)]
        {
            if wanted {
                cost = cost
                    .with(self.label, pass, cost::convolution(geometry).flops)
                    .moving(geometry.input_len() + geometry.filter_len());
            }
        }
        cost.moving(geometry.output_len())
    }
}
