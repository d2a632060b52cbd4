//! `tidings messages`, `trace` and `devices`: the commands for investigating a message that did not arrive.

use anyhow::Result;
use serde_json::Value;

use super::{
    operator::{Operator, PagingFlags, age, cell, rows, table},
    outbox::job_table,
    users::{named, optional_user, user_id},
};
use crate::{config::Settings, model::ConversationId};

const NOT_IN_TIMELINE: &str = "No such messages are in that user's timeline. It has none from channels, from while they \
    were no member, or from before its retention. Search without --recipient, and trace a message with --user.";

#[derive(clap::Args)]
pub struct Lookup {
    /// An id, a username or a name, as is the recipient
    #[arg(long, value_name = "USER")]
    sender: Option<String>,
    #[arg(long, value_name = "USER")]
    recipient: Option<String>,
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Like 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    paging: PagingFlags,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The conversation's id
    conversation: ConversationId,
    /// The message's number in it; `tidings messages` finds both
    seq: u64,
    /// Only this recipient: an id, a username or a name
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    paging: PagingFlags,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Args)]
pub struct Devices {
    /// An id, a username or a name
    user: String,
    #[command(flatten)]
    paging: PagingFlags,
    #[command(flatten)]
    operator: Operator,
}

pub async fn find(settings: &Settings, lookup: Lookup) -> Result<()> {
    let Lookup { sender, recipient, client_id, since, until, paging, operator } = lookup;
    let api = operator.api(settings)?;
    let if_empty = match recipient {
        Some(_) => NOT_IN_TIMELINE,
        None => "No such messages.",
    };
    let query = [
        ("sender", optional_user(&api, sender).await?),
        ("recipient", optional_user(&api, recipient).await?),
        ("client_id", client_id),
        ("since", since),
        ("until", until),
    ];
    let found = paging.fetch(&api, api.route(&["admin", "v1", "messages"]), &query, "items").await?;
    operator.show(&found, |found| {
        let row = |message: &Value| {
            let [conversation, seq, client_id, created_at] =
                ["conversation_id", "seq", "client_id", "created_at"].map(|field| cell(&message[field]));
            [conversation, seq, named(&message["sender"], &message["sender_name"]), client_id, created_at]
        };
        vec![table(
            ["CONVERSATION", "SEQ", "SENDER", "CLIENT ID", "CREATED"],
            rows(&found["items"]).map(row),
            if_empty,
        )]
    })
}

pub async fn run(
    settings: &Settings,
    Arguments { conversation, seq, user, paging, operator }: Arguments,
) -> Result<()> {
    let api = operator.api(settings)?;
    let route = api.route(&[
        "admin",
        "v1",
        "conversations",
        conversation.as_ref(),
        "messages",
        &seq.to_string(),
        "trace",
    ]);
    let user = optional_user(&api, user).await?;
    operator.show(&paging.fetch(&api, route, &[("user", user)], "recipients").await?, describe)
}

fn describe(trace: &Value) -> Vec<String> {
    let mut deliveries = Vec::new();
    for recipient in rows(&trace["recipients"]) {
        let user = named(&recipient["user"], &recipient["name"]);
        let row = |device, state| [user.clone(), cell(&recipient["user_seq"]), device, state];
        deliveries.extend(rows(&recipient["devices"]).map(|device| {
            let newer = if device["is_newer"] == true { " (first connected later)" } else { "" };
            row(cell(&device["device"]), cell(&device["state"]) + newer)
        }));
        if rows(&recipient["devices"]).next().is_none() {
            deliveries.push(row("-".to_owned(), "has no device".to_owned()));
        }
    }
    let mut paragraphs = vec![
        format!("Committed at {}, as event {}.", cell(&trace["committed_at"]), cell(&trace["event"])),
        job_table(&trace["jobs"], "Its jobs are not kept any more."),
        table(["USER", "USER SEQ", "DEVICE", "STATE"], deliveries.into_iter(), &why_nobody(trace)),
    ];
    paragraphs.push(notification_table(trace));
    paragraphs.extend(what_has_changed(trace));
    if !trace["ledger_error"].is_null() {
        let cause = cell(&trace["ledger_error"]);
        paragraphs
            .push(format!("Warning: `waiting` may be `unacked`, since the ledger cannot be read ({cause})."));
    }
    paragraphs
}

fn notification_table(trace: &Value) -> String {
    let people = rows(&trace["recipients"]).chain(trace.get("absent"));
    let notifications = people.flat_map(|person| {
        rows(&person["devices"]).filter_map(|device| {
            let notification = device.get("notification")?;
            let user = named(&person["user"], &person["name"]);
            Some([user, cell(&device["device"]), cell(&notification["state"]), cell(&notification["reason"])])
        })
    });
    table(["USER", "DEVICE", "NOTIFICATION", "REASON"], notifications, "")
}

/// What has happened since the commit that bears on who can see the message.
fn what_has_changed(trace: &Value) -> Vec<String> {
    if trace["expired"] == true {
        return vec!["It has expired or was purged, so nobody is given its content any more.".to_owned()];
    } else if let Some(at) = trace["recalled_at"].as_str() {
        return vec![format!("It was recalled at {at}, so a device that was sent it later got no content.")];
    } else if let Some(at) = trace["dissolved_at"].as_str() {
        return vec![format!("Its conversation was dissolved at {at}, so no user can read it now.")];
    }
    let is_untracked = |absent: &&Value| absent["reason"] == "channel" || absent["reason"] == "too_old";
    let people = rows(&trace["recipients"]).chain(trace.get("absent").filter(is_untracked));
    let describe = |person: &Value| {
        let news = match ["may_see", "is_member", "has_read"].map(|field| person[field] == true) {
            [false, false, _] => "is no longer a member, and cannot see it now",
            [false, true, _] => "has hidden or cleared it, or has joined again, and cannot see it now",
            [true, _, true] => "has read it",
            [true, _, false] => return None,
        };
        Some(format!("{} {news}.", named(&person["user"], &person["name"])))
    };
    let stream =
        trace["stream"].as_str().map(|state| format!("It is a streamed message, whose state is {state}."));
    vec![Vec::from_iter(stream.into_iter().chain(people.filter_map(describe))).join("\n")]
}

fn why_nobody(trace: &Value) -> String {
    let absent = &trace["absent"];
    let user = named(&absent["user"], &absent["name"]);
    match absent["reason"].as_str() {
        _ if trace["imported"] == true => "It was imported, and so was sent to no device.".to_owned(),
        Some("removed") => format!("{user} had left or been removed, at {}.", cell(&absent["removed_at"])),
        Some("joined_later") => format!("{user} joined after it was sent."),
        Some("not_member") => format!("{user} was not a member when it was sent."),
        _ if trace["in_channel"] == true => {
            "It is in a channel, whose messages are not tracked for each device.".to_owned()
        }
        _ if trace["too_old"] == true => {
            "It is older than timelines are kept, so the record of its recipients is gone.".to_owned()
        }
        _ => "Its conversation had no members then.".to_owned(),
    }
}

pub async fn list_devices(settings: &Settings, Devices { user, paging, operator }: Devices) -> Result<()> {
    let api = operator.api(settings)?;
    let route = api.route(&["admin", "v1", "users", &user_id(&api, &user).await?, "devices"]);
    operator.show(&paging.fetch(&api, route, &[], "items").await?, |devices| {
        let row = |device: &Value| {
            let [id, online, replica, acked, behind, unacked, seen] =
                ["device", "online", "replica", "acked", "behind", "unacked", "last_seen_at"]
                    .map(|field| cell(&device[field]));
            [id, online, replica, acked, behind, unacked, age(&device["oldest_unacked_seconds"]), seen]
        };
        let tokens = rows(&devices["items"]).filter_map(|device| {
            let push = device.get("push")?;
            Some([cell(&device["device"]), cell(&push["provider"]), cell(&push["disabled_reason"])])
        });
        let tokens = table(["DEVICE", "PUSH", "DISABLED"], tokens, "");
        let header = ["DEVICE", "ONLINE", "REPLICA", "ACKED", "BEHIND", "UNACKED", "OLDEST", "LAST SEEN"];
        vec![
            table(
                header,
                rows(&devices["items"]).map(row),
                "This user has no device: none has connected, or all were removed.",
            ),
            tokens,
        ]
    })
}
