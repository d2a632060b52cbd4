//! `tidings bench`: a load generator that drives running servers over real sockets and verifies every delivery. Start
//! at [`run`].
//!
//! A message is complete once its sender has the receipt and every member has the event. A run does not delete its
//! users and conversations, but their names are unique to it.

mod checker;
mod member;
mod mix;
mod progress;
mod report;
mod scoreboard;
mod streams;
mod tidings;
mod usage;
mod wire;
mod workload;
mod xmpp;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use url::Url;

use self::{
    member::{BenchMember, Pace},
    progress::progress,
    report::BenchReport,
    scoreboard::Scoreboard,
    tidings::Tidings,
    usage::{ResourceUsage, WatchedProcess},
    wire::{Seat, Server},
    workload::{BenchPlan, MixPlan, Population, Workload},
    xmpp::Xmpp,
};
use crate::{client::reachable, config::Settings};

/// After the last send, a message that takes longer than this to arrive counts as lost.
const DRAIN_TIME_LIMIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(100);
const CONNECTING_AT_ONCE: usize = 16;

/// A task for each member, which ends only if it finds a fault.
type Members = JoinSet<Result<Infallible>>;

#[derive(clap::Args)]
pub struct BenchArguments {
    /// A server; with several, the users are dealt out among them [default: where `serve` would listen]
    ///
    /// xmpp://HOST:PORT drives an XMPP server for comparison. It must have the accounts u0, u1 and so on at
    /// `localhost`, with the password `bench`, and rooms at `conference.localhost`.
    #[arg(long = "url", value_name = "URL", env = "TIDINGS_URL")]
    urls: Vec<Url>,
    /// Report the CPU and memory of a process on this machine; give the server's first
    #[arg(long = "process", value_name = "NAME=PID")]
    processes: Vec<WatchedProcess>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workload: workload::Arguments,
}

/// Returns the figures, as a table or as JSON.
pub async fn run(settings: &Settings, mut arguments: BenchArguments) -> Result<String> {
    let plan = arguments.workload.plan()?;
    if arguments.urls.is_empty() {
        arguments.urls.push(format!("http://{}", reachable(settings.listen)).parse()?);
    }
    let usage = ResourceUsage::new(arguments.processes)?;
    let report = match (arguments.urls.as_slice(), plan.mix) {
        (urls, None) if plan.workload == Workload::Stream => {
            drive_streams(Tidings::new(urls, settings, &plan)?, plan, usage).await?
        }
        ([url], None) if url.scheme() == "xmpp" => drive(Xmpp::new(url, &plan)?, plan, usage).await?,
        (urls, None) => drive(Tidings::new(urls, settings, &plan)?, plan, usage).await?,
        (urls, Some(mix)) => drive_mix(Tidings::new(urls, settings, &plan)?, plan, mix, usage).await?,
    };
    Ok(if arguments.json { serde_json::to_string_pretty(&report)? } else { report.to_string() })
}

async fn drive<S: Server>(server: S, plan: BenchPlan, mut usage: ResourceUsage) -> Result<BenchReport> {
    let seats = server.seat(&plan, &progress("creating", plan.users())).await?;
    let memory = async |usage: &ResourceUsage| match usage.of_server()? {
        _ if plan.workload != Workload::Idle => Ok(None),
        None => server.resident_bytes().await.map(Some),
        known => anyhow::Ok(known),
    };
    let memory_before = memory(&usage).await?;
    let members = connect(&server, &seats, "bench").await?;
    let deaf = connect(&server, &seats[..plan.deaf], "deaf").await?;

    let started = Instant::now() + plan.warmup;
    let board = Arc::new(Scoreboard::new(plan, S::arrivals(&plan), started..started + plan.duration));
    let _running = supervise(spawn(seats.iter().zip(members), &board), &board, &mut usage).await?;
    drop(deaf);
    let report = BenchReport::new(&board, &usage, memory_before.zip(memory(&usage).await?));
    ensure!(plan.senders == 0 || report.latency_ms.is_some(), "no message completed while measuring");
    Ok(report)
}

async fn drive_mix(
    server: Tidings,
    plan: BenchPlan,
    mix: MixPlan,
    mut usage: ResourceUsage,
) -> Result<BenchReport> {
    let population = Arc::new(Population::new(&mix, plan.members));
    let users = mix::connect(&server, &population).await?;
    let started = Instant::now() + plan.warmup;
    let board = Arc::new(Scoreboard::new(plan, Tidings::arrivals(&plan), started..started + plan.duration));
    let running = users.into_iter().map(|user| user.run(board.clone(), mix, population.clone())).collect();
    supervise(running, &board, &mut usage).await?;
    let report = BenchReport::new(&board, &usage, None);
    ensure!(report.latency_ms.is_some(), "no message completed while measuring");
    Ok(report)
}

async fn drive_streams(server: Tidings, plan: BenchPlan, mut usage: ResourceUsage) -> Result<BenchReport> {
    let seats = server.seat(&plan, &progress("creating", plan.users())).await?;
    let sockets = streams::connect(&server, &seats).await?;
    let started = Instant::now() + plan.warmup;
    let board = Arc::new(Scoreboard::new(plan, Tidings::arrivals(&plan), started..started + plan.duration));
    supervise(streams::spawn(&server, &seats, sockets, &board), &board, &mut usage).await?;
    let report = BenchReport::new(&board, &usage, None);
    ensure!(report.latency_ms.is_some(), "no append completed while measuring");
    Ok(report)
}

/// Waits for the end of the run, or for a member to find a fault. Returns the members, which are still connected.
async fn supervise(mut running: Members, board: &Scoreboard, usage: &mut ResourceUsage) -> Result<Members> {
    tokio::select! {
        outcome = watch(board, usage) => outcome.map(|()| running),
        Some(failure) = running.join_next() => match failure?? {},
    }
}

async fn connect<S: Server>(server: &S, seats: &[Seat], device: &'static str) -> Result<Vec<S::Wire>> {
    if seats.is_empty() {
        return Ok(Vec::new());
    }
    let bar = progress("connecting", seats.len());
    let wires = stream::iter(seats).map(|seat| server.connect(seat, device)).buffered(CONNECTING_AT_ONCE);
    let wires = wires.inspect(|_| bar.inc(1)).try_collect().await;
    bar.finish_and_clear();
    wires
}

fn spawn<'a>(members: impl Iterator<Item = (&'a Seat, impl wire::Wire)>, board: &Arc<Scoreboard>) -> Members {
    let mut running = JoinSet::new();
    let plan = board.plan;
    let began = board.window.start - board.plan.warmup;
    for (seat, wire) in members {
        let pace = match plan.rate {
            _ if seat.place >= plan.senders => Pace::Silent,
            None => Pace::OneInFlight,
            // Stagger the senders so that consecutive sends go to different conversations, as in real traffic.
            Some(rate) => {
                let [turn, turns] = [seat.place * plan.conversations + seat.conversation, plan.all_senders()]
                    .map(|count| Duration::from_secs_f64(count as f64 / f64::from(rate)));
                Pace::Fixed { next: began + turn, every: turns }
            }
        };
        board.score().offering +=
            usize::from(matches!(pace, Pace::Fixed { next, .. } if next < board.window.end));
        running.spawn(BenchMember::new(seat, wire, board.clone()).run(pace));
    }
    running
}

/// Shows progress and samples the processes until the time is up, and then waits for what is still in flight.
async fn watch(board: &Scoreboard, usage: &mut ResourceUsage) -> Result<()> {
    let bar = progress("running", board.plan.duration.as_secs() as usize);
    bar.set_message("warming up");
    for second in 0..=board.plan.duration.as_secs() {
        sleep_until(board.window.start + Duration::from_secs(second)).await;
        usage.sample()?;
        bar.set_position(second);
        bar.set_message(format!("{} messages/s", board.completed_in(second.saturating_sub(1))));
    }
    bar.finish_and_clear();
    loop {
        sleep(TICK).await;
        match board.outstanding() {
            (0, 0) => return Ok(()),
            _ if board.window.end.elapsed() < DRAIN_TIME_LIMIT => {}
            (missing, 0) => bail!(
                "LOST: {missing} messages had not reached every member {DRAIN_TIME_LIMIT:?} after the last send"
            ),
            (_, away) => bail!("{away} members had not caught up {DRAIN_TIME_LIMIT:?} after the last send"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::checker::MessageTag;

    fn board() -> Scoreboard {
        let now = Instant::now();
        let plan = BenchPlan::example();
        Scoreboard::new(plan, Tidings::arrivals(&plan), now..now + plan.duration)
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_that_one_member_never_gets_fails_the_run_and_a_late_one_counts_in_full() {
        let board = board();
        let stamp = MessageTag { place: 0, number: 1 };
        let mut usage = ResourceUsage::new(Vec::new()).unwrap();
        board.begin(0, stamp, Instant::now());
        board.answered(0, stamp, 2).unwrap();
        board.arrived(0, stamp, Some(2)).unwrap();
        assert!(watch(&board, &mut usage).await.unwrap_err().to_string().starts_with("LOST: 1 "));

        assert!(board.arrived(0, stamp, Some(3)).is_err());
        board.arrived(0, stamp, Some(2)).unwrap();
        assert!(board.arrived(0, stamp, Some(2)).is_err());
        let report = BenchReport::new(&board, &usage, None);
        assert!(report.latency_ms.as_ref().unwrap().p50 > 61_000.0, "{report}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_message_is_owed_to_nobody_and_may_still_arrive() {
        let board = board();
        let stamp = MessageTag { place: 0, number: 1 };
        board.begin(0, stamp, Instant::now());
        board.give_up(0, stamp);
        assert_eq!(board.outstanding(), (0, 0));
        board.arrived(0, stamp, Some(2)).unwrap();
        assert!(board.arrived(0, MessageTag { number: 2, ..stamp }, Some(3)).is_err());
        assert_eq!(board.score().completed, 0);
    }
}
