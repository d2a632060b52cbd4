//! Response headers and range handling for downloads. An uploaded file must never run as script in our origin, and its
//! name must never break out of a header.

use std::ops::Range;

use axum::http::{HeaderMap, HeaderName, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::FileFacts;

/// Pictures that a browser displays and cannot execute. They are served inline, as audio and video are. Any other type
/// is served as an attachment.
const INLINE_PICTURES: [&str; 12] = [
    "image/apng",
    "image/avif",
    "image/bmp",
    "image/gif",
    "image/heic",
    "image/heif",
    "image/jpeg",
    "image/jpg",
    "image/jxl",
    "image/pjpeg",
    "image/png",
    "image/webp",
];
/// Attachments of these types keep their `Content-Type`. The rest become `application/octet-stream`.
const ATTACHMENT_TYPES: [&str; 5] =
    ["application/json", "application/pdf", "application/zip", "text/csv", "text/plain"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Debug, PartialEq)]
pub enum RequestedRange {
    Whole,
    Part(Range<u64>),
    PastTheEnd,
}

pub fn headers(file: &FileFacts) -> [(HeaderName, String); 7] {
    let essence = file.content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let (disposition, content_type) = match essence.as_str() {
        essence if INLINE_PICTURES.contains(&essence) || is_media(essence) => ("inline", essence),
        essence if ATTACHMENT_TYPES.contains(&essence) => ("attachment", essence),
        _ => ("attachment", "application/octet-stream"),
    };
    // Unicode bidirectional controls can disguise a file's extension.
    let is_unsafe = |c: char| {
        c.is_control() || matches!(c, '/' | '\\' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let name = file.name.replace(is_unsafe, "_");
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._- ".contains(c), "_");
    let encoded = utf8_percent_encode(&name, ESCAPED);
    [
        (header::CONTENT_TYPE, content_type.to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("{disposition}; filename=\"{plain}\"; filename*=UTF-8''{encoded}"),
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; media-src 'self'; sandbox".to_owned()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::CACHE_CONTROL, "private, max-age=300".to_owned()),
        (header::ETAG, etag(file)),
    ]
}

/// Whether this is audio or video, under any of the many names that platforms have for a format. A subtype with a `+`
/// could be XML, which can run script, and a playlist would make the player fetch other URLs.
fn is_media(essence: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    let is_playlist = ["mpegurl", "scpls", "asx", "wax", "wvx"].iter().any(|name| essence.ends_with(name));
    matches!(essence.split_once('/'), Some(("audio" | "video", subtype)) if subtype.bytes().all(is_plain) && !is_playlist)
}

/// Whether `If-None-Match` shows that the client has the file. Proxies may have made the ETag weak.
pub fn is_cached(request: &HeaderMap, file: &FileFacts) -> bool {
    let lists = request.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
    lists
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .any(|tag| tag == "*" || tag.trim_start_matches("W/") == etag(file))
}

/// Interprets the `Range` header. Multiple ranges or a malformed range get the whole file, as RFC 9110 allows.
pub fn wanted(request: &HeaderMap, file: &FileFacts) -> RequestedRange {
    let is_same = request.get(header::IF_RANGE).is_none_or(|known| *known == etag(file));
    let range = request.get(header::RANGE).filter(|_| is_same).and_then(|range| range.to_str().ok());
    match range.and_then(|range| parse_range(range, file.size as u64)) {
        None => RequestedRange::Whole,
        Some(range) if range.is_empty() => RequestedRange::PastTheEnd,
        Some(range) => RequestedRange::Part(range),
    }
}

fn parse_range(text: &str, size: u64) -> Option<Range<u64>> {
    match text.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(count.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then(|| first..last.saturating_add(1).min(size))
        }
    }
}

/// A file never changes, so its id is a valid ETag.
fn etag(file: &FileFacts) -> String {
    format!("\"{}\"", file.id)
}
