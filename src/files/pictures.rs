//! Prepares an uploaded picture: removes its location, and stores a thumbnail beside it.
//!
//! The picture is first stored like any file, and is read back once it has a turn. A slow upload therefore holds no
//! memory and no turn. Nothing serves it meanwhile, since its row still says that it is uploading.

mod exif;
mod location;
#[cfg(test)]
mod tests;
mod thumbnail;
mod webp;

use std::{sync::Arc, thread::available_parallelism, time::Duration};

use futures_util::TryStreamExt;
use image::ImageFormat;
use sea_orm::{EntityTrait, IntoActiveModel, QuerySelect};
use tokio::{task::spawn_blocking, time::timeout};

use self::thumbnail::Thumbnail;
use super::store::FileStore;
use crate::{
    cluster::{FOLDING_AND_THUMBNAILS, FeatureGate},
    model::{Error, FileFacts, FileState, Result, UserKey},
    platform::{Database, FairQueue, Txn, fault_point},
    schema::file,
    telemetry::metric,
};

/// How many of a file's first bytes [`is_picture`] needs.
pub const SIGNATURE_BYTES: usize = 16;
/// A picture is held in memory whole. This is above the default limit on a file.
const BYTES_MAX: i64 = 128 << 20;
const CLEANED_AT_ONCE: usize = 4;
const CLEANING_WAIT: Duration = Duration::from_secs(60);
const DECODED_AT_ONCE_MAX: usize = 4;
/// For a turn at decoding, and as long again for the decoding.
const DECODING_WAIT: Duration = Duration::from_secs(20);

/// Whether a file that starts with these bytes is a picture. Its `Content-Type` is not asked, since clients often get
/// that wrong.
pub fn is_picture(start: &[u8]) -> bool {
    use ImageFormat::{Avif, Gif, Jpeg, Png, Tiff, WebP};
    let has_brand = |brand: &str| {
        start.get(4..8).is_some_and(|kind| kind == b"ftyp") && start[8..].starts_with(brand.as_bytes())
    };
    matches!(image::guess_format(start), Ok(Avif | Gif | Jpeg | Png | Tiff | WebP))
        || ["heic", "heix", "hevc", "heim", "heis", "mif1", "msf1", "avif", "avis"].into_iter().any(has_brand)
}

pub struct Pictures {
    database: Database,
    store: Arc<FileStore>,
    features: Arc<FeatureGate>,
    pixels_max: u64,
    /// The two steps have separate turns, so that pictures which are slow to decode cannot make uploads fail.
    cleaning: FairQueue,
    decoding: FairQueue,
}

impl Pictures {
    /// The longest that [`Pictures::prepare`] takes.
    pub const TIME_LIMIT: Duration = Duration::from_secs(180);

    /// Decodes on at most half of the cores, so that a flood of pictures leaves the rest for chat.
    pub fn new(
        database: Database,
        store: Arc<FileStore>,
        features: Arc<FeatureGate>,
        pixels_max: u64,
    ) -> Self {
        let at_once = (available_parallelism().map_or(1, usize::from) / 2).clamp(1, DECODED_AT_ONCE_MAX);
        let cleaning = FairQueue::new(CLEANED_AT_ONCE / 2, Some(CLEANED_AT_ONCE), CLEANING_WAIT);
        let decoding = FairQueue::new(at_once.div_ceil(2), Some(at_once), DECODING_WAIT);
        Self { database, store, features, pixels_max, cleaning, decoding }
    }

    /// Returns the picture's width and height if it got a thumbnail. It fails sooner than leave a location in place.
    pub async fn prepare(
        &self,
        uploader: UserKey,
        file: &FileFacts,
        original: bool,
    ) -> Result<Option<(i64, i64)>> {
        if file.size > BYTES_MAX {
            let refusal = format!(
                "a picture of over {BYTES_MAX} bytes would keep its location; upload it with `original=true`"
            );
            return if original { Ok(None) } else { Err(Error::TooLarge(refusal)) };
        }
        let prepare = async {
            if !original {
                self.remove_location(uploader, file).await?;
            }
            self.add_thumbnail(uploader, file).await
        };
        timeout(Self::TIME_LIMIT, prepare)
            .await
            .map_err(|_| Error::Unavailable("the picture was not prepared in time"))?
    }

    async fn remove_location(&self, uploader: UserKey, file: &FileFacts) -> Result<()> {
        let turn = self.cleaning.take(uploader.0).await?;
        let mut bytes = self.read(file).await?;
        // The turn goes with the task, since a task cannot be stopped when its request has given up.
        let clean = move || (location::remove(&mut bytes), bytes, turn);
        let (had_location, bytes, _turn) = spawn_blocking(clean).await.map_err(Error::fault)?;
        if had_location {
            self.store.put(&file.id, bytes.into()).await?;
            metric::LOCATIONS_REMOVED.add(1);
        }
        Ok(())
    }

    async fn add_thumbnail(&self, uploader: UserKey, file: &FileFacts) -> Result<Option<(i64, i64)>> {
        // An older replica would attach the picture to a message without its thumbnail.
        if self.features.level() < FOLDING_AND_THUMBNAILS {
            return Ok(None);
        }
        let Some(thumbnail) = self.decode(uploader, file).await? else {
            metric::PICTURES.add_to(["undecoded"], 1);
            return Ok(None);
        };
        self.database.transaction(|txn| insert_row(txn, file, &thumbnail)).await?;
        self.store.put(&file.id.thumbnail(), thumbnail.bytes.into()).await?;
        fault_point!("file.after_thumbnail");
        metric::PICTURES.add_to(["decoded"], 1);
        Ok(Some((thumbnail.source_width.into(), thumbnail.source_height.into())))
    }

    /// `None` if the picture is damaged, too large or too slow, makes its decoder panic, or gets no turn.
    async fn decode(&self, uploader: UserKey, file: &FileFacts) -> Result<Option<Thumbnail>> {
        let Ok(turn) = self.decoding.take(uploader.0).await else { return Ok(None) };
        let (bytes, pixels_max) = (self.read(file).await?, self.pixels_max);
        let decode = move || {
            let _turn = turn;
            Thumbnail::of(&bytes, pixels_max).ok()
        };
        Ok(timeout(DECODING_WAIT, spawn_blocking(decode)).await.ok().and_then(Result::ok).flatten())
    }

    async fn read(&self, file: &FileFacts) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(file.size as usize);
        let mut chunks = self.store.read(&file.id, None).await?;
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// Inserts the thumbnail's row as a copy of the picture's, unless that has been marked for deletion meanwhile.
async fn insert_row(txn: Txn, file: &FileFacts, thumbnail: &Thumbnail) -> Result<()> {
    let picture = file::Entity::find_by_id(file.id.clone()).lock_exclusive().one(&txn).await?;
    let picture =
        picture.filter(|row| row.state == FileState::Uploading).ok_or(Error::ConversationNotFound)?;
    let row = file::Model {
        file_id: file.id.thumbnail(),
        name: format!("thumbnail.{}", thumbnail.format.extensions_str()[0]),
        content_type: thumbnail.format.to_mime_type().to_owned(),
        size: thumbnail.bytes.len() as i64,
        ..picture
    };
    txn.defer(file::Entity::insert(row.into_active_model()));
    Ok(())
}
