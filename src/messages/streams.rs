//! Appends to streamed messages, and stops them. Each is committed in a batch, as a send is, under the rules in
//! `writer/streams.rs`. This file works out the answer where the writer has stored nothing.

use std::sync::Arc;

use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    screening::Screening,
    writer::{Action, Intake, Outcome, RECALLED, StreamStep, TextAppend},
};
use crate::{
    config::{Limits, Settings},
    journal::visible_message,
    membership::access,
    model::{
        Caller, ConversationId, Error, Message, Reason, Result, Seq, Stream, StreamState, UrlSigner,
        check_size,
    },
    platform::{Database, RateLimit},
};

/// Besides its own token, an append costs one for each this many bytes, and for each this many members to signal.
const BYTES_PER_TOKEN: usize = 1024;
const MEMBERS_PER_TOKEN: usize = 100;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Append {
    /// Where `text` goes: the UTF-8 bytes of all the text before it.
    offset: u32,
    /// Empty text keeps the stream open, and finds out whether it has been stopped.
    text: String,
    /// Ends the stream as `complete`.
    #[serde(rename = "final")]
    is_final: Option<bool>,
    /// Ends the stream as `interrupted`, for an author who cannot finish it.
    abort: Option<bool>,
}

impl Append {
    fn check(self, limits: &Limits) -> Result<TextAppend> {
        check_size("text", self.text.len(), limits.stream_bytes.get())?;
        let state = match (self.is_final.unwrap_or(false), self.abort.unwrap_or(false)) {
            (false, false) => StreamState::Open,
            (true, false) => StreamState::Complete,
            (false, true) => StreamState::Interrupted,
            (true, true) => return Err(Error::invalid("give only one of `final` and `abort`")),
        };
        Ok(TextAppend { offset: self.offset as usize, text: self.text, state })
    }
}

pub struct Streamer {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub intake: Arc<Intake>,
    pub signer: UrlSigner,
    /// `None` without a before-write hook.
    pub screening: Option<Arc<Screening>>,
    /// The limit on each user's appends. The gateway spends an append's own token, before it reads the body.
    pub rate: RateLimit,
}

impl Streamer {
    pub fn rate_limit(limits: &Limits) -> RateLimit {
        RateLimit::new(limits.rate, limits.appends_per_second, limits.appends_burst, "too many appends")
            .named("appends")
    }

    /// Safe to repeat.
    pub async fn append(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        append: Append,
    ) -> Result<Stream> {
        let append = append.check(&self.settings.limits)?;
        if let Some(user) = caller.payer() {
            let members = self.intake.members.size_hint(id).unwrap_or(0);
            self.rate.charge(user.0, append.text.len() / BYTES_PER_TOKEN + members / MEMBERS_PER_TOKEN);
        }
        // The futures of the rarer paths are boxed, so that an ordinary append does not carry their size.
        let may_be_new = match self.screening.as_ref().zip(caller.user()) {
            Some((screening, user)) if !append.text.is_empty() => {
                Box::pin(screening.append(user, id, seq, &append)).await?
            }
            _ => true,
        };
        if may_be_new
            && let Some(stream) = self.step(caller, id, seq, StreamStep::Append(append.clone())).await?
        {
            return Ok(stream);
        }
        Box::pin(self.answer_unstored(caller, id, seq, append)).await
    }

    async fn answer_unstored(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        append: TextAppend,
    ) -> Result<Stream> {
        let stream = check_is_repeat(caller, &self.read(caller, id, seq).await?, &append)?;
        if stream.state != StreamState::Open || append.state == StreamState::Open {
            return Ok(stream);
        }
        // The text was stored by an append that left the stream open, so only the end is new.
        let end = TextAppend { offset: append.offset + append.text.len(), text: String::new(), ..append };
        match self.step(caller, id, seq, StreamStep::Append(end)).await? {
            Some(ended) => Ok(ended),
            None => match stream_of(&self.read(caller, id, seq).await?)? {
                Stream { state: StreamState::Open, length } => Err(Error::WrongOffset { length }),
                ended => Ok(ended),
            },
        }
    }

    /// Safe to repeat. A stream that has ended stays as it is.
    pub async fn stop(&self, caller: &Caller, id: &ConversationId, seq: Seq) -> Result<Stream> {
        // The writer does not check that the caller may see the message.
        stream_of(&self.read(caller, id, seq).await?)?;
        match self.step(caller, id, seq, StreamStep::Stop).await? {
            Some(stopped) => Ok(stopped),
            None => stream_of(&self.read(caller, id, seq).await?),
        }
    }

    /// Returns `None` if the writer has stored nothing.
    async fn step(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        step: StreamStep,
    ) -> Result<Option<Stream>> {
        let outcome = self.intake.submit(caller.clone(), id.clone(), Action::Stream(seq, step))?.await?;
        Ok(if let Outcome::Streamed(stream) = outcome { Some(stream) } else { None })
    }

    /// The text that this reads counts against the caller as if it were appended.
    async fn read(&self, caller: &Caller, id: &ConversationId, seq: Seq) -> Result<Message> {
        let conversation = access(&self.database, caller, id).await?.conversation;
        let message = visible_message(&self.database, &self.signer, caller, (conversation, seq)).await?;
        if let Some((user, text)) = caller.payer().zip(message.text.as_ref()) {
            self.rate.charge(user.0, text.len() / BYTES_PER_TOKEN);
        }
        Ok(message)
    }
}

fn stream_of(message: &Message) -> Result<Stream> {
    if message.recalled_at.is_some() {
        return Err(RECALLED);
    }
    message.stream.ok_or(Error::Conflict("the message was not sent with `streaming`"))
}

/// Passes an append whose text is stored already, and any append to a stopped stream.
fn check_is_repeat(caller: &Caller, message: &Message, append: &TextAppend) -> Result<Stream> {
    if caller.user().is_some_and(|user| message.sender.as_ref() != Some(&user.id)) {
        return Err(Error::Forbidden(Reason::Role, "only its author may append to a message"));
    }
    let stream = stream_of(message)?;
    let text = message.text.as_deref().unwrap_or_default();
    let is_stored = text.get(append.offset..).is_some_and(|rest| rest.starts_with(&append.text));
    match stream.state {
        // An empty append at another offset has not reset the idle timer, so a 200 would mislead its author.
        StreamState::Open if append.text.is_empty() && append.offset != stream.length => {
            Err(Error::WrongOffset { length: stream.length })
        }
        _ if is_stored => Ok(stream),
        StreamState::Stopped => Ok(stream),
        StreamState::Open => Err(Error::WrongOffset { length: stream.length }),
        StreamState::Complete => Err(Error::Conflict("the stream is complete, and takes no more text")),
        StreamState::Interrupted => {
            Err(Error::Conflict("the stream was interrupted, and takes no more text"))
        }
    }
}
