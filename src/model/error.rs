//! Every way that a request can fail, grouped by what the caller should do about it.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use utoipa::ToSchema;

use super::ids::{InvalidId, JobId, UserId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The underlying error. It is shared, because one failure can be the answer to a whole batch of sends.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Any error, or a message.
pub type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// The text of each variant is safe to show to the caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("the token has expired")]
    TokenExpired,
    #[error("the token has been revoked")]
    TokenRevoked,
    #[error("{1}")]
    Forbidden(Reason, &'static str),
    /// The app's before-write hook refused, with this text for the user.
    #[error("{0}")]
    Refused(String),
    #[error("no such conversation, or you are not a member of it")]
    ConversationNotFound,
    #[error("no such message")]
    MessageNotFound,
    #[error("the user \"{0}\" was not found")]
    UserNotFound(UserId),
    #[error("{0}")]
    NotFound(String),
    #[error("job {0} is not dead, so nothing was discarded")]
    JobNotDead(JobId),
    #[error("this client_id was already used for a different message")]
    IdempotencyConflict,
    #[error("{0}")]
    LimitReached(String),
    #[error("{0}")]
    Conflict(&'static str),
    #[error(
        "offset: the stream has {length} bytes, and this append neither follows them nor repeats some of them"
    )]
    WrongOffset { length: usize },
    #[error("{0}; sync without `after` and reload")]
    CursorExpired(&'static str),
    #[error("{0}")]
    TooLarge(String),
    #[error("{what}")]
    RateLimited { what: &'static str, retry_after: Duration },
    /// The sender must wait this much longer. Unlike a rate limit, this proves that the message is not stored.
    #[error("this conversation is in slow mode")]
    SlowMode(Duration),
    /// A write may or may not have happened.
    #[error("{0}")]
    Unavailable(&'static str),
    /// A feature is off until the upgrade finishes. The string names the feature.
    #[error("{0} cannot be used while a replica of an older version is running; finish the upgrade")]
    OlderReplica(String),
    /// A service other than the database failed, and a write to it may or may not have happened.
    #[error("{service} is not answering")]
    ServiceUnavailable { service: &'static str, source: Cause },
    /// The database failed. `source` is logged, and never shown to the caller.
    #[error("{}", .failure.describe())]
    Store { failure: StoreFailure, source: Cause },
}

/// Why something is forbidden, or must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Role,
    Setting,
    Silenced,
    Blocked,
    Banned,
    RecallWindow,
    Scope,
    Tenant,
    Password,
    Refused,
    SlowMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreFailure {
    /// The database is unreachable, hung or read-only. A write's outcome is unknown.
    Unavailable,
    /// The database's disk is full or failing. A write's outcome is unknown.
    Disk,
    /// Another transaction held a lock for too long. Nothing was written.
    LockWait,
    /// The transaction lost to a deadlock and can be run again.
    Deadlock,
    /// A row violated a unique key. A retry of the transaction will see the row that came first.
    Duplicate,
    /// A statement or a stored value is wrong, so trying again will not help.
    Fault,
}

impl StoreFailure {
    fn describe(self) -> &'static str {
        match self {
            Self::Unavailable => "the database is not answering",
            Self::Disk => "the database cannot store anything",
            Self::LockWait | Self::Deadlock | Self::Duplicate => "the database is busy",
            Self::Fault => "the server failed; its log has the cause under this trace_id",
        }
    }
}

impl Error {
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::Invalid(detail.into())
    }

    pub fn store(failure: StoreFailure, cause: impl Into<AnyError>) -> Self {
        Self::Store { failure, source: cause.into().into() }
    }

    pub fn service_unavailable(service: &'static str, cause: impl Into<AnyError>) -> Self {
        Self::ServiceUnavailable { service, source: cause.into().into() }
    }

    /// An internal error: the stored data is corrupt, or the code has a bug.
    pub fn fault(cause: impl Into<AnyError>) -> Self {
        Self::store(StoreFailure::Fault, cause)
    }

    pub fn failure(&self) -> Option<StoreFailure> {
        match self {
            Self::Store { failure, .. } => Some(*failure),
            _ => None,
        }
    }

    /// Whether the error is temporary, so that the same request can succeed later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::OlderReplica(_) | Self::ServiceUnavailable { .. })
            || self.failure().is_some_and(|kind| kind != StoreFailure::Fault)
    }

    /// Describes the error for an operator, including the underlying cause that callers are not shown.
    pub fn cause(&self) -> String {
        match self {
            Self::Store { source, .. } => source.to_string(),
            Self::ServiceUnavailable { service, source } => format!("{service}: {source}"),
            other => other.to_string(),
        }
    }

    /// Converts the error for a command or for start-up, where the text that is meant for clients would mislead.
    pub fn into_cause(self) -> anyhow::Error {
        anyhow::Error::msg(self.cause())
    }
}

impl From<InvalidId> for Error {
    fn from(error: InvalidId) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub fn check_size(field: &str, bytes: usize, bytes_max: usize) -> Result<()> {
    if bytes > bytes_max {
        return Err(Error::TooLarge(format!("{field} has {bytes} bytes; the limit is {bytes_max}")));
    }
    Ok(())
}
