//! Client code that the commands and the benchmark share. [`Api`] calls the HTTP API, and [`connect_socket`] opens a
//! WebSocket.

mod api;
mod connect;

pub use api::{Api, Refusal};
pub use connect::{
    CONNECT_TIME_LIMIT, ServerAddress, Socket, api_client, connect_socket, local_keys, reachable, root, send,
};
