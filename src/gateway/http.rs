//! The HTTP API. Start at `stack`, which lists the middleware in request order. The handlers are in `routes`.

mod address;
mod admission;
mod authentication;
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
