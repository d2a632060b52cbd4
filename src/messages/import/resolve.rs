//! Numbers a batch's new messages and resolves what they refer to, under the conversation's lock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::batch::{CheckedMessage, of_message};
use crate::{
    config::Limits,
    files::Unsent,
    identity::{BEING_ERASED, check_belong, reachable_users},
    journal::{ImportState, ImportedMessage, imported_seqs, stored_facts},
    model::{Caller, ClientId, ConversationKey, Error, Result, Seq, Tenant, UserId, UserKey},
    platform::Txn,
};

const LIVE: Error =
    Error::Conflict("the conversation has a message that was not imported, so no older one can be added");

/// Returns the messages that are not there yet, numbered from `first`.
pub async fn resolve<'a>(
    txn: &Txn,
    limits: &Limits,
    (conversation, tenant): (ConversationKey, &Tenant),
    first: Seq,
    batch: &'a [CheckedMessage],
) -> Result<Vec<ImportedMessage<'a>>> {
    let named =
        batch.iter().flat_map(|one| [Some(&one.client_id), one.thread.as_ref(), one.reply_to.as_ref()]);
    let seqs = imported_seqs(txn, conversation, named.flatten().collect::<Vec<_>>()).await?;
    let new = Vec::from_iter(batch.iter().filter(|message| !seqs.contains_key(&message.client_id)));
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let state = ImportState::read(txn, conversation).await?;
    if state.is_live {
        return Err(LIVE);
    }
    let roots = Vec::from_iter(new.iter().filter_map(|message| seqs.get(message.thread.as_ref()?).copied()));
    let roots = stored_facts(txn, conversation, roots).await?;
    let files = BTreeSet::from_iter(new.iter().flat_map(|message| message.attachments.clone()));
    let users = BTreeSet::from_iter(new.iter().flat_map(|message| message.users()).cloned());
    let mut resolver = Resolver {
        limits,
        conversation,
        users: user_keys(txn, tenant, users).await?,
        threads: roots
            .into_values()
            .map(|root| (root.seq, (root.thread, root.reply_count.unwrap_or(0))))
            .collect(),
        files: Unsent::lock(txn, files).await?,
        seqs,
        state,
    };
    let mut resolved = Vec::new();
    for message in new {
        // The batch itself may repeat an id.
        if !resolver.seqs.contains_key(&message.client_id) {
            let seq = Seq(first.0 + resolved.len() as i64);
            resolved.push(resolver.resolve(message, seq).map_err(|error| of_message(message.index, error))?);
        }
    }
    Ok(resolved)
}

async fn user_keys(txn: &Txn, tenant: &Tenant, ids: BTreeSet<UserId>) -> Result<HashMap<UserId, UserKey>> {
    let users = reachable_users(txn, UserKey::SYSTEM, Vec::from_iter(ids)).await?;
    if users.iter().any(|user| user.is_erased) {
        return Err(BEING_ERASED);
    }
    check_belong(&Caller::System, tenant, &users)?;
    Ok(users.into_iter().map(|found| (found.user.id, found.user.key)).collect())
}

/// What the conversation holds, including the batch's messages so far.
struct Resolver<'a, 'b> {
    limits: &'b Limits,
    conversation: ConversationKey,
    users: HashMap<UserId, UserKey>,
    seqs: HashMap<&'a ClientId, Seq>,
    /// Each possible root's own thread, and its number of replies.
    threads: HashMap<Seq, (Option<Seq>, i64)>,
    files: Unsent,
    state: ImportState,
}

impl<'a> Resolver<'a, '_> {
    fn resolve(&mut self, message: &'a CheckedMessage, seq: Seq) -> Result<ImportedMessage<'a>> {
        let &CheckedMessage { pinned, created_at, edited_at, recalled_at, expires_at, .. } = message;
        if let Some(newest) = self.state.newest_at.replace(created_at).filter(|newest| *newest > created_at) {
            return Err(Error::invalid(format!(
                "created_at: messages must come oldest first, and the one before it is from {newest}"
            )));
        }
        self.state.pins += i64::from(pinned);
        let pins_max = self.limits.pins.signed();
        if pinned && self.state.pins > pins_max {
            return Err(Error::LimitReached(format!("a conversation can have {pins_max} pinned messages")));
        }
        let reply_to = message.reply_to.as_ref().map(|id| self.earlier("reply_to", id)).transpose()?;
        let thread = message.thread.as_ref().map(|id| self.count_reply(id)).transpose()?;
        let key = |id: &UserId| self.users.get(id).copied().ok_or_else(|| Error::UserNotFound(id.clone()));
        let sender = message.sender.as_ref().map_or(Ok(UserKey::SYSTEM), key)?;
        let first_author =
            message.forwarded_from.as_ref().and_then(|from| from.sender.as_ref()).map(key).transpose()?;
        let mut reactions = BTreeMap::new();
        for (emoji, users) in &message.reactions {
            reactions.insert(emoji, users.iter().map(key).collect::<Result<_>>()?);
        }
        let files = self.files.take(&message.attachments, self.conversation, [UserKey::SYSTEM, sender])?;
        self.seqs.insert(&message.client_id, seq);
        self.threads.insert(seq, (thread.map(|(root, _)| root), 0));
        Ok(ImportedMessage {
            seq,
            client_id: &message.client_id,
            sender,
            body: &message.body,
            stream: message.stream,
            files,
            forwarded_from: message.forwarded_from.as_ref().map(|from| (from, first_author)),
            reply_to,
            thread,
            reactions,
            pinned,
            created_at,
            edited_at,
            recalled_at,
            expires_at,
        })
    }

    fn earlier(&self, field: &str, id: &ClientId) -> Result<Seq> {
        let unknown = || Error::invalid(format!("{field}: no earlier imported message has that client_id"));
        self.seqs.get(id).copied().ok_or_else(unknown)
    }

    fn count_reply(&mut self, root: &ClientId) -> Result<(Seq, i64)> {
        let root = self.earlier("thread", root)?;
        let (own_thread, replies) = self.threads.entry(root).or_default();
        if own_thread.is_some() {
            return Err(Error::invalid("thread: that message is a reply; give its own `thread`"));
        }
        *replies += 1;
        Ok((root, *replies))
    }
}
