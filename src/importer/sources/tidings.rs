//! Reads our own format, which `docs/migrating.md` describes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::reader::{Reader, parse};
use crate::{
    importer::{
        archive::{Archive, split_path},
        report::Problem,
    },
    model::{ConversationRecord, EXPORT_FORMAT, MessageRecord},
};

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    data: &'a RawValue,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

pub fn read(archive: &mut Archive, path: &str, reader: &mut Reader<'_>) -> Result<()> {
    let (mut has_header, mut has_end) = (false, false);
    reader.each_record(archive, path, |reader, json| {
        let Line { kind, data } = parse(json)?;
        let data = data.get().as_bytes();
        match &*kind {
            "export" => {
                let Header { format } = parse(data)?;
                ensure!(
                    format <= EXPORT_FORMAT,
                    "this export has format {format}; import it with a newer version"
                );
                has_header = true;
            }
            "end" => has_end = true,
            "user" => reader.add_user(parse(data)?, true, Vec::new()),
            "block" => reader.stage.add_block(&parse(data)?, &reader.place)?,
            "conversation" => {
                let record: ConversationRecord = parse(data)?;
                reader.add_conversation(&record.id, &record)?;
            }
            "member" => reader.stage.add_member(&parse(data)?, &reader.place)?,
            "message" => reader.add_message(read_message(data, split_path(path).0)?, 0, None)?,
            other => reader.note(Problem::Unsupported, format!("a record of type {other}")),
        }
        Ok(())
    })?;
    reader.stage.has_all_members = has_header && has_end;
    if has_header && !has_end {
        reader.note(Problem::Unreadable, "the file ends here, before its `end` record");
    }
    Ok(())
}

/// `folder` is that of the record's file, from which the paths of attachments start.
fn read_message(data: &[u8], folder: &str) -> Result<MessageRecord> {
    // A bad time alone does not lose the message.
    let without_time = |_| {
        let mut fields: BTreeMap<String, &RawValue> = parse(data)?;
        fields.remove("created_at");
        parse(&serde_json::to_vec(&fields)?)
    };
    let mut record: MessageRecord = parse(data).or_else(without_time)?;
    for path in record.files.iter_mut().filter_map(|file| file.path.as_mut()) {
        path.insert_str(0, folder);
    }
    Ok(record)
}
