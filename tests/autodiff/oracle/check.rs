//! Replays a graph fused and unfused on every vector path, and compares all that it gives.

use mobigrad::kernels::Simd;
use mobigrad::ndarray::ArrayD;
use mobigrad::nn::Layer;
use mobigrad::{Mode, Parameter, Precision, Result, Runtime, Tape, Var};

use super::{Expr, Graph, Kind, Node, Statistic, Values};
use crate::accounting::{flops_by_op, rows};
use crate::trial::{Dice, assert_close, at_any_thread_count, narrow};

/// Elements in all, from which a graph is run at several thread counts.
const THREADED: usize = 100_000;
/// Elements in all, from which a graph is too slow for finite differences, and runs fused only.
const HUGE: usize = 4_000_000;

/// Checks the output, the gradients and the running statistics of a training pass.
#[track_caller]
pub fn check(build: impl Fn(&Graph) -> Expr) {
    check_in(Mode::Train, 0, build);
}

/// As [`check`], in any mode and from any seed.
#[track_caller]
pub fn check_in(mode: Mode, seed: u64, build: impl Fn(&Graph) -> Expr) {
    compare(draw(mode, seed, &build), None);
}

/// Checks that `layer` does in each mode what `spelled` does with the same parameters in order.
#[track_caller]
pub fn check_layer(layer: impl Layer, input: &[usize], spelled: impl Fn(Expr) -> Expr) {
    for mode in [Mode::Train, Mode::Infer, Mode::Explain, Mode::Calibrate(0.25)] {
        let graph = draw(mode, 0, &|graph| {
            let input = graph.x(input);
            graph.supplied.replace(layer.parameters().into());
            spelled(input)
        });
        assert!(graph.supplied.borrow().is_empty(), "the layer has more parameters");
        compare(graph, Some(&layer));
    }
}

/// The graph from the first seed whose values are fit to compare. Its last node is its output.
#[track_caller]
fn draw(mode: Mode, seed: u64, build: &dyn Fn(&Graph) -> Expr) -> Graph {
    let mut graphs = (100 * seed..100 * seed + 100).map(|seed| Graph::new(mode, seed));
    let is_fit = |graph: &Graph| {
        let output = build(graph).id;
        assert_eq!(output + 1, graph.nodes.borrow().len(), "the output must come last");
        !graph.is_fragile.get()
    };
    graphs.find(is_fit).expect("every draw comes too near a kink")
}

struct Replay<'a> {
    mode: Mode,
    nodes: Vec<Node>,
    statistics: Vec<Statistic>,
    /// What runs on the first leaf in place of the graph's own ops.
    layer: Option<&'a dyn Layer>,
    /// The gradient at the output.
    weights: Values,
}

/// A leaf with the gradient that it should get.
struct Expected<'a> {
    id: usize,
    parameter: &'a Parameter,
    gradient: Values,
}

impl Replay<'_> {
    /// Also gives the least magnitude that errors are measured against, because a gradient that
    /// cancels to zero keeps the rounding errors of its terms.
    fn naive_gradients(&self) -> (Vec<Expected<'_>>, f64) {
        let mut gradients: Vec<Option<Values>> = vec![None; self.nodes.len()];
        let records = matches!(self.mode, Mode::Train | Mode::Explain);
        gradients[self.nodes.len() - 1] = records.then(|| self.weights.clone());
        let (mut expected, mut floor) = (Vec::new(), 0.0);
        for (id, Node { kind, inputs, cancelling, .. }) in self.nodes.iter().enumerate().rev() {
            let Some(gradient) = gradients[id].take() else { continue };
            floor = gradient.fold(floor, |floor, dy| (cancelling * dy.abs()).max(floor));
            match kind {
                Kind::Leaf(parameter) if parameter.is_frozen() => {}
                Kind::Leaf(parameter) => expected.push(Expected { id, parameter, gradient }),
                Kind::Op(rules) => {
                    let values = Vec::from_iter(inputs.iter().map(|&at| &*self.nodes[at].value));
                    for (&at, part) in inputs.iter().zip((rules.backward)(&values, &gradient)) {
                        gradients[at] =
                            Some(gradients[at].take().into_iter().fold(part, |a, b| a + b));
                    }
                }
            }
        }
        (expected, floor)
    }

    /// The slope of the naive loss along `direction` of one leaf, by central differences.
    fn slope(&self, leaf: usize, direction: &Values) -> f64 {
        const STEP: f64 = 3e-8;
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut values: Vec<Values> = Vec::new();
            for (id, Node { kind, inputs, value, .. }) in self.nodes.iter().enumerate() {
                let inputs = Vec::from_iter(inputs.iter().map(|&at| &values[at]));
                values.push(match kind {
                    Kind::Leaf(_) if id == leaf => &**value + direction * step,
                    Kind::Leaf(_) => (**value).clone(),
                    Kind::Op(rules) => (rules.forward)(&inputs),
                });
            }
            values.pop().unwrap()
        });
        ((above - below) * &self.weights).sum() / (2.0 * STEP)
    }

    /// How often each node is read.
    fn reads(&self) -> Vec<usize> {
        let mut reads = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.inputs).for_each(|&at| reads[at] += 1);
        reads
    }

    /// Each value is handed to its last reader without a clone, as fusion needs.
    fn forward(&self, tape: &Tape) -> Result<Var> {
        if let (Some(layer), Kind::Leaf(input)) = (self.layer, &self.nodes[0].kind) {
            return layer.forward(tape.parameter(input)?);
        }
        let mut reads = self.reads();
        let mut vars: Vec<Option<Var>> = Vec::new();
        for Node { kind, inputs, .. } in &self.nodes {
            let inputs = inputs.iter().map(|&at| {
                reads[at] -= 1;
                if reads[at] == 0 { vars[at].take() } else { vars[at].clone() }.unwrap()
            });
            let var = match kind {
                Kind::Leaf(parameter) => tape.parameter(parameter)?,
                Kind::Op(rules) => (rules.on_tape)(inputs.collect())?,
            };
            vars.push(Some(var));
        }
        Ok(vars.pop().flatten().unwrap())
    }

    /// The output, then the gradients, then the statistics.
    fn run(&self, runtime: &Runtime, expected: &[Expected]) -> Result<Vec<ArrayD<f32>>> {
        for Statistic(parameter, [before, _]) in &self.statistics {
            parameter.set(narrow(before))?;
        }
        let tape = runtime.tape(self.mode);
        let output = self.forward(&tape)?;
        let mut results = Vec::from_iter(output.tensor().map(|output| output.to_array()));
        if results.is_empty() {
            // A shape-only run has nothing to read, and does the same work this way.
            output.finish()?;
        }
        if !expected.is_empty() {
            let gradients = (output * tape.input(narrow(&self.weights)))?.sum()?.backward()?;
            let found = expected.iter().filter_map(|leaf| gradients.get(leaf.parameter));
            results.extend(found.map(|gradient| gradient.to_array()));
            assert!(gradients.iter().count() <= expected.len(), "a gradient is not needed");
        }
        for Statistic(parameter, _) in &self.statistics {
            results.push(parameter.value()?.to_array());
        }
        Ok(results)
    }
}

thread_local! {
    /// Fused and unfused on each path. They are kept, so their buffers hold stale values.
    static RUNTIMES: [Vec<(Simd, bool, Runtime)>; 2] = [Precision::F32, Precision::Bf16].map(|precision| {
        let on = |simd| Runtime::new(0).simd(simd).precision(precision);
        let both = |simd| [(simd, true, on(simd)), (simd, false, on(simd).unfused())];
        Simd::available().into_iter().flat_map(both).collect()
    });
}

#[track_caller]
fn compare(graph: Graph, layer: Option<&dyn Layer>) {
    let story = format!("{} {}", std::panic::Location::caller(), graph.story.take());
    let (nodes, mut dice, tolerance) = (graph.nodes.take(), Dice::new(1), graph.tolerance.get());
    let (output, size) =
        (&nodes[nodes.len() - 1].value.clone(), nodes.iter().map(|n| n.value.len()).sum::<usize>());
    let (mode, statistics, weights) =
        (graph.mode, graph.statistics.take(), dice.noise(output.shape()));
    let replay = Replay { mode, nodes, statistics, layer, weights };
    let (expected, floor) = replay.naive_gradients();
    let all = expected.iter().flat_map(|leaf| &leaf.gradient);
    let floor = all.fold(floor, |floor, value| floor.max(0.05 * value.abs()));
    let mut wanted = vec![("the output".to_owned(), &**output, 1e-2)];
    wanted.extend(
        expected.iter().map(|leaf| (format!("gradient {}", leaf.id), &leaf.gradient, floor)),
    );
    let statistics = replay.statistics.iter().enumerate();
    wanted.extend(
        statistics.map(|(index, statistic)| (format!("statistic {index}"), &statistic.1[1], 0.1)),
    );
    let probed = expected.iter().filter(|_| size < THREADED && !graph.coarse.get());
    let slopes = Vec::from_iter(probed.map(|leaf| {
        let direction = dice.noise(leaf.gradient.shape());
        (leaf, replay.slope(leaf.id, &direction), direction)
    }));

    let run = |runtime: &Runtime| {
        replay.run(runtime, &expected).unwrap_or_else(|error| panic!("{error}: {story}"))
    };
    let precision = graph.precision.get();
    let [real, traced] = [Runtime::new(0), Runtime::shapes_only()].map(|runtime| {
        let runtime = runtime.precision(precision);
        run(&runtime);
        (runtime.take_ledger(), runtime.peak_bytes())
    });
    RUNTIMES.with(|runtimes| {
        let runtimes = &runtimes[usize::from(precision == Precision::Bf16)];
        for (simd, is_fused, runtime) in runtimes.iter().filter(|entry| entry.1 || size < HUGE) {
            let place = format!("{simd:?}, fused {is_fused}, {story}");
            runtime.take_ledger();
            let results = if size < THREADED {
                let (results, flops) = (run(runtime), flops_by_op(&runtime.take_ledger()));
                // Fusion skips an op that nothing reads.
                if *is_fused || !replay.reads()[..replay.nodes.len() - 1].contains(&0) {
                    assert_eq!(flops, flops_by_op(&real.0), "{place}");
                }
                results
            } else {
                at_any_thread_count(&place, || run(runtime))
            };
            assert_eq!(results.len(), wanted.len(), "a gradient is missing: {place}");
            for (got, (name, expected, floor)) in results.iter().zip(&wanted) {
                assert_close((name, &place), got, expected, [tolerance, *floor]);
            }
            for (got, (leaf, slope, direction)) in results[1..].iter().zip(&slopes) {
                let error = ((got.mapv(f64::from) * direction).sum() - slope).abs();
                let norm = leaf.gradient.mapv(|value| value.abs().max(floor)).pow2().sum().sqrt();
                let id = leaf.id;
                assert!(error <= 2.0 * tolerance * norm, "finite differences of {id}: {place}");
            }
        }
    });
    assert_eq!(rows(&traced.0), rows(&real.0), "shape-only ledger: {story}");
    assert_eq!(traced.1, real.1, "shape-only peak: {story}");
}
