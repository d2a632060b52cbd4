//! Drives a running server over real sockets, and checks every delivery as it goes.
//!
//! A message counts once its sender has the receipt and every member has the event. It leaves its users
//! and conversations behind, under names that no other run uses.

mod checker;
mod member;
mod scoreboard;
mod setup;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use self::{
    member::{Member, Pace},
    scoreboard::Scoreboard,
    setup::Server,
};
use super::{api::Api, client::Target, print};
use crate::config::Settings;

/// After the last send, a message that takes longer than this to arrive counts as lost.
const DRAIN_TIME_LIMIT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, default_value = "direct")]
    workload: Workload,
    /// Seconds to measure
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    seconds: u32,
    /// Seconds to run before measuring
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(..=3600))]
    warmup: u32,
    /// Send this many messages a second in all, instead of as many as the server takes
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,
    /// [default: 100 for direct, 10 for group, 2500 for idle]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    conversations: Option<u32>,
    /// Members of each group
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(2..=10_000))]
    members: u32,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// Pairs in which both users keep one message in flight
    Direct,
    /// Groups in which four members keep one message in flight each
    Group,
    /// Pairs that send nothing, to see what a connection costs a fresh server in memory
    Idle,
}

/// Who talks to whom.
#[derive(Clone, Copy)]
struct Shape {
    kind: &'static str,
    conversations: usize,
    members: usize,
    /// The first so many members of each conversation send.
    senders: usize,
}

impl Arguments {
    fn shape(&self) -> Shape {
        let (kind, conversations, members, senders) = match self.workload {
            Workload::Direct => ("direct", 100, 2, 2),
            Workload::Group => ("group", 10, self.members as usize, self.members.min(4) as usize),
            Workload::Idle => ("direct", 2500, 2, 0),
        };
        Shape { kind, conversations: self.conversations.unwrap_or(conversations) as usize, members, senders }
    }
}

pub async fn run(settings: &Settings, arguments: Arguments) -> Result<()> {
    let shape = arguments.shape();
    let server = Server(Api::new(arguments.target.url(settings.listen)?, settings)?);
    let users = shape.conversations * shape.members;
    let seats = server.seat(shape, &progress("creating", users)).await?;
    let memory_before = match arguments.workload {
        Workload::Idle => Some(server.resident_bytes().await?),
        _ => None,
    };
    let members = server.connect(seats, &progress("connecting", users)).await?;

    let started = Instant::now() + Duration::from_secs(arguments.warmup.into());
    let board =
        Arc::new(Scoreboard::new(shape, started..started + Duration::from_secs(arguments.seconds.into())));
    let mut running = spawn(members, shape, arguments.rate, &board);
    tokio::select! {
        outcome = watch(&board) => outcome?,
        Some(failure) = running.join_next() => match failure?? {},
    }

    print(format_args!("{users} connections in {} {} conversations", shape.conversations, shape.kind))?;
    match memory_before {
        Some(before) => {
            let grown = (server.resident_bytes().await? - before) / 1024.0;
            print(format_args!(
                "memory    {:.1} KiB a connection, over {:.0} MiB",
                grown / users as f64,
                before / 1048576.0
            ))
        }
        None => print(board.report()?),
    }
}

/// A member's task ends only if it finds a fault.
fn spawn(
    members: Vec<Member>,
    shape: Shape,
    rate: Option<u32>,
    board: &Arc<Scoreboard>,
) -> JoinSet<Result<std::convert::Infallible>> {
    let (mut running, mut turn, now) = (JoinSet::new(), 0, Instant::now());
    for member in members {
        let pace = match rate {
            _ if member.seat.place >= shape.senders => Pace::Silent,
            None => Pace::OneInFlight,
            Some(rate) => {
                let gap = Duration::from_secs(1) / rate;
                turn += 1;
                Pace::Fixed {
                    next: now + gap * turn,
                    every: gap * (shape.conversations * shape.senders) as u32,
                }
            }
        };
        running.spawn(member.run(pace, board.clone()));
    }
    running
}

/// Shows progress until the time is up, and then waits for what is still in flight.
async fn watch(board: &Scoreboard) -> Result<()> {
    let began = Instant::now();
    let bar = progress("running", (board.window.end - began).as_secs_f64().ceil() as usize);
    while Instant::now() < board.window.end {
        sleep(TICK).await;
        bar.set_position(began.elapsed().as_secs());
        bar.set_message(if Instant::now() < board.window.start {
            "warming up".to_owned()
        } else {
            board.so_far()
        });
    }
    bar.finish_and_clear();
    loop {
        sleep(TICK).await;
        match board.in_flight() {
            0 => return Ok(()),
            missing if board.window.end.elapsed() > DRAIN_TIME_LIMIT => {
                bail!(
                    "LOST: {missing} messages had not reached every member {DRAIN_TIME_LIMIT:?} after the last send"
                )
            }
            _ => {}
        }
    }
}

/// The bar draws only on a terminal, so a log gets a line for each step instead.
fn progress(step: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:10} {bar:30} {pos}/{len} {msg}")
        .expect("the template is valid");
    let bar = ProgressBar::new(length as u64).with_style(style).with_prefix(step);
    if bar.is_hidden() {
        eprintln!("{step}...");
    }
    bar
}

#[cfg(test)]
mod tests {
    use super::{checker::Stamp, *};

    #[tokio::test(start_paused = true)]
    async fn a_message_that_one_member_never_gets_fails_the_run_and_a_late_one_counts_in_full() {
        let shape = Shape { kind: "direct", conversations: 1, members: 2, senders: 1 };
        let (now, stamp) = (Instant::now(), Stamp { place: 0, number: 1 });
        let board = Scoreboard::new(shape, now..now + Duration::from_secs(1));
        board.begin(0, stamp, now);
        for _receipt_and_one_member in 0..2 {
            board.arrived(0, stamp, 2).unwrap();
        }
        assert!(watch(&board).await.unwrap_err().to_string().starts_with("LOST: 1 "));

        assert!(board.arrived(0, stamp, 3).is_err());
        board.arrived(0, stamp, 2).unwrap();
        assert!(board.arrived(0, stamp, 2).is_err());
        assert!(board.report().unwrap().contains("p50 311"), "{:?}", board.report());
    }
}
