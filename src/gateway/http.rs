//! HTTP. `stack` has every layer in the order in which a request meets it, and `routes` has the handlers.

mod address;
mod admission;
mod download;
mod extract;
mod form;
mod openapi;
mod pages;
mod routes;
mod stack;
mod state;

pub use stack::routers;
pub use state::{HandlerServices, RouterState};
