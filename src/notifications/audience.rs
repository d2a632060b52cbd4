//! Decides which devices are told of which messages, and whose badge has to fall. It reads everything afresh at each try.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use sea_orm::FromQueryResult;

use super::{
    content::Alert,
    outcomes::{Outcome, Outcomes, State, latest_notified, read_outcomes},
    preferences::{Preferences, preferences_of},
    tokens::{Token, tokens_of},
};
use crate::{
    config::Settings,
    identity::user_keys,
    inbox::unread_messages,
    journal::{IS_LIVE, MEMBER_SEES, MessageNames, message_names, noticed_messages},
    model::{
        AddressedEvent, ConversationKey, DeviceKey, EventData, EventRef, LogPosition, Message, NotifyLevel,
        Provider, Result, Seq, Timestamp, UrlSigner, UserKey, UserSeq,
    },
    platform::{Database, Sql},
    push::Acknowledgements,
};

/// A message, and the users who may be told of it: its recipients, or in a channel those whom it mentions.
pub struct Notice {
    pub position: LogPosition,
    pub at: Timestamp,
    /// `None` once it has expired.
    message: Option<Arc<Message>>,
    /// A channel's message has no place in their timelines.
    pub users: Vec<(UserKey, Option<UserSeq>)>,
}

/// One request to make.
pub struct Delivery {
    pub token: Token,
    /// `None` if only the badge changes.
    pub message: Option<(LogPosition, Arc<Alert>)>,
    /// `None` if it could not be counted.
    pub badge: Option<i64>,
}

pub struct Plan {
    pub deliveries: Vec<Delivery>,
    /// The stored outcomes, with those of the devices that this try has suppressed.
    pub outcomes: HashMap<LogPosition, Outcomes>,
    /// The message of each notification that this try has suppressed.
    pub suppressed: Vec<LogPosition>,
}

/// How a member stands to a message now.
#[derive(FromQueryResult)]
struct Standing {
    user_key: UserKey,
    conversation_key: ConversationKey,
    seq: Seq,
    sees: bool,
    has_read: bool,
    muted: bool,
    notify: Option<NotifyLevel>,
    is_mentioned: bool,
    blocks_sender: bool,
    banned_until: Option<Timestamp>,
}

pub struct Audience {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub signer: UrlSigner,
    pub provider: Provider,
}

impl Audience {
    /// Reads the messages of these events. It leaves out one that is damaged, which its other jobs report, and one that
    /// is older than outcomes are kept, since nothing would show whether it has been sent.
    pub async fn notices(&self, events: impl Iterator<Item = EventRef>) -> Result<Vec<Notice>> {
        let oldest = Timestamp::now().minus(self.settings.retention.notification_seconds.get());
        let messages = BTreeSet::from_iter(events.filter_map(EventRef::noticed_message));
        let (found, _) = noticed_messages(&self.database, &self.signer, &Vec::from_iter(messages)).await?;
        let message_of = |data: &EventData| match data {
            EventData::Message { message, .. } => Some(message.clone()),
            _ => None,
        };
        let in_channels =
            found.iter().filter(|one| one.event.in_channel).filter_map(|one| message_of(&one.event.data));
        let mentioned = BTreeSet::from_iter(in_channels.flat_map(|message| message.mentions.clone()));
        let keys = user_keys(&self.database, Vec::from_iter(mentioned)).await?;
        let notice = |AddressedEvent { event, recipients, .. }| {
            let message = message_of(&event.data);
            let mentions = message.iter().flat_map(|message| &message.mentions);
            let users = match event.in_channel {
                true => mentions.filter_map(|id| Some((*keys.get(id)?, None))).collect(),
                false => recipients.into_iter().map(|(user, user_seq)| (user, Some(user_seq))).collect(),
            };
            Some(Notice { position: event.id.log_position()?, at: event.at, message, users })
        };
        Ok(found.into_iter().filter_map(notice).filter(|notice| notice.at > oldest).collect())
    }

    /// `readers` are users whose unread total may have fallen. `retried` are the conversations of messages that may have
    /// been overtaken by later ones.
    pub async fn plan(
        &self,
        notices: &[Notice],
        readers: &BTreeSet<UserKey>,
        retried: BTreeSet<ConversationKey>,
    ) -> Result<Plan> {
        let Self { database, provider, .. } = self;
        let users = notices.iter().flat_map(|notice| &notice.users).map(|(user, _)| user).chain(readers);
        let mut tokens = BTreeMap::<UserKey, Vec<Token>>::new();
        for token in tokens_of(database, Some(*provider), BTreeSet::from_iter(users.copied())).await? {
            tokens.entry(token.user_key).or_default().push(token);
        }
        let mut notices = Vec::from_iter(notices);
        notices.retain(|notice| notice.users.iter().any(|(user, _)| tokens.contains_key(user)));
        // The latest first, since only that one of a burst is sent.
        notices.sort_by_key(|notice| std::cmp::Reverse(notice.position));
        let positions = || notices.iter().map(|notice| notice.position);
        let names = message_names(database, positions()).await?;
        let facts = Facts::read(database, &notices, &names, &tokens).await?;
        let mut latest = latest_notified(database, *provider, retried).await?;
        let outcomes = read_outcomes(database, *provider, positions()).await?;

        let mut plan = Plan { deliveries: Vec::new(), outcomes, suppressed: Vec::new() };
        for notice in notices {
            let Some(names) = names.get(&notice.position) else { continue };
            self.plan_message(&mut plan, &mut latest, (notice, names), &tokens, &facts);
        }
        let told = BTreeSet::from_iter(plan.deliveries.iter().map(|delivery| delivery.token.device_key));
        let with_badges = readers.iter().filter_map(|user| tokens.get(user)).flatten().filter(|token| {
            token.badge > 0 && why_unusable(token).is_none() && !told.contains(&token.device_key)
        });
        plan.deliveries.extend(with_badges.map(|token| Delivery {
            token: token.clone(),
            message: None,
            badge: None,
        }));
        self.add_badges(&mut plan.deliveries).await;
        Ok(plan)
    }

    /// `latest` has each device's latest notification in each conversation, whether sent or planned.
    fn plan_message(
        &self,
        plan: &mut Plan,
        latest: &mut HashMap<(ConversationKey, DeviceKey), Seq>,
        (notice, names): (&Notice, &MessageNames),
        tokens: &BTreeMap<UserKey, Vec<Token>>,
        facts: &Facts,
    ) {
        let (conversation, seq) = notice.position;
        let outcomes = plan.outcomes.entry(notice.position).or_default();
        let mut alerts = HashMap::new();
        for &(user, user_seq) in notice.users.iter().filter(|(user, _)| *user != names.actor_key) {
            let Some(tokens) = tokens.get(&user) else { continue };
            let verdict = facts.judge(notice, user, user_seq);
            for token in tokens {
                if outcomes.get(&token.device_key).is_some_and(|outcome| outcome.state != State::Pending) {
                    continue;
                }
                let is_replaced = latest.get(&(conversation, token.device_key)) > Some(&seq);
                let obstacle = why_unusable(token).or(is_replaced.then_some("replaced"));
                match verdict.and_then(|allowed| obstacle.map_or(Ok(allowed), Err)) {
                    Ok((message, preview)) => {
                        let hidden_text = &self.settings.notifications.hidden_text;
                        let alert =
                            || Arc::new(Alert::of_message(message, preview.then_some(names), hidden_text));
                        let message =
                            Some((notice.position, alerts.entry(preview).or_insert_with(alert).clone()));
                        plan.deliveries.push(Delivery { token: token.clone(), message, badge: None });
                        latest.insert((conversation, token.device_key), seq);
                    }
                    Err(reason) => {
                        outcomes.insert(token.device_key, Outcome::suppressed(reason));
                        plan.suppressed.push(notice.position);
                    }
                }
            }
        }
    }

    /// Drops each delivery of a badge alone unless the badge falls.
    async fn add_badges(&self, deliveries: &mut Vec<Delivery>) {
        let users = BTreeSet::from_iter(deliveries.iter().map(|delivery| delivery.token.user_key));
        // Most of the time in which a request may begin must be left for the requests.
        let Settings { outbox, notifications, .. } = &*self.settings;
        let time_limit = outbox.lease_seconds.get().saturating_sub(notifications.timeout_seconds.get()) / 3;
        let totals = unread_messages(&self.database, &Vec::from_iter(users), time_limit).await;
        for Delivery { token, badge, .. } in deliveries.iter_mut() {
            *badge = totals.get(&token.user_key).copied();
        }
        deliveries
            .retain(|one| one.message.is_some() || one.badge.is_some_and(|badge| badge < one.token.badge));
    }
}

pub fn why_unusable(token: &Token) -> Option<&'static str> {
    token.disabled_reason.as_ref().map(|_| "token_disabled").or(token.is_signed_out.then_some("signed_out"))
}

/// What is known of the users who have a token, besides each message's sender.
struct Facts {
    standings: HashMap<(UserKey, LogPosition), Standing>,
    preferences: HashMap<UserKey, Preferences>,
    acks: Acknowledgements,
    now: Timestamp,
}

impl Facts {
    async fn read(
        database: &Database,
        notices: &[&Notice],
        names: &HashMap<LogPosition, MessageNames>,
        tokens: &BTreeMap<UserKey, Vec<Token>>,
    ) -> Result<Self> {
        let (mut sets, mut users) = (Vec::new(), BTreeSet::new());
        for Notice { position: position @ (key, seq), users: all, .. } in notices {
            let sender = names.get(position).map(|names| names.actor_key);
            for (user, _) in all.iter().filter(|(user, _)| tokens.contains_key(user) && Some(*user) != sender)
            {
                sets.push([user.0, key.0, seq.0]);
                users.insert(*user);
            }
        }
        let join = database.dialect().join_in_order();
        let select = format!(
            "SELECT m.user_key, e.conversation_key, e.seq, {MEMBER_SEES} AS sees, m.read_seq >= COALESCE(e.stream_end, e.seq) AS has_read, \
             m.muted, m.notify, n.seq IS NOT NULL AS is_mentioned, b.user_key IS NOT NULL AS blocks_sender, u.banned_until FROM (..) w \
             {join} events e ON e.conversation_key = w.conversation_key AND e.seq = w.seq \
             {join} members m ON m.conversation_key = w.conversation_key AND m.user_key = w.reader \
             LEFT JOIN mentions n ON n.conversation_key = e.conversation_key AND n.user_key = m.user_key AND n.seq = e.seq \
             LEFT JOIN blocks b ON b.user_key = m.user_key AND b.blocked_key = e.actor_key \
             LEFT JOIN users u ON u.user_key = m.user_key WHERE {IS_LIVE}"
        );
        let standings: Vec<Standing> =
            database.rows(Sql::from_table(select, ["reader", "conversation_key", "seq"], sets)).await?;
        Ok(Self {
            standings: standings
                .into_iter()
                .map(|one| ((one.user_key, (one.conversation_key, one.seq)), one))
                .collect(),
            preferences: preferences_of(database, Vec::from_iter(users.iter().copied())).await?,
            acks: Acknowledgements::read(database, users).await?,
            now: Timestamp::now(),
        })
    }

    /// Returns the message and whether the user wants its text, or why they are not told.
    fn judge<'a>(
        &self,
        notice: &'a Notice,
        user: UserKey,
        user_seq: Option<UserSeq>,
    ) -> Result<(&'a Message, bool), &'static str> {
        let message = notice.message.as_deref().ok_or("expired")?;
        let standing = self.standings.get(&(user, notice.position)).ok_or("left")?;
        let default = Preferences::default();
        let Preferences { level, preview, paused_until, quiet_hours } =
            self.preferences.get(&user).unwrap_or(&default);
        let level = standing.notify.unwrap_or(*level);
        let obstacles = [
            (message.recalled_at.is_some(), "recalled"),
            (message.is_empty(), "empty"),
            (!standing.sees, "hidden"),
            (standing.banned_until > Some(self.now), "banned"),
            (standing.blocks_sender, "blocked"),
            (standing.has_read, "read"),
            (user_seq.is_some_and(|user_seq| self.acks.show_seen(user, user_seq)), "seen"),
            (standing.muted, "muted"),
            (level == NotifyLevel::None || level == NotifyLevel::Mentions && !standing.is_mentioned, "level"),
            (*paused_until > Some(self.now), "paused"),
            (quiet_hours.as_ref().is_some_and(|hours| hours.hold_at(self.now)), "quiet_hours"),
        ];
        obstacles
            .into_iter()
            .find(|(holds, _)| *holds)
            .map_or(Ok((message, *preview)), |(_, reason)| Err(reason))
    }
}
