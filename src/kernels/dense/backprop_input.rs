//! The input gradient: the output gradient's windows times the transposed filter, phase by phase.

use super::gather::{Weights, gather};
use super::panels::Panels;
use super::patches::Patches;
use crate::geometry::{Geometry, Walk};
use crate::kernels::convolution::InputGrad;
use crate::kernels::fusion::{Source, Sums};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Disjoint, Split};
use crate::kernels::simd::{Simd, vectorized};
use crate::kernels::transpose::transpose_into;

pub fn backprop_input(
    simd: Simd,
    geometry: &Geometry,
    output_grad: &Source,
    InputGrad { filter, sink }: InputGrad,
) -> Sums {
    let walks = geometry.backward_walks();
    let panels = &Panels::new(simd, geometry.in_channels);
    let packed = &pack_transposed(simd, geometry, &walks, filter, panels);
    let patches = if geometry.is_pointwise() {
        Patches::pixels(output_grad, geometry.out_channels, true)
    } else {
        Patches::windows(output_grad, geometry.batch, walks)
    };
    gather(simd, &patches, output_grad, Weights { panels, packed, bias: None }, sink)
}

/// For each pair of phases, a matrix of its taps and output channels by input channels, in panels.
pub(super) fn pack_transposed(
    simd: Simd,
    geometry: &Geometry,
    [rows, columns]: &[Walk; 2],
    filter: &[f32],
    panels: &Panels,
) -> Buffer {
    let (inputs, outputs) = (geometry.in_channels, geometry.out_channels);
    // For each tap: its index in the filter, its phase's start and depth, and its row in the phase.
    let mut places = Vec::new();
    for down in &rows.phases {
        for across in &columns.phases {
            let (first, count) = (places.len(), down.taps.len() * across.taps.len());
            for row in &down.taps {
                for column in &across.taps {
                    let tap = row.index * geometry.columns.window + column.index;
                    let start = first * outputs * panels.padded();
                    places.push((tap, start, count * outputs, (places.len() - first) * outputs));
                }
            }
        }
    }
    let mut packed = Buffer::scratch(places.len() * outputs * panels.padded());
    let to = Disjoint::new(&mut packed);
    let tasks = parallel::task_count(0, 2 * filter.len());
    let split = Split::new(places.len() * panels.columns.len(), tasks);
    parallel::for_each(split.parts, &|task| {
        vectorized!(simd, |v| for piece in split.range(task) {
            let (tap, start, depth, row) = places[piece % places.len()];
            let channels = &panels.columns[piece / places.len()];
            let panel = panels.packed(to.at(start), depth, channels);
            let from = filter[(tap * inputs + channels.start) * outputs..].as_ptr();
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
    packed
}
