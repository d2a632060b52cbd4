//! Gives a zip, a folder and a single file one interface: a list of files by path.
//!
//! Nothing is unpacked by name, and a record can name only a file of that list. So an archive cannot make the importer
//! read or write anywhere else.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

use crate::text::nfc;

/// Chat exports unpack to between 5 and 30 times their size, and deflate can reach 1,000.
const UNPACKED_RATIO_MAX: u128 = 200;
/// A zip may always unpack to this much.
const UNPACKED_BYTES_FREE: u128 = 64 << 20;
const FILES_MAX: usize = 5_000_000;

enum Location {
    InZip(usize),
    OnDisk(PathBuf),
}

pub struct Archive {
    zip: Option<ZipArchive<BufReader<File>>>,
    /// Each file's size and location.
    files: BTreeMap<String, (u64, Location)>,
    /// The file that the operator named, if it is not a zip. The other files are then those beside it.
    pub named: Option<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let mut archive = Self { zip: None, files: BTreeMap::new(), named: None };
        if path.is_dir() {
            return archive.add_folder(path, "").with_context(cannot_read).map(|()| archive);
        }
        let is_file = fs::metadata(path).with_context(cannot_read)?.is_file();
        ensure!(is_file, "{} has to be read twice, so it must be a file and not a pipe", path.display());
        let mut start = Vec::new();
        File::open(path).and_then(|file| file.take(2).read_to_end(&mut start)).with_context(cannot_read)?;
        ensure!(start != [0x1f, 0x8b], "{} is compressed with gzip; unpack it first", path.display());
        if start == b"PK" {
            archive.add_zip(path).with_context(cannot_read)?;
        } else {
            let name = normal(&path.file_name().unwrap_or_default().to_string_lossy());
            archive
                .files
                .insert(name.clone(), (fs::metadata(path)?.len(), Location::OnDisk(path.to_owned())));
            archive.named = Some(name);
            let beside = path.with_file_name("files");
            if beside.is_dir() {
                archive.add_folder(&beside, "files/").with_context(cannot_read)?;
            }
        }
        Ok(archive)
    }

    fn add_zip(&mut self, path: &Path) -> Result<()> {
        let file = File::open(path)?;
        let packed = u128::from(file.metadata()?.len());
        let mut zip = ZipArchive::new(BufReader::new(file)).context("the zip is damaged or incomplete")?;
        let mut unpacked = 0;
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index)?;
            ensure!(!entry.encrypted(), "the zip has a password; unpack it, and import the folder");
            unpacked += u128::from(entry.size());
            // Slack and macOS write names in UTF-8 without saying so.
            let name = match str::from_utf8(entry.name_raw()) {
                Ok(name) => name.to_owned(),
                Err(_) => entry.name()?.into_owned(),
            };
            if entry.is_file() && !name.ends_with('\\') {
                self.add(&name, entry.size(), Location::InZip(index))?;
            }
        }
        ensure!(
            unpacked <= UNPACKED_BYTES_FREE + UNPACKED_RATIO_MAX * packed,
            "the zip would unpack to {unpacked} bytes, over {UNPACKED_RATIO_MAX} times its size, which no real export does; \
             if you trust it, unpack it yourself and import the folder"
        );
        self.zip = Some(zip);
        Ok(())
    }

    /// It follows no symbolic link.
    fn add_folder(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, facts) =
                (format!("{prefix}{}", entry.file_name().to_string_lossy()), entry.metadata()?);
            if facts.is_dir() {
                self.add_folder(&entry.path(), &format!("{name}/"))?;
            } else if facts.is_file() {
                self.add(&name, facts.len(), Location::OnDisk(entry.path()))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, size: u64, location: Location) -> Result<()> {
        ensure!(self.files.len() < FILES_MAX, "it has more than {FILES_MAX} files");
        let name = normal(name);
        let is_clutter = |part: &str| part == "__MACOSX" || part == ".DS_Store" || part.starts_with("._");
        if !name.split('/').any(is_clutter) {
            self.files.insert(name, (size, location));
        }
        Ok(())
    }

    /// The paths that start with `prefix`, in order.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = &str> {
        let prefix = normal(prefix);
        let from = self.files.range(prefix.clone()..).map(|(path, _)| path.as_str());
        from.take_while(move |path| path.starts_with(&prefix))
    }

    pub fn size(&self, path: &str) -> Option<u64> {
        self.files.get(&normal(path)).map(|(size, _)| *size)
    }

    /// A file of a zip yields no more than the size that the zip declares for it.
    pub fn read(&mut self, path: &str) -> io::Result<Box<dyn Read + '_>> {
        Ok(match (self.files.get(&normal(path)).ok_or(io::ErrorKind::NotFound)?, &mut self.zip) {
            ((_, Location::OnDisk(path)), _) => Box::new(File::open(path)?),
            ((size, Location::InZip(index)), zip) => {
                let entry = zip.as_mut().expect("only a zip has such files").by_index(*index)?;
                // The checksum is verified by the read that finds the end.
                Box::new(Declared(entry.take(size + 1)))
            }
        })
    }
}

/// Fails instead of ending when its limit is used up.
struct Declared<R>(io::Take<R>);

impl<R: Read> Read for Declared<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        match self.0.limit() {
            0 => Err(io::Error::other("it unpacks to more than the size that the zip declares")),
            _ => Ok(count),
        }
    }
}

/// Windows writes backslashes in a zip, and macOS decomposes accented letters.
pub fn normal(path: &str) -> String {
    nfc(path.replace('\\', "/").trim_start_matches("./")).into_owned()
}

/// Splits a path after its last slash.
pub fn split_path(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}
