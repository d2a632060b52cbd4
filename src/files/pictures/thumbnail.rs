//! Decodes a picture within limits, and encodes a small upright copy of it.

use std::io::Cursor;

use image::{
    DynamicImage, ImageDecoder, ImageEncoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits,
    codecs::{jpeg::JpegEncoder, png::PngEncoder},
    error::{LimitError, LimitErrorKind},
    metadata::Orientation,
};

use super::webp;

const SIDE_MAX: u32 = 640;
const JPEG_QUALITY: u8 = 80;
/// A picture of the most pixels allowed may have four channels of 8 bits. One with more bits must be smaller.
const BYTES_PER_PIXEL: u64 = 4;
const PROFILE_BYTES_MAX: usize = 16 << 10;

pub struct Thumbnail {
    pub bytes: Vec<u8>,
    pub format: ImageFormat,
    /// The size of the picture itself, once it is turned upright.
    pub source_width: u32,
    pub source_height: u32,
}

impl Thumbnail {
    /// An animation gives its first frame.
    pub fn of(picture: &[u8], pixels_max: u64) -> ImageResult<Self> {
        let mut limits = Limits::default();
        limits.max_alloc = Some(pixels_max * BYTES_PER_PIXEL);
        let mut reader = ImageReader::new(Cursor::new(picture)).with_guessed_format()?;
        if reader.format() == Some(ImageFormat::WebP) && !webp::is_within(picture, pixels_max) {
            return Err(ImageError::Limits(LimitError::from_kind(LimitErrorKind::InsufficientMemory)));
        }
        reader.limits(limits.clone());
        let mut decoder = reader.into_decoder()?;
        let (width, height) = decoder.dimensions();
        // The decoder's own limit does not cover the buffer that it fills.
        limits.reserve(decoder.total_bytes().max(u64::from(width) * u64::from(height) * BYTES_PER_PIXEL))?;
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        // Phones take pictures in a wide colour space, which looks dull without its profile.
        let is_for_rgb = |profile: &Vec<u8>| profile.get(16..20).is_some_and(|space| space == b"RGB ");
        let profile = decoder.icc_profile().ok().flatten().filter(is_for_rgb);
        let profile = profile.filter(|profile| profile.len() <= PROFILE_BYTES_MAX);

        let mut small = DynamicImage::from_decoder(decoder)?;
        if width.max(height) > SIDE_MAX {
            small = small.thumbnail(SIDE_MAX, SIDE_MAX);
        }
        small.apply_orientation(orientation);
        let mut bytes = Vec::new();
        let rgba = small.to_rgba8();
        let format = if rgba.pixels().any(|pixel| pixel[3] < u8::MAX) {
            encode(rgba.into(), profile, PngEncoder::new(&mut bytes))?;
            ImageFormat::Png
        } else {
            encode(small.to_rgb8().into(), profile, JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
            ImageFormat::Jpeg
        };
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let is_sideways = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
        let (source_width, source_height) = if is_sideways { (height, width) } else { (width, height) };
        Ok(Self { bytes, format, source_width, source_height })
    }
}

fn encode(image: DynamicImage, profile: Option<Vec<u8>>, mut encoder: impl ImageEncoder) -> ImageResult<()> {
    if let Some(profile) = profile {
        encoder.set_icc_profile(profile).map_err(ImageError::Unsupported)?;
    }
    image.write_with_encoder(encoder)
}
