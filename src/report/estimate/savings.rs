use std::collections::BTreeMap;

use serde::Serialize;

use super::layers::{filter_of, macs};
use crate::report::family::Family;
use crate::tape::{Graph, Step};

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
    // On an image of one pixel a squeeze-and-excite also reads the depthwise output. The last wins.
    let pairs: BTreeMap<_, _> = (graph.iter().filter(|step| step.op == "conv2d_1x1"))
        .filter_map(|pointwise| Some((depthwise_before(graph, pointwise)?, pointwise)))
        .collect();
    let saving = |(id, pointwise): (usize, &Step)| {
        let (first, second) = (filter_of(&graph[id])?, filter_of(pointwise)?);
        let channels = *graph[graph[id].inputs[0]].shape.last()?;
        let dense_parameters = (first.taps() * channels) as u64 * second.out_channels as u64;
        Some(Saving {
            depthwise: graph[id].layer.to_string(),
            pointwise: pointwise.layer.to_string(),
            macs_per_image: (macs(first) + macs(second)) / batch as u64,
            dense_macs_per_image: dense_parameters * (second.output_pixels() / batch) as u64,
            parameters: (first.filter_len() + second.filter_len()) as u64,
            dense_parameters,
        })
    };
    pairs.into_iter().filter_map(saving).collect()
}

/// The depthwise convolution whose output reaches `reader` through ops that keep its shape.
fn depthwise_before(graph: &Graph, reader: &Step) -> Option<usize> {
    let mut id = reader.inputs[0];
    while filter_of(&graph[id]).is_none() {
        let Step { inputs, shape, .. } = &graph[id];
        id = *inputs.iter().find(|&&input| graph[input].shape == *shape)?;
    }
    (Family::of(graph[id].op) == Family::Depthwise).then_some(id)
}
