//! Sends signals to the other members who are connected now. A signal is never stored, put in a ledger or resent.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    before_write::{BeforeWrite, Check, CheckedAction, Turn},
    config::Settings,
    identity::Identity,
    membership::{MemberCache, access, check_setting, checked_conversation},
    model::{
        Caller, ConversationId, Error, Metadata, RawMetadata, Reason, Result, Role, SignalName, UserId,
        UserKey,
    },
    push::{Relay, RelayMessage, Route, Routes},
};

pub const PRESENCE: &str = "presence";
pub const READ: &str = "read";
pub const STREAM: &str = "stream";
const TYPING: &str = "typing";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// Your own, like `typing`. `presence` and `read` are the server's, and so is `stream` with a `seq` and an `offset`.
    name: SignalName,
    /// Within the limits on metadata.
    data: Option<RawMetadata>,
    /// For the system only: signal in this user's name.
    sender: Option<UserId>,
}

/// A signal as the before-write hook sees it.
#[derive(Serialize)]
struct SignalData<'a> {
    name: &'a SignalName,
    data: &'a Metadata,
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
    pub hook: Option<Arc<BeforeWrite>>,
}

impl Signals {
    /// Whether [`Self::send`] can wait for the before-write hook.
    pub fn may_wait(&self) -> bool {
        self.hook.is_some()
    }

    pub async fn send(&self, caller: &Caller, id: &ConversationId, signal: Signal, turn: Turn) -> Result<()> {
        let data = self.screen(caller, id, &signal).await;
        turn.of_signal(async { self.deliver(caller, id, &signal, data?).await }).await
    }

    /// Validates the signal and asks the hook. Returns the data to send.
    async fn screen(
        &self,
        caller: &Caller,
        id: &ConversationId,
        Signal { name, data, sender }: &Signal,
    ) -> Result<Metadata> {
        if [PRESENCE, READ].contains(&name.as_ref()) {
            return Err(Error::invalid(format!("name: `{name}` is the server's own")));
        }
        if caller.user().is_some() && sender.is_some() {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `sender`"));
        }
        check_setting(caller, self.settings.users_may.signal, "this app does not let users send signals")?;
        let limits = &self.settings.limits;
        let data = data.as_ref().map(|raw| raw.check(limits)).transpose()?.unwrap_or_default();
        // Apps chose this name before the server used it, so only what could pass for an append is refused.
        let has = |wanted| data.fields().iter().any(|(field, _)| field == wanted);
        if name.as_ref() == STREAM && caller.user().is_some() && has("seq") && has("offset") {
            return Err(Error::invalid(
                "name: `stream` with `seq` and `offset` in its data is the server's own",
            ));
        }
        let has_no_text = name.as_ref() == TYPING && data.is_empty();
        let Some((hook, user)) = self.hook.as_ref().zip(caller.user()).filter(|_| !has_no_text) else {
            return Ok(data);
        };
        let (_, conversation) = checked_conversation(&self.members.database, user, id).await?;
        let check =
            Check::new(CheckedAction::SendSignal, user, &conversation, SignalData { name, data: &data });
        let replaced =
            hook.check(check, |replacement| replacement.data.try_map(|raw| raw.check(limits))).await?;
        Ok(replaced.unwrap_or_default().apply(Some(data)).unwrap_or_default())
    }

    async fn deliver(
        &self,
        caller: &Caller,
        id: &ConversationId,
        signal: &Signal,
        data: Metadata,
    ) -> Result<()> {
        let (members, standing) = self.members.current(caller, id).await?;
        match standing {
            Some(standing) if members.is_channel() && standing.role < Role::Admin => {
                self.check_may_type(caller, id, &signal.name).await?;
                members.check_may_post(standing)?
            }
            Some(standing) => members.check_may_react(standing)?,
            None => {}
        }
        let sender = match signal.sender.clone() {
            Some(sender) => {
                let tenant = access(&self.members.database, caller, id).await?.tenant;
                self.identity.resolve_ids(caller, &[sender].into(), Some(tenant)).await?.0.pop()
            }
            None => caller.user().cloned(),
        };
        let frame = signal_frame(signal.name.as_ref(), Some(id), sender.as_ref().map(|user| &user.id), data);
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

    /// A signal reaches every member, so signals from all of them would cost the square of a channel's size.
    async fn check_may_type(&self, caller: &Caller, id: &ConversationId, name: &SignalName) -> Result<()> {
        if name.as_ref() != TYPING {
            return Err(Error::Forbidden(
                Reason::Role,
                "in a channel, only admins may signal anything but `typing`",
            ));
        }
        if access(&self.members.database, caller, id).await?.member_count
            > self.settings.limits.typing_members.into()
        {
            return Err(Error::Forbidden(Reason::Role, "in a channel of this size, only admins may signal"));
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
