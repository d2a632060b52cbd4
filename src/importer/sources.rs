//! Tells an archive's format, and reads its records into the stage. Each format has a file of its own.

mod emoji;
mod reader;
mod slack;
mod slack_message;
mod slack_text;
mod stream;
mod tidings;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use self::reader::Reader;
use super::{archive::Archive, report::Report, scanner::Scanner, stage::Stage};
use crate::transfer::ProgressFn;

/// A file's format is that of the first of this many records that has one.
const RECORDS_SAMPLED: usize = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Slack,
    Stream,
    Tidings,
}

impl Format {
    fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Stream => "stream",
            Self::Tidings => "tidings",
        }
    }
}

pub fn read_archive(
    archive: &mut Archive,
    given: Option<Format>,
    stage: &mut Stage,
    report: &mut Report,
    progress: ProgressFn<'_>,
) -> Result<()> {
    let (format, files) = detect(archive, given)?;
    report.format = format.name();
    let total = files.iter().filter_map(|path| archive.size(path)).sum();
    let mut reader = Reader::new(stage, report, progress, total);
    match format {
        Format::Slack => slack::read(archive, &files, &mut reader),
        Format::Stream => {
            files.iter().try_for_each(|path| reader.each_record(archive, path, stream::read_record))
        }
        Format::Tidings => files.iter().try_for_each(|path| tidings::read(archive, path, &mut reader)),
    }
}

/// Returns the format, and the files that may hold its records.
fn detect(archive: &mut Archive, given: Option<Format>) -> Result<(Format, Vec<String>)> {
    let is_json = |path: &&str| {
        [".json", ".jsonl", ".ndjson"].iter().any(|end| path.to_ascii_lowercase().ends_with(end))
    };
    let candidates = match &archive.named {
        Some(named) => vec![named.clone()],
        None => archive
            .under("")
            .filter(is_json)
            .filter(|path| slack::upload_id(path).is_none())
            .map(str::to_owned)
            .collect(),
    };
    let is_slack =
        archive.named.is_none() && candidates.iter().any(|path| slack::is_list_of_conversations(path));
    let (mut stream, mut tidings) = (Vec::new(), Vec::new());
    // Slack's days are not sampled, since there can be very many.
    for path in candidates.iter().filter(|path| !is_slack || !slack::is_day(path)) {
        match format_of_file(archive, path) {
            Some(Format::Stream) => stream.push(path.clone()),
            Some(Format::Tidings) => tidings.push(path.clone()),
            _ => {}
        }
    }
    // One of the others may have a file that is named like a list of Slack's.
    let is_other = |path: &String| stream.contains(path) || tidings.contains(path);
    let is_slack =
        is_slack && candidates.iter().any(|path| slack::is_list_of_conversations(path) && !is_other(path));
    let mut found = vec![(Format::Stream, stream), (Format::Tidings, tidings)];
    found.retain(|(_, files)| !files.is_empty());
    found.extend(is_slack.then_some((Format::Slack, candidates)));
    let names = Vec::from_iter(found.iter().map(|(format, _)| format.name())).join(" and ");
    if found.is_empty() {
        let is_unfinished = archive.under("").any(|path| path.ends_with(".jsonl.partial"));
        ensure!(!is_unfinished, "this export was not finished; run `tidings export` again");
        bail!(
            "this is no format that Tidings imports. It takes a Slack export (the zip or the folder with channels.json), \
             Stream's import format (records with `type` and `item`), and its own (records with `type` and `data`)"
        );
    }
    found.retain(|(format, _)| given.is_none_or(|given| given == *format));
    ensure!(found.len() < 2, "this holds both the {names} formats; choose one with --from");
    found
        .pop()
        .ok_or_else(|| anyhow::anyhow!("this is in the {names} format, and not the one that --from names"))
}

fn format_of_file(archive: &mut Archive, path: &str) -> Option<Format> {
    let mut scanner = Scanner::new(archive.read(path).ok()?);
    for _ in 0..RECORDS_SAMPLED {
        let json = scanner.next().ok()??.json.unwrap_or_default();
        let record: Value = serde_json::from_slice(json).unwrap_or_default();
        let is_known =
            ["export", "user", "channel", "conversation", "member", "message", "reaction", "block"]
                .iter()
                .any(|kind| record["type"] == *kind);
        match (is_known, record["item"].is_object(), record["data"].is_object()) {
            (true, true, _) => return Some(Format::Stream),
            (true, _, true) => return Some(Format::Tidings),
            _ => {}
        }
    }
    None
}
