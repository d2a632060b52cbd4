//! The in-memory [`Routes`], for a server without Redis.

use std::cmp::Ordering;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Route, Routes};
use crate::model::{Result, UserKey};

/// The routes of this process only. They disappear with the process, so they need no expiry.
#[derive(Default)]
pub struct MemoryRoutes(RwLock<HashMap<UserKey, Vec<Route>>>);

#[async_trait]
impl Routes for MemoryRoutes {
    async fn publish(&self, user: UserKey, route: &Route) -> Result<Option<Route>> {
        let mut users = self.0.write();
        let routes = users.entry(user).or_default();
        let Some(known) = routes.iter_mut().find(|known| known.device == route.device) else {
            routes.push(route.clone());
            return Ok(None);
        };
        Ok(match known.connection.cmp(&route.connection) {
            Ordering::Less => Some(std::mem::replace(known, route.clone())),
            Ordering::Equal => None,
            Ordering::Greater => Some(known.clone()),
        })
    }

    async fn renew(&self) -> Result<bool> {
        Ok(true)
    }

    async fn withdraw(&self, user: UserKey, route: &Route) -> Result<()> {
        let mut users = self.0.write();
        if let Some(routes) = users.get_mut(&user) {
            routes.retain(|known| known.device != route.device || known.connection > route.connection);
            if routes.is_empty() {
                users.remove(&user);
            }
        }
        Ok(())
    }

    async fn lookup(&self, wanted: &[UserKey]) -> Result<HashMap<UserKey, Vec<Route>>> {
        let users = self.0.read();
        Ok(wanted.iter().filter_map(|user| Some((*user, users.get(user)?.clone()))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::ReplicaId, push::routes::contract};

    #[tokio::test]
    async fn it_keeps_the_contract() {
        contract::check(&MemoryRoutes::default(), &ReplicaId::generate()).await;
    }
}
