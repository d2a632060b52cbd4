//! Resolves and checks what a batch refers to: mentioned users, attached files, quoted messages, thread roots, and the
//! messages that it amends.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    admitted::Admitted,
    write::{Action, Post},
};
use crate::{
    files::Unsent,
    identity::{BEING_ERASED, erased_among, user_keys},
    journal::{MessageLinks, SeenMessages},
    model::{Error, Result, UrlSigner, UserId, UserKey},
    platform::Txn,
};

pub struct References {
    users: BTreeMap<UserId, UserKey>,
    files: Unsent,
    /// The erased users among those in whose name the system is sending. Such senders need not be members, so no other
    /// check would stop them.
    erased: Vec<UserKey>,
    /// The messages include this batch's replies and amendments so far.
    pub seen: SeenMessages,
}

impl References {
    /// A batch of plain messages runs no statement here.
    pub async fn read(txn: &Txn, signer: &UrlSigner, admitted: &[Admitted<'_>]) -> Result<Self> {
        let mut mentioned = BTreeSet::new();
        let mut files = BTreeSet::new();
        let mut spoken_for = BTreeSet::new();
        let mut messages = BTreeSet::new();
        for write in admitted {
            let caller = write.caller().key();
            let seqs = match write.action() {
                Action::Send(post) => {
                    mentioned.extend(post.message.body.mentions.iter().cloned());
                    files.extend(post.message.attachments.iter().cloned());
                    spoken_for.extend(Some(post.sender_key()).filter(|sender| *sender != caller));
                    [post.message.reply_to, post.message.thread]
                }
                Action::Amend(seq, _) => [Some(*seq), None],
                Action::MarkRead(_) => continue,
            };
            messages.extend(seqs.into_iter().flatten().map(|seq| (caller, (write.members.key, seq))));
        }
        Ok(Self {
            files: Unsent::lock(txn, files).await?,
            erased: erased_among(txn, spoken_for).await?,
            seen: SeenMessages::read(txn, signer, messages).await?,
            users: user_keys(txn, Vec::from_iter(mentioned)).await?,
        })
    }

    /// Resolves one send's references. It must be the send's last check, because it takes the files.
    pub fn resolve(&mut self, write: &Admitted<'_>, post: &Post) -> Result<MessageLinks> {
        if self.erased.contains(&post.sender_key()) {
            return Err(BEING_ERASED);
        }
        let message = &post.message;
        let caller = write.caller().key();
        let conversation = write.members.key;
        let key = |id: &UserId| self.users.get(id).copied().ok_or_else(|| Error::UserNotFound(id.clone()));
        let mentioned = message.body.mentions.iter().map(key).collect::<Result<_>>()?;
        if let Some(quoted) = message.reply_to {
            self.seen.get(caller, (conversation, quoted))?;
        }
        if let Some(root) = message.thread
            && self.seen.get(caller, (conversation, root))?.0.thread.is_some()
        {
            return Err(Error::invalid("thread: that message is a reply; give its own `thread`"));
        }
        let files = self.files.take(&message.attachments, conversation, [caller, post.sender_key()])?;
        Ok(MessageLinks { mentioned, files, thread_reply_count: None })
    }

    /// Counts a resolved send in its thread, and returns the thread's number of replies.
    pub fn count_reply(&mut self, write: &Admitted<'_>, post: &Post) -> Result<Option<i64>> {
        let Some(root) = post.message.thread else { return Ok(None) };
        let (root, _) = self.seen.get(write.caller().key(), (write.members.key, root))?;
        root.reply_count = Some(root.reply_count.unwrap_or(0) + 1);
        Ok(root.reply_count)
    }
}
