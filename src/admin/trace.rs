//! Finds the message that a complaint is about, and follows it to each device.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    identity::{Identity, user_ids},
    journal::{self, FoundMessage, MessageFilter, committed_message},
    membership::conversation_key,
    model::{
        Caller, ClientId, ConversationId, Cursor, EventRef, Limit, Page, Result, Seq, Timestamp, UserId,
        UserKey, UserSeq,
    },
    outbox::{JobReport, JobReports},
    platform::Database,
    push::{DeviceProgress, DeviceReport, DeviceReports},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MessageQuery {
    sender: Option<UserId>,
    /// Only messages that are in this user's timeline.
    recipient: Option<UserId>,
    client_id: Option<ClientId>,
    /// Inclusive, as is `until`.
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TraceQuery {
    /// Only this recipient.
    user: Option<UserId>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, ToSchema)]
pub struct Trace {
    /// The id of the message's event.
    #[schema(value_type = String)]
    event: EventRef,
    committed_at: Timestamp,
    /// Empty once they are done and past their retention.
    jobs: Vec<JobReport>,
    /// The members at the commit. Empty once the message is older than timelines are kept.
    recipients: Vec<Recipient>,
    next: Option<Cursor>,
    /// Why the ledger could not be read. A device that is `unacked` then shows as `waiting`.
    #[serde(skip_serializing_if = "Option::is_none")]
    ledger_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Recipient {
    user: UserId,
    user_seq: UserSeq,
    devices: Vec<DeviceProgress>,
}

pub struct MessageTracer {
    pub database: Database,
    pub identity: Arc<Identity>,
    pub jobs: JobReports,
    pub devices: Arc<DeviceReports>,
}

impl MessageTracer {
    pub async fn find_messages(&self, query: MessageQuery) -> Result<Page<FoundMessage>> {
        let MessageQuery { sender, recipient, client_id, since, until, cursor, limit } = query;
        let (sender, recipient) = (self.key_of(sender).await?, self.key_of(recipient).await?);
        journal::find_messages(
            &self.database,
            &MessageFilter { sender, recipient, client_id, since, until },
            cursor.as_ref(),
            limit,
        )
        .await
    }

    pub async fn trace(&self, conversation: &ConversationId, seq: Seq, query: TraceQuery) -> Result<Trace> {
        let after: i64 = Cursor::position(query.cursor.as_ref())?.unwrap_or(0);
        let (message, mut recipients) =
            committed_message(&self.database, conversation_key(&self.database, conversation).await?, seq)
                .await?;
        let only = self.key_of(query.user).await?;
        recipients.retain(|(user, _)| user.0 > after && only.is_none_or(|only| only == *user));
        recipients.sort_unstable();
        let page = Page::from_probe(recipients, query.limit, |(user, _)| user.0);

        let jobs = self.jobs.jobs_of(message.commit, message.id()).await?;
        let mut ids = user_ids(&self.database, page.items.iter().map(|(user, _)| *user).collect()).await?;
        let (mut devices, ledger_error) =
            self.devices.progress(&page.items.iter().copied().collect()).await?;
        let recipient = |(user, user_seq)| {
            Some(Recipient {
                user: ids.remove(&user)?,
                user_seq,
                devices: devices.remove(&user).unwrap_or_default(),
            })
        };
        Ok(Trace {
            event: message.id(),
            committed_at: message.at,
            jobs,
            recipients: page.items.into_iter().filter_map(recipient).collect(),
            next: page.next,
            ledger_error: ledger_error.map(|error| error.cause()),
        })
    }

    pub async fn devices(
        &self,
        user: UserId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<DeviceReport>> {
        self.devices.list(self.identity.get(&Caller::System, user).await?.key, cursor, limit).await
    }

    async fn key_of(&self, user: Option<UserId>) -> Result<Option<UserKey>> {
        let Some(user) = user else { return Ok(None) };
        Ok(Some(self.identity.get(&Caller::System, user).await?.key))
    }
}
