//! `message.notify`: a message, with the members for whom no device has acknowledged it by the time that it is sent.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Item, Loaded, Source};
use crate::model::{
    Addressed, ConversationId, EventData, EventRef, Message, NOTICE_TYPE, Result, Seq, Timestamp, UserId,
};

/// Each may have a thousand recipients.
pub(super) const PER_READ: usize = 32;

#[derive(Serialize)]
struct Notice<'a> {
    id: EventRef,
    #[serde(rename = "type")]
    kind: &'static str,
    conversation_id: &'a ConversationId,
    seq: Seq,
    actor: &'a Option<UserId>,
    at: Timestamp,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    message: &'a Message,
    recipients: Vec<Recipient<'a>>,
}

#[derive(Serialize)]
struct Recipient<'a> {
    user: &'a UserId,
    mentioned: bool,
    muted: bool,
}

impl Source {
    pub(super) async fn notices(&self, notices: &[EventRef]) -> Result<Loaded> {
        let messages = Vec::from_iter(notices.iter().filter_map(|notice| notice.as_notice()));
        let (mut messages, faulty) = self.journal.addressed(&messages).await?;
        let everyone = messages.iter().flat_map(|addressed| &addressed.recipients).map(|(user, _)| *user);
        let acks = self.push.acknowledgements(everyone.collect()).await?;
        for Addressed { recipients, withheld, .. } in &mut messages {
            recipients.retain(|&(user, user_seq)| {
                withheld.binary_search(&user).is_err() && !acks.cover(user, user_seq)
            });
        }

        let unreached = messages.iter().flat_map(|addressed| {
            addressed.recipients.iter().map(|(user, _)| (addressed.event.id.conversation, *user))
        });
        let unreached = BTreeSet::from_iter(unreached);
        let users = BTreeSet::from_iter(unreached.iter().map(|(_, user)| *user));
        let ids = self.identity.ids_of(Vec::from_iter(users)).await?;
        let muted = self.membership.muted(unreached).await?;

        let item = |Addressed { event, recipients, .. }: &Addressed| {
            let EventData::Message { message, .. } = &event.data else { return None };
            let recipient = |&(key, _): &_| {
                let user = ids.get(&key).filter(|user| Some(*user) != message.sender.as_ref())?;
                let muted = muted.contains(&(event.id.conversation, key));
                Some(Recipient { user, mentioned: message.mentions.contains(user), muted })
            };
            let recipients = Vec::from_iter(recipients.iter().filter_map(recipient));
            if recipients.is_empty() || message.recalled_at.is_some() {
                return None;
            }
            let notice = Notice {
                id: event.id.notice(),
                kind: NOTICE_TYPE,
                conversation_id: &event.conversation_id,
                seq: message.seq,
                actor: &event.actor,
                at: event.at,
                data: Data { message, recipients },
            };
            let json = serde_json::to_string(&notice).expect("a notice has only string keys");
            Some(Item { id: notice.id, kind: NOTICE_TYPE.to_owned(), json })
        };
        let faulty = faulty.into_iter().map(|(message, error)| (message.notice(), error)).collect();
        Ok((messages.iter().filter_map(item).collect(), faulty))
    }
}
