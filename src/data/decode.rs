//! Image files to [`Picture`]s.

use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;

use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

use super::Picture;
use super::picture::{PIXEL_LIMIT, check_size};
use crate::error::{Error, InFile, Result, ensure, invalid};

const FILE_BYTE_LIMIT: u64 = 2 << 30;

impl Picture {
    /// Reads a JPEG, PNG, WebP, BMP, GIF or TIFF file, whatever its name ends in.
    ///
    /// It is turned upright by its EXIF orientation, 16 bits are rounded to 8, and anything
    /// transparent is laid over white. An animation gives its first frame.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = std::fs::File::open(path).in_file(path)?;
        if file.metadata().in_file(path)?.len() > FILE_BYTE_LIMIT {
            return Err(Error::file(path, "is larger than 2 GiB, the limit for an image file"));
        }
        read(BufReader::with_capacity(1 << 16, file)).in_file(path)
    }

    /// As [`Self::open`], from a file's contents.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        read(Cursor::new(bytes))
    }
}

fn read(mut file: impl BufRead + Seek) -> Result<Picture> {
    let format = format_of(file.fill_buf().map_err(|cause| invalid!("{cause}"))?)?;
    let unreadable =
        |cause: image::ImageError| invalid!("cannot be decoded: {}", cause.to_string().trim());
    let (mut reader, mut limits) = (ImageReader::with_format(file, format), Limits::default());
    // The largest image, with four channels of 16 bits.
    limits.max_alloc = Some(8 * PIXEL_LIMIT as u64);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(unreadable)?;
    let (columns, rows) = decoder.dimensions();
    check_size([rows as usize, columns as usize])?;
    let orientation = decoder.orientation().map_err(unreadable)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    image.apply_orientation(orientation);
    flattened(image)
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
