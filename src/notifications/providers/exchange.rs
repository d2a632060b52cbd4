//! What each provider's client is given, and the answers into which it sorts the provider's responses.

use std::time::Duration;

use reqwest::{Response, StatusCode};
use serde_json::Value;

use crate::{
    model::Timestamp,
    notifications::{
        address::Address,
        content::Alert,
        outcomes::{Outcome, State},
    },
    outbox::RETRY_DELAY_MAX,
    platform::{read_body, retry_after},
};

const ANSWER_BYTES_MAX: usize = 1 << 20;
/// A provider's word for an error is stored and shown, so it is kept short.
const REASON_BYTES_MAX: usize = 100;

/// A push, as a provider's client gets it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub address: &'a Address,
    pub alert: Option<&'a Alert>,
    pub badge: Option<i64>,
}

#[derive(Clone)]
pub enum Answer {
    Accepted {
        ticket: Option<String>,
    },
    /// The token is dead, unless it was registered after `since`.
    Gone {
        reason: String,
        since: Option<Timestamp>,
    },
    /// The token is of another app than the settings name. Either may be wrong, so the token is kept.
    Mismatch(String),
    /// This notification will never be taken.
    Refused(String),
    /// This device must be tried again.
    Later {
        cause: String,
        pause: Option<Duration>,
    },
    /// The provider takes nothing for now.
    Unavailable {
        cause: String,
        pause: Option<Duration>,
    },
    /// The provider refuses our credentials or our settings.
    Misconfigured(String),
    /// The credentials for this kind of device are wrong, such as the APNs key that Firebase holds. Others may work.
    PartlyMisconfigured(String),
    /// No request could begin in time.
    Untried,
}

impl Answer {
    pub fn is_final(&self) -> bool {
        self.outcome().state != State::Pending
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Accepted { .. } => Outcome::new(State::Accepted, ""),
            Self::Gone { reason, .. } | Self::Mismatch(reason) | Self::Refused(reason) => {
                Outcome::new(State::Failed, reason)
            }
            Self::Later { cause, .. }
            | Self::Unavailable { cause, .. }
            | Self::Misconfigured(cause)
            | Self::PartlyMisconfigured(cause) => Outcome::new(State::Pending, cause),
            Self::Untried => Outcome::new(State::Pending, "too many requests are under way"),
        }
    }

    /// The cause of a failure that may last, and that says nothing of other devices.
    pub fn device_failure(&self) -> Option<&str> {
        match self {
            Self::Later { cause, .. } | Self::PartlyMisconfigured(cause) => Some(cause),
            _ => None,
        }
    }

    pub fn unreachable(cause: String) -> Self {
        Self::Unavailable { cause, pause: None }
    }
}

/// A provider's HTTP response. `body` is null if it is not JSON.
pub struct Reply {
    pub status: StatusCode,
    pub pause: Option<Duration>,
    pub body: Value,
}

impl Reply {
    pub async fn read(response: Response) -> Self {
        let (status, pause) = (response.status(), retry_after(response.headers(), RETRY_DELAY_MAX));
        let body = read_body(response, ANSWER_BYTES_MAX)
            .await
            .ok()
            .and_then(|body| serde_json::from_slice(&body).ok());
        Self { status, pause, body: body.unwrap_or_default() }
    }

    /// The provider's word for the error, or else the status.
    pub fn reason(&self, word: &Value) -> String {
        word_of(word).unwrap_or_else(|| format!("it answered {}", self.status))
    }
}

/// Takes only a code, and never a sentence, which could quote a token or a message.
pub fn word_of(value: &Value) -> Option<String> {
    let is_code =
        |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    value
        .as_str()
        .filter(is_code)
        .filter(|word| (1..=REASON_BYTES_MAX).contains(&word.len()))
        .map(str::to_owned)
}
