//! Quantisation-aware training: the rounded model learns to give the float one's outputs.

use std::collections::BTreeMap;
use std::time::Duration;

use ndarray::Array1;

use super::filter_scales::FEW_WEIGHTS;
use super::sample::{Sample, pixels_of};
use super::simulation::{layers, round_constants, rounded_step};
use crate::data::{Augmentation, Dataset};
use crate::error::Result;
use crate::export::{Coding, Gates, Trace};
use crate::graph::Op;
use crate::kernels::Grid;
use crate::model::Preprocessing;
use crate::nn::{Model, Module, Visitor};
use crate::train::{Event, Examples, Measures, Scores, Settings, Task, Trainer};
use crate::{Init, Parameter, Role, Tensor, Var};

/// In steps of a weight, or of a bias's output.
const RATE: f32 = 0.003;
const WHOLE_NUMBERS: Grid = Grid { scale: 1.0, zero_point: 0 };

/// A trace whose weights are parameters. They count in steps, so that one rate suits every channel.
pub struct Student<'a> {
    trace: &'a Trace,
    preprocessing: &'a Preprocessing,
    /// For the node of each filter and bias, its parameter and the size of its steps.
    weights: BTreeMap<usize, (Parameter, Coding)>,
}

impl<'a> Student<'a> {
    /// The filters start from those of `float`, so that a weight near a tie can cross it.
    pub fn new(trace: &'a Trace, float: &Trace, preprocessing: &'a Preprocessing) -> Result<Self> {
        let (clamps, mut weights) = (trace.fused_clamps(), BTreeMap::new());
        for id in layers(trace) {
            let coding = |id| trace.coding(id).expect("it is stored").clone();
            let (node, output) = (&trace.graph[id], coding(clamps[id].unwrap_or(id)));
            let starts =
                [(node.inputs[1], float, coding(node.inputs[1])), (node.inputs[2], trace, output)];
            for (id, source, units) in starts {
                let values = source.graph.known(id)?.expect("it is checked");
                let shape = [values.len() / node.channels(), node.channels()];
                let parameter = Parameter::new(&shape, Role::Bias, Init::Constant(0.0));
                parameter
                    .set(units.scaled(&values, |value, unit| value / unit).reshaped(&shape))?;
                // One step more or less would undo the choice of a small filter's scale.
                let is_small = matches!(units, Coding::Filter(_)) && shape[0] <= FEW_WEIGHTS;
                parameter.set_frozen(is_small);
                weights.insert(id, (parameter, units));
            }
        }
        Ok(Self { trace, preprocessing, weights })
    }

    /// Trains on `train` once. It keeps what it had unless the error on `held_out` falls, and
    /// returns the share of that error that is left.
    pub fn train_once(
        &self,
        teacher: &dyn Model,
        [train, held_out]: [&Sample; 2],
        (seed, time_budget): (u64, Option<Duration>),
        observer: &mut dyn FnMut(Event),
    ) -> Result<f32> {
        let settings = Settings {
            epochs: 1,
            batch: 8,
            learning_rate: RATE,
            augmentation: Augmentation { flip: true, ..Augmentation::default() },
            time_budget,
            seed,
            ..Settings::default()
        };
        let mut before = 0.0;
        let outcome = Trainer::new(self, settings).further().fit_task(
            &Imitation(teacher),
            train,
            held_out,
            |event| match event {
                Event::StartScored(scores) => before = scores.loss,
                Event::Step { .. } => observer(event),
                _ => {}
            },
        )?;
        Ok(outcome.validation.loss / before)
    }

    pub fn trained(&self) -> Result<Trace> {
        let mut trace = self.trace.clone();
        for (&id, (parameter, units)) in &self.weights {
            let values = units.scaled(&parameter.value()?, |steps, unit| steps * unit);
            trace.graph.nodes[id].op = Op::Constant(values.reshaped(&self.trace.graph[id].shape));
        }
        round_constants(&mut trace);
        Ok(trace)
    }
}

impl Module for Student<'_> {
    fn visit(&self, visitor: &mut Visitor) {
        self.weights
            .iter()
            .for_each(|(id, (parameter, _))| visitor.child(&id.to_string(), parameter));
    }
}

impl Model for Student<'_> {
    fn outputs(&self, input: Var) -> Result<Vec<Var>> {
        self.trace.replay(pixels_of(input, self.preprocessing)?, Gates::Whole, &mut |step| {
            let Some((parameter, units)) = self.weights.get(&step.id) else {
                return rounded_step(self.trace, step);
            };
            let mut steps = step.tape.parameter(parameter)?;
            if let Coding::Filter(_) = units {
                steps = steps.round_to(WHOLE_NUMBERS)?;
            }
            let units = step.tape.input(Array1::from(units.scales().to_vec()));
            (steps * units)?.reshape(&self.trace.graph[step.id].shape)
        })
    }
}

/// The squared distance from the outputs of another model.
struct Imitation<'a>(&'a dyn Model);

impl Imitation<'_> {
    fn targets(&self, batch: &Examples) -> Result<Vec<Tensor>> {
        let outputs = self.0.outputs(batch.runtime().infer().input(batch.images()))?;
        outputs.iter().map(Var::tensor).collect()
    }

    fn distance(outputs: Vec<Var>, targets: Vec<Tensor>) -> Result<Var> {
        let mut errors = outputs.into_iter().zip(targets).map(|(output, target)| {
            let target = output.tape().input(target);
            output.mean_squared_error(&target)
        });
        let first = errors.next().expect("a trace has an output");
        errors.fold(first, |total, error| total? + error?)
    }
}

impl Task for Imitation<'_> {
    fn name(&self) -> String {
        "imitation of the float model".to_owned()
    }

    fn loss(&self, outputs: Vec<Var>, batch: &Examples) -> Result<Var> {
        Self::distance(outputs, self.targets(batch)?)
    }

    fn measure(&self, outputs: &[Tensor], batch: &Examples) -> Result<Measures> {
        let tape = batch.runtime().infer();
        let outputs = outputs.iter().map(|output| tape.input(output)).collect();
        let mean = Self::distance(outputs, self.targets(batch)?)?.item()?;
        Ok(vec![vec![mean.into()]; batch.members().len()])
    }

    fn scores(&self, measures: &Measures, _: &dyn Dataset) -> Scores {
        Scores::new((measures.iter().map(|it| it[0]).sum::<f64>() / measures.len() as f64) as f32)
    }

    fn is_invariant(&self) -> bool {
        true
    }
}
