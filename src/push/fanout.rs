//! Takes a job's events to the mailboxes of their recipients' sessions, on any replica. Start at [`FanOut`].

mod local;
mod message;
mod publisher;
mod relay;
mod route_keeper;
mod router;
mod waker;

pub use local::{LocalDelivery, PresenceChanges};
pub use message::RelayMessage;
pub use publisher::RoutePublisher;
pub use relay::Relay;
pub use route_keeper::RouteKeeper;
pub use router::FanOut;
pub use waker::PacedWaker;
