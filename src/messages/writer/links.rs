//! Resolves and checks what a batch refers to: mentioned users, attached files, quoted messages, thread roots, and the
//! messages that it amends.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    admitted::Admitted,
    write::{Action, Post},
};
use crate::{
    files::Unsent,
    identity::{BEING_ERASED, TenantUser, check_belong, reachable_users},
    journal::{MessageLinks, SeenMessages, open_threads},
    membership::conversation_tenants,
    model::{ConversationKey, Error, LogPosition, Result, Tenant, UrlSigner, UserId, UserKey},
    platform::Txn,
};

pub struct References {
    /// The users who are mentioned, who first wrote a forwarded message, or in whose name the system is sending.
    users: BTreeMap<UserId, TenantUser>,
    /// The tenant of each conversation in which a send names any of them.
    tenants: BTreeMap<ConversationKey, Tenant>,
    files: Unsent,
    /// The messages include this batch's replies and amendments so far.
    pub seen: SeenMessages,
    /// The threads that a caller may answer without seeing the root. `seen` has those roots as the system sees them.
    open_threads: BTreeSet<(UserKey, LogPosition)>,
}

impl References {
    /// A batch of plain messages runs no statement here.
    pub async fn read(txn: &Txn, signer: &UrlSigner, admitted: &[Admitted<'_>]) -> Result<Self> {
        let mut named = BTreeSet::new();
        let mut naming = BTreeSet::new();
        let mut files = BTreeSet::new();
        let mut messages = BTreeSet::new();
        let mut roots = BTreeSet::new();
        for write in admitted {
            let caller = write.caller().key();
            let seqs = match write.action() {
                Action::Send(post) => {
                    for id in post
                        .message
                        .body
                        .mentions
                        .iter()
                        .chain(spoken_for(write, post))
                        .chain(first_author(post))
                    {
                        named.insert(id.clone());
                        naming.insert(write.members.key);
                    }
                    files.extend(post.message.attachments.iter().cloned());
                    roots.extend(post.message.thread.map(|root| (caller, (write.members.key, root))));
                    [post.message.reply_to, post.message.thread]
                }
                Action::Amend(seq, _) => [Some(*seq), None],
                Action::Stream(..) | Action::MarkRead(_) => continue,
            };
            messages.extend(seqs.into_iter().flatten().map(|seq| (caller, (write.members.key, seq))));
        }
        let users = reachable_users(txn, UserKey::SYSTEM, Vec::from_iter(named)).await?;
        let files = Unsent::lock(txn, files).await?;
        messages.extend(roots.iter().map(|(_, root)| (UserKey::SYSTEM, *root)));
        let mut seen = SeenMessages::read(txn, signer, messages).await?;
        roots.retain(|&(caller, root)| seen.get(caller, root).is_err());
        Ok(Self {
            files,
            tenants: conversation_tenants(txn, naming).await?,
            seen,
            open_threads: open_threads(txn, roots).await?,
            users: users.into_iter().map(|named| (named.user.id.clone(), named)).collect(),
        })
    }

    /// Resolves one send's references. It must be the send's last check, because it takes the files.
    pub fn resolve(&mut self, write: &Admitted<'_>, post: &Post) -> Result<MessageLinks> {
        let message = &post.message;
        let caller = write.caller().key();
        let conversation = write.members.key;
        let named = |id: &UserId| {
            // An erased user has no tenant any more, so only the system may learn that the id existed.
            let named = self.users.get(id).filter(|named| !named.is_erased || caller == UserKey::SYSTEM);
            let named = named.ok_or_else(|| Error::UserNotFound(id.clone()))?;
            check_belong(write.caller(), &self.tenants[&conversation], [named]).map(|()| named)
        };
        // Such a sender need not be a member, so no other check would stop one who is erased.
        if spoken_for(write, post).map(named).transpose()?.is_some_and(|sender| sender.is_erased) {
            return Err(BEING_ERASED);
        }
        // Their erasure may have passed the point at which it recalls the copies.
        let first_author = first_author(post).map(named).transpose()?;
        if first_author.is_some_and(|author| author.is_erased) {
            return Err(BEING_ERASED);
        }
        let first_author = first_author.map(|author| author.user.key);
        let mentioned =
            message.body.mentions.iter().map(|id| Ok(named(id)?.user.key)).collect::<Result<_>>()?;
        if let Some(quoted) = message.reply_to {
            self.seen.get(caller, (conversation, quoted))?;
        }
        if let Some(root) = message.thread
            && !self.open_threads.contains(&(caller, (conversation, root)))
            && self.seen.get(caller, (conversation, root))?.0.thread.is_some()
        {
            return Err(Error::invalid("thread: that message is a reply; give its own `thread`"));
        }
        let files = self.files.take(&message.attachments, conversation, [caller, post.sender_key()])?;
        Ok(MessageLinks {
            mentioned,
            files,
            first_author,
            by_system: caller == UserKey::SYSTEM,
            thread_reply_count: None,
        })
    }

    /// Counts a resolved send in its thread, and returns the thread's number of replies. An expired root keeps no count.
    pub fn count_reply(&mut self, write: &Admitted<'_>, post: &Post) -> Option<i64> {
        let (root, _) = self.seen.get(UserKey::SYSTEM, (write.members.key, post.message.thread?)).ok()?;
        root.reply_count = Some(root.reply_count.unwrap_or(0) + 1);
        root.reply_count
    }
}

/// The user in whose name the system is sending, if it is.
fn spoken_for<'a>(write: &Admitted<'_>, post: &'a Post) -> Option<&'a UserId> {
    post.sender.as_ref().filter(|sender| sender.key != write.caller().key()).map(|sender| &sender.id)
}

fn first_author(post: &Post) -> Option<&UserId> {
    post.message.forwarded_from.as_ref()?.sender.as_ref()
}
