//! HTTP and WebSocket, in and out. The only module that knows axum; it holds no SQL and no rules of chat.
//!
//! A handler extracts, makes a call, and shapes the reply. Every refusal leaves through [`problem`].

mod connection;
mod http;
mod json;
mod lifecycle;
mod limits;
mod problem;
mod server;
mod socket;
mod trace;

pub use http::{HandlerServices, RouterState, routers};
pub use lifecycle::Lifecycle;
pub use limits::{Capacity, RateLimits};
pub use server::serve;
pub use socket::SocketServices;
