//! What image files hold: their sizes, the background that shows them, and the bits that they use.

use image::{DynamicImage, GenericImageView};
use rayon::prelude::*;

use crate::data::allowance::Allowance;
use crate::data::decode::{inspect, is_deep, outline};
use crate::data::picture::luma;
use crate::data::source::Example;

/// A figure within this many levels of the background is hard to see.
const LEAST_CONTRAST: f64 = 64.0;

pub fn look_at(sample: &[&Example], all: &[Example]) -> (Vec<([usize; 2], bool)>, u8, u8) {
    let allowance = Allowance::new();
    let outlined = |example: &Example| example.item.path().and_then(|path| outline(path));
    let outlines: Vec<_> =
        sample.par_iter().filter_map(|it| Some((it.item.path()?, outlined(it)?))).collect();
    let transparent = outlines.par_iter().filter(|(_, (_, colour))| colour.has_alpha());
    let inks: Vec<_> =
        transparent.filter_map(|(path, _)| inspect(path, &allowance, ink)?).collect();
    let hidden = |background: &u8| {
        inks.iter().filter(|&ink| (ink - f64::from(*background)).abs() < LEAST_CONTRAST).count()
    };
    let background = [u8::MAX, 0, 128].into_iter().min_by_key(hidden).expect("not empty");

    let mut bits = 16;
    if outlines.iter().any(|(_, (_, colour))| is_deep(*colour)) {
        let deep =
            all.par_iter().filter(|it| outlined(it).is_some_and(|(_, colour)| is_deep(colour)));
        let needed = deep.filter_map(|it| inspect(it.item.path()?, &allowance, bits_of));
        // One image that needs all 16 settles it.
        let most = needed.try_fold(|| 8, |most, bits| (bits < 16).then_some(bits.max(most)));
        bits = most.try_reduce(|| 8, |a, b| Some(a.max(b))).unwrap_or(16);
    }
    let sized = outlines.into_iter().filter(|(_, (size, _))| !size.contains(&0));
    (sized.map(|(_, (size, colour))| (size, colour.has_color())).collect(), background, bits)
}

/// The mean grey of what is visible, unless the image is all but opaque.
fn ink(image: &DynamicImage) -> Option<f64> {
    let (mut grey, mut opacity, mut count) = (0.0, 0.0, 0.0);
    let step = (image.width().max(image.height()) as usize).div_ceil(256);
    for y in (0..image.height()).step_by(step) {
        for x in (0..image.width()).step_by(step) {
            let [red, green, blue, alpha] = image.get_pixel(x, y).0;
            let alpha = f64::from(alpha) / 255.0;
            grey += alpha * f64::from(luma([red, green, blue]));
            (opacity, count) = (opacity + alpha, count + 1.0);
        }
    }
    (opacity > 0.0 && opacity < 0.95 * count).then(|| grey / opacity)
}

/// The least even number of bits that holds its values. A stuck pixel, at 65535, does not count.
fn bits_of(image: &DynamicImage) -> u8 {
    let (stored, has_alpha) = (usize::from(image.color().channel_count()), image.has_alpha());
    let pixels = bytemuck::cast_slice::<u8, u16>(image.as_bytes()).chunks_exact(stored);
    let values = pixels.flat_map(|pixel| &pixel[..stored - usize::from(has_alpha)]);
    let highest = values.filter(|&&value| value < u16::MAX).fold(0, |most, &it| it.max(most));
    (u16::BITS - highest.leading_zeros()).next_multiple_of(2) as u8
}
