//! The options of the `mix` workload.

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    Socket,
    Http,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "mix")]
#[command(next_help_heading = "For mix")]
pub struct Arguments {
    /// How many users share the conversations [default: 500]
    #[arg(long, value_parser = value_parser!(u32).range(10..=100_000))]
    users: Option<u32>,
    /// Read marks for each message [default: 2.7]
    #[arg(long)]
    marks: Option<f64>,
    /// How read marks are sent [default: socket]
    #[arg(long, value_enum)]
    marks_over: Option<Transport>,
    /// Reactions for each message [default: 0.1]
    #[arg(long)]
    reactions: Option<f64>,
    /// Reads of the conversation list or of history for each message [default: 0.1]
    #[arg(long)]
    reads: Option<f64>,
    /// Also send this many messages a second to a group of 1,000 that the users are in
    #[arg(long, value_name = "RATE", value_parser = value_parser!(u32).range(1..=1000))]
    crowd: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct MixPlan {
    pub users: usize,
    /// This and the next two are averages for each message.
    pub marks: f64,
    pub reactions: f64,
    pub reads: f64,
    pub marks_over: Transport,
    pub crowd_rate: Option<u32>,
}

impl Arguments {
    pub fn plan(&self) -> Result<MixPlan> {
        let plan = MixPlan {
            users: self.users.unwrap_or(500) as usize,
            marks: self.marks.unwrap_or(2.7),
            reactions: self.reactions.unwrap_or(0.1),
            reads: self.reads.unwrap_or(0.1),
            marks_over: self.marks_over.unwrap_or(Transport::Socket),
            crowd_rate: self.crowd,
        };
        ensure!(plan.marks >= 0.0 && plan.reactions >= 0.0, "--marks and --reactions cannot be negative");
        ensure!((0.0..=1.0).contains(&plan.reads), "--reads is from 0 to 1");
        Ok(plan)
    }
}
