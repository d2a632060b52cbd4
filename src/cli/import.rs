//! `tidings import`: brings in an archive through a running server, and prints the report.

use anyhow::Result;
use serde_json::json;

use super::{
    operator::{cell, table},
    output::print,
    progress::with_bar,
};
use crate::{
    client::{Api, ServerAddress},
    config::Settings,
    importer::{ImportOptions, Report, import},
};

/// The summary shows this many places of each problem.
const PLACES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ImportOptions,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: ServerAddress,
}

pub async fn run(settings: &Settings, Arguments { options, json, target }: Arguments) -> Result<()> {
    let api = Api::new(target.url(settings.listen)?, settings)?;
    let report = with_bar(async |progress| import(api, &options, progress).await).await?;
    print(if json { serde_json::to_string(&report)? } else { describe(&report) })?;
    if options.dry_run {
        eprintln!("This was a dry run, and changed nothing.");
    }
    Ok(())
}

fn describe(report: &Report) -> String {
    let Report {
        format,
        users,
        conversations,
        members,
        messages,
        reactions,
        files,
        blocks,
        contacts,
        bans,
        problems,
        ..
    } = report;
    let tallies =
        [("users", users), ("conversations", conversations), ("members", members), ("messages", messages)];
    let tallies =
        tallies.map(|(name, tally)| [name.to_owned(), tally.imported.to_string(), tally.skipped.to_string()]);
    let counts = [
        ("reactions", reactions),
        ("files", files),
        ("blocks", blocks),
        ("contacts", contacts),
        ("bans", bans),
    ];
    let counts = counts.map(|(name, count)| [name.to_owned(), count.to_string(), String::new()]);
    let mut paragraphs = vec![
        format!("The archive is in the {format} format."),
        table(["", "IMPORTED", "ALREADY THERE"], tallies.into_iter().chain(counts), ""),
    ];
    for (problem, found) in problems {
        let mut lines = vec![format!("{} {}, {}", found.count, cell(&json!(problem)), found.meaning)];
        lines
            .extend(found.places.iter().take(PLACES_SHOWN).map(|place| format!("  {}", cell(&json!(place)))));
        paragraphs.push(lines.join("\n"));
    }
    if problems.values().any(|found| found.count > PLACES_SHOWN as u64) {
        paragraphs.push("For every place, use --problems FILE.".to_owned());
    }
    paragraphs.join("\n\n")
}
