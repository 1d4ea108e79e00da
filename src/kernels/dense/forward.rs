use super::dots;
use super::indirect_gemm::{Weights, indirect_gemm};
use super::pairs::{Depth, depths_of};
use super::panels::Panels;
use super::patches::Patches;
use super::words::Word;
use crate::geometry::Geometry;
use crate::kernels::Precision;
use crate::kernels::convolution::PackedFilter;
use crate::kernels::flat::Axes;
use crate::kernels::fusion::{PerChannel, Sink, Source, Sums};
use crate::kernels::memory::Buffer;
use crate::kernels::parallel::{self, Disjoint, Split, pieces};
use crate::kernels::simd::{Simd, Vector, vectorized};

pub fn forward_path(simd: Simd, geometry: &Geometry) -> Simd {
    super::path_for(simd, geometry.in_channels, dots::suits_forward(simd, geometry.filter_shape()))
}

/// The filter, a matrix of taps and input channels by output channels, in panels or transposed.
pub fn pack(simd: Simd, geometry: &Geometry, filter: &[f32], scale: Option<&PerChannel>) -> Buffer {
    let (depth, width) = (geometry.taps() * geometry.in_channels, geometry.out_channels);
    if dots::suits_forward(simd, geometry.filter_shape()) {
        let mut packed = Buffer::scratch(filter.len());
        for (output, row) in packed.chunks_exact_mut(depth).take(width).enumerate() {
            let (scale, column) = (scale.map_or(1.0, |scale| scale[output]), &filter[output..]);
            row.iter_mut()
                .zip(column.iter().step_by(width))
                .for_each(|(to, from)| *to = from * scale);
        }
        return packed;
    }
    let panels = Panels::new(simd, simd.operands().words(depth), width);
    let depths = depths_of(&geometry.forward_walks(), simd.operands().words(geometry.in_channels));
    panels.pack(simd, &depths, |to| copy_panels(simd, (filter, scale), &panels, to))
}

fn copy_panels(
    simd: Simd,
    (filter, scale): (&[f32], Option<&PerChannel>),
    panels: &Panels,
    packed: &mut [f32],
) {
    let (width, operands) = (panels.count(), simd.operands());
    let depth = operands.words(filter.len() / width);
    assert_eq!(packed.len(), depth * panels.padded());
    assert!(scale.is_none_or(|scale| scale.len() == width));
    let to = Disjoint::new(packed);
    let split = Split::new(depth, parallel::task_count(0, 4 * filter.len()));
    parallel::for_each(split.parts, &|task| {
        vectorized!(simd, |v| for rows in pieces(split.range(task), 4) {
            for columns in &panels.columns {
                let panel = panels.packed(to.at(0), depth, columns);
                for vector in pieces(columns.clone(), v.width()) {
                    let lanes = v.lanes(vector.len());
                    // SAFETY: the rows are this task's, the lanes are in the filter and the scale,
                    // and a panel's rows are whole vectors.
                    unsafe {
                        let scale = match scale {
                            Some(scale) => scale.load(v, vector.start),
                            None => v.splat(1.0),
                        };
                        for row in rows.clone() {
                            let from = filter.as_ptr().add(row * operands.per_word() * width);
                            let mut words = lanes.load(from.add(vector.start)) * scale;
                            if operands == Precision::Bf16 {
                                let next = lanes.load(from.add(width + vector.start)) * scale;
                                words = v.to_words([words, next]);
                            }
                            let at = row * panel.pitch + vector.start - columns.start;
                            words.store(panel.start.cast_mut().add(at));
                        }
                    }
                }
            }
        })
    });
}

/// A [packed](pack) filter of floats with each of its rows multiplied by a factor.
pub fn gated(simd: Simd, geometry: &Geometry, packed: &[f32], factors: &[f32]) -> Buffer {
    let (depth, outputs) = (factors.len(), geometry.out_channels);
    if dots::suits_forward(simd, geometry.filter_shape()) {
        let mut gated = Buffer::scratch(depth * outputs);
        let axes = Axes { outer: 1, count: outputs, inner: depth };
        axes.multiply(simd, &packed[..depth * outputs], factors, &mut gated[..depth * outputs]);
        return gated;
    }
    let panels = Panels::new(simd, depth, outputs);
    panels.pack(simd, &[Depth { len: depth, run: depth }], |gated| {
        for columns in &panels.columns {
            let panel = panels.packed(packed.as_ptr(), depth, columns);
            let (axes, start) =
                (Axes { outer: depth, count: panel.pitch, inner: 1 }, columns.start * depth);
            let place = start..start + axes.full_len();
            axes.multiply(simd, &packed[place.clone()], factors, &mut gated[place]);
        }
    })
}

/// # Safety
/// The operands fit `geometry`, as `convolution::forward` checks.
pub unsafe fn forward(
    geometry: &Geometry,
    input: &Source,
    filter: &PackedFilter,
    output: Sink,
) -> Sums {
    let word = Word::of_channels(filter.simd().operands());
    let patches = if geometry.is_pointwise() {
        Patches::pixels(input, geometry.in_channels, true, word)
    } else {
        Patches::windows(input, geometry.batch, geometry.forward_walks(), word)
    };
    let depth = word.across(geometry.taps() * geometry.in_channels);
    let panels = &Panels::new(filter.simd(), depth, geometry.out_channels);
    let run =
        dots::suits_forward(filter.simd(), geometry.filter_shape()).then_some(geometry.in_channels);
    let packed = (&filter.weights[..], depth);
    let weights = Weights { bias: filter.bias.as_ref(), ..Weights::new(panels, packed, run) };
    // SAFETY: the caller's promise, and the patches were planned for this source.
    unsafe { indirect_gemm(filter.simd(), &patches, input, weights, output) }
}
