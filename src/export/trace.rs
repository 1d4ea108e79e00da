//! A model's graph in inference, with its batch norms folded and the sizes that follow the batch known.

use crate::Runtime;
use crate::error::{Result, ensure};
use crate::graph::{Graph, Node, Op};
use crate::model::Description;
use crate::nn::Model;

/// The batches of the two runs that it compares. One of 1 would hide its broadcasts.
const BATCHES: [usize; 2] = [2, 3];

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Fixed(usize),
    Batch,
    /// It changes with the batch in some other way.
    Varying,
}

/// The first node is the input.
pub struct Trace {
    pub graph: Graph,
    /// Each one's name and node.
    pub outputs: Vec<(String, usize)>,
    /// The shapes in the second run.
    other_shapes: Vec<Vec<usize>>,
}

impl Trace {
    /// It fails if the constants that the outputs depend on reach the limit.
    pub fn of(model: &dyn Model, description: &Description, limit_gib: usize) -> Result<Self> {
        let run = |batch| -> Result<_> {
            let tape = Runtime::shapes_only().infer().exporting();
            let outputs =
                model.outputs(tape.placeholder(&description.preprocessing.batch_shape(batch))?)?;
            if let [only] = &outputs[..] {
                description.check_output(only.shape(), batch)?;
            }
            Ok((tape.graph(), outputs.iter().map(|output| output.id()).collect::<Vec<_>>()))
        };
        let ((mut graph, outputs), (other, other_outputs)) = (run(BATCHES[0])?, run(BATCHES[1])?);
        let is_alike = |(a, b): (&Node, &Node)| {
            let is_same_op =
                a.op == b.op || matches!((&a.op, &b.op), (Op::Opaque(_), Op::Opaque(_)));
            is_same_op && (&a.inputs, a.shape.len()) == (&b.inputs, b.shape.len())
        };
        let is_same = (&outputs, graph.nodes.len()) == (&other_outputs, other.nodes.len())
            && graph.nodes.iter().zip(&other.nodes).all(is_alike);
        ensure!(is_same, "the model's ops or constants change with the batch size");
        let names = output_names(model, outputs.len())?;

        let read =
            graph.nodes.iter().zip(graph.reads(&outputs)).skip(1).filter(|&(_, reads)| reads > 0);
        let bytes: usize =
            read.filter(|(node, _)| node.inputs.is_empty()).map(|(node, _)| 4 * node.len()).sum();
        ensure!(
            bytes >> 30 < limit_gib,
            "the model takes {bytes} bytes, and such a file holds under {limit_gib} GiB"
        );
        graph.fold_batch_norms(&outputs)?;
        let other_shapes = other.nodes.into_iter().map(|node| node.shape).collect();
        Ok(Self { graph, outputs: names.into_iter().zip(outputs).collect(), other_shapes })
    }

    /// The ops that the outputs depend on, in order.
    pub fn ops(&self) -> impl Iterator<Item = usize> {
        let reads =
            self.graph.reads(&self.outputs.iter().map(|output| output.1).collect::<Vec<_>>());
        (0..reads.len()).filter(move |&id| reads[id] > 0 && !self.graph[id].inputs.is_empty())
    }

    pub fn sizes(&self, id: usize) -> Vec<Size> {
        let shape = &self.graph[id].shape;
        let size = |(&a, &b)| match [a, b] {
            BATCHES => Size::Batch,
            _ if a == b => Size::Fixed(a),
            _ => Size::Varying,
        };
        shape.iter().zip(self.other_shapes.get(id).unwrap_or(shape)).map(size).collect()
    }
}

fn output_names(model: &dyn Model, count: usize) -> Result<Vec<String>> {
    ensure!(count > 0, "the model gives no output");
    let names = model.output_names();
    if names.is_empty() {
        return Ok((0..count).map(|place| format!("output_{place}")).collect());
    }
    let is_usable =
        |(place, name): (usize, &String)| !name.is_empty() && !names[..place].contains(name);
    ensure!(
        names.len() == count && names.iter().enumerate().all(is_usable),
        "the model gives {count} outputs, and each needs a name of its own, not {names:?}"
    );
    Ok(names)
}
