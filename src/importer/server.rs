//! The importer's calls to the server. In a dry run it makes only those that read.

use std::{cell::Cell, collections::BTreeMap, fs::File, io::Seek, time::Duration};

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    client::{Api, Refusal},
    config::Limits,
    messages::{ConversationStatus, ImportLookup, ImportQuery},
    model::{ClientId, ConversationId, Role, UserId},
};

/// This many ids fit in a request at the default `limits.body_bytes`.
pub const IDS_PER_REQUEST: usize = 500;
/// A large batch is cheaper for each message, and a small one is sooner out of a live send's way.
pub const BATCH_MAX: usize = 1000;
const BATCH_WHILE_IN_USE: usize = 32;
const FIRST_BATCH: usize = 200;
const PAUSE_MAX: Duration = Duration::from_secs(1);
const UPLOAD_TIME_LIMIT: Duration = Duration::from_secs(600);

/// The outer error ends the import, and the inner one concerns only this request.
pub type Written<T = ()> = Result<Result<T, Refusal>>;

pub struct Server {
    api: Api,
    batch_size: Cell<usize>,
    pub is_dry_run: bool,
    /// Only those that `/v1/features` reports are the server's.
    pub limits: Limits,
    /// For how long it keeps messages, unless that is for ever.
    pub message_lifetime: Option<Duration>,
}

impl Server {
    pub async fn connect(api: Api, is_dry_run: bool) -> Result<Self> {
        let features = api.get(api.route(&["v1", "features"])).await?;
        anyhow::ensure!(
            features.get("body_bytes").is_some(),
            "the server is too old to import; upgrade it first"
        );
        let mut limits = json!(Limits::default());
        for (name, limit) in limits.as_object_mut().into_iter().flatten() {
            *limit = features.get(name).unwrap_or(limit).clone();
        }
        let message_lifetime =
            features["message_seconds"].as_u64().filter(|seconds| *seconds > 0).map(Duration::from_secs);
        let server = Self {
            api,
            batch_size: Cell::new(FIRST_BATCH),
            is_dry_run,
            message_lifetime,
            limits: serde_json::from_value(limits)?,
        };
        // This finds a wrong key before the archive is read.
        server.look_up(&ImportQuery::default()).await.map(|_| server)
    }

    pub async fn look_up(&self, query: &ImportQuery) -> Result<ImportLookup> {
        let request =
            || self.api.request(Method::POST, self.api.route(&["v1", "import", "lookup"])).json(query);
        Ok(serde_json::from_slice(&self.api.insist(|| Ok(request())).await??.body)?)
    }

    /// Looks up a conversation, and any number of source ids in it.
    pub async fn status(&self, id: &ConversationId, ids: &[ClientId]) -> Result<Option<ConversationStatus>> {
        let mut status = None::<ConversationStatus>;
        for some in ids.chunks(IDS_PER_REQUEST).chain(ids.is_empty().then_some(ids)) {
            let query = ImportQuery {
                conversation_id: Some(id.clone()),
                client_ids: some.to_vec(),
                ..Default::default()
            };
            let Some(mut next) = self.look_up(&query).await?.conversation else { return Ok(None) };
            next.messages.extend(status.into_iter().flat_map(|earlier| earlier.messages));
            status = Some(next);
        }
        Ok(status)
    }

    pub async fn members(&self, id: &ConversationId) -> Result<BTreeMap<UserId, Role>> {
        #[derive(Deserialize)]
        struct Member {
            user: UserId,
            role: Role,
        }
        #[derive(Deserialize)]
        struct Page {
            items: Vec<Member>,
            next: Option<String>,
        }
        let (mut members, mut cursor) = (BTreeMap::new(), None);
        loop {
            let mut url = self.api.route(&["v1", "conversations", id.as_ref(), "members"]);
            url.query_pairs_mut()
                .append_pair("limit", "200")
                .extend_pairs(cursor.map(|cursor| ("cursor", cursor)));
            let page = self.api.insist(|| Ok(self.api.request(Method::GET, url.clone()))).await??;
            let Page { items, next } = serde_json::from_slice(&page.body)?;
            members.extend(items.into_iter().map(|member| (member.user, member.role)));
            cursor = next;
            if cursor.is_none() {
                return Ok(members);
            }
        }
    }

    /// Sends a request under `/v1`, and returns the answer, which is null if it is empty or this is a dry run.
    pub async fn write(&self, method: Method, path: &[&str], body: &impl Serialize) -> Written<Value> {
        if self.is_dry_run {
            return Ok(Ok(Value::Null));
        }
        let url = self.api.route(&[&["v1"], path].concat());
        let answer = self.api.insist(|| Ok(self.api.request(method.clone(), url.clone()).json(body))).await?;
        Ok(answer.map(|answer| serde_json::from_slice(&answer.body).unwrap_or_default()))
    }

    /// How many messages the next batch should have.
    pub fn batch_size(&self) -> usize {
        self.batch_size.get()
    }

    /// Sends a batch of messages. While users are writing, it keeps the batches small and leaves the database to them
    /// in between.
    pub async fn import(&self, id: &ConversationId, batch: &impl Serialize) -> Written {
        if self.is_dry_run {
            return Ok(Ok(()));
        }
        let (url, started) =
            (self.api.route(&["v1", "conversations", id.as_ref(), "import"]), Instant::now());
        let answer = self.api.insist(|| Ok(self.api.request(Method::POST, url.clone()).json(batch))).await?;
        let is_in_use = answer
            .as_ref()
            .is_ok_and(|answer| answer.headers.get("tidings-in-use").is_some_and(|value| value == "true"));
        self.batch_size.set(if is_in_use {
            BATCH_WHILE_IN_USE
        } else {
            BATCH_MAX.min(self.batch_size.get() * 2)
        });
        if is_in_use {
            sleep(started.elapsed().min(PAUSE_MAX)).await;
        }
        Ok(answer.map(drop))
    }

    pub async fn relate(&self, route: &str, user: &UserId, other: &UserId) -> Written {
        if self.is_dry_run {
            return Ok(Ok(()));
        }
        let url = self.api.route(&["v1", route, other.as_ref()]);
        let user = utf8_percent_encode(user.as_ref(), NON_ALPHANUMERIC).to_string();
        let request = || Ok(self.api.request(Method::PUT, url.clone()).header("tidings-user", &user));
        Ok(self.api.insist(request).await?.map(drop))
    }

    /// Uploads a file as it is, and returns its id. It must not be called in a dry run.
    pub async fn upload(
        &self,
        id: &ConversationId,
        name: &str,
        content_type: &str,
        file: &File,
    ) -> Written<String> {
        let mut url = self.api.route(&["v1", "conversations", id.as_ref(), "files"]);
        url.query_pairs_mut().append_pair("name", name).append_pair("original", "true");
        let request = || {
            let mut file = file.try_clone()?;
            file.rewind()?;
            let post = self.api.request(Method::POST, url.clone()).header(CONTENT_TYPE, content_type);
            Ok(post.timeout(UPLOAD_TIME_LIMIT).body(tokio::fs::File::from_std(file)))
        };
        let id_in =
            |answer: &[u8]| Some(serde_json::from_slice::<Value>(answer).ok()?["id"].as_str()?.to_owned());
        match self.api.insist(request).await? {
            Ok(answer) => id_in(&answer.body).context("the server gave an upload no id").map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }
}
