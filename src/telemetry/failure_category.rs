//! Classifies the text of an error into a category that is safe to put in diagnostics.

use serde::Serialize;

/// The category of a failure. Diagnostics show it instead of the cause, which can quote an address, an id or a
/// statement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureCategory {
    Certificate,
    Denied,
    Full,
    Locked,
    Refused,
    TimedOut,
    Disconnected,
    Other,
}

/// The phrases that identify each category. The first match wins.
const SIGNS: [(FailureCategory, &[&str]); 7] = [
    (FailureCategory::Certificate, &["certificate"]),
    (FailureCategory::Refused, &["connection refused"]),
    (
        FailureCategory::Denied,
        &["denied", "wrongpass", "noauth", "unauthorized", "forbidden", "admin key", "noperm", "acl"],
    ),
    (FailureCategory::Full, &["oom ", "is full", "was full", "alarm", "too many"]),
    (FailureCategory::Locked, &["lock wait", "deadlock", "is locked"]),
    (
        FailureCategory::TimedOut,
        &["timed out", "timeout", "no answer", "no confirm", "no connection", "in time"],
    ),
    (FailureCategory::Disconnected, &["lost", "reset", "closed", "broken pipe", "eof"]),
];

impl FailureCategory {
    pub fn of(cause: &str) -> Self {
        let cause = cause.to_lowercase();
        let known = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| cause.contains(sign)));
        known.map_or(Self::Other, |(trouble, _)| *trouble)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_are_sorted_by_what_an_operator_would_do() {
        for (cause, trouble) in [
            (
                "cannot connect to h:1, or log in with that user: Connection refused (os error 111)",
                FailureCategory::Refused,
            ),
            ("Redis: WRONGPASS invalid username-password pair", FailureCategory::Denied),
            ("Redis: OOM command not allowed", FailureCategory::Full),
            ("1205 (HY000): Lock wait timeout exceeded", FailureCategory::Locked),
            ("no answer from the database in 3s", FailureCategory::TimedOut),
            ("RabbitMQ: the connection was lost", FailureCategory::Disconnected),
            ("1062 (23000): Duplicate entry 'ann'", FailureCategory::Other),
        ] {
            assert_eq!(FailureCategory::of(cause), trouble, "{cause}");
        }
    }
}
