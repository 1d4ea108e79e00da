use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{LaunchCost, Ledger, Mode, OpenLaunch, Site, Tape};
use crate::error::Result;
use crate::kernels::memory::Pool;
use crate::kernels::rehearsal::Stopwatch;
use crate::kernels::{Precision, Simd};
use crate::lock;

/// Owns the seed, the reusable buffers and the ledger, and hands out tapes.
///
/// Kernels run on the current rayon pool: the caller's inside `ThreadPool::install`, and otherwise
/// the global one.
pub struct Runtime {
    seed: u64,
    step: AtomicU64,
    seed_uses: Mutex<HashMap<u64, u64>>,
    pub(super) engine: Engine,
}

/// What a runtime shares with its tapes and their gradients.
#[derive(Clone)]
pub(crate) struct Engine {
    simd: Result<Simd>,
    pub precision: Precision,
    pub fuses: bool,
    /// Whether kernels run. A shape-only runtime only keeps the books.
    pub computes: bool,
    pub activations: Pool,
    /// Parameter gradients outlive the backward pass, and would fragment the other pool.
    pub gradients: Pool,
    ledger: Arc<Mutex<Ledger>>,
}

impl Runtime {
    /// A runtime whose initial weights and dropout masks follow from `seed`.
    pub fn new(seed: u64) -> Self {
        let engine = Engine {
            simd: Simd::detect(),
            precision: Precision::F32,
            fuses: true,
            computes: true,
            activations: Pool::new(if usize::BITS > 32 { 1 << 31 } else { 1 << 26 }),
            gradients: Pool::new(64 << 20),
            ledger: Arc::default(),
        };
        Self { seed, step: AtomicU64::new(0), seed_uses: Mutex::default(), engine }
    }

    /// A runtime that traces without computing. Its tapes check every shape, fill the ledger and
    /// count memory as real ones would. Models need no values, and inputs can be
    /// [placeholders](Tape::placeholder).
    pub fn shapes_only() -> Self {
        let mut runtime = Self::new(0);
        let Engine { computes, activations, gradients, .. } = &mut runtime.engine;
        (*computes, *activations, *gradients) =
            (false, activations.simulation(), gradients.simulation());
        runtime
    }

    /// Sets the vector path, in place of [`Simd::detect`].
    pub fn simd(mut self, simd: Simd) -> Self {
        self.engine.simd = Ok(simd);
        self
    }

    /// Sets the format of the images between layers and of their gradients, in place of `f32`.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.engine.precision = precision;
        self
    }

    /// Runs each op and pass as a launch of its own. It is slower, and shows what each costs alone.
    pub fn unfused(mut self) -> Self {
        self.engine.fuses = false;
        self
    }

    /// A tape that records, with batch statistics and dropout.
    pub fn train(&self) -> Tape {
        self.tape(Mode::Train)
    }

    /// A tape that records nothing, with running statistics and no dropout.
    pub fn infer(&self) -> Tape {
        self.tape(Mode::Infer)
    }

    /// A tape in any mode. Each training tape takes the next step number.
    pub fn tape(&self, mode: Mode) -> Tape {
        let step = self.step.fetch_add(u64::from(mode == Mode::Train), Relaxed);
        Tape::new(self.engine.clone(), mode, mix_seed(self.seed, step))
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Sets the number of the next training tape, which seeds its dropout. A resumed run needs it.
    pub fn set_step(&self, step: u64) {
        self.step.store(step, Relaxed);
    }

    /// The launches since the last call.
    pub fn take_ledger(&self) -> Ledger {
        std::mem::take(&mut lock(&self.engine.ledger))
    }

    /// The memory that this runtime keeps for activations and gradients, which is their peak so far.
    pub fn peak_bytes(&self) -> usize {
        self.engine.activations.footprint() + self.engine.gradients.footprint()
    }

    /// What that memory takes of the [budget](crate::budget).
    pub(crate) fn budgeted_bytes(&self) -> u64 {
        (self.engine.activations.cost() + self.engine.gradients.cost()) as u64
    }

    /// The seed of a parameter's first values. It follows from the name, and from how many of that
    /// name came before, so that two modules of one shape start apart.
    pub(crate) fn seed_for(&self, name: &str) -> u64 {
        let seed = name.bytes().fold(self.seed, |seed, byte| mix_seed(seed, byte.into()));
        let mut uses = lock(&self.seed_uses);
        let earlier = *uses.entry(seed).and_modify(|count| *count += 1).or_insert(0);
        if earlier == 0 { seed } else { mix_seed(!seed, earlier) }
    }

    /// A shape-only runtime with this one's precision, that fuses if this one does.
    pub(crate) fn shape_only_twin(&self) -> Self {
        let twin = Self::shapes_only().precision(self.engine.precision);
        if self.engine.fuses { twin } else { twin.unfused() }
    }

    pub(crate) fn stored_precision(&self) -> Precision {
        self.engine.precision
    }

    pub(crate) fn computes(&self) -> bool {
        self.engine.computes
    }
}

impl Engine {
    /// Runs and times `kernel`, and enters it in the ledger. A shape-only engine skips the kernel,
    /// so every access to a tensor's elements belongs inside one.
    pub fn launch<R: Default>(
        &self,
        site: &Site,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd) -> R,
    ) -> Result<R> {
        self.open_launch(site, cost, kernel).map(|(result, _)| result)
    }

    /// As [`Self::launch`], for a kernel whose members are not all known yet.
    pub fn open_launch<R: Default>(
        &self,
        site: &Site,
        cost: LaunchCost,
        kernel: impl FnOnce(Simd) -> R,
    ) -> Result<(R, OpenLaunch)> {
        let (simd, start) = (self.simd.clone()?, Stopwatch::start());
        let (result, seconds) =
            if self.computes { (kernel(simd), start.seconds()) } else { (R::default(), 0.0) };
        Ok((result, OpenLaunch { cost, site: site.clone(), seconds, ledger: self.ledger.clone() }))
    }
}

/// A seed for item `index` of the stream with `seed`, by SplitMix64's output function.
pub(crate) fn mix_seed(seed: u64, index: u64) -> u64 {
    let scramble = |bits: u64| {
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    };
    scramble(scramble(seed).wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}
