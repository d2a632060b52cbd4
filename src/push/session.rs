//! A session delivers events to one connection, from its hello to its close. Start at [`Connector::connect`].

mod context;
mod delivery;
mod following;
mod frames;
mod funnel;
mod handle;
mod hello;
mod hello_queue;

pub use context::SessionContext;
pub use delivery::{Session, SessionEnd};
pub use handle::SessionHandle;
pub use hello::{Connector, Ready};
pub use hello_queue::HelloQueue;
