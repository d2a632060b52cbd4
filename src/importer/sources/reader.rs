//! What the readers of all formats share: walking a file's records, and reading loosely typed JSON.

use std::{fmt, time::Duration};

use anyhow::Result;
use chrono::{DateTime, FixedOffset};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    importer::{
        archive::Archive,
        report::{Problem, Report},
        scanner::{RECORD_BYTES_MAX, RawRecord, Scanner},
        stage::{Stage, StagedUser},
    },
    model::{ConversationRecord, MessageRecord, Metadata, Timestamp, UserRecord},
    transfer::ProgressFn,
};

/// A time that is further ahead than this is wrong.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const RECORDS_PER_PROGRESS: u64 = 4096;

/// Says why one record cannot be read. Any other error ends the import.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(pub String);

pub struct Reader<'a> {
    pub stage: &'a mut Stage,
    report: &'a mut Report,
    /// Where the current record is.
    pub place: String,
    /// The conversation and the time of the file's last message that had a time.
    last_message: Option<(String, Timestamp, i64)>,
    progress: ProgressFn<'a>,
    bytes_done: u64,
    bytes_total: u64,
}

impl<'a> Reader<'a> {
    pub fn new(
        stage: &'a mut Stage,
        report: &'a mut Report,
        progress: ProgressFn<'a>,
        bytes_total: u64,
    ) -> Self {
        Self { stage, report, place: String::new(), last_message: None, progress, bytes_done: 0, bytes_total }
    }

    pub fn each_record(
        &mut self,
        archive: &mut Archive,
        path: &str,
        mut read: impl FnMut(&mut Self, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.last_message = None;
        let mut scanner = match archive.read(path) {
            Ok(content) => Scanner::new(content),
            Err(error) => {
                self.report.note(Problem::Unreadable, path, error);
                return Ok(());
            }
        };
        for number in 1_u64.. {
            let RawRecord { line, json } = match scanner.next() {
                Ok(Some(record)) => record,
                Ok(None) => break,
                Err(error) => {
                    self.report.note(Problem::Unreadable, path, format!("from record {number} on: {error}"));
                    break;
                }
            };
            // In a file of one line, the line would not help.
            self.place =
                if line == 1 { format!("{path}, record {number}") } else { format!("{path}, line {line}") };
            let too_large = || Flaw(format!("it is larger than {RECORD_BYTES_MAX} bytes")).into();
            if let Err(error) = json.ok_or_else(too_large).and_then(|json| read(self, json)) {
                self.note(Problem::Unreadable, error.downcast::<Flaw>()?);
            }
            if number % RECORDS_PER_PROGRESS == 0 {
                (self.progress)("reading", self.bytes_done + scanner.scanned, self.bytes_total);
            }
        }
        self.bytes_done += scanner.scanned;
        (self.progress)("reading", self.bytes_done, self.bytes_total);
        Ok(())
    }

    /// Reports a problem with the current record.
    pub fn note(&mut self, problem: Problem, detail: impl fmt::Display) {
        self.report.note(problem, &self.place, detail);
    }

    /// Like [`Self::note`], for a record that is left out.
    pub fn leave_out(&mut self, problem: Problem, detail: impl fmt::Display) -> Result<()> {
        self.note(problem, detail);
        Ok(())
    }

    pub fn add_user(&mut self, record: UserRecord, is_listed: bool, aliases: Vec<String>) {
        self.stage
            .add_user(StagedUser { record, place: self.place.clone(), is_listed, aliases }, self.report);
    }

    pub fn add_conversation(&mut self, source: &str, record: &ConversationRecord) -> Result<()> {
        if !self.stage.add_conversation(source, record, &self.place)? {
            self.note(Problem::Duplicate, format!("the conversation {source}"));
        }
        Ok(())
    }

    /// A message with no usable time follows the one before it in its file, or else takes the time `otherwise`.
    pub fn add_message(
        &mut self,
        mut record: MessageRecord,
        mut micros: i64,
        otherwise: Option<Timestamp>,
    ) -> Result<()> {
        match record.created_at.filter(|time| *time <= Timestamp::now().plus(CLOCK_SKEW)) {
            Some(time) => self.last_message = Some((record.conversation_id.clone(), time, micros)),
            None => {
                self.note(Problem::BadTime, "");
                let before = self.last_message.as_ref().filter(|(id, ..)| *id == record.conversation_id);
                (record.created_at, micros) =
                    before.map_or((otherwise, 0), |&(_, time, micros)| (Some(time), micros));
            }
        }
        self.stage.add_message(record, micros, &self.place)
    }
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        // Finding the field is slow, so it is done only after a failure.
        let again = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let path = again.err().map(|error| format!("{}: ", error.path())).filter(|path| path != ".: ");
        // serde quotes a wrong value, which could be a message's text.
        let message = error.to_string();
        let message = message.split(" at line ").next().unwrap_or_default();
        let message = match (message.split_once('"'), message.rsplit_once('"')) {
            (Some((before, _)), Some((_, after))) => format!("{}{after}", before.trim_end()),
            _ => message.to_owned(),
        };
        Flaw(path.unwrap_or_default() + &message).into()
    })
}

pub fn parse_object(json: &[u8]) -> Result<Value> {
    let value: Value = parse(json).or_else(|_| parse(&without_lone_surrogates(json)))?;
    Some(value).filter(Value::is_object).ok_or_else(|| Flaw("it is not an object".to_owned()).into())
}

/// JavaScript writes half an emoji where it cuts text. That half becomes U+FFFD, as it would on a screen.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (json.to_vec(), 0);
    while at < json.len() {
        at += match (unit_at(at), unit_at(at + 6)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                mended[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 1 + usize::from(json[at] == b'\\'),
        };
    }
    mended
}

/// Reads a time with an offset, and returns it with the microseconds past its millisecond.
pub fn precise_time(value: &Value) -> Option<(Timestamp, i64)> {
    let micros = value.as_str()?.parse::<DateTime<FixedOffset>>().ok()?.timestamp_micros();
    (micros >= 0).then(|| (Timestamp::from_millis(micros / 1000), micros % 1000))
}

/// A string that is not empty. A number counts, since scripts often write ids as numbers.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn required(record: &Value, field: &str) -> Result<String> {
    text(&record[field]).ok_or_else(|| Flaw(format!("it has no `{field}`")).into())
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// An object of these fields, without those that are null. `None` if that leaves none.
pub fn metadata<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Option<Metadata> {
    let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
    let object = Some(Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value))));
    serde_json::from_str(&Value::from(object.filter(|object| !object.is_empty())?).to_string()).ok()
}
