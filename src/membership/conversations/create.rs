//! Creates a conversation, or finds the one that the same request made before.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    fields::{UserText, check_community_fields, check_ttl, editable_columns},
    metadata_index::{index_metadata, terms_of},
};
use crate::{
    before_write::{BeforeWrite, CheckedConversation},
    config::Settings,
    identity::Identity,
    journal::{Appender, EventContent, Heads, NewEvent, set_send_rules},
    membership::{
        access::direct_between,
        blocks::check_not_blocked,
        budgets::RowBudgets,
        directory_index::{directory_terms, index_for_directory},
        editor::ChangeData,
        members::{Joining, join},
        queue::ChangeQueue,
        rules::{check_group_size, check_setting},
    },
    model::{
        Caller, ClientId, Conversation, ConversationId, Error, EventType, History, JoinRule, Kind, Metadata,
        Posting, RawMetadata, Reason, Result, Seq, Tenant, TenantId, Timestamp, User, UserId, UserKey,
    },
    outbox::Staged,
    platform::{Conn, Database, Txn},
    schema::conversation,
};

const OTHER_TENANTS: Error =
    Error::Conflict("that `id` or `client_id` belongs to a conversation of another tenant");

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConversation {
    kind: Kind,
    /// A calling user, or the `owner`, is a member without being listed.
    #[serde(default)]
    members: Vec<UserId>,
    client_id: Option<ClientId>,
    name: Option<String>,
    description: Option<String>,
    avatar_url: Option<String>,
    metadata: Option<RawMetadata>,
    join: Option<JoinRule>,
    history: Option<History>,
    posting: Option<Posting>,
    /// Makes messages expire this long after they are sent.
    message_ttl_seconds: Option<i64>,
    /// How long a member who is no admin must wait between messages, up to six hours.
    slow_mode_seconds: Option<i64>,
    /// For the system only: `[A-Za-z0-9_.-]{1,64}`.
    id: Option<ConversationId>,
    /// For the system only.
    owner: Option<UserId>,
    /// For the system only: the tenant that the members have, and that those who are new get.
    #[schema(value_type = Option<String>)]
    tenant: Option<TenantId>,
    /// For the system only: when an imported conversation began. With it, `id` may be one that Tidings generated.
    created_at: Option<Timestamp>,
}

impl NewConversation {
    pub(in crate::membership) fn group(id: ConversationId, name: &str, owner: UserId) -> Self {
        Self {
            kind: Kind::Group,
            members: Vec::new(),
            client_id: None,
            name: Some(name.to_owned()),
            description: None,
            avatar_url: None,
            metadata: None,
            join: None,
            slow_mode_seconds: None,
            history: None,
            posting: None,
            message_ttl_seconds: None,
            id: Some(id),
            owner: Some(owner),
            tenant: None,
            created_at: None,
        }
    }
}

/// A request that has passed every check that needs no lock.
struct ValidatedRequest<'a> {
    caller: &'a Caller,
    conversation: Conversation,
    client_id: Option<ClientId>,
    initial_members: Vec<User>,
    owner: Option<UserId>,
    pair: Option<(UserKey, UserKey)>,
    is_imported: bool,
}

pub struct ConversationCreator {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub appender: Arc<Appender>,
    pub budgets: Arc<RowBudgets>,
    pub queue: Arc<ChangeQueue>,
    pub hook: Option<Arc<BeforeWrite>>,
}

impl ConversationCreator {
    /// Returns the conversation's id, and whether this call created it.
    pub async fn create(&self, caller: &Caller, new: NewConversation) -> Result<(ConversationId, bool)> {
        let (mut validated, text) = self.check_founding(caller, new).await?;
        if let Some((hook, user)) = self.hook.as_ref().zip(caller.user()).filter(|_| !text.is_kept()) {
            if let Some(id) = earlier(&self.database, &validated).await? {
                return Ok((id, false));
            }
            let Conversation { id, kind, metadata, tenant, .. } = validated.conversation.clone();
            let checked = CheckedConversation { id, kind, metadata, tenant };
            let text = text.screen(hook, user, &checked, &self.settings.limits).await?;
            validated.conversation = text.apply(validated.conversation);
        }
        let validated = &validated;
        let _permit = self.queue.admit(caller).await?;
        let charged = &AtomicBool::new(false);
        let create = |txn: Txn| async move {
            if let Some(id) = earlier(&txn, validated).await? {
                return Ok((id, None));
            }
            if let Some(user) = caller.payer().filter(|_| !charged.swap(true, Ordering::Relaxed)) {
                let ValidatedRequest { conversation, initial_members, .. } = validated;
                let rows = initial_members.len()
                    + conversation.metadata.fields().len()
                    + directory_terms(conversation).len();
                self.budgets.spend(user, None, rows)?;
            }
            Ok((validated.conversation.id.clone(), Some(self.found(&txn, validated).await?)))
        };
        let (id, jobs) = self.database.transaction(create).await?;
        let created = jobs.map(|jobs| self.appender.outbox.hand_over(jobs)).is_some();
        Ok((id, created))
    }

    async fn check_founding<'a>(
        &self,
        caller: &'a Caller,
        new: NewConversation,
    ) -> Result<(ValidatedRequest<'a>, UserText)> {
        check_setting(
            caller,
            self.settings.users_may.create,
            "this app does not let users create conversations",
        )?;
        if caller.user().is_some() && (new.id.is_some() || new.owner.is_some() || new.tenant.is_some()) {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `id`, `owner` or `tenant`"));
        }
        if new.created_at.is_some() && caller.user().is_some() {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `created_at`"));
        }
        let chosen = new.id.as_ref().filter(|id| !(id.is_generated() && new.created_at.is_some()));
        chosen.map(ConversationId::check_choosable).transpose()?;
        let texts = [new.name, new.description, new.avatar_url].map(Into::into);
        let text = UserText::new(texts, new.metadata.into(), &self.settings.limits)?;
        if new.message_ttl_seconds.is_some() {
            check_ttl(caller, new.message_ttl_seconds, &self.settings, &self.appender.features)?;
        }

        let owner = caller.user().map(|user| user.id.clone()).or(new.owner);
        let ids: BTreeSet<_> = new.members.into_iter().chain(owner.clone()).collect();
        if new.kind == Kind::Direct && ids.len() != 2 {
            let count = ids.len();
            return Err(Error::invalid(format!(
                "members: a direct conversation has two users in all, not {count}"
            )));
        }
        check_group_size(&self.settings.limits, ids.len())?;
        let mut tenant = new.tenant.map(|id| Tenant(Some(id)));
        if let Some(id) = new.id.clone() {
            // Decided before any member is created, so that a refusal changes nothing.
            let existing = conversation::Entity::find().filter(conversation::Column::ConversationId.eq(id));
            let existing = existing.select_only().column(conversation::Column::Tenant).into_tuple::<Tenant>();
            match existing.one(&self.database).await? {
                Some(its) if tenant.as_ref().is_some_and(|given| *given != its) => return Err(OTHER_TENANTS),
                its => tenant = tenant.or(its),
            }
        }
        let mut conversation = text.clone().apply(Conversation {
            id: new.id.unwrap_or_else(ConversationId::generate),
            kind: new.kind,
            name: None,
            description: None,
            avatar_url: None,
            metadata: Metadata::default(),
            join: new.join.unwrap_or_default(),
            history: new.history.unwrap_or_default(),
            posting: new.posting.unwrap_or_default(),
            message_ttl_seconds: new.message_ttl_seconds,
            slow_mode_seconds: new.slow_mode_seconds.unwrap_or(0),
            tenant: Tenant::default(),
            member_count: ids.len() as i64,
            created_at: new.created_at.into_iter().fold(Timestamp::now(), Timestamp::min),
        });
        // A pair has one direct conversation, in which neither user could undo this.
        let is_restricted = conversation.posting != Posting::Members || conversation.slow_mode_seconds != 0;
        if is_restricted && new.kind == Kind::Direct && caller.user().is_some() {
            return Err(Error::Forbidden(
                Reason::Role,
                "only the system may give a direct conversation `posting` or `slow_mode_seconds`",
            ));
        }
        check_community_fields(caller, &conversation, false, &self.settings, &self.appender.features)?;
        let mut initial_members;
        (initial_members, conversation.tenant) = self.identity.resolve_ids(caller, &ids, tenant).await?;
        initial_members.sort();
        let (owner, pair) = match new.kind {
            Kind::Direct => (None, Some((initial_members[0].key, initial_members[1].key))),
            Kind::Group | Kind::Channel => (owner, None),
        };
        let validated = ValidatedRequest {
            caller,
            conversation,
            client_id: new.client_id,
            initial_members,
            owner,
            pair,
            is_imported: new.created_at.is_some(),
        };
        Ok((validated, text))
    }

    /// Inserts the conversation, its members and its first event. If two requests race, a unique key fails the second,
    /// whose transaction is retried and then finds the first one's conversation.
    async fn found(&self, txn: &Txn, validated: &ValidatedRequest<'_>) -> Result<Staged> {
        let ValidatedRequest { caller, conversation, initial_members, .. } = validated;
        let in_channel = conversation.kind == Kind::Channel;
        let row = conversation::ActiveModel {
            conversation_id: Set(conversation.id.clone()),
            kind: Set(conversation.kind),
            member_count: Set(conversation.member_count),
            pair_low: Set(validated.pair.map(|(low, _)| low)),
            pair_high: Set(validated.pair.map(|(_, high)| high)),
            creator_key: Set(caller.key()),
            client_id: Set(validated.client_id.clone()),
            created_at: Set(conversation.created_at),
            tenant: Set(conversation.tenant.clone()),
            channel_since: Set(in_channel.then_some(Seq(1))),
            ..editable_columns(conversation)
        };
        let has_user_text = conversation.name.is_some() || !conversation.metadata.is_empty();
        if let Some(pair) = validated.pair.filter(|_| has_user_text && caller.user().is_some()) {
            check_not_blocked(txn, pair).await?;
        }
        let key = conversation::Entity::insert(row).exec(txn).await?.last_insert_id;
        if !conversation.metadata.is_empty() {
            index_metadata(txn, key, terms_of(&conversation.metadata));
        }
        if conversation.join == JoinRule::Open {
            index_for_directory(txn, key, conversation);
        }
        let joining = Joining {
            conversation: key,
            in_channel,
            seq: Seq(1),
            first_seq: Seq(1),
            owner: validated.owner.as_ref(),
            tenant: &conversation.tenant,
            adder: caller,
            heeds_blocks: validated.pair.is_none(),
        };
        join(txn, &self.settings, joining, initial_members).await?;

        let entry = NewEvent {
            conversation: key,
            conversation_id: &conversation.id,
            actor: caller.user(),
            recipients: &initial_members.iter().map(|user| user.key).collect::<Vec<_>>(),
            in_channel,
            content: EventContent::Change(
                ChangeData::Conversation { conversation }.change(EventType::ConversationCreated),
            ),
        };
        let appended = self
            .appender
            .append(
                txn,
                Heads::begin(key, validated.is_imported.then_some(conversation.created_at)),
                &[entry],
            )
            .await?;
        if conversation.message_ttl_seconds.is_some() || conversation.slow_mode_seconds > 0 {
            set_send_rules(txn, key, conversation);
        }
        Ok(appended.jobs)
    }
}

/// Finds an existing conversation with the same id, the same caller and `client_id`, or the same pair of users.
async fn earlier(conn: &Conn, validated: &ValidatedRequest<'_>) -> Result<Option<ConversationId>> {
    let by_id = conversation::Entity::find()
        .filter(conversation::Column::ConversationId.eq(validated.conversation.id.clone()));
    let by_client_id = validated.client_id.clone().map(|client_id| {
        conversation::Entity::find()
            .filter(conversation::Column::CreatorKey.eq(validated.caller.key()))
            .filter(conversation::Column::ClientId.eq(client_id))
    });
    let by_pair = validated.pair.map(|(one, other)| direct_between(one, other));
    for query in [Some(by_id), by_client_id, by_pair].into_iter().flatten() {
        let columns = [
            conversation::Column::ConversationId,
            conversation::Column::DissolvedAt,
            conversation::Column::Tenant,
        ];
        let given = &validated.conversation.tenant;
        match query.select_only().columns(columns).into_tuple::<(_, _, Tenant)>().one(conn).await? {
            Some((_, _, its)) if !given.is_none() && *given != its => return Err(OTHER_TENANTS),
            Some((id, None::<Timestamp>, _)) => return Ok(Some(id)),
            Some(_) => {
                return Err(Error::Conflict("that `id` or `client_id` belongs to a dissolved conversation"));
            }
            None => {}
        }
    }
    Ok(None)
}
