//! The test's side of the server's fault points, which `src/platform/fault.rs` describes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::eventually;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Abort,
    Pause,
    Fail,
}

/// An armed fault point, which fires once. Dropping this disarms the point and ends a pause.
#[must_use]
pub struct Armed {
    point: String,
    files: [PathBuf; 2],
}

impl Armed {
    pub(super) fn new(folder: &Path, point: &str, fault: Fault) -> Self {
        let files = [folder.join(point), folder.join(format!("{point}.reached"))];
        // Write and then rename, so that the server never reads a partial file.
        let draft = folder.join("draft");
        fs::write(&draft, format!("{fault:?}").to_lowercase()).unwrap();
        fs::rename(draft, &files[0]).unwrap();
        Self { point: point.to_owned(), files }
    }

    pub async fn reached(&self) {
        eventually(&self.point, async || self.files[1].exists()).await;
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.files.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}
