//! What a notification says, and how that is cut to fit a provider's limit.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Map, Value, json};
use unicode_segmentation::UnicodeSegmentation;

use crate::{
    journal::MessageNames,
    model::{Kind, Message, Timestamp},
};

/// How long a provider keeps a notification for a device that it cannot reach.
pub const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const NAME_BYTES_MAX: usize = 160;
/// No provider takes more, so nothing longer is kept while it waits.
const BODY_BYTES_MAX: usize = 4096;

pub struct Alert {
    pub title: Option<String>,
    body: String,
    /// What the app needs to open the message.
    pub data: Map<String, Value>,
    /// The same for all of a conversation's notifications, so that each replaces the one before. It fits the strictest
    /// provider: 32 characters of base64url.
    pub tag: String,
    pub lifetime: Duration,
}

impl Alert {
    /// Without `names`, it has no text of the user's.
    pub fn of_message(message: &Message, names: Option<&MessageNames>, hidden_text: &str) -> Self {
        let (title, body) =
            names.map_or((None, hidden_text.to_owned()), |names| preview(message, names, hidden_text));
        let mut data = Map::from_iter([
            ("conversation_id".to_owned(), json!(message.conversation_id)),
            ("seq".to_owned(), json!(message.seq)),
        ]);
        data.extend(message.thread.map(|root| ("thread".to_owned(), json!(root))));
        let lifetime = message.expires_at.map_or(LIFETIME, |at| at.since(Timestamp::now()).min(LIFETIME));
        Self { title, body, data, tag: tag(message.conversation_id.as_ref()), lifetime }
    }

    pub fn test() -> Self {
        Self {
            title: Some("Tidings".to_owned()),
            body: "This is a test notification.".to_owned(),
            data: Map::from_iter([("test".to_owned(), json!(true))]),
            tag: tag(""),
            lifetime: Duration::from_secs(300),
        }
    }

    /// Builds a payload from as much of the body as lets its JSON fit in `bytes_max`.
    pub fn fit(&self, bytes_max: usize, build: impl Fn(&str) -> Value) -> Value {
        let fits = |payload: &Value| payload.to_string().len() <= bytes_max;
        let whole = build(&self.body);
        if fits(&whole) {
            return whole;
        }
        let cut = |end: usize| build(&format!("{}…", &self.body[..end]));
        let ends = Vec::from_iter(self.body.grapheme_indices(true).map(|(start, _)| start));
        let fitting = ends.partition_point(|end| fits(&cut(*end)));
        cut(ends[fitting.saturating_sub(1)])
    }
}

fn preview(message: &Message, names: &MessageNames, hidden_text: &str) -> (Option<String>, String) {
    let name =
        |name: &Option<String>| name.as_deref().map(str::trim).filter(|name| !name.is_empty()).map(one_line);
    let sender =
        message.sender.as_ref().map(|id| name(&names.sender_name).unwrap_or_else(|| one_line(id.as_ref())));
    // In a direct conversation, one member could use the name to pass for somebody else.
    let place = name(&names.conversation_name).filter(|_| names.kind != Kind::Direct);
    let text = message.text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    let file = || message.attachments.first().map(|file| format!("📎 {}", file.facts.name));
    let text = text.or_else(file).unwrap_or_else(|| hidden_text.to_owned());
    match (place, sender) {
        (Some(place), Some(sender)) => (Some(place), shorten(&format!("{sender}: {text}"), BODY_BYTES_MAX)),
        (place, sender) => (place.or(sender), shorten(&text, BODY_BYTES_MAX)),
    }
}

fn one_line(name: &str) -> String {
    shorten(&name.replace(char::is_control, " "), NAME_BYTES_MAX)
}

/// Cuts between characters as readers see them, so that no accent or part of an emoji is left behind.
fn shorten(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.to_owned();
    }
    let starts = text.grapheme_indices(true).map(|(start, _)| start);
    format!("{}…", &text[..starts.take_while(|start| *start <= bytes_max).last().unwrap_or(0)])
}

fn tag(conversation: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, conversation.as_bytes()).as_ref()[..24])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_cut_between_whole_characters_and_its_escapes_count() {
        for character in ["a", "\"", "\u{1}", "e\u{301}", "👨‍👩‍👧"] {
            let alert = Alert { body: character.repeat(500), ..Alert::test() };
            let payload = alert.fit(200, |body| json!({"body": body}));
            let kept = payload["body"].as_str().unwrap().strip_suffix('…').unwrap();
            let cost = json!(character).to_string().len() - 2;
            assert_eq!(kept, character.repeat((200 - r#"{"body":"…"}"#.len()) / cost), "{character:?}");
        }
    }
}
