//! Sends an operator's test notification, whatever the user's preferences are.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{
    audience::why_unusable,
    content::Alert,
    outcomes::{Outcome, State},
    providers::{Providers, Push},
    tokens::{Token, TokenChanges, tokens_of},
};
use crate::{
    model::{DeviceId, Provider, Result, UserKey},
    platform::{Database, Txn},
};

/// How long a test waits for other requests to the provider to end.
const TURN_WAIT: Duration = Duration::from_secs(2);

/// A provider's answer to a test. Nothing is tried again, so it is never `pending`.
#[derive(Serialize, ToSchema)]
pub struct TestResult {
    device: DeviceId,
    provider: Provider,
    #[serde(flatten)]
    outcome: Outcome,
}

pub struct Tester {
    pub database: Database,
    pub providers: Arc<Providers>,
}

impl Tester {
    pub async fn notify(&self, user: UserKey) -> Result<Vec<TestResult>> {
        let tokens = tokens_of(&self.database, None, [user]).await?;
        let alert = Arc::new(Alert::test());
        let send = async |token: &Token| {
            why_unusable(token).map_or(Ok(()), Err)?;
            let sender = self.providers.get(token.provider).ok_or("provider_off")?;
            let push = Push { address: token.address(), alert: Some(alert.clone()), badge: None };
            Ok(sender.send(vec![push], Instant::now() + TURN_WAIT).await.remove(0))
        };
        let answers = join_all(tokens.iter().map(&send)).await;
        let (mut changes, mut results) = (TokenChanges::default(), Vec::new());
        for (token, answer) in tokens.iter().zip(&answers) {
            let outcome = match answer {
                Ok(answer) => {
                    changes.note(token, None, answer);
                    let state = if answer.is_final() { answer.outcome().state } else { State::Failed };
                    Outcome { state, ..answer.outcome() }
                }
                Err::<_, &str>(reason) => Outcome::suppressed(reason),
            };
            results.push(TestResult { device: token.device_id.clone(), provider: token.provider, outcome });
        }
        if !changes.is_empty() {
            let changes = &changes;
            self.database.transaction(|txn: Txn| async move { changes.store(&txn).await }).await?;
            changes.count();
        }
        Ok(results)
    }
}
