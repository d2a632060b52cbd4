//! Removes where a picture was taken from its metadata.
//!
//! The location is overwritten in place, and the file keeps its length. So the pixels, the orientation and every offset
//! in the file stay valid, and a format that cannot be decoded here, such as HEIC, is cleaned all the same. The crates
//! for editing metadata rebuild the file instead, and each knows only some of the formats.

use memchr::{memchr, memmem};

use super::exif;

/// Bounds the work for a crafted file. A real picture has an EXIF block for each of its few images.
const BLOCKS_MAX: usize = 64;
/// An XMP packet that has one of these, in any case, is blanked whole.
const PLACE_WORDS: [&str; 6] = [":gps", "latitude", "longitude", ":location", ":city", ":country"];
/// The numbers of IPTC's fields for a place, from the content's location to the country.
const IPTC_PLACES: [u8; 7] = [26, 27, 90, 92, 95, 100, 101];
const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// Returns whether it changed the file.
pub fn remove(file: &mut [u8]) -> bool {
    match file {
        [0xFF, 0xD8, ..] => clean_jpeg(file),
        _ if file.starts_with(PNG_SIGNATURE) => clean_png(&mut file[PNG_SIGNATURE.len()..]),
        _ => clean_anywhere(file),
    }
}

fn clean_jpeg(mut rest: &mut [u8]) -> bool {
    let mut changed = false;
    while let Some(at) = memchr(0xFF, rest) {
        let length = match rest[at + 1..] {
            // What follows the image can be further images, or the video of a motion photo.
            [0xD9, ..] => break,
            // These have no length: padding, an escaped 0xFF in the pixels, and restart and start markers.
            [0x00 | 0x01 | 0xD0..=0xD8 | 0xFF, ..] => 0,
            [_, high, low, ..] => 1 + usize::from(u16::from_be_bytes([high, low])),
            _ => break,
        };
        let end = (at + 1 + length).min(rest.len());
        let (passed, after) = rest.split_at_mut(end);
        if let [0xFF, marker, _, _, payload @ ..] = &mut passed[at..] {
            changed |= clean_segment(*marker, payload);
        }
        rest = after;
    }
    changed | clean_anywhere(rest)
}

fn clean_segment(marker: u8, payload: &mut [u8]) -> bool {
    let is_unwanted = match marker {
        0xE1 if payload.starts_with(b"Exif\0") => return clean_anywhere(payload),
        // XMP, or a further segment of a long packet.
        0xE1 => names_a_place(payload),
        // Photoshop's resources, which hold IPTC and can repeat the other metadata.
        0xED if has_iptc_place(payload) => true,
        0xED => return clean_anywhere(payload),
        // C2PA repeats the EXIF data. Its signature would be void after any change to the file.
        0xEB => names_a_place(payload),
        _ => false,
    };
    if is_unwanted {
        payload.fill(0);
    }
    is_unwanted
}

fn clean_png(mut rest: &mut [u8]) -> bool {
    let mut changed = false;
    // A chunk is its length, its type, its data and a checksum, all but the data of four bytes.
    while let Some(length) = rest.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
        && rest.len().checked_sub(12).is_some_and(|room| length <= room)
    {
        let (chunk, after) = rest.split_at_mut(length + 12);
        let (checked, checksum) = chunk[4..].split_at_mut(length + 4);
        let (kind, data) = checked.split_at_mut(4);
        let (keyword, text) = data.split_at(memchr(0, data).unwrap_or(0));
        // Editors put EXIF, IPTC and XMP in text chunks. Those that are compressed or in hex go unread.
        let is_compressed = kind == b"zTXt" || kind == b"iTXt" && text.starts_with(&[0, 1]);
        let may_have_place = match kind == b"caBX" || keyword.starts_with(b"XML:") {
            true => is_compressed || names_a_place(data),
            false => keyword.starts_with(b"Raw profile") || names_a_place(keyword),
        };
        let is_cleaned = match &*kind {
            b"eXIf" => clean_anywhere(data),
            b"tEXt" | b"zTXt" | b"iTXt" | b"caBX" if may_have_place => {
                // The case of these letters marks a private chunk, which decoders skip.
                kind.copy_from_slice(b"voId");
                data.fill(0);
                true
            }
            _ => false,
        };
        if is_cleaned {
            checksum.copy_from_slice(&crc32fast::hash(checked).to_be_bytes());
            changed = true;
        }
        rest = after;
    }
    changed | clean_anywhere(rest)
}

/// Finds metadata by its own signatures, for the containers that store it uncompressed and without a checksum.
fn clean_anywhere(bytes: &mut [u8]) -> bool {
    let starts =
        |bytes: &[u8], signature: &[u8]| Vec::from_iter(memmem::find_iter(bytes, signature).take(BLOCKS_MAX));
    let mut changed = false;
    for header in exif::HEADERS {
        for start in starts(bytes, header) {
            changed |= exif::erase_gps(&mut bytes[start..]);
        }
    }
    // A video's coordinates, in an atom with their length and a language code.
    for start in starts(bytes, b"\xA9xyz\0") {
        if let [length, _, _, text @ ..] = &mut bytes[start + 5..]
            && let Some(text @ [b'+' | b'-', .., b'/']) = text.get_mut(..usize::from(*length))
        {
            text.iter_mut().filter(|byte| byte.is_ascii_digit()).for_each(|digit| *digit = b'0');
            changed = true;
        }
    }
    changed | blank_xmp(bytes)
}

fn blank_xmp(mut rest: &mut [u8]) -> bool {
    const END: &[u8] = b"</rdf:RDF>";
    let mut changed = false;
    while let Some(start) = memmem::find(rest, b"<rdf:RDF")
        && let Some(length) = memmem::find(&rest[start..], END)
    {
        let (packet, after) = rest[start..].split_at_mut(length + END.len());
        // Anything but text in between means that the container interrupts the packet, and must not be overwritten.
        if packet.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
            && names_a_place(packet)
        {
            packet.fill(b' ');
            changed = true;
        }
        rest = after;
    }
    changed
}

fn names_a_place(text: &[u8]) -> bool {
    PLACE_WORDS
        .iter()
        .any(|word| text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes())))
}

fn has_iptc_place(resources: &[u8]) -> bool {
    resources.windows(3).any(|tag| tag[..2] == [0x1C, 2] && IPTC_PLACES.contains(&tag[2]))
}
