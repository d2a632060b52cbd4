//! A listening socket that outlives an in-process restart, so that new connections wait instead of being refused.

use std::{io::ErrorKind, net::SocketAddr};

use anyhow::{Result, anyhow};
use tokio::net::{TcpListener, TcpSocket};

/// Large enough for many clients that reconnect at once. The kernel may lower it.
const ACCEPT_BACKLOG: u32 = 4096;

pub struct Listener {
    pub address: SocketAddr,
    socket: std::net::TcpListener,
}

impl Listener {
    pub fn bind(address: SocketAddr, setting: &str) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // `SO_REUSEADDR` lets a restarted server bind its port again at once. On Windows it would let any program
            // take over the port.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            socket.listen(ACCEPT_BACKLOG)?.into_std()
        };
        let socket = listen().map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that has that port, or choose another",
                ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "choose an address of this machine, or 0.0.0.0 for all,",
            };
            anyhow!("cannot listen on {address}: {error}; {advice} with {setting}")
        })?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Returns another handle to the socket. The port stays open until this listener and all its handles are dropped.
    pub fn handle(&self) -> Result<TcpListener> {
        let socket = self.socket.try_clone()?;
        socket.set_nonblocking(true)?;
        Ok(TcpListener::from_std(socket)?)
    }
}
