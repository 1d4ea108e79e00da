//! Image files to [`Picture`]s.

mod exif;
mod jpeg;
mod samples;
mod tiff_kind;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::Picture;
use super::allowance::{Allowance, Loan};
use super::picture::{Assumed, PIXEL_LIMIT, check_size};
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
    /// Reads a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM file, whatever its name ends in.
    ///
    /// It is turned upright by its EXIF orientation, 16 bits are rounded to 8, and anything
    /// transparent is laid over white. An animation gives its first frame.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_whole(open(path.as_ref())?, None).in_file(path)
    }

    /// As [`Self::open`], from a file's contents.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::read_whole(Cursor::new(bytes), None)
    }

    /// As [`Self::decode`], with the background and the bits of a model's `preprocessing`.
    pub fn decode_for(bytes: &[u8], preprocessing: &Preprocessing) -> Result<Self> {
        preprocessing.check()?;
        Self::read_whole(Cursor::new(bytes), Some(preprocessing))
    }

    fn read_whole(file: impl BufRead + Seek, given: Option<&Preprocessing>) -> Result<Self> {
        let (allowance, plain) = (Allowance::new(), Preprocessing::plain([1, 1], 3));
        let (image, _loan) = read(file, usize::MAX, &allowance)?;
        let assumed = Assumed {
            white_background: given.is_none() && image.has_alpha(),
            all_bits: given.is_none() && is_deep(image.color()),
        };
        Ok(Self { assumed, ..samples::flattened(image, given.unwrap_or(&plain))? })
    }
}

/// What is worth keeping of the image at `path`. Training and prediction both read through this.
pub(super) fn read_reduced(
    path: &Path,
    preprocessing: &Preprocessing,
    allowance: &Allowance,
) -> Result<Picture> {
    let [rows, columns] = preprocessing.size;
    // With twice the pixels that are needed, the result is all but that of the whole image.
    let enough = 2.0 * rows.max(columns) as f64 / preprocessing.crop_fraction;
    let (image, _loan) = read(open(path)?, enough as usize, allowance).in_file(path)?;
    let picture = samples::flattened(image, preprocessing).in_file(path)?;
    Ok(picture.reduced(preprocessing).in_file(path)?.into_owned())
}

/// What `look` makes of the upright image at `path`, with its samples as the file has them.
pub(super) fn inspect<T>(
    path: &Path,
    allowance: &Allowance,
    look: impl FnOnce(&DynamicImage) -> T,
) -> Option<T> {
    read(open(path).ok()?, usize::MAX, allowance).ok().map(|(image, _loan)| look(&image))
}

/// The upright rows and columns of the image at `path` and its kind of pixel, from its header.
pub(super) fn outline(path: &Path) -> Option<([usize; 2], image::ColorType)> {
    let mut file = open(path).ok()?;
    let format = format_of(file.fill_buf().ok()?).ok()?;
    let mut decoder = decoder_for(file, format).ok()?;
    let (columns, rows) = decoder.dimensions();
    let is_turned = exif::swaps_sides(exif::orientation(&mut decoder).ok()?);
    let size = if is_turned { [columns, rows] } else { [rows, columns] };
    Some((size.map(|side| side as usize), decoder.color_type()))
}

pub(super) fn is_deep(colour: image::ColorType) -> bool {
    colour.bytes_per_pixel() == 2 * colour.channel_count()
}

fn open(path: &Path) -> Result<BufReader<File>> {
    let file = File::open(path).in_file(path)?;
    if file.metadata().in_file(path)?.len() > FILE_BYTE_LIMIT {
        return Err(Error::file(path, "is larger than 2 GiB, the limit for an image file"));
    }
    if has_extension(path, RAW_EXTENSIONS) {
        return Err(Error::file(
            path,
            "is a camera's raw file, which is not read: convert it to JPEG",
        ));
    }
    Ok(BufReader::new(file))
}

/// The upright image, and the memory for it. A JPEG may come out smaller, with at least `enough`
/// pixels on each side.
fn read(
    mut file: impl BufRead + Seek,
    enough: usize,
    allowance: &Allowance,
) -> Result<(DynamicImage, Loan<'_>)> {
    let (mut image, orientation, loan) = match format_of(file.fill_buf().map_err(damaged)?)? {
        ImageFormat::Jpeg => jpeg::read(file, enough, allowance),
        format => read_other(file, format, allowance),
    }?;
    image.apply_orientation(orientation);
    Ok((image, loan))
}

fn read_other(
    mut file: impl BufRead + Seek,
    format: ImageFormat,
    allowance: &Allowance,
) -> Result<(DynamicImage, Orientation, Loan<'_>)> {
    let result = decode_other(&mut file, format, allowance);
    result.map_err(|error| match error {
        Failure::Decoder(ImageError::Unsupported(cause)) => {
            let kind = (format == ImageFormat::Tiff).then(|| tiff_kind::of(file)).flatten();
            unread(&format!("{format:?}").to_uppercase(), kind.unwrap_or(cause.to_string()))
        }
        Failure::Decoder(other) => damaged(other),
        Failure::Limit(error) => error,
    })
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Decoder(#[from] ImageError),
    #[error(transparent)]
    Limit(#[from] Error),
}

fn decode_other<'a>(
    file: &mut (impl BufRead + Seek),
    format: ImageFormat,
    allowance: &'a Allowance,
) -> Result<(DynamicImage, Orientation, Loan<'a>), Failure> {
    let late = if format == ImageFormat::Png { exif::in_png(file) } else { None };
    file.rewind().map_err(damaged)?;
    let mut decoder = decoder_for(file, format)?;
    let (columns, rows) = decoder.dimensions();
    check_size([rows as usize, columns as usize])?;
    let orientation = late.map_or_else(|| exif::orientation(&mut decoder), Ok)?;
    // PNG decodes in place. The others' decoders have a buffer of their own, as turning has.
    let is_in_place = format == ImageFormat::Png
        && !exif::swaps_sides(orientation)
        && !is_deep(decoder.color_type());
    let bytes = decoder.total_bytes();
    let loan = allowance.take(if is_in_place { bytes + bytes / 8 } else { bytes * 5 / 2 })?;
    Ok((DynamicImage::from_decoder(decoder)?, orientation, loan))
}

fn decoder_for<'a>(
    file: impl BufRead + Seek + 'a,
    format: ImageFormat,
) -> Result<impl ImageDecoder + 'a, ImageError> {
    let (mut reader, mut limits) = (ImageReader::with_format(file, format), Limits::default());
    // The largest image, with four channels of 16 bits.
    limits.max_alloc = Some(8 * PIXEL_LIMIT as u64);
    reader.limits(limits);
    reader.into_decoder()
}

fn damaged(cause: impl ToString) -> Error {
    invalid!("is cut short or damaged: {}", cause.to_string().trim())
}

/// For a sound file whose `kind` the decoder lacks.
fn unread(format: &str, kind: impl std::fmt::Display) -> Error {
    invalid!("is a kind of {format} that is not read ({kind}): convert it to PNG")
}

fn format_of(start: &[u8]) -> Result<ImageFormat> {
    ensure!(!start.is_empty(), "is empty");
    let name = match (image::guess_format(start), start) {
        (Ok(format), _) if format.reading_enabled() => return Ok(format),
        (Ok(format), _) => format!("{format:?}").to_uppercase(),
        (_, [b'I', b'I', b'+', 0, ..] | [b'M', b'M', 0, b'+', ..]) => return Ok(ImageFormat::Tiff),
        (_, [0xff, 0x0a, ..] | [_, _, _, _, b'J', b'X', b'L', ..]) => "JPEG XL".to_owned(),
        (_, [_, _, _, _, b'j', b'P', ..]) => "JPEG 2000".to_owned(),
        (_, [b'8', b'B', b'P', b'S', ..]) => "Photoshop".to_owned(),
        _ if start.get(128..132) == Some(b"DICM") => "DICOM".to_owned(),
        _ => match start.get(4..12) {
            Some(b"ftypheic" | b"ftypheix" | b"ftypmif1" | b"ftypmsf1") => "HEIC".to_owned(),
            _ => return Err(invalid!("is not a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM image")),
        },
    };
    Err(invalid!("is in the {name} format, which is not read: convert it to JPEG or PNG"))
}
