//! The input gradient: the output gradient's windows times the transposed filter, phase by phase.

use std::borrow::Cow;

use super::dots;
use super::indirect_gemm::{Weights, indirect_gemm};
use super::pairs::depths_of;
use super::panels::Panels;
use super::patches::Patches;
use super::words::Word;
use crate::geometry::{Geometry, Phase, Tap, Walk};
use crate::kernels::convolution::InputGrad;
use crate::kernels::elementwise::transfer;
use crate::kernels::fusion::{Sink, Source, Sums};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Disjoint, Split};
use crate::kernels::simd::{Simd, vectorized};
use crate::kernels::transpose::transpose_into;
use crate::kernels::{Precision, ValuesMut};

pub(super) fn backward_path(simd: Simd, geometry: &Geometry) -> Simd {
    super::path_for(simd, geometry.out_channels, dots::suits_backward(simd, geometry))
}

/// # Safety
/// The operands fit `geometry`, as `convolution::backward` checks.
pub unsafe fn backprop_input(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    InputGrad { filter, sink }: InputGrad,
) -> Sums {
    let simd = backward_path(simd, geometry);
    let word = Word::of_channels(simd.operands());
    let (mut walks, mut shape, mut filter) =
        (geometry.backward_walks(), geometry.filter_shape(), Cow::from(filter));
    let sink = match mergeable_pixels(simd, geometry) {
        None => sink,
        Some(count) => sink
            .merging_pixels(count)
            .inspect(|_| {
                (walks[1], filter) = merge_columns(&walks[1], (&filter, shape), count);
                shape = [shape[0], walks[1].phases[0].taps.len(), count * shape[2], shape[3]];
            })
            .unwrap_or_else(|sink| sink),
    };
    let panels = &Panels::new(simd, word.across(geometry.taps() * geometry.out_channels), shape[2]);
    let transposed = Transposed::new(simd, geometry, (&filter, shape), &walks, panels);
    let patches = if geometry.is_pointwise() {
        Patches::pixels(output_grad, geometry.out_channels, true, word)
    } else {
        Patches::windows(output_grad, geometry.batch, walks, word)
    };
    // SAFETY: the caller's promise, and the patches were planned for this source.
    unsafe { indirect_gemm(simd, &patches, output_grad, transposed.weights(panels), sink) }
}

/// The filter as the input gradient reads it.
pub(super) enum Transposed<'a> {
    /// In panels, with the total depth of all phases.
    Packed(Buffer, usize),
    /// The filter itself, with the length of its rows.
    InPlace(&'a [f32], usize),
}

impl<'a> Transposed<'a> {
    pub fn new(
        simd: Simd,
        geometry: &Geometry,
        filter: (&'a [f32], [usize; 4]),
        walks: &[Walk; 2],
        panels: &Panels,
    ) -> Self {
        if dots::suits_backward(simd, geometry) {
            return Self::InPlace(filter.0, geometry.out_channels);
        }
        // Two outputs that share a word are transposed as one.
        let ((values, [rows, columns, inputs, outputs]), operands) = (filter, simd.operands());
        let rounded = (operands == Precision::Bf16).then(|| rounded(simd, values, outputs));
        let values = rounded.as_ref().map_or(values, |words| &words[..values.len() / 2]);
        let outputs = operands.words(outputs);
        let (filter, depths) =
            ((values, [rows, columns, inputs, outputs]), depths_of(walks, outputs));
        let packed =
            panels.pack(simd, &depths, |to| transpose_panels(simd, filter, (walks, panels), to));
        Self::Packed(packed, depths.iter().map(|depth| depth.len).sum())
    }

    pub fn weights(&'a self, panels: &'a Panels) -> Weights<'a> {
        match self {
            Self::Packed(packed, depth) => Weights::new(panels, (packed, *depth), None),
            Self::InPlace(filter, run) => Weights::new(panels, (filter, *run), Some(*run)),
        }
    }
}

/// `filter` as bf16.
fn rounded(simd: Simd, filter: &[f32], outputs: usize) -> Buffer {
    let mut words = Buffer::scratch(filter.len() / 2);
    let to = ValuesMut { words: &mut words[..filter.len() / 2], precision: Precision::Bf16 };
    transfer(simd, Source::plain(filter, outputs).into(), Sink::storing(to, outputs));
    words
}

/// How many neighbouring pixels of an input with few channels, such as an image, can share a vector.
fn mergeable_pixels(simd: Simd, geometry: &Geometry) -> Option<usize> {
    let (columns, most) = (geometry.columns, simd.register_file().0 / geometry.in_channels);
    let fits = |count: &usize| {
        count.is_multiple_of(columns.stride) && columns.input.is_multiple_of(*count)
    };
    (2..=most).rev().find(fits).filter(|_| columns.window > 1 && columns.dilation == 1)
}

/// The walk and the filter for which `count` neighbouring pixels are the channels of one. Its taps
/// are all that any of the pixels reads, with zero weights for the others.
fn merge_columns(
    walk: &Walk,
    (filter, shape): (&[f32], [usize; 4]),
    count: usize,
) -> (Walk, Cow<'static, [f32]>) {
    let ([rows, columns, inputs, outputs], reach) = (shape, &walk.reach);
    let (source_step, matrix) = (count / walk.target_step, inputs * outputs);
    let width = reach.len() + source_step - 1;
    let mut merged = vec![0.0; rows * width * count * matrix];
    for row in 0..rows {
        for pixel in 0..count {
            for tap in &walk.phases[pixel % walk.target_step].taps {
                let column = pixel / walk.target_step + (tap.offset - reach.start) as usize;
                merged[((row * width + column) * count + pixel) * matrix..][..matrix]
                    .copy_from_slice(&filter[(row * columns + tap.index) * matrix..][..matrix]);
            }
        }
    }
    let taps =
        (0..width).map(|index| Tap { index, offset: reach.start + index as isize }).collect();
    let (sources, targets) = (walk.sources, walk.targets / count);
    let phases = vec![Phase { first: 0, count: targets, taps }];
    (Walk::new(phases, [sources, source_step], [targets, 1]), merged.into())
}

/// For each pair of phases, a matrix of its taps and output channels by input channels, in panels.
fn transpose_panels(
    simd: Simd,
    (filter, [_, width, inputs, outputs]): (&[f32], [usize; 4]),
    ([rows, columns], panels): (&[Walk; 2], &Panels),
    packed: &mut [f32],
) {
    // For each tap: its index in the filter, its phase's start and depth, and its row in the phase.
    let mut places = Vec::new();
    for down in &rows.phases {
        for across in &columns.phases {
            let (first, count) = (places.len(), down.taps.len() * across.taps.len());
            for row in &down.taps {
                for column in &across.taps {
                    let tap = row.index * width + column.index;
                    let start = first * outputs * panels.padded();
                    places.push((tap, start, count * outputs, (places.len() - first) * outputs));
                }
            }
        }
    }
    assert_eq!(packed.len(), places.len() * outputs * panels.padded());
    let to = Disjoint::new(packed);
    let tasks = parallel::task_count(0, 8 * filter.len());
    let split = Split::new(places.len() * panels.columns.len(), tasks);
    parallel::for_each(split.parts, &|task| {
        vectorized!(simd, |v| for piece in split.range(task) {
            let (tap, start, depth, row) = places[piece % places.len()];
            let channels = &panels.columns[piece / places.len()];
            let panel = panels.packed(to.at(start), depth, channels);
            let from = &filter[(tap * inputs + channels.start) * outputs..];
            let from = from[..channels.len() * outputs].as_ptr();
            // SAFETY: these rows of the panel are this task's, and the filter has this tap.
            unsafe {
                let to = panel.start.cast_mut().add(row * panel.pitch);
                if channels.len() < panel.pitch {
                    to.write_bytes(0, outputs * panel.pitch);
                }
                transpose_into(v, (from, outputs), [channels.len(), outputs], (to, panel.pitch));
            }
        })
    });
}
