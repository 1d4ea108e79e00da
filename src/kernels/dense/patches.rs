//! The source pixels under a block of a convolution's windows, laid out for the micro-kernel.
//!
//! A block is a run of *units*. A 1x1 convolution's unit is a pixel. Otherwise it is one position
//! of the row walk, numbered through the batch, with all its columns and phases.

use std::ops::Range;

use super::pairs::depths_of;
use super::words::{Word, fetch_words, pair_with_next};
use crate::geometry::Walk;
use crate::kernels::fusion::{Pixels, Source, Tile, padded_pitch};
use crate::kernels::parallel::by_image;
use crate::kernels::prefetch::{PrefetchRegion, Prefetcher};
use crate::kernels::simd::{LINE, Vector};

/// One axis of a padded band. A *cell* is a staged row or column: a copy of a real one, or zeros.
struct Cells {
    /// The offsets from a position's source that get a cell each, in order.
    offsets: Vec<isize>,
    /// Cells from one position to the next.
    step: usize,
    /// Whether positions share cells. Taps so far apart that most cells would lie idle do not.
    is_shared: bool,
}

impl Cells {
    fn new(walk: &Walk) -> Self {
        let taps = walk.phases.iter().flat_map(|phase| &phase.taps);
        let mut offsets: Vec<isize> = taps.map(|tap| tap.offset).collect();
        offsets.sort_unstable();
        offsets.dedup();
        let positions = walk.phases[0].count;
        if (positions - 1) * walk.source_step + walk.reach.len() <= positions * offsets.len() {
            Self { offsets: walk.reach.clone().collect(), step: walk.source_step, is_shared: true }
        } else {
            Self { step: offsets.len(), offsets, is_shared: false }
        }
    }

    fn count(&self, positions: usize) -> usize {
        (positions - 1) * self.step + self.offsets.len()
    }

    fn of_tap(&self, offset: isize) -> usize {
        self.offsets.partition_point(|&other| other < offset)
    }

    /// The source position in `cell` of a band that starts at position `first`.
    #[inline]
    fn source(&self, walk: &Walk, first: usize, cell: usize) -> Option<usize> {
        if self.is_shared {
            walk.source(first, self.offsets[0] + cell as isize)
        } else {
            walk.source(first + cell / self.step, self.offsets[cell % self.step])
        }
    }
}

/// A padded band of image rows.
struct PaddedBand {
    walks: [Walk; 2],
    cells: [Cells; 2],
    /// A row's runs of cells, each with the source column of its first, or none for padding.
    runs: Vec<(Range<usize>, Option<usize>)>,
    row_pitch: usize,
}

impl PaddedBand {
    fn units_per_image(&self) -> usize {
        self.walks[0].phases[0].count
    }

    /// The units by image: the image, its positions, and the offset at which they are staged.
    #[inline]
    fn images(&self, units: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        by_image(units, self.units_per_image()).scan(0, move |staged, (image, positions)| {
            let offset = *staged;
            *staged += self.cells[0].count(positions.len()) * self.row_pitch;
            Some((image, positions, offset))
        })
    }
}

/// The first unit and channel of a block, which are staged at offset 0.
#[derive(Clone, Copy)]
pub(super) struct BlockOrigin {
    pub unit: usize,
    pub channel: usize,
}

/// Room for the lists of [`Patches::list`].
#[derive(Default)]
pub(super) struct Windows {
    offsets: Vec<usize>,
    /// The first target pixel of each row of windows.
    rows: Vec<usize>,
}

/// The target pixels of a list of windows.
#[derive(Clone, Copy)]
pub(super) enum TargetPixels<'a> {
    From(usize),
    /// Rows of `width` pixels, `step` apart, from each of `firsts`.
    Rows {
        firsts: &'a [usize],
        width: usize,
        step: usize,
    },
}

impl TargetPixels<'_> {
    /// The pixels of as many of `windows`, from the first on, as are evenly spaced.
    #[inline(always)]
    pub fn run(self, windows: Range<usize>) -> Pixels {
        match self {
            Self::From(first) => (first + windows.start..first + windows.end).into(),
            Self::Rows { firsts, width, step } => {
                let (row, column) = (windows.start / width, windows.start % width);
                Pixels {
                    first: firsts[row] + column * step,
                    step,
                    count: windows.len().min(width - column),
                }
            }
        }
    }
}

pub(super) struct Patches {
    band: Option<PaddedBand>,
    channels: usize,
    pub word: Word,
    /// Words from one staged pixel to the next.
    pub pitch: usize,
    /// Whether the source is read where it lies.
    is_direct: bool,
    pub units: usize,
    /// The most target pixels in a unit.
    pub unit_pixels: usize,
    /// For each pair of a row phase and a column phase, the offset of each tap's each channel.
    pub depths: Vec<Vec<usize>>,
    /// For each of those, the length of the runs of neighbouring offsets that it consists of.
    pub runs: Vec<usize>,
}

impl Patches {
    /// The pixels of `source`, of which at most `width` channels are staged at a time.
    pub fn pixels(source: &Source, width: usize, may_be_direct: bool, word: Word) -> Self {
        let is_direct =
            may_be_direct && word != Word::TwoPixels && source.as_words(word.precision()).is_some();
        let width = word.across(width);
        Self {
            band: None,
            channels: source.channels(),
            word,
            pitch: if is_direct { word.across(source.channels()) } else { padded_pitch(width) },
            is_direct,
            units: source.pixels(),
            unit_pixels: 1,
            depths: vec![(0..width).collect()],
            runs: vec![width],
        }
    }

    /// For [`Word::TwoPixels`], a row has an even number of windows.
    pub fn windows(source: &Source, batch: usize, walks: [Walk; 2], word: Word) -> Self {
        let channels = word.across(source.channels());
        let pitch = if channels < LINE { channels } else { padded_pitch(channels) };
        let cells = [Cells::new(&walks[0]), Cells::new(&walks[1])];
        let width = cells[1].count(walks[1].phases[0].count);
        let mut runs: Vec<(Range<usize>, Option<usize>)> = Vec::new();
        for cell in 0..width {
            let column = cells[1].source(&walks[1], 0, cell);
            match runs.last_mut() {
                Some((run, first)) if first.map(|first| first + run.len()) == column => {
                    run.end += 1
                }
                _ => runs.push((cell..cell + 1, column)),
            }
        }
        let row_pitch = padded_pitch(width * pitch);
        let depth_runs = depths_of(&walks, channels).iter().map(|depth| depth.run).collect();
        let mut depths = Vec::new();
        for rows in &walks[0].phases {
            for columns in &walks[1].phases {
                let mut depth = Vec::with_capacity(rows.taps.len() * columns.taps.len() * channels);
                for row in &rows.taps {
                    for column in &columns.taps {
                        let start = cells[0].of_tap(row.offset) * row_pitch
                            + cells[1].of_tap(column.offset) * pitch;
                        depth.extend(start..start + channels);
                    }
                }
                depths.push(depth);
            }
        }
        let unit_pixels = walks[0].phases.len() * walks[1].targets;
        let band = PaddedBand { walks, cells, runs, row_pitch };
        let units = batch * band.units_per_image();
        Self {
            band: Some(band),
            channels: source.channels(),
            word,
            pitch,
            is_direct: false,
            units,
            unit_pixels,
            depths,
            runs: depth_runs,
        }
    }

    pub fn is_banded(&self) -> bool {
        self.band.is_some()
    }

    /// The floats that a block of `units` is staged into.
    pub fn staged_len(&self, units: usize) -> usize {
        match &self.band {
            _ if self.is_direct => 0,
            None => self.word.down(units) * self.pitch,
            Some(band) => {
                let images = units.div_ceil(band.units_per_image()) + 1;
                let cells = &band.cells[0];
                (units * cells.step + images * cells.offsets.len()) * band.row_pitch
            }
        }
    }

    /// The first target pixel of `unit`, which may be one past the last.
    #[inline]
    pub fn first_target(&self, unit: usize) -> usize {
        let Some(band) = &self.band else { return unit };
        let ([rows, columns], size) = (&band.walks, band.units_per_image());
        (unit / size * rows.targets + unit % size * rows.target_step) * columns.targets
    }

    #[inline]
    pub fn targets(&self, units: &Range<usize>) -> Range<usize> {
        self.first_target(units.start)..self.first_target(units.end)
    }

    /// Enqueues the source pixels that `units` read and the units before them did not.
    #[inline]
    pub fn enqueue(
        &self,
        source: &Source,
        units: Range<usize>,
        channels: Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        let pixels = self.band.as_ref().map_or(units.clone(), |band| {
            let ([rows, columns], targets) = (&band.walks, self.targets(&units));
            let new =
                rows.new_sources(&(targets.start / columns.targets..targets.end / columns.targets));
            new.start * columns.sources..new.end * columns.sources
        });
        source.enqueue(PrefetchRegion::new(pixels, channels, self.channels, 1), prefetcher);
    }

    /// The address to add the tables' offsets to, for the units from `unit` on. A 1x1 convolution's
    /// depth counts from the origin's channel.
    #[inline(always)]
    pub fn locate(
        &self,
        source: &Source,
        origin: BlockOrigin,
        unit: usize,
        staged: &[f32],
    ) -> *const f32 {
        match source.as_words(self.word.precision()).filter(|_| self.is_direct) {
            Some(data) => data[unit * self.pitch + self.word.across(origin.channel)..].as_ptr(),
            None => staged.as_ptr().wrapping_add(self.word.down(unit - origin.unit) * self.pitch),
        }
    }

    /// Where a 1x1 convolution stages `unit` from `channel` on, unless it reads it in place.
    #[inline(always)]
    pub fn place(
        &self,
        [unit, channel]: [usize; 2],
        (origin, staged): (BlockOrigin, &mut [f32]),
    ) -> Option<Tile> {
        let (row, column) = (unit - origin.unit, channel - origin.channel);
        let tile =
            Tile::new(staged, self.pitch).from(self.word.down(row), self.word.across(column));
        (!self.is_direct).then_some(tile)
    }

    /// Copies `units` of the block at `origin` to `staged`, unless they are read in place. A band
    /// is staged whole, with all its channels.
    ///
    /// # Safety
    /// `source` is the one that this was planned for, the units are its own, and `staged` is
    /// [`Self::staged_len`] long.
    #[inline(always)]
    pub unsafe fn stage<V: Vector>(
        &self,
        v: V,
        source: &Source,
        units: Range<usize>,
        channels: Range<usize>,
        (origin, staged): (BlockOrigin, &mut [f32]),
        prefetcher: &mut Prefetcher,
    ) {
        let Some(band) = &self.band else {
            if let Some(to) = self.place([units.start, channels.start], (origin, staged)) {
                // SAFETY: the caller's promise.
                unsafe { fetch_words(v, source, units, channels, (to, self.word), prefetcher) };
            }
            return;
        };
        let [rows, columns] = &band.walks;
        let word = if self.word == Word::TwoPixels { Word::Float } else { self.word };
        for (image, positions, offset) in band.images(units) {
            for cell in 0..band.cells[0].count(positions.len()) {
                let to = &mut staged[offset + cell * band.row_pitch..][..band.row_pitch];
                let row = band.cells[0].source(rows, positions.start, cell);
                for (run, column) in &band.runs {
                    let to = &mut to[run.start * self.pitch..run.end * self.pitch];
                    let (Some(row), Some(column)) = (row, column) else {
                        to.fill(0.0);
                        continue;
                    };
                    let first = (image * rows.sources + row) * columns.sources + column;
                    let (pixels, to) = (first..first + run.len(), Tile::new(to, self.pitch));
                    // SAFETY: the walks yield real pixels only, and `to` has a cell for each.
                    unsafe {
                        fetch_words(v, source, pixels, 0..self.channels, (to, word), prefetcher)
                    };
                }
                if const { V::MAY_HAVE_DOT } && self.word == Word::TwoPixels {
                    pair_with_next(v, to, band.cells[1].step * self.pitch);
                }
            }
        }
    }

    /// The offsets and the target pixels of the windows of `units`, in one pair of phases.
    #[inline(always)]
    pub fn list<'a>(
        &self,
        phase: usize,
        units: Range<usize>,
        windows: &'a mut Windows,
    ) -> (&'a [usize], TargetPixels<'a>) {
        let Windows { offsets, rows: firsts } = windows;
        let Some(band) = &self.band else {
            let count = self.word.down(units.len());
            offsets.extend((offsets.len()..count).map(|row| row * self.pitch));
            return (&offsets[..count], TargetPixels::From(units.start));
        };
        offsets.clear();
        firsts.clear();
        let [rows, columns] = &band.walks;
        let down = &rows.phases[phase / columns.phases.len()];
        let across = &columns.phases[phase % columns.phases.len()];
        let listed = self.word.down(across.count);
        let cell_step = band.cells[1].step * self.pitch * (across.count / listed.max(1));
        for (image, positions, offset) in band.images(units.clone()) {
            for position in positions.start..positions.end.min(down.count) {
                let offset =
                    offset + (position - positions.start) * band.cells[0].step * band.row_pitch;
                offsets.extend((0..listed).map(|column| offset + column * cell_step));
                let row = image * rows.targets + down.first + position * rows.target_step;
                firsts.push(row * columns.targets + across.first);
            }
        }
        let targets = match self.depths.len() {
            1 => TargetPixels::From(self.first_target(units.start)),
            _ => TargetPixels::Rows { firsts, width: across.count, step: columns.target_step },
        };
        (offsets, targets)
    }

    /// The units in a block of about `pixels` windows of one phase.
    pub fn block_units(&self, pixels: usize) -> usize {
        (pixels * self.depths.len()).div_ceil(self.unit_pixels)
    }
}
