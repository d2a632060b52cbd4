//! Opens a session. It decides where delivery starts, stores that, publishes the route, and only then reads the
//! timeline's head. Every event is therefore either seen by that read or routed to the session.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{context::SessionContext, delivery::Session, hello_queue::HelloQueue};
use crate::{
    identity::lock_users,
    journal::{event_id_at, kept_range},
    model::{
        ConnectionNumber, ConversationId, DeviceId, DeviceKey, Epoch, EventRef, ReplicaId, Result, Seq,
        UserKey, UserSeq,
    },
    platform::Txn,
    push::{
        devices::{DeviceRemover, insert_device, lock_device, note_reconnect, note_skip},
        fanout::RoutePublisher,
        mailbox::Mailbox,
        resume::{Resume, ResumeCheck},
        routes::Route,
    },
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
    /// The device's cursor before this hello. `stored` is the cursor after it.
    cursor: UserSeq,
    stored: UserSeq,
    reset: bool,
    was_ahead: bool,
    evicted: Vec<DeviceKey>,
}

pub struct Connector {
    pub context: Arc<SessionContext>,
    pub replica: ReplicaId,
    pub publisher: Arc<RoutePublisher>,
    pub remover: Arc<DeviceRemover>,
    pub resume: Arc<ResumeCheck>,
    pub hellos: HelloQueue,
}

impl Connector {
    /// Opens a session. The caller must not cancel this future, and must end the session with [`Session::close`].
    pub async fn connect(&self, user: UserKey, device: DeviceId, resume: Resume) -> Result<(Session, Ready)> {
        let _turn = self.hellos.take().await?;
        // A hello needs only the database. If a Redis call below fails, the route refresh makes up for it later.
        let online = self.publisher.online(user).await;
        let Registered { route, after, cursor, stored, reset, was_ahead, evicted } = self
            .context
            .database
            .transaction(|txn| self.register(txn, user, &device, &resume, &online))
            .await?;
        self.hellos.note_success();
        if was_ahead {
            self.resume.report_ahead(user);
        }
        for device in evicted {
            let _ = self.remover.evict(device, &online).await;
        }

        let mailbox = Arc::new(Mailbox::new(user, route, after, stored));
        self.context.mailboxes.add(&mailbox);
        let mut session = Session::new(self.context.clone(), mailbox.clone());
        session.funnel.repeats_through = stored;
        let routed = async {
            // These entries remain from an earlier connection. For the metrics, those up to the starting point count as
            // acknowledged, and the rest as resent.
            let left = self
                .context
                .ledger
                .contents(&[mailbox.route.device])
                .await?
                .pop()
                .unwrap_or_default()
                .entries;
            metric::ACKED
                .add(left.iter().filter(|entry| !reset && cursor < **entry && **entry <= stored).count());
            session.funnel.repeats_through = left.last().map_or(stored, |last| stored.max(*last));
            self.context.ledger.reconcile(mailbox.route.device, stored).await?;
            self.publisher.publish(&mailbox).await
        };
        if routed.await.is_err() {
            self.context.route_keeper.ask_for_refresh();
        }
        let start = async {
            let after_id = event_id_at(&self.context.database, user, after).await?;
            Ok((after_id, session.begin_following().await?))
        };
        match start.await {
            Ok((after_id, position)) => {
                self.context.relay.tell_presence(user).await;
                let head = position.head;
                session.funnel.untimed_through = head;
                mailbox.deliver(head);
                // The protocol says that a reset starts at `head`, even if an event has arrived since the reset was
                // decided.
                let head = if reset { after } else { head };
                let epoch = self.resume.epoch().clone();
                let channels = position.last_seqs();
                Ok((session, Ready { device, after, after_id, head, epoch, reset, channels }))
            }
            Err(error) => {
                session.close().await;
                Err(error)
            }
        }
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
        let known = lock_device(&txn, user, id).await?;
        // An ack from the device's previous connection counts even if it has not been written to SQL yet.
        let has_connected = known.as_ref().filter(|device| device.connection != ConnectionNumber::NONE);
        let cursor =
            has_connected.map(|device| device.acked.max(self.context.cursors.unstored(device.device_key)));
        // The timeline is read after the cursor, so the cursor can be past the head only if the database lost commits.
        let kept = kept_range(&txn, user).await?;
        metric::REGRESSIONS.add(cursor.as_ref() > Some(kept.end()));
        let cursor = cursor.filter(|cursor| cursor <= kept.end());
        let same_epoch = self.resume.is_of_this_epoch(resume, has_connected);
        let was_ahead = same_epoch && resume.is_ahead(&txn, user).await?;
        let start = resume.after.or(cursor).filter(|after| same_epoch && !was_ahead && kept.contains(after));
        let after = start.unwrap_or(*kept.end());
        let reset = start.is_none();
        let stored = after.max(cursor.unwrap_or_default());

        let (device, connection, evicted) = match known {
            Some(device) => {
                note_reconnect(&txn, device.device_key, stored, device.connection.next()).await?;
                (device.device_key, device.connection.next(), Vec::new())
            }
            None => {
                let evicted = self.remover.make_room(&txn, user, online).await?;
                (
                    insert_device(&txn, user, id, stored, ConnectionNumber::FIRST).await?,
                    ConnectionNumber::FIRST,
                    evicted,
                )
            }
        };
        if reset && cursor.unwrap_or_default() < stored {
            note_skip(&txn, device, cursor.unwrap_or_default(), stored).await?;
        }
        let route = Route { device, connection, replica: self.replica.clone() };
        Ok(Registered { route, after, cursor: cursor.unwrap_or_default(), stored, reset, was_ahead, evicted })
    }
}
