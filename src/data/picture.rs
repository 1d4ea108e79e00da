use std::borrow::Cow;

use ndarray::ArrayView3;

use crate::error::{Error, Result, ensure};
use crate::model::{Fit, Interpolation, Preprocessing};

/// An upright grey or RGB image with 8 bits a channel.
#[derive(Clone)]
pub struct Picture {
    pub(super) size: [usize; 2],
    pub(super) channels: usize,
    pub(super) bytes: Vec<u8>,
    pub(super) assumed: Assumed,
}

/// What decoding had to decide with no model to ask.
#[derive(Clone, Copy, Default)]
pub(super) struct Assumed {
    pub white_background: bool,
    pub all_bits: bool,
}

impl PartialEq for Picture {
    fn eq(&self, other: &Self) -> bool {
        (self.size, self.channels, &self.bytes) == (other.size, other.channels, &other.bytes)
    }
}

impl Eq for Picture {}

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
        Ok(Self::from_bytes([rows, columns], channels, bytes))
    }

    pub(super) fn from_bytes(size: [usize; 2], channels: usize, bytes: Vec<u8>) -> Self {
        Self { size, channels, bytes, assumed: Assumed::default() }
    }

    /// The pixels, as `[rows, columns, channels]`.
    pub fn view(&self) -> ArrayView3<'_, u8> {
        ArrayView3::from_shape((self.size[0], self.size[1], self.channels), &self.bytes)
            .expect("the size fits the bytes")
    }

    /// It as a model takes it: fitted to the model's size, and with its channels.
    pub fn fitted(&self, preprocessing: &Preprocessing) -> Result<Self> {
        check_preprocessing(preprocessing)?;
        ensure!(
            !(self.assumed.white_background && preprocessing.background != u8::MAX
                || self.assumed.all_bits && preprocessing.bits != 16),
            "this model reads transparency or 16 bits in its own way: use `Picture::decode_for`"
        );
        let mut fitted = self.reduced(preprocessing)?.at_input_size(preprocessing)?.into_owned();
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
        let size = match preprocessing.fit {
            Fit::Crop => self.size_before_crop(preprocessing),
            Fit::Stretch => preprocessing.size,
            Fit::Pad => self.size_within(preprocessing.size),
        };
        let shrinks = match preprocessing.fit {
            Fit::Crop => size[0] < self.size[0],
            Fit::Stretch | Fit::Pad => size[0] * size[1] < self.size[0] * self.size[1],
        };
        let mut picture = Cow::Borrowed(self);
        if shrinks {
            picture = self.resized(self.whole(), size, preprocessing.interpolation)?;
        }
        if picture.channels > preprocessing.mean.len() {
            let bytes = picture.bytes.as_chunks().0.iter().copied().map(luma).collect();
            picture = Cow::Owned(Self::from_bytes(picture.size, 1, bytes));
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

    /// The largest size of its proportions within `target`.
    fn size_within(&self, target: [usize; 2]) -> [usize; 2] {
        let scales = [0, 1].map(|axis| target[axis] as f64 / self.size[axis] as f64);
        let scaled = |side| (side as f64 * scales[0].min(scales[1])).round_ties_even() as usize;
        self.size.map(|side| scaled(side).max(1))
    }

    pub(super) fn whole(&self) -> Region {
        Region { corner: [0.0; 2], size: self.size.map(|side| side as f64) }
    }

    /// What validation takes of it.
    pub(super) fn at_input_size(&self, preprocessing: &Preprocessing) -> Result<Cow<'_, Self>> {
        let Preprocessing { size, interpolation, .. } = *preprocessing;
        match preprocessing.fit {
            Fit::Crop => self.centre(preprocessing),
            Fit::Stretch => self.resized(self.whole(), size, interpolation),
            Fit::Pad => self
                .resized(self.whole(), self.size_within(size), interpolation)?
                .padded(size, preprocessing.background)
                .map(Cow::Owned),
        }
    }

    fn padded(&self, size: [usize; 2], background: u8) -> Result<Self> {
        let mut padded = Self::blank(size, self.channels)?;
        padded.bytes.fill(background);
        let [top, left] = [0, 1]
            .map(|axis| ((size[axis] - self.size[axis]) as f64 / 2.0).round_ties_even() as usize);
        let rows = padded.bytes.chunks_exact_mut(size[1] * self.channels).skip(top);
        for (to, from) in rows.zip(self.bytes.chunks_exact(self.size[1] * self.channels)) {
            to[left * self.channels..][..from.len()].copy_from_slice(from);
        }
        Ok(padded)
    }

    fn blank(size: [usize; 2], channels: usize) -> Result<Self> {
        let len = size[0] * size[1] * channels;
        let bytes =
            bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes: len })?;
        Ok(Self::from_bytes(size, channels, bytes))
    }

    fn centre(&self, preprocessing: &Preprocessing) -> Result<Cow<'_, Self>> {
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
        let mut resized = Self::blank(size, self.channels)?;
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
