//! The frames of the WebSocket protocol, except `events` and `signal`, which the session serialises itself.

use std::collections::BTreeSet;

use axum::extract::ws::Message as Packet;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::close::Close;
use crate::{
    gateway::{
        json::Fields,
        problem::{Problem, Refusal},
    },
    inbox::ReadMark,
    messages::Draft,
    model::{ConversationId, DeviceId, Error, Message, Result, Timestamp, UserId, UserSeq},
    presence::Signal,
    push::{Ready, Resume},
    telemetry::TraceId,
};

const REF_BYTES_MAX: usize = 256;

pub enum ClientFrame {
    Hello { token: Option<String>, device: DeviceId, resume: Resume },
    Send { conversation: ConversationId, draft: Draft },
    Read { conversation: ConversationId, mark: ReadMark },
    Signal { conversation: ConversationId, signal: Signal },
    Watch(BTreeSet<UserId>),
    Ack(UserSeq),
    State { active: bool },
    Token(String),
    Ping,
}

/// A frame's `ref`: a string or a number that the client chooses, and that the reply echoes.
pub type FrameRef = Option<Box<RawValue>>;

/// The result of one read from the socket.
pub enum Incoming {
    Frame(FrameRef, Result<ClientFrame>),
    /// A WebSocket ping or pong, which only shows that the peer is alive.
    Control,
    End(Close),
}

impl Incoming {
    /// `admit_send` can refuse a send by its conversation, before the rest of it is decoded.
    pub fn parse(
        packet: Option<Result<Packet, axum::Error>>,
        admit_send: impl FnOnce(&ConversationId) -> Result<()>,
    ) -> Self {
        match packet {
            Some(Ok(Packet::Text(text))) => {
                let mut label = None;
                let request = parse(&text, &mut label, admit_send);
                Self::Frame(label, request)
            }
            Some(Ok(Packet::Binary(_))) => {
                Self::Frame(None, Err(Error::invalid("frames are text, not binary")))
            }
            Some(Ok(Packet::Ping(_) | Packet::Pong(_))) => Self::Control,
            Some(Ok(Packet::Close(_))) | None => Self::End(Close::Gone),
            Some(Err(error)) => Self::End(error.into()),
        }
    }
}

/// Parses a frame. `label` is set as early as possible, so that an error in the rest of the frame still echoes the
/// `ref`.
fn parse(
    text: &str,
    label: &mut FrameRef,
    admit_send: impl FnOnce(&ConversationId) -> Result<()>,
) -> Result<ClientFrame> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct NothingElse {}

    let mut fields = Fields::parse(text)?;
    if let Some(given) = fields.take::<&RawValue>("ref")? {
        let json = given.get();
        let plain = serde_json::from_str::<String>(json).is_ok() || json.parse::<f64>().is_ok();
        if !plain || json.len() > REF_BYTES_MAX {
            return Err(Error::invalid(format!(
                "ref: expected a string or a number of at most {REF_BYTES_MAX} bytes"
            )));
        }
        *label = Some(given.to_owned());
    }
    let request = match fields.require::<String>("type")?.as_str() {
        "send" => {
            let conversation = fields.require("conversation_id")?;
            admit_send(&conversation)?;
            return Ok(ClientFrame::Send { conversation, draft: fields.decode()? });
        }
        "read" => {
            let conversation = fields.require("conversation_id")?;
            return Ok(ClientFrame::Read { conversation, mark: fields.decode()? });
        }
        "signal" => {
            let conversation = fields.require("conversation_id")?;
            return Ok(ClientFrame::Signal { conversation, signal: fields.decode()? });
        }
        "watch" => ClientFrame::Watch(fields.require("users")?),
        "hello" => {
            let device = fields.require("device")?;
            let resume = Resume::new(fields.take("after")?, fields.take("after_id")?, fields.take("epoch")?)?;
            ClientFrame::Hello { token: fields.take("token")?, device, resume }
        }
        "ack" => ClientFrame::Ack(fields.require("user_seq")?),
        "state" => ClientFrame::State { active: fields.require("active")? },
        "token" => ClientFrame::Token(fields.require("token")?),
        "ping" => ClientFrame::Ping,
        unknown => return Err(Error::invalid(format!("type: unknown frame type `{unknown}`"))),
    };
    fields.decode::<NothingElse>().map(|_| request)
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ServerFrame<'a> {
    Ready {
        user: &'a UserId,
        #[serde(flatten)]
        ready: Ready,
        expires_at: Timestamp,
        heartbeat_seconds: usize,
    },
    Sent {
        message: &'a Message,
        duplicate: bool,
    },
    Marked,
    Renewed {
        expires_at: Timestamp,
    },
    Pong,
    Error(Refusal),
}

impl ServerFrame<'_> {
    /// Builds an `error` frame, and logs the error under a new trace id.
    pub fn error(error: &Error) -> Self {
        Self::Error(Problem::report(error, TraceId::generate()).refusal)
    }

    pub fn to(self, label: FrameRef) -> String {
        #[derive(Serialize)]
        struct Labelled<'a> {
            #[serde(flatten)]
            reply: ServerFrame<'a>,
            #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
            label: FrameRef,
        }
        serde_json::to_string(&Labelled { reply: self, label }).expect("a frame has only string keys")
    }
}
