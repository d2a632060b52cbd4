//! Brings records within the server's limits, and reports all that this changes.

use unicode_segmentation::UnicodeSegmentation;

use super::report::{Problem, Report};
use crate::{
    config::{Count, Limits},
    model::{Emoji, MessageRecord, Metadata, RawMetadata},
};

pub fn fit_text(
    field: &str,
    text: Option<String>,
    limit: Count,
    place: &str,
    report: &mut Report,
) -> Option<String> {
    let mut text = text?;
    if text.len() > limit.get() {
        report.note(Problem::Cut, place, format!("{field} is shortened"));
        text.truncate(text.floor_char_boundary(limit.get()));
    }
    Some(text)
}

pub fn fit_avatar(url: Option<String>, limits: &Limits, place: &str, report: &mut Report) -> Option<String> {
    if url.as_ref()?.len() > limits.url_bytes.get() {
        report.note(Problem::Cut, place, "avatar_url is left out");
        return None;
    }
    url
}

pub fn fit_metadata(
    metadata: Option<Metadata>,
    limits: &Limits,
    place: &str,
    report: &mut Report,
) -> Option<Metadata> {
    let checked = RawMetadata::from(metadata?).check(limits);
    let checked =
        checked.map_err(|error| report.note(Problem::Cut, place, format!("metadata is left out: {error}")));
    checked.ok().filter(|metadata| !metadata.is_empty())
}

/// Fits all but the text and the files, which [`split_text`] and the caller spread over several messages.
pub fn fit_message(message: &mut MessageRecord, limits: &Limits, place: &str, report: &mut Report) {
    message.metadata = fit_metadata(message.metadata.take(), limits, place, report);
    message.mentions = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(message.mentions.drain(..)));
    if message.mentions.len() > limits.mentions.get() {
        let count = message.mentions.split_off(limits.mentions.get()).len();
        report.note(Problem::Cut, place, format!("{count} mentions are left out"));
    }
    // The reactions must leave room in one request for the longest text.
    let is_long = message.stream.is_some()
        && message.text.as_ref().is_some_and(|text| text.len() > limits.text_bytes.get());
    let (mut bytes_left, mut emoji_left) =
        (limits.body_bytes.get() / if is_long { 8 } else { 2 }, limits.message_emoji.get());
    let mut lost = 0;
    message.reactions.retain(|emoji, users| {
        users.sort_unstable();
        users.dedup();
        let count = users.len();
        let is_kept = emoji_left > 0 && emoji.parse::<Emoji>().is_ok();
        users.retain(|user| {
            is_kept && bytes_left.checked_sub(user.len() + 3).inspect(|left| bytes_left = *left).is_some()
        });
        lost += count - users.len();
        emoji_left -= usize::from(!users.is_empty());
        !users.is_empty()
    });
    if lost > 0 {
        report.note(Problem::Cut, place, format!("{lost} reactions are left out"));
    }
}

/// The most text in one part of this message. A streamed message stays whole if the server allows its length, and its
/// JSON leaves room in one request for the rest of it.
pub fn text_bytes(message: &MessageRecord, limits: &Limits) -> usize {
    let fits = |text: &String| {
        serde_json::to_string(text).is_ok_and(|json| json.len() <= limits.body_bytes.get() / 4 * 3)
    };
    match message.stream {
        Some(_) if message.text.iter().all(fits) => limits.stream_bytes.get(),
        Some(_) => limits.stream_bytes.get().min(limits.text_bytes.get()),
        None => limits.text_bytes.get(),
    }
}

/// Cuts text into parts that join up to it again. A part ends at white space if there is any in its second half.
pub fn split_text(mut text: &str, bytes_max: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while text.len() > bytes_max {
        let reach = &text[..text.ceil_char_boundary(bytes_max + 1)];
        let ends = || reach.grapheme_indices(true).rev().filter(|(start, _)| (1..=bytes_max).contains(start));
        let after_space = ends()
            .take_while(|(start, _)| *start > bytes_max / 2)
            .find(|(start, _)| reach[..*start].ends_with(char::is_whitespace));
        let end = after_space
            .or_else(|| ends().next())
            .map_or(text.floor_char_boundary(bytes_max), |(start, _)| start);
        let (part, rest) = text.split_at(end.max(text.ceil_char_boundary(1)));
        parts.push(part);
        text = rest;
    }
    parts.extend(Some(text).filter(|text| !text.is_empty()));
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_split_at_spaces_or_between_characters_and_loses_nothing() {
        assert_eq!(split_text("one two three", 9), ["one two ", "three"]);
        assert_eq!(split_text("a bcdefghijk", 8), ["a bcdefg", "hijk"]);
        assert_eq!(split_text("e\u{301}e\u{301}e\u{301}", 7), ["e\u{301}e\u{301}", "e\u{301}"]);
        assert_eq!(split_text("e\u{301}\u{301}\u{301}", 4), ["e\u{301}", "\u{301}\u{301}"]);
    }
}
