//! Reads our own format, which `docs/migrating.md` describes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::reader::{Reader, parse, precise_time, required};
use crate::{
    importer::{
        archive::{Archive, split_path},
        report::Problem,
        stage::Relation,
    },
    model::{BlockRecord, ContactRecord, ConversationRecord, EXPORT_FORMAT, MessageRecord},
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
            "block" => {
                let BlockRecord { user, blocked } = parse(data)?;
                reader.stage.add_relation(Relation::Block, &user, &blocked, &reader.place)?
            }
            "contact" => {
                let ContactRecord { user, contact } = parse(data)?;
                reader.stage.add_relation(Relation::Contact, &user, &contact, &reader.place)?
            }
            "ban" => reader.stage.add_ban(&parse(data)?, &reader.place)?,
            "conversation" => read_conversation(reader, data)?,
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

fn read_conversation(reader: &mut Reader<'_>, data: &[u8]) -> Result<()> {
    match parse::<ConversationRecord>(data) {
        Ok(record) => reader.add_conversation(&record.id, &record),
        Err(flaw) => {
            let id = required(&parse(data)?, "id")?;
            reader.stage.add_unreadable_conversation(&id, &reader.place).and(Err(flaw))
        }
    }
}

/// `folder` is that of the record's file, from which the paths of attachments start.
fn read_message(data: &[u8], folder: &str) -> Result<MessageRecord> {
    // A time that is not RFC 3339 does not lose the message.
    let with_time_apart = |_| -> Result<MessageRecord> {
        let mut fields: BTreeMap<String, &RawValue> = parse(data)?;
        let time =
            fields.remove("created_at").and_then(|time| precise_time(&parse(time.get().as_bytes()).ok()?));
        Ok(MessageRecord { created_at: time.map(|(time, _)| time), ..parse(&serde_json::to_vec(&fields)?)? })
    };
    let mut record = parse(data).or_else(with_time_apart)?;
    record.sender.take_if(|sender| sender.is_empty());
    for path in record.files.iter_mut().filter_map(|file| file.path.as_mut()) {
        path.insert_str(0, folder);
    }
    Ok(record)
}
