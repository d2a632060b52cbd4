//! Calls to Redis, behind a circuit breaker. Start at [`Redis::call`].
//!
//! The first call that times out or loses its connection opens the breaker. From then on every call fails at once,
//! until [`Redis::run`] has reconnected. No command is ever queued for later or sent twice.

mod connection;

use std::{fmt::Display, sync::Arc};

use anyhow::{anyhow, ensure};
use fred::{
    error::ErrorKind,
    prelude::{Client, Config, FredResult, FromValue, LuaInterface, PubsubInterface, Value},
    types::scripts::Script,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

pub use connection::Subscription;

use crate::{
    model::{Epoch, Error, Result},
    telemetry::metric,
    trust,
};

/// How many calls of one [`Redis::each`] may be in flight at once.
const PIPELINE_DEPTH: usize = 512;
/// The batch size for scripts. Redis does nothing else while a script runs, so one should take about a millisecond.
const ITEMS_PER_SCRIPT: usize = 64;

/// Declares a Lua script from the file beside its adapter.
macro_rules! script {
    ($handle:ident, $file:literal) => {
        static $handle: std::sync::LazyLock<fred::types::scripts::Script> =
            std::sync::LazyLock::new(|| fred::types::scripts::Script::from_lua(include_str!($file)));
    };
}
pub(crate) use script;

script!(CHECK, "redis/check.lua");

/// Cheap to clone.
#[derive(Clone)]
pub struct Redis(Arc<RedisInner>);

struct RedisInner {
    config: Config,
    /// The prefix of every key. It contains the epoch, so that a restored database or another installation uses
    /// different keys.
    prefix: String,
    link: watch::Sender<ConnectionState>,
}

enum ConnectionState {
    Untried,
    Up { client: Client, generation: u64 },
    Down(Arc<str>),
}

impl Redis {
    /// Checks the URL. Nothing is contacted before [`Redis::run`].
    pub fn new(url: &str, epoch: &Epoch) -> anyhow::Result<Self> {
        let kind = url.split_once("://").map(|(scheme, _)| scheme.split_once('-').unwrap_or((scheme, "")));
        ensure!(
            matches!(kind, Some(("redis" | "rediss", "" | "cluster" | "sentinel"))),
            "bad setting `redis_url`: expected redis://, redis-cluster:// or redis-sentinel://, or rediss for TLS"
        );
        // fred would build its TLS configuration from the system's authorities alone.
        let plain = url.strip_prefix("rediss").map(|rest| format!("redis{rest}"));
        let mut config = Config::from_url(plain.as_deref().unwrap_or(url)).map_err(|error| {
            anyhow!(
                "bad setting `redis_url`: expected redis://USER:PASSWORD@HOST:PORT/NUMBER or the like: {}",
                error.details()
            )
        })?;
        if plain.is_some() {
            config.tls = Some(trust::client_config()?.into());
        }
        let link = watch::Sender::new(ConnectionState::Untried);
        Ok(Self(Arc::new(RedisInner { config, prefix: format!("tidings:{epoch}:"), link })))
    }

    /// The full name of a key or a channel.
    pub fn key(&self, name: impl Display) -> String {
        format!("{}{name}", self.0.prefix)
    }

    /// Returns a number that rises with each new connection, or fails while disconnected. When it changes, published
    /// messages and stored keys may have been lost.
    pub fn generation(&self) -> Result<u64> {
        self.current().map(|(_, generation)| generation)
    }

    /// Checks that this Redis lets Tidings do its work. A server can be connected and yet lack a permission, be out of
    /// memory, or be a cluster that the URL does not declare.
    pub async fn check(&self) -> Result<()> {
        // Outside a cluster, scripts take keys of different slots. A server in cluster mode refuses those.
        let slots: &[&str] = if self.0.config.server.is_clustered() { &["{a}"] } else { &["{a}", "{b}"] };
        let keys = slots.iter().map(|slot| self.key(format_args!("check:{slot}"))).collect();
        let () = self.eval(&CHECK, keys, Vec::new()).await?;
        self.publish("check", Vec::new()).await
    }

    /// Resolves once the first attempt to connect has succeeded or failed.
    pub async fn tried(&self) {
        let _ = self.0.link.subscribe().wait_for(|link| !matches!(link, ConnectionState::Untried)).await;
    }

    /// Runs `command`, or fails at once if the breaker is open. After an error, the command may or may not have run.
    pub async fn call<T, F>(&self, command: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = FredResult<T>>,
    {
        let run = async {
            let (client, generation) = self.current()?;
            command(client).await.map_err(|error| {
                let description = describe(&error);
                if breaks_the_link(&error) {
                    self.trip(generation, &description);
                }
                Error::service_unavailable("Redis", anyhow::Error::new(error).context(description))
            })
        };
        run.await.inspect_err(|_| metric::DEPENDENCY_FAILURES.add_to(["redis"], 1))
    }

    /// Runs `call` on `items` in batches of [`ITEMS_PER_SCRIPT`], and concatenates the results.
    ///
    /// Batching pays because a call costs more than the work on one key. On a Redis Cluster the items' keys are in
    /// different slots, so each item gets its own call.
    pub async fn in_batches<'a, I, T, F>(
        &self,
        items: &'a [I],
        call: impl FnMut(&'a [I]) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let size = if self.0.config.server.is_clustered() { 1 } else { ITEMS_PER_SCRIPT };
        Ok(Self::each(items.chunks(size).map(call).collect()).await?.into_iter().flatten().collect())
    }

    /// Runs a Lua script. On a cluster, `keys` must share a hash tag.
    pub async fn eval<T: FromValue>(
        &self,
        script: &Script,
        keys: Vec<String>,
        values: Vec<Value>,
    ) -> Result<T> {
        self.call(async |client| {
            match client.evalsha(script.sha1().clone(), keys.clone(), values.clone()).await {
                // EVAL also caches the script, and unlike SCRIPT LOAD it needs only the node that has the keys.
                Err(error) if error.details().starts_with("NOSCRIPT") => {
                    client.eval(script.lua().expect("it was made from its text").clone(), keys, values).await
                }
                outcome => outcome,
            }
        })
        .await
    }

    /// Publishes with at-most-once delivery: a replica that is not subscribed at this moment never gets the message.
    pub async fn publish(&self, channel: &str, message: Vec<u8>) -> Result<()> {
        self.call(async |client| client.spublish(self.key(channel), Value::Bytes(message.into())).await).await
    }

    /// Runs many calls as one pipeline. The results keep their order, and the first failure ends the pipeline.
    pub async fn each<T>(calls: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
        stream::iter(calls).buffered(PIPELINE_DEPTH).try_collect().await
    }

    fn current(&self) -> Result<(Client, u64)> {
        match &*self.0.link.borrow() {
            ConnectionState::Up { client, generation } => Ok((client.clone(), *generation)),
            ConnectionState::Down(cause) => Err(unavailable(cause.clone())),
            ConnectionState::Untried => Err(unavailable("not connected yet".into())),
        }
    }

    /// Opens the breaker if `failed` is the current generation. A late failure of an earlier connection is ignored.
    fn trip(&self, failed: u64, cause: &Arc<str>) {
        self.0.link.send_if_modified(|link| {
            let current = matches!(link, ConnectionState::Up { generation, .. } if *generation == failed);
            if current {
                *link = ConnectionState::Down(cause.clone());
            }
            current
        });
    }
}

fn unavailable(cause: Arc<str>) -> Error {
    Error::service_unavailable("Redis", &*cause)
}

fn describe(error: &fred::error::Error) -> Arc<str> {
    // fred's two ways of saying that the connection's task has ended.
    let lost = error.is_canceled() || error.details() == "channel closed";
    // fred formats an I/O error with `Debug`, so extract the message from that.
    let told = error.details().split_once("message: \"").and_then(|(_, rest)| rest.split('"').next());
    match told {
        _ if lost => "the connection was lost".into(),
        Some(message) if *error.kind() == ErrorKind::IO => message.into(),
        _ if ["CROSSSLOT", "MOVED"].iter().any(|code| error.details().contains(code)) => {
            format!("{error}; a Redis in cluster mode needs a `redis_url` that starts with redis-cluster://")
                .into()
        }
        _ if *error.kind() == ErrorKind::Auth => {
            format!("{error}; check the user and the password in `redis_url`").into()
        }
        _ => error.to_string().into(),
    }
}

/// Whether the error calls for a new connection. An error reply, such as out of memory, shows that Redis is reachable.
/// The exception is `READONLY`, which means that this server is no longer the primary.
fn breaks_the_link(error: &fred::error::Error) -> bool {
    use ErrorKind::{Auth, Canceled, Cluster, IO, Protocol, Routing, Timeout};
    matches!(error.kind(), Auth | Canceled | Cluster | IO | Protocol | Routing | Timeout)
        || error.details().starts_with("READONLY")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "",
            "http://:31337@a",
            "redis-ring://:31337@a",
            "redis://:31337@a/x",
            "redis-sentinel://:31337@a",
        ] {
            let error = Redis::new(url, &Epoch::generate()).err().expect(url).to_string();
            assert!(error.contains("`redis_url`") && !error.contains("31337"), "{error}");
        }
    }
}
