//! Compares the entities with the migrated schema, on whichever database the tests run.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::{
    ColumnTrait, ColumnType, EntityTrait, IdenStatic, Iterable, PrimaryKeyToColumn, Value, sea_query::Query,
};

use super::{database::Database, sql::sql, txn::Txn};
use crate::{
    model::{Error, StoreFailure},
    platform::testing,
    schema::{
        account, action, ban, block, cleared_history, commit_counter, contact, conversation,
        conversation_head, deletion, device, device_skip, directory_term, dissolution, event, expiry, file,
        forward, hidden_message, imported_message, invite, job, kept_silence, lease, login, lost_commit,
        member, member_purge, mention, metadata_term, name_term, notification, notification_preference, pin,
        private_event, provider_keys, push_token, reaction, replica, report, search_document, sender_block,
        server_state, slow_send, stream, stream_block, thread_reply, timeline_block, timeline_head, user,
    },
};

/// The columns of each table: the name, whether it may be null, and whether it is part of the primary key.
type Tables = BTreeMap<String, BTreeSet<(String, bool, bool)>>;

async fn migrated_tables(database: &Database) -> Tables {
    let columns = database.dialect().pick(
        "SELECT t.name, c.name, NOT c.`notnull` AND c.pk = 0, c.pk > 0 FROM sqlite_schema t, pragma_table_info(t.name) c \
         WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite_%'",
        "SELECT CAST(table_name AS CHAR), CAST(column_name AS CHAR), is_nullable = 'YES', column_key = 'PRI' \
         FROM information_schema.columns WHERE table_schema = DATABASE()",
    );
    let mut tables = Tables::new();
    for (table, column, is_nullable, is_key) in database.tuples(sql!("{columns}")).await.unwrap() {
        tables.entry(table).or_default().insert((column, is_nullable, is_key));
    }
    tables
}

/// Removes the entity's table from `tables`. Writing a row and reading it back shows that the types agree.
async fn check<E: EntityTrait>(entity: E, database: &Database, tables: &mut Tables) {
    let name = entity.table_name();
    let is_key =
        |column: E::Column| E::PrimaryKey::iter().any(|key| key.into_column().as_str() == column.as_str());
    let declared =
        E::Column::iter().map(|column| (column.as_str().to_owned(), column.def().is_null(), is_key(column)));
    assert_eq!(Some(BTreeSet::from_iter(declared)), tables.remove(name), "{name}");

    let example = |column: E::Column| match column.def().get_column_type() {
        ColumnType::BigInteger => Value::from(1_i64),
        ColumnType::Boolean => true.into(),
        ColumnType::String(_) => "{}".into(),
        _ => vec![1_u8; 16].into(),
    };
    let values = E::Column::iter().map(|column| example(column).into());
    let insert = &Query::insert().into_table(entity).columns(E::Column::iter()).values_panic(values).take();
    let write = |txn: Txn| async move { Ok(sea_orm::ConnectionTrait::execute(&txn, insert).await?) };
    database.transaction(write).await.expect(name);
    assert_eq!(E::find().all(database).await.expect(name).len(), 1, "{name}");
}

#[tokio::test]
async fn every_table_has_an_entity_with_the_same_columns() {
    let (database, _folder) = testing::database().await;
    let mut tables = migrated_tables(&database).await;
    macro_rules! check_each {
        ($($entity:expr),+) => { $(check($entity, &database, &mut tables).await;)+ };
    }
    check_each!(
        account::Entity,
        action::Entity,
        ban::Entity,
        block::Entity,
        cleared_history::Entity,
        commit_counter::Entity,
        contact::Entity,
        conversation::Entity,
        conversation_head::Entity,
        deletion::Entity,
        device::Entity,
        device_skip::Entity,
        directory_term::Entity,
        dissolution::Entity,
        event::Entity,
        expiry::Entity,
        file::Entity,
        forward::Entity,
        hidden_message::Entity,
        imported_message::Entity,
        invite::Entity,
        job::Entity,
        kept_silence::Entity,
        lease::Entity,
        login::Entity,
        lost_commit::Entity,
        member::Entity,
        member_purge::Entity,
        mention::Entity,
        metadata_term::Entity,
        name_term::Entity,
        notification::Entity,
        notification_preference::Entity,
        pin::Entity,
        private_event::Entity,
        provider_keys::Entity,
        push_token::Entity,
        reaction::Entity,
        replica::Entity,
        report::Entity,
        search_document::Entity,
        sender_block::Entity,
        server_state::Entity,
        slow_send::Entity,
        stream::Entity,
        stream_block::Entity,
        thread_reply::Entity,
        timeline_block::Entity,
        timeline_head::Entity,
        user::Entity
    );
    // The migration runner makes its own table, before there is any schema.
    assert_eq!(Vec::from_iter(tables.into_keys()), ["tidings_migrations"]);
}

#[tokio::test]
async fn a_write_outside_a_transaction_is_refused() {
    let (database, _folder) = testing::database().await;
    let refusal = Error::from(user::Entity::delete_many().exec(&database).await.unwrap_err());
    assert_eq!(
        (refusal.failure(), &*refusal.cause()),
        (Some(StoreFailure::Fault), "a write needs a transaction")
    );
}
