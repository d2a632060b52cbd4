//! Reads the current state of a job's events, for a webhook or for the feed.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;

use crate::{
    identity::user_ids,
    inbox::unread_messages,
    journal::{events_at, message_names, noticed_messages},
    membership::muted_among,
    model::{
        AddressedEvent, ConversationId, Error, EventData, EventRef, Message, NOTICE_TYPE, REPORT_TYPE,
        Result, Seq, Timestamp, UrlSigner, UserId,
    },
    moderation::{Report, read_reports},
    platform::Database,
    push::Acknowledgements,
};

/// How long a batch of notices waits for its recipients' unread totals.
const TOTALS_TIME: Duration = Duration::from_secs(2);

pub struct EventSource {
    pub database: Database,
    pub signer: UrlSigner,
}

/// An event as it is sent.
pub struct OutgoingEvent {
    pub id: EventRef,
    pub kind: String,
    pub json: String,
}

/// The events to send, and those that could not be read.
type LoadedEvents = (Vec<OutgoingEvent>, Vec<(EventRef, Error)>);

impl EventSource {
    /// Reads and renders the events. An offline notice that would list no recipient is left out.
    pub async fn load(&self, references: &[EventRef]) -> Result<LoadedEvents> {
        let (reports, others): (Vec<EventRef>, Vec<_>) =
            references.iter().partition(|id| id.report().is_some());
        let (notices, logged): (Vec<_>, Vec<_>) =
            others.iter().partition(|id| id.noticed_message().is_some());
        let (events, mut faulty) = events_at(&self.database, &self.signer, &logged).await?;
        let mut items = Vec::from_iter(events.iter().map(|event| OutgoingEvent {
            id: event.id,
            kind: serde_json::json!(event.kind).as_str().unwrap_or_default().to_owned(),
            json: serde_json::to_string(event).expect("an event has only string keys"),
        }));
        for notices in notices.chunks(NOTICES_PER_READ) {
            let (more, unreadable) = self.notices(notices).await?;
            items.extend(more);
            faulty.extend(unreadable);
        }
        for reference in reports {
            match self.report(reference).await {
                Err(error) if !error.is_outage() => faulty.push((reference, error)),
                event => items.extend(event?),
            }
        }
        Ok((items, faulty))
    }

    /// Builds `report.created`, unless the report has been deleted.
    async fn report(&self, id: EventRef) -> Result<Option<OutgoingEvent>> {
        let report = read_reports(&self.database, &self.signer, Vec::from_iter(id.report())).await?.pop();
        Ok(report.map(|report| {
            let Report { conversation_id, reporter: actor, created_at: at, .. } = &report;
            let event = ReportEvent {
                id,
                kind: REPORT_TYPE,
                conversation_id,
                actor,
                at: *at,
                data: ReportData { report: &report },
            };
            let json = serde_json::to_string(&event).expect("a report has only string keys");
            OutgoingEvent { id, kind: REPORT_TYPE.to_owned(), json }
        }))
    }
}

#[derive(Serialize)]
struct ReportEvent<'a> {
    id: EventRef,
    #[serde(rename = "type")]
    kind: &'static str,
    conversation_id: &'a ConversationId,
    actor: &'a UserId,
    at: Timestamp,
    data: ReportData<'a>,
}

#[derive(Serialize)]
struct ReportData<'a> {
    report: &'a Report,
}

/// The batch is small because each notice may have a thousand recipients.
const NOTICES_PER_READ: usize = 32;

#[derive(Serialize)]
struct NoticeEvent<'a> {
    id: EventRef,
    #[serde(rename = "type")]
    kind: &'static str,
    conversation_id: &'a ConversationId,
    seq: Seq,
    actor: &'a Option<UserId>,
    at: Timestamp,
    data: NoticeData<'a>,
}

#[derive(Serialize)]
struct NoticeData<'a> {
    message: &'a Message,
    sender_name: Option<&'a str>,
    conversation_name: Option<&'a str>,
    recipients: Vec<NoticeRecipient<'a>>,
}

#[derive(Serialize)]
struct NoticeRecipient<'a> {
    user: &'a UserId,
    mentioned: bool,
    muted: bool,
    unread_total: Option<i64>,
}

impl EventSource {
    /// Builds `message.notify` events. Each has a message, and the recipients with no device that has acknowledged it.
    async fn notices(&self, notices: &[EventRef]) -> Result<LoadedEvents> {
        let messages = Vec::from_iter(notices.iter().filter_map(|notice| notice.noticed_message()));
        let (mut messages, faulty) = noticed_messages(&self.database, &self.signer, &messages).await?;
        let everyone = messages.iter().flat_map(|addressed| &addressed.recipients).map(|(user, _)| *user);
        let acks = Acknowledgements::read(&self.database, everyone.collect()).await?;
        for AddressedEvent { recipients, withheld, .. } in &mut messages {
            recipients.retain(|&(user, user_seq)| {
                withheld.binary_search(&user).is_err() && !acks.show_seen(user, user_seq)
            });
        }

        let unreached = messages.iter().flat_map(|addressed| {
            addressed.recipients.iter().map(|(user, _)| (addressed.event.conversation, *user))
        });
        let unreached = BTreeSet::from_iter(unreached);
        let users = BTreeSet::from_iter(unreached.iter().map(|(_, user)| *user));
        let users = Vec::from_iter(users);
        let totals = unread_messages(&self.database, &users, TOTALS_TIME).await;
        let ids = user_ids(&self.database, users).await?;
        let wanted = messages.iter().filter(|addressed| !addressed.recipients.is_empty());
        let names =
            message_names(&self.database, wanted.filter_map(|addressed| addressed.event.id.log_position()))
                .await?;
        let muted = muted_among(&self.database, unreached).await?;

        let item = |AddressedEvent { event, recipients, .. }: &AddressedEvent| {
            let EventData::Message { message, .. } = &event.data else { return None };
            let recipient = |&(key, _): &_| {
                let user = ids.get(&key).filter(|user| Some(*user) != message.sender.as_ref())?;
                let muted = muted.contains(&(event.conversation, key));
                let unread_total = totals.get(&key).copied();
                Some(NoticeRecipient {
                    user,
                    mentioned: message.mentions.contains(user),
                    muted,
                    unread_total,
                })
            };
            let recipients = Vec::from_iter(recipients.iter().filter_map(recipient));
            if recipients.is_empty() || message.recalled_at.is_some() || message.is_empty() {
                return None;
            }
            let names = names.get(&event.id.log_position()?)?;
            let (sender_name, conversation_name) =
                (names.sender_name.as_deref(), names.conversation_name.as_deref());
            let notice = NoticeEvent {
                id: event.id.notice()?,
                kind: NOTICE_TYPE,
                conversation_id: &message.conversation_id,
                seq: message.seq,
                actor: &event.actor,
                at: event.at,
                data: NoticeData { message, sender_name, conversation_name, recipients },
            };
            let json = serde_json::to_string(&notice).expect("a notice has only string keys");
            Some(OutgoingEvent { id: notice.id, kind: NOTICE_TYPE.to_owned(), json })
        };
        let faulty =
            faulty.into_iter().filter_map(|(message, error)| Some((message.notice()?, error))).collect();
        Ok((messages.iter().filter_map(item).collect(), faulty))
    }
}
