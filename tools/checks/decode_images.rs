//! Decodes each image that it is given to `FOLDER/NAME.png`, for `image_formats.py` to compare. It
//! prints a line for each that it refuses.

use std::path::PathBuf;

use image::ColorType;
use mobigrad::data::Picture;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let folder = paths.next().ok_or("usage: decode_images FOLDER IMAGE...")?;
    for path in paths {
        match Picture::open(&path) {
            Ok(picture) => {
                let (rows, columns, channels) = picture.view().dim();
                let colour = if channels == 1 { ColorType::L8 } else { ColorType::Rgb8 };
                let output =
                    folder.join(path.file_name().unwrap_or_default()).with_added_extension("png");
                let bytes: Vec<u8> = picture.view().iter().copied().collect();
                image::save_buffer(output, &bytes, columns as u32, rows as u32, colour)?;
            }
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}
