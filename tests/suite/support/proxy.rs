//! A TCP proxy on loopback that a test can cut, freeze or point elsewhere.

use std::net::SocketAddr;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub address: SocketAddr,
    state: watch::Sender<(Mode, String)>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Open,
    Cut,
    Frozen,
}

impl Proxy {
    pub async fn to(target: impl ToString) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (state, watcher) = watch::channel((Mode::Open, target.to_string()));
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, watcher.clone()));
            }
        });
        Self { address, state, _task: AbortOnDropHandle::new(task) }
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.0 = Mode::Cut);
    }

    /// Keeps connections open and passes nothing on until it is restored.
    pub fn freeze(&self) {
        self.state.send_modify(|state| state.0 = Mode::Frozen);
    }

    pub fn restore(&self) {
        self.state.send_modify(|state| state.0 = Mode::Open);
    }

    pub fn retarget(&self, target: impl ToString) {
        self.state.send_replace((Mode::Open, target.to_string()));
    }
}

async fn relay(mut client: TcpStream, mut state: watch::Receiver<(Mode, String)>) -> Option<()> {
    let target = state.borrow().1.clone();
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let copy = copy_bidirectional(&mut client, &mut server);
    tokio::pin!(copy);
    loop {
        let mode = state.borrow_and_update().0;
        if mode == Mode::Cut {
            return None;
        }
        tokio::select! {
            biased;
            changed = state.changed() => changed.ok()?,
            _ = &mut copy, if mode == Mode::Open => return None,
        }
    }
}
