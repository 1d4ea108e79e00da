//! The orientations that the image library misses.

use std::io::{BufRead, Read, Seek};

use image::metadata::Orientation;
use image::{ImageDecoder, ImageResult};

const MOST_EXIF_BYTES: u64 = 1 << 20;

pub fn orientation(decoder: &mut impl ImageDecoder) -> ImageResult<Orientation> {
    let stated = decoder.exif_metadata().ok().flatten().and_then(|chunk| parse(&chunk));
    stated.map_or_else(|| decoder.orientation(), Ok)
}

pub fn swaps_sides(orientation: Orientation) -> bool {
    orientation.to_exif() >= 5
}

/// Many programs keep the prefix that EXIF has in a JPEG when they write another format.
fn parse(chunk: &[u8]) -> Option<Orientation> {
    Orientation::from_exif_chunk(chunk.strip_prefix(b"Exif\0\0").unwrap_or(chunk))
}

/// That of a PNG's `eXIf` chunk, which may follow the pixels.
pub fn in_png(file: &mut (impl BufRead + Seek)) -> Option<Orientation> {
    file.seek_relative(8).ok()?;
    loop {
        let mut header = [[0; 4]; 2];
        file.read_exact(header.as_flattened_mut()).ok()?;
        let len = u32::from_be_bytes(header[0]);
        match &header[1] {
            b"IEND" => return None,
            b"eXIf" => {
                let mut chunk = Vec::new();
                file.take(u64::from(len).min(MOST_EXIF_BYTES)).read_to_end(&mut chunk).ok()?;
                return parse(&chunk);
            }
            _ => file.seek_relative(i64::from(len) + 4).ok()?,
        }
    }
}
