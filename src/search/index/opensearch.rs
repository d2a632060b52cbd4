//! The search index on OpenSearch, for histories that are too long for the database's scan.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use opensearch::{
    BulkParts, MgetParts, OpenSearch, SearchParts,
    auth::Credentials,
    cert::{Certificate, CertificateValidation},
    http::{
        StatusCode,
        request::JsonBody,
        response::Response,
        transport::{SingleNodeConnectionPool, TransportBuilder},
    },
    indices::{IndicesCreateParts, IndicesPutAliasParts},
};
use percent_encoding::percent_decode_str;
use sea_orm::{ColumnTrait, QueryFilter, QuerySelect};
use serde_json::{Value, json};
use url::Url;

use super::{FoundHits, Index, IndexEntry, IndexQuery, Indexed};
use crate::{
    journal::{floor, live_members},
    model::{AnyError, Epoch, Error, LogPosition, Result, Seq, UserKey},
    platform::Database,
    schema::member,
    telemetry::metric,
    trust,
};

const TIME_LIMIT: Duration = Duration::from_secs(4);
/// Shorter than [`TIME_LIMIT`], so that OpenSearch stops a search before the client gives up on it.
const SEARCH_TIME_LIMIT: &str = "3s";
const NO_INDEX: &str = "index_not_found_exception";
/// The replica counts to ask for, in order. A cluster that balances over three zones refuses the first, since it wants
/// a multiple of three copies. The last leaves the choice to the cluster.
const REPLICA_COUNTS: [Option<&str>; 3] = [Some("0-1"), Some("0-2"), None];
const SHORT_ANSWER: &str = "it did not answer for every entry";

pub struct OpenSearchIndex {
    client: OpenSearch,
    /// Writes go through this alias. If they named a missing index, OpenSearch would create it with the wrong mapping.
    alias: String,
    database: Database,
}

impl OpenSearchIndex {
    /// Validates the URL without connecting.
    pub fn new(url: &str, epoch: &Epoch, database: Database) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.context("bad setting `opensearch_url`: expected https://USER:PASSWORD@HOST:PORT, or http")?;
        let [user, password] = [url.username(), url.password().unwrap_or("")]
            .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        // Remove the credentials, since error messages quote the URL.
        let _ = url.set_username("").and(url.set_password(None));
        let transport =
            TransportBuilder::new(SingleNodeConnectionPool::new(url)).disable_proxy().timeout(TIME_LIMIT);
        let transport =
            if user.is_empty() { transport } else { transport.auth(Credentials::Basic(user, password)) };
        let authorities = trust::added_pem().map(Certificate::from_pem).transpose()?;
        let transport = transport
            .cert_validation(authorities.map_or(CertificateValidation::Default, CertificateValidation::Full))
            .build()
            .context("cannot use `opensearch_url`; its client needs CA certificates, even for http")?;
        Ok(Self {
            client: OpenSearch::new(transport),
            alias: format!("tidings-{epoch}").to_lowercase(),
            database,
        })
    }

    async fn create(&self) -> Result<()> {
        let number = json!({"type": "long"});
        // Index short prefixes, so that searching for one reads one term instead of the union of thousands. The lengths
        // include the two-letter marker that starts every term.
        let prefixes = json!({"min_chars": 3, "max_chars": 5});
        let terms = json!({"type": "text", "analyzer": "whitespace", "index_options": "docs", "norms": false, "index_prefixes": prefixes});
        let fields =
            json!({"terms": terms, "at": number, "conversation": number, "seq": number, "sender": number});
        let indices = self.client.indices();
        let name = format!("{}-1", self.alias);
        let mut refusal = String::new();
        for replicas in REPLICA_COUNTS {
            let body = json!({
                "aliases": {&self.alias: {}},
                "settings": replicas.map_or(json!({}), |range| json!({"auto_expand_replicas": range})),
                "mappings": {"dynamic": "strict", "_source": {"enabled": false}, "properties": fields},
            });
            let (status, body) =
                received(indices.create(IndicesCreateParts::Index(&name)).body(body).send().await).await?;
            if status.is_success() {
                tracing::info!(
                    index = name,
                    "made an empty search index; `tidings reindex` adds any earlier messages"
                );
                return Ok(());
            }
            // Another replica has just made it, or it was restored from a snapshot without its alias.
            if body["error"]["type"] == "resource_already_exists_exception" {
                let names = [&*name];
                let alias =
                    indices.put_alias(IndicesPutAliasParts::IndexName(&names, &self.alias)).body(json!({}));
                return answer(alias.send().await, "").await.map(drop);
            }
            refusal = format!("it refuses to make the index: {status} {}", explained(&body["error"]));
            if status != StatusCode::BAD_REQUEST {
                break;
            }
        }
        Err(unavailable(refusal))
    }

    /// Checks that the index exists or can be made, and can be both searched and written.
    async fn check_index(&self) -> Result<()> {
        let alias = [&*self.alias];
        let search = self
            .client
            .search(SearchParts::Index(&alias))
            .body(json!({"size": 0, "track_total_hits": false}));
        if answer(search.send().await, NO_INDEX).await?.is_none() {
            return self.create().await;
        }
        // Deleting an entry that cannot exist meets the blocks and the permissions that a write would.
        let delete = JsonBody::new(json!({"delete": {"_id": "0-0"}}));
        let done =
            answer(self.client.bulk(BulkParts::Index(&self.alias)).body(vec![delete]).send().await, "")
                .await?;
        match &done.unwrap_or_default()["items"][0]["delete"]["error"] {
            Value::Null => Ok(()),
            error => Err(unavailable(format!("it takes no writes: {}", explained(error)))),
        }
    }

    /// Builds the filters that restrict a search to what the user may read, or `None` if they are in no conversation.
    /// It uses a script, since a range for each conversation could exceed the limit on a query's clauses.
    async fn readable_by(&self, user: UserKey) -> Result<Option<[Value; 2]>> {
        let members = live_members()
            .select_only()
            .columns([member::Column::ConversationKey, member::Column::FirstSeq, member::Column::ClearedSeq])
            .filter(member::Column::UserKey.eq(user));
        let members: Vec<(i64, Seq, Seq)> = members.into_tuple().all(&self.database).await?;
        let floors = members.iter().map(|&(key, first, cleared)| (key.to_string(), floor(first, cleared).0));
        let floors: HashMap<_, _> = floors.filter(|(_, floor)| *floor > 0).collect();
        let source = "doc['seq'].value > params.floors.getOrDefault('' + doc['conversation'].value, 0)";
        Ok((!members.is_empty()).then(|| {
            [
                json!({"terms": {"conversation": Vec::from_iter(members.iter().map(|member| member.0))}}),
                json!({"script": {"script": {"source": source, "params": {"floors": floors}}}}),
            ]
        }))
    }

    /// Writes the entries in one bulk request, and returns a result for each.
    async fn bulk(&self, entries: &[IndexEntry]) -> Result<Vec<Value>> {
        let lines = entries.iter().flat_map(|IndexEntry { document, terms }| {
            let conversation = document.conversation.0;
            let seq = document.seq.0;
            // `external_gte` overwrites an equal version, so that a reindex repairs a damaged entry.
            let action = json!({"_id": id_of((document.conversation, document.seq)), "version": document.version, "version_type": "external_gte"});
            let at = document.created_at.millis();
            let sender = document.sender.0;
            [json!({"index": action}), json!({"terms": terms, "at": at, "conversation": conversation, "seq": seq, "sender": sender})]
        });
        let bulk = self
            .client
            .bulk(BulkParts::Index(&self.alias))
            .require_alias(true)
            .body(lines.map(JsonBody::new).collect());
        let mut done = answer(bulk.send().await, "").await?.unwrap_or_default();
        let items = done["items"].as_array_mut().filter(|items| items.len() == entries.len());
        Ok(items
            .ok_or_else(|| unavailable(SHORT_ANSWER))?
            .iter_mut()
            .map(|item| item["index"].take())
            .collect())
    }
}

#[async_trait]
impl Index for OpenSearchIndex {
    async fn write(&self, entries: &[IndexEntry]) -> Result<Vec<(LogPosition, String)>> {
        let mut results = self.bulk(entries).await?;
        if results.iter().any(|result| result["error"]["type"] == NO_INDEX) {
            self.create().await?;
            results = self.bulk(entries).await?;
        }
        let mut refused = Vec::new();
        for (IndexEntry { document, .. }, result) in entries.iter().zip(results) {
            // Use only the error's type, since its reason can quote the message's terms.
            let cause = result["error"]["type"].as_str().unwrap_or("an unknown error");
            match result["status"].as_u64() {
                // 409 means that the index already has a newer version.
                Some(200 | 201 | 409) => {}
                Some(400) if cause != "index_closed_exception" => refused
                    .push(((document.conversation, document.seq), format!("OpenSearch refused it: {cause}"))),
                _ => return Err(unavailable(cause)),
            }
        }
        Ok(refused)
    }

    async fn read(&self, messages: BTreeSet<LogPosition>) -> Result<HashMap<LogPosition, Indexed>> {
        let mut indexed = HashMap::new();
        if messages.is_empty() {
            return Ok(indexed);
        }
        let ids: Vec<_> = messages.iter().copied().map(id_of).collect();
        let get = self.client.mget(MgetParts::Index(&self.alias)).body(json!({"ids": ids}));
        let got = answer(get.send().await, "").await?.unwrap_or_default();
        let documents = got["docs"].as_array().filter(|documents| documents.len() == messages.len());
        for (position, document) in
            messages.into_iter().zip(documents.ok_or_else(|| unavailable(SHORT_ANSWER))?)
        {
            if let Some(cause) = document["error"]["type"].as_str().filter(|cause| *cause != NO_INDEX) {
                return Err(unavailable(cause));
            }
            let version = document["_version"].as_i64();
            indexed.extend(version.map(|version| (position, Indexed { version: Seq(version), terms: None })));
        }
        Ok(indexed)
    }

    async fn find(&self, question: &IndexQuery<'_>) -> Result<FoundHits> {
        let terms = question.terms.iter().map(|term| {
            let has = |text| json!({(if term.is_prefix { "prefix" } else { "term" }): {"terms": text}});
            if term.alternative.is_some() {
                json!({"bool": {"should": term.either().map(has)}})
            } else {
                has(&term.text)
            }
        });
        let mut filters: Vec<_> = terms.collect();
        filters.extend(question.sender.map(|sender| json!({"term": {"sender": sender.0}})));
        filters.extend(question.conversation.map(|key| json!({"term": {"conversation": key.0}})));
        if let Some(reader) = question.reader {
            let Some(readable) = self.readable_by(reader).await? else {
                return Ok(FoundHits { hits: Vec::new(), rest: None });
            };
            filters.extend(readable);
        }
        let body = json!({
            "query": {"bool": {"filter": filters}},
            "sort": [{"at": "desc"}, {"conversation": "desc"}, {"seq": "desc"}],
            "search_after": question.before,
            "size": question.count,
            "timeout": SEARCH_TIME_LIMIT,
            "track_total_hits": false,
        });
        let alias = [&*self.alias];
        let search =
            self.client.search(SearchParts::Index(&alias)).allow_partial_search_results(false).body(body);
        let Some(found) = answer(search.send().await, NO_INDEX).await? else {
            // An empty result is true only if the index can be made. Otherwise messages are waiting for it.
            return self.create().await.map(|()| FoundHits { hits: Vec::new(), rest: None });
        };
        let hits = found["hits"]["hits"].as_array().into_iter().flatten();
        let hits = hits.map(|hit| serde_json::from_value(hit["sort"].clone()).map_err(unavailable));
        Ok(FoundHits { hits: hits.collect::<Result<_>>()?, rest: None })
    }

    fn is_in_database(&self) -> bool {
        false
    }

    async fn check(&self) -> Option<Result<()>> {
        Some(self.check_index().await)
    }
}

fn id_of((conversation, seq): LogPosition) -> String {
    format!("{}-{}", conversation.0, seq.0)
}

/// Returns the response's JSON, or `None` for an error of the type `harmless`. The status is checked here because the
/// client library treats every status as success.
async fn answer(sent: Result<Response, opensearch::Error>, harmless: &str) -> Result<Option<Value>> {
    let (status, body) = received(sent).await?;
    match body["error"]["type"].as_str() {
        _ if status.is_success() => Ok(Some(body)),
        Some(cause) if cause == harmless => Ok(None),
        cause => Err(unavailable(format!("{status} {}", cause.unwrap_or_default()))),
    }
}

/// The body is null for an error that is not JSON, such as a proxy's.
async fn received(sent: Result<Response, opensearch::Error>) -> Result<(StatusCode, Value)> {
    let response = sent.map_err(|error| unavailable(format!("{:#}", anyhow::Error::new(error))))?;
    let status = response.status_code();
    match response.json().await {
        Err(error) if status.is_success() => Err(unavailable(error)),
        body => Ok((status, body.unwrap_or_default())),
    }
}

/// An error with its reason. Use it only for requests without terms, since a reason may quote them.
fn explained(error: &Value) -> String {
    ["type", "reason"].map(|field| error[field].as_str().unwrap_or_default()).join(": ")
}

fn unavailable(cause: impl Into<AnyError>) -> Error {
    metric::DEPENDENCY_FAILURES.add_to(["opensearch"], 1);
    Error::service_unavailable("OpenSearch", cause)
}
