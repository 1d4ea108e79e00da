use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{Contents, Gradients, Site, Tape};
use crate::Tensor;
use crate::error::{Error, Result, ensure, invalid};
use crate::graph::{Node, Op};
use crate::parameter::Snapshot;

/// A value on a [`Tape`]. Its methods and the operators `+`, `-`, `*` and `/` are the ops.
///
/// Ops take a `Var` by value. Clone one, which is cheap, to use it twice. One that is passed on
/// without a clone lets a convolution, its batch norm and its activation run as one kernel.
#[derive(Clone)]
pub struct Var(pub(super) Rc<Slot>);

pub(super) struct Slot {
    tape: Tape,
    site: Site,
    id: Cell<usize>,
    state: RefCell<State>,
}

enum State {
    Deferred(Box<dyn Deferred>),
    Ready(Computed),
    Failed(Error),
    /// The deferred op has been merged into the next.
    Taken,
}

/// A computed value, as an op takes it.
#[derive(Clone)]
pub(crate) struct Computed {
    pub contents: Contents,
    /// Its place on the tape, if it needs a gradient.
    pub node: Option<usize>,
    /// The parameter that it is, if any.
    pub origin: Option<Snapshot>,
}

/// An op whose shapes are checked, and which later ops may still extend. It never runs unless its
/// output is read or another op is deferred, so it must have no other effect.
pub(crate) trait Deferred: Any {
    fn run(self: Box<Self>, tape: &Tape, site: &Site) -> Result<Computed>;
}

impl Slot {
    pub fn computed(&self) -> Result<Computed> {
        let state = match self.state.replace(State::Taken) {
            State::Deferred(op) => {
                op.run(&self.tape, &self.site).map_or_else(State::Failed, State::Ready)
            }
            state => state,
        };
        self.state.replace(state);
        match &*self.state.borrow() {
            State::Ready(computed) => Ok(computed.clone()),
            State::Failed(error) => Err(error.clone()),
            State::Deferred(_) | State::Taken => unreachable!("only the last owner takes an op"),
        }
    }
}

impl Var {
    fn new(tape: &Tape, site: Site, state: State) -> Self {
        Self(Rc::new(Slot { tape: tape.clone(), site, id: Cell::new(0), state: state.into() }))
    }

    pub(crate) fn ready(tape: &Tape, site: Site, computed: Computed) -> Self {
        Self::new(tape, site, State::Ready(computed))
    }

    pub(super) fn deferred(tape: &Tape, site: Site, op: Box<dyn Deferred>) -> Self {
        Self::new(tape, site, State::Deferred(op))
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.site.shape
    }

    /// The tape that it is on.
    pub fn tape(&self) -> &Tape {
        &self.0.tape
    }

    /// Its elements.
    pub fn tensor(&self) -> Result<Tensor> {
        ensure!(self.tape().computes(), "a shape-only run has no values to read");
        self.plain()
    }

    /// Its one element.
    pub fn item(&self) -> Result<f32> {
        ensure!(
            self.site().len() == 1,
            "`item` needs one element, and the shape is {:?}",
            self.shape()
        );
        Ok(self.tensor()?.as_slice()[0])
    }

    /// Runs whatever is still deferred behind it. Reading it does that too, but a shape-only run
    /// reads nothing.
    pub fn finish(&self) -> Result<()> {
        self.plain().map(drop)
    }

    /// The same value, with no gradient flowing back through it.
    pub fn detach(self) -> Result<Var> {
        let computed = Computed { node: None, ..self.computed()? };
        let detached = Self::ready(self.tape(), self.site().clone(), computed);
        detached.0.id.set(self.id());
        Ok(detached)
    }

    /// The gradients of this one-element value, for every unfrozen parameter and every
    /// [variable](Tape::variable) that it depends on. The pass uses the tape up.
    pub fn backward(&self) -> Result<Gradients> {
        ensure!(
            self.site().len() == 1,
            "`backward` needs a loss of one element, and the shape is {:?}: take its `sum` or `mean`",
            self.shape()
        );
        let root = self.computed()?.node.ok_or_else(|| {
            invalid!(
                "nothing behind this value needs a gradient: its tape is in {:?} mode, and only \
                 Train and Explain tapes record, for unfrozen parameters and variables",
                self.tape().mode()
            )
        })?;
        let mut gradients = Gradients::new(self.tape().0.engine.clone());
        super::backward::backward_into(&mut gradients, self.tape(), root, 1.0, &mut |_, _| ())?;
        Ok(gradients)
    }

    pub(crate) fn site(&self) -> &Site {
        &self.0.site
    }

    pub(crate) fn computed(&self) -> Result<Computed> {
        self.0.computed()
    }

    /// Its elements with nothing pending.
    pub(crate) fn plain(&self) -> Result<Tensor> {
        self.computed()?.contents.plain(self.tape(), self.site())
    }

    /// Its place in the tape's graph.
    pub(crate) fn id(&self) -> usize {
        self.0.id.get()
    }

    /// Enters an op's new output in the graph of a shape-only run.
    pub(crate) fn described(self, name: &'static str, op: Op, inputs: &[Var]) -> Self {
        if !self.tape().computes() {
            let (layer, shape) = (self.site().layer.clone(), self.shape().to_vec());
            let node =
                Node { op, name, layer, inputs: inputs.iter().map(Var::id).collect(), shape };
            self.0.id.set(self.tape().0.graph.borrow_mut().push(node));
        }
        self
    }

    /// Whether it is computed and needs no gradient.
    pub(crate) fn is_constant(&self) -> bool {
        matches!(&*self.0.state.borrow(), State::Ready(Computed { node: None, .. }))
    }

    /// Fails unless `other` is on the same tape.
    pub(crate) fn shares_tape_with(&self, other: &Var) -> Result<()> {
        ensure!(Rc::ptr_eq(&self.tape().0, &other.tape().0), "the operands are on different tapes");
        Ok(())
    }

    /// Calls `amend` on the deferred op behind this value, if it is a `T`. Its output must stay the same.
    pub(crate) fn amend_deferred<T: Deferred>(&self, amend: impl FnOnce(&mut T)) {
        if let State::Deferred(op) = &mut *self.0.state.borrow_mut() {
            (&mut **op as &mut dyn Any).downcast_mut().map(amend);
        }
    }

    /// Hands over the deferred op behind this value, if it is a `T` that `accepts` more and no
    /// clone can still read its output. Only the site and the tape may be asked for afterwards.
    pub(crate) fn take_deferred<T: Deferred>(
        &self,
        accepts: impl FnOnce(&T) -> bool,
    ) -> Option<Box<T>> {
        let is_open = match &*self.0.state.borrow() {
            State::Deferred(op) => (&**op as &dyn Any).downcast_ref().is_some_and(accepts),
            _ => false,
        };
        if !is_open || Rc::strong_count(&self.0) > 1 {
            return None;
        }
        self.tape().forget_deferred();
        let State::Deferred(op) = self.0.state.replace(State::Taken) else { return None };
        (op as Box<dyn Any>).downcast().ok()
    }
}

impl std::fmt::Debug for Var {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Var({:?})", self.shape())
    }
}
