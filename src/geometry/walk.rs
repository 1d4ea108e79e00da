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
}

impl Walk {
    pub fn forward(axis: &Axis) -> Self {
        let offset = |index| (index * axis.dilation) as isize - axis.pad_before as isize;
        let taps = (0..axis.window).map(|index| Tap { index, offset: offset(index) }).collect();
        Self {
            phases: vec![Phase { first: 0, count: axis.output, taps }],
            sources: axis.input,
            source_step: axis.stride,
            targets: axis.output,
            target_step: 1,
        }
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
        Self {
            phases,
            sources: axis.output,
            source_step: 1,
            targets: axis.input,
            target_step: axis.stride,
        }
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

    /// How many source rows the target rows before `target` reach into, with both numbered through
    /// the batch.
    #[inline]
    pub fn sources_before(&self, target: usize) -> usize {
        let within =
            (target % self.targets).checked_sub(1).and_then(|last| self.reads(last).last());
        target / self.targets * self.sources + within.map_or(0, |(_, source)| source + 1)
    }

    /// From the lowest offset of any phase to just past the highest.
    pub fn reach(&self) -> Range<isize> {
        let offsets = || self.phases.iter().flat_map(|phase| &phase.taps).map(|tap| tap.offset);
        offsets().min().unwrap_or(0)..offsets().max().unwrap_or(0) + 1
    }
}
