//! The destinations of jobs, and the events that each one wants.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::{Context, ensure};
use arrayvec::ArrayString;
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::{
    config::{self, Settings},
    model::{Error, EventType, NOTICE_TYPE, Provider, REPORT_TYPE, Result, column_type},
};

/// Each destination has its own lane, so that trouble in one delays no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Push,
    Membership,
    Search,
    Feed,
    Notify(Provider),
    Webhook(ArrayString<32>),
}

impl Destination {
    /// The destinations that are part of Tidings. Only their jobs go through the broker.
    pub const INTERNAL: [Self; 3] = [Self::Push, Self::Membership, Self::Search];

    /// A webhook without a name is identified by a hash of its URL, so that reordering the configured list cannot send
    /// one webhook's events to another.
    pub fn of_webhook(webhook: &config::Webhook) -> anyhow::Result<Self> {
        let hash = digest(&SHA256, webhook.url.expose().as_bytes());
        let by_url = || hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        let name: String = webhook.name.clone().unwrap_or_else(by_url);
        format!("webhook:{name}").parse().ok().context("a `name` has 1 to 32 letters, digits, - and _")
    }

    pub fn is_internal(self) -> bool {
        Self::INTERNAL.contains(&self)
    }

    /// Whether its jobs are marked dead by their age. The jobs of the others are, by their number of failures.
    pub fn gives_up(self) -> bool {
        matches!(self, Self::Notify(_) | Self::Webhook(_))
    }

    /// The label for metrics, which all webhooks share.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Membership => "membership",
            Self::Search => "search",
            Self::Feed => "feed",
            Self::Notify(provider) => provider.destination(),
            Self::Webhook(_) => "webhook",
        }
    }

    /// Combines readings for each destination into one reading for each [`Self::kind`].
    pub fn by_kind(
        readings: impl IntoIterator<Item = (Self, f64)>,
        combine: fn(f64, f64) -> f64,
    ) -> BTreeMap<&'static str, f64> {
        let mut kinds = BTreeMap::new();
        for (destination, reading) in readings {
            kinds
                .entry(destination.kind())
                .and_modify(|all| *all = combine(*all, reading))
                .or_insert(reading);
        }
        kinds
    }
}

/// The events that a destination wants.
#[derive(Clone)]
pub enum Interest {
    All,
    Membership,
    Content,
    Listed { kinds: Vec<EventType>, notices: bool, reports: bool },
}

impl Interest {
    /// Returns the interest of every destination that is configured on this replica.
    pub(super) fn configured(settings: &Settings) -> anyhow::Result<BTreeMap<Destination, Self>> {
        let mut all = BTreeMap::from_iter(Destination::INTERNAL.into_iter().zip([
            Self::All,
            Self::Membership,
            Self::Content,
        ]));
        all.extend(settings.feed.then_some((Destination::Feed, Self::All)));
        let config::Notifications { apns, fcm, expo, web, .. } = &settings.notifications;
        let are_on = [apns.key.is_some(), fcm.service_account.is_some(), expo.enabled, web.subject.is_some()];
        for (provider, _) in Provider::ALL.into_iter().zip(are_on).filter(|(_, is_on)| *is_on) {
            all.insert(
                Destination::Notify(provider),
                Self::Listed { kinds: Vec::new(), notices: false, reports: false },
            );
        }
        for (number, webhook) in (1..).zip(&settings.webhooks) {
            let mut add = || {
                let interest = webhook.types.as_deref().map_or(Ok(Self::All), Self::listed)?;
                let earlier = all.insert(Destination::of_webhook(webhook)?, interest);
                ensure!(
                    earlier.is_none(),
                    "an earlier one has the same `name`, or the same `url` and no name"
                );
                Ok(())
            };
            add().with_context(|| format!("bad setting `webhooks`, number {number}"))?;
        }
        Ok(all)
    }

    fn listed(types: &[String]) -> anyhow::Result<Self> {
        ensure!(!types.is_empty(), "`types` is empty; leave it out to get every type");
        let kind = |name: &String| {
            let kind = serde_json::from_value::<EventType>(name.as_str().into()).ok();
            kind.filter(|kind| !kind.is_only_for_devices() && *kind != EventType::Unknown)
                .with_context(|| format!("`types` has {name:?}, which no webhook gets"))
        };
        let logged = types.iter().filter(|name| ![NOTICE_TYPE, REPORT_TYPE].contains(&name.as_str()));
        let [notices, reports] = [NOTICE_TYPE, REPORT_TYPE].map(|one| types.iter().any(|name| name == one));
        Ok(Self::Listed { kinds: logged.map(kind).collect::<anyhow::Result<_>>()?, notices, reports })
    }

    pub fn covers(&self, event: EventType) -> bool {
        use EventType::*;
        match self {
            Self::All => true,
            Self::Membership => event.changes_membership(),
            Self::Content => matches!(event, MessageCreated | MessageEdited | MessageRecalled),
            Self::Listed { kinds, .. } => kinds.contains(&event),
        }
    }

    /// Whether the destination wants offline notices. This is meaningful only for an external destination.
    pub fn covers_notices(&self) -> bool {
        matches!(self, Self::All | Self::Listed { notices: true, .. })
    }

    /// Like [`Self::covers_notices`], for new reports.
    pub fn covers_reports(&self) -> bool {
        matches!(self, Self::All | Self::Listed { reports: true, .. })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Webhook(name) => write!(f, "webhook:{name}"),
            other => f.write_str(other.kind()),
        }
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name = |name: &&str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let webhook = text.strip_prefix("webhook:").filter(is_name).and_then(|name| name.parse().ok());
        let other = || {
            Self::INTERNAL
                .into_iter()
                .chain([Self::Feed])
                .chain(Provider::ALL.map(Self::Notify))
                .find(|other| other.kind() == text)
        };
        let expected =
            || Error::invalid("expected push, membership, search, feed, notify:PROVIDER or webhook:NAME");
        webhook.map(Self::Webhook).or_else(other).ok_or_else(expected)
    }
}

impl Serialize for Destination {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Destination {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

impl PartialSchema for Destination {
    fn schema() -> RefOr<Schema> {
        let names = "^(push|membership|search|feed|notify:(apns|fcm|expo|web)|webhook:[A-Za-z0-9_-]{1,32})$";
        ObjectBuilder::new().schema_type(Type::String).pattern(Some(names)).into()
    }
}

impl ToSchema for Destination {}

column_type!(Destination, String, |destination| destination.to_string(), |name| name.parse().ok());
