//! Runs statements on the read pools or in a transaction. Reads on the pools wait for the failover fence, and have a
//! time limit.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DbBackend, DbErr, ExecResult, FromQueryResult, QueryResult,
    Statement, TryGetableMany,
};

use super::{
    client_reads::is_for_client,
    dialect::Dialect,
    failover::Fence,
    failure::{on_a_live_connection, through_sea_orm, with_timeout},
    open_transaction::OpenTransaction,
    sql::Sql,
};
use crate::model::{Error, Result, Timestamp};

pub struct ReadPools {
    pub own: DatabaseConnection,
    pub for_clients: DatabaseConnection,
    pub fence: Arc<Fence>,
}

#[derive(Clone)]
pub enum Target {
    Pools(Arc<ReadPools>),
    Transaction(Arc<OpenTransaction>),
}

/// A handle for queries. It uses either the read pools, where each statement sees the latest commit, or a transaction.
#[derive(Clone)]
pub struct Conn {
    dialect: Dialect,
    target: Target,
}

impl Conn {
    pub(super) fn new(dialect: Dialect, target: Target) -> Self {
        Self { dialect, target }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Decodes the rows of a raw statement by column name.
    pub async fn rows<T: FromQueryResult>(&self, sql: Sql) -> Result<Vec<T>> {
        self.query_raw(sql).await?.iter().map(|row| Ok(T::from_query_result(row, "")?)).collect()
    }

    pub async fn row<T: FromQueryResult>(&self, sql: Sql) -> Result<Option<T>> {
        Ok(self.rows(sql).await?.pop())
    }

    /// Decodes the rows of a raw statement by position, as tuples or single values.
    pub async fn tuples<T: TryGetableMany>(&self, sql: Sql) -> Result<Vec<T>> {
        self.query_raw(sql).await?.iter().map(|row| Ok(row.try_get_many_by_index()?)).collect()
    }

    pub async fn tuple<T: TryGetableMany>(&self, sql: Sql) -> Result<Option<T>> {
        Ok(self.tuples(sql).await?.pop())
    }

    /// The time on the database's clock, which all replicas share.
    pub async fn clock(&self) -> Result<Timestamp> {
        let query = Sql::new(format!("SELECT {}", self.dialect.now()), Vec::new());
        self.tuple(query).await?.ok_or_else(|| Error::fault("the database gave no time"))
    }

    async fn query_raw(&self, sql: Sql) -> Result<Vec<QueryResult>> {
        let mut rows = Vec::new();
        for statement in sql.statements(self.dialect) {
            rows.extend(self.query_all_raw(statement).await?);
        }
        Ok(rows)
    }

    async fn query(&self, mut statement: Statement) -> Result<Vec<QueryResult>> {
        // SQLite replans a statement whenever a bare LIMIT parameter is bound. The `+` hides the parameter from the
        // planner.
        if self.dialect == Dialect::Sqlite && statement.sql.contains("LIMIT ?") {
            statement.sql = statement.sql.replace("LIMIT ?", "LIMIT +?");
        }
        #[cfg(test)]
        super::recorder::note_read(&statement);
        match &self.target {
            Target::Pools(pools) => {
                let pool = if is_for_client()? { &pools.for_clients } else { &pools.own };
                let read = on_a_live_connection(|| pool.query_all_raw(statement.clone()));
                with_timeout(pools.fence.pass().and_then(|()| read)).await
            }
            Target::Transaction(transaction) => transaction.query(statement).await,
        }
    }

    pub(super) fn pools(&self) -> Option<&ReadPools> {
        match &self.target {
            Target::Pools(pools) => Some(pools),
            Target::Transaction(_) => None,
        }
    }
}

#[async_trait]
impl ConnectionTrait for Conn {
    fn get_database_backend(&self) -> DbBackend {
        self.dialect.backend()
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let written = match &self.target {
            Target::Pools(_) => Err(Error::fault("a write needs a transaction")),
            Target::Transaction(transaction) => transaction.execute(statement).await,
        };
        written.map_err(through_sea_orm)
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.execute_raw(Statement::from_string(self.dialect.backend(), sql)).await
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        self.query(statement).await.map_err(through_sea_orm)
    }
}

/// Lets sea-orm run its queries on a type that derefs to [`Conn`].
macro_rules! connection_by_deref {
    ($name:ty) => {
        #[async_trait::async_trait]
        impl sea_orm::ConnectionTrait for $name {
            fn get_database_backend(&self) -> sea_orm::DbBackend {
                self.dialect().backend()
            }

            async fn execute_raw(
                &self,
                sql: sea_orm::Statement,
            ) -> Result<sea_orm::ExecResult, sea_orm::DbErr> {
                sea_orm::ConnectionTrait::execute_raw(&**self, sql).await
            }

            async fn execute_unprepared(&self, sql: &str) -> Result<sea_orm::ExecResult, sea_orm::DbErr> {
                sea_orm::ConnectionTrait::execute_unprepared(&**self, sql).await
            }

            async fn query_one_raw(
                &self,
                sql: sea_orm::Statement,
            ) -> Result<Option<sea_orm::QueryResult>, sea_orm::DbErr> {
                sea_orm::ConnectionTrait::query_one_raw(&**self, sql).await
            }

            async fn query_all_raw(
                &self,
                sql: sea_orm::Statement,
            ) -> Result<Vec<sea_orm::QueryResult>, sea_orm::DbErr> {
                sea_orm::ConnectionTrait::query_all_raw(&**self, sql).await
            }
        }
    };
}
pub(crate) use connection_by_deref;
