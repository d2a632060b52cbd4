//! Reads Stream's import format: records of `type` and `item`, in which an app's own fields lie beside Stream's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::reader::{Flaw, Reader, items, metadata, parse_object, precise_time, required, text};
use crate::{
    importer::{ids::fingerprint, report::Problem, stage::Relation},
    model::{
        ConversationRecord, FileRecord, Kind, MemberRecord, MessageRecord, Metadata, Posting, Role,
        Timestamp, UserRecord,
    },
};

// The fields that are Stream's own. Any other goes into the metadata.
const USER_FIELDS: &str = "id name image role teams teams_role created_at updated_at deleted_at deactivated_at last_active \
    online invisible banned ban_expires language push_notifications push_preferences privacy_settings blocked_user_ids \
    channel_mutes user_mutes";
const CHANNEL_FIELDS: &str = "id type cid name team member_ids created_by created_at updated_at frozen disabled truncated_at banned_users deleted_at";
const MESSAGE_FIELDS: &str = "id type channel_id channel_type channel_member_ids user user_id text html created_at \
    updated_at deleted_at message_text_updated_at parent_id quoted_message_id show_in_channel mentioned_users_ids \
    mentioned_users attachments pinned pinned_at pinned_by pinned_by_id pin_expires silent restricted_visibility shadowed";

pub fn read_record(reader: &mut Reader<'_>, json: &[u8]) -> Result<()> {
    let record = parse_object(json)?;
    let item = &record["item"];
    match &*required(&record, "type")? {
        "user" => read_user(reader, item),
        "channel" => read_channel(reader, item),
        "member" => read_member(reader, item),
        "message" => read_message(reader, item, json),
        "reaction" => {
            let [message, emoji, user] = ["message_id", "type", "user_id"].map(|field| required(item, field));
            reader.stage.add_reaction(&message?, &emoji?, &user?, &reader.place)
        }
        other => reader.leave_out(Problem::Unsupported, format!("a record of type {other}")),
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    precise_time(value).map(|(time, _)| time)
}

/// Whether a time is given, even if it cannot be read. Go writes the year 1 for none.
fn is_set(value: &Value) -> bool {
    text(value).is_some_and(|time| !time.starts_with("0001-") && time != "0")
}

fn for_ever() -> Timestamp {
    Timestamp::from_millis(i64::MAX)
}

/// A user is given by their id, or as an object that has it.
fn user_in(value: &Value) -> Option<String> {
    text(value).or_else(|| text(&value["id"]))
}

fn own_fields<'a>(item: &'a Value, known: &'static str) -> impl Iterator<Item = (&'a str, Value)> {
    let fields = item.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    fields
        .filter(move |(name, _)| !known.split_whitespace().any(|one| one == *name))
        .map(|(name, value)| (name, value.clone()))
}

fn read_user(reader: &mut Reader<'_>, item: &Value) -> Result<()> {
    let id = required(item, "id")?;
    for blocked in items(&item["blocked_user_ids"]).filter_map(text) {
        reader.stage.add_relation(Relation::Block, &id, &blocked, &reader.place)?;
    }
    let is_shut_out =
        item["banned"] == true || ["deactivated_at", "deleted_at"].iter().any(|field| is_set(&item[field]));
    let record = UserRecord {
        id,
        name: text(&item["name"]),
        avatar_url: text(&item["image"]),
        metadata: metadata(own_fields(item, USER_FIELDS)),
        tenant: items(&item["teams"]).find_map(text),
        banned_until: is_shut_out.then(|| time(&item["ban_expires"]).unwrap_or_else(for_ever)),
        username: None,
    };
    reader.add_user(record, true, Vec::new());
    Ok(())
}

/// A channel is named by its type and its id, or else by its type and its members.
struct ChannelName {
    /// Unique in the archive.
    source: String,
    id: String,
    members: BTreeSet<String>,
}

impl ChannelName {
    /// `prefix` starts the name of each field.
    fn read(item: &Value, prefix: &str) -> Result<Self> {
        let field = |name: &str| &item[format!("{prefix}{name}")];
        let members = BTreeSet::from_iter(items(field("member_ids")).filter_map(text));
        let id = match text(field("id")) {
            Some(id) => id,
            None if members.is_empty() => return Err(Flaw(format!("it has no `{prefix}id`")).into()),
            None => format!("members-{}", fingerprint(&format!("{members:?}"))),
        };
        // The usual type is left out, so that an export of Tidings names the conversation in the same way.
        let kind = text(field("type")).filter(|kind| kind != "messaging");
        Ok(Self { source: kind.map_or(id.clone(), |kind| format!("{kind}:{id}")), id, members })
    }

    fn add_members(&self, reader: &mut Reader<'_>) -> Result<()> {
        self.members.iter().try_for_each(|user| {
            let record = MemberRecord {
                conversation_id: self.source.clone(),
                user: user.clone(),
                ..Default::default()
            };
            reader.stage.add_member(&record, &reader.place)
        })
    }
}

fn read_channel(reader: &mut Reader<'_>, item: &Value) -> Result<()> {
    let name = ChannelName::read(item, "")?;
    let kind = match text(&item["id"]) {
        _ if item["type"] == "livestream" => Kind::Channel,
        None if name.members.len() == 2 => Kind::Direct,
        _ => Kind::Group,
    };
    let record = ConversationRecord {
        name: text(&item["name"]),
        metadata: metadata(own_fields(item, CHANNEL_FIELDS)),
        posting: if item["frozen"] == true || item["disabled"] == true {
            Posting::Nobody
        } else {
            Posting::Members
        },
        tenant: text(&item["team"]),
        created_at: time(&item["created_at"]),
        dissolved: is_set(&item["deleted_at"]),
        ..ConversationRecord::new(name.id.clone(), kind)
    };
    reader.add_conversation(&name.source, &record)?;
    if let Some(creator) = user_in(&item["created_by"]) {
        reader.stage.set_creator(&name.source, &creator)?;
    }
    if is_set(&item["truncated_at"]) {
        reader.stage.truncate(&name.source, time(&item["truncated_at"]).unwrap_or_else(for_ever))?;
    }
    name.add_members(reader)
}

fn read_member(reader: &mut Reader<'_>, item: &Value) -> Result<()> {
    if is_set(&item["invite_rejected_at"]) || item["invited"] == true && !is_set(&item["invite_accepted_at"])
    {
        return reader.leave_out(Problem::Hidden, "an invitation that was not accepted");
    }
    let is_banned = item["banned"] == true || item["shadow_banned"] == true;
    let is_moderator = item["is_moderator"] == true || item["channel_role"] == "channel_moderator";
    let record = MemberRecord {
        conversation_id: ChannelName::read(item, "channel_")?.source,
        user: required(item, "user_id")?,
        role: is_moderator.then_some(Role::Admin),
        silenced_until: is_banned.then(|| time(&item["ban_expires"]).unwrap_or_else(for_ever)),
        ..Default::default()
    };
    reader.stage.add_member(&record, &reader.place)?;
    let hidden_before = &item["hide_messages_before"];
    if is_set(hidden_before) {
        reader.stage.hide_before(&record, time(hidden_before).unwrap_or_else(for_ever))?;
    }
    Ok(())
}

fn read_message(reader: &mut Reader<'_>, item: &Value, json: &[u8]) -> Result<()> {
    // Here every member would see it.
    if item["shadowed"] == true
        || item["type"] == "ephemeral"
        || item["type"] == "error"
        || items(&item["restricted_visibility"]).next().is_some()
    {
        return reader.leave_out(Problem::Hidden, "a message that only some members could see");
    }
    let channel = ChannelName::read(item, "channel_")?;
    channel.add_members(reader)?;
    let (created_at, micros) = precise_time(&item["created_at"]).unzip();
    let is_deleted = item["type"] == "deleted" || is_set(&item["deleted_at"]);
    let mentions = items(&item["mentioned_users_ids"]).chain(items(&item["mentioned_users"]));
    let is_pinned = item["pinned"] == true || time(&item["pinned_at"]).is_some();
    let record = MessageRecord {
        conversation_id: channel.source,
        id: text(&item["id"]).unwrap_or_else(|| fingerprint(&String::from_utf8_lossy(json))),
        sender: user_in(&item["user"])
            .or_else(|| text(&item["user_id"]))
            .filter(|_| item["type"] != "system"),
        text: text(&item["text"]),
        metadata: message_metadata(item),
        mentions: mentions.filter_map(user_in).collect(),
        files: items(&item["attachments"]).filter_map(link).collect(),
        thread: text(&item["parent_id"]),
        reply_to: text(&item["quoted_message_id"]),
        pinned: is_pinned && time(&item["pin_expires"]).is_none_or(|end| end > Timestamp::now()),
        created_at,
        edited_at: time(&item["message_text_updated_at"]),
        recalled_at: is_deleted
            .then(|| time(&item["deleted_at"]).or(created_at).unwrap_or_else(Timestamp::now)),
        ..Default::default()
    };
    // A reply that has its root's time must still follow it.
    let micros = (micros.unwrap_or(0) + i64::from(record.thread.is_some())).min(999);
    reader.add_message(record, micros, None)
}

/// An attachment that has no link is of the app's own kind, and is kept as it is.
fn message_metadata(item: &Value) -> Option<Metadata> {
    let others = Vec::from_iter(items(&item["attachments"]).filter(|one| link(one).is_none()).cloned());
    let others =
        Some(others).filter(|others| !others.is_empty()).map(|others| ("attachments", others.into()));
    metadata(own_fields(item, MESSAGE_FIELDS).chain(others))
}

fn link(attachment: &Value) -> Option<FileRecord> {
    let first_of = |fields: &[&str]| fields.iter().find_map(|field| text(&attachment[field]));
    let url = first_of(&["og_scrape_url", "asset_url", "image_url", "title_link", "thumb_url"])?;
    let name = first_of(&["title", "fallback", "type"]).unwrap_or_else(|| "file".to_owned());
    Some(FileRecord { name, url: Some(url), ..Default::default() })
}
