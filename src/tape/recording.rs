use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::backward::{ActivationBackward, Backward, Gradient, Node, Rule};
use super::runtime::Engine;
use super::var::Slot;
use super::{
    Deferred, Detail, Graph, Init, LaunchCost, Operand, Parameter, Pass, Role, Site, Value, Var,
    channels, mix_seed,
};
use crate::error::{Result, ensure};
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{Sink, Source};
use crate::kernels::{Simd, reduce};
use crate::{Tensor, cost};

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
    checks_values: Cell<bool>,
    /// None once the reverse sweep has taken them.
    pub nodes: RefCell<Option<Vec<Node>>>,
    pub graph: RefCell<Graph>,
    /// The one op that has not run yet, because the next may fuse with it.
    deferred: RefCell<Weak<Slot>>,
}

impl Tape {
    pub(super) fn new(engine: Engine, mode: Mode, seed: u64) -> Self {
        Self(Rc::new(Recording {
            engine,
            mode,
            seed,
            draws: Cell::new(0),
            checks_values: Cell::new(false),
            nodes: RefCell::new(Some(Vec::new())),
            graph: RefCell::default(),
            deferred: RefCell::default(),
        }))
    }

    /// Makes the first op whose output is not finite fail with its name. It costs a sweep an op.
    pub fn checking_values(self) -> Self {
        self.0.checks_values.set(true);
        self
    }

    /// What it is for.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// A value that needs no gradient. Images are `[batch, rows, columns, channels]`.
    pub fn input(&self, tensor: impl Into<Tensor>) -> Var {
        let tensor = tensor.into();
        self.constant(tensor.clone()).describe("constant", [], || Detail::Constant(tensor))
    }

    fn constant(&self, tensor: Tensor) -> Var {
        let site = Site::default().with_shape(tensor.shape());
        Var::ready(self, site, Operand { value: tensor.into(), node: None, origin: None })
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
        Ok(self.constant(tensor).describe("placeholder", [], || Detail::None))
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
            Some(self.push(Node { site: site.clone(), inputs: Vec::new(), through: None, rule })?)
        } else {
            None
        };
        let var =
            Var::ready(self, site, Operand { value: tensor.into(), node, origin: Some(snapshot) });
        Ok(var.describe("parameter", [], || Detail::Parameter(parameter.clone())))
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
        job: LaunchCost,
        kernel: impl FnOnce(Simd) -> R,
    ) -> Result<R> {
        self.0.engine.launch(site, job, kernel)
    }

    /// Launches a kernel that fills a new tensor of the site's shape.
    pub(crate) fn compute(
        &self,
        site: &Site,
        job: LaunchCost,
        kernel: impl FnOnce(Simd, &mut [f32]),
    ) -> Result<Tensor> {
        let mut tensor = self.alloc(&site.shape)?;
        let op = job.members[0].op;
        self.launch(site, job, |simd| kernel(simd, tensor.as_mut_slice()))?;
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

    /// Launches a sweep that writes out what `source` reads as.
    pub(crate) fn sweep<'a>(
        &self,
        site: &Site,
        job: LaunchCost,
        source: impl FnOnce() -> Source<'a>,
    ) -> Result<Tensor> {
        self.compute(site, job, |simd, to| {
            transfer(simd, source().into(), Sink::new(to, channels(&site.shape)));
        })
    }

    /// A [`Self::sweep`] whose arithmetic is counted with the ops that left it pending.
    pub(super) fn apply<'a>(
        &self,
        site: &Site,
        pass: Pass,
        source: impl FnOnce() -> Source<'a>,
    ) -> Result<Tensor> {
        self.sweep(
            site,
            LaunchCost::new("apply", pass, cost::elementwise(site.len(), 0, 2)),
            source,
        )
    }

    /// `value` with nothing pending.
    pub(crate) fn plain(&self, site: &Site, value: &Value) -> Result<Tensor> {
        if value.is_plain() {
            return Ok(value.buffer.clone());
        }
        self.apply(&site.with_shape(value.buffer.shape()), Pass::Forward, || value.source())
    }

    fn push(&self, node: Node) -> Result<usize> {
        let mut nodes = self.0.nodes.borrow_mut();
        let nodes = nodes.as_mut().ok_or_else(super::backward::already_swept)?;
        nodes.push(node);
        Ok(nodes.len() - 1)
    }

    /// Records an op that made `value` from `inputs`, if any of them needs a gradient.
    pub(crate) fn record(
        &self,
        site: Site,
        value: impl Into<Value>,
        inputs: &[Option<usize>],
        backward: impl FnOnce(Gradient, &mut Backward) -> Result<()> + 'static,
    ) -> Result<Var> {
        let node = self.record_through(&site, inputs, None, backward)?;
        Ok(Var::ready(self, site, Operand { value: value.into(), node, origin: None }))
    }

    /// As [`Self::record`], for an op whose readers may take its gradient [`ActivationBackward`] for it.
    pub(crate) fn record_through(
        &self,
        site: &Site,
        inputs: &[Option<usize>],
        through: Option<ActivationBackward>,
        backward: impl FnOnce(Gradient, &mut Backward) -> Result<()> + 'static,
    ) -> Result<Option<usize>> {
        if inputs.iter().all(Option::is_none) {
            return Ok(None);
        }
        let rule = Rule::Op(Box::new(backward));
        self.push(Node { site: site.clone(), inputs: inputs.to_vec(), through, rule }).map(Some)
    }

    pub(super) fn forget_deferred(&self) {
        self.0.deferred.take();
    }

    /// Runs the deferred op, if there is one.
    pub(super) fn settle(&self) -> Result<()> {
        self.0.deferred.take().upgrade().map_or(Ok(()), |slot| slot.operand().map(drop))
    }

    /// Holds `op` back until its output is read. The op held before it runs now, so ops take effect
    /// in the order of the program.
    pub(crate) fn defer(&self, site: Site, op: Box<dyn Deferred>) -> Result<Var> {
        self.settle()?;
        let var = Var::deferred(self, site, op);
        if self.fuses() {
            self.0.deferred.replace(Rc::downgrade(&var.0));
        } else {
            var.operand()?;
        }
        Ok(var)
    }
}
