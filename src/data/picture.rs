use std::borrow::Cow;

use ndarray::ArrayView3;

use crate::error::{Error, Result, ensure};
use crate::model::{Interpolation, Preprocessing};

/// An upright grey or RGB image with 8 bits a channel.
#[derive(Clone, PartialEq, Eq)]
pub struct Picture {
    pub(super) size: [usize; 2],
    pub(super) channels: usize,
    pub(super) bytes: Vec<u8>,
}

/// A rectangle of an image, as `[rows, columns]`.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub corner: [f64; 2],
    pub size: [f64; 2],
}

/// The most pixels that an image may have.
pub(super) const PIXEL_LIMIT: usize = 256_000_000;

impl Picture {
    /// A copy of `[rows, columns, channels]` pixels, with 1 or 3 channels.
    pub fn new(pixels: ArrayView3<u8>) -> Result<Self> {
        let (rows, columns, channels) = pixels.dim();
        check_size([rows, columns])?;
        ensure!(
            matches!(channels, 1 | 3),
            "an image has shape {:?}, and must be [rows, columns, 1 or 3]",
            pixels.shape()
        );
        let bytes = pixels.as_standard_layout().as_slice().expect("standard layout").to_vec();
        Ok(Self { size: [rows, columns], channels, bytes })
    }

    /// The pixels, as `[rows, columns, channels]`.
    pub fn view(&self) -> ArrayView3<'_, u8> {
        ArrayView3::from_shape((self.size[0], self.size[1], self.channels), &self.bytes)
            .expect("the size fits the bytes")
    }

    /// It as a model takes it: resized, cropped to its centre, and with the model's channels.
    pub fn fitted(&self, preprocessing: &Preprocessing) -> Result<Self> {
        check_preprocessing(preprocessing)?;
        let mut fitted = self.reduced(preprocessing)?.centre(preprocessing)?.into_owned();
        if let Cow::Owned(bytes) = fitted.with_channels(preprocessing.channels()) {
            (fitted.bytes, fitted.channels) = (bytes, preprocessing.channels());
        }
        Ok(fitted)
    }

    /// Its bytes, with grey repeated if there are to be more `channels`.
    pub(super) fn with_channels(&self, channels: usize) -> Cow<'_, [u8]> {
        if self.channels < channels {
            self.bytes.iter().flat_map(|&grey| [grey; 3]).collect()
        } else {
            Cow::Borrowed(&self.bytes)
        }
    }

    /// What is worth keeping of it: no more pixels or channels than validation reads.
    pub(super) fn reduced(&self, preprocessing: &Preprocessing) -> Result<Cow<'_, Self>> {
        let size = self.size_before_crop(preprocessing);
        let mut picture = Cow::Borrowed(self);
        if size[0] < self.size[0] {
            let whole = Region { corner: [0.0; 2], size: self.size.map(|side| side as f64) };
            picture = self.resized(whole, size, preprocessing.interpolation)?;
        }
        if picture.channels > preprocessing.mean.len() {
            let bytes = picture.bytes.as_chunks().0.iter().copied().map(luma).collect();
            picture = Cow::Owned(Self { size: picture.size, channels: 1, bytes });
        }
        Ok(picture)
    }

    /// The size to which timm scales it, keeping its proportions, before it crops the centre.
    fn size_before_crop(&self, preprocessing: &Preprocessing) -> [usize; 2] {
        let least =
            preprocessing.size.map(|side| (side as f64 / preprocessing.crop_fraction).floor());
        let size = self.size.map(|side| side as f64);
        let fitted = usize::from(size[0] * least[1] > size[1] * least[0]);
        let round = if least[0] == least[1] { f64::floor } else { f64::round_ties_even };
        size.map(|side| round(least[fitted] * side / size[fitted]) as usize)
    }

    /// The centre crop that validation takes.
    pub(super) fn centre(&self, preprocessing: &Preprocessing) -> Result<Cow<'_, Self>> {
        let (scaled, target) = (self.size_before_crop(preprocessing), preprocessing.size);
        let mut region = Region { corner: [0.0; 2], size: [0.0; 2] };
        for axis in 0..2 {
            let (side, scale) =
                (self.size[axis] as f64, self.size[axis] as f64 / scaled[axis] as f64);
            let margin = ((scaled[axis] - target[axis]) as f64 / 2.0).round_ties_even();
            region.corner[axis] = margin * scale;
            region.size[axis] = (target[axis] as f64 * scale).min(side - margin * scale);
        }
        self.resized(region, target, preprocessing.interpolation)
    }

    /// `region` at `size`, antialiased as Pillow does it.
    pub(super) fn resized(
        &self,
        region: Region,
        size: [usize; 2],
        interpolation: Interpolation,
    ) -> Result<Cow<'_, Self>> {
        if size == self.size && region.size == size.map(|side| side as f64) {
            return Ok(Cow::Borrowed(self));
        }
        let len = size[0] * size[1] * self.channels;
        let bytes =
            bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes: len })?;
        let mut resized = Self { size, channels: self.channels, bytes };
        resample(self, region, &mut resized, interpolation)?;
        Ok(Cow::Owned(resized))
    }
}

impl std::fmt::Debug for Picture {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Picture({:?})", self.view().shape())
    }
}

/// Grey by the weights of ITU-R BT.601, as Pillow has it.
pub(super) fn luma(pixel: [u8; 3]) -> u8 {
    let [red, green, blue] = pixel.map(u32::from);
    ((19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16) as u8
}

pub(super) fn check_size([rows, columns]: [usize; 2]) -> Result<()> {
    ensure!(
        (1..=PIXEL_LIMIT).contains(&rows.saturating_mul(columns)),
        "the image is {columns}x{rows}, and must have from 1 pixel to {} megapixels",
        PIXEL_LIMIT / 1_000_000
    );
    Ok(())
}

pub(super) fn check_preprocessing(preprocessing: &Preprocessing) -> Result<()> {
    preprocessing.check()?;
    let channels = preprocessing.channels();
    ensure!(
        matches!(channels, 1 | 3),
        "images have 1 or 3 channels, and the model takes {channels}"
    );
    Ok(())
}

#[cfg(feature = "images")]
fn resample(from: &Picture, region: Region, to: &mut Picture, kind: Interpolation) -> Result<()> {
    use fast_image_resize::images::{TypedImage, TypedImageRef};
    use fast_image_resize::pixels::{U8, U8x3};
    use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

    fn typed<P: PixelTrait>(
        from: &Picture,
        to: &mut Picture,
        options: &ResizeOptions,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let [rows, columns] = from.size.map(|side| side as u32);
        let from = TypedImageRef::<P>::from_buffer(columns, rows, &from.bytes)?;
        let [rows, columns] = to.size.map(|side| side as u32);
        let mut to = TypedImage::<P>::from_buffer(columns, rows, &mut to.bytes)?;
        Ok(Resizer::new().resize_typed(&from, &mut to, options)?)
    }

    let filter = match kind {
        Interpolation::Bilinear => FilterType::Bilinear,
        Interpolation::Bicubic => FilterType::CatmullRom,
    };
    let Region { corner: [top, left], size: [height, width] } = region;
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(filter))
        .crop(left, top, width, height);
    let resize = if from.channels == 1 { typed::<U8> } else { typed::<U8x3> };
    resize(from, to, &options).map_err(|cause| crate::error::invalid!("resizing failed: {cause}"))
}

#[cfg(not(feature = "images"))]
fn resample(from: &Picture, _: Region, to: &mut Picture, _: Interpolation) -> Result<()> {
    Err(crate::error::invalid!("resizing {from:?} to {to:?} needs the `images` feature"))
}
