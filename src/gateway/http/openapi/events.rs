//! `Event` as a union with a member for each type, so that a generated client knows each event's `data`.
//!
//! The server passes most of that data through as stored JSON. `scripts/test-generated` checks real events against these
//! schemas.

use serde_json::{Value, json};

use super::schema::{Schemas, any_of_names, list, name_for, named, nullable, of_type, partial, tag, whole};
use crate::model::{EventType, NOTICE_TYPE, REPORT_TYPE};

pub fn describe(schemas: &mut Schemas) {
    let envelope = schemas.remove("Event").expect("some route returns events");
    let types = schemas.remove("EventType").expect("an event has a type");
    let types: Vec<EventType> =
        serde_json::from_value(types["enum"].clone()).expect("they are the enum's names");
    let event = |description: &str, kind: Value, data: Value| {
        let mut event = envelope.clone();
        event["description"] = json!(description);
        event["properties"]["type"] = kind;
        event["properties"]["data"] = data;
        event
    };

    let (mut members, mut known) = (Vec::new(), vec![NOTICE_TYPE.to_owned(), REPORT_TYPE.to_owned()]);
    for (kind, (data_name, fields)) in
        types.into_iter().filter_map(|kind| Some((kind.to_string(), data_of(kind)?)))
    {
        schemas.insert(
            data_name.to_owned(),
            partial("It is empty if the reader may not see the event.", fields),
        );
        let name = name_for(&kind, "Event");
        let mut schema = event(&format!("The event `{kind}`."), tag(&kind), named(data_name));
        if kind == EventType::ContactUpdated.to_string() {
            schema = without_conversation(schema);
        }
        schemas.insert(name.clone(), schema);
        members.push((kind.clone(), name));
        known.push(kind);
    }
    // This member lets a generated client read a later version's events.
    let other = event(
        "An event of a type that this version does not know. Pass over it.",
        json!({"type": "string", "not": {"enum": known}}),
        of_type("object"),
    );
    members.push((EventType::Unknown.to_string(), "OtherEvent".to_owned()));
    let mut union = any_of_names(&Vec::from_iter(members.iter().map(|(_, name)| name)));
    let mapping =
        Value::from_iter(members.into_iter().map(|(kind, name)| (kind, named(&name)["$ref"].take())));
    union["discriminator"] = json!({"propertyName": "type", "mapping": mapping});
    union["description"] =
        json!("Something that happened in a conversation. Its `type` tells which member it is.");

    let notice = event(
        "An offline notice: the members who have not acknowledged a message on any active connection.",
        tag(NOTICE_TYPE),
        named("NoticeData"),
    );
    let recipient = json!({"user": named("UserId"), "mentioned": of_type("boolean"), "muted": of_type("boolean"), "unread_total": {"type": ["integer", "null"]}});
    let notice_data = json!({"message": named("Message"), "sender_name": nullable(of_type("string")), "conversation_name": nullable(of_type("string")), "recipients": list(named("NoticeRecipient"))});
    let thread =
        json!({"message_seq": named("Seq"), "reply_count": of_type("integer"), "updated_seq": named("Seq")});
    let rest = [
        ("Event", union),
        ("OtherEvent", without_conversation(other)),
        ("ReportEvent", event("A member has reported a message.", tag(REPORT_TYPE), named("ReportData"))),
        ("ReportData", whole("The report as it is now.", json!({"report": named("Report")}))),
        ("ThreadCount", whole("A root's `reply_count`, as of its `updated_seq`.", thread)),
        ("NoticeEvent", notice),
        ("NoticeData", whole("A message, and whom to notify of it.", notice_data)),
        ("NoticeRecipient", whole("A member to notify.", recipient)),
    ];
    schemas.extend(rest.map(|(name, schema)| (name.to_owned(), schema)));
}

/// Makes an event's `conversation_id` optional.
fn without_conversation(mut event: Value) -> Value {
    event["required"]
        .as_array_mut()
        .into_iter()
        .for_each(|names| names.retain(|name| name != "conversation_id"));
    event
}

/// The name and the fields of the type's `data`.
fn data_of(kind: EventType) -> Option<(&'static str, Value)> {
    use EventType::*;
    let (seq, count, threads) = (named("Seq"), of_type("integer"), list(named("ThreadCount")));
    let seqs = list(seq.clone());
    Some(match kind {
        ConversationCreated | ConversationUpdated | ConversationDissolved => {
            ("ConversationData", json!({"conversation": named("Conversation")}))
        }
        MemberAdded | MemberUpdated | MemberRemoved => (
            "MembersData",
            json!({"members": list(named("Standing")), "member_count": count, "banned": of_type("boolean")}),
        ),
        MessageCreated | MessageEdited => {
            ("MessageData", json!({"message": named("Message"), "thread_reply_count": count}))
        }
        MessageRecalled | MessagePinned | MessageUnpinned => ("MessageSeqData", json!({"message_seq": seq})),
        ReactionAdded | ReactionRemoved => (
            "ReactionData",
            json!({"message_seq": seq, "emoji": named("Emoji"), "count": count, "removed_by": nullable(named("UserId"))}),
        ),
        ReadUpdated => (
            "ReadData",
            json!({"read_seq": seq, "unread_count": count, "unread_mentions": count, "last_seq": seq}),
        ),
        SettingsUpdated => ("SettingsData", json!({"me": named("Me"), "last_seq": seq})),
        MessagesHidden => ("HiddenData", json!({"seqs": seqs, "threads": threads})),
        HistoryCleared => ("ClearedData", json!({"through_seq": seq})),
        HistoryExpired => ("ExpiredData", json!({"through_seq": seq, "seqs": seqs, "threads": threads})),
        HistoryImported => ("ImportedData", json!({"through_seq": seq})),
        MessagesPurged => (
            "PurgedData",
            json!({"user": named("UserId"), "after_seq": seq, "through_seq": seq, "threads": threads, "kept": seqs}),
        ),
        ContactUpdated => {
            ("ContactData", json!({"user": named("UserId"), "state": nullable(named("ContactState"))}))
        }
        ModerationUpdated => {
            ("ModerationData", json!({"list": {"type": "string", "enum": ["reports", "bans", "invites"]}}))
        }
        Unknown => return None,
    })
}
