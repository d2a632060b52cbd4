//! Creates a conversation, or finds the one that the same request made before.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Membership, blocks::check_not_blocked, check_setting, edit::Data, members::Joining};
use crate::{
    journal::{Content, Entry, Heads},
    model::{
        Caller, ClientId, Conversation, ConversationId, ConversationKey, Error, EventType, History, Kind,
        Posting, RawMetadata, Reason, Result, Seq, Timestamp, User, UserId, UserKey, check_size,
    },
    outbox::Staged,
    platform::{Txn, sql},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConversation {
    kind: Kind,
    /// A calling user, or the `owner`, is a member without being listed.
    #[serde(default)]
    members: Vec<UserId>,
    client_id: Option<ClientId>,
    name: Option<String>,
    metadata: Option<RawMetadata>,
    history: Option<History>,
    posting: Option<Posting>,
    /// For the system only: `[A-Za-z0-9_.-]{1,64}`.
    id: Option<ConversationId>,
    /// For the system only.
    owner: Option<UserId>,
}

impl NewConversation {
    pub(super) fn group(id: ConversationId, name: &str, owner: UserId) -> Self {
        Self {
            kind: Kind::Group,
            members: Vec::new(),
            client_id: None,
            name: Some(name.to_owned()),
            metadata: None,
            history: None,
            posting: None,
            id: Some(id),
            owner: Some(owner),
        }
    }
}

/// A request that has passed every check that needs no lock.
struct Founding<'a> {
    caller: &'a Caller,
    conversation: Conversation,
    client_id: Option<ClientId>,
    founders: Vec<User>,
    owner: Option<UserId>,
    pair: Option<(UserKey, UserKey)>,
}

impl Membership {
    /// Returns the conversation's id, and whether this call created it.
    pub async fn create(&self, caller: &Caller, new: NewConversation) -> Result<(ConversationId, bool)> {
        let founding = &self.check_founding(caller, new).await?;
        let (_turn, charged) = (self.take_turn(caller).await?, &AtomicBool::new(false));
        let create = |txn: Txn| async move {
            if let Some(id) = earlier(&txn, founding).await? {
                return Ok((id, None));
            }
            if let Some(user) = caller.user().filter(|_| !charged.swap(true, Ordering::Relaxed)) {
                self.row_budgets.spend(user.key, None, founding.founders.len())?;
            }
            Ok((founding.conversation.id.clone(), Some(self.found(&txn, founding).await?)))
        };
        let (id, jobs) = self.database.transaction(create).await?;
        let created = jobs.map(|jobs| self.outbox.hand_over(jobs)).is_some();
        Ok((id, created))
    }

    async fn check_founding<'a>(&self, caller: &'a Caller, new: NewConversation) -> Result<Founding<'a>> {
        check_setting(
            caller,
            self.settings.users_may.create,
            "this app does not let users create conversations",
        )?;
        if caller.user().is_some() && (new.id.is_some() || new.owner.is_some()) {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `id` or `owner`"));
        }
        new.id.as_ref().map(ConversationId::check_choosable).transpose()?;
        let limits = &self.settings.limits;
        check_size("name", new.name.as_ref().map_or(0, String::len), limits.name_bytes.get())?;
        let metadata = new.metadata.map(|raw| raw.check(limits)).transpose()?.unwrap_or_default();

        let owner = caller.user().map(|user| user.id.clone()).or(new.owner);
        let ids: BTreeSet<_> = new.members.into_iter().chain(owner.clone()).collect();
        if new.kind == Kind::Direct && ids.len() != 2 {
            let count = ids.len();
            return Err(Error::invalid(format!(
                "members: a direct conversation has two users in all, not {count}"
            )));
        }
        self.check_group_size(ids.len())?;
        let mut founders = self.identity.named_by(caller, &ids).await?;
        founders.sort();

        let conversation = Conversation {
            id: new.id.unwrap_or_else(ConversationId::generate),
            kind: new.kind,
            name: new.name,
            metadata,
            history: new.history.unwrap_or_default(),
            posting: new.posting.unwrap_or_default(),
            member_count: founders.len() as i64,
            created_at: Timestamp::now(),
        };
        let (owner, pair) = match new.kind {
            Kind::Direct => (None, Some((founders[0].key, founders[1].key))),
            Kind::Group | Kind::Channel => (owner, None),
        };
        Ok(Founding { caller, conversation, client_id: new.client_id, founders, owner, pair })
    }

    /// Of two requests that race, a unique key stops the second, whose transaction then runs again.
    async fn found(&self, txn: &Txn, founding: &Founding<'_>) -> Result<Staged> {
        let Founding { caller, conversation, founders, .. } = founding;
        let in_channel = conversation.kind == Kind::Channel;
        let insert = sql!(
            "INSERT INTO conversations (conversation_id, kind, history, posting, member_count, pair_low, pair_high, \
             creator_key, client_id, created_at, name, metadata, channel_since) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            conversation.id.clone(),
            conversation.kind,
            conversation.history,
            conversation.posting,
            conversation.member_count,
            founding.pair.map(|pair| pair.0),
            founding.pair.map(|pair| pair.1),
            caller.key(),
            founding.client_id.clone(),
            conversation.created_at,
            conversation.name.clone(),
            conversation.metadata.clone(),
            in_channel.then_some(Seq(1)),
        );
        let has_words = conversation.name.is_some() || !conversation.metadata.is_empty();
        if let Some(pair) = founding.pair.filter(|_| has_words && caller.user().is_some()) {
            check_not_blocked(txn, pair).await?;
        }
        let key = ConversationKey(txn.insert_one(insert).await?);
        let joining = Joining {
            conversation: key,
            in_channel,
            seq: Seq(1),
            first_seq: Seq(1),
            owner: founding.owner.as_ref(),
            adder: caller.user().map(|user| user.key).filter(|_| founding.pair.is_none()),
        };
        self.join(txn, joining, founders).await?;

        let entry = Entry {
            conversation: key,
            conversation_id: &conversation.id,
            actor: caller.user(),
            recipients: &founders.iter().map(|user| user.key).collect::<Vec<_>>(),
            in_channel,
            content: Content::Change(
                Data::Conversation { conversation }.change(EventType::ConversationCreated),
            ),
        };
        Ok(self.journal.append(txn, Heads::begin(key), &[entry]).await?.jobs)
    }
}

/// The conversation with the same id, the same `client_id` from the same caller, or the same pair.
async fn earlier(txn: &Txn, founding: &Founding<'_>) -> Result<Option<ConversationId>> {
    const SELECT: &str = "SELECT conversation_id, dissolved_at FROM conversations";
    let by_id = sql!("{SELECT} WHERE conversation_id = ?", founding.conversation.id.clone());
    let by_client_id = founding.client_id.clone().map(|client_id| {
        sql!("{SELECT} WHERE creator_key = ? AND client_id = ?", founding.caller.key(), client_id)
    });
    let by_pair =
        founding.pair.map(|(low, high)| sql!("{SELECT} WHERE pair_low = ? AND pair_high = ?", low, high));
    for query in [Some(by_id), by_client_id, by_pair].into_iter().flatten() {
        match txn.tuple::<(ConversationId, Option<Timestamp>)>(query).await? {
            Some((id, None)) => return Ok(Some(id)),
            Some(_) => {
                return Err(Error::Conflict("that `id` or `client_id` belongs to a dissolved conversation"));
            }
            None => {}
        }
    }
    Ok(None)
}
