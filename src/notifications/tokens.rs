//! Registers devices' push tokens, and reads and updates them for the worker.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, Set};
use serde_json::{Value, json};

use super::{
    address::{Address, Registration},
    providers::{Answer, Providers},
};
use crate::{
    cluster::{FeatureGate, NOTIFICATIONS},
    identity::{TokenStamp, lock_signed_in},
    model::{DeviceId, DeviceKey, Provider, Result, Timestamp, UserKey},
    platform::{Conn, Database, Txn, key_lists, sql},
    push::DeviceRemover,
    schema::push_token,
    telemetry::metric,
};

pub struct Registrar {
    pub database: Database,
    pub features: Arc<FeatureGate>,
    pub providers: Arc<Providers>,
    pub devices: Arc<DeviceRemover>,
}

impl Registrar {
    /// Replaces the device's token, and takes it from any other device or user that had it. `stamp` is of the caller's
    /// sign-in token, with whose login or revocation the push token ends.
    pub async fn register(
        &self,
        (user, device): (UserKey, &DeviceId),
        stamp: Option<&TokenStamp>,
        registration: Registration,
    ) -> Result<()> {
        let address = &registration.check()?;
        self.providers.check_address(address)?;
        self.features.require(NOTIFICATIONS, "a push token")?;
        let register = |txn: Txn| async move {
            let login = lock_signed_in(&txn, user, stamp).await?;
            let device = self.devices.find_or_add(&txn, user, device).await?;
            let own = push_token::Entity::find_by_id(device).one(&txn).await?;
            let holder =
                push_token::Entity::find().filter(push_token::Column::AddressHash.eq(address.hash()));
            let holder = holder.one(&txn).await?;
            // An app registers at each launch, which must not forget a badge that has yet to fall.
            let badge =
                holder.as_ref().filter(|holder| holder.user_key == user).map_or(0, |holder| holder.badge);
            for earlier in own.into_iter().chain(holder) {
                txn.defer(
                    push_token::Entity::delete_many()
                        .filter(push_token::Column::DeviceKey.eq(earlier.device_key))
                        .filter(push_token::Column::AddressHash.eq(earlier.address_hash)),
                );
            }
            txn.defer(push_token::Entity::insert(push_token::ActiveModel {
                device_key: Set(device),
                user_key: Set(user),
                provider: Set(address.provider()),
                address: Set(json!(address).to_string()),
                address_hash: Set(address.hash()),
                login: Set(login),
                registered_at: Set(Timestamp::now()),
                badge: Set(badge),
                ..Default::default()
            }));
            Ok(())
        };
        self.database.transaction(register).await
    }

    /// It is no error if the device has no token, or does not exist.
    pub async fn unregister(&self, user: UserKey, device: &DeviceId) -> Result<()> {
        let delete = |txn: Txn| async move {
            let own = "SELECT device_key FROM devices WHERE user_key = ? AND device_id = ?";
            txn.execute(sql!("DELETE FROM push_tokens WHERE device_key = ({own})", user, device.clone()))
                .await
        };
        self.database.transaction(delete).await.map(drop)
    }
}

/// A registered token, as a try reads it.
#[derive(Clone, FromQueryResult)]
pub struct Token {
    pub device_key: DeviceKey,
    pub device_id: DeviceId,
    pub user_key: UserKey,
    pub provider: Provider,
    address: String,
    pub registered_at: Timestamp,
    pub disabled_reason: Option<String>,
    pub badge: i64,
    pub ticket: Option<String>,
    /// The login that registered it has expired.
    pub is_signed_out: bool,
}

impl Token {
    /// `None` if the row is damaged.
    pub fn address(&self) -> Option<Address> {
        serde_json::from_str(&self.address).ok()
    }
}

fn select(conn: &Conn) -> String {
    let now = conn.dialect().now();
    format!(
        "SELECT t.device_key, d.device_id, t.user_key, t.provider, t.address, t.registered_at, t.disabled_reason, t.badge, \
         t.ticket, (t.login IS NOT NULL AND COALESCE(l.expires_at, 0) <= {now}) AS is_signed_out FROM push_tokens t \
         {} devices d ON d.device_key = t.device_key LEFT JOIN logins l ON l.family = t.login",
        conn.dialect().join_in_order()
    )
}

/// These users' tokens, at one provider or at all.
pub async fn tokens_of(
    conn: &Conn,
    provider: Option<Provider>,
    users: impl IntoIterator<Item = UserKey>,
) -> Result<Vec<Token>> {
    let (select, only) =
        (select(conn), provider.map(|provider| format!("t.provider = {} AND", provider as i64)));
    let only = only.unwrap_or_default();
    conn.rows(sql!("{select} WHERE {only} t.user_key IN (..)").among(users)).await
}

/// The tokens whose Expo tickets are the oldest, if those are from before `before`.
pub async fn tokens_with_tickets(conn: &Conn, before: Timestamp, count: usize) -> Result<Vec<Token>> {
    let select = select(conn);
    conn.rows(sql!("{select} WHERE t.ticket_at < ? ORDER BY t.ticket_at LIMIT {count}", before)).await
}

/// A user's tokens, for the export of their data.
pub async fn exported_tokens(conn: &Conn, user: UserKey) -> Result<Vec<Value>> {
    // A subscription's keys are left out, since they are the browser's secret.
    let describe = |token: Token| {
        let address = token.address().map(|address| address.target().to_owned());
        json!({"device": token.device_id, "provider": token.provider, "address": address, "registered_at": token.registered_at})
    };
    Ok(tokens_of(conn, None, [user]).await?.into_iter().map(describe).collect())
}

/// What providers' answers change in the tokens.
#[derive(Default)]
pub struct TokenChanges<'a> {
    badges: BTreeMap<i64, Vec<DeviceKey>>,
    tickets: BTreeMap<DeviceKey, &'a str>,
    disabled: BTreeMap<DeviceKey, (&'a Token, &'a str)>,
}

impl<'a> TokenChanges<'a> {
    pub fn note(&mut self, token: &'a Token, badge: Option<i64>, answer: &'a Answer) {
        let may_show = |badge: &i64| match answer {
            Answer::Accepted { .. } => *badge != token.badge,
            // A request that got no answer may have arrived, and its badge then has to fall later.
            Answer::Unavailable { .. } => *badge > token.badge,
            _ => false,
        };
        if let Some(badge) = badge.filter(may_show).filter(|_| token.provider != Provider::Web) {
            self.badges.entry(badge).or_default().push(token.device_key);
        }
        match answer {
            // The oldest ticket is kept, or a busy device's receipt would never fall due.
            Answer::Accepted { ticket: Some(ticket) } if token.ticket.is_none() => {
                self.tickets.insert(token.device_key, ticket);
            }
            Answer::Gone { reason, since } if since.is_none_or(|since| since >= token.registered_at) => {
                self.disabled.insert(token.device_key, (token, reason));
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.badges.is_empty() && self.tickets.is_empty() && self.disabled.is_empty()
    }

    pub async fn store(&self, txn: &Txn) -> Result<()> {
        // Many rounds change the same tokens at once, so each locks them in key order.
        let devices = self.badges.values().flatten().chain(self.tickets.keys()).chain(self.disabled.keys());
        let lock = txn.dialect().for_update();
        let lock =
            sql!("SELECT device_key FROM push_tokens WHERE device_key IN (..) ORDER BY device_key {lock}");
        txn.tuples::<DeviceKey>(lock.among(BTreeSet::from_iter(devices.copied()))).await?;

        let update = |columns| push_token::Entity::update_many().set(columns);
        for (badge, devices) in &self.badges {
            for devices in key_lists(devices.iter().copied()) {
                let columns = push_token::ActiveModel { badge: Set(*badge), ..Default::default() };
                txn.defer(update(columns).filter(push_token::Column::DeviceKey.is_in(devices)));
            }
        }
        for (device, ticket) in &self.tickets {
            let (ticket, ticket_at) = (Set(Some(ticket.to_string())), Set(Some(Timestamp::now())));
            let columns = push_token::ActiveModel { ticket, ticket_at, ..Default::default() };
            txn.defer(update(columns).filter(push_token::Column::DeviceKey.eq(*device)));
        }
        for (device, (token, reason)) in &self.disabled {
            let columns = push_token::ActiveModel {
                disabled_reason: Set(Some(reason.to_string())),
                ..Default::default()
            };
            // A token that was registered during the request is another.
            let is_same = push_token::Column::RegisteredAt.eq(token.registered_at);
            txn.defer(update(columns).filter(push_token::Column::DeviceKey.eq(*device)).filter(is_same));
        }
        Ok(())
    }

    /// Call it once the changes have committed.
    pub fn count(&self) {
        for (token, _) in self.disabled.values() {
            metric::TOKENS_DISABLED.add_to([token.provider.name()], 1);
        }
    }
}
