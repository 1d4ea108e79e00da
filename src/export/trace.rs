//! A model's graph in inference, from pixels to outputs, with the sizes that follow the batch known.

use ndarray::Array1;

use super::{Coding, GATE_FILTER, Gates};
use crate::error::{Result, ensure};
use crate::graph::{Binary, Graph, Node, Op, Unary};
use crate::kernels::Activation;
use crate::model::{Description, Preprocessing};
use crate::nn::Model;
use crate::{Runtime, Var};

/// The batches of the two runs that it compares. One of 1 would hide its broadcasts.
const BATCHES: [usize; 2] = [2, 3];
/// A protocol buffer and a flatbuffer are both smaller than this.
pub const LIMIT_GIB: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Fixed(usize),
    Batch,
    /// It changes with the batch in some other way.
    Varying,
}

/// The first node is the input: pixels from 0 to 1.
#[derive(Clone)]
pub struct Trace {
    pub graph: Graph,
    /// Each one's name and node.
    pub outputs: Vec<(String, usize)>,
    /// In an int8 model, how each node is stored. A fused activation's input is not.
    pub codings: Vec<Option<Coding>>,
    /// The shapes in the second run.
    other_shapes: Vec<Vec<usize>>,
}

impl Trace {
    pub fn of(model: &dyn Model, description: &Description) -> Result<Self> {
        description.check()?;
        let preprocessing = &description.preprocessing;
        let run = |pixels: Var| {
            let batch = pixels.shape()[0];
            let outputs = model.outputs(normalized(pixels, preprocessing)?)?;
            if let [only] = &outputs[..] {
                description.check_output(only.shape(), batch)?;
            }
            Ok(outputs)
        };
        Self::record(&preprocessing.batch_shape(1)[1..], model.output_names(), &run)
    }

    /// The same function in the ops that devices have. See [`Self::apply`].
    pub fn simplified(&self, gates: Gates) -> Result<Self> {
        let names = self.outputs.iter().map(|output| output.0.clone()).collect();
        let run = |pixels: Var| {
            self.replay(pixels, gates, &mut |step| {
                let original = &self.graph[step.id];
                let is_activation = matches!(original.op, Op::Activation(_));
                step.tape.clone().naming(
                    || step.run(),
                    |node| {
                        let is_filter = is_activation && matches!(node.op, Op::Conv(_));
                        (node.layer, node.name) = (
                            original.layer.clone(),
                            if is_filter { GATE_FILTER } else { original.name },
                        );
                    },
                )
            })
        };
        Self::record(&self.graph[0].shape[1..], names, &run)
    }

    fn record(
        image: &[usize],
        names: Vec<String>,
        model: &dyn Fn(Var) -> Result<Vec<Var>>,
    ) -> Result<Self> {
        let run = |batch| -> Result<_> {
            let tape = Runtime::shapes_only().infer().exporting();
            let outputs = model(tape.placeholder(&[&[batch], image].concat())?)?;
            Ok((tape.graph(), outputs.iter().map(|output| output.id()).collect::<Vec<_>>()))
        };
        let ((graph, outputs), (other, other_outputs)) = (run(BATCHES[0])?, run(BATCHES[1])?);
        let is_alike = |(a, b): (&Node, &Node)| {
            let is_same_op =
                a.op == b.op || matches!((&a.op, &b.op), (Op::Opaque(_), Op::Opaque(_)));
            is_same_op && (&a.inputs, a.shape.len()) == (&b.inputs, b.shape.len())
        };
        let is_same = (&outputs, graph.nodes.len()) == (&other_outputs, other.nodes.len())
            && graph.nodes.iter().zip(&other.nodes).all(is_alike);
        ensure!(is_same, "the model's ops or constants change with the batch size");
        let outputs = output_names(names, outputs.len())?.into_iter().zip(outputs).collect();
        let other_shapes = other.nodes.into_iter().map(|node| node.shape).collect();
        let mut trace = Self { graph, outputs, codings: Vec::new(), other_shapes };
        trace.tidy().map(|()| trace)
    }

    pub fn output_ids(&self) -> Vec<usize> {
        self.outputs.iter().map(|output| output.1).collect()
    }

    /// See [`Graph::reads`].
    pub fn reads(&self) -> Vec<usize> {
        self.graph.reads(&self.output_ids())
    }

    /// The ops that the outputs depend on, in order.
    pub fn ops(&self) -> Vec<usize> {
        let reads = self.reads();
        (0..reads.len()).filter(|&id| reads[id] > 0 && !self.graph[id].inputs.is_empty()).collect()
    }

    pub fn coding(&self, id: usize) -> Option<&Coding> {
        self.codings.get(id)?.as_ref()
    }

    /// For each node, the clamp from zero that alone reads it, if a device does the two as one op.
    pub fn fused_clamps(&self) -> Vec<Option<usize>> {
        let (reads, mut clamps) = (self.reads(), vec![None; self.graph.nodes.len()]);
        for id in self.ops() {
            let (op, input) = (&self.graph[id].op, self.graph[id].inputs[0]);
            let is_clamp = matches!(
                op,
                Op::Activation(Activation::Relu | Activation::Relu6)
                    | Op::Unary(Unary::Clamp { low: 0.0, .. })
            );
            let takes_one = matches!(
                self.graph[input].op,
                Op::Conv(_)
                    | Op::GroupedConv { .. }
                    | Op::Binary(Binary::Add | Binary::Multiply | Binary::Subtract)
            );
            if is_clamp && takes_one && reads[input] == 1 {
                clamps[input] = Some(id);
            }
        }
        clamps
    }

    pub fn sizes(&self, id: usize) -> Vec<Size> {
        let size = |pair| match pair {
            BATCHES => Size::Batch,
            [a, b] if a == b => Size::Fixed(a),
            _ => Size::Varying,
        };
        self.size_pairs(id).map(size).collect()
    }

    /// A node's shape in a batch of any size.
    pub fn shape(&self, id: usize, batch: usize) -> Vec<usize> {
        let size = |[a, b]: [usize; 2]| {
            a.saturating_add_signed(
                (b as isize - a as isize) * (batch as isize - BATCHES[0] as isize),
            )
        };
        self.size_pairs(id).map(size).collect()
    }

    fn size_pairs(&self, id: usize) -> impl Iterator<Item = [usize; 2]> {
        let shape = &self.graph[id].shape;
        shape.iter().zip(self.other_shapes.get(id).unwrap_or(shape)).map(|(&a, &b)| [a, b])
    }
}

/// It ends with a factor, which the first convolution takes in.
fn normalized(mut pixels: Var, Preprocessing { mean, std, .. }: &Preprocessing) -> Result<Var> {
    let tape = pixels.tape().clone();
    if mean.iter().any(|&mean| mean != 0.0) {
        pixels = (pixels + tape.input(Array1::from_iter(mean.iter().map(|mean| -mean))))?;
    }
    if std.iter().any(|&std| std != 1.0) {
        pixels = (pixels * tape.input(Array1::from_iter(std.iter().map(|std| std.recip()))))?;
    }
    Ok(pixels)
}

fn output_names(names: Vec<String>, count: usize) -> Result<Vec<String>> {
    ensure!(count > 0, "the model gives no output");
    if names.is_empty() {
        return Ok((0..count).map(|place| format!("output_{place}")).collect());
    }
    let is_usable =
        |(place, name): (usize, &String)| !name.is_empty() && !names[..place].contains(name);
    ensure!(
        names.len() == count && names.iter().enumerate().all(is_usable),
        "the model gives {count} outputs, and each needs a name of its own, not {names:?}"
    );
    let input = super::metadata::INPUT;
    ensure!(
        names.iter().all(|name| name != input),
        "an output cannot be called {input:?}, as the input is"
    );
    Ok(names)
}
