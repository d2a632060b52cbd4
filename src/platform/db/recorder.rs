//! Records the queries that a test runs, so that the test can inspect their plans.

use std::cell::RefCell;

use sea_orm::Statement;

tokio::task_local! {
    static READS: RefCell<Vec<Statement>>;
}

pub fn note_read(statement: &Statement) {
    let _ = READS.try_with(|reads| reads.borrow_mut().push(statement.clone()));
}

pub async fn reads_of(work: impl Future) -> Vec<Statement> {
    READS.scope(RefCell::default(), async { (work.await, READS.with(RefCell::take)).1 }).await
}
