/// The learning rate over a run, as a share of the optimizer's own.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Schedule {
    /// The full rate throughout.
    Constant,
    /// A linear rise to the full rate, then half a cosine down to zero.
    WarmupCosine {
        /// The share of the run that the rise takes.
        warmup: f64,
    },
}

impl Schedule {
    /// The share of the rate at `step` of `steps`, counting from 0. It is taken at the middle of the
    /// step, so that neither the first nor the last is wasted.
    pub fn factor(&self, step: usize, steps: usize) -> f32 {
        self.at((step as f64 + 0.5) / steps as f64)
    }

    /// The share of the rate when `progress`, from 0 to 1, of the run is done.
    pub fn at(&self, progress: f64) -> f32 {
        match *self {
            Self::Constant => 1.0,
            Self::WarmupCosine { warmup } if progress < warmup => (progress / warmup) as f32,
            Self::WarmupCosine { warmup } => {
                let decayed = ((progress - warmup) / (1.0 - warmup)).min(1.0);
                (0.5 + 0.5 * (std::f64::consts::PI * decayed).cos()) as f32
            }
        }
    }
}
