//! Opens a session: decides where delivery starts, stores that, publishes the route, and only then looks
//! at the timeline. An event is therefore either seen by that look or routed to the session.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{Push, Resume, Session, devices, mailbox::Mailbox, relay::Notice, routes::Route};
use crate::{
    identity::lock_users,
    journal::{event_id_at, kept_range},
    model::{ConversationId, DeviceId, DeviceKey, Epoch, Error, EventRef, Result, Seq, UserKey, UserSeq},
    platform::Txn,
    telemetry::metric,
};

#[derive(Serialize)]
pub struct Ready {
    device: DeviceId,
    after: UserSeq,
    /// The id of the event at `after`, if the timeline holds one.
    after_id: Option<EventRef>,
    head: UserSeq,
    epoch: Epoch,
    reset: bool,
    /// The `last_seq` of each channel that the user is in.
    channels: BTreeMap<ConversationId, Seq>,
}

struct Registered {
    route: Route,
    after: UserSeq,
    /// The cursor before this hello, and after it.
    cursor: UserSeq,
    stored: UserSeq,
    reset: bool,
    was_ahead: bool,
    evicted: Vec<DeviceKey>,
}

impl Push {
    /// The caller must see this through and then [`Session::close`] the session.
    pub async fn connect(
        self: &Arc<Self>,
        user: UserKey,
        device: DeviceId,
        resume: Resume,
    ) -> Result<(Session, Ready)> {
        let _turn = self.hellos.take().await?;
        // A hello needs only the database. What Redis does not take now, the upkeep gives it later.
        let online = self.online(user).await;
        let Registered { route, after, cursor, stored, reset, was_ahead, evicted } =
            self.database.transaction(|txn| self.register(txn, user, &device, &resume, &online)).await?;
        self.hellos.note_success();
        if was_ahead {
            self.users_ahead.report(user);
        }
        for device in evicted {
            let _ = self.evict(device, &online).await;
        }

        let mailbox = Arc::new(Mailbox::new(user, route, after, stored));
        self.mailboxes.add(&mailbox);
        let mut session = Session::new(self.clone(), mailbox.clone());
        session.funnel.repeats_through = stored;
        let routed = async {
            // An earlier connection left these. Its device acknowledges some by where it starts, and gets the rest again.
            let left = self.ledger.contents(&[mailbox.route.device]).await?.pop().unwrap_or_default().entries;
            metric::ACKED
                .add(left.iter().filter(|entry| !reset && cursor < **entry && **entry <= stored).count());
            session.funnel.repeats_through = left.last().map_or(stored, |last| stored.max(*last));
            self.ledger.reconcile(mailbox.route.device, stored).await?;
            self.announce(&mailbox).await
        };
        if routed.await.is_err() {
            self.upkeep.ask_for_rejoin();
        }
        let start = async {
            let after_id = event_id_at(&self.database, user, after).await?;
            Ok((after_id, session.begin_following().await?))
        };
        match start.await {
            Ok((after_id, position)) => {
                self.presence_changed(user).await;
                let head = position.head;
                session.funnel.untimed_through = head;
                mailbox.deliver(head);
                // A reset starts at `head` by contract, even if an event has come since it was decided.
                let head = if reset { after } else { head };
                let (epoch, channels) = (self.epoch.clone(), position.last_seqs());
                Ok((session, Ready { device, after, after_id, head, epoch, reset, channels }))
            }
            Err(error) => {
                session.close().await;
                Err(error)
            }
        }
    }

    /// Forgets a device and ends its connection. If it says hello again, it is new.
    pub async fn remove_device(&self, user: UserKey, id: &DeviceId) -> Result<()> {
        let remove = |txn: Txn| async move {
            lock_users(&txn, [user]).await?;
            let device = devices::lock(&txn, user, id).await?;
            let key = device.ok_or_else(|| Error::NotFound("you have no such device".to_owned()))?.device_key;
            devices::delete(&txn, &[key]).await.map(|()| key)
        };
        let device = self.database.transaction(remove).await?;
        let _ = self.evict(device, &self.online(user).await).await;
        Ok(())
    }

    /// Forgets every device of a user who is being erased.
    pub async fn erase_devices(&self, user: UserKey) -> Result<()> {
        let (online, all) = (self.online(user).await, devices::of_users(&self.database, [user]).await?);
        let keys = &Vec::from_iter(all.iter().map(|device| device.device_key));
        self.database.transaction(|txn: Txn| async move { devices::delete(&txn, keys).await }).await?;
        for &device in keys {
            let _ = self.evict(device, &online).await;
        }
        Ok(())
    }

    /// Empty if the routes are away.
    async fn online(&self, user: UserKey) -> Vec<Route> {
        self.routes.lookup(&[user]).await.unwrap_or_default().remove(&user).unwrap_or_default()
    }

    /// Publishes a session's route. Of two connections of one device the older ends, wherever it is.
    pub(super) async fn announce(&self, mailbox: &Mailbox) -> Result<()> {
        match self.routes.publish(mailbox.user, &mailbox.route).await? {
            Some(rival) if rival.connection > mailbox.route.connection => mailbox.replace(),
            Some(rival) => self.dismiss(&rival).await?,
            None => {}
        }
        Ok(())
    }

    async fn dismiss(&self, route: &Route) -> Result<()> {
        self.tell(&route.replica, Notice::Dismiss { device: route.device.0, connection: route.connection })
            .await
    }

    /// Should it fail, the sweep ends the connection and the ledger expires.
    async fn evict(&self, device: DeviceKey, online: &[Route]) -> Result<()> {
        self.mailboxes.get(device).inspect(|mailbox| mailbox.replace());
        if let Some(route) = online.iter().find(|route| route.device == device) {
            self.dismiss(route).await?;
        }
        self.ledger.forget(device).await
    }

    async fn register(
        &self,
        txn: Txn,
        user: UserKey,
        id: &DeviceId,
        resume: &Resume,
        online: &[Route],
    ) -> Result<Registered> {
        lock_users(&txn, [user]).await?;
        let known = devices::lock(&txn, user, id).await?;
        // An ack from the device's last connection counts even if its round has not come yet.
        let cursor = known.as_ref().map(|device| device.acked.max(self.cursors.unstored(device.device_key)));
        // Read after the cursor, which is therefore past the head only if the database has lost commits.
        let kept = kept_range(&txn, user).await?;
        metric::REGRESSIONS.add(cursor.as_ref() > Some(kept.end()));
        let cursor = cursor.filter(|cursor| cursor <= kept.end());
        let same_epoch = self.is_of_this_epoch(resume, known.as_ref());
        let was_ahead = same_epoch && resume.is_ahead(&txn, user).await?;
        let start = resume.after.or(cursor).filter(|after| same_epoch && !was_ahead && kept.contains(after));
        let (after, reset) = (start.unwrap_or(*kept.end()), start.is_none());
        let stored = after.max(cursor.unwrap_or_default());

        let (device, connection, evicted) = match known {
            Some(device) => {
                devices::reconnect(&txn, device.device_key, stored, device.connection + 1).await?;
                (device.device_key, device.connection + 1, Vec::new())
            }
            None => {
                let evicted = self.make_room(&txn, user, online).await?;
                (devices::insert(&txn, user, id, stored).await?, 1, evicted)
            }
        };
        if reset && cursor.unwrap_or_default() < stored {
            devices::note_skip(&txn, device, cursor.unwrap_or_default(), stored).await?;
        }
        let route = Route { device, connection, replica: self.replica().clone() };
        Ok(Registered { route, after, cursor: cursor.unwrap_or_default(), stored, reset, was_ahead, evicted })
    }

    /// A client that names no epoch may be ahead of a restored database, until it has been told to reload once.
    fn is_of_this_epoch(&self, resume: &Resume, known: Option<&devices::Device>) -> bool {
        match (&resume.epoch, self.restored_at) {
            (Some(epoch), _) => *epoch == self.epoch,
            (None, Some(at)) => {
                resume.after == Some(UserSeq(0)) || known.is_some_and(|device| device.last_seen_at > at)
            }
            (None, None) => true,
        }
    }

    /// Deletes the devices longest unseen. One that is connected is being seen now.
    async fn make_room(&self, txn: &Txn, user: UserKey, online: &[Route]) -> Result<Vec<DeviceKey>> {
        let mut others = devices::of_users(txn, [user]).await?;
        let excess = (others.len() + 1).saturating_sub(self.settings.limits.user_devices.get());
        let connected =
            |key| self.mailboxes.get(key).is_some() || online.iter().any(|route| route.device == key);
        others.sort_by_key(|device| (connected(device.device_key), device.last_seen_at, device.device_key));
        let evicted: Vec<_> = others[..excess].iter().map(|device| device.device_key).collect();
        devices::delete(txn, &evicted).await?;
        Ok(evicted)
    }
}
