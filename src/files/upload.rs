//! Takes a file in: reserves its share of the quota, streams it to the store, and only then calls it stored.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream::BoxStream};
use tokio::time::{Instant, timeout_at};

use super::{
    ARRIVING, DOOMED, Files, STORED,
    store::{PART_TIME_LIMIT, Writer},
};
use crate::{
    identity::lock_users,
    model::{
        Caller, ConversationId, ConversationKey, Error, File, FileFacts, FileId, Result, Timestamp, UserKey,
        check_size,
    },
    platform::{Txn, fault_point, sql},
};

/// The width of `files.content_type`.
const CONTENT_TYPE_BYTES_MAX: usize = 255;
/// A write that we have given up on may still land this much later.
const LATE_WRITE: Duration = PART_TIME_LIMIT.saturating_mul(3);

/// What the request says before its body.
pub struct Upload {
    pub name: String,
    pub content_type: String,
    pub size: Option<u64>,
}

/// Counts an upload for as long as it exists.
struct Turn<'a>(&'a Files, UserKey);

impl Files {
    pub async fn upload(
        &self,
        caller: &Caller,
        id: &ConversationId,
        upload: Upload,
        body: &mut BoxStream<'_, Result<Bytes>>,
    ) -> Result<File> {
        let size_max = self.check(&upload)?;
        let (members, standing) = self.membership.current(caller, id).await?;
        standing.map_or(Ok(()), |standing| members.check_may_post(standing))?;
        let _turn = self.take_turn(caller.key())?;

        let deadline = Instant::now() + self.settings.files.upload_seconds.get();
        let Upload { name, content_type, size } = upload;
        let wanted = &FileFacts { id: FileId::generate(), name, content_type, size: size_max };
        let conversation = members.key;
        let reserve =
            |txn: Txn| async move { self.reserve(&txn, caller, conversation, wanted, size.is_some()).await };
        let room = self.database.transaction(reserve).await?;
        let stored = async {
            let size = self.store_body(&wanted.id, body, room, deadline).await?;
            fault_point!("file.after_store");
            self.mark_stored(&wanted.id, size).await.map(|()| File(FileFacts { size, ..wanted.clone() }))
        };
        let stored = stored.await;
        if let Err(error) = &stored {
            // Should this fail too, the row's own time brings the collector.
            let _ = self.discard(&wanted.id, error).await;
        }
        stored
    }

    /// Returns the most that the file may turn out to be.
    fn check(&self, Upload { name, content_type, size }: &Upload) -> Result<i64> {
        let limits = &self.settings.limits;
        check_size("name", name.len(), limits.name_bytes.get())?;
        let is_type = content_type.split(';').next().and_then(|essence| essence.split_once('/'));
        if is_type.is_none_or(|(kind, subtype)| kind.is_empty() || subtype.is_empty())
            || content_type.len() > CONTENT_TYPE_BYTES_MAX
        {
            return Err(Error::invalid("Content-Type: expected a type like image/png, of up to 255 bytes"));
        }
        let size = size.map_or(limits.file_bytes.get(), |size| size.try_into().unwrap_or(usize::MAX));
        check_size("the file", size, limits.file_bytes.get()).map(|()| size as i64)
    }

    fn take_turn(&self, uploader: UserKey) -> Result<Turn<'_>> {
        let (limits, mut uploads) = (&self.settings.limits, self.uploads.lock());
        if uploader != UserKey::SYSTEM && uploads.get(&uploader) >= Some(&limits.user_uploads.get()) {
            return Err(Error::RateLimited {
                what: "you have too many uploads under way",
                retry_after: Duration::ZERO,
            });
        }
        if uploads.values().sum::<usize>() >= limits.uploads.get() {
            return Err(Error::Unavailable("too many uploads are under way"));
        }
        *uploads.entry(uploader).or_default() += 1;
        Ok(Turn(self, uploader))
    }

    /// Returns the bytes that it may take, which for a file of unknown size can be less than it asks.
    async fn reserve(
        &self,
        txn: &Txn,
        caller: &Caller,
        conversation: ConversationKey,
        file: &FileFacts,
        is_exact: bool,
    ) -> Result<i64> {
        let room = match caller.user() {
            Some(user) => self.quota_left(txn, user.key).await?.min(file.size),
            None => file.size,
        };
        if room < file.size && is_exact {
            return Err(self.over_quota());
        }
        let now = Timestamp::now();
        txn.defer(sql!(
            "INSERT INTO files (file_id, conversation_key, uploader_key, state, name, content_type, size, created_at, collect_at) \
             VALUES (?, ?, ?, {ARRIVING}, ?, ?, ?, ?, ?)",
            file.id.clone(),
            conversation,
            caller.key(),
            file.name.clone(),
            file.content_type.clone(),
            room,
            now,
            now.plus(self.settings.files.upload_seconds.get() + LATE_WRITE),
        ));
        Ok(room)
    }

    async fn quota_left(&self, txn: &Txn, user: UserKey) -> Result<i64> {
        lock_users(txn, [user]).await?;
        let used = sql!(
            "SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS SIGNED) FROM files WHERE uploader_key = ? AND state <> {DOOMED}",
            user
        );
        let (count, bytes): (i64, i64) = txn.tuple(used).await?.unwrap_or_default();
        let limits = &self.settings.limits;
        if count >= limits.user_files.signed() {
            return Err(Error::LimitReached(format!(
                "you can keep at most {} files",
                limits.user_files.get()
            )));
        }
        Ok((i64::try_from(limits.user_file_bytes).unwrap_or(i64::MAX) - bytes).max(0))
    }

    fn over_quota(&self) -> Error {
        Error::LimitReached(format!(
            "your files can take at most {} bytes in all",
            self.settings.limits.user_file_bytes
        ))
    }

    async fn store_body(
        &self,
        id: &FileId,
        body: &mut BoxStream<'_, Result<Bytes>>,
        room: i64,
        deadline: Instant,
    ) -> Result<i64> {
        let mut writer = self.store.writer(id).await?;
        match self.copy(body, &mut writer, room, deadline).await {
            Ok(size) => writer.finish().await.map(|()| size),
            Err(error) => {
                writer.abort().await;
                Err(error)
            }
        }
    }

    async fn copy(
        &self,
        body: &mut BoxStream<'_, Result<Bytes>>,
        writer: &mut Writer,
        room: i64,
        deadline: Instant,
    ) -> Result<i64> {
        let (limits, mut size) = (&self.settings.limits, 0);
        loop {
            let next =
                timeout_at(deadline.min(Instant::now() + limits.body_seconds.get()), body.try_next()).await;
            let next = next.ok().filter(|_| Instant::now() < deadline);
            let Some(bytes) = next.ok_or_else(|| Error::invalid("the body did not arrive in time"))?? else {
                return Ok(size);
            };
            size += bytes.len() as i64;
            if size > limits.file_bytes.signed() {
                return Err(Error::TooLarge(format!(
                    "the file is larger than {} bytes",
                    limits.file_bytes.get()
                )));
            }
            if size > room {
                return Err(self.over_quota());
            }
            writer.write(&bytes).await?;
        }
    }

    async fn mark_stored(&self, id: &FileId, size: i64) -> Result<()> {
        let mark = |txn: Txn| async move {
            let collect_at = Timestamp::now().plus(self.settings.files.unsent_seconds.get());
            let update = sql!(
                "UPDATE files SET state = {STORED}, size = ?, collect_at = ? WHERE file_id = ? AND state = {ARRIVING}",
                size,
                collect_at,
                id.clone()
            );
            txn.execute(update).await
        };
        // Otherwise its conversation was dissolved meanwhile, or its uploader erased.
        if self.database.transaction(mark).await? == 1 { Ok(()) } else { Err(Error::ConversationNotFound) }
    }

    async fn discard(&self, id: &FileId, error: &Error) -> Result<()> {
        let collect_at = Timestamp::now().plus(if error.is_outage() { LATE_WRITE } else { Duration::ZERO });
        let doom = |txn: Txn| async move {
            txn.execute(sql!(
                "UPDATE files SET state = {DOOMED}, collect_at = ? WHERE file_id = ?",
                collect_at,
                id.clone()
            ))
            .await
        };
        self.database.transaction(doom).await.map(drop)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut uploads = self.0.uploads.lock();
        uploads.entry(self.1).and_modify(|count| *count -= 1);
        uploads.retain(|_, count| *count > 0);
    }
}
