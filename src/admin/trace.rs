//! Finds the message that a complaint is about, and follows it to each device.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    config,
    identity::{Identity, user_names},
    journal::{self, FoundMessage, MemberSight, MessageFate, MessageFilter, member_sights, removals_around},
    membership::conversation_key,
    model::{
        Caller, ClientId, ConversationId, Cursor, DeviceId, EventRef, Limit, Page, Result, Seq, StreamState,
        Timestamp, UserId, UserKey, UserSeq,
    },
    notifications::{Outcome, Providers, TracedMessage, trace_notifications},
    outbox::{JobReport, JobReports},
    platform::Database,
    push::{DeviceProgress, DeviceReport, DeviceReports, devices_of},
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
    /// Each page then holds the messages nearest to this time among those that it read. Merge the pages.
    around: Option<Timestamp>,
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
    conversation_name: Option<String>,
    /// Null for the system.
    sender: Option<UserId>,
    sender_name: Option<String>,
    /// A device that is sent the message after this gets it without its content.
    recalled_at: Option<Timestamp>,
    /// It has expired or was purged, so nobody gets its content any more.
    expired: bool,
    dissolved_at: Option<Timestamp>,
    /// It went into no timeline, and so has no recipients.
    in_channel: bool,
    /// It is older than timelines are kept, and the record of its recipients is gone.
    too_old: bool,
    /// It was imported, and so was sent to nobody.
    imported: bool,
    /// Null unless the message is streamed. `jobs` then has those of its end too.
    stream: Option<StreamState>,
    /// Empty once they are done and past their retention.
    jobs: Vec<JobReport>,
    /// The members at the commit. Empty once the message is older than timelines are kept.
    recipients: Vec<Recipient>,
    /// Why the `user` who was asked for is not a recipient.
    #[serde(skip_serializing_if = "Option::is_none")]
    absent: Option<Absent>,
    next: Option<Cursor>,
    /// Why the ledger could not be read. A device that is `unacked` then shows as `waiting`.
    #[serde(skip_serializing_if = "Option::is_none")]
    ledger_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Recipient {
    user: UserId,
    name: Option<String>,
    user_seq: UserSeq,
    #[serde(flatten)]
    sight: Sight,
    devices: Vec<TracedDevice>,
}

#[derive(Serialize, ToSchema)]
struct TracedDevice {
    #[serde(flatten)]
    progress: DeviceProgress,
    /// Absent if no push provider is set up, or the message is older than `retention.notification_seconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    notification: Option<Outcome>,
}

#[derive(Serialize, ToSchema)]
struct NotifiedDevice {
    device: DeviceId,
    notification: Outcome,
}

#[derive(Serialize, ToSchema)]
struct Absent {
    user: UserId,
    name: Option<String>,
    reason: AbsenceReason,
    /// With the reason `removed`.
    removed_at: Option<Timestamp>,
    #[serde(flatten)]
    sight: Sight,
    /// The push notifications of a channel's member.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<NotifiedDevice>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum AbsenceReason {
    /// The message was imported, and so was sent to nobody.
    Imported,
    /// A channel's messages are not tracked for each member.
    Channel,
    /// The message is older than timelines are kept, so the record of its recipients is gone.
    TooOld,
    /// They had left or been removed.
    Removed,
    JoinedLater,
    NotMember,
}

/// How a user stands to the message now.
#[derive(Default, Serialize, ToSchema)]
struct Sight {
    is_member: bool,
    /// False if they are no member, joined too late, or have hidden or cleared it.
    may_see: bool,
    has_read: bool,
}

impl Sight {
    fn of(member: Option<&MemberSight>) -> Self {
        let sight =
            |member: &MemberSight| Self { is_member: true, may_see: member.sees, has_read: member.has_read };
        member.map(sight).unwrap_or_default()
    }
}

pub struct MessageTracer {
    pub database: Database,
    pub identity: Arc<Identity>,
    pub jobs: JobReports,
    pub devices: Arc<DeviceReports>,
    pub providers: Arc<Providers>,
    pub retention: config::Retention,
}

impl MessageTracer {
    pub async fn find_messages(&self, query: MessageQuery) -> Result<Page<FoundMessage>> {
        let MessageQuery { sender, recipient, client_id, since, until, around, cursor, limit } = query;
        let (sender, recipient) = (self.key_of(sender).await?, self.key_of(recipient).await?);
        journal::find_messages(
            &self.database,
            &MessageFilter { sender, recipient, client_id, since, until, around },
            cursor.as_ref(),
            limit,
        )
        .await
    }

    pub async fn trace(&self, conversation: &ConversationId, seq: Seq, query: TraceQuery) -> Result<Trace> {
        let after: i64 = Cursor::position(query.cursor.as_ref())?.unwrap_or(0);
        let position = (conversation_key(&self.database, conversation).await?, seq);
        let fate = MessageFate::read(&self.database, position).await?;
        let mut recipients = fate.recipients()?;
        let age = Timestamp::now().since(fate.created_at);
        let is_tracked = !fate.in_channel && !fate.is_imported;
        let too_old = age > self.retention.timeline_seconds.get() && recipients.is_empty() && is_tracked;
        let only = self.key_of(query.user).await?;
        let event = fate.event(position);
        let mut jobs = self.jobs.jobs_of(event.commit, event.id()).await?;
        if let Some(end) = fate.end_event(position.0) {
            // The notices that the end wrote are about the message.
            for about in [end.id(), event.id()] {
                jobs.extend(self.jobs.jobs_of(end.commit, about).await?);
            }
        }
        let message = TracedMessage {
            position,
            at: fate.created_at,
            sender: fate.actor_key,
            is_silent: fate.silent.is_some(),
            is_streaming: fate.stream_state == Some(StreamState::Open),
            is_recalled: fate.recalled_at.is_some(),
            in_channel: fate.in_channel,
            is_old: age > self.retention.notification_seconds.get(),
            jobs: &jobs,
        };
        let absent = match only.filter(|only| recipients.iter().all(|(user, _)| user != only)) {
            Some(user) => self.explain_absence(user, &message, &fate, too_old).await?,
            None => None,
        };
        recipients.retain(|(user, _)| user.0 > after && only.is_none_or(|only| only == *user));
        recipients.sort_unstable();
        let page = Page::from_probe(recipients, query.limit, |(user, _)| user.0);

        let users = Vec::from_iter(page.items.iter().map(|(user, _)| *user));
        let mut names = user_names(&self.database, [&users[..], &[fate.actor_key]].concat()).await?;
        let (sender, sender_name) = names.get(&fate.actor_key).cloned().unzip();
        let sights = member_sights(&self.database, position, users).await?;
        let (mut devices, ledger_error) =
            self.devices.progress(&page.items.iter().copied().collect(), event.at).await?;
        let keys = Vec::from_iter(
            devices.iter().flat_map(|(user, all)| all.iter().map(|device| (*user, device.key))),
        );
        let mut notifications = trace_notifications(&self.database, &self.providers, &message, &keys).await?;
        let recipient = |(key, user_seq)| {
            let (user, name) = names.remove(&key)?;
            let traced = |progress: DeviceProgress| TracedDevice {
                notification: notifications.remove(&progress.key),
                progress,
            };
            let devices = devices.remove(&key).into_iter().flatten().map(traced).collect();
            Some(Recipient { user, name, user_seq, sight: Sight::of(sights.get(&key)), devices })
        };
        Ok(Trace {
            event: event.id(),
            committed_at: event.at,
            conversation_name: fate.conversation_name,
            sender,
            sender_name: sender_name.flatten(),
            recalled_at: fate.recalled_at,
            expired: fate.is_expired,
            dissolved_at: fate.dissolved_at,
            in_channel: fate.in_channel,
            too_old,
            imported: fate.is_imported,
            stream: fate.stream_state,
            jobs,
            recipients: page.items.into_iter().filter_map(recipient).collect(),
            absent,
            next: page.next,
            ledger_error: ledger_error.map(|error| error.cause()),
        })
    }

    async fn explain_absence(
        &self,
        key: UserKey,
        message: &TracedMessage<'_>,
        fate: &MessageFate,
        too_old: bool,
    ) -> Result<Option<Absent>> {
        let Some((user, name)) = user_names(&self.database, vec![key]).await?.remove(&key) else {
            return Ok(None);
        };
        let position = message.position;
        let member = member_sights(&self.database, position, vec![key]).await?.remove(&key);
        let (removed_at, has_left_since) = removals_around(&self.database, position, key).await?;
        // A dissolution deletes the rows that would tell who the members were.
        let may_have_been_member = member.as_ref().is_some_and(|member| member.was_member)
            || has_left_since
            || (fate.dissolved_at.is_some() && removed_at.is_none());
        let reason = match () {
            () if fate.is_imported => AbsenceReason::Imported,
            () if may_have_been_member && fate.in_channel => AbsenceReason::Channel,
            () if may_have_been_member && too_old => AbsenceReason::TooOld,
            () if removed_at.is_some() => AbsenceReason::Removed,
            () if member.is_some() || has_left_since => AbsenceReason::JoinedLater,
            () => AbsenceReason::NotMember,
        };
        let removed_at = removed_at.filter(|_| matches!(reason, AbsenceReason::Removed));
        let mut devices = Vec::new();
        if matches!(reason, AbsenceReason::Channel) {
            let all = devices_of(&self.database, vec![key]).await?;
            let keys = Vec::from_iter(all.iter().map(|device| (key, device.device_key)));
            let mut notifications =
                trace_notifications(&self.database, &self.providers, message, &keys).await?;
            devices.extend(all.into_iter().filter_map(|device| {
                Some(NotifiedDevice {
                    notification: notifications.remove(&device.device_key)?,
                    device: device.device_id,
                })
            }));
        }
        Ok(Some(Absent { user, name, reason, removed_at, sight: Sight::of(member.as_ref()), devices }))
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
