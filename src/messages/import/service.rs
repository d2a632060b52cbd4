//! Stores a batch of old messages.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    batch::{CheckedMessage, ImportBatch},
    resolve::resolve,
};
use crate::{
    actions::KeyUse,
    cluster::{COMMUNITIES, IMPORTS},
    config::Settings,
    files::attach_to_message,
    identity::Identity,
    journal::{ImportState, ImportTarget, imported_seqs},
    membership::{Access, Editor, access, mark_read_by_all},
    messages::writer::Intake,
    model::{ActionKind, Caller, ConversationId, Result},
    outbox::Staged,
    platform::fault_point,
    telemetry::metric,
};

/// A replica counts as in use for this long after a write.
const IN_USE_FOR: Duration = Duration::from_secs(1);

#[derive(Serialize, ToSchema)]
pub struct ImportTally {
    imported: usize,
    /// Those whose `client_id` was already there.
    skipped: usize,
}

pub struct HistoryImporter {
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub editor: Arc<Editor>,
    pub intake: Arc<Intake>,
}

impl HistoryImporter {
    /// Whether users are writing, and would wait behind a large batch.
    pub fn is_in_use(&self) -> bool {
        self.intake.idle_for() < IN_USE_FOR
    }

    pub async fn import(
        &self,
        key_use: &KeyUse,
        id: &ConversationId,
        batch: ImportBatch,
    ) -> Result<ImportTally> {
        let Editor { database, appender, .. } = &*self.editor;
        let limits = &self.settings.limits;
        let batch = &batch.check(limits)?;
        let access = access(database, &Caller::System, id).await?;
        appender.features.require(IMPORTS, "an import")?;
        if batch.iter().any(|message| message.forwarded_from.is_some()) {
            appender.features.require(COMMUNITIES, "`forwarded_from`")?;
        }
        self.create_users(access, batch).await?;

        let imported = &AtomicUsize::new(0);
        self.editor
            .edit(&Caller::System, id, &[], |editing| async move {
                let (txn, members, conversation) = (&editing.txn, &editing.members, editing.members.key);
                let first = editing.heads.first_imported_seq(conversation);
                let messages =
                    resolve(txn, limits, (conversation, &editing.conversation.tenant), first, batch).await?;
                imported.store(messages.len(), Ordering::Relaxed);
                let Some(last) = messages.last() else { return Ok(Staged::default()) };
                // A larger channel keeps its marks, and still counts none of these as unread.
                if editing.conversation.member_count <= limits.group_members.signed() {
                    mark_read_by_all(txn, (conversation, last.seq));
                }
                key_use.action(ActionKind::Import).in_conversation(Some(id.clone())).write(txn);
                let target = ImportTarget {
                    conversation,
                    id,
                    recipients: members.users(),
                    in_channel: members.is_channel(),
                };
                let jobs = appender.import(txn, editing.heads, target, &messages).await?;
                for message in messages.iter().filter(|message| !message.files.is_empty()) {
                    attach_to_message(txn, (conversation, message.seq), &message.files);
                }
                fault_point!("import.before_commit");
                Ok(jobs)
            })
            .await?;
        if self.is_in_use() {
            database.checkpoint_early().await;
        }
        let imported = imported.load(Ordering::Relaxed);
        metric::IMPORTED.add(imported);
        Ok(ImportTally { imported, skipped: batch.len() - imported })
    }

    /// Creates the unknown users that new messages name. A skipped message creates none, or repeating an import would
    /// bring back a user who has been erased since.
    async fn create_users(&self, access: Access, batch: &[CheckedMessage]) -> Result<()> {
        let (database, conversation) = (&self.editor.database, access.conversation);
        let named = BTreeSet::from_iter(batch.iter().flat_map(CheckedMessage::users).cloned());
        if self.identity.known_users(&named).await?.is_some()
            || ImportState::read(database, conversation).await?.is_live
        {
            return Ok(());
        }
        let ids = Vec::from_iter(batch.iter().map(|message| &message.client_id));
        let known = imported_seqs(database, conversation, ids).await?;
        let new = batch.iter().filter(|message| !known.contains_key(&message.client_id));
        let named = BTreeSet::from_iter(new.flat_map(CheckedMessage::users).cloned());
        self.identity.resolve_ids(&Caller::System, &named, Some(access.tenant)).await.map(drop)
    }
}
