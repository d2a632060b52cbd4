//! `tidings export`: writes a running server's whole installation to a folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::json;

use super::{
    operator::{cell, table},
    output::print,
};
use crate::{
    client::{Api, ServerAddress},
    config::Settings,
    model::{EXPORT_FORMAT, ExportPage, FileRecord, Timestamp},
    platform::DataDir,
};

const RECORDS: &str = "tidings.jsonl";
/// The records have this name until the export is whole.
const UNFINISHED: &str = "tidings.jsonl.partial";
const DOWNLOAD_TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder that is new or empty, or that holds an unfinished export
    folder: PathBuf,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: ServerAddress,
}

struct Export {
    api: Api,
    folder: PathBuf,
    records: BufWriter<File>,
    counts: BTreeMap<&'static str, u64>,
}

pub async fn run(settings: &Settings, Arguments { folder, json, target }: Arguments) -> Result<()> {
    let api = Api::new(target.url(settings.listen)?, settings)?;
    // A server that is not there is reported at once, and one that goes later is waited for.
    api.get(api.route(&["v1", "features"])).await?;
    let records = prepare(&folder).with_context(|| format!("cannot export to {}", folder.display()))?;
    let counts = ["users", "blocks", "contacts", "conversations", "members", "bans", "messages", "files"]
        .map(|name| (name, 0))
        .into();
    let mut export = Export { api, folder, records, counts };
    export.write_all().await.context("the export is unfinished; run it again")?;
    let rows = export.counts.iter().map(|(name, count)| [(*name).to_owned(), count.to_string()]);
    print(if json { json!(export.counts).to_string() } else { table(["", "EXPORTED"], rows, "") })
}

fn prepare(folder: &Path) -> Result<BufWriter<File>> {
    DataDir::create(folder)?;
    if folder.join(UNFINISHED).exists() {
        // They may be of messages that have been deleted since.
        fs::remove_dir_all(folder.join("files"))
            .or_else(|error| if folder.join("files").exists() { Err(error) } else { Ok(()) })?;
    } else {
        ensure!(fs::read_dir(folder)?.next().is_none(), "it is not empty");
    }
    let records = File::create(folder.join(UNFINISHED))?;
    fs::create_dir(folder.join("files"))?;
    Ok(BufWriter::new(records))
}

impl Export {
    async fn write_all(&mut self) -> Result<()> {
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{spinner} {human_pos} records")?);
        self.write_line("export", &json!({"format": EXPORT_FORMAT, "created_at": Timestamp::now()}))?;
        let (mut cursor, mut latest) = (None, (String::new(), None));
        loop {
            let mut url = self.api.route(&["v1", "export"]);
            url.query_pairs_mut().extend_pairs(cursor.iter().map(|cursor| ("cursor", cell(&json!(cursor)))));
            let page = self.api.insist(|| Ok(self.api.request(Method::GET, url.clone()))).await??;
            let ExportPage { users, blocks, contacts, conversations, members, bans, mut messages, next } =
                serde_json::from_slice(&page.body)?;
            // Replicas' clocks differ, so a message can be a moment older than the one before it. An import sorts by time.
            for message in &mut messages {
                let earlier = latest.1.filter(|_| latest.0 == message.conversation_id);
                message.created_at = message.created_at.max(earlier);
                latest = (message.conversation_id.clone(), message.created_at);
            }
            for file in messages.iter_mut().flat_map(|message| &mut message.files) {
                self.save(file).await?;
            }
            self.write_lines("users", &users)?;
            self.write_lines("blocks", &blocks)?;
            self.write_lines("contacts", &contacts)?;
            self.write_lines("conversations", &conversations)?;
            self.write_lines("members", &members)?;
            self.write_lines("bans", &bans)?;
            self.write_lines("messages", &messages)?;
            bar.set_position(self.counts.values().sum());
            cursor = next;
            if cursor.is_none() {
                break;
            }
        }
        bar.finish_and_clear();
        self.write_line("end", &json!({}))?;
        self.records.flush()?;
        self.records.get_ref().sync_all()?;
        Ok(fs::rename(self.folder.join(UNFINISHED), self.folder.join(RECORDS))?)
    }

    fn write_lines(&mut self, plural: &'static str, records: &[impl Serialize]) -> Result<()> {
        *self.counts.entry(plural).or_default() += records.len() as u64;
        records.iter().try_for_each(|record| self.write_line(plural.trim_end_matches('s'), record))
    }

    fn write_line(&mut self, kind: &str, record: &impl Serialize) -> Result<()> {
        // Metadata from version 0.1.0 may have line breaks between its values. No JSON string holds a raw one.
        let data = serde_json::to_string(record)?.replace(['\n', '\r'], " ");
        Ok(writeln!(self.records, r#"{{"type":"{kind}","data":{data}}}"#)?)
    }

    /// Downloads a file. One that has been deleted, as those of a dissolved conversation are, keeps only its name.
    async fn save(&mut self, file: &mut FileRecord) -> Result<()> {
        // The server's `public_url` may not lead to it from here.
        let url = file.url.take().unwrap_or_default();
        let url = self.api.root.join(&url[url.rfind("v1/files/").context("a file has no URL")?..])?;
        let id = file.path.as_deref().and_then(|path| path.strip_prefix("files/"));
        let id = id
            .filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            .context("a file has no id")?;
        let path = self.folder.join("files").join(id);
        let download = || async {
            let mut response =
                self.api.request(Method::GET, url.clone()).timeout(DOWNLOAD_TIME_LIMIT).send().await?;
            match response.status() {
                StatusCode::OK => {}
                StatusCode::NOT_FOUND => return Ok(false),
                status => bail!("the download of the file {id} answered {status}"),
            }
            let mut saved = File::create(&path)?;
            while let Some(chunk) = response.chunk().await? {
                saved.write_all(&chunk)?;
            }
            Ok(saved.sync_all().map(|()| true)?)
        };
        let is_saved = download.retry(ExponentialBuilder::new().with_max_times(5)).await?;
        *self.counts.entry(if is_saved { "files" } else { "deleted_files" }).or_default() += 1;
        file.path.take_if(|_| !is_saved);
        Ok(())
    }
}
