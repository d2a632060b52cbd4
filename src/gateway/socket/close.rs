//! The reasons for closing a WebSocket, and their close codes.

use std::time::Duration;

use axum::extract::ws::CloseFrame;
use tokio_tungstenite::tungstenite;

use crate::{
    model::{Error, Reason},
    push::SessionEnd,
};

pub enum Close {
    /// The client closed, or the connection broke.
    Gone,
    /// The error is sent in an `error` frame before the close frame.
    Refused(u16, Error),
    TooSlow(&'static str),
    Replaced,
    ShuttingDown,
}

impl Close {
    pub fn evicted() -> Self {
        let what = "your connections hold more of this replica than they may; read what you are sent";
        Error::RateLimited { what, retry_after: Duration::ZERO }.into()
    }

    pub fn frame(&self) -> Option<CloseFrame> {
        let (code, reason) = match self {
            Self::Gone => return None,
            Self::Refused(code, _) => (*code, "see the error frame"),
            Self::TooSlow(reason) => (4408, *reason),
            Self::Replaced => (4409, "another connection took this device's place"),
            Self::ShuttingDown => (1012, "this replica is shutting down"),
        };
        Some(CloseFrame { code, reason: reason.into() })
    }

    /// Whether reading stopped in the middle of a frame, so that no further frame can be parsed.
    pub fn broke_the_stream(&self) -> bool {
        matches!(self, Self::Refused(1002 | 1007 | 1009, _))
    }
}

impl From<Error> for Close {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Unauthenticated(_)
            | Error::TokenExpired
            | Error::TokenRevoked
            | Error::Forbidden(Reason::Banned | Reason::Tenant, _) => 4401,
            Error::TooLarge(_) => 1009,
            _ => 1013,
        };
        Self::Refused(code, error)
    }
}

impl From<SessionEnd> for Close {
    fn from(ending: SessionEnd) -> Self {
        match ending {
            SessionEnd::Replaced => Self::Replaced,
            SessionEnd::AckOverdue => Self::TooSlow("an ack is overdue"),
            SessionEnd::Failed(error) => error.into(),
        }
    }
}

/// Maps a read error to a close reason. The stream cannot be read after any of these errors.
impl From<axum::Error> for Close {
    fn from(error: axum::Error) -> Self {
        use tungstenite::error::{CapacityError, Error as Socket, ProtocolError};
        match error.into_inner().downcast_ref() {
            Some(Socket::Capacity(CapacityError::MessageTooLong { max_size, .. })) => {
                Error::TooLarge(format!("the frame is larger than {max_size} bytes")).into()
            }
            Some(Socket::Utf8(_)) => Self::Refused(1007, Error::invalid("a text frame is not UTF-8")),
            Some(Socket::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => Self::Gone,
            Some(Socket::Protocol(breach)) => Self::Refused(1002, Error::invalid(breach.to_string())),
            // `Metered` reports its input limit as an I/O error that wraps our own.
            Some(Socket::Io(failure)) => failure
                .get_ref()
                .and_then(|cause| cause.downcast_ref::<Error>())
                .map_or(Self::Gone, |own| own.clone().into()),
            _ => Self::Gone,
        }
    }
}
