//! Sends signals to the other members who are connected now. A signal is never stored, put in a ledger or resent.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    config::Settings,
    identity::Identity,
    membership::{MemberCache, blocked_by},
    model::{
        Caller, ConversationId, Error, RawMetadata, Reason, Result, Seq, SignalName, User, UserId, UserKey,
    },
    platform::Database,
    push::{Relay, RelayMessage, Routes},
};

pub const PRESENCE: &str = "presence";
const READ: &str = "read";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// Your own, like `typing`. `presence` and `read` are the server's.
    name: SignalName,
    /// Within the limits on metadata.
    data: Option<RawMetadata>,
    /// For the system only: signal in this user's name.
    sender: Option<UserId>,
}

pub fn signal_frame(
    name: &str,
    conversation_id: Option<&ConversationId>,
    user: Option<&UserId>,
    data: impl Serialize,
) -> Arc<str> {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "signal")]
    struct SignalFrame<'a, T> {
        name: &'a str,
        conversation_id: Option<&'a ConversationId>,
        user: Option<&'a UserId>,
        data: T,
    }
    serde_json::to_string(&SignalFrame { name, conversation_id, user, data })
        .expect("a frame has only string keys")
        .into()
}

pub struct Signals {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub members: Arc<MemberCache>,
    pub routes: Arc<dyn Routes>,
    pub relay: Arc<Relay>,
}

impl Signals {
    pub async fn send(&self, caller: &Caller, id: &ConversationId, signal: Signal) -> Result<()> {
        let name = signal.name.to_string();
        if [PRESENCE, READ].contains(&&*name) {
            return Err(Error::invalid(format!("name: `{name}` is the server's own")));
        }
        if caller.user().is_some() && signal.sender.is_some() {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `sender`"));
        }
        let data = signal.data.map(|raw| raw.check(&self.settings.limits)).transpose()?.unwrap_or_default();
        let (members, standing) = self.members.current(caller, id).await?;
        standing.map(|standing| members.check_may_signal(standing)).transpose()?;
        let sender = match signal.sender {
            Some(id) => Some(self.identity.ensure_one(id, None).await?),
            None => caller.user().cloned(),
        };
        let frame = signal_frame(&name, Some(id), sender.as_ref().map(|user| &user.id), data);
        let sender = sender.map_or(UserKey::SYSTEM, |user| user.key);
        // Signals are best effort, so a Redis failure is ignored.
        if members.is_channel() {
            let _ = self
                .relay
                .broadcast(RelayMessage::ChannelSignal { channel: members.key, sender, frame })
                .await;
        } else {
            self.send_to_members(members.users(), &[sender], frame).await;
        }
        Ok(())
    }

    /// Tells the other members that a user's read mark has moved. Nothing is sent in a channel, or to anyone whom the
    /// user has blocked.
    pub async fn send_read(&self, user: User, id: &ConversationId, read_seq: Seq) {
        if let Ok((members, _)) = self.members.current(&Caller::User(user.clone()), id).await
            && !members.is_channel()
            && let Ok(mut excluded) = blocked_by(&self.database, user.key).await
        {
            excluded.push(user.key);
            let frame = signal_frame(READ, Some(id), Some(&user.id), json!({"read_seq": read_seq}));
            self.send_to_members(members.users(), &excluded, frame).await;
        }
    }

    async fn send_to_members(&self, members: &[UserKey], excluded: &[UserKey], frame: Arc<str>) {
        let others: Vec<_> = members.iter().copied().filter(|user| !excluded.contains(user)).collect();
        let mut by_replica = HashMap::<_, Vec<_>>::new();
        for route in self.routes.lookup(&others).await.unwrap_or_default().into_values().flatten() {
            by_replica.entry(route.replica).or_default().push(route.device);
        }
        for (replica, devices) in by_replica {
            let _ = self.relay.tell(&replica, RelayMessage::Signal { devices, frame: frame.clone() }).await;
        }
    }
}
