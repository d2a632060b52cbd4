//! Uploads a message's files from the archive. A file that is not there becomes a line of the text, and is never fetched.

use std::io;

use anyhow::{Context, Result};

use super::batch::Attachment;
use crate::{
    importer::{
        archive::Archive,
        fit::fit_text,
        report::{Problem, Report},
        server::Server,
    },
    model::{ConversationId, FileRecord},
};

pub struct FileImport<'a> {
    pub server: &'a Server,
    pub archive: &'a mut Archive,
    pub report: &'a mut Report,
    pub place: &'a str,
}

impl FileImport<'_> {
    /// Returns the message's text, and the files that were uploaded.
    pub async fn run(
        &mut self,
        conversation: &ConversationId,
        text: Option<String>,
        files: Vec<FileRecord>,
    ) -> Result<(String, Vec<Attachment>)> {
        let (mut text, mut attachments) = (text.unwrap_or_default(), Vec::new());
        for file in files {
            let why = match self.upload(conversation, &file).await? {
                Ok(id) => {
                    attachments.push(Attachment { id });
                    continue;
                }
                Err(why) => why,
            };
            let (problem, line) = match &file.url {
                Some(url) if text.contains(url) => (Problem::FileLink, String::new()),
                Some(url) => (Problem::FileLink, format!("{} ({url})", file.name)),
                None => (Problem::FileMissing, format!("{} (this file was not imported)", file.name)),
            };
            self.report.note(problem, self.place, why);
            text.extend([if text.is_empty() || line.is_empty() { "" } else { "\n" }, &line]);
        }
        Ok((text, attachments))
    }

    /// Returns the file's id here, or why it has none.
    async fn upload(
        &mut self,
        conversation: &ConversationId,
        file: &FileRecord,
    ) -> Result<Result<String, String>> {
        let limits = &self.server.limits;
        let Some(path) = &file.path else { return Ok(Err(String::new())) };
        match self.archive.size(path) {
            None => return Ok(Err(format!("there is no {path}"))),
            Some(size) if size > limits.file_bytes.get() as u64 => {
                return Ok(Err(format!("{path} is larger than `limits.file_bytes`")));
            }
            Some(_) => {}
        }
        // A copy on disk can be sent again, and shows damage in a dry run too.
        let mut copy = tempfile::tempfile().context("cannot create a temporary file")?;
        if let Err(error) = self.archive.read(path).and_then(|mut content| io::copy(&mut content, &mut copy))
        {
            anyhow::ensure!(
                error.kind() != io::ErrorKind::StorageFull,
                "cannot write a temporary file: {error}"
            );
            return Ok(Err(format!("cannot read {path}: {error}")));
        }
        let name = fit_text("name", Some(file.name.clone()), limits.name_bytes, self.place, self.report)
            .unwrap_or_default();
        if self.server.is_dry_run {
            return Ok(Ok(String::new()));
        }
        let is_type = |given: &&str| {
            let has_parts =
                given.split_once('/').is_some_and(|(kind, subtype)| !kind.is_empty() && !subtype.is_empty());
            has_parts && given.len() < 256 && given.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        let content_type = file.content_type.as_deref().filter(is_type).unwrap_or("application/octet-stream");
        Ok(self
            .server
            .upload(conversation, &name, content_type, &copy)
            .await?
            .map_err(|refusal| refusal.to_string()))
    }
}
