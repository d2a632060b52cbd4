//! The Tidings adapter: creates a run's users and conversations through the API, and connects them.

mod frames;
mod socket;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde_json::json;
use url::Url;

pub use frames::{Event, Frame, Text};
pub use socket::open_socket;

use self::socket::TidingsWire;
use super::{
    wire::{Seat, Server},
    workload::BenchPlan,
};
use crate::{
    client::{Api, root},
    config::Settings,
    model::{Kind, random_token},
};

pub const REQUESTS_AT_ONCE: usize = 8;
/// How many members one request can add to a channel, unless `limits.group_members` has been lowered.
const MEMBERS_PER_REQUEST: usize = 1000;
/// Longer than the longest run.
const TOKEN_SECONDS: u64 = 2 * 86_400;

/// Replicas of one installation.
pub struct Tidings {
    replicas: Vec<Api>,
    /// Where a member may reconnect to. It is empty unless the plan allows that.
    fallbacks: Arc<[Url]>,
    ack_delay: Duration,
}

impl Tidings {
    pub fn new(urls: &[Url], settings: &Settings, plan: &BenchPlan) -> Result<Self> {
        let replicas =
            urls.iter().map(|url| Api::new(root(url.clone())?, settings)).collect::<Result<Vec<_>>>()?;
        let fallbacks = replicas.iter().filter(|_| plan.reconnects).map(|api| api.root.clone()).collect();
        Ok(Self { replicas, fallbacks, ack_delay: plan.ack_delay })
    }

    /// Deals connections out among the replicas by any number, as a load balancer would.
    pub fn replica(&self, number: usize) -> &Api {
        &self.replicas[number % self.replicas.len()]
    }

    pub async fn create(&self, kind: Kind, id: &str, users: &[String]) -> Result<()> {
        let api = &self.replicas[0];
        let mut parts = users.chunks(if kind == Kind::Channel { MEMBERS_PER_REQUEST } else { usize::MAX });
        let conversation = json!({"kind": kind, "id": id, "members": parts.next()});
        api.post(api.route(&["v1", "conversations"]), &conversation).await?;
        for users in parts {
            api.submit(api.route(&["v1", "conversations", id, "members"]), &json!({"users": users})).await?;
        }
        Ok(())
    }

    pub async fn token(&self, user: &str) -> Result<String> {
        let api = &self.replicas[0];
        let lifetime = json!({"ttl_seconds": TOKEN_SECONDS});
        let issued = api.post(api.route(&["v1", "users", user, "tokens"]), &lifetime).await?;
        Ok(issued["token"].as_str().context("the server gave no token")?.to_owned())
    }
}

impl Server for Tidings {
    type Wire = TidingsWire;

    fn arrivals(plan: &BenchPlan) -> usize {
        plan.members + 1
    }

    async fn seat(&self, plan: &BenchPlan, bar: &ProgressBar) -> Result<Vec<Seat>> {
        let run = &random_token(8);
        let seat = async |conversation: usize| {
            let address = format!("bench-{run}-{conversation}");
            let users: Vec<_> = (0..plan.members).map(|place| format!("{address}-{place}")).collect();
            self.create(plan.kind, &address, &users).await?;
            let mut seats = Vec::new();
            for (place, user) in users.iter().enumerate() {
                seats.push(Seat {
                    conversation,
                    place,
                    login: self.token(user).await?,
                    address: address.clone(),
                });
                bar.inc(1);
            }
            anyhow::Ok(seats)
        };
        let seats =
            stream::iter(0..plan.conversations).map(seat).buffered(REQUESTS_AT_ONCE).try_concat().await;
        bar.finish_and_clear();
        seats
    }

    async fn connect(&self, seat: &Seat, device: &'static str) -> Result<TidingsWire> {
        let root = &self.replica(seat.conversation + seat.place).root;
        TidingsWire::open(root, self.fallbacks.clone(), seat, device, self.ack_delay).await
    }

    async fn resident_bytes(&self) -> Result<u64> {
        let mut total = 0.0;
        for api in &self.replicas {
            let metrics = api.get_text(api.route(&["metrics"])).await?;
            let line = metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes "));
            total += line.context("the server does not report its memory")?.parse::<f64>()?;
        }
        Ok(total as u64)
    }
}
