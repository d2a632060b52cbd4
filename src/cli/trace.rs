//! `tidings messages`, `trace` and `devices`: the commands for investigating a message that did not arrive.

use anyhow::Result;
use serde_json::Value;

use super::{
    operator::{Operator, PagingFlags, age, cell, rows, table},
    outbox::job_table,
};
use crate::{
    config::Settings,
    model::{ConversationId, UserId},
};

#[derive(clap::Args)]
pub struct Lookup {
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
    /// Only this recipient
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    paging: PagingFlags,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Args)]
pub struct Devices {
    user: UserId,
    #[command(flatten)]
    paging: PagingFlags,
    #[command(flatten)]
    operator: Operator,
}

pub async fn find(settings: &Settings, lookup: Lookup) -> Result<()> {
    let Lookup { sender, recipient, client_id, since, until, paging, operator } = lookup;
    let api = operator.api(settings)?;
    let query = [
        ("sender", sender),
        ("recipient", recipient),
        ("client_id", client_id),
        ("since", since),
        ("until", until),
    ];
    let found = paging.fetch(&api, api.route(&["admin", "v1", "messages"]), &query, "items").await?;
    operator.show(&found, |found| {
        let columns = ["conversation_id", "seq", "sender", "client_id", "created_at"];
        let messages = rows(&found["items"]).map(|message| columns.map(|field| cell(&message[field])));
        vec![table(["CONVERSATION", "SEQ", "SENDER", "CLIENT ID", "CREATED"], messages, "No such messages.")]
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
    operator.show(&paging.fetch(&api, route, &[("user", user)], "recipients").await?, describe)
}

fn describe(trace: &Value) -> Vec<String> {
    let mut deliveries = Vec::new();
    for recipient in rows(&trace["recipients"]) {
        let row = |device, state| [cell(&recipient["user"]), cell(&recipient["user_seq"]), device, state];
        deliveries.extend(
            rows(&recipient["devices"]).map(|device| row(cell(&device["device"]), cell(&device["state"]))),
        );
        if rows(&recipient["devices"]).next().is_none() {
            deliveries.push(row("-".to_owned(), "has no device".to_owned()));
        }
    }
    let mut paragraphs = vec![
        format!("Committed at {}, as event {}.", cell(&trace["committed_at"]), cell(&trace["event"])),
        job_table(&trace["jobs"], "Its jobs are not kept any more."),
        table(
            ["USER", "USER SEQ", "DEVICE", "STATE"],
            deliveries.into_iter(),
            "It went to no such recipient.",
        ),
    ];
    if !trace["ledger_error"].is_null() {
        let cause = cell(&trace["ledger_error"]);
        paragraphs
            .push(format!("Warning: `waiting` may be `unacked`, since the ledger cannot be read ({cause})."));
    }
    paragraphs
}

pub async fn list_devices(settings: &Settings, Devices { user, paging, operator }: Devices) -> Result<()> {
    let api = operator.api(settings)?;
    let route = api.route(&["admin", "v1", "users", user.as_ref(), "devices"]);
    operator.show(&paging.fetch(&api, route, &[], "items").await?, |devices| {
        let row = |device: &Value| {
            let [id, online, replica, acked, behind, unacked, seen] =
                ["device", "online", "replica", "acked", "behind", "unacked", "last_seen_at"]
                    .map(|field| cell(&device[field]));
            [id, online, replica, acked, behind, unacked, age(&device["oldest_unacked_seconds"]), seen]
        };
        let header = ["DEVICE", "ONLINE", "REPLICA", "ACKED", "BEHIND", "UNACKED", "OLDEST", "LAST SEEN"];
        vec![table(header, rows(&devices["items"]).map(row), "No device has connected as this user.")]
    })
}
