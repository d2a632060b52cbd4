//! What the commands and the load driver share as clients of a server.

mod api;
mod connect;

pub use api::Api;
pub use connect::{
    CONNECT_TIME_LIMIT, ServerAddress, Socket, api_client, connect_socket, local_keys, reachable, root, send,
};
