//! A TCP proxy on loopback that a test can cut, freeze or point elsewhere.

use std::{net::SocketAddr, sync::LazyLock};

use tokio::{
    io::{AsyncWriteExt, copy},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{Builder, Runtime},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

/// Proxies have their own runtime, because a test's runtime is blocked while its failure snapshot is taken.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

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
    Deaf,
}

impl Proxy {
    pub async fn to(target: impl ToString) -> Self {
        let listener = RUNTIME.spawn(TcpListener::bind("127.0.0.1:0")).await.unwrap().unwrap();
        let address = listener.local_addr().unwrap();
        let (state, watcher) = watch::channel((Mode::Open, target.to_string()));
        let task = RUNTIME.spawn(async move {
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

    /// Passes requests on, and holds their answers back.
    pub fn withhold_responses(&self) {
        self.state.send_modify(|state| state.0 = Mode::Deaf);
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
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let up = pass(from_client, to_server);
    let down = pass(from_server, to_client);
    tokio::pin!(up, down);
    let (mut up_ended, mut down_ended) = (None, None);
    while up_ended.and(down_ended).is_none() {
        let mode = state.borrow_and_update().0;
        if mode == Mode::Cut {
            return None;
        }
        tokio::select! {
            biased;
            changed = state.changed() => changed.ok()?,
            ended = &mut up, if up_ended.is_none() && mode != Mode::Frozen => up_ended = Some(ended?),
            ended = &mut down, if down_ended.is_none() && mode == Mode::Open => down_ended = Some(ended?),
        }
    }
    Some(())
}

async fn pass(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> Option<()> {
    copy(&mut from, &mut to).await.ok()?;
    to.shutdown().await.ok()
}
