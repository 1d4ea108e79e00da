//! The filter, and its gradient's sums, as vectors of channels and then taps. A filter row's taps are
//! in the order of the column walk, so each run of them lies together.

use crate::geometry::{Geometry, Walk};
use crate::kernels::fusion::PerChannel;
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::pieces;
use crate::kernels::simd::{LINE, Simd, Vector, vectorized};

pub(super) fn packed_len(geometry: &Geometry) -> usize {
    geometry.taps() * geometry.out_channels.next_multiple_of(LINE)
}

/// Where the first tap of `channel` is, for vectors of `lanes`. The others follow a vector apart.
pub(super) fn packed_index(geometry: &Geometry, lanes: usize, channel: usize) -> usize {
    channel / lanes * lanes * geometry.taps() + channel % lanes
}

/// The filter's index of each packed tap, with its place. Taps that no position uses are left out.
fn places(geometry: &Geometry, columns: &Walk) -> Vec<(usize, usize)> {
    let (taps, width) =
        (columns.phases.iter().flat_map(|phase| &phase.taps), geometry.columns.window);
    let row = |row: usize| {
        taps.clone().zip(row * width..).map(move |(tap, place)| (row * width + tap.index, place))
    };
    (0..geometry.rows.window).flat_map(row).collect()
}

pub(super) fn pack(
    simd: Simd,
    geometry: &Geometry,
    columns: &Walk,
    filter: &[f32],
    scale: Option<&PerChannel>,
) -> Buffer {
    let (taps, channels, places) =
        (geometry.taps(), geometry.out_channels, places(geometry, columns));
    let mut packed = Buffer::scratch(packed_len(geometry));
    vectorized!(simd, |v| for vector in pieces(0..channels, v.width()) {
        let scale = match scale {
            Some(scale) => v.read(&scale[vector.clone()], v.zero()),
            None => v.splat(1.0),
        };
        for &(tap, place) in &places {
            let weights = v.read(&filter[tap * channels..][vector.clone()], v.zero());
            v.write(
                weights * scale,
                &mut packed[vector.start * taps + place * v.width()..][..v.width()],
            );
        }
    });
    packed
}

pub(super) fn unpack(
    simd: Simd,
    geometry: &Geometry,
    columns: &Walk,
    packed: &[f32],
    filter: &mut [f32],
) {
    let (taps, channels, places) =
        (geometry.taps(), geometry.out_channels, places(geometry, columns));
    if places.len() < taps {
        filter.fill(0.0);
    }
    vectorized!(simd, |v| for vector in pieces(0..channels, v.width()) {
        for &(tap, place) in &places {
            let sums =
                v.read(&packed[vector.start * taps + place * v.width()..][..v.width()], v.zero());
            v.write(sums, &mut filter[tap * channels..][vector.clone()]);
        }
    });
}
