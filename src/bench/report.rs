//! A run's results, as text or as JSON.

use std::{collections::BTreeMap, fmt};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::{
    scoreboard::{Request, RequestScore, Scoreboard},
    usage::{ResourceUsage, WatchedProcess},
    workload::Workload,
};

const MEBIBYTE: f64 = 1_048_576.0;

#[derive(Serialize)]
pub struct BenchReport {
    workload: Workload,
    connections: usize,
    conversations: usize,
    seconds: u64,
    offered_per_second: Option<u32>,
    messages_per_second: f64,
    deliveries_per_second: f64,
    /// The time from a send until the last member has the message.
    pub latency_ms: Option<Times>,
    receipt_ms: Option<Times>,
    catch_up_ms: Option<Times>,
    requests: BTreeMap<Request, Requests>,
    /// This counter and the next three include the warm-up.
    messages_checked: u64,
    sends_refused: u64,
    hellos_refused: u64,
    events_resent: u64,
    rate_limited: bool,
    bytes_per_connection: Option<f64>,
    messages_by_second: Vec<u64>,
    processes: Vec<Cost>,
}

#[derive(Serialize)]
pub struct Times {
    pub p50: f64,
    p99: f64,
    max: f64,
}

#[derive(Serialize)]
struct Requests {
    per_second: f64,
    latency_ms: Option<Times>,
    /// This includes the warm-up.
    refused: u64,
}

#[derive(Serialize)]
struct Cost {
    name: String,
    cores: f64,
    cpu_micros_per_message: Option<f64>,
    resident_bytes_by_second: Vec<u64>,
}

impl BenchReport {
    /// `memory` is the server's resident size before and after the connections were opened.
    pub fn new(board: &Scoreboard, usage: &ResourceUsage, memory: Option<(u64, u64)>) -> Self {
        let plan = board.plan;
        let score = board.score();
        let seconds = plan.duration.as_secs();
        let connections = plan.users() + plan.deaf;
        let rate = score.completed_by_second.iter().sum::<u64>() as f64 / seconds as f64;
        let cost = |WatchedProcess { name, samples, .. }: &WatchedProcess| {
            let cores = (samples.last()?.cpu_seconds - samples.first()?.cpu_seconds) / seconds as f64;
            Some(Cost {
                name: name.clone(),
                cores,
                cpu_micros_per_message: (rate > 0.0).then(|| cores * 1e6 / rate),
                resident_bytes_by_second: samples
                    .iter()
                    .skip(1)
                    .map(|sample| sample.resident_bytes)
                    .collect(),
            })
        };
        let requests = |(request, RequestScore { latencies, refused }): (&Request, &RequestScore)| {
            let per_second = latencies.len() as f64 / seconds as f64;
            (*request, Requests { per_second, latency_ms: Times::of(latencies), refused: *refused })
        };
        Self {
            workload: plan.workload,
            connections,
            conversations: plan.conversations,
            seconds,
            offered_per_second: plan.rate,
            messages_per_second: rate,
            deliveries_per_second: score.deliveries as f64 / seconds as f64,
            latency_ms: Times::of(&score.latencies),
            receipt_ms: Times::of(&score.receipts),
            catch_up_ms: Times::of(&score.catch_ups),
            requests: score.requests.iter().map(requests).collect(),
            messages_checked: score.completed,
            sends_refused: score.refused,
            hellos_refused: score.hellos_refused,
            events_resent: score.resent,
            rate_limited: score.rate_limited,
            bytes_per_connection: memory
                .map(|(before, after)| (after as f64 - before as f64) / connections as f64),
            messages_by_second: score.completed_by_second.clone(),
            processes: usage.processes().filter_map(cost).collect(),
        }
    }
}

impl Times {
    fn of(micros: &Histogram<u64>) -> Option<Self> {
        let [p50, p99, max] =
            [0.5, 0.99, 1.0].map(|quantile| micros.value_at_quantile(quantile) as f64 / 1000.0);
        (!micros.is_empty()).then_some(Self { p50, p99, max })
    }
}

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} connections in {} conversations", self.connections, self.conversations)?;
        let mut line = |label: &str, text: fmt::Arguments<'_>| write!(f, "\n{label:9} {text}");
        if let Some(bytes) = self.bytes_per_connection {
            line("memory", format_args!("{:.1} KiB a connection", bytes / 1024.0))?;
        } else {
            let Self { messages_per_second: messages, deliveries_per_second: deliveries, .. } = self;
            line("rate", format_args!("{messages:.0} messages/s, {deliveries:.0} deliveries/s"))?;
            for (label, times) in [
                ("latency", &self.latency_ms),
                ("receipt", &self.receipt_ms),
                ("catch-up", &self.catch_up_ms),
            ] {
                if let Some(Times { p50, p99, max }) = times {
                    line(label, format_args!("p50 {p50:.1} ms, p99 {p99:.1} ms, max {max:.1} ms"))?;
                }
            }
            for (request, Requests { per_second, latency_ms, refused }) in &self.requests {
                let label = match request {
                    Request::ReadMark => "marks",
                    Request::Reaction => "reactions",
                    Request::List => "lists",
                    Request::History => "history",
                    Request::Crowd => "crowd",
                };
                let (p50, p99) = latency_ms.as_ref().map_or((0.0, 0.0), |times| (times.p50, times.p99));
                line(
                    label,
                    format_args!("{per_second:.0}/s, p50 {p50:.1} ms, p99 {p99:.1} ms, {refused} refused"),
                )?;
            }
            let Self { messages_checked, sends_refused, hellos_refused, events_resent, .. } = self;
            line(
                "checked",
                format_args!("{messages_checked} messages: none lost, repeated or out of order"),
            )?;
            line("refused", format_args!("{sends_refused} sends, {hellos_refused} hellos"))?;
            line("resent", format_args!("{events_resent} events"))?;
        }
        for Cost { name, cores, cpu_micros_per_message, resident_bytes_by_second } in &self.processes {
            let each = cpu_micros_per_message
                .map(|micros| format!(" {micros:.0} µs a message,"))
                .unwrap_or_default();
            let peak = resident_bytes_by_second.iter().max().map_or(0.0, |bytes| *bytes as f64 / MEBIBYTE);
            line(name, format_args!("{:.1}% of a core,{each} {peak:.0} MiB", cores * 100.0))?;
        }
        if self.rate_limited {
            let hint =
                "the server's rate limits held this run back; start it with TIDINGS_LIMITS__RATE=false";
            line("note", format_args!("{hint}"))?;
        }
        Ok(())
    }
}
