//! Any depth and transparency to opaque samples of 8 bits.

use image::DynamicImage;

use crate::data::Picture;
use crate::error::{Result, invalid};
use crate::model::Preprocessing;

pub fn flattened(image: DynamicImage, preprocessing: &Preprocessing) -> Result<Picture> {
    let (size, colour) = ([image.height() as usize, image.width() as usize], image.color());
    let (channels, stored) =
        (if colour.has_color() { 3 } else { 1 }, colour.channel_count().into());
    let deep = |samples: Vec<u16>| narrowed(samples, [channels, stored], preprocessing.bits);
    let mut bytes = match image {
        DynamicImage::ImageLuma16(image) => deep(image.into_raw()),
        DynamicImage::ImageLumaA16(image) => deep(image.into_raw()),
        DynamicImage::ImageRgb16(image) => deep(image.into_raw()),
        DynamicImage::ImageRgba16(image) => deep(image.into_raw()),
        image if usize::from(colour.bytes_per_pixel()) == stored => image.into_bytes(),
        _ => {
            return Err(invalid!(
                "has floating-point pixels, whose range is unknown: convert it to 8 or 16 bits"
            ));
        }
    };
    match (colour.has_alpha(), channels) {
        (false, _) => {}
        (true, 1) => lay_over::<1>(&mut bytes, preprocessing.background),
        (true, _) => lay_over::<3>(&mut bytes, preprocessing.background),
    }
    Ok(Picture::from_bytes(size, channels, bytes))
}

/// Of each pixel's `stored` samples, those past its `channels` are alpha, which has all 16 bits.
fn narrowed(samples: Vec<u16>, [channels, stored]: [usize; 2], bits: u8) -> Vec<u8> {
    let scales = [bits, 16].map(|bits| 255.0 / f64::from((1u32 << bits) - 1));
    let mut bytes = vec![0; samples.len()];
    for (to, from) in bytes.chunks_exact_mut(stored).zip(samples.chunks_exact(stored)) {
        for (channel, (to, &from)) in to.iter_mut().zip(from).enumerate() {
            // The cast saturates.
            *to = (f64::from(from) * scales[usize::from(channel >= channels)] + 0.5) as u8;
        }
    }
    bytes
}

/// It works in place, because a large image may take most of the free memory.
fn lay_over<const CHANNELS: usize>(bytes: &mut Vec<u8>, background: u8) {
    let pixels = bytes.len() / (CHANNELS + 1);
    for pixel in 0..pixels {
        let from = &bytes[pixel * (CHANNELS + 1)..][..=CHANNELS];
        let alpha = u32::from(from[CHANNELS]);
        let behind = u32::from(background) * (255 - alpha) + 127;
        let opaque: [u8; CHANNELS] = std::array::from_fn(|channel| {
            ((u32::from(from[channel]) * alpha + behind) / 255) as u8
        });
        bytes[pixel * CHANNELS..][..CHANNELS].copy_from_slice(&opaque);
    }
    bytes.truncate(pixels * CHANNELS);
}
