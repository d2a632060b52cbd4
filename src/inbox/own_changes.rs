//! Changes that affect only the member who makes them: settings, and hiding or clearing messages. Each change is a
//! private event, so all of the member's devices learn of it.
//!
//! A change locks the member's row and their timeline, but not the conversation, so no event can enter the timeline
//! while unread messages are counted. Sends to a channel write no timelines and do not wait, so `settings.updated`
//! includes the `last_seq` that the count covers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sea_orm::{EntityTrait, QuerySelect, Set, sea_query::OnConflict};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::view::{Me, View, read_view};
use crate::{
    cluster::TENANTS_AND_RETENTION,
    config::Settings,
    journal::{Appender, Heads, PrivateEvent, Timelines, hide, messages_at},
    membership::{ChangeQueue, access, update_member_row},
    model::{
        Caller, ConversationId, Error, EventType, Limit, NotifyLevel, Patch, Result, Role, Seq, UrlSigner,
        User, check_size,
    },
    platform::{Database, Txn},
    schema::{cleared_history, member},
};

pub enum OwnChange {
    Settings(SettingsUpdate),
    Hide(Hide),
    /// Hides every message so far.
    Clear,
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
    /// The level of push notifications here. Null returns to the user's own.
    #[serde(default)]
    #[schema(value_type = Option<NotifyLevel>)]
    notify: Patch<NotifyLevel>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Hide {
    /// Up to 200 messages. Those that are hidden already are passed over.
    seqs: BTreeSet<Seq>,
}

pub struct OwnChanges {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub appender: Arc<Appender>,
    pub queue: Arc<ChangeQueue>,
    pub signer: UrlSigner,
}

impl OwnChanges {
    pub async fn update_settings(
        &self,
        user: User,
        id: &ConversationId,
        update: SettingsUpdate,
    ) -> Result<Me> {
        self.change(user.clone(), id, &OwnChange::Settings(update)).await?;
        read_view(&self.database, &Caller::User(user), id).await?.me.ok_or(Error::ConversationNotFound)
    }

    /// A change that changes nothing makes no event.
    pub async fn change(&self, user: User, id: &ConversationId, change: &OwnChange) -> Result<()> {
        match change {
            OwnChange::Settings(SettingsUpdate { draft: Patch::Set(draft), .. }) => {
                check_size("draft", draft.len(), self.settings.limits.text_bytes.get())?;
            }
            OwnChange::Hide(Hide { seqs }) if seqs.len() as i64 > Limit::MAX.count() => {
                return Err(Error::invalid("seqs: at most 200 at a time"));
            }
            _ => {}
        }
        let user = &user;
        let caller = &Caller::User(user.clone());
        let conversation = access(&self.database, caller, id).await?.conversation;
        let _permit = self.queue.admit(caller).await?;
        let change = |txn: Txn| async move {
            let member = member::Entity::find_by_id((conversation, caller.key()))
                .select_only()
                .column(member::Column::Role);
            member
                .lock_exclusive()
                .into_tuple::<Role>()
                .one(&txn)
                .await?
                .ok_or(Error::ConversationNotFound)?;
            let timeline = Timelines::lock(&txn, [caller.key()]).await?;
            let applied =
                apply(&txn, &self.signer, caller, View::read(&txn, caller, id).await?, change).await?;
            let event = applied.map(|(kind, data)| PrivateEvent::new(user, (conversation, id), kind, &data));
            // An older replica would not fill in the draft.
            let is_filled_in = self.appender.features.level() >= TENANTS_AND_RETENTION;
            let event = if is_filled_in { event.map(PrivateEvent::without_stored_draft) } else { event };
            self.appender.append_locked(&txn, Heads::default(), timeline, event.as_slice(), &[]).await
        };
        self.appender.outbox.hand_over(self.database.transaction(change).await?.jobs);
        Ok(())
    }
}

/// Applies the change, and returns the type and data of its event, or `None` if nothing changed.
async fn apply(
    txn: &Txn,
    signer: &UrlSigner,
    caller: &Caller,
    mut view: View,
    change: &OwnChange,
) -> Result<Option<(EventType, Value)>> {
    let before = view.me.clone().ok_or(Error::ConversationNotFound)?;
    let mut me = before.clone();
    let kind = match change {
        OwnChange::Hide(Hide { seqs }) => return hide_visible(txn, signer, caller, &view, seqs).await,
        OwnChange::Clear => {
            if view.tail.last_message_seq > me.cleared_seq {
                me.cleared_seq = view.tail.last_seq;
                let row = cleared_history::ActiveModel {
                    user_key: Set(caller.key()),
                    conversation_key: Set(view.tail.conversation_key),
                    cleared_seq: Set(me.cleared_seq),
                };
                let mut raise = OnConflict::columns([
                    cleared_history::Column::UserKey,
                    cleared_history::Column::ConversationKey,
                ]);
                raise.update_column(cleared_history::Column::ClearedSeq);
                txn.defer(cleared_history::Entity::insert(row).on_conflict(raise));
            }
            EventType::HistoryCleared
        }
        OwnChange::Settings(update) => {
            let flag = |patch: &Patch<bool>, current| patch.clone().apply(Some(current)).unwrap_or(false);
            (me.muted, me.pinned) = (flag(&update.muted, me.muted), flag(&update.pinned, me.pinned));
            (me.archived, me.draft) =
                (flag(&update.archived, me.archived), update.draft.clone().apply(me.draft));
            me.notify = update.notify.clone().apply(me.notify);
            EventType::SettingsUpdated
        }
    };
    if me == before {
        return Ok(None);
    }
    store(txn, caller, &view, &me).await?;
    view.me = Some(me);
    View::count_unread(txn, caller.key(), std::slice::from_mut(&mut view)).await?;
    // A channel's events are not in the timeline, so clients need `last_seq` to tell which of them the counts cover.
    let last_seq = view.tail.last_seq;
    let data = |me: Me| match kind {
        EventType::HistoryCleared => json!({"through_seq": me.cleared_seq}),
        _ => json!({"me": me, "last_seq": last_seq}),
    };
    Ok(view.me.map(|me| (kind, data(me))))
}

async fn store(txn: &Txn, caller: &Caller, view: &View, me: &Me) -> Result<()> {
    let columns = member::ActiveModel {
        cleared_seq: Set(me.cleared_seq),
        muted: Set(me.muted),
        pinned: Set(me.pinned),
        archived: Set(me.archived),
        draft: Set(me.draft.clone()),
        notify: Set(me.notify),
        ..Default::default()
    };
    update_member_row(view.tail.conversation_key, caller.key(), columns).exec(txn).await?;
    Ok(())
}

async fn hide_visible(
    txn: &Txn,
    signer: &UrlSigner,
    caller: &Caller,
    view: &View,
    seqs: &BTreeSet<Seq>,
) -> Result<Option<(EventType, Value)>> {
    let positions = seqs.iter().map(|seq| (view.tail.conversation_key, *seq)).collect();
    let visible = messages_at(txn, signer, caller, positions).await?;
    let new = hide(txn, caller.key(), view.tail.conversation_key, seqs).await?;
    if new.len() != visible.len() {
        return Err(Error::MessageNotFound);
    }
    // Include the threads' reply counts. A device that was offline gets a hidden reply's event without its content, so
    // it would not otherwise learn the count.
    let roots =
        BTreeSet::from_iter(visible.iter().filter_map(|((key, _), reply)| Some((*key, reply.thread?))));
    let roots = BTreeMap::from_iter(messages_at(txn, signer, caller, Vec::from_iter(roots)).await?);
    let threads = roots.into_values().map(|root| {
        json!({"message_seq": root.seq, "reply_count": root.reply_count, "updated_seq": root.updated_seq})
    });
    let data = json!({"seqs": new, "threads": Vec::from_iter(threads)});
    Ok((!new.is_empty()).then_some((EventType::MessagesHidden, data)))
}
