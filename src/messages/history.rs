//! Reads of one conversation's messages and events.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    identity::user_keys,
    journal::{
        MessageSet, PageFilter, SeqRange, event_page, expired_among, history_at, message_page, open_threads,
        reactions_to, seq_of_client_id,
    },
    membership::{Access, history_access},
    model::{
        Caller, ClientId, ConversationId, ConversationKey, Cursor, Emoji, Error, Event, Limit, Message, Page,
        Result, Seq, SeqPage, UrlSigner, UserId, UserKey, even_if_empty,
    },
    platform::Database,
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
    /// Only this user's messages.
    #[serde(default, deserialize_with = "even_if_empty")]
    sender: Option<UserId>,
    /// `false` leaves recalled messages out, and `true` gives only those.
    recalled: Option<bool>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, ToSchema)]
pub struct Reaction {
    user: UserId,
    emoji: Emoji,
}

pub struct HistoryReader {
    pub database: Database,
    pub signer: UrlSigner,
}

impl HistoryReader {
    pub async fn history(
        &self,
        caller: &Caller,
        id: &ConversationId,
        query: HistoryQuery,
    ) -> Result<SeqPage<Message>> {
        let HistoryQuery { after, before, around, seqs, client_id, thread, roots, sender, recalled, limit } =
            query;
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
        if (sender.is_some() || recalled.is_some()) && (ways[2] || ways[3]) {
            return Err(Error::invalid("`sender` and `recalled` go with neither `seqs` nor `client_id`"));
        }
        let access = history_access(&self.database, caller, id).await?;
        if let Some(seqs) = seqs {
            return self.chosen(caller, access.conversation, parse_seqs(&seqs)?).await;
        }
        if let Some(client_id) = client_id {
            let seq = seq_of_client_id(&self.database, caller.key(), access.conversation, client_id).await?;
            return self.chosen(caller, access.conversation, BTreeSet::from_iter(seq)).await;
        }
        let among = match thread {
            Some(root) => self.thread_of(caller, access.conversation, root).await?,
            None if roots => MessageSet::Roots,
            None => MessageSet::All,
        };
        let is_by_sender = sender.is_some();
        let sender = user_keys(&self.database, Vec::from_iter(sender)).await?.into_values().next();
        if is_by_sender && sender.is_none() {
            return Ok(SeqPage { items: Vec::new(), has_more: false });
        }
        let filter = PageFilter { among, sender, recalled };
        if let Some(middle) = around {
            return self.around(caller, &access, filter, middle, limit).await;
        }
        let span = SeqRange {
            after: access.floor().max(after.unwrap_or_default()),
            before: access.end().min(before.unwrap_or(END)),
            forwards: after.is_some(),
        };
        message_page(&self.database, &self.signer, caller, access.conversation, filter, span, limit).await
    }

    pub async fn message(&self, caller: &Caller, id: &ConversationId, seq: Seq) -> Result<Message> {
        Ok(self.locate(caller, id, seq).await?.1)
    }

    /// Returns a page of the pinned messages, in order of `seq`.
    pub async fn pins(
        &self,
        caller: &Caller,
        id: &ConversationId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Message>> {
        let span =
            SeqRange { after: Cursor::position(cursor)?.unwrap_or_default(), before: END, forwards: true };
        let conversation = history_access(&self.database, caller, id).await?.conversation;
        let SeqPage { items, has_more } = message_page(
            &self.database,
            &self.signer,
            caller,
            conversation,
            MessageSet::Pinned.into(),
            span,
            limit,
        )
        .await?;
        Ok(Page { next: items.last().filter(|_| has_more).map(|last| Cursor::at(&last.seq)), items })
    }

    pub async fn reactions(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Reaction>> {
        let (user, emoji): (UserKey, String) = Cursor::position(cursor)?.unwrap_or_default();
        let (conversation, _) = self.locate(caller, id, seq).await?;
        let rows = reactions_to(&self.database, (conversation, seq), (user, emoji), limit).await?;
        Ok(Page::from_probe(rows, limit, |(user, _, emoji)| (*user, emoji.clone()))
            .map(|(_, user, emoji)| Reaction { user, emoji }))
    }

    pub async fn events(
        &self,
        caller: &Caller,
        id: &ConversationId,
        after: Seq,
        limit: Limit,
    ) -> Result<SeqPage<Event>> {
        let access = history_access(&self.database, caller, id).await?;
        event_page(
            &self.database,
            &self.signer,
            caller,
            access.conversation,
            after.max(Seq(access.first_seq.0 - 1)),
            limit,
        )
        .await
    }

    async fn locate(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
    ) -> Result<(ConversationKey, Message)> {
        let conversation = history_access(&self.database, caller, id).await?.conversation;
        Ok((conversation, self.visible(caller, conversation, seq).await?))
    }

    async fn visible(&self, caller: &Caller, conversation: ConversationKey, seq: Seq) -> Result<Message> {
        self.chosen(caller, conversation, [seq].into()).await?.items.pop().ok_or(Error::MessageNotFound)
    }

    /// Replies can be listed without their root, which may have expired or be out of the caller's sight.
    async fn thread_of(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        root: Seq,
    ) -> Result<MessageSet> {
        let position = (conversation, root);
        match self.visible(caller, conversation, root).await {
            Err(Error::MessageNotFound)
                if !open_threads(&self.database, [(caller.key(), position)].into()).await?.is_empty()
                    || !expired_among(&self.database, vec![position]).await?.is_empty() => {}
            visible => drop(visible?),
        }
        Ok(MessageSet::Thread(root))
    }

    async fn chosen(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        seqs: BTreeSet<Seq>,
    ) -> Result<SeqPage<Message>> {
        let positions: Vec<_> = seqs.into_iter().map(|seq| (conversation, seq)).collect();
        let mut found = history_at(&self.database, &self.signer, caller, positions.clone()).await?;
        Ok(SeqPage {
            items: positions.iter().filter_map(|position| found.remove(position)).collect(),
            has_more: false,
        })
    }

    /// Returns a page centred on `middle`. If one side has too few messages, the other side fills the page.
    async fn around(
        &self,
        caller: &Caller,
        access: &Access,
        filter: PageFilter,
        middle: Seq,
        limit: Limit,
    ) -> Result<SeqPage<Message>> {
        let side = |after, before, forwards| {
            message_page(
                &self.database,
                &self.signer,
                caller,
                access.conversation,
                filter,
                SeqRange { after, before, forwards },
                limit,
            )
        };
        let mut older = side(access.floor(), access.end().min(middle), false).await?;
        let newer = side(access.floor().max(Seq(middle.0 - 1)), access.end(), true).await?;
        let room = limit.count() as usize;
        let found = older.items.len() + newer.items.len();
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
