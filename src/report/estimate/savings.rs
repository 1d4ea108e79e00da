use std::collections::BTreeMap;

use serde::Serialize;

use crate::geometry::Geometry;
use crate::graph::{Family, Graph, Node, Op};

/// A depthwise convolution and the 1x1 after it, beside one dense convolution with the same window,
/// input and output. Biases and batch norms are left out on both sides.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Saving {
    /// The depthwise layer.
    pub depthwise: String,
    /// The 1x1 layer.
    pub pointwise: String,
    /// The multiply-adds of the two for one image, forward.
    pub macs_per_image: u64,
    /// Those of the dense convolution.
    pub dense_macs_per_image: u64,
    /// The weights of the two filters.
    pub parameters: u64,
    /// Those of the dense convolution.
    pub dense_parameters: u64,
}

pub(super) fn of(graph: &Graph, batch: usize) -> Vec<Saving> {
    let is_pointwise =
        |node: &&Node| convolution(node).is_some() && node.op.family() == Family::Pointwise;
    // On an image of one pixel a squeeze-and-excite also reads the depthwise output. The last wins.
    let pairs: BTreeMap<_, _> = (graph.nodes.iter().filter(is_pointwise))
        .filter_map(|pointwise| Some((depthwise_before(graph, pointwise)?, pointwise)))
        .collect();
    let saving = |(id, pointwise): (usize, &Node)| {
        let (first, second) = (convolution(&graph[id])?, convolution(pointwise)?);
        let dense_parameters =
            (first.taps() * first.in_channels) as u64 * second.out_channels as u64;
        Some(Saving {
            depthwise: graph[id].layer.to_string(),
            pointwise: pointwise.layer.to_string(),
            macs_per_image: (graph.multiply_adds(&graph[id]) + graph.multiply_adds(pointwise))
                / batch as u64,
            dense_macs_per_image: dense_parameters * (pointwise.positions() / batch) as u64,
            parameters: (first.filter_len() + second.filter_len()) as u64,
            dense_parameters,
        })
    };
    pairs.into_iter().filter_map(saving).collect()
}

fn convolution(node: &Node) -> Option<&Geometry> {
    if let Op::Conv(geometry) = &node.op { Some(geometry) } else { None }
}

/// The depthwise convolution whose output reaches `reader` through ops that keep its shape.
fn depthwise_before(graph: &Graph, reader: &Node) -> Option<usize> {
    let mut id = reader.inputs[0];
    while !graph[id].op.family().has_filter() {
        let Node { inputs, shape, .. } = &graph[id];
        id = *inputs.iter().find(|&&input| graph[input].shape == *shape)?;
    }
    (graph[id].op.family() == Family::Depthwise).then_some(id)
}
