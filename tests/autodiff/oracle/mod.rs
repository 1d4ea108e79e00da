//! A graph of ops that is computed naively in f64 as it is built, and then replayed on real tapes.

mod check;
mod elementwise;
mod losses;
mod moves;
mod ops;
mod rows;
mod windows;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

pub use check::{check, check_in, check_layer};
pub use elementwise::{Binary, Unary};
use mobigrad::ndarray::ArrayD;
use mobigrad::{Init, Mode, Parameter, Precision, Result, Role, Var};
pub use ops::Norm;
pub use windows::centered;

use crate::trial::{Dice, narrow};

pub type Values = ArrayD<f64>;

/// How near an input may come to a kink. Any nearer, and `f32` could fall on the other side.
const MARGIN: f64 = 5e-6;

/// An op, on the tape and naively.
struct Rules {
    on_tape: Box<dyn Fn(Vec<Var>) -> Result<Var> + Sync>,
    forward: Box<Forward>,
    backward: Box<Backward>,
}

type Forward = dyn Fn(&[&Values]) -> Values + Sync;
/// From the inputs and the output's gradient to the inputs' gradients.
type Backward = dyn Fn(&[&Values], &Values) -> Vec<Values> + Sync;

enum Kind {
    Leaf(Parameter),
    Op(Rules),
}

struct Node {
    kind: Kind,
    inputs: Vec<usize>,
    value: Arc<Values>,
    /// For a norm on the batch's statistics, the factor from its output's gradient to terms that
    /// cancel further back. Otherwise 0.
    cancelling: f64,
}

/// A running statistic, with its values before and after the pass.
struct Statistic(Parameter, [Values; 2]);

pub struct Graph {
    pub mode: Mode,
    pub dice: RefCell<Dice>,
    /// The error allowed, as a share of a tensor's largest magnitude.
    pub tolerance: Cell<f64>,
    /// The most by which a batch norm may magnify the rounding errors of its input.
    pub largest_gain: Cell<f64>,
    /// Whether new leaves get no gradient.
    pub frozen: Cell<bool>,
    /// Whether new leaves take few distinct values. A large tensor can then stay off every kink.
    pub coarse: Cell<bool>,
    precision: Cell<Precision>,
    nodes: RefCell<Vec<Node>>,
    statistics: RefCell<Vec<Statistic>>,
    /// A layer's parameters, which stand in for new ones.
    supplied: RefCell<VecDeque<Parameter>>,
    /// Whether these values would blow up rounding errors, so that others must be drawn.
    is_fragile: Cell<bool>,
    /// The ops so far, for messages.
    story: RefCell<String>,
}

/// A value in a [`Graph`].
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub graph: &'a Graph,
    id: usize,
}

impl Graph {
    fn new(mode: Mode, seed: u64) -> Self {
        Self {
            mode,
            dice: Dice::new(seed).into(),
            tolerance: 1e-4.into(),
            largest_gain: 30.0.into(),
            frozen: false.into(),
            coarse: false.into(),
            precision: Cell::default(),
            nodes: RefCell::default(),
            statistics: RefCell::default(),
            supplied: RefCell::default(),
            is_fragile: false.into(),
            story: format!("{mode:?}, seed {seed}:").into(),
        }
    }

    /// Replays it in bf16, which rounds each value by up to 0.4%.
    pub fn in_bf16(&self) -> &Self {
        self.precision.set(Precision::Bf16);
        self.tolerance.set(0.03);
        self
    }

    /// A leaf of noise between -1 and 1.
    pub fn x(&self, shape: &[usize]) -> Expr<'_> {
        self.between(shape, [-1.0, 1.0])
    }

    /// A leaf of noise that gets no gradient.
    pub fn constant(&self, shape: &[usize]) -> Expr<'_> {
        let was_frozen = self.frozen.replace(true);
        let leaf = self.x(shape);
        self.frozen.set(was_frozen);
        leaf
    }

    pub fn between(&self, shape: &[usize], range: [f64; 2]) -> Expr<'_> {
        self.leaf(self.noise(shape, range))
    }

    pub fn leaf(&self, values: Values) -> Expr<'_> {
        let new = Parameter::new(values.shape(), Role::Weight, Init::Constant(0.0));
        let parameter = self.supplied.borrow_mut().pop_front().unwrap_or(new);
        parameter.set(narrow(&values)).unwrap();
        parameter.set_frozen(self.frozen.get());
        let name = if self.frozen.get() { "constant" } else { "leaf" };
        self.push(name, Kind::Leaf(parameter), Vec::new(), values)
    }

    fn noise(&self, shape: &[usize], [low, high]: [f64; 2]) -> Values {
        self.dice.borrow_mut().noise(shape).mapv_into(|x| {
            let x = if self.coarse.get() { (4.0 * x).round() / 4.0 } else { x };
            f64::from((low + (high - low) * (x + 1.0) / 2.0) as f32)
        })
    }

    fn push(&self, name: &str, kind: Kind, inputs: Vec<usize>, value: Values) -> Expr<'_> {
        let mut nodes = self.nodes.borrow_mut();
        let (id, shape) = (nodes.len(), value.shape());
        self.story.borrow_mut().push_str(&format!(" {id} = {name} {inputs:?} -> {shape:?};"));
        nodes.push(Node { kind, inputs, value: value.into(), cancelling: 0.0 });
        Expr { graph: self, id }
    }

    /// Notes that some value is this far from a kink. One that is exactly on it is so in `f32` too.
    fn approach(&self, distance: f64) {
        if distance != 0.0 && distance.abs() < MARGIN {
            self.is_fragile.set(true);
        }
    }
}

impl Expr<'_> {
    fn value(self) -> Arc<Values> {
        self.graph.nodes.borrow()[self.id].value.clone()
    }

    pub fn shape(self) -> Vec<usize> {
        self.value().shape().to_vec()
    }

    pub fn channels(self) -> usize {
        *self.shape().last().unwrap()
    }

    /// An op on this value and `others`. `on_tape` gets this one first, then the others.
    fn op(
        self,
        name: &str,
        others: &[Self],
        on_tape: impl Fn(Var, Vec<Var>) -> Result<Var> + Sync + 'static,
        forward: impl Fn(&[&Values]) -> Values + Sync + 'static,
        backward: impl Fn(&[&Values], &Values) -> Vec<Values> + Sync + 'static,
    ) -> Self {
        let inputs = [&[self], others].concat();
        let values = Vec::from_iter(inputs.iter().map(|input| input.value()));
        let value = forward(&Vec::from_iter(values.iter().map(|value| &**value)));
        let on_tape = Box::new(move |mut vars: Vec<Var>| on_tape(vars.remove(0), vars));
        let rules = Rules { on_tape, forward: Box::new(forward), backward: Box::new(backward) };
        self.graph.push(name, Kind::Op(rules), inputs.iter().map(|input| input.id).collect(), value)
    }
}

fn flat(values: &Values) -> &[f64] {
    values.as_slice().unwrap()
}

/// `values`, in row-major order, under `shape`.
fn shaped(shape: &[usize], values: impl IntoIterator<Item = f64>) -> Values {
    Values::from_shape_vec(shape, values.into_iter().collect()).unwrap()
}

/// The sum of each channel of `value(index, channel)` over a tensor of `shape`.
fn channel_sums(shape: &[usize], value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let (channels, mut index) = (shape[shape.len() - 1], 0);
    let mut sums = vec![0.0; channels];
    while index < shape.iter().product() {
        sums.iter_mut().enumerate().for_each(|(c, sum)| *sum += value(index + c, c));
        index += channels;
    }
    sums
}

/// A tensor of `value(index, channel)`.
fn by_channel(shape: &[usize], value: impl Fn(usize, usize) -> f64) -> Values {
    let channels = (0..shape[shape.len() - 1]).cycle();
    shaped(shape, (0..shape.iter().product()).zip(channels).map(|(index, c)| value(index, c)))
}
