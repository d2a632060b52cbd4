//! Stores file contents in the data folder or an S3 bucket. Every call has a timeout, and holds at most a part or two
//! of a file in memory.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    GetOptions, GetResultPayload, ObjectStore, ObjectStoreExt, PutPayload, buffered::BufWriter,
    local::LocalFileSystem, path::Path,
};
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, OnceCell, Semaphore},
    time::{Instant, timeout},
};

use super::bucket::{check_permissions, open_bucket};
use crate::{
    config::Settings,
    model::{AnyError, Error, FileId, Result},
    platform::{DataDir, Database, StateKey, Txn, check_free_space},
    telemetry::metric,
};

/// The smallest part that S3 accepts in a multipart upload.
pub const S3_PART_BYTES: usize = 5 << 20;
const FOLDER_PART_BYTES: usize = 512 << 10;
/// The size of each read when a download is served from the data folder.
const CHUNK_BYTES: u64 = 64 << 10;
const DISK_READS_AT_ONCE: usize = 8;
/// A bucket charges for each request, so a check that passed counts for this long.
const CHECK_GOOD_FOR: Duration = Duration::from_secs(30);
const CALL_TIME_LIMIT: Duration = Duration::from_secs(5);
pub const PART_TIME_LIMIT: Duration = Duration::from_secs(30);

pub type FileContent = BoxStream<'static, Result<Bytes>>;

pub struct FileStore {
    database: Database,
    place: StoreLocation,
    /// Opened on first use, so a server that takes no files needs no disk.
    objects: OnceCell<Arc<dyn ObjectStore>>,
    bucket_checked_at: Mutex<Option<Instant>>,
}

enum StoreLocation {
    Bucket(Arc<dyn ObjectStore>),
    DataFolder(PathBuf),
}

pub struct PartWriter {
    parts: BufWriter,
    /// The `files/` folder, or `None` if the store is a bucket.
    top_folder: Option<PathBuf>,
}

impl FileStore {
    pub fn new(database: Database, settings: &Settings) -> anyhow::Result<Self> {
        let place = match &settings.s3.bucket {
            Some(bucket) => {
                StoreLocation::Bucket(open_bucket(bucket, &settings.s3).context("bad setting in [s3]")?)
            }
            None => StoreLocation::DataFolder(settings.data_dir.clone()),
        };
        Ok(Self { database, place, objects: OnceCell::new(), bucket_checked_at: Mutex::default() })
    }

    pub async fn writer(&self, id: &FileId) -> Result<PartWriter> {
        let (part_bytes, top_folder) = match &self.place {
            StoreLocation::Bucket(_) => (S3_PART_BYTES, None),
            StoreLocation::DataFolder(folder) => (FOLDER_PART_BYTES, Some(folder.join("files"))),
        };
        let parts = BufWriter::with_capacity(self.objects().await?.clone(), object_path(id), part_bytes);
        Ok(PartWriter { parts: parts.with_max_concurrency(1), top_folder })
    }

    /// Stores a whole file. One that was there under this id is replaced atomically.
    pub async fn put(&self, id: &FileId, bytes: Bytes) -> Result<()> {
        let mut writer = self.writer(id).await?;
        for part in bytes.chunks(FOLDER_PART_BYTES) {
            if let Err(error) = writer.write(part).await {
                writer.abort().await;
                return Err(error);
            }
        }
        writer.finish().await
    }

    /// Copies a file inside the store. Returns false if the original is not there.
    pub async fn copy(&self, original: &FileId, copy: &FileId) -> Result<bool> {
        let (from, to) = (object_path(original), object_path(copy));
        let copied = within(PART_TIME_LIMIT, unless_missing(self.objects().await?.copy(&from, &to))).await?;
        if let StoreLocation::DataFolder(folder) = &self.place {
            // The reason is the same as in `PartWriter::finish`.
            within(CALL_TIME_LIMIT, flush(folder.join("files"))).await?;
        }
        Ok(copied.is_some())
    }

    /// Checks that the store can take an upload, and holds the earlier ones.
    pub async fn check(&self) -> Result<()> {
        let check = async {
            match &self.place {
                StoreLocation::DataFolder(folder) => {
                    check_free_space(&folder.join("files")).await.map_err(unavailable)?
                }
                StoreLocation::Bucket(bucket) => {
                    let mut checked_at = self.bucket_checked_at.lock().await;
                    if checked_at.is_none_or(|at| at.elapsed() > CHECK_GOOD_FOR) {
                        check_permissions(&**bucket)
                            .await
                            .map_err(|error| unavailable(format!("{error:#}")))?;
                        *checked_at = Some(Instant::now());
                    }
                }
            }
            // Opening the store before its first upload would tie the database to it. If the database does not answer,
            // that is not the store's fault.
            let mark = || timeout(CALL_TIME_LIMIT / 5, StateKey::FileStore.get::<String>(&self.database));
            if !self.objects.initialized() && matches!(mark().await, Ok(Ok(Some(_)))) {
                self.objects().await?;
            }
            Ok(())
        };
        timeout(CALL_TIME_LIMIT, check)
            .await
            .map_err(|_| unavailable(format!("no answer in {CALL_TIME_LIMIT:?}")))?
    }

    /// Streams a range of the file, or the whole file if `range` is `None`.
    pub async fn read(&self, id: &FileId, range: Option<Range<u64>>) -> Result<FileContent> {
        let path = object_path(id);
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let found = unless_missing(self.objects().await?.get_opts(&path, options));
        let lost = || Error::fault("a file's bytes are not in the store");
        let found = within(CALL_TIME_LIMIT, found).await?.ok_or_else(lost)?;
        Ok(match found.payload {
            GetResultPayload::File(file, _) => read_in_chunks(file, found.range),
            GetResultPayload::Stream(chunks) => chunks.map_err(unavailable).boxed(),
        })
    }

    /// Safe to repeat.
    pub async fn delete(&self, id: &FileId) -> Result<()> {
        let path = object_path(id);
        within(CALL_TIME_LIMIT, unless_missing(self.objects().await?.delete(&path))).await?;
        let StoreLocation::DataFolder(folder) = &self.place else { return Ok(()) };
        // A crash during an upload leaves a temporary file with this name, which `object_store` cannot delete.
        let mut draft = folder.join(format!("{path}#1"));
        if let Err(error) = tokio::fs::remove_file(&draft).await
            && error.kind() != ErrorKind::NotFound
        {
            return Err(unavailable(error));
        }
        // `object_store` does not fsync after a deletion, so a power cut could bring back a file that has no row.
        draft.pop();
        within(CALL_TIME_LIMIT, flush(draft)).await
    }

    async fn objects(&self) -> Result<&Arc<dyn ObjectStore>> {
        let open = async || {
            let objects = match &self.place {
                StoreLocation::Bucket(bucket) => bucket.clone(),
                StoreLocation::DataFolder(folder) => {
                    let opened = DataDir::open(&folder.join("files")).and_then(|_| open_folder(folder));
                    opened.map_err(|error| unavailable(format!("{error:#}")))?
                }
            };
            self.check_is_ours(&*objects).await.map(|()| objects)
        };
        let opened = timeout(2 * CALL_TIME_LIMIT, self.objects.get_or_try_init(open)).await;
        opened.map_err(|_| unavailable("it did not open in time"))?
    }

    /// Checks that this store is the one that holds this database's files. The first store to be used gets an empty
    /// marker object, whose name is saved in the database. In any other store, such as another replica's own folder, a
    /// deletion would find nothing and wrongly count as done.
    async fn check_is_ours(&self, objects: &dyn ObjectStore) -> Result<()> {
        let named = || StateKey::FileStore.get::<String>(&self.database);
        if named().await?.is_none() {
            let mark = &format!("files/store.{}", FileId::generate());
            within(CALL_TIME_LIMIT, objects.put(&Path::from(&**mark), PutPayload::new())).await?;
            let name = |txn: Txn| async move {
                if StateKey::FileStore.lock::<String>(&txn).await?.is_none() {
                    StateKey::FileStore.insert(&txn, mark);
                }
                Ok(())
            };
            self.database.transaction(name).await?;
        }
        let mark = Path::from(named().await?.unwrap_or_default());
        let found = within(CALL_TIME_LIMIT, unless_missing(objects.head(&mark))).await?;
        found.map(drop).ok_or_else(|| {
            unavailable(format!(
                "it lacks {mark}, so it is not where this database's files are; see docs/files.md"
            ))
        })
    }
}

impl PartWriter {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        within(PART_TIME_LIMIT, self.parts.write_all(bytes)).await
    }

    /// Completes the upload. The file is neither durable nor readable until this returns.
    pub async fn finish(mut self) -> Result<()> {
        let finish = async {
            self.parts.shutdown().await?;
            // `object_store` fsyncs the directory entry of the file's folder only if this upload created the folder.
            // Another upload may have just created it and not synced it yet.
            let Some(folder) = self.top_folder else { return Ok(()) };
            flush(folder).await
        };
        within(PART_TIME_LIMIT, finish).await
    }

    pub async fn abort(mut self) {
        let _ = within(CALL_TIME_LIMIT, self.parts.abort()).await;
    }
}

/// Streams a range of a local file. `object_store`'s own stream would read 8 KiB at a time, and use a thread for each
/// download in progress.
fn read_in_chunks(file: File, range: Range<u64>) -> FileContent {
    static READERS: Semaphore = Semaphore::const_new(DISK_READS_AT_ONCE);
    let next = async |(mut file, range): (File, Range<u64>)| {
        if range.is_empty() {
            return Ok(None);
        }
        let turn = READERS.acquire().await;
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut chunk = vec![0; CHUNK_BYTES.min(range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut chunk))?;
            let rest = range.start + chunk.len() as u64..range.end;
            io::Result::Ok(Some((Bytes::from(chunk), (file, rest))))
        });
        within(PART_TIME_LIMIT, read).await?.map_err(unavailable)
    };
    stream::try_unfold((file, range), next).boxed()
}

/// Fsyncs a folder. A missing folder is not an error, since an upload that failed early may not have created it.
async fn flush(folder: PathBuf) -> io::Result<()> {
    match tokio::task::spawn_blocking(move || DataDir::flush_if_able(&folder)).await? {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

pub fn open_folder(folder: &std::path::Path) -> anyhow::Result<Arc<dyn ObjectStore>> {
    // By default `object_store` does not fsync a finished file.
    Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)))
}

/// Returns `files/XX/ID`, where the id's first two characters spread the files over folders. The id is safe to use in a
/// path, because only ids that the server generated reach this function.
pub fn object_path(id: &FileId) -> Path {
    let id = id.to_string();
    Path::from_iter(["files", &id[..id.floor_char_boundary(2)], &id])
}

pub async fn unless_missing<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<Option<T>> {
    match call.await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

async fn within<T, E: Into<AnyError>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    timeout(limit, call)
        .await
        .map_err(|_| unavailable(format!("no answer in {limit:?}")))?
        .map_err(unavailable)
}

fn unavailable(cause: impl Into<AnyError>) -> Error {
    metric::DEPENDENCY_FAILURES.add_to(["files"], 1);
    Error::service_unavailable("the file store", cause)
}
