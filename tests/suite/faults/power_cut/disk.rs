//! A simulated disk that keeps only what was flushed. A file's content is durable once the file is flushed, and its
//! creation or removal once its folder is.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

pub struct Disk {
    /// The server's own view, with all that is still in the kernel's caches.
    pub store: Arc<Store>,
    folder: TempDir,
}

/// How far the record of flushes had got.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Moment(usize);

impl Disk {
    pub async fn new() -> Self {
        // The system's temporary folder may be mounted so that nothing in it can run.
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let disk = Self { store: Store::sqlite(), folder };
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/faults/power_cut/recorder.c");
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-pthread", source, "-o"]).arg(disk.recorder());
        finish(&mut compile).await.unwrap();
        disk
    }

    /// Only one server may ever run on it, since the recorder starts with an empty disk.
    pub async fn serve(&self, settings: &[(&str, &str)]) -> Server {
        let recorder = self.recorder();
        let record = self.record();
        let own = [("LD_PRELOAD", recorder.to_str().unwrap()), ("FLUSH_RECORD", record.to_str().unwrap())];
        Server::on(self.store.clone(), &[&own, settings].concat()).await
    }

    pub fn now(&self) -> Moment {
        Moment(self.record().metadata().expect("the recorder saw no flush").len() as usize)
    }

    /// What would be left if the power had failed at that moment.
    pub fn cut_at(&self, moment: Moment) -> Arc<Store> {
        let record = fs::read(self.record()).unwrap();
        let mut rest = &record[..moment.0];
        let mut inodes = HashMap::<_, Vec<u8>>::new();
        while let Some((inode, kept, added)) = next_flush(&mut rest) {
            let bytes = inodes.entry(inode).or_default();
            bytes.truncate(kept);
            bytes.extend_from_slice(added);
        }
        let root = self.store.folder.path().metadata().unwrap();
        let left = Store::sqlite();
        write_folder(&inodes, &format!("{}:{}", root.dev(), root.ino()), left.folder.path());
        left
    }

    fn recorder(&self) -> PathBuf {
        self.folder.path().join("recorder.so")
    }

    fn record(&self) -> PathBuf {
        self.folder.path().join("record")
    }
}

/// In the format of `recorder.c`. An entry that is cut short is a flush that had not returned.
fn next_flush<'a>(rest: &mut &'a [u8]) -> Option<(&'a str, usize, &'a [u8])> {
    let line = rest.split_off(..=rest.iter().position(|&byte| byte == b'\n')?)?;
    let [inode, kept, added] = fields(str::from_utf8(line).unwrap().trim_end());
    Some((inode, kept.parse().unwrap(), rest.split_off(..added.parse().unwrap())?))
}

/// A file or a folder that has a name but was never flushed itself comes back empty.
fn write_folder(inodes: &HashMap<&str, Vec<u8>>, folder: &str, to: &Path) {
    let bytes = |inode| inodes.get(inode).map_or(&[][..], Vec::as_slice);
    for [inode, kind, name] in str::from_utf8(bytes(folder)).unwrap().lines().map(fields) {
        let path = to.join(name);
        if kind == "folder" {
            fs::create_dir(&path).unwrap();
            write_folder(inodes, inode, &path);
        } else {
            fs::write(path, bytes(inode)).unwrap();
        }
    }
}

fn fields(line: &str) -> [&str; 3] {
    Vec::from_iter(line.splitn(3, ' ')).try_into().unwrap()
}
