use std::collections::HashSet;

use crate::error::{Result, ensure};
use crate::kernels::memory::Pool;
use crate::kernels::parallel;
use crate::ops::RunningStatistics;
use crate::{Parameter, Runtime, Var};

/// Something that holds parameters. [`module!`](crate::module) implements it for a struct.
pub trait Module {
    /// Shows each child to `visitor`.
    fn visit(&self, visitor: &mut Visitor);

    /// Every parameter and running statistic, with its path. A shared one is listed under each path.
    fn named_parameters(&self) -> Vec<(String, Parameter)> {
        let mut visitor = Visitor::default();
        self.visit(&mut visitor);
        visitor.found
    }

    /// Every parameter and running statistic, once.
    fn parameters(&self) -> Vec<Parameter> {
        distinct(self).map(|(_, parameter)| parameter).collect()
    }

    /// The number of learned values, frozen or not.
    fn parameter_count(&self) -> usize {
        let learned = self.parameters().into_iter().filter(Parameter::is_learned);
        learned.map(|parameter| parameter.len()).fold(0, usize::saturating_add)
    }

    /// The parameters under `path`, such as `blocks.2`. They are a module too.
    fn select(&self, path: &str) -> Result<Vec<Parameter>> {
        let (selected, others): (Vec<_>, Vec<_>) =
            self.named_parameters().into_iter().partition(|(name, _)| is_under(name, path));
        let mut roots: Vec<_> =
            others.iter().filter_map(|(name, _)| name.split('.').next()).collect();
        roots.dedup();
        ensure!(
            !selected.is_empty(),
            "no parameter is under {path:?}: paths start with {}",
            roots.join(", ")
        );
        Ok(selected.into_iter().map(|(_, parameter)| parameter).collect())
    }

    /// Stops training from changing the parameters and the running statistics.
    fn freeze(&self) {
        self.parameters().iter().for_each(|parameter| parameter.set_frozen(true));
    }

    /// Makes batch norms use their running statistics in training, and leave them as they are.
    fn freeze_statistics(&self) {
        let parameters = self.parameters();
        parameters
            .iter()
            .filter(|parameter| !parameter.is_learned())
            .for_each(|statistic| statistic.set_frozen(true));
    }

    /// Undoes either kind of freezing.
    fn unfreeze(&self) {
        self.parameters().iter().for_each(|parameter| parameter.set_frozen(false));
    }
}

/// A module with one input and any outputs, which is what the trainer and export take. Every
/// [`Layer`] is one.
pub trait Model: Module + Send + Sync {
    /// Runs the model's ops on the input's tape.
    fn outputs(&self, input: Var) -> Result<Vec<Var>>;

    /// What an exported file calls the outputs. With none, they are `output_0`, `output_1` and so on.
    fn output_names(&self) -> Vec<String> {
        Vec::new()
    }
}

impl<T: Layer> Model for T {
    fn outputs(&self, input: Var) -> Result<Vec<Var>> {
        Ok(vec![self.forward(input)?])
    }

    fn output_names(&self) -> Vec<String> {
        vec!["logits".to_owned()]
    }
}

/// A [`Model`] with one output, which is what [`Sequential`](super::Sequential) takes.
pub trait Layer: Model {
    /// Runs the layer's ops on the input's tape.
    fn forward(&self, input: Var) -> Result<Var>;
}

/// Collects parameters and their paths.
#[derive(Default)]
pub struct Visitor {
    path: String,
    found: Vec<(String, Parameter)>,
}

impl Visitor {
    /// Visits `child` under `name`. An empty name adds nothing to the path.
    pub fn child(&mut self, name: &str, child: &(impl Module + ?Sized)) {
        let len = self.path.len();
        if len > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path.push_str(name);
        child.visit(self);
        self.path.truncate(len);
    }
}

/// Implements [`Module`](crate::nn::Module) for a struct, given the fields that hold parameters.
///
/// ```
/// use mobigrad::nn::{Conv2d, Linear, Module};
///
/// struct Net {
///     stem: Conv2d,
///     head: Linear,
/// }
/// mobigrad::module!(Net { stem, head });
///
/// let net = Net { stem: Conv2d::new(3, 16, 3), head: Linear::new(16, 10) };
/// assert_eq!(net.named_parameters()[0].0, "stem.weight");
/// ```
#[macro_export]
macro_rules! module {
    ($type:ty { $($field:ident),* $(,)? }) => {
        impl $crate::nn::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor) {
                $(_visitor.child(stringify!($field), &self.$field);)*
            }
        }
    };
}

module!(RunningStatistics { running_mean, running_var, num_batches_tracked });

impl Module for Parameter {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.found.push((visitor.path.clone(), self.clone()));
    }
}

impl<T: Module> Module for Option<T> {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<T: Module> Module for [T] {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter()
            .enumerate()
            .for_each(|(index, module)| visitor.child(&index.to_string(), module));
    }
}

impl<T: Module> Module for Vec<T> {
    fn visit(&self, visitor: &mut Visitor) {
        self[..].visit(visitor);
    }
}

impl<T: Module, const N: usize> Module for [T; N] {
    fn visit(&self, visitor: &mut Visitor) {
        self[..].visit(visitor);
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor) {
                (**self).visit(visitor);
            }
        }

        impl<T: Layer + ?Sized> Layer for $pointer {
            fn forward(&self, input: Var) -> Result<Var> {
                (**self).forward(input)
            }
        }
    )*};
}

pointers!(Box<T>, std::sync::Arc<T>, &T);

/// Whether `name` is `path`, or lies within it.
pub(crate) fn is_under(name: &str, path: &str) -> bool {
    name.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Each parameter under the first of its paths.
fn distinct(module: &(impl Module + ?Sized)) -> impl Iterator<Item = (String, Parameter)> {
    let mut seen = HashSet::new();
    module.named_parameters().into_iter().filter(move |(_, parameter)| seen.insert(parameter.id()))
}

/// Gives each parameter its path as its name, for errors and the ledger.
pub(crate) fn name_parameters(module: &(impl Module + ?Sized)) {
    distinct(module).for_each(|(name, parameter)| parameter.set_name(&name));
}

impl Runtime {
    /// Names the parameters of `model` and gives them their first values. Each is seeded by its
    /// name, so adding a layer leaves the others' values alone. A name that this runtime has met
    /// before gets other values. A shape-only runtime only names them.
    pub fn initialize(&self, model: &(impl Module + ?Sized)) -> Result<()> {
        name_parameters(model);
        self.fill(model.parameters())
    }

    /// Gives named parameters their first values.
    pub(crate) fn fill(&self, parameters: Vec<Parameter>) -> Result<()> {
        if !self.computes() {
            return Ok(());
        }
        let len = parameters.iter().map(Parameter::len).fold(0, usize::saturating_add);
        crate::budget::check((len as u64).saturating_mul(4), "the model")?;
        // A small model then neither clears a huge page nor wakes the threads.
        let len = len.min(16 << 20);
        let pool = Pool::new(4 * len + 64 * parameters.len());
        let tasks = if parallel::task_count(0, 8 * len) > 1 { parameters.len() } else { 1 };
        let seeded = |parameter: Parameter| (self.seed_for(&parameter.name()), parameter, Ok(()));
        let mut results: Vec<_> = parameters.into_iter().map(seeded).collect();
        parallel::for_each_part(&mut results, 1, tasks, |_, results| {
            for (seed, parameter, result) in results {
                *result = parameter.initialize(&pool, *seed);
            }
        });
        results.into_iter().try_for_each(|(.., result)| result)
    }
}
