use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage, Rgba, RgbaImage, metadata::Orientation};

use super::*;

/// The latitude's three fractions, which are the same bytes in either order.
const LATITUDE: [u8; 24] = [0x5A; 24];
const XMP: &str =
    r#"<x:xmpmeta><rdf:RDF><rdf:Description exif:GPSLatitude="52,31.0N"/></rdf:RDF></x:xmpmeta>"#;

/// An EXIF block whose GPS pointer comes before its orientation, which is a quarter turn.
fn exif(is_big_endian: bool) -> Vec<u8> {
    let mut block = exif::HEADERS[usize::from(is_big_endian)].to_vec();
    let pointer = [(0x8825, 2), (4, 2), (1, 4), (38, 4)];
    let orientation = [(0x112, 2), (3, 2), (1, 4), (6, 2), (0, 2)];
    let gps = [(1, 2), (2, 2), (5, 2), (3, 4), (56, 4), (0, 4)];
    for (number, length) in [&[(8_u32, 4), (2, 2)][..], &pointer, &orientation, &[(0, 4)], &gps].concat() {
        let mut bytes = number.to_le_bytes()[..length].to_vec();
        if is_big_endian {
            bytes.reverse();
        }
        block.extend(bytes);
    }
    [&block[..], &LATITUDE].concat()
}

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn gradient(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| Rgb([x as u8, y as u8, 255]))
}

fn jpeg_with(segments: &[(u8, &[u8])]) -> Vec<u8> {
    let plain = encoded(gradient(30, 20), ImageFormat::Jpeg);
    let segment = |(marker, data): &(u8, &[u8])| {
        [&[0xFF, *marker][..], &(data.len() as u16 + 2).to_be_bytes(), data].concat()
    };
    [&plain[..2], &Vec::from_iter(segments.iter().flat_map(segment)), &plain[2..]].concat()
}

fn png_with(chunks: &[(&str, &[u8])]) -> Vec<u8> {
    let plain = encoded(gradient(30, 20), ImageFormat::Png);
    let chunk = |(kind, data): &(&str, &[u8])| {
        let checked = [kind.as_bytes(), data].concat();
        [&(data.len() as u32).to_be_bytes()[..], &checked, &crc32fast::hash(&checked).to_be_bytes()].concat()
    };
    [&plain[..33], &Vec::from_iter(chunks.iter().flat_map(chunk)), &plain[33..]].concat()
}

fn webp_with(exif: Vec<u8>) -> Vec<u8> {
    use image::ImageEncoder;
    let mut bytes = Vec::new();
    let mut encoder = image::codecs::webp::WebPEncoder::new_lossless(&mut bytes);
    encoder.set_exif_metadata(exif).unwrap();
    gradient(30, 20).write_with_encoder(encoder).unwrap();
    bytes
}

fn decoded(file: &[u8]) -> (Orientation, DynamicImage) {
    let mut decoder =
        ImageReader::new(Cursor::new(file)).with_guessed_format().unwrap().into_decoder().unwrap();
    (decoder.orientation().unwrap(), DynamicImage::from_decoder(decoder).unwrap())
}

fn has_location(file: &[u8]) -> bool {
    [&LATITUDE[..8], b"52,31", b"Berlin", b"+52.5"]
        .iter()
        .any(|part| memchr::memmem::find(file, part).is_some())
}

fn located(is_big_endian: bool) -> [Vec<u8>; 3] {
    let exif = exif(is_big_endian);
    let app1 = [b"Exif\0\0", &exif[..]].concat();
    let xmp = format!("http://ns.adobe.com/xap/1.0/\0{XMP}");
    let first = jpeg_with(&[
        (0xE1, &app1),
        (0xE1, xmp.as_bytes()),
        (0xED, b"Photoshop 3.0\0\x1C\x02\x5A\0\x06Berlin"),
    ]);
    let video = b"udta\xA9xyz\0\x12\x15\xC7+52.5200+013.4050/";
    let text = format!("XML:com.adobe.xmp\0\0\0\0\0{XMP}");
    [
        [&first[..], &jpeg_with(&[(0xE1, &app1)]), video].concat(),
        png_with(&[("eXIf", &exif), ("iTXt", text.as_bytes()), ("tEXt", b"exif:GPSLatitude\x0052,31")]),
        webp_with(exif),
    ]
}

#[test]
fn the_location_goes_and_the_pixels_and_the_orientation_stay() {
    for file in [true, false].into_iter().flat_map(located) {
        let mut cleaned = file.clone();
        assert!(is_picture(&file[..SIGNATURE_BYTES]) && has_location(&file));
        assert!(location::remove(&mut cleaned) && !has_location(&cleaned));
        assert_eq!(decoded(&cleaned), (Orientation::Rotate90, decoded(&file).1));

        let thumbnail = Thumbnail::of(&file, 1 << 20).unwrap();
        assert_eq!((thumbnail.source_width, thumbnail.source_height), (20, 30));
        let (orientation, small) = decoded(&thumbnail.bytes);
        assert_eq!((orientation, small.width(), small.height()), (Orientation::NoTransforms, 20, 30));
        assert!(!has_location(&thumbnail.bytes));
    }
}

#[test]
fn a_format_that_cannot_be_decoded_loses_its_location_too() {
    let mut heic =
        [b"\0\0\0\x18ftypheic\0\0\0\0mdat\0\0\0\x06Exif\0\0", &exif(true)[..], XMP.as_bytes(), b"pixels"]
            .concat();
    assert!(is_picture(&heic) && location::remove(&mut heic));
    assert!(!has_location(&heic) && heic.ends_with(b"pixels"));
    assert!(Thumbnail::of(&heic, 1 << 20).is_err());
    assert!(!is_picture(b"\0\0\0\x18ftypM4A \0\0\0\0") && !is_picture(b""));
}

#[test]
fn a_picture_without_a_location_is_not_changed() {
    let xmp =
        r#"<rdf:RDF><rdf:Description hdrgm:HDRCapacityMax="2" exif:UserComment="Screenshot"/></rdf:RDF>"#;
    let plain = [ImageFormat::Gif, ImageFormat::WebP].map(|format| encoded(gradient(64, 64), format));
    let annotated = [
        jpeg_with(&[(0xE1, xmp.as_bytes()), (0xED, b"Photoshop 3.0\0\x1C\x02\x78\0\x01a")]),
        png_with(&[("iTXt", format!("XML:com.adobe.xmp\0\0\0\0\0{xmp}").as_bytes())]),
    ];
    for file in plain.into_iter().chain(annotated) {
        let mut cleaned = file.clone();
        assert!(!location::remove(&mut cleaned) && cleaned == file);
    }
}

#[test]
fn a_webp_that_declares_more_than_it_may_is_not_decoded() {
    let file = webp_with(exif(true));
    let length_at = memchr::memmem::find(&file, b"EXIF").unwrap() + 4;
    let endless_chunk = [&file[..length_at], &[0xFE, 0xFF, 0xFF, 0xFF], &file[length_at + 4..]].concat();
    let huge_frame = [&file[..], b"VP8 \x0A\0\0\0\0\0\0\x9D\x01\x2A\xFF\x3F\xFF\x3F"].concat();
    assert_eq!(
        [file, endless_chunk, huge_frame].map(|file| webp::is_within(&file, 1 << 26)),
        [true, false, false]
    );
}

#[test]
fn no_cut_and_no_damaged_byte_makes_the_cleaning_panic() {
    for file in located(true) {
        for at in 0..file.len() {
            let mut cut = file[..at].to_vec();
            location::remove(&mut cut);
            assert_eq!(cut.len(), at);
            for byte in [0, 8, 0xFF] {
                let mut damaged = file.clone();
                damaged[at] = byte;
                location::remove(&mut damaged);
            }
        }
    }
}

#[test]
fn a_thumbnail_fits_its_box_keeps_transparency_and_needs_a_picture_within_the_limit() {
    let size_of = |file: &[u8]| {
        let thumbnail = Thumbnail::of(file, 1 << 20).unwrap();
        let small = decoded(&thumbnail.bytes).1;
        (thumbnail.format, small.width(), small.height())
    };
    assert_eq!(size_of(&encoded(gradient(1280, 100), ImageFormat::Png)), (ImageFormat::Jpeg, 640, 50));
    assert_eq!(size_of(&encoded(gradient(1, 9000), ImageFormat::Png)), (ImageFormat::Jpeg, 1, 640));
    let clear = RgbaImage::from_pixel(8, 4, Rgba([0; 4]));
    assert_eq!(size_of(&encoded(clear, ImageFormat::Png)), (ImageFormat::Png, 8, 4));

    let file = encoded(gradient(300, 300), ImageFormat::Jpeg);
    assert!(Thumbnail::of(&file, 300 * 300).is_ok() && Thumbnail::of(&file, 300 * 300 - 1).is_err());
}
