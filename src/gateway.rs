//! The HTTP and WebSocket server. Start at [`routers`], which builds the routes, and [`serve`], which accepts
//! connections.
//!
//! This is the only module that uses axum, and it holds no SQL and no chat rules. A handler extracts its arguments,
//! calls a service and builds the response. Every error becomes a response in [`problem`].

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
