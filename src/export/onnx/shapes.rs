//! The ops that change a shape.

use std::ops::Range;

use super::lowering::{Lowered, Lowering, Order};
use super::proto::{Attribute, signed};
use crate::error::{Result, ensure};
use crate::export::trace::Size;
use crate::graph::{Node, Reduction, Resampling};

/// What `Reshape` takes for a size that follows from the others.
const FREE: i64 = -1;

impl Lowering<'_> {
    pub fn reduction(&mut self, node: &Node, reduction: Reduction, axes: Range<usize>) -> Lowered {
        let (axes, mut attributes) = (Vec::from_iter(axes), vec![Attribute::of_int("keepdims", 0)]);
        self.with_inputs(node, Order::Ours, |onnx, x| match reduction {
            _ if axes.is_empty() => x[0].to_owned(),
            Reduction::Sum => {
                let axes = onnx.integers(&signed(&axes));
                onnx.op_with("ReduceSum", &[x[0], &axes], attributes)
            }
            Reduction::Mean => {
                attributes.push(Attribute::of_ints("axes", &axes));
                onnx.op_with("ReduceMean", x, attributes)
            }
        })
    }

    /// A node's shape as `Reshape` takes it.
    pub fn target_shape(&self, id: usize) -> Result<Vec<i64>> {
        let size = |size| if let Size::Fixed(size) = size { size as i64 } else { FREE };
        let shape: Vec<_> = self.trace.sizes(id).into_iter().map(size).collect();
        ensure!(
            shape.iter().filter(|&&size| size == FREE).count() <= 1,
            "more than one axis follows the batch size"
        );
        Ok(shape)
    }

    pub fn reshape(&mut self, id: usize) -> Lowered {
        let (node, shape) = (&self.trace.graph[id], self.target_shape(id)?);
        let (from, to) = (self.trace.sizes(node.inputs[0]), self.trace.sizes(id));
        // One pixel or one channel lies alike in either order.
        let is_either = |sizes: &[Size]| {
            matches!(sizes, [_, Size::Fixed(1), Size::Fixed(1), _] | [_, _, _, Size::Fixed(1)])
        };
        let input = self.value(
            node.inputs[0],
            if is_either(&from) { self.order_at_hand(node) } else { Order::Ours },
        )?;
        let order = if is_either(&to) { Order::ChannelsFirst } else { Order::Ours };
        Ok((self.onnx.reshape(&input, &order.arrange(&shape)), order))
    }

    pub fn concat(&mut self, node: &Node, axis: usize) -> Lowered {
        let order = self.order_at_hand(node);
        let axis = Attribute::of_int("axis", order.place_of(axis, node.shape.len()));
        self.with_inputs(node, order, |onnx, parts| onnx.op_with("Concat", parts, vec![axis]))
    }

    pub fn slice(&mut self, node: &Node, axis: usize, range: Range<usize>) -> Lowered {
        let order = self.order_at_hand(node);
        self.with_inputs(node, order, |onnx, x| {
            let [start, end, axis] =
                [range.start, range.end, order.place_of(axis, node.shape.len())]
                    .map(|value| onnx.integers(&[value as i64]));
            onnx.op("Slice", &[x[0], &start, &end, &axis])
        })
    }

    pub fn pad(&mut self, node: &Node, zeros: &[[usize; 2]]) -> Lowered {
        let order = self.order_at_hand(node);
        let (before, after): (Vec<_>, Vec<_>) =
            order.arrange(zeros).into_iter().map(<(_, _)>::from).unzip();
        self.with_inputs(node, order, |onnx, x| {
            let pads = onnx.integers(&signed(&[before, after].concat()));
            onnx.op("Pad", &[x[0], &pads])
        })
    }

    pub fn resize(&mut self, id: usize, resampling: Resampling) -> Lowered {
        let node = &self.trace.graph[id];
        let sides =
            [1, 2].map(|axis| (self.trace.graph[node.inputs[0]].shape[axis], node.shape[axis]));
        let is_whole = sides.iter().all(|&(from, to)| to.is_multiple_of(from));
        let modes = match resampling {
            Resampling::Nearest if !is_whole => return self.gathered(node, sides),
            Resampling::Nearest => ["nearest", "asymmetric"],
            Resampling::Bilinear => ["linear", "half_pixel"],
        };
        let names = ["mode", "coordinate_transformation_mode", "nearest_mode"];
        let values = modes.into_iter().chain(["floor"]);
        let attributes = names
            .into_iter()
            .zip(values)
            .map(|(name, value)| Attribute::of_text(name, value))
            .collect();
        self.with_inputs(node, Order::ChannelsFirst, |onnx, x| {
            if is_whole {
                let scales =
                    [1.0, 1.0, (sides[0].1 / sides[0].0) as f32, (sides[1].1 / sides[1].0) as f32];
                let scales = onnx.floats(ndarray::aview1(&scales).into_dyn());
                return onnx.op_with("Resize", &[x[0], "", &scales], attributes);
            }
            // A scale that is no whole number could round to another size.
            let leading = onnx.op_with("Shape", x, vec![Attribute::of_int("end", 2)]);
            let size = onnx.integers(&signed(&sides.map(|(_, to)| to)));
            let sizes =
                onnx.op_with("Concat", &[&leading, &size], vec![Attribute::of_int("axis", 0)]);
            onnx.op_with("Resize", &[x[0], "", "", &sizes], attributes)
        })
    }

    /// The nearest pixels by their indices, which a runtime's floats could round either way.
    fn gathered(&mut self, node: &Node, sides: [(usize, usize); 2]) -> Lowered {
        self.with_inputs(node, Order::ChannelsFirst, |onnx, x| {
            (2..).zip(sides).fold(x[0].to_owned(), |value, (axis, (from, to))| {
                let indices =
                    onnx.integers(&signed(&Vec::from_iter((0..to).map(|at| at * from / to))));
                onnx.op_with("Gather", &[&value, &indices], vec![Attribute::of_int("axis", axis)])
            })
        })
    }
}
