//! An HTTP client for one caller, with shortcuts for common requests.

use std::{
    fmt,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};

use super::{Answer, PATIENCE, Socket, Value, json};

#[derive(Clone)]
pub struct Client {
    pub id: String,
    pub token: String,
    /// The value of the header `Tidings-User`.
    acts_as: Option<String>,
    balancer: Arc<Balancer>,
    http: reqwest::Client,
}

/// Spreads requests and sockets over the replicas, round robin.
#[derive(Default)]
pub(super) struct Balancer {
    pub addresses: Mutex<Vec<SocketAddr>>,
    turn: AtomicUsize,
}

impl Balancer {
    fn next(&self) -> SocketAddr {
        let addresses = self.addresses.lock();
        addresses[self.turn.fetch_add(1, Ordering::Relaxed) % addresses.len()]
    }
}

/// Displays as its path, so that `format!("{chat}/messages")` is a route.
#[derive(Clone)]
pub struct Conversation {
    pub id: String,
}

impl fmt::Display for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/v1/conversations/{}", self.id)
    }
}

/// Percent-encodes text for a path, a query or a header.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Builds an HTTP client that never retries, so that any retry in a test is explicit.
pub(super) fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder().retry(reqwest::retry::never());
    builder.no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}

impl Client {
    pub(super) fn new(balancer: Arc<Balancer>, id: &str, token: &str) -> Self {
        Self { id: id.to_owned(), token: token.to_owned(), acts_as: None, balancer, http: http() }
    }

    /// The same caller, always at this address.
    pub fn at(&self, address: SocketAddr) -> Self {
        Self {
            balancer: Arc::new(Balancer { addresses: vec![address].into(), ..Balancer::default() }),
            ..self.clone()
        }
    }

    /// The same API key, acting as this user.
    pub fn acting_as(&self, id: &str) -> Self {
        Self { id: id.to_owned(), acts_as: Some(escaped(id)), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("http://{}{path}", self.balancer.next()));
        let request = self.acts_as.iter().fold(request, |request, user| request.header("tidings-user", user));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub async fn get(&self, path: &(impl ToString + ?Sized)) -> Answer {
        Answer::of(self.request(Method::GET, &path.to_string())).await
    }

    pub async fn delete(&self, path: &(impl ToString + ?Sized)) -> Answer {
        Answer::of(self.request(Method::DELETE, &path.to_string())).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        Answer::of(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn post_raw(&self, path: &str, body: impl Into<reqwest::Body>) -> Answer {
        Answer::of(self.request(Method::POST, path).body(body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        Answer::of(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch(&self, path: &(impl ToString + ?Sized), body: Value) -> Answer {
        Answer::of(self.request(Method::PATCH, &path.to_string()).json(&body)).await
    }

    pub async fn create(&self, body: Value) -> Conversation {
        let created = self.post("/v1/conversations", body).await.expect(201);
        Conversation { id: created["id"].as_str().unwrap().to_owned() }
    }

    pub async fn direct(&self, other: &Client) -> Conversation {
        self.create(json!({"kind": "direct", "members": [other.id]})).await
    }

    pub async fn group(&self, others: &[&Client]) -> Conversation {
        self.create(
            json!({"kind": "group", "members": others.iter().map(|other| &other.id).collect::<Vec<_>>()}),
        )
        .await
    }

    pub async fn add(&self, chat: &Conversation, user: &Client) -> Answer {
        self.post(&format!("{chat}/members"), json!({"users": [user.id]})).await
    }

    pub async fn remove(&self, chat: &Conversation, user: &Client) -> Answer {
        self.delete(&format!("{chat}/members/{}", user.id)).await
    }

    pub async fn send(&self, chat: &Conversation, body: Value) -> Answer {
        self.post(&format!("{chat}/messages"), body).await
    }

    /// `None` if no answer came.
    pub async fn try_send(&self, chat: &Conversation, body: &Value) -> Option<Answer> {
        Answer::try_of(self.request(Method::POST, &format!("{chat}/messages")).json(body)).await.ok()
    }

    pub async fn say(&self, chat: &Conversation, text: &str) -> Value {
        self.send(chat, json!({"text": text})).await.expect(201)
    }

    pub async fn upload(
        &self,
        chat: &Conversation,
        name: &str,
        content_type: &str,
        body: impl Into<reqwest::Body>,
    ) -> Answer {
        let path = format!("{chat}/files?name={}", escaped(name));
        Answer::of(self.request(Method::POST, &path).header("content-type", content_type).body(body)).await
    }

    /// Uploads a text and sends it. Returns the message.
    pub async fn share(&self, chat: &Conversation, content: &str) -> Value {
        let file =
            self.upload(chat, &format!("{content}.txt"), "text/plain", content.to_owned()).await.expect(201);
        self.send(chat, json!({"attachments": [{"id": file["id"]}]})).await.expect(201)
    }

    /// A request for a file's URL, with no token, to the next replica.
    pub fn fetch(&self, file: &Value) -> RequestBuilder {
        let url = file["url"].as_str().unwrap();
        self.http.get(format!("http://{}{}", self.balancer.next(), &url[url.find("/v1/").unwrap()..]))
    }

    pub async fn download(&self, file: &Value) -> Answer {
        Answer::of(self.fetch(file)).await
    }

    pub async fn mark_read(&self, chat: &Conversation, seq: impl Into<Value>) -> Answer {
        self.put(&format!("{chat}/read"), json!({"seq": seq.into()})).await
    }

    pub async fn hide(&self, chat: &Conversation, seqs: &[u64]) -> Answer {
        self.post(&format!("{chat}/hide"), json!({"seqs": seqs})).await
    }

    /// Queries the history, and returns the messages' `seq`s and `has_more`.
    pub async fn seqs(&self, chat: &Conversation, query: &str) -> (Value, bool) {
        let page = self.get(&format!("{chat}/messages?{query}")).await;
        (super::pluck(&page.items(), "/seq"), page.json["has_more"] == true)
    }

    /// Every message, page by page.
    pub async fn history(&self, chat: &Conversation) -> Vec<Value> {
        self.pages(&format!("{chat}/messages"), "seq").await
    }

    pub async fn events(&self, chat: &Conversation) -> Vec<Value> {
        self.pages(&format!("{chat}/events"), "seq").await
    }

    pub async fn timeline(&self) -> Vec<Value> {
        self.pages("/v1/sync", "user_seq").await
    }

    async fn pages(&self, path: &str, number: &str) -> Vec<Value> {
        let mut items = Vec::<Value>::new();
        let mut epoch = String::new();
        loop {
            let after = items.last().map_or(json!(0), |item| item[number].clone());
            let page = self.get(&format!("{path}?limit=200&after={after}{epoch}")).await;
            epoch = page.json["epoch"].as_str().map(|epoch| format!("&epoch={epoch}")).unwrap_or_default();
            items.extend(page.items());
            if page.json["has_more"] == false {
                return items;
            }
        }
    }

    /// Every item of a list that is paged by cursor. `path` must have a query.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let mut page = self.get(path).await;
        let mut items = page.items();
        while let Some(cursor) = page.json["next"].as_str() {
            page = self.get(&format!("{path}&cursor={cursor}")).await;
            items.extend(page.items());
        }
        items
    }

    /// Opens a WebSocket without sending `hello`.
    pub async fn open(&self) -> Socket {
        Socket::open(self.balancer.next()).await
    }

    /// Sends `hello` with the token and these fields, and waits for `ready`.
    pub async fn hello(&self, mut fields: Value) -> Socket {
        (fields["type"], fields["token"]) = (json!("hello"), json!(self.token));
        let mut socket = self.open().await;
        socket.send(fields).await;
        socket.ready = socket.frame().await;
        let [code, trace_id] = ["code", "trace_id"].map(|field| &socket.ready[field]);
        assert!(socket.ready["type"] == "ready", "hello on /v1/ws answered {code}, trace id {trace_id}");
        socket
    }

    /// Connects, resuming from the device's cursor. A new device starts from now.
    pub async fn connect(&self, device: &str) -> Socket {
        self.hello(json!({"device": device})).await
    }
}
