//! Reads one entry of a day in a Slack export.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde_json::{Value, json};
use url::Url;

use super::{
    emoji::emoji_named,
    reader::{Reader, items, metadata, parse_object, text},
    slack_text::{Names, plain_text},
};
use crate::{
    importer::{ids::fingerprint, report::Problem},
    model::{FileRecord, MessageRecord, Timestamp, UserRecord},
};

/// Membership is imported from the list of conversations, and a message's own entry has its last text.
const NOTICES: [&str; 6] =
    ["channel_join", "channel_leave", "group_join", "group_leave", "message_changed", "message_deleted"];

/// The file that an entry is in, and what the rest of the archive tells.
pub struct Day<'a> {
    pub conversation: &'a str,
    pub start: Option<Timestamp>,
    pub names: &'a Names,
    /// The path of each file that the archive holds, by its id.
    pub uploads: &'a HashMap<String, String>,
}

/// Reads seconds with up to six decimals. Returns the time, and the microseconds past its millisecond.
pub fn time_of(value: &Value) -> Option<(Timestamp, i64)> {
    let given = text(value)?;
    let (seconds, decimals) = given.split_once('.').unwrap_or((&given, ""));
    let seconds = seconds.parse::<u32>().ok().filter(|seconds| *seconds > 0)?;
    let micros = i64::from(format!("{decimals:0<6.6}").parse::<u32>().ok()?);
    Some((Timestamp::from_millis(i64::from(seconds) * 1000 + micros / 1000), micros % 1000))
}

pub fn read_message(reader: &mut Reader<'_>, day: &Day<'_>, json: &[u8]) -> Result<()> {
    let item = &parse_object(json)?;
    let subtype = item["subtype"].as_str().unwrap_or_default();
    if NOTICES.contains(&subtype) {
        return reader.leave_out(Problem::Notice, subtype);
    }
    let (created_at, micros) = time_of(&item["ts"]).unzip();
    let id = text(&item["ts"]).filter(|_| created_at.is_some()).unwrap_or_else(|| {
        fingerprint(&json!([item["ts"], item["user"], item["text"], day.start]).to_string())
    });
    let (body, mentions) = plain_text(&markup_of(item), day.names);
    let is_deleted = subtype == "tombstone";
    let record = MessageRecord {
        conversation_id: day.conversation.to_owned(),
        sender: if is_deleted { None } else { sender(reader, item, day.names) },
        text: Some(body),
        mentions,
        files: items(&item["files"])
            .chain(item.get("file"))
            .map(|file| file_of(file, day, subtype))
            .collect(),
        thread: text(&item["thread_ts"]).filter(|root| Some(root) != text(&item["ts"]).as_ref()),
        reactions: reactions(reader, item),
        pinned: items(&item["pinned_to"]).next().is_some()
            || day.names.pins.contains(&(day.conversation.to_owned(), id.clone())),
        created_at,
        edited_at: time_of(&item["edited"]["ts"]).map(|(time, _)| time),
        recalled_at: is_deleted.then(|| created_at.unwrap_or_else(Timestamp::now)),
        id,
        ..Default::default()
    };
    reader.add_message(record, micros.unwrap_or(0), day.start)
}

/// A user or a bot that the export does not list gets the name that the entry has for it.
fn sender(reader: &mut Reader<'_>, item: &Value, names: &Names) -> Option<String> {
    let user = text(&item["user"]).or_else(|| text(&item["comment"]["user"]));
    let name = [&item["user_profile"]["real_name"], &item["username"], &item["bot_profile"]["name"]]
        .into_iter()
        .find_map(text);
    let bot = || text(&item["bot_id"]).map(|bot| names.bots.get(&bot).cloned().unwrap_or(bot));
    let is_bot = user.is_none();
    let id = user.or_else(bot).or_else(|| Some(format!("bot:{}", name.as_ref()?)))?;
    if !names.users.contains_key(&id) {
        let metadata = metadata([("is_bot", json!(is_bot.then_some(true)))]);
        reader.add_user(
            UserRecord { id: id.clone(), name, metadata, ..Default::default() },
            false,
            Vec::new(),
        );
    }
    Some(id)
}

/// Bots write in attachments and blocks, with a summary or nothing as the text. A user's `rich_text` block repeats the text,
/// and the preview of a link adds nothing to the link.
fn markup_of(item: &Value) -> String {
    let summary = text(&item["text"]).unwrap_or_default();
    let mut lines = Vec::new();
    for block in items(&item["blocks"]).filter(|block| summary.is_empty() || block["type"] != "rich_text") {
        collect_texts(block, &mut lines);
    }
    lines.retain(|line| !summary.contains(line));
    let is_preview = |one: &&Value| {
        !summary.is_empty()
            && one["is_share"] != true
            && (one["from_url"].is_string() || one["original_url"].is_string())
    };
    lines.splice(..0, Some(summary.clone()).filter(|summary| !summary.is_empty()));
    for attachment in items(&item["attachments"]).filter(|one| !is_preview(one)) {
        let before = lines.len();
        lines.extend(text(&attachment["pretext"]));
        lines.extend(match (text(&attachment["title"]), text(&attachment["title_link"])) {
            (Some(title), Some(link)) => Some(format!("<{link}|{title}>")),
            (title, link) => title.or(link),
        });
        lines.extend(text(&attachment["text"]));
        for field in items(&attachment["fields"]) {
            lines.push(
                Vec::from_iter([&field["title"], &field["value"]].into_iter().filter_map(text)).join(": "),
            );
        }
        collect_texts(&attachment["blocks"], &mut lines);
        lines.extend(text(&attachment["image_url"]));
        if lines.len() == before {
            lines.extend(text(&attachment["fallback"]));
        }
    }
    lines.join("\n")
}

/// The parser has limited the depth.
fn collect_texts(value: &Value, lines: &mut Vec<String>) {
    match (value, value["type"].as_str()) {
        (Value::Array(values), _) => values.iter().for_each(|value| collect_texts(value, lines)),
        (_, Some("rich_text_section" | "rich_text_quote" | "rich_text_preformatted")) => {
            lines.push(items(&value["elements"]).filter_map(inline_markup).collect());
        }
        (Value::Object(_), _) if value["text"].is_string() => lines.extend(text(&value["text"])),
        (Value::Object(_), _) => {
            ["text", "fields", "elements"].iter().for_each(|field| collect_texts(&value[field], lines));
            lines.extend(text(&value["image_url"]));
        }
        _ => {}
    }
}

fn inline_markup(element: &Value) -> Option<String> {
    let field = |name: &str| text(&element[name]);
    Some(match element["type"].as_str()? {
        "link" => format!("<{}|{}>", field("url")?, field("text").unwrap_or_default()),
        "user" => format!("<@{}>", field("user_id")?),
        "channel" => format!("<#{}>", field("channel_id")?),
        "broadcast" => format!("<!{}>", field("range")?),
        "emoji" => format!(":{}:", field("name")?),
        _ => field("text")?.replace('&', "&amp;").replace('<', "&lt;"),
    })
}

fn file_of(file: &Value, day: &Day<'_>, subtype: &str) -> FileRecord {
    // A comment only names the file, which an earlier message shared.
    let path = text(&file["id"]).and_then(|id| day.uploads.get(&id)).filter(|_| subtype != "file_comment");
    let url = ["permalink", "url_private", "external_url"].iter().find_map(|field| text(&file[field]));
    FileRecord {
        name: text(&file["name"]).or_else(|| text(&file["title"])).unwrap_or_else(|| "A file".to_owned()),
        content_type: text(&file["mimetype"]),
        path: path.cloned(),
        url: url.map(without_token),
    }
}

/// An export's links carry a token that opens every file of the workspace.
fn without_token(link: String) -> String {
    let is_token = |value: &str| value.starts_with("xox");
    match Url::parse(&link) {
        Ok(mut url) if url.query_pairs().any(|(_, value)| is_token(&value)) => {
            url.set_query(None);
            url.into()
        }
        _ => link,
    }
}

fn reactions(reader: &mut Reader<'_>, item: &Value) -> BTreeMap<String, Vec<String>> {
    let mut reactions = BTreeMap::<_, Vec<_>>::new();
    for reaction in items(&item["reactions"]) {
        let Some(name) = text(&reaction["name"]) else { continue };
        let users = Vec::from_iter(items(&reaction["users"]).filter_map(text));
        if reaction["count"].as_u64() > Some(users.len() as u64) {
            reader.note(Problem::ReactionsMissing, &name);
        }
        let emoji = emoji_named(&name).map(str::to_owned).unwrap_or_else(|| {
            reader.note(Problem::CustomEmoji, &name);
            name
        });
        reactions.entry(emoji).or_default().extend(users);
    }
    reactions
}
