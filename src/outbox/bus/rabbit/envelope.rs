//! Encodes a new job as a broker message: JSON with its lease and event references, but no message content.

use amqprs::{BasicProperties, FieldName, FieldTable, FieldValue};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    model::{JobId, ReplicaId},
    outbox::{
        destination::Destination,
        encoding::EncodedRef,
        job::{Job, JobLease},
    },
    telemetry::TraceParent,
};

/// Replicas of different versions share the queues, so fields may be added but existing ones must not change.
#[derive(Serialize, Deserialize)]
struct Envelope {
    job: i64,
    owner: ReplicaId,
    attempt: i64,
    events: Vec<EncodedRef>,
    #[serde(default)]
    recipients: usize,
}

pub fn encode(job: &Job) -> Vec<u8> {
    let JobLease { job: JobId(id), ref owner, attempt, .. } = job.lease;
    let events = job.events.iter().copied().map(EncodedRef::from).collect();
    let envelope = Envelope { job: id, owner: owner.clone(), attempt, events, recipients: job.recipients };
    serde_json::to_vec(&envelope).expect("an envelope is numbers and text")
}

pub fn open(destination: Destination, bytes: &[u8]) -> Option<Job> {
    let Envelope { job, owner, attempt, events, recipients } = serde_json::from_slice(bytes).ok()?;
    let lease = JobLease { job: JobId(job), destination, owner, attempt, failures: 0 };
    Some(Job { recipients, ..Job::new(lease, Instant::now(), events.into_iter().map(Into::into).collect()) })
}

pub fn headers(trace: Option<TraceParent>) -> FieldTable {
    let mut headers = FieldTable::new();
    if let Some(trace) = trace {
        headers.insert(trace_header(), trace.to_string().into());
    }
    headers
}

pub fn trace(properties: &BasicProperties) -> Option<TraceParent> {
    match properties.headers()?.get(&trace_header())? {
        FieldValue::S(text) => TraceParent::parse(text.as_ref()),
        _ => None,
    }
}

fn trace_header() -> FieldName {
    "traceparent".try_into().expect("it is short")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_never_changes() {
        let bytes = br#"{"job":5,"owner":"r","attempt":2,"events":[[7,8,9]],"recipients":400}"#;
        let of_first_release = br#"{"job":5,"owner":"r","attempt":2,"events":[[7,8,9]]}"#;
        assert!(!open(Destination::Push, of_first_release).unwrap().is_huge_fan_out());
        assert!(open(Destination::Push, bytes).unwrap().is_huge_fan_out());
        assert_eq!(encode(&open(Destination::Push, bytes).unwrap()), bytes);
        assert!(open(Destination::Push, &bytes[1..]).is_none());
    }
}
