//! Tells an operator what became of a message's notification to each device, or why there was none.

use std::collections::{BTreeSet, HashMap};

use super::{
    outcomes::{Outcome, Outcomes, State, read_outcomes},
    providers::Providers,
    tokens::{Token, tokens_of},
};
use crate::{
    model::{DeviceKey, JobState, LogPosition, Provider, Result, Timestamp, UserKey},
    outbox::{Destination, JobReport},
    platform::{Conn, sql},
};

pub struct TracedMessage<'a> {
    pub position: LogPosition,
    pub at: Timestamp,
    pub sender: UserKey,
    pub is_silent: bool,
    pub is_streaming: bool,
    pub is_recalled: bool,
    pub in_channel: bool,
    /// It is older than outcomes are kept.
    pub is_old: bool,
    pub jobs: &'a [JobReport],
}

/// Leaves out a device of which nothing is known any more, and all of them if no provider is set up.
pub async fn trace_notifications(
    conn: &Conn,
    providers: &Providers,
    message: &TracedMessage<'_>,
    devices: &[(UserKey, DeviceKey)],
) -> Result<HashMap<DeviceKey, Outcome>> {
    if providers.senders().next().is_none() || message.is_old {
        return Ok(HashMap::new());
    }
    let users = BTreeSet::from_iter(devices.iter().map(|(user, _)| *user));
    let tokens = tokens_of(conn, None, users.clone()).await?;
    let (conversation, seq) = message.position;
    let mentioned = sql!(
        "SELECT user_key FROM mentions WHERE conversation_key = ? AND seq = ? AND user_key IN (..)",
        conversation,
        seq
    );
    let mentioned: Vec<UserKey> = conn.tuples(mentioned.among(users)).await?;
    let mut stored: Vec<(Provider, Outcomes)> = Vec::new();
    for provider in Provider::ALL {
        let outcomes = read_outcomes(conn, provider, [message.position]).await?.remove(&message.position);
        stored.extend(outcomes.map(|outcomes| (provider, outcomes)));
    }
    let explain = |&(user, device): &(UserKey, DeviceKey)| {
        let token = tokens.iter().find(|token| token.device_key == device);
        let outcome =
            match stored.iter().find_map(|(provider, outcomes)| Some((*provider, outcomes.get(&device)?))) {
                Some((_, outcome)) if outcome.state != State::Pending => outcome.clone(),
                Some((provider, outcome)) => {
                    message.unfinished(provider, Some(outcome)).unwrap_or_else(|| match token {
                        Some(_) => Outcome { state: State::Failed, ..outcome.clone() },
                        None => Outcome::suppressed("no_token"),
                    })
                }
                None => message.untried(providers, user, mentioned.contains(&user), token),
            };
        (device, outcome)
    };
    Ok(devices.iter().map(explain).collect())
}

impl TracedMessage<'_> {
    /// The outcome while the provider's job is pending or dead.
    fn unfinished(&self, provider: Provider, stored: Option<&Outcome>) -> Option<Outcome> {
        let is_open = |job: &&JobReport| {
            job.destination == Destination::Notify(provider) && job.state != JobState::Done
        };
        let job = self.jobs.iter().find(is_open)?;
        let state = if job.state == JobState::Dead { State::Failed } else { State::Pending };
        Some(Outcome {
            state,
            reason: stored.and_then(|outcome| outcome.reason.clone()).or(job.last_error.clone()),
        })
    }

    /// Explains a device that has no stored outcome.
    fn untried(
        &self,
        providers: &Providers,
        user: UserKey,
        is_mentioned: bool,
        token: Option<&Token>,
    ) -> Outcome {
        let reason = match token {
            _ if user == self.sender => "own_message",
            _ if self.is_silent => "silent",
            _ if self.in_channel && !is_mentioned => "not_mentioned",
            None => "no_token",
            Some(token) if providers.get(token.provider).is_none() => "provider_off",
            Some(_) if self.is_streaming => {
                return Outcome { state: State::Pending, reason: Some("streaming".to_owned()) };
            }
            Some(token) => match self.unfinished(token.provider, None) {
                Some(outcome) => return outcome,
                // A stream that was recalled before its end never had a job.
                None if self.is_recalled => "recalled",
                None if token.registered_at > self.at => "registered_later",
                None => "provider_off",
            },
        };
        Outcome::suppressed(reason)
    }
}
