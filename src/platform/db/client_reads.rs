//! Marks a task's reads as made on behalf of a client. Such reads use a separate connection pool, so that delivery and
//! health checks never wait behind them, and they stop once the client has disconnected.

use tokio_util::sync::CancellationToken;

use crate::model::{Error, Result};

tokio::task_local! {
    static ABANDONED: CancellationToken;
}

/// Runs `work` with its reads marked as a client's. Once `abandoned` is cancelled, its next read from the pool fails.
pub async fn for_client<T>(abandoned: CancellationToken, work: impl Future<Output = T>) -> T {
    ABANDONED.scope(abandoned, work).await
}

/// Whether the current task is inside [`for_client`]. Fails if that client has disconnected.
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
        // Start one slow read for each connection in the pool.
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
