//! Counts what an import adds, and everything that it leaves out or changes.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{BufWriter, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

/// The report itself keeps this many places of each kind. The problems file has them all.
const PLACES_KEPT: usize = 20;
const LOG_START: &str = r#"{"kind":"#;
const DETAIL_BYTES_MAX: usize = 300;

macro_rules! problems {
    ($($kind:ident: $meaning:literal,)+) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Problem { $($kind,)+ }

        impl Problem {
            fn meaning(self) -> &'static str {
                match self { $(Self::$kind => $meaning,)+ }
            }
        }
    };
}

problems! {
    Unreadable: "left out: the record or the file could not be read",
    Refused: "left out: the server refused it",
    LiveConversation: "left out: its conversation already has a live message, or is dissolved",
    ErasedUser: "left out: its user has been erased here, or was refused",
    Expired: "left out: it has expired, by its own time to live or by this server's retention",
    Empty: "left out: the message has no content",
    Duplicate: "left out: it repeats another record",
    Notice: "left out: it is a notice of joining, leaving, editing or deleting",
    Hidden: "left out: the source does not show it to its members, or does not let this user in",
    Unsupported: "left out: Tidings does not import this",
    SharedId: "imported under another id: a different message has the same one",
    BadTime: "imported at a neighbour's time: its own is missing, unreadable or in the future",
    Late: "imported at a later time: it is older than history that was imported before",
    NoRoot: "imported as an ordinary message: its thread's root is missing",
    NoQuoted: "imported without its quote: the quoted message is missing",
    Split: "imported as several messages: it is over this server's limits",
    Cut: "imported in part: a field is over this server's limits",
    ReactionsMissing: "imported in part: the source lacks some who reacted, or the message reacted to",
    CustomEmoji: "kept by its name: the reaction is not a Unicode emoji",
    FileLink: "kept as a link: the archive does not hold the file",
    FileMissing: "kept by its name: the file is missing or too large, and has no link",
    PlaceholderUser: "created as a placeholder: the source does not list this user",
    TenantUser: "created as a further user: the conversation is of another tenant than the user",
    Account: "imported without their built-in account, whose password is not exported",
    Renamed: "imported under another id: its own is not valid here, or is taken",
    UnlistedConversation: "created as a group: the source does not list this conversation",
    KindChanged: "created as another kind of conversation, to fit its members",
    DeletedSince: "recalled here: the source has deleted it since an earlier import",
    EditedSince: "kept as it was: the source has edited it since an earlier import",
    RemovedSince: "removed here: the source has removed this member since an earlier import",
    NotBanned: "not banned here, though the source has banned them: the user already existed",
    OtherMember: "still a member here, though not in the source",
    MergedUsers: "imported as one user: the user map gives several users this id",
    UnusedMapping: "ignored: this row of the user map names no user of the source",
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub imported: u64,
    /// Those that were already there.
    pub skipped: u64,
}

#[derive(Serialize)]
pub struct Occurrences {
    pub count: u64,
    pub meaning: &'static str,
    pub places: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub format: &'static str,
    pub users: Tally,
    pub conversations: Tally,
    pub members: Tally,
    pub messages: Tally,
    pub reactions: u64,
    pub files: u64,
    pub blocks: u64,
    /// Each side of a contact counts.
    pub contacts: u64,
    pub bans: u64,
    pub problems: BTreeMap<Problem, Occurrences>,
    #[serde(skip)]
    log: Option<BufWriter<File>>,
    #[serde(skip)]
    log_failure: Option<std::io::Error>,
}

impl Report {
    /// `log` is a file to write every problem to, as JSON Lines.
    pub(super) fn new(log: Option<&Path>) -> Result<Self> {
        let Some(path) = log else { return Ok(Self::default()) };
        let mut start = Vec::new();
        if path.is_file() {
            File::open(path)?.take(LOG_START.len() as u64).read_to_end(&mut start)?;
        }
        // It could be the archive, given by mistake.
        ensure!(
            start.is_empty() || start == LOG_START.as_bytes(),
            "{} exists, and is no list of problems",
            path.display()
        );
        let log = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { log: Some(BufWriter::new(log)), ..Self::default() })
    }

    /// `place` says where the record is in the archive. `detail` may be empty, and must not hold a message's text.
    pub(super) fn note(&mut self, problem: Problem, place: &str, detail: impl fmt::Display) {
        let detail = detail.to_string();
        let detail = &detail[..detail.floor_char_boundary(DETAIL_BYTES_MAX)];
        if let Some(log) = &mut self.log {
            let written = writeln!(
                log,
                r#"{LOG_START}{},"place":{},"detail":{}}}"#,
                json!(problem),
                json!(place),
                json!(detail)
            );
            self.log_failure = self.log_failure.take().or(written.err());
        }
        let first = || Occurrences { count: 0, meaning: problem.meaning(), places: Vec::new() };
        let found = self.problems.entry(problem).or_insert_with(first);
        found.count += 1;
        if found.places.len() < PLACES_KEPT {
            found.places.push(if detail.is_empty() {
                place.to_owned()
            } else {
                format!("{place}: {detail}")
            });
        }
    }

    pub(super) fn close_log(&mut self) -> Result<()> {
        let flushed = self.log.take().map_or(Ok(()), |mut log| log.flush());
        self.log_failure.take().map_or(flushed, Err).context("cannot write the problems file")
    }
}
