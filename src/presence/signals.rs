//! Sends signals to the other members who are connected now. A signal is never stored, put in a ledger or resent.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    config::Settings,
    identity::Identity,
    membership::MemberCache,
    model::{Caller, ConversationId, Error, RawMetadata, Reason, Result, SignalName, UserId, UserKey},
    push::{Relay, RelayMessage, Route, Routes},
};

pub const PRESENCE: &str = "presence";
pub const READ: &str = "read";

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
            let others = Vec::from_iter(members.users().iter().copied().filter(|user| *user != sender));
            let routes = self.routes.lookup(&others).await.unwrap_or_default();
            send_along(&self.relay, routes.values().flatten(), frame).await;
        }
        Ok(())
    }
}

/// Sends a frame to the devices that these routes lead to.
pub async fn send_along<'a>(relay: &Relay, routes: impl Iterator<Item = &'a Route>, frame: Arc<str>) {
    let mut by_replica = HashMap::<_, Vec<_>>::default();
    routes.for_each(|route| by_replica.entry(&route.replica).or_default().push(route.device));
    for (replica, devices) in by_replica {
        let _ = relay.tell(replica, RelayMessage::Signal { devices, frame: frame.clone() }).await;
    }
}
