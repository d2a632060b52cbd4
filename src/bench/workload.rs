//! The workloads: who sends to whom in a run, how fast and for how long.

mod mix_plan;
mod population;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use serde::Serialize;

pub use mix_plan::{MixPlan, Transport};
pub use population::Population;

use crate::model::Kind;

const USERS_MAX: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// 100 pairs in which both users keep one message in flight
    Direct,
    /// The same users, sending 200 messages a second in all
    Light,
    /// 10 groups of 100, in which four members keep one message in flight each
    Group,
    /// The same, on channels
    Channel,
    /// 2,500 pairs that send nothing, to see what a connection costs a fresh server
    Idle,
    /// 100 groups of 101, of which one sends; the rest are away for the warm-up, and then return at once
    Storm,
    /// 500 users in overlapping chats and groups, with read marks, reactions and reads, at 500 messages a second
    Mix,
    /// 500 users, to each of whom a bot streams answers at 20 appends a second; an append counts as a message
    Stream,
}

#[derive(clap::Args)]
#[group(id = "plan")]
pub struct Arguments {
    #[arg(value_enum, default_value = "direct")]
    workload: Workload,
    /// Seconds to measure [default: 10, or 30 for storm]
    #[arg(long, value_parser = value_parser!(u32).range(1..=86_400))]
    seconds: Option<u32>,
    /// Seconds to run before measuring [default: 3, or 10 for storm]
    #[arg(long, value_parser = value_parser!(u32).range(..=3600))]
    warmup: Option<u32>,
    /// Offer this many messages a second in all, whatever becomes of earlier ones [storm: 20, mix: 500]
    ///
    /// Latency counts from when a message was due. One that is refused is counted, and not sent again.
    #[arg(long, value_parser = value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,
    /// How many pairs, groups or channels
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    conversations: Option<u32>,
    /// Members of each group or channel; for mix, leave out the groups that have more
    #[arg(long, value_parser = value_parser!(u32).range(2..=100_000))]
    members: Option<u32>,
    /// Give this many users a second device, which connects and never reads
    #[arg(long, default_value_t = 0)]
    deaf: usize,
    /// Let an ack wait this many milliseconds for later events, or for a send to travel with
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=5000))]
    ack_ms: u32,
    /// Outlast faults: reconnect to any --url, resume, and repeat unanswered sends
    #[arg(long, conflicts_with = "rate")]
    reconnect: bool,
    #[command(flatten)]
    mix: mix_plan::Arguments,
}

#[derive(Clone, Copy)]
pub struct BenchPlan {
    pub workload: Workload,
    pub kind: Kind,
    pub conversations: usize,
    pub members: usize,
    /// How many members of each conversation send. They are the first ones.
    pub senders: usize,
    pub deaf: usize,
    pub ack_delay: Duration,
    pub rate: Option<u32>,
    pub warmup: Duration,
    pub duration: Duration,
    pub reconnects: bool,
    pub mix: Option<MixPlan>,
    users: usize,
}

impl Arguments {
    pub fn plan(&self) -> Result<BenchPlan> {
        let (kind, conversations, members, senders, rate) = match self.workload {
            Workload::Direct => (Kind::Direct, 100, 2, 2, None),
            Workload::Light => (Kind::Direct, 100, 2, 2, Some(200)),
            Workload::Group => (Kind::Group, 10, 100, 4, None),
            Workload::Channel => (Kind::Channel, 10, 100, 4, None),
            Workload::Idle => (Kind::Direct, 2500, 2, 0, None),
            Workload::Storm => (Kind::Group, 100, 101, 1, Some(20)),
            Workload::Mix => (Kind::Group, 0, 100, 0, Some(500)),
            Workload::Stream => (Kind::Group, 500, 1, 1, None),
        };
        let (warmup, seconds) = if self.workload == Workload::Storm { (10, 30) } else { (3, 10) };
        let members = self.members.unwrap_or(members) as usize;
        let conversations = self.conversations.unwrap_or(conversations) as usize;
        let rate = if self.workload == Workload::Stream { Some(20 * conversations as u32) } else { rate };
        let mut plan = BenchPlan {
            workload: self.workload,
            kind,
            conversations,
            members,
            senders: members.min(senders),
            deaf: self.deaf,
            ack_delay: Duration::from_millis(self.ack_ms.into()),
            rate: self.rate.or(rate),
            warmup: Duration::from_secs(self.warmup.unwrap_or(warmup).into()),
            duration: Duration::from_secs(self.seconds.unwrap_or(seconds).into()),
            reconnects: self.reconnect,
            mix: None,
            users: conversations * members,
        };
        let is_closed_loop = matches!(self.workload, Workload::Direct | Workload::Group);
        ensure!(is_closed_loop || !self.reconnect, "--reconnect is for direct and group");
        if self.workload == Workload::Mix {
            ensure!(
                (conversations, self.deaf, self.ack_ms) == (0, 0, 0),
                "mix takes no --conversations, --deaf or --ack-ms"
            );
            let mix = self.mix.plan()?;
            let population = Population::new(&mix, members);
            (plan.mix, plan.users, plan.conversations) =
                (Some(mix), population.users, population.chats.len());
            return Ok(plan);
        }
        ensure!(self.mix == mix_plan::Arguments::default(), "--users, --marks and the like are for mix");
        ensure!(kind != Kind::Direct || members == 2, "--members is for group, channel, storm and stream");
        ensure!(
            self.workload != Workload::Stream || (self.deaf, self.ack_ms) == (0, 0),
            "stream takes no --deaf or --ack-ms"
        );
        ensure!(senders > 0 || plan.rate.is_none(), "idle sends nothing, so it takes no --rate");
        ensure!(plan.users() <= USERS_MAX, "that makes {} users; the limit is {USERS_MAX}", plan.users());
        ensure!(plan.deaf <= plan.users(), "--deaf is more than the run's {} users", plan.users());
        Ok(plan)
    }
}

impl BenchPlan {
    pub fn users(&self) -> usize {
        self.users
    }

    pub fn all_senders(&self) -> usize {
        self.conversations * self.senders
    }

    /// How many members are offline until the measurement begins.
    pub fn offline_members(&self) -> usize {
        if self.workload == Workload::Storm { self.users() - self.all_senders() } else { 0 }
    }

    #[cfg(test)]
    pub fn example() -> Self {
        let workload = Workload::Direct;
        let seconds = Some(1);
        let conversations = Some(1);
        Arguments {
            workload,
            seconds,
            warmup: None,
            rate: None,
            conversations,
            members: None,
            deaf: 0,
            ack_ms: 0,
            reconnect: false,
            mix: mix_plan::Arguments::default(),
        }
        .plan()
        .unwrap()
    }
}
