use image::codecs::jpeg::JpegEncoder;
use image::{GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, LumaA, Rgb, RgbImage, Rgba};
use mobigrad::data::Picture;
use mobigrad::model::Preprocessing;

use crate::assert_fails;
use crate::files::{encoded, noise};

const FORMATS: [ImageFormat; 6] = [
    ImageFormat::Jpeg,
    ImageFormat::Png,
    ImageFormat::WebP,
    ImageFormat::Bmp,
    ImageFormat::Gif,
    ImageFormat::Tiff,
];

#[track_caller]
fn assert_colour(bytes: &[u8], expected: &[u8], tolerance: u8) {
    let picture = Picture::decode(bytes).unwrap();
    assert_eq!(picture.view().dim().2, expected.len());
    let view = picture.view();
    let worst = view.iter().zip(expected.iter().cycle()).map(|(a, b)| a.abs_diff(*b)).max();
    assert!(worst <= Some(tolerance), "{view} is not {expected:?}");
}

#[test]
fn every_format_is_read() {
    for format in FORMATS {
        let tolerance = if format == ImageFormat::Jpeg { 2 } else { 0 };
        assert_colour(
            &encoded(RgbImage::from_pixel(9, 5, Rgb([200, 100, 50])), format),
            &[200, 100, 50],
            tolerance,
        );
    }
}

#[test]
fn other_colour_types_become_8_bits_over_white() {
    assert_colour(include_bytes!("../fixtures/images/cmyk.jpg"), &[200, 100, 50], 2);
    assert_colour(include_bytes!("../fixtures/images/palette.png"), &[200, 100, 50], 0);
    assert_colour(&encoded(GrayImage::from_pixel(3, 3, Luma([77])), ImageFormat::Jpeg), &[77], 1);
    let png = ImageFormat::Png;
    assert_colour(&encoded(ImageBuffer::from_pixel(3, 3, Luma([32768u16])), png), &[128], 0);
    assert_colour(
        &encoded(ImageBuffer::from_pixel(3, 3, Rgb([0, 32768u16, 65535])), png),
        &[0, 128, 255],
        0,
    );
    assert_colour(
        &encoded(ImageBuffer::from_pixel(3, 3, Rgba([0u8, 55, 255, 51])), png),
        &[204, 215, 255],
        0,
    );
    assert_colour(&encoded(ImageBuffer::from_pixel(3, 3, LumaA([9u8, 0])), png), &[255], 0);
}

#[test]
fn every_exif_orientation_comes_out_upright() {
    // The shades of a 2 by 3 picture as it is stored under each orientation, from the EXIF standard.
    let stored: [&[&[u8]]; 8] = [
        &[&[1, 2, 3], &[4, 5, 6]],
        &[&[3, 2, 1], &[6, 5, 4]],
        &[&[6, 5, 4], &[3, 2, 1]],
        &[&[4, 5, 6], &[1, 2, 3]],
        &[&[1, 4], &[2, 5], &[3, 6]],
        &[&[3, 6], &[2, 5], &[1, 4]],
        &[&[6, 3], &[5, 2], &[4, 1]],
        &[&[4, 1], &[5, 2], &[6, 3]],
    ];
    for (rows, orientation) in stored.into_iter().zip(1..) {
        let (width, height) = (8 * rows[0].len() as u32, 8 * rows.len() as u32);
        let image = GrayImage::from_fn(width, height, |x, y| {
            Luma([40 * rows[y as usize / 8][x as usize / 8]])
        });
        let mut bytes = Vec::new();
        let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 100);
        let exif =
            [&b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"[..], &[orientation], &[0; 6]];
        encoder.set_exif_metadata(exif.concat()).unwrap();
        image.write_with_encoder(encoder).unwrap();
        let picture = Picture::decode(&bytes).unwrap();
        assert_eq!(picture.view().dim(), (16, 24, 1));
        for ((y, x, _), value) in picture.view().indexed_iter() {
            assert!(value.abs_diff(40 * stored[0][y / 8][x / 8]) <= 1, "orientation {orientation}");
        }
    }
}

#[test]
fn a_truncated_file_is_refused_in_every_format() {
    for format in FORMATS {
        let bytes = encoded(noise(0, 40), format);
        for tenths in 0..10 {
            assert!(
                Picture::decode(&bytes[..bytes.len() * tenths / 10]).is_err(),
                "{format:?}, {tenths}/10"
            );
        }
    }
}

#[test]
fn stray_bytes_around_a_jpeg_s_parts_do_no_harm() {
    let clean = encoded(noise(0, 16), ImageFormat::Jpeg);
    // Its first header ends at byte 20.
    let padded = [&clean[..20], &[1; 9], &clean[20..], b"a trailer"].concat();
    assert_eq!(Picture::decode(&padded).unwrap(), Picture::decode(&clean).unwrap());
}

#[test]
fn what_is_not_read_is_said() {
    assert_fails(Picture::decode(b""), &["empty"]);
    assert_fails(Picture::decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"), &["HEIC", "convert"]);
    assert_fails(Picture::decode(b"<html>not found</html>"), &["not a JPEG"]);
    let floats = ImageBuffer::from_pixel(2, 2, Rgb([900f32; 3]));
    assert_fails(Picture::decode(&encoded(floats, ImageFormat::Tiff)), &["floating-point"]);
}

#[test]
fn the_preview_in_a_raw_file_is_not_taken_for_the_photo() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("DSC_0001.NEF");
    std::fs::write(&path, encoded(noise(0, 8), ImageFormat::Tiff)).unwrap();
    assert_fails(Picture::open(path), &["DSC_0001.NEF", "raw file"]);
}

#[test]
fn a_huge_image_is_refused_from_its_header() {
    let mut jpeg = encoded(noise(0, 8), ImageFormat::Jpeg);
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[20_000u16.to_be_bytes(); 2].concat());
    let mut bmp = encoded(noise(0, 8), ImageFormat::Bmp);
    bmp[18..26].copy_from_slice(&[20_000u32.to_le_bytes(); 2].concat());
    for bytes in [jpeg, bmp] {
        assert_fails(Picture::decode(&bytes), &["20000x20000", "256 megapixels"]);
    }
}

#[test]
fn pnm_is_read() {
    assert_colour(b"P6 1 1 255 \xc8\x64\x32", &[200, 100, 50], 0);
    assert_colour(b"P2 2 1 4095 2048 2048 ", &[128], 0);
}

#[test]
fn an_orientation_is_found_behind_a_prefix_and_after_the_pixels() {
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let (image, mut webp, mut png) = (RgbImage::new(4, 2), Vec::new(), Vec::new());
    let mut encoder = image::codecs::webp::WebPEncoder::new_lossless(&mut webp);
    encoder.set_exif_metadata([&b"Exif\0\0"[..], exif].concat()).unwrap();
    image.write_with_encoder(encoder).unwrap();
    let mut encoder = image::codecs::png::PngEncoder::new(&mut png);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    image.write_with_encoder(encoder).unwrap();
    // The chunk moves to just before `IEND`, which has 12 bytes.
    let (start, end) =
        (png.windows(4).position(|name| name == b"eXIf").unwrap() - 4, png.len() - 12);
    png[start..end].rotate_left(12 + exif.len());
    for bytes in [webp, png] {
        assert_eq!(Picture::decode(&bytes).unwrap().view().dim(), (4, 2, 3));
    }
}

#[test]
fn a_sound_file_that_cannot_be_read_is_named_by_its_kind() {
    let jpeg = encoded(noise(0, 16), ImageFormat::Jpeg);
    let mut arithmetic = jpeg.clone();
    arithmetic[jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap() + 1] = 0xc9;
    let mut signed = std::io::Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut signed).unwrap();
    encoder.write_image::<tiff::encoder::colortype::GrayI16>(1, 1, &[-1]).unwrap();
    let cases = [
        (arithmetic, "arithmetic"),
        (signed.into_inner(), "signed samples"),
        (jpeg[..jpeg.len() - 2].to_vec(), "no end marker"),
    ];
    for (bytes, kind) in cases {
        let message = Picture::decode(&bytes).unwrap_err().to_string();
        assert!(message.contains(kind) && !message.contains("damaged"), "{message}");
    }
}

#[test]
fn a_picture_is_not_fitted_to_a_model_that_decodes_it_otherwise() {
    let input = Preprocessing { bits: 12, ..Preprocessing::plain([1, 1], 1) };
    let png = encoded(ImageBuffer::from_pixel(1, 1, Luma([2048u16])), ImageFormat::Png);
    assert_fails(Picture::decode(&png).unwrap().fitted(&input), &["decode_for"]);
    assert_eq!(
        Picture::decode_for(&png, &input).unwrap().fitted(&input).unwrap().view()[[0; 3]],
        128
    );
}
