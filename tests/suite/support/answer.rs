//! An HTTP response, with assertions. An unexpected response is reported by its status, code, route and trace id, and
//! never by its token, ids or text.

use std::fmt;

use reqwest::{RequestBuilder, header::HeaderMap};

use super::Value;

/// In a path, each of these is followed by an id.
const COLLECTIONS: [&str; 13] = [
    "bans",
    "blocks",
    "contacts",
    "conversations",
    "devices",
    "files",
    "invites",
    "members",
    "messages",
    "pins",
    "reactions",
    "reports",
    "users",
];

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
    route: String,
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [code, trace_id] = ["code", "trace_id"].map(|field| self.json[field].as_str().unwrap_or("-"));
        write!(f, "{} answered {}, code {code}, trace id {trace_id}", self.route, self.status)
    }
}

impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        Self::try_of(request).await.unwrap_or_else(|failure| panic!("{failure}"))
    }

    /// Fails if no answer came.
    pub async fn try_of(request: RequestBuilder) -> Result<Self, String> {
        let (client, request) = request.build_split();
        let request = request.unwrap();
        let route = format!("{} {}", request.method(), without_ids(request.url().path()));
        let failed = |error: reqwest::Error| format!("{route} got no answer: {:?}", error.without_url());
        let response = client.execute(request).await.map_err(failed)?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await.map_err(failed)?;
        Ok(Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text, route })
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert!(self.status == status, "expected {status}, but {self:?}");
        self.json.clone()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.expect(200)
    }

    #[track_caller]
    pub fn items(&self) -> Vec<Value> {
        self.ok()["items"].as_array().unwrap().clone()
    }

    /// Asserts a well-formed problem with this status and code.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> &Self {
        let problem = self.expect(status);
        assert!(problem["status"] == status && problem["code"] == code, "expected {code}, but {self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(problem["trace_id"].as_str().unwrap().len(), 32);
        assert!(problem["title"].is_string() && problem["detail"].is_string());
        assert_eq!(self.headers.contains_key("retry-after"), matches!(status, 429 | 503));
        self
    }

    #[track_caller]
    pub fn naming(&self, cause: &str) {
        assert!(
            self.json["detail"].as_str().unwrap().contains(cause),
            "{self:?}, and did not name its cause"
        );
    }

    #[track_caller]
    pub fn invalid(&self, cause: &str) {
        self.refused(400, "invalid_request").naming(cause);
    }

    #[track_caller]
    pub fn forbidden(&self, reason: &str) {
        assert_eq!(self.refused(403, "forbidden").json["reason"], reason, "{self:?}");
    }

    #[track_caller]
    pub fn no_conversation(&self) {
        self.refused(404, "conversation_not_found");
    }
}

fn without_ids(path: &str) -> String {
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        let is_id = segments.last().is_some_and(|last| COLLECTIONS.contains(last));
        segments.push(if is_id { "{}" } else { segment });
    }
    segments.join("/")
}
