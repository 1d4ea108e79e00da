//! JPEG files. `image` uses the same decoder, in a mode that fills a truncated file with grey.

use std::io::{BufRead, Seek, SeekFrom};

use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use super::{damaged, unread};
use crate::data::allowance::{Allowance, Loan};
use crate::data::picture::check_size;
use crate::error::{Error, Result};

pub fn read(
    mut file: impl BufRead + Seek,
    enough: usize,
    allowance: &Allowance,
) -> Result<(DynamicImage, Orientation, Loan<'_>)> {
    let len = file.seek(SeekFrom::End(0)).map_err(damaged)?;
    crate::budget::check(len, "reading it")?;
    let mut bytes = Vec::with_capacity(len as usize);
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(damaged)?;
    let failed = |error| explain(error, &bytes);
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Stray bytes between the headers are common and harmless.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(&bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(failed)?;
    let (columns, rows) = decoder.dimensions().unwrap_or_default();
    if rows == 0 {
        return Err(unread("JPEG", "its height follows its pixels"));
    }
    check_size([rows, columns])?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));

    let scales = [(8, JpegScale::Eighth), (4, JpegScale::Quarter), (2, JpegScale::Half)];
    let scale = scales.into_iter().find(|&(divisor, scale)| {
        rows.min(columns) / divisor >= enough && decoder.scaled_dimensions(scale).is_some()
    });
    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let samples = (rows * columns * if is_grey { 1 } else { 3 }) as u64;
    // A progressive file's coefficients are all kept, at two bytes each and at the full size.
    let is_progressive = decoder.info().is_some_and(|info| info.sof.is_progressive());
    let kept = 2 * samples / scale.map_or(1, |(divisor, _)| (divisor * divisor) as u64);
    let loan = allowance.take(kept + if is_progressive { 2 * samples } else { 0 })?;
    let options =
        options.jpeg_set_out_colorspace(if is_grey { ColorSpace::Luma } else { ColorSpace::RGB });
    decoder.set_options(options.set_strict_mode(true).jpeg_set_scale(scale.map(|scale| scale.1)));
    let pixels = decoder.decode().map_err(failed)?;
    let (columns, rows) = decoder.output_dimensions().unwrap_or_default();
    let image = if is_grey {
        ImageBuffer::from_raw(columns as u32, rows as u32, pixels).map(DynamicImage::ImageLuma8)
    } else {
        ImageBuffer::from_raw(columns as u32, rows as u32, pixels).map(DynamicImage::ImageRgb8)
    };
    let image = image.ok_or_else(|| unread("JPEG", "its colour space"))?;
    Ok((image, orientation.unwrap_or(Orientation::NoTransforms), loan))
}

/// The decoder's errors do not tell an unusual file from a broken one, and its frame header does.
fn explain(error: DecodeErrors, bytes: &[u8]) -> Error {
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xff, marker, high, low, contents @ ..] = rest {
        let kind = match (marker, contents) {
            (0xc3 | 0xcb, _) => Some("lossless"),
            (0xc5..=0xc7 | 0xcd..=0xcf | 0xde, _) => Some("hierarchical"),
            (0xc9 | 0xca, _) => Some("arithmetic coding"),
            (0xf7, _) => Some("JPEG-LS"),
            (0xc0..=0xc2, [12, ..]) => Some("12 bits"),
            (0xda, _) if !contents.windows(2).any(|pair| pair == [0xff, 0xd9]) => {
                return crate::error::invalid!("has no end marker, and may be cut short");
            }
            (0xda, _) => break,
            _ => None,
        };
        if let Some(kind) = kind {
            return unread("JPEG", kind);
        }
        rest = rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default();
    }
    damaged(error)
}
