use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::backward::{Backward, Node, Rule};
use super::runtime::Engine;
use super::var::Slot;
use super::{Computed, Deferred, LaunchCost, OpenLaunch, Site, Var, mix_seed};
use crate::error::{Result, ensure};
use crate::graph::{self, Graph, Label, Op};
use crate::kernels::{Precision, Simd, reduce};
use crate::{Init, Parameter, Role, Tensor};

/// What a [`Tape`] is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// It records. Batch norm uses and tracks the batch's statistics, and dropout is on.
    Train,
    /// It records nothing. Batch norm uses running statistics, and dropout is off.
    Infer,
    /// It records, and computes what inference does: for saliency and adversarial examples.
    Explain,
    /// It records nothing, dropout is off, and each unfrozen batch norm moves its running statistics
    /// this share of the way to the batch's.
    Calibrate(f32),
}

/// One forward pass. Ops on its [`Var`]s run in ordinary Rust control flow, and are recorded if
/// some gradient will need them.
#[derive(Clone)]
pub struct Tape(pub(super) Rc<Recording>);

pub(super) struct Recording {
    pub engine: Engine,
    mode: Mode,
    seed: u64,
    draws: Cell<u64>,
    precision: Cell<Precision>,
    checks_values: Cell<bool>,
    exports: Cell<bool>,
    /// None once the backward pass has taken them.
    pub nodes: RefCell<Option<Vec<Node>>>,
    pub graph: RefCell<Graph>,
    /// The one op that has not run yet, because the next may fuse with it.
    deferred: RefCell<Weak<Slot>>,
}

impl Tape {
    pub(super) fn new(engine: Engine, mode: Mode, seed: u64) -> Self {
        Self(Rc::new(Recording {
            precision: Cell::new(engine.precision),
            engine,
            mode,
            seed,
            draws: Cell::new(0),
            checks_values: Cell::new(false),
            exports: Cell::new(false),
            nodes: RefCell::new(Some(Vec::new())),
            graph: RefCell::default(),
            deferred: RefCell::default(),
        }))
    }

    /// Makes the first op whose output is not finite fail with its name. It costs a sweep an op,
    /// and makes the tape `f32`.
    pub fn checking_values(self) -> Self {
        self.0.checks_values.set(true);
        self.in_precision(Precision::F32)
    }

    /// Overrides the runtime's precision.
    pub(crate) fn in_precision(self, precision: Precision) -> Self {
        self.0.precision.set(precision);
        self
    }

    /// Makes ops that the graph has no node for run as the ops that they are exported as.
    pub(crate) fn exporting(self) -> Self {
        self.0.exports.set(true);
        self
    }

    pub(crate) fn exports(&self) -> bool {
        self.0.exports.get()
    }

    /// The nodes so far. Only a shape-only run has any.
    pub(crate) fn graph(&self) -> Graph {
        self.0.graph.borrow().clone()
    }

    /// Shows `name` each node that `record` adds to the graph.
    pub(crate) fn naming<T>(
        &self,
        record: impl FnOnce() -> T,
        name: impl Fn(&mut graph::Node),
    ) -> T {
        let first = self.0.graph.borrow().nodes.len();
        let result = record();
        self.0.graph.borrow_mut().nodes[first..].iter_mut().for_each(name);
        result
    }

    /// What it is for.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// A value that needs no gradient. Images are `[batch, rows, columns, channels]`.
    pub fn input(&self, tensor: impl Into<Tensor>) -> Var {
        let tensor = tensor.into();
        self.constant(tensor.clone()).described("constant", Op::Constant(tensor), &[])
    }

    fn constant(&self, tensor: Tensor) -> Var {
        let site = Site::default().with_shape(tensor.shape());
        Var::ready(self, site, Computed { contents: tensor.into(), node: None, origin: None })
    }

    /// An input whose gradient is wanted, from [`Gradients::of`](super::Gradients::of).
    pub fn variable(&self, tensor: impl Into<Tensor>) -> Result<Var> {
        let tensor = tensor.into();
        let parameter = Parameter::new(tensor.shape(), Role::Statistic, Init::Constant(0.0));
        parameter.set(tensor)?;
        self.leaf(&parameter, true)
    }

    /// An input of zeros. In a shape-only run it takes no memory.
    pub fn placeholder(&self, shape: &[usize]) -> Result<Var> {
        let mut tensor = self.alloc(shape)?;
        tensor.as_mut_slice().fill(0.0);
        Ok(self.constant(tensor).described("placeholder", Op::Placeholder, &[]))
    }

    /// The current values of `parameter`. It gets a gradient unless it is frozen or a statistic.
    pub fn parameter(&self, parameter: &Parameter) -> Result<Var> {
        self.leaf(parameter, parameter.is_learned())
    }

    fn leaf(&self, parameter: &Parameter, may_have_gradient: bool) -> Result<Var> {
        let mut snapshot = parameter.snapshot();
        let tensor = match snapshot.tensor() {
            Err(_) if !self.computes() => {
                Tensor::from_pool(&self.0.engine.gradients.simulation(), parameter.shape())
            }
            values => values,
        }?;
        snapshot.value = None;
        let site = Site { layer: snapshot.layer.clone(), shape: tensor.shape().into() };
        let node = if may_have_gradient && !snapshot.frozen && self.records() {
            let rule = Rule::Leaf(parameter.clone());
            let (site, precision) = (site.clone(), Precision::F32);
            Some(self.push(Node { site, precision, inputs: Vec::new(), offer: None, rule })?)
        } else {
            None
        };
        let var = Var::ready(
            self,
            site,
            Computed { contents: tensor.into(), node, origin: Some(snapshot) },
        );
        Ok(var.described("parameter", Op::Parameter(parameter.clone()), &[]))
    }

    fn records(&self) -> bool {
        matches!(self.mode(), Mode::Train | Mode::Explain)
    }

    pub(crate) fn computes(&self) -> bool {
        self.0.engine.computes
    }

    pub(crate) fn fuses(&self) -> bool {
        self.0.engine.fuses && !self.0.checks_values.get()
    }

    pub(crate) fn precision(&self) -> Precision {
        self.0.precision.get()
    }

    /// A fresh seed for a random op.
    pub(crate) fn draw(&self) -> u64 {
        mix_seed(self.0.seed, self.0.draws.replace(self.0.draws.get() + 1))
    }

    /// A tensor for a kernel to fill.
    pub(crate) fn alloc(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_pool(&self.0.engine.activations, shape)
    }

    /// See [`Engine::launch`].
    pub(crate) fn launch<R: Default>(
        &self,
        site: &Site,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd) -> R,
    ) -> Result<R> {
        self.0.engine.launch(site, cost, kernel)
    }

    /// See [`Engine::open_launch`].
    pub(crate) fn open_launch<R: Default>(
        &self,
        site: &Site,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd) -> R,
    ) -> Result<(R, OpenLaunch)> {
        self.0.engine.open_launch(site, cost, kernel)
    }

    /// Enters members in the ledger whose work is all done by the kernels of other ops.
    pub(crate) fn count(&self, site: &Site, cost: LaunchCost) -> Result<()> {
        if cost.members.is_empty() { Ok(()) } else { self.launch(site, cost, |_| ()) }
    }

    /// Launches a kernel that fills a new tensor of the site's shape.
    pub(crate) fn compute(
        &self,
        site: &Site,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd, &mut [f32]),
    ) -> Result<Tensor> {
        let mut tensor = self.alloc(&site.shape)?;
        let op = cost.members[0].op;
        self.launch(site, cost, |simd| kernel(simd, tensor.as_mut_slice()))?;
        self.check(site, op, &tensor)?;
        Ok(tensor)
    }

    /// Fails if values are being checked and `op` made one that is not finite.
    pub(crate) fn check(&self, site: &Site, op: &str, output: &Tensor) -> Result<()> {
        if self.0.checks_values.get() {
            let total = reduce::total(Simd::detect()?, output.as_slice(), |x| x);
            let place = if site.layer.is_empty() {
                op.to_owned()
            } else {
                format!("{op} in {}", site.layer)
            };
            ensure!(total.is_finite(), "{place} is the first op whose output is not finite");
        }
        Ok(())
    }

    fn push(&self, node: Node) -> Result<usize> {
        let mut nodes = self.0.nodes.borrow_mut();
        let nodes = nodes.as_mut().ok_or_else(super::backward::used_up)?;
        nodes.push(node);
        Ok(nodes.len() - 1)
    }

    /// Records an op, if any of its `inputs` needs a gradient, and returns its place on the tape.
    pub(crate) fn record(
        &self,
        (site, precision): (&Site, Precision),
        label: Label,
        inputs: Vec<Option<usize>>,
        offer: Option<Rc<dyn Any>>,
        backward: impl FnOnce(&mut Backward) -> Result<()> + 'static,
    ) -> Result<Option<usize>> {
        if inputs.iter().all(Option::is_none) {
            return Ok(None);
        }
        let rule = Rule::Op(label, Box::new(backward));
        self.push(Node { site: site.clone(), precision, inputs, offer, rule }).map(Some)
    }

    pub(super) fn forget_deferred(&self) {
        self.0.deferred.take();
    }

    /// Runs the deferred op, if there is one.
    pub(crate) fn settle(&self) -> Result<()> {
        self.0.deferred.take().upgrade().map_or(Ok(()), |slot| slot.computed().map(drop))
    }

    /// Holds `op` back until its output is read. The op held before it runs now.
    pub(crate) fn defer(&self, site: Site, op: Box<dyn Deferred>) -> Result<Var> {
        self.settle()?;
        let var = Var::deferred(self, site, op);
        if self.fuses() {
            self.0.deferred.replace(Rc::downgrade(&var.0));
        } else {
            var.computed()?;
        }
        Ok(var)
    }
}
