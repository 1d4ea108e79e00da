use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::error::{Result, ensure, invalid};
use crate::kernels::memory::Pool;
use crate::{Tensor, lock};

/// What a [`Parameter`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A filter or a matrix. It is trained, with weight decay.
    Weight,
    /// A bias, or a batch norm's scale or shift. It is trained, by default without weight decay.
    Bias,
    /// A running statistic. It is saved, and has no gradient.
    Statistic,
    /// The count of batches behind running statistics. It is saved as an integer.
    Counter,
}

/// How [`Runtime::initialize`](crate::Runtime::initialize) fills a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    /// One value everywhere.
    Constant(f32),
    /// Uniform between minus and plus the bound.
    Uniform(f32),
}

impl Init {
    /// PyTorch's default for a layer whose outputs each have `fan_in` inputs.
    pub fn for_fan_in(fan_in: usize) -> Self {
        Self::Uniform((fan_in.max(1) as f32).sqrt().recip())
    }
}

/// How a parameter's axes differ between memory and files, which follow PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileLayout {
    Same,
    /// `[in, out]` is stored as `[out, in]`.
    Matrix,
    /// `[rows, columns, in, out]` is stored as `[out, in, rows, columns]`.
    Dense,
    /// `[rows, columns, C, M]` is stored as `[C * M, 1, rows, columns]`.
    Depthwise,
}

/// A tensor that belongs to a model. A clone is the same parameter, so layers can share one.
///
/// It holds no values until it is initialised or loaded.
#[derive(Clone)]
pub struct Parameter(Arc<Inner>);

struct Inner {
    shape: Vec<usize>,
    role: Role,
    init: Init,
    layout: FileLayout,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    value: Option<Tensor>,
    version: u64,
    name: Arc<str>,
    layer: Arc<str>,
    frozen: bool,
    derived: Option<Derived>,
}

/// Something derived from a parameter and others, after the versions that it is good for.
type Derived = (Vec<(Weak<Inner>, u64)>, Arc<dyn Any + Send + Sync>);

/// A parameter as it was at one moment.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub parameter: Parameter,
    pub value: Option<Tensor>,
    pub layer: Arc<str>,
    pub frozen: bool,
    version: u64,
}

impl Parameter {
    /// A parameter of the given shape.
    pub fn new(shape: &[usize], role: Role, init: Init) -> Self {
        Self::with_layout(shape, role, init, FileLayout::Same)
    }

    pub(crate) fn with_layout(shape: &[usize], role: Role, init: Init, layout: FileLayout) -> Self {
        Self(Arc::new(Inner { shape: shape.to_vec(), role, init, layout, state: Mutex::default() }))
    }

    /// Its shape in memory. A filter is `[rows, columns, in, out]`.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// What it is for.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// Whether it is a weight or a bias, frozen or not.
    pub fn is_learned(&self) -> bool {
        matches!(self.role(), Role::Weight | Role::Bias)
    }

    /// Its path in the model that last initialised or loaded it, such as `blocks.2.conv_dw.weight`.
    pub fn name(&self) -> Arc<str> {
        self.state().name.clone()
    }

    /// Its current values.
    pub fn value(&self) -> Result<Tensor> {
        let state = self.state();
        state.value.clone().ok_or_else(|| uninitialized(&state.name))
    }

    /// Replaces its values.
    pub fn set(&self, value: impl Into<Tensor>) -> Result<()> {
        let value = value.into();
        let (given, shape) = (value.shape(), self.shape());
        ensure!(
            given == shape,
            "parameter {} has shape {shape:?}, and was given {given:?}",
            self.name()
        );
        let mut state = self.state();
        (state.value, state.version) = (Some(value), state.version + 1);
        Ok(())
    }

    /// Whether training leaves it alone.
    pub fn is_frozen(&self) -> bool {
        self.state().frozen
    }

    /// Sets whether training leaves it alone.
    pub fn set_frozen(&self, frozen: bool) {
        self.state().frozen = frozen;
    }

    /// The number of its elements. It saturates, because a shape is checked only when it gets values.
    pub(crate) fn len(&self) -> usize {
        self.shape().iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    pub(crate) fn layout(&self) -> FileLayout {
        self.0.layout
    }

    /// Tells live parameters apart.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(crate) fn set_name(&self, name: &str) {
        let mut state = self.state();
        state.layer = name.rsplit_once('.').map_or("", |(layer, _)| layer).into();
        state.name = name.into();
    }

    pub(crate) fn initialize(&self, pool: &Pool, seed: u64) -> Result<()> {
        let mut value =
            Tensor::from_pool(pool, self.shape()).map_err(|e| e.within(&self.name()))?;
        match self.0.init {
            Init::Constant(constant) => value.as_mut_slice().fill(constant),
            Init::Uniform(bound) => {
                let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
                value.as_mut_slice().fill_with(|| bound * (2.0 * rng.random::<f32>() - 1.0));
            }
        }
        self.set(value)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let State { value, version, layer, frozen, .. } = &*self.state();
        let (value, layer) = (value.clone(), layer.clone());
        Snapshot { parameter: self.clone(), value, layer, frozen: *frozen, version: *version }
    }
}

impl State {
    /// The values, for changing in place.
    pub fn values_mut(&mut self) -> Result<&mut [f32]> {
        (self.version, self.derived) = (self.version + 1, None);
        Ok(self.value.as_mut().ok_or_else(|| uninitialized(&self.name))?.as_mut_slice())
    }
}

impl Snapshot {
    pub fn tensor(&self) -> Result<Tensor> {
        self.value.clone().ok_or_else(|| uninitialized(&self.parameter.name()))
    }

    /// What `derive` makes of `sources`, kept with the first of them until one changes or the kept
    /// value no longer `fits`.
    pub fn derived<T: Any + Send + Sync>(
        sources: &[&Snapshot],
        fits: impl FnOnce(&T) -> bool,
        derive: impl FnOnce() -> T,
    ) -> Arc<T> {
        let keeper = &sources[0].parameter;
        let is_current = |kept: &[(Weak<Inner>, u64)]| {
            let now = sources.iter().map(|source| (source.parameter.id(), source.version));
            kept.iter().map(|(inner, version)| (inner.as_ptr().addr(), *version)).eq(now)
        };
        let kept = keeper
            .state()
            .derived
            .as_ref()
            .filter(|kept| is_current(&kept.0))
            .map(|kept| kept.1.clone());
        if let Some(kept) = kept.and_then(|kept| kept.downcast().ok()).filter(|kept| fits(kept)) {
            return kept;
        }
        let value = Arc::new(derive());
        // A weak reference keeps a dropped parameter's address from being taken for a new one's.
        let versions =
            sources.iter().map(|source| (Arc::downgrade(&source.parameter.0), source.version));
        keeper.state().derived = Some((versions.collect(), value.clone()));
        value
    }
}

fn uninitialized(name: &str) -> crate::Error {
    invalid!("a parameter has no values yet: call `runtime.initialize(&model)` or load weights")
        .within(name)
}

impl std::fmt::Debug for Parameter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Parameter({:?}, {:?})", self.name(), self.shape())
    }
}

/// A parameter equals its clones, and no other.
impl PartialEq for Parameter {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}
