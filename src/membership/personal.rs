//! What a member changes for themselves alone. Each change is a private event, so all their devices learn of it.
//!
//! It locks the member's row and their timeline, and not the conversation. A send to them waits for that timeline.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Access, Me, Membership, View};
use crate::{
    journal::{Timelines, hide, messages_at},
    model::{Caller, ConversationId, Error, EventType, Limit, Patch, Result, Seq, User, check_size},
    platform::{Txn, sql},
};

pub enum Personal {
    Read(ReadMark),
    Settings(SettingsUpdate),
    Hide(Hide),
    /// Hides every message so far.
    Clear,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadMark {
    /// Any number up to the conversation's `last_seq`. One below the mark changes nothing.
    pub seq: Seq,
}

/// An absent field stays as it is, and `null` clears it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsUpdate {
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    muted: Patch<bool>,
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    pinned: Patch<bool>,
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    archived: Patch<bool>,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    draft: Patch<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Hide {
    /// Up to 200 messages. Those that are hidden already are passed over.
    seqs: BTreeSet<Seq>,
}

impl Membership {
    /// False if it changed nothing, and so made no event.
    pub async fn change_own(&self, user: User, id: &ConversationId, change: &Personal) -> Result<bool> {
        match change {
            Personal::Settings(SettingsUpdate { draft: Patch::Set(draft), .. }) => {
                check_size("draft", draft.len(), self.settings.limits.text_bytes.get())?;
            }
            Personal::Hide(Hide { seqs }) if seqs.len() as i64 > Limit::MAX.count() => {
                return Err(Error::invalid("seqs: at most 200 at a time"));
            }
            _ => {}
        }
        let caller = &Caller::User(user);
        let Access { conversation, read_seq, .. } = self.access(caller, id).await?;
        if matches!(change, Personal::Read(mark) if mark.seq <= read_seq) {
            return Ok(false);
        }
        let _turn = self.take_turn(caller).await?;
        let change = |txn: Txn| async move {
            let lock = txn.dialect().for_update();
            let member = sql!(
                "SELECT role FROM members WHERE conversation_key = ? AND user_key = ? {lock}",
                conversation,
                caller.key()
            );
            txn.tuple::<i64>(member).await?.ok_or(Error::ConversationNotFound)?;
            let timeline = Timelines::lock(&txn, [caller.key()]).await?;
            match apply(&txn, caller, View::read(&txn, caller, id).await?, change).await? {
                Some((kind, data)) => Ok(Some(self.journal.append_private(
                    &txn,
                    timeline,
                    caller.key(),
                    conversation,
                    kind,
                    data,
                )?)),
                None => Ok(None),
            }
        };
        Ok(self.database.transaction(change).await?.map(|jobs| self.outbox.hand_over(jobs)).is_some())
    }
}

/// Returns the event's type and data.
async fn apply(
    txn: &Txn,
    caller: &Caller,
    mut view: View,
    change: &Personal,
) -> Result<Option<(EventType, Value)>> {
    let before = view.me.clone().ok_or(Error::ConversationNotFound)?;
    let mut me = before.clone();
    let kind = match change {
        Personal::Hide(Hide { seqs }) => return hide_visible(txn, caller, &view, seqs).await,
        Personal::Read(ReadMark { seq }) if *seq > view.tail.last_seq => {
            return Err(Error::invalid(format!(
                "seq: {} is past {}, the last that there is",
                seq.0, view.tail.last_seq.0
            )));
        }
        Personal::Read(ReadMark { seq }) => {
            me.read_seq = me.read_seq.max(*seq);
            EventType::ReadUpdated
        }
        Personal::Clear => {
            if view.tail.last_message_seq > me.cleared_seq {
                me.cleared_seq = view.tail.last_seq;
                let row = [caller.key().into(), view.tail.conversation_key.into(), me.cleared_seq.into()];
                let raise = txn.dialect().on_conflict("cleared_seq = new(cleared_seq)");
                txn.insert("cleared_histories (user_key, conversation_key, cleared_seq)", [row], &raise);
            }
            EventType::HistoryCleared
        }
        Personal::Settings(update) => {
            let flag = |patch: &Patch<bool>, current| patch.clone().apply(Some(current)).unwrap_or(false);
            (me.muted, me.pinned) = (flag(&update.muted, me.muted), flag(&update.pinned, me.pinned));
            (me.archived, me.draft) =
                (flag(&update.archived, me.archived), update.draft.clone().apply(me.draft));
            EventType::SettingsUpdated
        }
    };
    if me == before {
        return Ok(None);
    }
    store(txn, caller, &view, &me).await?;
    view.me = Some(me);
    View::count_unread(txn, caller.key(), std::slice::from_mut(&mut view)).await?;
    // A channel's events have no place in the timeline, so only this tells which of them the counts cover.
    let last_seq = view.tail.last_seq;
    let data = |me: Me| match kind {
        EventType::ReadUpdated => json!({
            "read_seq": me.read_seq,
            "unread_count": me.unread_count,
            "unread_mentions": me.unread_mentions,
            "last_seq": last_seq,
        }),
        EventType::HistoryCleared => json!({"through_seq": me.cleared_seq}),
        _ => json!({"me": me, "last_seq": last_seq}),
    };
    Ok(view.me.map(|me| (kind, data(me))))
}

async fn store(txn: &Txn, caller: &Caller, view: &View, me: &Me) -> Result<()> {
    let update = sql!(
        "UPDATE members SET read_seq = ?, cleared_seq = ?, muted = ?, pinned = ?, archived = ?, draft = ? \
         WHERE conversation_key = ? AND user_key = ?",
        me.read_seq,
        me.cleared_seq,
        me.muted,
        me.pinned,
        me.archived,
        me.draft.clone(),
        view.tail.conversation_key,
        caller.key()
    );
    txn.execute(update).await.map(drop)
}

async fn hide_visible(
    txn: &Txn,
    caller: &Caller,
    view: &View,
    seqs: &BTreeSet<Seq>,
) -> Result<Option<(EventType, Value)>> {
    let places = seqs.iter().map(|seq| (view.tail.conversation_key, *seq)).collect();
    let visible = messages_at(txn, caller, places).await?;
    let new = hide(txn, caller.key(), view.tail.conversation_key, seqs).await?;
    if new.len() != visible.len() {
        return Err(Error::MessageNotFound);
    }
    // A device that was away gets a hidden reply's event blank, and so would not learn its thread's count.
    let roots =
        BTreeSet::from_iter(visible.iter().filter_map(|((key, _), reply)| Some((*key, reply.thread?))));
    let roots = BTreeMap::from_iter(messages_at(txn, caller, Vec::from_iter(roots)).await?);
    let threads = roots.into_values().map(|root| {
        json!({"message_seq": root.seq, "reply_count": root.reply_count, "updated_seq": root.updated_seq})
    });
    let data = json!({"seqs": new, "threads": Vec::from_iter(threads)});
    Ok((!new.is_empty()).then_some((EventType::MessagesHidden, data)))
}
