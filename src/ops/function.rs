use crate::cost::Cost;
use crate::error::{Result, ensure, invalid};
use crate::geometry::element_count;
use crate::graph::{self, Label};
use crate::kernels::Simd;
use crate::tape::{Backward, Call, LaunchCost, Pass};
use crate::{Tensor, Var};

pub(super) const NO_EXPORT: &str = "a custom op is exported only if it has an `export` method";

/// An op, built in or your own. Run it with [`Var::apply`]. `docs/custom-ops.md` has an example.
pub trait Function {
    /// Its name in errors and in the ledger.
    fn name(&self) -> &'static str;

    /// Checks the inputs' shapes, and gives the output's.
    fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>>;

    /// Computes the output, and ends with [`Call::record`]. The closure that it passes there is the
    /// backward pass, and holds whatever state that needs.
    fn forward(self, call: Call) -> Result<Var>;

    /// The same function written with built-in ops, which is what an exported file then holds.
    fn export(&self, _inputs: &[Var]) -> Result<Var> {
        Err(invalid!("{NO_EXPORT}"))
    }

    /// The node that a built-in op is in the graph.
    #[doc(hidden)]
    fn node(&self) -> Option<graph::Op> {
        None
    }
}

impl Var {
    /// Runs `op` on `inputs`.
    pub fn apply(op: impl Function, inputs: &[Var]) -> Result<Var> {
        let (name, node) = (op.name(), op.node());
        let call = Call::checked(name, node.as_ref(), inputs, &|shapes| op.output_shape(shapes))?;
        let node = match node {
            Some(node) => node,
            None if call.tape().exports() => match exported(op.export(inputs), &call) {
                Ok(output) => return Ok(output),
                // It stops the export only if an output depends on it.
                Err(cause) => graph::Op::Opaque(cause.to_string().into()),
            },
            None => graph::Op::Opaque(NO_EXPORT.into()),
        };
        Ok(op.forward(call)?.described(name, node, inputs))
    }
}

fn exported(output: Result<Var>, call: &Call) -> Result<Var> {
    let output = output?;
    let (given, shape) = (output.shape(), call.shape());
    ensure!(given == shape, "its `export` gives shape {given:?}, and the op {shape:?}");
    Ok(output)
}

type ShapeRule<'a> = &'a dyn Fn(&[&[usize]]) -> Result<Vec<usize>>;

impl<'a> Call<'a> {
    fn checked(
        name: &'static str,
        node: Option<&graph::Op>,
        inputs: &'a [Var],
        output_shape: ShapeRule,
    ) -> Result<Self> {
        let first = inputs.first().ok_or_else(|| invalid!("{name}: an op needs an input"))?;
        let check = || {
            inputs.iter().try_for_each(|input| first.shares_tape_with(input))?;
            let shapes: smallvec::SmallVec<[_; 3]> = inputs.iter().map(Var::shape).collect();
            let shape = output_shape(&shapes)?;
            element_count(&shape).map(|_| shape)
        };
        let site = match node.filter(|node| node.has_weights()) {
            Some(_) => inputs[1].site().with_shape(&Var::blame_layer(&inputs[1], name, check())?),
            None => first.site().with_shape(&first.blame(name, check())?),
        };
        let label = node.map_or(name.into(), |node| Label { name, family: node.family() });
        Ok(Self { inputs, site, label })
    }
}

impl Backward<'_> {
    /// If the input at this place needs a gradient, runs and times `kernel`, which must write every
    /// element of it. Each input gets its gradient once.
    pub fn compute(
        &mut self,
        place: usize,
        cost: Cost,
        kernel: impl FnOnce(Simd, &mut [f32]),
    ) -> Result<()> {
        self.check_unserved(place)?;
        let Some(mut gradient) = self.alloc(place)? else { return Ok(()) };
        let cost = self.cost(Pass::Backward, cost);
        self.tape.launch(self.site, cost, |simd| kernel(simd, gradient.as_mut_slice()))?;
        self.add(place, gradient)
    }

    /// Gives the input at this place a gradient that is at hand, such as the output's own.
    pub fn pass_on(&mut self, place: usize, gradient: Tensor) -> Result<()> {
        self.check_unserved(place)?;
        let Some(site) = self.input_site(place) else { return Ok(()) };
        let (given, shape) = (gradient.shape(), &site.shape[..]);
        ensure!(
            gradient.len() == site.len(),
            "a gradient has shape {given:?}, and its input {shape:?}"
        );
        self.add(place, gradient.reshaped(shape))
    }

    /// Launches one kernel for the gradients that are wanted of an input and its filter, the first
    /// two places. Each has this `cost`.
    pub(super) fn backprops(
        &mut self,
        cost: Cost,
        kernel: impl FnOnce(Simd, [Option<&mut [f32]>; 2]),
    ) -> Result<()> {
        let mut gradients = [self.alloc(0)?, self.alloc(1)?];
        let mut launch = LaunchCost::default();
        for (gradient, pass) in gradients.iter().zip([Pass::BackpropInput, Pass::BackpropFilter]) {
            if gradient.is_some() {
                launch.members.extend(self.cost(pass, cost).members);
                launch.bytes += cost.bytes;
            }
        }
        if !launch.members.is_empty() {
            self.tape.launch(self.site, launch, |simd| {
                kernel(simd, gradients.each_mut().map(|it| it.as_mut().map(Tensor::as_mut_slice)))
            })?;
        }
        self.add_all(gradients)
    }

    /// Adds those `gradients` that are there, which are in the order of the inputs.
    pub(super) fn add_all(
        &mut self,
        gradients: impl IntoIterator<Item = Option<Tensor>>,
    ) -> Result<()> {
        let mut given = gradients.into_iter().enumerate();
        given.try_for_each(|(place, gradient)| gradient.map_or(Ok(()), |it| self.add(place, it)))
    }
}

/// The first three methods of a built-in [`Function`].
macro_rules! signature {
    ($self:ident, $name:expr, $node:expr, |$inputs:pat_param| $shape:expr) => {
        fn name(&$self) -> &'static str {
            $name
        }

        fn node(&$self) -> Option<$crate::graph::Op> {
            Some($node)
        }

        fn output_shape(&$self, $inputs: &[&[usize]]) -> $crate::Result<Vec<usize>> {
            $shape
        }
    };
}

pub(super) use signature;
