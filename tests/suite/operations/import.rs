//! `tidings import` and `tidings export`.

mod crashes;
mod round_trip;
mod slack;
mod stream;
mod tidings;

use std::{fs, io::Write, path::Path};

use tempfile::TempDir;
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::support::*;

type Files = Vec<(String, String)>;

fn file(path: &str, content: impl ToString) -> (String, String) {
    (path.to_owned(), content.to_string())
}

fn folder_of(files: &Files) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn write_zip(path: &Path, files: &Files) {
    let mut zip = ZipWriter::new(fs::File::create(path).unwrap());
    for (name, content) in files {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap();
}

async fn try_import(server: &Server, path: &Path, flags: &[&str]) -> Result<Value, String> {
    let report = finish(server.operator().args(["import", "--json"]).arg(path).args(flags)).await?;
    Ok(serde_json::from_str(&report).unwrap())
}

/// Imports after a dry run, which must change nothing and give the same report.
async fn import(server: &Server, path: &Path, flags: &[&str]) -> Value {
    let rows = "SELECT (SELECT COUNT(*) FROM users) + (SELECT COUNT(*) FROM events) + (SELECT COUNT(*) FROM files) \
                + (SELECT COUNT(*) FROM actions)";
    let before = server.store.number(rows).await;
    let foreseen = try_import(server, path, &[flags, &["--dry-run"]].concat()).await.unwrap();
    assert_eq!(server.store.number(rows).await, before);
    let report = try_import(server, path, flags).await.unwrap();
    assert_eq!(foreseen, report);
    report
}

/// The count of each kind of problem.
fn problems(report: &Value) -> Value {
    report["problems"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(kind, found)| (kind.clone(), found["count"].clone()))
        .collect()
}

async fn history(reader: &Client, id: &str) -> Vec<Value> {
    reader.history(&Conversation { id: id.to_owned() }).await
}
