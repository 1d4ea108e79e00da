//! Image files to [`Picture`]s.

use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, Limits};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use super::Picture;
use super::picture::{PIXEL_LIMIT, check_size};
use crate::error::{Error, InFile, Result, ensure, invalid};
use crate::model::Preprocessing;

const FILE_BYTE_LIMIT: u64 = 2 << 30;

/// Cameras' raw files that are TIFF files by their content, and whose first page is a preview.
pub(super) const RAW_EXTENSIONS: &str = "arw cr2 dng nef nrw pef sr2";

pub(super) fn has_extension(path: &Path, extensions: &str) -> bool {
    let extension = path.extension().unwrap_or_default();
    extensions.split(' ').any(|known| extension.eq_ignore_ascii_case(known))
}

impl Picture {
    /// Reads a JPEG, PNG, WebP, BMP, GIF or TIFF file, whatever its name ends in.
    ///
    /// It is turned upright by its EXIF orientation, 16 bits are rounded to 8, and anything
    /// transparent is laid over white. An animation gives its first frame.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        read_file(path.as_ref(), usize::MAX)
    }

    /// As [`Self::open`], from a file's contents.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        read(Cursor::new(bytes), usize::MAX)
    }
}

/// What is worth keeping of the image at `path`. Training and prediction both read through this.
pub(super) fn read_reduced(path: &Path, preprocessing: &Preprocessing) -> Result<Picture> {
    let [rows, columns] = preprocessing.size;
    // With twice the pixels that are needed, the result is all but that of the whole image.
    let enough = 2.0 * rows.max(columns) as f64 / preprocessing.crop_fraction;
    Ok(read_file(path, enough as usize)?.reduced(preprocessing).in_file(path)?.into_owned())
}

fn read_file(path: &Path, enough: usize) -> Result<Picture> {
    let file = std::fs::File::open(path).in_file(path)?;
    if file.metadata().in_file(path)?.len() > FILE_BYTE_LIMIT {
        return Err(Error::file(path, "is larger than 2 GiB, the limit for an image file"));
    }
    if has_extension(path, RAW_EXTENSIONS) {
        return Err(Error::file(
            path,
            "is a camera's raw file, which is not read: convert it to JPEG",
        ));
    }
    read(BufReader::new(file), enough).in_file(path)
}

/// A JPEG may come out smaller, with at least `enough` pixels on each side.
fn read(mut file: impl BufRead + Seek, enough: usize) -> Result<Picture> {
    let (mut image, orientation) = match format_of(file.fill_buf().map_err(undecodable)?)? {
        ImageFormat::Jpeg => read_jpeg(file, enough),
        format => read_other(ImageReader::with_format(file, format)),
    }?;
    image.apply_orientation(orientation);
    flattened(image)
}

fn read_other(mut reader: ImageReader<impl BufRead + Seek>) -> Result<(DynamicImage, Orientation)> {
    let mut limits = Limits::default();
    // The largest image, with four channels of 16 bits.
    limits.max_alloc = Some(8 * PIXEL_LIMIT as u64);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(undecodable)?;
    let (columns, rows) = decoder.dimensions();
    check_size([rows as usize, columns as usize])?;
    let orientation = decoder.orientation().map_err(undecodable)?;
    Ok((DynamicImage::from_decoder(decoder).map_err(undecodable)?, orientation))
}

/// `image` uses the same decoder, in a mode that fills a truncated file's missing rows with grey.
fn read_jpeg(mut file: impl BufRead, enough: usize) -> Result<(DynamicImage, Orientation)> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(undecodable)?;
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Stray bytes between the headers are common and harmless.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(&bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(undecodable)?;
    let (columns, rows) = decoder.dimensions().unwrap_or_default();
    check_size([rows, columns])?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));

    let scales = [(8, JpegScale::Eighth), (4, JpegScale::Quarter), (2, JpegScale::Half)];
    let scale = scales.into_iter().find(|&(divisor, scale)| {
        rows.min(columns) / divisor >= enough && decoder.scaled_dimensions(scale).is_some()
    });
    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let options =
        options.jpeg_set_out_colorspace(if is_grey { ColorSpace::Luma } else { ColorSpace::RGB });
    decoder.set_options(options.set_strict_mode(true).jpeg_set_scale(scale.map(|scale| scale.1)));
    let pixels = decoder.decode().map_err(undecodable)?;
    let (columns, rows) = decoder.output_dimensions().unwrap_or_default();
    let image = if is_grey {
        ImageBuffer::from_raw(columns as u32, rows as u32, pixels).map(DynamicImage::ImageLuma8)
    } else {
        ImageBuffer::from_raw(columns as u32, rows as u32, pixels).map(DynamicImage::ImageRgb8)
    };
    let image = image.ok_or_else(|| undecodable("its colour space is not supported"))?;
    Ok((image, orientation.unwrap_or(Orientation::NoTransforms)))
}

fn undecodable(cause: impl ToString) -> Error {
    invalid!("is cut short, damaged or of an unusual kind: {}", cause.to_string().trim())
}

fn format_of(start: &[u8]) -> Result<ImageFormat> {
    ensure!(!start.is_empty(), "is empty");
    let name = match (image::guess_format(start), start.get(4..12)) {
        (Ok(format), _) if format.reading_enabled() => return Ok(format),
        (Ok(format), _) => format!("{format:?}").to_uppercase(),
        (_, Some(b"ftypheic" | b"ftypheix" | b"ftypmif1" | b"ftypmsf1")) => "HEIC".to_owned(),
        _ => return Err(invalid!("is not a JPEG, PNG, WebP, BMP, GIF or TIFF image")),
    };
    Err(invalid!("is in the {name} format, which is not read: convert it to JPEG or PNG"))
}

fn flattened(image: DynamicImage) -> Result<Picture> {
    let (size, colour) = ([image.height() as usize, image.width() as usize], image.color());
    ensure!(
        !matches!(colour, ColorType::Rgb32F | ColorType::Rgba32F),
        "has floating-point pixels, whose range is unknown: convert it to 8 or 16 bits"
    );
    let over_white = |value: u8, alpha: u8| {
        255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8
    };
    let bytes = match (colour.has_color(), colour.has_alpha()) {
        (false, false) => image.into_luma8().into_raw(),
        (true, false) => image.into_rgb8().into_raw(),
        (false, true) => {
            image.into_luma_alpha8().pixels().map(|pixel| over_white(pixel[0], pixel[1])).collect()
        }
        (true, true) => (image.into_rgba8().pixels())
            .flat_map(|pixel| [0, 1, 2].map(|channel| over_white(pixel[channel], pixel[3])))
            .collect(),
    };
    Ok(Picture { size, channels: if colour.has_color() { 3 } else { 1 }, bytes })
}
