//! Marks a task's reads as done for a client. They have connections of their own, so that delivery and health checks
//! never wait behind them, and they stop once the client has gone.

use tokio_util::sync::CancellationToken;

use crate::model::{Error, Result};

tokio::task_local! {
    static ABANDONED: CancellationToken;
}

/// Once `abandoned` is cancelled, `work` fails at its next statement.
pub async fn for_client<T>(abandoned: CancellationToken, work: impl Future<Output = T>) -> T {
    ABANDONED.scope(abandoned, work).await
}

/// Fails if the client has gone.
pub fn is_for_client() -> Result<bool> {
    match ABANDONED.try_with(CancellationToken::is_cancelled) {
        Ok(true) => Err(Error::invalid("the client has gone")),
        within => Ok(within.is_ok()),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::platform::{db::sql::sql, testing};

    #[tokio::test]
    async fn endless_reads_of_clients_hold_up_no_other_read_and_are_stopped() {
        let (database, _folder) = testing::database().await;
        let endless = database.dialect().pick(
            "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT COUNT(*) FROM up",
            "SELECT SLEEP(600)",
        );
        // As many as there are connections.
        let reads = join_all((0..8).map(|_| database.tuple::<i64>(sql!("{endless}"))));
        let mut reads = Box::pin(for_client(CancellationToken::new(), reads));
        tokio::select! {
            biased;
            _ = &mut reads => panic!("the ping waited for them"),
            ping = database.ping() => ping.unwrap(),
        }
        reads.await;
        for_client(CancellationToken::new(), database.ping()).await.unwrap();
    }
}
