//! Exports all the data stored about one user, a page at a time. The export is not a snapshot, so it may include
//! changes that the user makes meanwhile.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    actions::{ActionLog, ActionQuery},
    files::Downloads,
    identity::profiles,
    inbox::{Listing, Me, View, own_page},
    journal::{AuthoredWalk, OwnReaction, expired_among, reactions_by, sent_by, stored_messages},
    membership::{Blocks, ContactQuery, Contacts, Invites, MetadataFilter, kept_silences},
    model::{Caller, Conversation, Cursor, Error, Limit, Page, Result, UrlSigner, User},
    moderation::{Bans, Report, ReportQueue},
    notifications::{PreferenceStore, exported_tokens},
    platform::Database,
    push::{DeviceReports, OwnDevice},
};

type Pages = mpsc::Sender<Result<String>>;

#[derive(Serialize)]
struct Line<'a, T> {
    #[serde(rename = "type")]
    kind: &'a str,
    data: T,
}

#[derive(Serialize)]
struct ExportedMembership {
    conversation: Conversation,
    me: Option<Me>,
}

pub struct Exporter {
    pub database: Database,
    pub signer: UrlSigner,
    pub devices: Arc<DeviceReports>,
    pub blocks: Arc<Blocks>,
    pub contacts: Arc<Contacts>,
    pub invites: Arc<Invites>,
    pub bans: Arc<Bans>,
    pub reports: Arc<ReportQueue>,
    pub downloads: Arc<Downloads>,
    pub actions: Arc<ActionLog>,
    pub preferences: Arc<PreferenceStore>,
}

impl Exporter {
    pub async fn export(&self, user: &User, pages: &Pages) -> Result<()> {
        let profile = profiles(&self.database, &Caller::System, vec![user.id.clone()]).await?.pop();
        write(pages, "user", &profile).await?;
        let username = profile.and_then(|profile| profile.username);
        write(pages, "account", username.map(|username| json!({"username": username}))).await?;
        write(pages, "notification_preferences", [self.preferences.get(user.key).await?]).await?;
        write(pages, "push_token", exported_tokens(&self.database, user.key).await?).await?;
        self.export_lists(user, pages).await?;
        self.export_community_lists(user, pages).await?;

        let mut walk = AuthoredWalk::default();
        while let Some(positions) = sent_by(&self.database, user.key, &mut walk).await? {
            let messages = stored_messages(&self.database, &self.signer, &positions).await?;
            write(pages, "message", messages.into_iter().filter(|message| !message.has_expired())).await?;
        }
        let mut reactions = reactions_by(&self.database, user.key, None).await?;
        while let Some(last) = reactions.last() {
            let describe = |OwnReaction { position, conversation_id, emoji, created_at }: &OwnReaction| json!({"conversation_id": conversation_id, "message_seq": position.1, "emoji": emoji, "created_at": created_at});
            let messages = BTreeSet::from_iter(reactions.iter().map(|reaction| reaction.position));
            let expired = expired_among(&self.database, Vec::from_iter(messages)).await?;
            let kept = reactions.iter().filter(|reaction| !expired.contains(&reaction.position));
            write(pages, "reaction", Vec::from_iter(kept.map(describe))).await?;
            reactions = reactions_by(&self.database, user.key, Some(last)).await?;
        }
        let mut files = self.downloads.uploaded_by(user.key, None).await?;
        while let Some(last) = files.last() {
            write(pages, "file", &files).await?;
            files = self.downloads.uploaded_by(user.key, Some(last.facts.id.clone())).await?;
        }
        Ok(())
    }

    async fn export_lists(&self, user: &User, pages: &Pages) -> Result<()> {
        let devices = |cursor: Option<_>| async move {
            Ok(self.devices.list(user.key, cursor.as_ref(), Limit::MAX).await?.map(OwnDevice::from))
        };
        write_list(pages, "device", devices).await?;
        let blocks =
            |cursor: Option<_>| async move { self.blocks.list(user, cursor.as_ref(), Limit::MAX).await };
        write_list(pages, "block", blocks).await?;
        let silences =
            |cursor: Option<_>| async move { kept_silences(&self.database, user.key, cursor.as_ref()).await };
        write_list(pages, "silence", silences).await?;
        let memberships = |cursor| async move {
            let views =
                own_page(&self.database, user, &Listing::everything(cursor), &MetadataFilter::default())
                    .await?;
            Ok(views.map(|View { conversation, me, .. }| ExportedMembership { conversation, me }))
        };
        write_list(pages, "membership", memberships).await?;
        let actions = |cursor| {
            self.actions.list(ActionQuery {
                key: None,
                user: Some(user.id.clone()),
                cursor,
                limit: Limit::MAX,
            })
        };
        write_list(pages, "action", actions).await
    }

    async fn export_community_lists(&self, user: &User, pages: &Pages) -> Result<()> {
        let contacts =
            |cursor| self.contacts.list(user, ContactQuery { state: None, cursor, limit: Limit::MAX });
        write_list(pages, "contact", contacts).await?;
        let invites = |cursor: Option<_>| async move { self.invites.created_by(user, cursor.as_ref()).await };
        write_list(pages, "invite", invites).await?;
        let bans = |cursor: Option<_>| async move { self.bans.of_user(user, cursor.as_ref()).await };
        write_list(pages, "ban", bans).await?;
        // The reported message is another user's, and may have been recalled since.
        let own_part = |Report { id, conversation_id, message, reason, state, created_at, .. }| json!({"id": id, "conversation_id": conversation_id, "message_seq": message.seq, "reason": reason, "state": state, "created_at": created_at});
        let reports = |cursor: Option<_>| async move {
            Ok(self.reports.made_by(user.key, cursor.as_ref()).await?.map(own_part))
        };
        write_list(pages, "report", reports).await
    }
}

async fn write_list<T: Serialize, F>(
    pages: &Pages,
    kind: &str,
    read: impl Fn(Option<Cursor>) -> F,
) -> Result<()>
where
    F: Future<Output = Result<Page<T>>>,
{
    let mut cursor = None;
    loop {
        let Page { items, next } = read(cursor).await?;
        write(pages, kind, items).await?;
        if next.is_none() {
            return Ok(());
        }
        cursor = next;
    }
}

async fn write<T: Serialize>(pages: &Pages, kind: &str, items: impl IntoIterator<Item = T>) -> Result<()> {
    // Metadata keeps the line breaks that it was sent with, which would break the one-record-per-line format. Replacing
    // them is safe, because a JSON string never contains a raw line break.
    let line =
        |data| serde_json::to_string(&Line { kind, data }).map(|json| json.replace(['\n', '\r'], " ") + "\n");
    let page = items.into_iter().map(line).collect::<Result<String, _>>().map_err(Error::fault)?;
    pages.send(Ok(page)).await.map_err(|_| Error::Unavailable("the client has gone"))
}
