//! Reads of one conversation's messages and events.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use super::Messages;
use crate::{
    journal::{Among, Span, messages_at},
    membership::Access,
    model::{
        Caller, ClientId, ConversationId, ConversationKey, Cursor, Error, Event, Kind, Limit, Message, Page,
        Result, Seq, SeqPage, User, UserKey, UserSeq,
    },
};

const END: Seq = Seq(i64::MAX);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Page forwards from this `seq`, exclusive.
    after: Option<Seq>,
    /// Page backwards from this `seq`, exclusive; with `after`, stop there.
    before: Option<Seq>,
    /// The page with this `seq` in its middle. `has_more` then tells of either side.
    around: Option<Seq>,
    /// Up to 200 messages by their numbers, as in `1,2,3`.
    #[serde(default, deserialize_with = "even_if_empty")]
    seqs: Option<String>,
    /// The caller's own message with this `client_id`.
    #[serde(default, deserialize_with = "even_if_empty")]
    client_id: Option<ClientId>,
    /// Only the replies to this root.
    thread: Option<Seq>,
    /// Only messages that are in no thread.
    #[serde(default)]
    roots: bool,
    #[serde(default)]
    limit: Limit,
}

/// The form decoder takes `seqs=` for absent, which would give the latest page to a client that asked for none.
fn even_if_empty<'de, T: Deserialize<'de>, D: Deserializer<'de>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// One to whom a message went, and who is still a member.
pub struct Reader {
    pub user: User,
    /// Where their devices' cursors say whether it was delivered. `None` if `delivered` is final.
    pub user_seq: Option<UserSeq>,
    pub delivered: bool,
    pub read: bool,
}

impl Messages {
    pub async fn history(
        &self,
        caller: &Caller,
        id: &ConversationId,
        query: HistoryQuery,
    ) -> Result<SeqPage<Message>> {
        let HistoryQuery { after, before, around, seqs, client_id, thread, roots, limit } = query;
        let ways = [after.or(before).is_some(), around.is_some(), seqs.is_some(), client_id.is_some()];
        if ways.iter().filter(|given| **given).count() > 1 {
            return Err(Error::invalid(
                "give only one of `around`, `seqs`, `client_id`, and `after` or `before`",
            ));
        }
        if [thread.is_some(), roots, ways[2] || ways[3]].iter().filter(|given| **given).count() > 1 {
            return Err(Error::invalid(
                "`thread` and `roots` go neither together, nor with `seqs` or `client_id`",
            ));
        }
        let access = self.membership.access(caller, id).await?;
        if let Some(seqs) = seqs {
            return self.chosen(caller, access.conversation, parse_seqs(&seqs)?).await;
        }
        if let Some(client_id) = client_id {
            let seq = self.journal.seq_of(caller.key(), access.conversation, client_id).await?;
            return self.chosen(caller, access.conversation, BTreeSet::from_iter(seq)).await;
        }
        let among = match thread {
            Some(root) => Among::Thread(self.visible(caller, access.conversation, root).await?.seq),
            None if roots => Among::Roots,
            None => Among::All,
        };
        if let Some(middle) = around {
            return self.around(caller, &access, among, middle, limit).await;
        }
        let span = Span {
            after: access.floor().max(after.unwrap_or_default()),
            before: access.end().min(before.unwrap_or(END)),
            forwards: after.is_some(),
        };
        self.journal.messages(caller, access.conversation, among, span, limit).await
    }

    pub async fn message(&self, caller: &Caller, id: &ConversationId, seq: Seq) -> Result<Message> {
        Ok(self.locate(caller, id, seq).await?.1)
    }

    /// In order of `seq`.
    pub async fn pins(
        &self,
        caller: &Caller,
        id: &ConversationId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Message>> {
        let span = Span { after: Cursor::position(cursor)?.unwrap_or_default(), before: END, forwards: true };
        let conversation = self.membership.access(caller, id).await?.conversation;
        let SeqPage { items, has_more } =
            self.journal.messages(caller, conversation, Among::Pinned, span, limit).await?;
        Ok(Page { next: items.last().filter(|_| has_more).map(|last| Cursor::at(&last.seq)), items })
    }

    /// All but its sender.
    pub async fn readers(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Reader>> {
        let after: i64 = Cursor::position(cursor)?.unwrap_or(0);
        let Access { conversation, kind, .. } = self.membership.access(caller, id).await?;
        if kind == Kind::Channel {
            return Err(Error::invalid("a channel has no receipts"));
        }
        let message = self.visible(caller, conversation, seq).await?;
        let recipients = BTreeMap::from_iter(self.journal.committed(conversation, seq).await?.1);
        let mut members = if recipients.is_empty() {
            // Retention has pruned them. One more is read than a page needs, since the sender may be among them.
            self.membership
                .members_since(caller, (conversation, seq), UserKey(after), limit.probe() + 1)
                .await?
        } else {
            let later = recipients.keys().copied().filter(|user| user.0 > after).collect();
            self.membership.members_among(caller, conversation, later).await?
        };
        members.retain(|member| message.sender.as_ref() != Some(&member.user));
        Ok(Page::from_probe(
            members,
            limit,
            |member| member.user_key.0,
            |member| Reader {
                user_seq: recipients.get(&member.user_key).copied().filter(|_| !member.blocks_caller),
                delivered: member.delivered_seq >= seq && !member.blocks_caller,
                read: member.read_seq >= seq,
                user: User { key: member.user_key, id: member.user },
            },
        ))
    }

    pub async fn events(
        &self,
        caller: &Caller,
        id: &ConversationId,
        after: Seq,
        limit: Limit,
    ) -> Result<SeqPage<Event>> {
        let access = self.membership.access(caller, id).await?;
        self.journal.events(caller, access.conversation, after.max(Seq(access.first_seq.0 - 1)), limit).await
    }

    pub(super) async fn locate(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
    ) -> Result<(ConversationKey, Message)> {
        let conversation = self.membership.access(caller, id).await?.conversation;
        Ok((conversation, self.visible(caller, conversation, seq).await?))
    }

    async fn visible(&self, caller: &Caller, conversation: ConversationKey, seq: Seq) -> Result<Message> {
        self.chosen(caller, conversation, [seq].into()).await?.items.pop().ok_or(Error::MessageNotFound)
    }

    async fn chosen(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        seqs: BTreeSet<Seq>,
    ) -> Result<SeqPage<Message>> {
        let places: Vec<_> = seqs.into_iter().map(|seq| (conversation, seq)).collect();
        let mut found = messages_at(&self.database, caller, places.clone()).await?;
        Ok(SeqPage {
            items: places.iter().filter_map(|place| found.remove(place)).collect(),
            has_more: false,
        })
    }

    /// Half from each side. What one side lacks, the other makes up.
    async fn around(
        &self,
        caller: &Caller,
        access: &Access,
        among: Among,
        middle: Seq,
        limit: Limit,
    ) -> Result<SeqPage<Message>> {
        let side = |after, before, forwards| {
            self.journal.messages(caller, access.conversation, among, Span { after, before, forwards }, limit)
        };
        let (mut older, newer) = (
            side(access.floor(), access.end().min(middle), false).await?,
            side(access.floor().max(Seq(middle.0 - 1)), access.end(), true).await?,
        );
        let (room, found) = (limit.count() as usize, older.items.len() + newer.items.len());
        let kept_older = older.items.len().min((room / 2).max(room - newer.items.len()));
        older.items.drain(..older.items.len() - kept_older);
        let items = older.items.into_iter().chain(newer.items).take(room).collect();
        Ok(SeqPage { items, has_more: found > room || older.has_more || newer.has_more })
    }
}

fn parse_seqs(list: &str) -> Result<BTreeSet<Seq>> {
    let seqs: Option<BTreeSet<_>> =
        list.split(',').map(|seq| seq.parse().ok().filter(|seq| *seq >= 0).map(Seq)).collect();
    seqs.filter(|seqs| seqs.len() as i64 <= Limit::MAX.count())
        .ok_or_else(|| Error::invalid("seqs: expected 1 to 200 numbers, separated by commas"))
}
