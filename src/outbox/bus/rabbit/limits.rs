//! The bounds on a connection to the broker, and the error for one that has failed.

use std::{sync::Arc, time::Duration};

use crate::model::Error;

/// Jobs of one destination that the broker gives a replica ahead of its worker.
pub const PREFETCH: u16 = 16;

/// For a confirm or any other answer. Past it the connection is given up.
pub const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(2);

pub fn unavailable(cause: Arc<str>) -> Error {
    Error::service_unavailable("RabbitMQ", &*cause)
}
