//! `tidings outbox`: lists, replays and discards jobs.

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use serde_json::{Value, json};

use super::operator::{Operator, PagingFlags, cell, counted, rows, table};
use crate::{client::Api, config::Settings, outbox::Destination};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    operator: Operator,
}

#[derive(Subcommand)]
enum Action {
    /// List jobs, oldest first
    List {
        /// Only this job
        #[arg(long, value_name = "JOB", value_parser = job_id, conflicts_with_all = ["state", "destination"])]
        id: Option<String>,
        #[arg(long, value_parser = ["pending", "dead", "done"])]
        state: Option<String>,
        /// push, membership, search, feed, notify:PROVIDER or webhook:NAME
        #[arg(long, value_parser = destination)]
        destination: Option<String>,
        #[command(flatten)]
        paging: PagingFlags,
    },
    /// Run jobs again, or make new ones from the log. Safe to repeat
    Replay(ReplayFlags),
    /// Delete dead jobs. Their events stay in the log
    Discard {
        #[arg(required_unless_present = "destination", value_name = "JOB", value_parser = job_id)]
        ids: Vec<String>,
        /// Every dead job of this destination
        #[arg(long, value_parser = destination, conflicts_with = "ids")]
        destination: Option<String>,
    },
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("selection").required(true).args(["ids", "dead", "conversation", "since"])))]
struct ReplayFlags {
    /// These jobs, by id
    #[arg(value_name = "JOB", value_parser = job_id)]
    ids: Vec<String>,
    /// Every dead job
    #[arg(long)]
    dead: bool,
    /// This conversation's events
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// The first event of that conversation to replay
    #[arg(long, value_name = "SEQ")]
    from_seq: Option<u64>,
    /// The last one
    #[arg(long, value_name = "SEQ")]
    to_seq: Option<u64>,
    /// Every event from this time on, like 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// [default: all for --dead, and otherwise push]
    #[arg(long, value_parser = destination, conflicts_with = "ids")]
    destination: Option<String>,
    /// Count, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn job_id(text: &str) -> Result<String> {
    Ok(text.trim().to_owned())
}

fn destination(text: &str) -> Result<String> {
    Ok(text.parse::<Destination>()?.to_string())
}

pub async fn run(settings: &Settings, Arguments { action, operator }: Arguments) -> Result<()> {
    let api = operator.api(settings)?;
    let tally = |answer: &Value| {
        format!("{} in {}", counted(&answer["events"], "event"), counted(&answer["jobs"], "job"))
    };
    match action {
        Action::List { id, state, destination, paging } => {
            let route = api.route(&["admin", "v1", "outbox"]);
            let query = [("id", id), ("state", state), ("destination", destination)];
            let jobs = paging.fetch(&api, route, &query, "items").await?;
            operator.show(&jobs, |jobs| vec![job_table(&jobs["items"], "No such jobs.")])
        }
        Action::Replay(replay) => {
            let verb = if replay.dry_run { "Would replay" } else { "Replaying" };
            operator.show(&replay.run(&api).await?, |answer| {
                match answer["jobs"] == 0 && answer["events"] != 0 {
                    true => vec![format!(
                        "Found {} already waiting in jobs.",
                        counted(&answer["events"], "event")
                    )],
                    false => vec![format!("{verb} {}.", tally(answer))],
                }
            })
        }
        Action::Discard { ids, destination } => {
            let answer = match destination {
                Some(destination) => discard_all(&api, &destination).await?,
                None => discard(&api, json!(ids)).await?,
            };
            operator.show(&answer, |answer| vec![format!("Discarded {}.", tally(answer))])
        }
    }
}

async fn discard(api: &Api, ids: Value) -> Result<Value> {
    api.post(api.route(&["admin", "v1", "outbox", "discard"]), &json!({"ids": ids})).await
}

async fn discard_all(api: &Api, destination: &str) -> Result<Value> {
    let mut list = api.route(&["admin", "v1", "outbox"]);
    list.query_pairs_mut().extend_pairs([("state", "dead"), ("destination", destination), ("limit", "200")]);
    let (mut events, mut jobs) = (0, 0);
    loop {
        let page = api.get(list.clone()).await?;
        let ids = Vec::from_iter(rows(&page["items"]).map(|job| &job["id"]));
        if !ids.is_empty() {
            let tally = discard(api, json!(ids)).await?;
            events += tally["events"].as_u64().unwrap_or(0);
            jobs += tally["jobs"].as_u64().unwrap_or(0);
        }
        if page["next"].is_null() {
            return Ok(json!({"events": events, "jobs": jobs}));
        }
    }
}

impl ReplayFlags {
    /// Replays the selection for each destination, and returns the total numbers of events and jobs.
    async fn run(&self, api: &Api) -> Result<Value> {
        let destinations = match self.destination.as_deref() {
            None if self.dead => {
                let status = api.get(api.route(&["admin", "v1", "status"])).await?;
                let backlogs = status["outbox"].as_object().context("the outbox cannot be read")?;
                let (gone, known): (Vec<_>, Vec<_>) =
                    backlogs.iter().partition(|(_, backlog)| backlog["unconfigured"] == true);
                for (name, _) in gone.into_iter().filter(|(_, backlog)| backlog["dead"] != 0) {
                    eprintln!("Leaving the dead jobs of {name}, which is not in the server's settings.");
                }
                known.into_iter().map(|(name, _)| name.clone()).collect()
            }
            given => vec![given.unwrap_or(Destination::Push.kind()).to_owned()],
        };
        let (mut events, mut jobs) = (0, 0);
        for destination in destinations {
            self.follow(api, &destination, &mut events, &mut jobs).await?;
        }
        Ok(json!({"events": events, "jobs": jobs, "next": null}))
    }

    async fn follow(&self, api: &Api, destination: &str, events: &mut u64, jobs: &mut u64) -> Result<()> {
        let by_id = !self.ids.is_empty();
        let mut body = json!({
            "ids": by_id.then_some(&self.ids),
            "destination": (!by_id).then_some(destination),
            "state": self.dead.then_some("dead"),
            "conversation_id": self.conversation,
            "from_seq": self.from_seq,
            "to_seq": self.to_seq,
            "since": self.since,
            "until": self.until,
            "dry_run": self.dry_run,
        });
        loop {
            let page = api.post(api.route(&["admin", "v1", "outbox", "replay"]), &body).await;
            let mut page = match *events {
                0 => page?,
                _ => {
                    page.with_context(|| format!("stopped after {events} events; it is safe to run again"))?
                }
            };
            *events += page["events"].as_u64().unwrap_or(0);
            *jobs += page["jobs"].as_u64().unwrap_or(0);
            body["cursor"] = page["next"].take();
            body["until"] = page["until"].take();
            body["to_seq"] = page["to_seq"].take();
            if body["cursor"].is_null() {
                return Ok(());
            }
            eprintln!("{events} events so far");
        }
    }
}

pub fn job_table(jobs: &Value, if_empty: &str) -> String {
    let row = |job: &Value| {
        let [id, destination, state, attempts, created_at, last_error] =
            ["id", "destination", "state", "attempts", "created_at", "last_error"]
                .map(|field| cell(&job[field]));
        [id, destination, state, rows(&job["events"]).count().to_string(), attempts, created_at, last_error]
    };
    table(
        ["JOB", "DESTINATION", "STATE", "EVENTS", "ATTEMPTS", "CREATED", "LAST ERROR"],
        rows(jobs).map(row),
        if_empty,
    )
}
