//! The limits of a connection to the broker, and the error for a failed one.

use std::{sync::Arc, time::Duration};

use crate::model::Error;

/// How many unacknowledged jobs of one destination the broker delivers to a replica.
pub const PREFETCH: u16 = 16;

/// The timeout for a confirm or any other reply from the broker. A late confirm for a job ends the connection.
pub const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(2);

pub fn unavailable(cause: Arc<str>) -> Error {
    Error::service_unavailable("RabbitMQ", &*cause)
}
