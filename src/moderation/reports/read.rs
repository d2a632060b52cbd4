//! Reads reports by their ids, with no check of who is asking.

use sea_orm::FromQueryResult;
use serde::{Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use crate::{
    journal::{JOIN_EXPIRY, is_expired},
    model::{
        ConversationId, Error, FileFacts, Message, ReportId, ReportState, Result, Timestamp, UrlSigner,
        UserId,
    },
    platform::{Conn, sql},
};

#[derive(Serialize, ToSchema)]
pub struct Report {
    pub id: ReportId,
    pub conversation_id: ConversationId,
    /// As it stood when it was reported. Its attachments are copies.
    pub message: Message,
    pub reporter: UserId,
    pub reason: String,
    pub state: ReportState,
    pub created_at: Timestamp,
}

/// Returns the reports in order of id. It leaves out those that are gone, or whose message has expired.
pub async fn read_reports(conn: &Conn, signer: &UrlSigner, ids: Vec<ReportId>) -> Result<Vec<Report>> {
    #[derive(FromQueryResult)]
    struct Row {
        id: ReportId,
        reporter: UserId,
        reason: String,
        state: ReportState,
        created_at: Timestamp,
        message: String,
        files: String,
    }
    let (join, is_expired) = (conn.dialect().join_in_order(), is_expired(conn.dialect()));
    let query = sql!(
        "SELECT r.report_key AS id, u.user_id AS reporter, r.reason, r.state, r.created_at, r.message, r.files FROM reports r \
         {join} events e ON e.conversation_key = r.conversation_key AND e.seq = r.seq {JOIN_EXPIRY} \
         LEFT JOIN users u ON u.user_key = r.reporter_key WHERE NOT {is_expired} AND r.report_key IN (..)"
    );
    let mut rows: Vec<Row> = conn.rows(query.among(ids)).await?;
    rows.sort_by_key(|row| row.id);
    let report = |Row { id, reporter, reason, state, created_at, message, files }| {
        let attachments =
            decode::<Vec<FileFacts>>(&files)?.into_iter().map(|file| signer.sign(file)).collect();
        let message = Message { attachments, ..decode(&message)? };
        Ok(Report {
            id,
            conversation_id: message.conversation_id.clone(),
            message,
            reporter,
            reason,
            state,
            created_at,
        })
    };
    rows.into_iter().map(report).collect()
}

pub(super) async fn read_report(conn: &Conn, signer: &UrlSigner, id: ReportId) -> Result<Report> {
    read_reports(conn, signer, vec![id]).await?.pop().ok_or_else(not_found)
}

pub(super) fn not_found() -> Error {
    Error::NotFound("no such report".to_owned())
}

pub(super) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    // serde's own message could quote the content.
    serde_json::from_str(json).map_err(|_| Error::fault("a report's row holds bad JSON"))
}
