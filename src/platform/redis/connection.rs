//! Maintains one connection for commands and one for subscriptions, and replaces both when either fails.
//!
//! fred's own reconnection is turned off. It would queue commands and repeat them, and would hide the gap in which
//! published messages were lost. Here each disconnection and each new connection is announced to the subscribers, since
//! they may have missed messages. A new client also asks Sentinel, or the cluster, for the current topology.

use std::{sync::Arc, time::Duration};

use fred::{
    error::{Error, ErrorKind},
    prelude::{
        Builder, Client, ClientLike, Config, EventInterface, FredResult, KeysInterface, PubsubInterface,
        ServerConfig,
    },
};
use tokio::time::{Instant, interval, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{ConnectionState, Redis, describe};

const CALL_TIME_LIMIT: Duration = Duration::from_secs(1);
const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// An empty message is published to each channel this often. A subscription can end without an error, for example when
/// its slot moves to another node.
const PROBE_PAUSE: Duration = Duration::from_secs(1);
const SILENCE_MAX: Duration = Duration::from_secs(3);
const COMMANDS_QUEUED_MAX: usize = 16_384;
const MESSAGES_QUEUED_MAX: usize = 4096;

/// A pub/sub channel, and the callback for its messages.
pub struct Subscription {
    pub channel: String,
    pub hear: Box<Hear>,
}

/// The callback must not block. It is called with `None` when messages may have been missed, or may be from now on.
type Hear = dyn Fn(Option<&[u8]>) + Send + Sync;

struct OpenClient {
    client: Client,
    task: AbortOnDropHandle<FredResult<()>>,
}

impl Redis {
    pub async fn run(&self, subscriptions: &[Subscription], stop: &CancellationToken) {
        let announce_gap = || subscriptions.iter().for_each(|subscription| (subscription.hear)(None));
        let keep_connected = async {
            let mut logged = None;
            for generation in 1.. {
                let cause = match self.connect(generation, subscriptions).await {
                    Ok((commands, subscriber)) => {
                        tracing::info!("connected to Redis");
                        logged = None;
                        announce_gap();
                        let cause = self.serve(generation, commands, subscriber, subscriptions).await;
                        announce_gap();
                        cause
                    }
                    Err(error) => {
                        format!("cannot connect to {}: {}", self.address(), describe(&error)).into()
                    }
                };
                if logged.as_ref() != Some(&cause) {
                    tracing::warn!(%cause, "Redis is unavailable; jobs wait, and the sweep delivers");
                }
                self.0.link.send_replace(ConnectionState::Down(logged.insert(cause).clone()));
                sleep(RECONNECT_PAUSE).await;
            }
        };
        stop.run_until_cancelled(keep_connected).await;
    }

    fn address(&self) -> String {
        let hosts = Vec::from_iter(self.0.config.server.hosts().iter().map(ToString::to_string)).join(", ");
        if self.0.config.uses_tls() { hosts + " over TLS" } else { hosts }
    }

    async fn connect(
        &self,
        attempt: u64,
        subscriptions: &[Subscription],
    ) -> FredResult<(OpenClient, OpenClient)> {
        let mut config = self.0.config.clone();
        // Rotate the hosts, because fred asks only the first one that accepts a connection, and that one may be hung.
        if let ServerConfig::Sentinel { hosts, .. } | ServerConfig::Clustered { hosts, .. } =
            &mut config.server
        {
            let first = attempt as usize % hosts.len();
            hosts.rotate_left(first);
        }
        let connect = async {
            let (commands, subscriber) = tokio::try_join!(open(config.clone()), open(config))?;
            // Check that this is the primary. A standby rejects DEL, while a primary accepts it even when out of
            // memory.
            let () = commands.client.del(self.key("nothing")).await?;
            // Subscribe to one channel at a time, since on a cluster they can belong to different nodes.
            for subscription in subscriptions {
                subscriber.client.ssubscribe(self.key(&subscription.channel)).await?;
            }
            Ok((commands, subscriber))
        };
        let late =
            |_| Err(Error::new(ErrorKind::Timeout, format!("no connection in {CONNECT_TIME_LIMIT:?}")));
        timeout(CONNECT_TIME_LIMIT, connect).await.unwrap_or_else(late)
    }

    /// Closes the breaker and dispatches messages until a connection fails. Returns the cause.
    async fn serve(
        &self,
        generation: u64,
        mut commands: OpenClient,
        mut subscriber: OpenClient,
        subscriptions: &[Subscription],
    ) -> Arc<str> {
        let mut messages = subscriber.client.message_rx();
        self.0.link.send_replace(ConnectionState::Up { client: commands.client.clone(), generation });
        let mut link = self.0.link.subscribe();
        let channels: Vec<_> =
            subscriptions.iter().map(|subscription| self.key(&subscription.channel)).collect();
        let mut heard = vec![Instant::now(); channels.len()];
        let probe = async {
            loop {
                let probes =
                    subscriptions.iter().map(|subscription| self.publish(&subscription.channel, Vec::new()));
                // The error can be ignored, since a failure either opens the breaker or is detected as a silent
                // channel.
                let _ = Self::each(probes.collect()).await;
                sleep(PROBE_PAUSE).await;
            }
        };
        let ended = |outcome: Result<FredResult<()>, _>| match outcome {
            Ok(Err(error)) => describe(&error),
            _ => "the connection was lost".into(),
        };
        let mut checks = interval(PROBE_PAUSE);
        tokio::pin!(probe);
        loop {
            tokio::select! {
                message = messages.recv() => {
                    let Ok(message) = message else { return "its messages came faster than they were read".into() };
                    let Some(index) = channels.iter().position(|channel| **channel == *message.channel) else { continue };
                    heard[index] = Instant::now();
                    if let Some(bytes) = message.value.as_bytes().filter(|bytes| !bytes.is_empty()) {
                        (subscriptions[index].hear)(Some(bytes));
                    }
                }
                _ = checks.tick() => if heard.iter().any(|at| at.elapsed() > SILENCE_MAX) {
                    return "a subscription has gone silent".into();
                },
                _ = link.changed() => if let ConnectionState::Down(cause) = &*link.borrow() {
                    return cause.clone();
                },
                outcome = &mut commands.task => return ended(outcome),
                outcome = &mut subscriber.task => return ended(outcome),
                () = &mut probe => {}
            }
        }
    }
}

async fn open(config: Config) -> FredResult<OpenClient> {
    let client = Builder::from_config(config)
        .with_connection_config(|config| {
            config.tcp.nodelay = Some(true);
            config.max_command_buffer_len = COMMANDS_QUEUED_MAX;
            // These timeouts are short, so that one dead Sentinel or cluster node leaves time to try the next.
            (config.connection_timeout, config.internal_command_timeout) = (CALL_TIME_LIMIT, CALL_TIME_LIMIT);
        })
        .with_performance_config(|config| {
            config.default_command_timeout = CALL_TIME_LIMIT;
            config.broadcast_channel_capacity = MESSAGES_QUEUED_MAX;
        })
        .build()?;
    // `Client::init` would leak its task if it were cancelled, so the task is started by hand. The wait must begin
    // before the task starts.
    let mut task = None;
    let (connected, ()) = tokio::join!(biased; client.wait_for_connect(), async {
        task = Some(AbortOnDropHandle::new(client.connect()));
    });
    connected.map(|()| OpenClient { client, task: task.expect("it was just started") })
}
