//! Who may edit, recall, pin and react to a message, and what each costs them.

use std::time::Duration;

use super::{
    admitted::Admitted,
    write::{Amend, BodyPatch, OUTCOME_UNKNOWN, Origin, long_text_rows},
};
use crate::{
    config::Settings,
    files::release_files,
    identity::user_keys,
    journal::{Amendment, Change, MessageBody, pin_count},
    membership::{Charge, RowBudgets, Snapshot, check_setting},
    messages::draft::{BodyKind, check_body},
    model::{Emoji, Error, Message, Reason, Result, Role, Seq, Timestamp},
    platform::Txn,
    text::same_reaction,
};

pub const RECALLED: Error = Error::Conflict("the message has been recalled");

/// A message that the caller may see, in a conversation that is locked.
pub struct AmendmentRules<'a> {
    pub txn: &'a Txn,
    pub settings: &'a Settings,
    pub budgets: &'a RowBudgets,
    pub write: &'a Admitted<'a>,
    pub message: &'a mut Message,
    pub own_reactions: &'a mut Vec<Emoji>,
}

impl AmendmentRules<'_> {
    /// Checks and applies the amendment, whose event will get `seq`. Returns `None` if there was nothing to change. A
    /// refusal writes nothing, since the transaction goes on for the rest of the batch.
    pub async fn apply(mut self, amend: &Amend, seq: Seq) -> Result<Option<Change>> {
        let amendment = match amend {
            Amend::Edit(patch) => self.edit(patch).await?,
            Amend::Recall => self.recall()?,
            Amend::Pin(pinned) => self.pin(*pinned).await?,
            Amend::React { emoji, add } => self.react(emoji, *add)?,
        };
        let Some(amendment) = amendment else { return Ok(None) };
        amendment.apply(self.txn, self.write.members.key, self.message, seq).await.map(Some)
    }

    async fn edit(&self, patch: &BodyPatch) -> Result<Option<Amendment>> {
        if !self.is_author() {
            return Err(Error::Forbidden(Reason::Role, "only its author may edit a message"));
        }
        let Message { text, metadata, mentions, recalled_at, attachments, stream, .. } = self.message.clone();
        if recalled_at.is_some() {
            return Err(RECALLED);
        }
        if self.message.is_streaming() {
            return Err(Error::Conflict("a message cannot be edited while it is being streamed"));
        }
        // The new words would seem to be the first author's.
        if self.message.forwarded_from.is_some() && self.write.caller().user().is_some() {
            return Err(Error::Conflict("a forwarded message cannot be edited"));
        }
        self.write.check(Snapshot::check_may_post)?;
        let edited = MessageBody {
            text: patch.text.clone().apply(text.clone()),
            metadata: patch.metadata.clone().apply(metadata.clone()),
            mentions: patch.mentions.clone().apply(Some(mentions.clone())).unwrap_or_default(),
        };
        let edited = check_body(
            edited,
            BodyKind::of(stream.is_some(), !attachments.is_empty()),
            &self.settings.limits,
        )?;
        if edited == (MessageBody { text, metadata, mentions }) {
            return Ok(None);
        }
        self.check_is_no_replay()?;
        self.charge_with(Charge::Both, long_text_rows(&edited, &self.settings.limits))?;
        let mentioned = Vec::from_iter(user_keys(self.txn, edited.mentions.clone()).await?.into_values());
        Ok(Some(Amendment::Edit(edited, mentioned)))
    }

    fn recall(&self) -> Result<Option<Amendment>> {
        let Settings { users_may, limits, .. } = self.settings;
        check_setting(self.write.caller(), users_may.recall, "this app does not let users recall messages")?;
        if !self.is_admin() && !self.is_author() {
            return Err(Error::Forbidden(Reason::Role, "only its author or an admin may recall a message"));
        }
        if self.message.recalled_at.is_some() {
            return Ok(None);
        }
        let window = Duration::from_secs(limits.recall_seconds.into());
        if !self.is_admin() && !window.is_zero() && Timestamp::now().since(self.message.created_at) > window {
            return Err(Error::Forbidden(Reason::RecallWindow, "the time to recall this message has passed"));
        }
        // Recalling someone else's message is free, so that rate limits cannot stop a moderator from cleaning up a
        // flood. The flood's sends have already been charged.
        if self.is_author() {
            self.charge(Charge::UserOnly)?;
        }
        release_files(self.txn, self.message);
        Ok(Some(Amendment::Recall))
    }

    async fn pin(&self, pinned: bool) -> Result<Option<Amendment>> {
        if self.write.members.is_direct() {
            self.write.check(Snapshot::check_may_react)?;
        } else if !self.is_admin() {
            return Err(Error::Forbidden(Reason::Role, "only an admin may pin and unpin"));
        }
        if self.message.pinned == pinned {
            return Ok(None);
        }
        if pinned && self.message.recalled_at.is_some() {
            return Err(RECALLED);
        }
        let limit = self.settings.limits.pins.signed();
        if pinned && pin_count(self.txn, self.write.members.key).await? >= limit {
            return Err(Error::LimitReached(format!("a conversation holds at most {limit} pins")));
        }
        self.check_is_no_replay()?;
        self.charge(Charge::Both)?;
        Ok(Some(Amendment::Pin(pinned)))
    }

    /// A reaction can always be taken back, even by someone who may not add one.
    fn react(&mut self, given: &Emoji, add: bool) -> Result<Option<Amendment>> {
        let emoji = self.spelling_of(given);
        if self.own_reactions.contains(&emoji) == add {
            return Ok(None);
        }
        if add {
            self.write.check(Snapshot::check_may_react)?;
            if self.message.recalled_at.is_some() {
                return Err(RECALLED);
            }
            let limit = self.settings.limits.message_emoji.get();
            if self.message.reactions.len() >= limit && !self.message.reactions.contains_key(&emoji) {
                return Err(Error::LimitReached(format!(
                    "a message holds at most {limit} different reactions"
                )));
            }
        }
        self.check_is_no_replay()?;
        self.charge(Charge::Both)?;
        self.own_reactions.retain(|own| *own != emoji);
        self.own_reactions.extend(add.then(|| emoji.clone()));
        Ok(Some(Amendment::React { user: self.write.caller().key(), emoji, add }))
    }

    /// Keyboards spell one emoji in several ways. A reaction joins the spelling that the message already has, so stored
    /// reactions need no rewriting, and an app that always uses one spelling always gets it back.
    fn spelling_of(&self, given: &Emoji) -> Emoji {
        let known = self.own_reactions.iter().chain(self.message.reactions.keys());
        let alike = known.filter(|known| same_reaction(known.as_ref(), given.as_ref()));
        // A message from version 0.1 may have several spellings. The user's own comes first, and then the given one.
        alike
            .min_by_key(|known| (!self.own_reactions.contains(known), *known != given))
            .unwrap_or(given)
            .clone()
    }

    /// The leader may have applied an unanswered change, and someone may have reversed it since. Applying it again would
    /// undo what they did.
    fn check_is_no_replay(&self) -> Result<()> {
        if self.write.queued.origin == Origin::Unanswered { Err(OUTCOME_UNKNOWN) } else { Ok(()) }
    }

    /// The system counts as the author of every message.
    fn is_author(&self) -> bool {
        self.write.caller().user().is_none_or(|user| self.message.sender.as_ref() == Some(&user.id))
    }

    fn is_admin(&self) -> bool {
        self.write.status.is_none_or(|status| status.role >= Role::Admin)
    }

    fn charge(&self, charge: Charge) -> Result<()> {
        self.charge_with(charge, 0)
    }

    /// Charges for the timeline entries, and `more` rows. An API key pays nothing.
    fn charge_with(&self, charge: Charge, more: usize) -> Result<()> {
        let Some(user) = self.write.caller().payer() else { return Ok(()) };
        let conversation = (charge == Charge::Both).then_some(self.write.members.key);
        self.write
            .queued
            .charge_once(|| self.budgets.spend(user, conversation, self.write.timeline_entries() + more))
    }
}
