//! Reads the small text files that settings name.

use std::{fs, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

const FILE_BYTES_MAX: u64 = 1 << 20;

/// Reads a small file as editors save it: UTF-8 with or without a byte order mark, or UTF-16 with one.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "{} is larger than 1 MiB", path.display());
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not UTF-8; save it with that encoding", path.display());
    Ok(text.into_owned())
}
