use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{Trace, len};
use crate::graph::{Graph, Label, Op};
use crate::report::family::layer_name;
use crate::report::profile::ratio;
use crate::{Launch, Member, Pass};

/// One layer of an [`Estimate`](super::Estimate), with the batch norm, activation and residual sum
/// that follow it. FLOPs and bytes are for the whole batch.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LayerCost {
    /// Its path in the model. An op with no parameters is named after the layer before it.
    pub name: String,
    /// Its ops, in order.
    pub ops: Vec<&'static str>,
    /// The shape of its output, with the batch.
    pub output_shape: Vec<usize>,
    /// Learned values. Those that layers share count at the first.
    pub parameters: u64,
    /// Multiply-adds for one image, forward, if it is a convolution or a linear layer.
    pub macs_per_image: u64,
    /// The FLOPs of the forward pass.
    pub forward_flops: u64,
    /// Those of a convolution's or a linear layer's input gradient.
    pub backprop_input_flops: u64,
    /// Those of its filter gradient.
    pub backprop_filter_flops: u64,
    /// Those of all other gradients.
    pub other_flops: u64,
    /// The sum of those four.
    pub flops: u64,
    /// What its kernels read and write.
    pub bytes: u64,
    /// The FLOPs over the bytes.
    pub flops_per_byte: f64,
}

/// The layers so far, and the one that each site belongs to.
#[derive(Default)]
struct Rows<'a> {
    rows: Vec<LayerCost>,
    places: HashMap<(&'a str, &'a [usize]), usize>,
}

/// A fused launch can span layers, so FLOPs come from the `unfused` ledger.
pub(super) fn of(fused: &Trace, unfused: &Trace) -> Vec<LayerCost> {
    let mut rows = Rows::default();
    rows.enter_ops(&fused.graph, &unfused.graph);
    for launch in unfused.ledger.launches() {
        let row = rows.of(launch);
        for member in &launch.members {
            row.flops += member.flops;
            *match member.pass {
                Pass::Forward => &mut row.forward_flops,
                Pass::BackpropInput => &mut row.backprop_input_flops,
                Pass::BackpropFilter => &mut row.backprop_filter_flops,
                _ => &mut row.other_flops,
            } += member.flops;
        }
    }
    fused.ledger.launches().iter().for_each(|launch| rows.of(launch).bytes += launch.bytes);
    let mut rows = rows.rows;
    rows.retain(|row| row.flops > 0 || row.bytes > 0 || row.parameters > 0);
    rows.iter_mut().for_each(|row| row.flops_per_byte = ratio(row.flops as f64, row.bytes as f64));
    rows
}

impl<'a> Rows<'a> {
    fn enter_ops(&mut self, graph: &'a Graph, unfused: &'a Graph) {
        let mut counted = HashSet::new();
        for (node, twin) in
            graph.nodes.iter().zip(&unfused.nodes).filter(|(node, _)| !node.inputs.is_empty())
        {
            let place = self.place((&node.layer, &node.shape), node.label());
            // Unfused, a batch norm has a name of its own.
            self.places.entry((&twin.layer, &twin.shape)).or_insert(place);
            let row = &mut self.rows[place];
            row.ops.push(node.name);
            row.macs_per_image += graph.multiply_adds(node);
            for &input in &node.inputs {
                if let Op::Parameter(parameter) = &graph[input].op
                    && parameter.is_learned()
                    && counted.insert(parameter.id())
                {
                    row.parameters += len(parameter.shape());
                }
            }
        }
        let batch =
            graph.nodes.first().and_then(|images| images.shape.first()).map_or(1, |&n| n as u64);
        self.rows.iter_mut().for_each(|row| row.macs_per_image /= batch);
    }

    fn of(&mut self, launch: &'a Launch) -> &mut LayerCost {
        let Member { op: name, family, .. } = launch.members[0];
        let place = self.place((&launch.layer, &launch.shape), Label { name, family });
        &mut self.rows[place]
    }

    /// The row of a layer and an output shape. If `op` is the first there, it is a new one.
    fn place(&mut self, key: (&'a str, &'a [usize]), op: Label) -> usize {
        let place = *self.places.entry(key).or_insert(self.rows.len());
        if place == self.rows.len() {
            let (name, output_shape) = (layer_name(key.0, op.name, op.family), key.1.to_vec());
            self.rows.push(LayerCost { name, output_shape, ..LayerCost::default() });
        }
        place
    }
}
