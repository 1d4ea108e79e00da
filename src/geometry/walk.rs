//! A pass along one axis, as a gather.
//!
//! Forward, each output gathers from the input. Backward, the inputs fall into one phase for each
//! remainder modulo the stride, and each phase gathers from the output gradient with its own taps.
//! One kernel therefore serves both directions, and nothing scatters.

use std::ops::Range;

use super::Axis;

/// One filter tap of a phase.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tap {
    /// Its place in the window.
    pub index: usize,
    /// Position `q` of the phase reads source position `q * source_step + offset`.
    pub offset: isize,
}

/// The target positions `first + q * target_step`, for `q` below `count`.
#[derive(Debug)]
pub(crate) struct Phase {
    pub first: usize,
    pub count: usize,
    /// In order of rising offset.
    pub taps: Vec<Tap>,
}

#[derive(Debug)]
pub(crate) struct Walk {
    pub phases: Vec<Phase>,
    pub sources: usize,
    pub source_step: usize,
    pub targets: usize,
    pub target_step: usize,
    /// From the lowest offset of any phase to just past the highest.
    pub reach: Range<isize>,
}

impl Walk {
    /// Each pair is a count of positions and a step.
    pub fn new(
        phases: Vec<Phase>,
        [sources, source_step]: [usize; 2],
        [targets, target_step]: [usize; 2],
    ) -> Self {
        let offsets = || phases.iter().flat_map(|phase| &phase.taps).map(|tap| tap.offset);
        let reach = offsets().min().unwrap_or(0)..offsets().max().unwrap_or(0) + 1;
        Self { phases, sources, source_step, targets, target_step, reach }
    }

    pub fn forward(axis: &Axis) -> Self {
        let offset = |index| (index * axis.dilation) as isize - axis.pad_before as isize;
        let taps = (0..axis.window).map(|index| Tap { index, offset: offset(index) }).collect();
        Self::new(
            vec![Phase { first: 0, count: axis.output, taps }],
            [axis.input, axis.stride],
            [axis.output, 1],
        )
    }

    pub fn backward(axis: &Axis) -> Self {
        let mut phases: Vec<Phase> = (0..axis.stride.min(axis.input))
            .map(|first| Phase {
                first,
                count: (axis.input - first).div_ceil(axis.stride),
                taps: Vec::new(),
            })
            .collect();
        let stride = axis.stride as isize;
        for index in (0..axis.window).rev() {
            let reach = (index * axis.dilation) as isize - axis.pad_before as isize;
            if let Some(phase) = phases.get_mut(reach.rem_euclid(stride) as usize) {
                phase.taps.push(Tap { index, offset: -reach.div_euclid(stride) });
            }
        }
        Self::new(phases, [axis.output, 1], [axis.input, axis.stride])
    }

    /// The source position that position `q` of a phase reads at `offset`, unless it is padding.
    #[inline]
    pub fn source(&self, q: usize, offset: isize) -> Option<usize> {
        (q * self.source_step).checked_add_signed(offset).filter(|&at| at < self.sources)
    }

    /// The taps of target position `target` that fall on real sources, as (tap index, source).
    #[inline]
    pub fn reads(&self, target: usize) -> impl Iterator<Item = (usize, usize)> {
        let q = target / self.target_step;
        let taps = self.phases[target % self.target_step].taps.iter();
        taps.filter_map(move |tap| Some((tap.index, self.source(q, tap.offset)?)))
    }

    /// The source rows that the rows `targets` read and the rows before them do not. Both are
    /// numbered through the batch.
    #[inline]
    pub fn new_sources(&self, targets: &Range<usize>) -> Range<usize> {
        let read_before = |target: usize| {
            let positions = (target % self.targets).div_ceil(self.target_step);
            let within = if positions == 0 { 0 } else { self.sources_of(&(0..positions)).end };
            target / self.targets * self.sources + within
        };
        read_before(targets.start)..read_before(targets.end)
    }

    /// The real sources that `positions` of any phase can read.
    #[inline]
    pub fn sources_of(&self, positions: &Range<usize>) -> Range<usize> {
        let edge = |q: usize, offset| {
            (q * self.source_step).saturating_add_signed(offset).min(self.sources)
        };
        edge(positions.start, self.reach.start)..edge(positions.end - 1, self.reach.end)
    }

    /// The targets of `positions` of all phases.
    #[inline]
    pub fn targets_of(&self, positions: &Range<usize>) -> Range<usize> {
        positions.start * self.target_step..self.targets.min(positions.end * self.target_step)
    }
}
