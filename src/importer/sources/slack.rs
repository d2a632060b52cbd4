//! Reads a Slack export: lists of users and of conversations, and a folder of days for each conversation.
//!
//! The lists may be at any depth, since an export that was zipped again has a top folder, and one of an Enterprise Grid
//! has a folder for each team.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    reader::{Reader, items, metadata, parse_object, required, text},
    slack_message::{Day, read_message, time_of},
    slack_text::{Names, plain_text},
};
use crate::{
    importer::archive::{Archive, normal, split_path},
    model::{ConversationRecord, Kind, MemberRecord, Posting, Timestamp, UserRecord},
};

const USER_LISTS: [&str; 2] = ["users.json", "org_users.json"];
const CONVERSATION_LISTS: [&str; 4] = ["channels.json", "groups.json", "dms.json", "mpims.json"];

pub fn is_list_of_conversations(path: &str) -> bool {
    CONVERSATION_LISTS.contains(&split_path(path).1)
}

pub fn is_day(path: &str) -> bool {
    day_of(path).is_some()
}

/// The start of the day in a name such as `2021-03-04.json`, or a copy's `2021-03-04 (1).json`.
fn day_of(path: &str) -> Option<Timestamp> {
    serde_json::from_value(json!(format!("{}T00:00:00Z", split_path(path).1.get(..10)?))).ok()
}

pub fn read(archive: &mut Archive, files: &[String], reader: &mut Reader<'_>) -> Result<()> {
    reader.stage.has_all_members = true;
    let mut names = Names::default();
    for path in files.iter().filter(|path| USER_LISTS.contains(&split_path(path).1)) {
        reader
            .each_record(archive, path, |reader, json| read_user(reader, &parse_object(json)?, &mut names))?;
    }
    // Each conversation's id, by the path of its folder.
    let mut folders = HashMap::new();
    for path in files.iter().filter(|path| is_list_of_conversations(path)) {
        let (root, list) = split_path(path);
        reader.each_record(archive, path, |reader, json| {
            let item = parse_object(json)?;
            let id = read_conversation(reader, &item, list, &mut names)?;
            for name in text(&item["name"]).iter().chain([&id]) {
                folders.entry(folder_key(&format!("{root}{name}/"))).or_insert_with(|| id.clone());
            }
            Ok(())
        })?;
    }
    let uploads =
        archive.under("").filter_map(|path| Some((upload_id(path)?.to_owned(), path.to_owned()))).collect();
    for path in files {
        let (folder, _) = split_path(path);
        let (listed, start) = (folders.get(&folder_key(folder)), day_of(path));
        if listed.is_some() || start.is_some() {
            let conversation = listed.map_or(split_path(folder.trim_end_matches('/')).1, String::as_str);
            let day = Day { conversation, start, names: &names, uploads: &uploads };
            reader.each_record(archive, path, |reader, json| read_message(reader, &day, json))?;
        }
    }
    Ok(())
}

/// Some tools change the case of a folder's name.
fn folder_key(folder: &str) -> String {
    normal(folder).to_lowercase()
}

/// The id of the file at this path, if it is one. Slack exports no files, but tools add them as `__uploads/ID/NAME` or as
/// `CONVERSATION/attachments/ID-NAME`.
pub fn upload_id(path: &str) -> Option<&str> {
    match Vec::from_iter(path.rsplit('/').take(3))[..] {
        [_, id, "__uploads"] => Some(id),
        [name, "attachments", ..] => name.split_once('-').map(|(id, _)| id).filter(|id| id.starts_with('F')),
        _ => None,
    }
}

/// A profile here is shown to other users, so the e-mail address serves only the user map.
fn read_user(reader: &mut Reader<'_>, item: &Value, names: &mut Names) -> Result<()> {
    let (id, profile) = (required(item, "id")?, &item["profile"]);
    let name = [&profile["real_name"], &item["real_name"], &profile["display_name"], &item["name"]]
        .into_iter()
        .find_map(text);
    let flag = |field: &str| if item[field] == true { json!(true) } else { Value::Null };
    let record = UserRecord {
        id: id.clone(),
        name: name.clone(),
        avatar_url: ["image_192", "image_72"].iter().find_map(|field| text(&profile[field])),
        metadata: metadata([("is_bot", flag("is_bot")), ("deactivated", flag("deleted"))]),
        ..Default::default()
    };
    // An Enterprise Grid lists a user again for each team.
    if !names.users.contains_key(&id) {
        reader.add_user(
            record,
            true,
            [&item["name"], &profile["email"]].into_iter().filter_map(text).collect(),
        );
        names.bots.extend(text(&profile["bot_id"]).map(|bot| (bot, id.clone())));
        names.users.insert(id.clone(), name.unwrap_or(id));
    }
    Ok(())
}

/// Returns its id.
fn read_conversation(reader: &mut Reader<'_>, item: &Value, list: &str, names: &mut Names) -> Result<String> {
    let id = required(item, "id")?;
    // The name of a group of direct messages is made from its members' handles, and is not for showing.
    let name = text(&item["name"]).filter(|_| list == "channels.json" || list == "groups.json");
    let note = |field: &str| json!(text(&item[field]["value"]).map(|value| plain_text(&value, names).0));
    let is_private = (list == "groups.json").then_some(true);
    let record = ConversationRecord {
        name: name.clone(),
        metadata: metadata([
            ("topic", note("topic")),
            ("purpose", note("purpose")),
            ("is_private", json!(is_private)),
        ]),
        posting: if item["is_archived"] == true { Posting::Nobody } else { Posting::Members },
        created_at: time_of(&item["created"]).map(|(time, _)| time),
        ..ConversationRecord::new(id.clone(), if list == "dms.json" { Kind::Direct } else { Kind::Group })
    };
    reader.add_conversation(&id, &record)?;
    if let Some(creator) = text(&item["creator"]) {
        reader.stage.set_creator(&id, &creator)?;
    }
    for user in items(&item["members"]).filter_map(text) {
        reader.stage.add_member(
            &MemberRecord { conversation_id: id.clone(), user, ..Default::default() },
            &reader.place,
        )?;
    }
    names.pins.extend(items(&item["pins"]).filter_map(|pin| Some((id.clone(), text(&pin["id"])?))));
    names.channels.extend(name.map(|name| (id.clone(), name)));
    Ok(id)
}
