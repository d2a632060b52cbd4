//! Makes a run's users and conversations through the API, and connects them.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde_json::json;

use super::{Shape, member::Member};
use crate::{cli::api::Api, model::random_token};

const REQUESTS_AT_ONCE: usize = 8;
/// Longer than the longest run.
const TOKEN_SECONDS: u64 = 2 * 86_400;

pub struct Server(pub Api);

/// One member of one conversation.
pub struct Seat {
    pub token: String,
    pub conversation_id: String,
    pub conversation: usize,
    pub place: usize,
}

impl Server {
    pub async fn seat(&self, shape: Shape, bar: &ProgressBar) -> Result<Vec<Seat>> {
        let (api, run) = (&self.0, &random_token(8));
        let create = async |conversation: usize| {
            let conversation_id = format!("bench-{run}-{conversation}");
            let users: Vec<_> =
                (0..shape.members).map(|place| format!("{conversation_id}-{place}")).collect();
            let conversation_body = json!({"kind": shape.kind, "id": conversation_id, "members": users});
            api.post(api.route(&["v1", "conversations"]), &conversation_body).await?;
            let mut seats = Vec::new();
            for (place, user) in users.iter().enumerate() {
                let lifetime = json!({"ttl_seconds": TOKEN_SECONDS});
                let issued = api.post(api.route(&["v1", "users", user, "tokens"]), &lifetime).await?;
                let token = issued["token"].as_str().context("the server gave no token")?.to_owned();
                seats.push(Seat { token, conversation_id: conversation_id.clone(), conversation, place });
                bar.inc(1);
            }
            anyhow::Ok(seats)
        };
        let seats =
            stream::iter(0..shape.conversations).map(create).buffered(REQUESTS_AT_ONCE).try_concat().await;
        bar.finish_and_clear();
        seats
    }

    pub async fn connect(&self, seats: Vec<Seat>, bar: &ProgressBar) -> Result<Vec<Member>> {
        let members =
            stream::iter(seats).map(|seat| Member::connect(&self.0.root, seat)).buffered(REQUESTS_AT_ONCE);
        let members = members.inspect(|_| bar.inc(1)).try_collect().await;
        bar.finish_and_clear();
        members
    }

    pub async fn resident_bytes(&self) -> Result<f64> {
        let metrics = self.0.get_text(self.0.route(&["metrics"])).await?;
        let line = metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes "));
        Ok(line.context("the server does not report its memory")?.parse()?)
    }
}
