use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::muon;
use crate::error::{Result, ensure};
use crate::kernels::memory::Pool;
use crate::kernels::update::{self, Rule, SEGMENT_LEN, Segment};
use crate::nn::Module;
use crate::{Gradients, Parameter, Role, Tensor};

/// SGD or AdamW, with PyTorch's update rules, or Muon.
///
/// Weight decay starts at 0, and applies to weights alone, not to biases and batch norms, unless a
/// [`Group`] says otherwise.
#[must_use]
pub struct Optimizer {
    method: Method,
    /// Whether Muon takes the dense filters from the method.
    has_muon: bool,
    learning_rate: f32,
    weight_decay: f32,
    factor: f32,
    /// Both go by the parameters' ids, in whose order a step visits them.
    groups: BTreeMap<usize, (Parameter, Group)>,
    states: BTreeMap<usize, State>,
    pool: Pool,
}

#[derive(Clone, Copy)]
enum Method {
    Sgd { momentum: f32, nesterov: bool },
    AdamW { betas: [f64; 2], epsilon: f32 },
}

/// Settings for some of the parameters. What is `None` stays as the optimizer has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Group {
    /// Their learning rate, before the schedule.
    pub learning_rate: Option<f32>,
    /// Their weight decay, for biases and batch norms too.
    pub weight_decay: Option<f32>,
}

/// What the optimizer remembers of one parameter.
pub(crate) struct State {
    /// Held so that no other parameter can take its id.
    _parameter: Parameter,
    pub steps: u64,
    /// The velocity, or the first and second moments.
    pub moments: Vec<Tensor>,
}

impl Optimizer {
    /// Stochastic gradient descent with momentum. Weight decay is added to the gradient.
    pub fn sgd(learning_rate: f32, momentum: f32) -> Self {
        Self::new(Method::Sgd { momentum, nesterov: false }, learning_rate)
    }

    /// As [`Self::sgd`], with Nesterov's momentum.
    pub fn nesterov(learning_rate: f32, momentum: f32) -> Self {
        Self::new(Method::Sgd { momentum, nesterov: true }, learning_rate)
    }

    /// Adam with decoupled weight decay, betas of 0.9 and 0.999, and an epsilon of 1e-8.
    pub fn adamw(learning_rate: f32) -> Self {
        Self::adamw_with(learning_rate, [0.9, 0.999], 1e-8)
    }

    /// As [`Self::adamw`], with other betas and epsilon.
    pub fn adamw_with(learning_rate: f32, betas: [f64; 2], epsilon: f32) -> Self {
        Self::new(Method::AdamW { betas, epsilon }, learning_rate)
    }

    /// Muon for the filters of dense convolutions, with a Nesterov momentum of 0.9, and
    /// [AdamW](Self::adamw) for the rest. Its updates are scaled so that one rate suits both.
    pub fn muon(learning_rate: f32) -> Self {
        Self { has_muon: true, ..Self::adamw(learning_rate) }
    }

    fn new(method: Method, learning_rate: f32) -> Self {
        let (groups, states, pool) = (BTreeMap::new(), BTreeMap::new(), Pool::new(64 << 20));
        let (has_muon, weight_decay, factor) = (false, 0.0, 1.0);
        Self { method, has_muon, learning_rate, weight_decay, factor, groups, states, pool }
    }

    /// Sets the weight decay.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }

    /// Gives the parameters of `module` their own settings. A later group overrides an earlier one.
    pub fn group(mut self, module: &(impl Module + ?Sized), group: Group) -> Self {
        self.groups.extend(
            module.parameters().into_iter().map(|parameter| (parameter.id(), (parameter, group))),
        );
        self
    }

    /// Scales every group's learning rate from now on, as a [`Schedule`](super::Schedule) says.
    pub fn set_rate_factor(&mut self, factor: f32) {
        self.factor = factor;
    }

    /// The current learning rate outside any group.
    pub fn learning_rate(&self) -> f32 {
        self.learning_rate * self.factor
    }

    /// The tensors of state that it keeps for each parameter.
    pub(crate) fn moment_count(&self) -> usize {
        match self.method {
            Method::Sgd { .. } => 1,
            Method::AdamW { .. } => 2,
        }
    }

    /// Updates each parameter that has a gradient.
    pub fn step(&mut self, gradients: &Gradients) -> Result<()> {
        let op = match self.method {
            Method::Sgd { .. } => "sgd",
            Method::AdamW { .. } if self.has_muon => "muon",
            Method::AdamW { .. } => "adamw",
        };
        let job = gradients.launch_cost(op, 3 + 2 * self.moment_count());
        let result = gradients.launch(job, |simd| Some(self.update(simd, gradients)))?;
        result.unwrap_or(Ok(())).map_err(|error| error.within(op))
    }

    fn update(&mut self, simd: crate::kernels::Simd, gradients: &Gradients) -> Result<()> {
        let mut changing: Vec<_> =
            gradients.iter().filter(|(parameter, _)| !parameter.is_frozen()).collect();
        // Every optimizer locks parameters in the same order.
        changing.sort_unstable_by_key(|(parameter, _)| parameter.id());
        let mut rules = Vec::with_capacity(changing.len());
        for (parameter, _) in &changing {
            let steps = self.state(parameter)?.steps + 1;
            let (rate, decay) = self.rate_and_decay(parameter)?;
            rules.push((self.rule(rate, decay, steps)?, self.muon_matrix(parameter), rate, decay));
        }
        let mut guards: Vec<_> = changing.iter().map(|(parameter, _)| parameter.state()).collect();
        let (mut states, mut segments) =
            (self.states.iter_mut(), Vec::with_capacity(changing.len()));
        let mut filters = Vec::new();
        for (((parameter, gradient), (rule, matrix, rate, decay)), guard) in
            changing.into_iter().zip(rules).zip(&mut guards)
        {
            let (_, state) = states.find(|(id, _)| **id == parameter.id()).expect("made above");
            state.steps += 1;
            if let Some(shape) = matrix {
                let (weights, gradient) = (guard.values_mut()?, gradient.as_slice());
                let velocity = state.moments[0].as_mut_slice();
                filters.push(muon::Update { shape, rate, decay, weights, gradient, velocity });
                continue;
            }
            let mut moments = state.moments.iter_mut().map(Tensor::as_mut_slice);
            let mut moments =
                [(); 2].map(|()| moments.next().unwrap_or_default().chunks_mut(SEGMENT_LEN));
            let runs = guard
                .values_mut()?
                .chunks_mut(SEGMENT_LEN)
                .zip(gradient.as_slice().chunks(SEGMENT_LEN));
            segments.extend(runs.map(|(weights, gradient)| {
                let [first, second] =
                    moments.each_mut().map(|runs| runs.next().unwrap_or_default());
                Segment { rule, weights, gradient, first, second }
            }));
        }
        update::update(simd, &mut segments);
        muon::update(simd, filters)
    }

    fn muon_matrix(&self, parameter: &Parameter) -> Option<[usize; 2]> {
        self.has_muon.then(|| muon::matrix_of(parameter)).flatten()
    }

    /// The state of `parameter`, which starts as zeros.
    pub(crate) fn state(&mut self, parameter: &Parameter) -> Result<&mut State> {
        let count = if self.muon_matrix(parameter).is_some() { 1 } else { self.moment_count() };
        let place = match self.states.entry(parameter.id()) {
            Entry::Occupied(state) => return Ok(state.into_mut()),
            Entry::Vacant(place) => place,
        };
        let zeros = |_| {
            let mut moment = Tensor::from_pool(&self.pool, parameter.shape())?;
            moment.as_mut_slice().fill(0.0);
            Ok(moment)
        };
        let moments = (0..count).map(zeros).collect::<Result<_>>()?;
        Ok(place.insert(State { _parameter: parameter.clone(), steps: 0, moments }))
    }

    fn rate_and_decay(&self, parameter: &Parameter) -> Result<(f32, f32)> {
        let group = self.groups.get(&parameter.id()).map(|(_, group)| *group).unwrap_or_default();
        let rate = group.learning_rate.unwrap_or(self.learning_rate) * self.factor;
        let decay = group.weight_decay.unwrap_or(if parameter.role() == Role::Weight {
            self.weight_decay
        } else {
            0.0
        });
        for (name, value) in [("learning rate", rate), ("weight decay", decay)] {
            ensure!(
                (0.0..f32::INFINITY).contains(&value),
                "the {name} is {value}, and must be finite and not negative"
            );
        }
        Ok((rate, decay))
    }

    fn rule(&self, rate: f32, decay: f32, step: u64) -> Result<Rule> {
        match self.method {
            Method::Sgd { momentum, nesterov } => {
                ensure!(
                    (0.0..1.0).contains(&momentum),
                    "the momentum is {momentum}, and must be from 0 to below 1"
                );
                Ok(Rule::Sgd { rate, decay, momentum, nesterov })
            }
            Method::AdamW { betas, epsilon } => {
                ensure!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    "the betas are {betas:?}, and must be from 0 to below 1"
                );
                ensure!(epsilon > 0.0, "epsilon is {epsilon}, and must be positive");
                let [first, second] = betas.map(|beta| 1.0 - beta.powf(step as f64));
                Ok(Rule::Adam {
                    rate: (f64::from(rate) / first) as f32,
                    keep: 1.0 - rate * decay,
                    betas: betas.map(|beta| beta as f32),
                    complements: betas.map(|beta| (1.0 - beta) as f32),
                    root_scale: second.sqrt().recip() as f32,
                    epsilon,
                })
            }
        }
    }
}
