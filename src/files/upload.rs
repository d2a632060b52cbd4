//! Accepts an upload: reserves quota for it, streams it to the store, and only then marks it as stored.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream::BoxStream};
use parking_lot::Mutex;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};
use tokio::time::{Instant, timeout_at};

use super::{
    pictures::{Pictures, SIGNATURE_BYTES, is_picture},
    quota::{bytes_left, over_quota},
    rows::deletion_at,
    store::{FileStore, PART_TIME_LIMIT, PartWriter},
};
use crate::{
    config::Settings,
    membership::MemberCache,
    model::{
        Caller, ConversationId, ConversationKey, Error, FileFacts, FileId, FileState, Result, SignedFile,
        Timestamp, UrlSigner, UserKey, check_size,
    },
    platform::{Database, Txn, fault_point},
    schema::file,
};

/// The width of `files.content_type`.
const CONTENT_TYPE_BYTES_MAX: usize = 255;
/// How long after timing out a write may still reach the store.
pub(super) const LATE_WRITE: Duration = PART_TIME_LIMIT.saturating_mul(3);

/// The details of an upload that are known before its body is read.
pub struct Upload {
    pub name: String,
    pub content_type: String,
    pub size: Option<u64>,
    /// Whether a picture is to keep its location.
    pub original: bool,
}

/// A guard that counts one upload towards the concurrency limits until it is dropped.
pub(super) struct UploadSlot<'a>(&'a Uploads, UserKey);

pub struct Uploads {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub members: Arc<MemberCache>,
    pub store: Arc<FileStore>,
    pub pictures: Pictures,
    pub signer: UrlSigner,
    /// How many uploads are under way on this replica, by uploader.
    pub under_way: Mutex<HashMap<UserKey, usize>>,
}

impl Uploads {
    pub async fn upload(
        &self,
        caller: &Caller,
        id: &ConversationId,
        upload: Upload,
        body: &mut BoxStream<'_, Result<Bytes>>,
    ) -> Result<SignedFile> {
        let size_max = self.check(&upload)?;
        let (members, standing) = self.members.current(caller, id).await?;
        standing.map_or(Ok(()), |standing| members.check_may_post(standing))?;
        let _turn = self.take_turn(caller.key())?;

        let deadline = Instant::now() + self.settings.files.upload_seconds.get();
        let Upload { name, content_type, size, original } = upload;
        let wanted = &FileFacts {
            id: FileId::generate(),
            name,
            content_type,
            size: size_max,
            width: None,
            height: None,
        };
        let conversation = members.key;
        let reserve =
            |txn: Txn| async move { self.reserve(&txn, caller, conversation, wanted, size.is_some()).await };
        let room = self.database.transaction(reserve).await?;
        let stored = async {
            let (size, start) = self.store_body(&wanted.id, body, room, deadline).await?;
            fault_point!("file.after_store");
            let mut file = FileFacts { size, ..wanted.clone() };
            if is_picture(&start) {
                (file.width, file.height) =
                    self.pictures.prepare(caller.key(), &file, original).await?.unzip();
            }
            self.mark_stored(&file).await.map(|()| self.signer.sign(file))
        };
        let stored = stored.await;
        if let Err(error) = &stored {
            // If this fails too, the collector still deletes the file at the row's `collect_at`.
            let _ = self.discard(&wanted.id, error).await;
        }
        stored
    }

    /// Validates the upload, and returns its declared size, or the size limit if it declared none.
    fn check(&self, Upload { name, content_type, size, .. }: &Upload) -> Result<i64> {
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

    pub(super) fn take_turn(&self, uploader: UserKey) -> Result<UploadSlot<'_>> {
        let limits = &self.settings.limits;
        let mut uploads = self.under_way.lock();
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
        Ok(UploadSlot(self, uploader))
    }

    /// Inserts the file's row, and returns the number of bytes reserved for it. If the size is not known in advance,
    /// that can be less than `file.size`.
    async fn reserve(
        &self,
        txn: &Txn,
        caller: &Caller,
        conversation: ConversationKey,
        file: &FileFacts,
        is_exact: bool,
    ) -> Result<i64> {
        let room = match caller.user() {
            Some(user) => bytes_left(txn, user.key, &self.settings.limits).await?.min(file.size),
            None => file.size,
        };
        if room < file.size && is_exact {
            return Err(over_quota(&self.settings.limits));
        }
        let now = Timestamp::now();
        txn.defer(file::Entity::insert(file::ActiveModel {
            file_id: Set(file.id.clone()),
            conversation_key: Set(conversation),
            uploader_key: Set(caller.key()),
            state: Set(FileState::Uploading),
            message_seq: Set(None),
            name: Set(file.name.clone()),
            content_type: Set(file.content_type.clone()),
            size: Set(room),
            created_at: Set(now),
            collect_at: Set(Some(
                now.plus(self.settings.files.upload_seconds.get() + Pictures::TIME_LIMIT + LATE_WRITE),
            )),
            ..Default::default()
        }));
        Ok(room)
    }

    /// Returns the size of the file, and its first bytes.
    async fn store_body(
        &self,
        id: &FileId,
        body: &mut BoxStream<'_, Result<Bytes>>,
        room: i64,
        deadline: Instant,
    ) -> Result<(i64, Vec<u8>)> {
        let mut writer = self.store.writer(id).await?;
        match self.copy(body, &mut writer, room, deadline).await {
            Ok(copied) => writer.finish().await.map(|()| copied),
            Err(error) => {
                writer.abort().await;
                Err(error)
            }
        }
    }

    async fn copy(
        &self,
        body: &mut BoxStream<'_, Result<Bytes>>,
        writer: &mut PartWriter,
        room: i64,
        deadline: Instant,
    ) -> Result<(i64, Vec<u8>)> {
        let limits = &self.settings.limits;
        let (mut size, mut start) = (0, Vec::new());
        loop {
            let next =
                timeout_at(deadline.min(Instant::now() + limits.body_seconds.get()), body.try_next()).await;
            let next = next.ok().filter(|_| Instant::now() < deadline);
            let Some(bytes) = next.ok_or_else(|| Error::invalid("the body did not arrive in time"))?? else {
                return Ok((size, start));
            };
            size += bytes.len() as i64;
            start.extend(bytes.iter().take(SIGNATURE_BYTES - start.len()));
            if size > limits.file_bytes.signed() {
                return Err(Error::TooLarge(format!(
                    "the file is larger than {} bytes",
                    limits.file_bytes.get()
                )));
            }
            if size > room {
                return Err(over_quota(&self.settings.limits));
            }
            writer.write(&bytes).await?;
        }
    }

    async fn mark_stored(&self, file: &FileFacts) -> Result<()> {
        let mark = |txn: Txn| async move {
            let stored = file::ActiveModel {
                state: Set(FileState::Stored),
                collect_at: Set(Some(Timestamp::now().plus(self.settings.files.unsent_seconds.get()))),
                ..Default::default()
            };
            let whole = file::ActiveModel {
                size: Set(file.size),
                width: Set(file.width),
                height: Set(file.height),
                ..stored.clone()
            };
            for (id, columns) in file.row_ids().zip([whole, stored]) {
                let update = file::Entity::update_many()
                    .set(columns)
                    .filter(file::Column::FileId.eq(id))
                    .filter(file::Column::State.eq(FileState::Uploading));
                // If no row matched, the conversation was dissolved or the uploader was erased during the upload.
                if update.exec(&txn).await?.rows_affected == 0 {
                    return Err(Error::ConversationNotFound);
                }
            }
            Ok(())
        };
        self.database.transaction(mark).await
    }

    async fn discard(&self, id: &FileId, error: &Error) -> Result<()> {
        let collect_at = Timestamp::now().plus(if error.is_outage() { LATE_WRITE } else { Duration::ZERO });
        let mark = |txn: Txn| async move {
            Ok(deletion_at(collect_at)
                .filter(file::Column::FileId.is_in([id.clone(), id.thumbnail()]))
                .exec(&txn)
                .await?)
        };
        self.database.transaction(mark).await.map(drop)
    }
}

impl Drop for UploadSlot<'_> {
    fn drop(&mut self) {
        let mut uploads = self.0.under_way.lock();
        uploads.entry(self.1).and_modify(|count| *count -= 1);
        uploads.retain(|_, count| *count > 0);
    }
}
