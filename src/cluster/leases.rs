//! Named leases, which let one replica at a time run a background task.
//!
//! A lease only avoids duplicate work. A replica can be frozen past the end of its lease, so a task must be safe to run
//! on two replicas at once.

use std::time::Duration;

use sea_orm::{ColumnTrait, Condition, EntityTrait, ExprTrait, QueryFilter, Set, sea_query::Expr};
use tokio_util::sync::CancellationToken;

use crate::{
    model::{ReplicaId, Result, Timestamp},
    platform::{Database, Txn, every, keep_existing},
    schema::lease,
};

/// A periodic task's lease lasts for its pause plus this long, which allows for the time that one pass takes.
pub const PASS_ALLOWANCE: Duration = Duration::from_secs(30);

/// Takes leases on behalf of one replica. Cheap to clone.
#[derive(Clone)]
pub struct Leases {
    pub database: Database,
    pub owner: ReplicaId,
}

impl Leases {
    /// Takes or extends the lease called `name`. Returns false if another replica has it.
    pub async fn hold(&self, name: &str, time: Duration) -> Result<bool> {
        let take = |txn: Txn| async move {
            let unheld = lease::ActiveModel {
                name: Set(name.to_owned()),
                owner: Set(String::new()),
                expires_at: Set(Timestamp::from_millis(0)),
            };
            lease::Entity::insert(unheld)
                .on_conflict(keep_existing([lease::Column::Name]))
                .exec_without_returning(&txn)
                .await?;
            let is_available = Condition::any()
                .add(lease::Column::Owner.eq(self.owner.clone()))
                .add(lease::Column::ExpiresAt.into_expr().lte(txn.dialect().now_plus(Duration::ZERO)));
            let take = lease::Entity::update_many()
                .col_expr(lease::Column::Owner, Expr::value(self.owner.clone()))
                .col_expr(lease::Column::ExpiresAt, txn.dialect().now_plus(time))
                .filter(lease::Column::Name.eq(name))
                .filter(is_available);
            Ok(take.exec(&txn).await?.rows_affected == 1)
        };
        self.database.transaction(take).await
    }

    /// The replica that holds the lease called `name`, if any does.
    pub async fn holder(&self, name: &str) -> Result<Option<ReplicaId>> {
        let now = self.database.dialect().now_plus(Duration::ZERO);
        let held = lease::Entity::find_by_id(name).filter(lease::Column::ExpiresAt.into_expr().gt(now));
        Ok(held.one(&self.database).await?.and_then(|lease| lease.owner.parse().ok()))
    }

    /// Runs `pass` after each `pause`, on whichever replica holds the lease called `name`.
    ///
    /// `stop` cancels a running pass, so the pass must be cancel-safe.
    pub async fn run_periodic<F>(
        &self,
        name: &str,
        pause: Duration,
        stop: &CancellationToken,
        pass: impl Fn() -> F,
    ) where
        F: Future<Output = Result<()>>,
    {
        let passes = every(pause, name, stop, || async {
            if self.hold(name, pause + PASS_ALLOWANCE).await? { pass().await } else { Ok(()) }
        });
        stop.run_until_cancelled(passes).await;
    }
}
