//! Adds up the gradients of the output channels that share an input channel.

/// Replaces each `multiplier` neighbours in `values` by their sum, and returns the buffer whose
/// front then holds the sums. `spare` is at least half as long.
#[inline(always)]
pub(super) fn fold<'a>(
    mut values: &'a mut [f32],
    mut spare: &'a mut [f32],
    mut multiplier: usize,
) -> &'a mut [f32] {
    let mut len = values.len();
    while multiplier > 1 {
        let from = &values[..len];
        // Small constant factors turn into vector shuffles.
        let factor = match multiplier {
            _ if multiplier.is_multiple_of(2) => add_neighbours(from, spare, 2),
            _ if multiplier.is_multiple_of(3) => add_neighbours(from, spare, 3),
            _ if multiplier.is_multiple_of(5) => add_neighbours(from, spare, 5),
            _ if multiplier.is_multiple_of(7) => add_neighbours(from, spare, 7),
            _ => add_neighbours(from, spare, multiplier),
        };
        (len, multiplier) = (len / factor, multiplier / factor);
        std::mem::swap(&mut values, &mut spare);
    }
    values
}

#[inline(always)]
fn add_neighbours(from: &[f32], to: &mut [f32], count: usize) -> usize {
    let len = (from.len() / count).min(to.len());
    let (from, to) = (from.as_ptr(), &mut to[..len]);
    for (index, sum) in to.iter_mut().enumerate() {
        // SAFETY: `len * count` is within `from`. A bounds check would stop the vectoriser.
        *sum = (0..count).map(|offset| unsafe { *from.add(index * count + offset) }).sum();
    }
    count
}
