//! Resolves and checks what a batch of sends refers to: mentioned users, attached files, quoted messages and thread
//! roots.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::queues::QueuedSend;
use crate::{
    files::Unsent,
    identity::{BEING_ERASED, erased_among, user_keys},
    journal::{MessageLinks, messages_at},
    model::{Caller, ConversationKey, Error, LogPosition, Result, UrlSigner, UserId, UserKey},
    platform::Txn,
};

pub struct References {
    users: BTreeMap<UserId, UserKey>,
    files: Unsent,
    /// The erased users among those in whose name the system is sending. Such senders need not be members, so no other
    /// check would stop them.
    erased: Vec<UserKey>,
    /// Which caller may see which message.
    visible: HashSet<(UserKey, LogPosition)>,
    /// The reply count of each referenced message that can be a thread root, which is any that is not itself in a
    /// thread. It includes this batch's replies.
    reply_counts: HashMap<LogPosition, i64>,
}

impl References {
    /// A batch of plain messages runs no statement here.
    pub async fn read(
        txn: &Txn,
        signer: &UrlSigner,
        sends: Vec<(&QueuedSend, ConversationKey)>,
    ) -> Result<Self> {
        let ids: BTreeSet<_> =
            sends.iter().flat_map(|(send, _)| &send.message.body.mentions).cloned().collect();
        let files = Unsent::lock(
            txn,
            sends.iter().flat_map(|(send, _)| &send.message.attachments).cloned().collect(),
        )
        .await?;
        let spoken_for = sends.iter().filter(|(send, _)| send.sender_key() != send.caller.key());
        let erased = erased_among(txn, spoken_for.map(|(send, _)| send.sender_key()).collect()).await?;
        let mut by_caller = BTreeMap::<UserKey, (&Caller, BTreeSet<LogPosition>)>::new();
        for (send, conversation) in sends {
            for seq in [send.message.reply_to, send.message.thread].into_iter().flatten() {
                by_caller
                    .entry(send.caller.key())
                    .or_insert((&send.caller, BTreeSet::new()))
                    .1
                    .insert((conversation, seq));
            }
        }
        let mut visible = HashSet::new();
        let mut reply_counts = HashMap::new();
        for (caller, positions) in by_caller.into_values() {
            for (position, message) in messages_at(txn, signer, caller, Vec::from_iter(positions)).await? {
                visible.insert((caller.key(), position));
                reply_counts
                    .extend(message.thread.is_none().then_some((position, message.reply_count.unwrap_or(0))));
            }
        }
        Ok(Self { users: user_keys(txn, Vec::from_iter(ids)).await?, files, erased, visible, reply_counts })
    }

    /// Resolves one send's references. It must be the send's last check, because it counts the reply and takes the
    /// files.
    pub fn link(&mut self, send: &QueuedSend, conversation: ConversationKey) -> Result<MessageLinks> {
        if self.erased.contains(&send.sender_key()) {
            return Err(BEING_ERASED);
        }
        let message = &send.message;
        let key = |id: &UserId| self.users.get(id).copied().ok_or_else(|| Error::UserNotFound(id.clone()));
        let mentioned = message.body.mentions.iter().map(key).collect::<Result<_>>()?;
        let mut seqs = [message.reply_to, message.thread].into_iter().flatten();
        if !seqs.all(|seq| self.visible.contains(&(send.caller.key(), (conversation, seq)))) {
            return Err(Error::MessageNotFound);
        }
        let is_reply = || Error::invalid("thread: that message is a reply; give its own `thread`");
        let count = match message.thread {
            Some(root) => Some(self.reply_counts.get_mut(&(conversation, root)).ok_or_else(is_reply)?),
            None => None,
        };
        let files =
            self.files.take(&message.attachments, conversation, [send.caller.key(), send.sender_key()])?;
        let thread_reply_count = count.map(|count| {
            *count += 1;
            *count
        });
        Ok(MessageLinks { mentioned, files, thread_reply_count })
    }
}
