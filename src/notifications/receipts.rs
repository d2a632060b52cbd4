//! Reads Expo's receipts, in which it reports most dead tokens and wrong credentials.
//!
//! A token keeps one ticket at a time. That is enough to learn what holds for the token, and bounds what is stored.

use std::time::Duration;

use super::{
    providers::Providers,
    tokens::{TokenChanges, tokens_with_tickets},
};
use crate::{
    model::{Provider, Result, Timestamp},
    platform::{Database, Txn, sql},
};

const TICKETS_PER_REQUEST: usize = 300;

/// Reads the receipts of the tickets that are at least `delay` old. A receipt that is not ready by then is given up,
/// and the token's next notification gets another.
pub async fn read_expo_receipts(database: &Database, providers: &Providers, delay: Duration) -> Result<()> {
    let Some(expo) = providers.get(Provider::Expo) else { return Ok(()) };
    let before = Timestamp::now().minus(delay);
    loop {
        let tokens = &tokens_with_tickets(database, before, TICKETS_PER_REQUEST).await?;
        if tokens.is_empty() {
            return Ok(());
        }
        let receipts =
            expo.receipts(&Vec::from_iter(tokens.iter().filter_map(|token| token.ticket.as_deref()))).await?;
        let mut changes = TokenChanges::default();
        for token in tokens {
            if let Some(receipt) = token.ticket.as_ref().and_then(|ticket| receipts.get(ticket)) {
                changes.note(token, None, receipt);
            }
        }
        let changes = &changes;
        let store = |txn: Txn| async move {
            changes.store(&txn).await?;
            let forget =
                sql!("UPDATE push_tokens SET ticket = NULL, ticket_at = NULL WHERE device_key IN (..)");
            txn.execute(forget.among(tokens.iter().map(|token| token.device_key))).await
        };
        database.transaction(store).await?;
        changes.count();
    }
}
