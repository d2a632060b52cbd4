//! Who may open, append to and stop a stream. The rules are checked under the conversation's lock, so a removal, a
//! silence or a recall binds the very next append.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    admitted::Admitted,
    write::{Action, Post, StreamStep, TextAppend},
};
use crate::{
    config::Limits,
    journal::{Change, OpenStream, end_stream, open_stream_counts, store_streams},
    membership::Snapshot,
    model::{Error, LogPosition, Result, Seq, Stream, StreamPiece, StreamState, UserKey, check_size},
    platform::Txn,
};

/// The streams that a batch concerns, as its writes so far have left them.
pub struct BatchStreams<'a> {
    limits: &'a Limits,
    open: BTreeMap<LogPosition, OpenStream>,
    changed: BTreeSet<LogPosition>,
    /// How many streams are open, for each author who opens one in this batch.
    counts: HashMap<UserKey, i64>,
    /// The appended text, with the number of members that its conversation lists.
    pieces: Vec<(StreamPiece, usize)>,
}

impl<'a> BatchStreams<'a> {
    /// A batch of plain messages runs no statement here.
    pub async fn read(txn: &Txn, limits: &'a Limits, admitted: &[Admitted<'_>]) -> Result<Self> {
        let (mut positions, mut authors) = (BTreeSet::new(), BTreeSet::new());
        for write in admitted {
            match write.action() {
                Action::Stream(seq, _) => drop(positions.insert((write.members.key, *seq))),
                Action::Send(post) if post.message.opens_stream() => drop(authors.insert(post.sender_key())),
                _ => {}
            }
        }
        let open =
            if positions.is_empty() { BTreeMap::new() } else { OpenStream::read(txn, positions).await? };
        let counts = open_stream_counts(txn, authors).await?;
        Ok(Self { limits, open, changed: BTreeSet::new(), counts, pieces: Vec::new() })
    }

    /// Fails if the send would give its author too many open streams. One bot's id serves all of an app's users, so an
    /// API key has a higher limit.
    pub fn check_may_open(&self, write: &Admitted<'_>, post: &Post) -> Result<()> {
        let limit =
            write.caller().payer().map_or(self.limits.sender_streams, |_| self.limits.user_streams).signed();
        if post.message.opens_stream()
            && self.counts.get(&post.sender_key()).is_some_and(|count| *count >= limit)
        {
            return Err(Error::LimitReached(format!("an author can have at most {limit} open streams")));
        }
        Ok(())
    }

    pub fn note_send(&mut self, post: &Post) {
        if post.message.opens_stream() {
            *self.counts.entry(post.sender_key()).or_default() += 1;
        }
    }

    /// Applies the step, and returns the stream's new state. If the step ends the stream, it also returns the change to
    /// append, which will get `event_seq`.
    ///
    /// Returns `None` if the stream is not open, or if an append is not its author's or not at its end. Telling a repeat
    /// from a mistake takes the whole text, so the caller does that outside the lock.
    pub async fn apply(
        &mut self,
        txn: &Txn,
        write: &Admitted<'_>,
        (seq, step): (Seq, &StreamStep),
        event_seq: Seq,
    ) -> Result<Option<(Stream, Option<Change>)>> {
        let position = (write.members.key, seq);
        let state = match step {
            StreamStep::Append(append) => self.append(write, position, append)?.then_some(append.state),
            StreamStep::Stop => write.check(Snapshot::check_may_post).map(|()| Some(StreamState::Stopped))?,
        };
        let Some((state, open)) = state.zip(self.open.get(&position)) else { return Ok(None) };
        let stream = Stream { state, length: open.length() };
        if state != StreamState::Open
            && let Some(ended) = self.open.remove(&position)
        {
            return Ok(Some((stream, Some(end_stream(txn, ended, state, event_seq).await?))));
        }
        Ok(Some((stream, None)))
    }

    /// Returns whether the append continued the stream.
    fn append(&mut self, write: &Admitted<'_>, position: LogPosition, append: &TextAppend) -> Result<bool> {
        let &TextAppend { offset, ref text, .. } = append;
        let is_continued = |stream: &&mut OpenStream| {
            stream.length() == offset
                && write.caller().user().is_none_or(|user| user.key == stream.author_key)
        };
        let Some(stream) = self.open.get_mut(&position).filter(is_continued) else { return Ok(false) };
        // An author who has been silenced may still give up, so that readers need not wait for the idle limit.
        if !text.is_empty() || append.state != StreamState::Interrupted {
            write.check(Snapshot::check_may_post)?;
        }
        if !text.is_empty() {
            check_size("the stream with this text", offset + text.len(), self.limits.stream_bytes.get())?;
            let members = write.members;
            let piece = StreamPiece {
                position,
                conversation_id: members.id.clone(),
                author: stream.author.clone(),
                in_channel: members.is_channel(),
                offset,
                text: text.clone(),
            };
            self.pieces.push((piece, members.users().len()));
        }
        stream.append(text);
        self.changed.insert(position);
        Ok(true)
    }

    /// Call this for a message that the batch has recalled, so that its text is not written again.
    pub fn forget(&mut self, position: LogPosition) {
        self.open.remove(&position);
    }

    /// Stores the streams that have grown and are still open, and returns the appended text.
    pub fn finish(mut self, txn: &Txn) -> Vec<(StreamPiece, usize)> {
        store_streams(txn, self.changed.iter().filter_map(|position| self.open.remove(position)));
        self.pieces
    }
}
