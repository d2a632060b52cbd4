//! Publishes a session's route, and ends the connection that it displaces.

use std::sync::Arc;

use super::{message::RelayMessage, relay::Relay};
use crate::{
    model::{Result, UserKey},
    push::{
        mailbox::Mailbox,
        routes::{Route, Routes},
    },
};

pub struct RoutePublisher {
    pub routes: Arc<dyn Routes>,
    pub relay: Arc<Relay>,
}

impl RoutePublisher {
    /// The user's routes, or none if the route store is unavailable.
    pub async fn online(&self, user: UserKey) -> Vec<Route> {
        self.routes.lookup(&[user]).await.unwrap_or_default().remove(&user).unwrap_or_default()
    }

    /// Publishes a session's route. If the device has two connections, the older one is ended, on whichever replica.
    pub async fn publish(&self, mailbox: &Mailbox) -> Result<()> {
        match self.routes.publish(mailbox.user, &mailbox.route).await? {
            Some(rival) if rival.connection > mailbox.route.connection => mailbox.replace(),
            Some(rival) => self.dismiss(&rival).await?,
            None => {}
        }
        Ok(())
    }

    pub async fn dismiss(&self, route: &Route) -> Result<()> {
        self.relay
            .tell(
                &route.replica,
                RelayMessage::Dismiss { device: route.device, connection: route.connection },
            )
            .await
    }
}
