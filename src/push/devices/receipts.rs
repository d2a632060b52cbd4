//! Delivery and read receipts: who has received a message, and who has read it.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::acks::Acknowledgements;
use crate::{
    journal::{committed_message, visible_message},
    membership::{Access, access, members_among, members_since},
    model::{
        Caller, ConversationId, Cursor, Error, Kind, Limit, Page, Result, Seq, UrlSigner, UserId, UserKey,
    },
    platform::Database,
};

#[derive(Serialize, ToSchema)]
pub struct Receipt {
    user: UserId,
    /// One of their devices has acknowledged it, or they have read it.
    delivered: bool,
    read: bool,
}

pub struct Receipts {
    pub database: Database,
    pub signer: UrlSigner,
}

impl Receipts {
    /// Lists a receipt for each recipient of the message who is still a member, except its sender.
    pub async fn list(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Receipt>> {
        let database = &self.database;
        let after: UserKey = Cursor::position(cursor)?.unwrap_or_default();
        let Access { conversation, kind, .. } = access(database, caller, id).await?;
        if kind == Kind::Channel {
            return Err(Error::invalid("a channel has no receipts"));
        }
        let message = visible_message(database, &self.signer, caller, (conversation, seq)).await?;
        let recipients = BTreeMap::from_iter(committed_message(database, conversation, seq).await?.1);
        let mut members = if recipients.is_empty() {
            // Retention has pruned the recipient list. Read one extra member, because the sender may be among them.
            members_since(database, caller, (conversation, seq), after, limit.probe() + 1).await?
        } else {
            let later = recipients.keys().copied().filter(|user| *user > after).collect();
            members_among(database, caller, conversation, later).await?
        };
        members.retain(|member| message.sender.as_ref() != Some(&member.user));
        let members = Page::from_probe(members, limit, |member| member.user_key);
        let acks =
            Acknowledgements::read(database, members.items.iter().map(|member| member.user_key).collect())
                .await?;
        Ok(members.map(|member| {
            // The mark of one who left and came back starts at their return.
            let read = member.joined_seq < seq && member.read_seq >= seq;
            let is_acked = recipients
                .get(&member.user_key)
                .is_some_and(|user_seq| acks.cover(member.user_key, *user_seq));
            let delivered = read || !member.blocks_caller && (is_acked || member.delivered_seq >= seq);
            Receipt { user: member.user, delivered, read }
        }))
    }
}
