//! `tidings listen`, which is also a reference client. It prints each event once and in order, acknowledges only what
//! it has printed, and resumes from there after a disconnect.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use url::Url;

use super::output::print;
use crate::{
    client::{CONNECT_TIME_LIMIT, ServerAddress, Socket, connect_socket, local_keys, send},
    config::Settings,
    model::{DeviceId, UserId},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Whom to listen as, with a token signed by the local JWT secret
    #[arg(long, required_unless_present = "token")]
    user: Option<UserId>,
    /// Without --user, listen with this token
    #[arg(long, env = "TIDINGS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The server remembers what each device has acknowledged
    #[arg(long, default_value = "cli")]
    device: DeviceId,
    /// Start past this user_seq; 0 is the beginning [default: this device's last ack, or now if it is new]
    #[arg(long, value_name = "USER_SEQ")]
    after: Option<u64>,
    #[command(flatten)]
    target: ServerAddress,
}

/// The fields that this command reads, from any type of frame.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PrintedFrame<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
    user: String,
    after: u64,
    after_id: Option<String>,
    head: u64,
    epoch: String,
    reset: bool,
    heartbeat_seconds: u64,
    code: String,
    detail: String,
}

struct ListeningDevice {
    root: Url,
    device: DeviceId,
    after: Option<u64>,
    /// The id of the event at `after`. The server uses it to detect that its database has lost commits or been
    /// restored.
    after_id: Option<String>,
    epoch: Option<String>,
    /// Whether the current connection got as far as `ready`.
    ready: bool,
    last_error: Option<(String, String)>,
}

/// How a connection ended.
enum Disconnect {
    Retry(anyhow::Error),
    Expired,
    Fatal(anyhow::Error),
}

pub async fn run(settings: &Settings, arguments: Arguments) -> Result<()> {
    let Arguments { user, token, device, after, target } = arguments;
    let signer = user.map(|user| local_keys(settings).map(|keys| (keys, user))).transpose()?;
    let mut listener = ListeningDevice {
        root: target.url(settings.listen)?,
        device,
        after,
        after_id: None,
        epoch: None,
        ready: false,
        last_error: None,
    };
    let backoff = ExponentialBuilder::new().with_jitter().without_max_times();
    let backoff = backoff.with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_secs(1));
    let mut pauses = backoff.build();
    let mut told = false;
    loop {
        let token = match &signer {
            Some((keys, user)) => keys.issue(user, None, None)?.token,
            None => token.clone().context("give --user or --token")?,
        };
        let cause = match listener.connection(&token).await {
            Disconnect::Retry(cause) => cause,
            Disconnect::Expired if signer.is_some() && listener.ready => anyhow!("the token has expired"),
            Disconnect::Expired => bail!("the token has expired"),
            Disconnect::Fatal(error) => return Err(error),
        };
        if listener.ready {
            (pauses, told) = (backoff.build(), false);
        }
        if !std::mem::replace(&mut told, true) {
            eprintln!("{cause:#}; reconnecting");
        }
        sleep(pauses.next().unwrap_or_default()).await;
    }
}

impl ListeningDevice {
    async fn connection(&mut self, token: &str) -> Disconnect {
        (self.ready, self.last_error) = (false, None);
        let mut hello = json!({"type": "hello", "token": token, "device": self.device, "after": self.after, "epoch": self.epoch});
        if let Some(id) = &self.after_id {
            hello["after_id"] = json!(id);
        }
        match connect_socket(&self.root, &hello).await {
            Ok(mut socket) => {
                let Err(ending) = self.follow(&mut socket).await;
                ending
            }
            Err(error) => Disconnect::Retry(error),
        }
    }

    async fn follow(&mut self, socket: &mut Socket) -> Result<std::convert::Infallible, Disconnect> {
        let lost = |why: &str| Disconnect::Retry(anyhow!("connection lost: {why}"));
        let mut read_timeout = CONNECT_TIME_LIMIT;
        loop {
            let message =
                timeout(read_timeout, socket.next()).await.map_err(|_| lost("the server is silent"))?;
            let text = match message {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(Message::Close(Some(close)))) => {
                    return Err(self.closed(close.code.into(), &close.reason));
                }
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return Err(lost("the server went away")),
            };
            let frame: PrintedFrame =
                serde_json::from_str(&text).context("unreadable frame").map_err(Disconnect::Fatal)?;
            match frame.kind.as_str() {
                "ready" => {
                    read_timeout = Duration::from_secs(frame.heartbeat_seconds.saturating_mul(2));
                    self.start(frame);
                }
                "events" => {
                    self.print_new(&frame.items).map_err(Disconnect::Fatal)?;
                    send(socket, &json!({"type": "ack", "user_seq": self.after}))
                        .await
                        .map_err(Disconnect::Retry)?;
                }
                // A replica of version 0.1 refuses a field that it does not know.
                "error" if frame.code == "invalid_request" && !self.ready && self.after_id.is_some() => {
                    self.after_id = None;
                    return Err(Disconnect::Retry(anyhow!(frame.detail)));
                }
                "error" if frame.code == "invalid_request" => {
                    return Err(Disconnect::Fatal(anyhow!(frame.detail)));
                }
                "error" => self.last_error = Some((frame.code, frame.detail)),
                _ => {}
            }
        }
    }

    fn start(&mut self, ready: PrintedFrame) {
        let PrintedFrame { user, after, head, .. } = &ready;
        eprintln!("listening as {user} on device {}: after {after}, {} waiting", self.device, head - after);
        match (ready.reset, self.after) {
            (true, Some(_)) => {
                eprintln!("the server cannot resume from the last position; earlier events are skipped")
            }
            (true, None) if *head > 0 => {
                eprintln!("this device starts from now; --after 0 shows earlier events")
            }
            _ => {}
        }
        (self.ready, self.after) = (true, Some(*after));
        (self.after_id, self.epoch) = (ready.after_id, Some(ready.epoch));
    }

    fn print_new(&mut self, events: &[&RawValue]) -> Result<()> {
        #[derive(Deserialize)]
        struct Numbered {
            id: String,
            user_seq: Option<u64>,
        }
        for event in events {
            let Numbered { id, user_seq } = serde_json::from_str(event.get())?;
            // Delivery is at least once, so an event whose `user_seq` was already seen is dropped.
            if user_seq.is_none() || user_seq > self.after {
                print(event)?;
            }
            if user_seq > self.after {
                (self.after, self.after_id) = (user_seq, Some(id));
            }
        }
        Ok(())
    }

    fn closed(&mut self, code: u16, reason: &str) -> Disconnect {
        let (error, why) = self.last_error.take().unwrap_or_else(|| (String::new(), reason.to_owned()));
        match code {
            4401 if error == "token_expired" => Disconnect::Expired,
            4401 => Disconnect::Fatal(anyhow!(why)),
            4409 => Disconnect::Fatal(anyhow!("{why}; give each listener its own --device")),
            _ => Disconnect::Retry(anyhow!("closed with {code}: {why}")),
        }
    }
}
