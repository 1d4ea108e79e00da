//! Words for a TIFF file that the image library refuses, whose own error gives only a bit count.

use std::io::{Read, Seek};

use tiff::ColorType;
use tiff::decoder::Decoder;
use tiff::tags::Tag;

pub fn of(mut file: impl Read + Seek) -> Option<String> {
    file.rewind().ok()?;
    let mut decoder = Decoder::new(file).ok()?;
    let colour = decoder.colortype();
    let mut tag = |tag| decoder.find_tag_unsigned_vec::<u16>(tag).ok()??.first().copied();
    let kind = match (
        tag(Tag::PhotometricInterpretation),
        tag(Tag::SampleFormat),
        tag(Tag::Compression),
    ) {
        (Some(3), ..) => "a palette",
        (Some(6), ..) => "YCbCr colour",
        (Some(8..=10), ..) => "Lab colour",
        (_, Some(2), _) => "signed samples",
        (_, Some(3), _) => "floating-point samples",
        (.., Some(2 | 3)) => "group 3 fax compression",
        _ => match colour.ok()? {
            ColorType::GrayA(_) | ColorType::Multiband { num_samples: 2, .. } => "grey with alpha",
            ColorType::Multiband { num_samples, .. } => {
                return Some(format!("{num_samples} bands"));
            }
            ColorType::CMYKA(_) => "CMYK with alpha",
            colour if ![8, 16].contains(&colour.bit_depth()) => {
                return Some(format!("samples of {} bits", colour.bit_depth()));
            }
            _ => return None,
        },
    };
    Some(kind.to_owned())
}
