//! A before-write hook. It checks each signature with the specification's own library.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use parking_lot::Mutex;
use standardwebhooks::Webhook;
use tokio::sync::watch;

use super::{Backend, Server, Value, backend::SECRET, eventually};

/// Gives the status and the body of the answer to a request.
type Rule = Box<dyn Fn(&Value) -> (u16, String) + Send>;

pub struct CheckHook {
    pub backend: Backend,
    rule: Arc<Mutex<Rule>>,
    requests: Arc<Mutex<Vec<Value>>>,
    /// A request that contains this text is not answered until the text changes.
    held: watch::Sender<Option<&'static str>>,
}

impl CheckHook {
    /// It allows everything until it is told otherwise.
    pub async fn start() -> Self {
        let rule =
            Arc::new(Mutex::new(Box::new(|_: &Value| (200_u16, r#"{"allow":true}"#.to_owned())) as Rule));
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let (held, holding) = watch::channel(None);
        let state = (rule.clone(), requests.clone(), holding);
        let receive = async move |headers: HeaderMap, body: String| {
            let (rule, requests, mut holding) = state;
            Webhook::new(SECRET).unwrap().verify(body.as_bytes(), &headers).unwrap();
            let request: Value = serde_json::from_str(&body).unwrap();
            requests.lock().push(request.clone());
            let _ = holding.wait_for(|text| text.is_none_or(|text| !body.contains(text))).await;
            let (status, answer) = (rule.lock())(&request);
            (StatusCode::from_u16(status).unwrap(), answer)
        };
        let backend = Backend::serving(Router::new().route("/hook", axum::routing::post(receive))).await;
        Self { backend, rule, requests, held }
    }

    pub fn settings(&self) -> [(&'static str, String); 3] {
        let timeout = "10".to_owned();
        [
            ("BEFORE_WRITE__URL", self.backend.url()),
            ("BEFORE_WRITE__SECRET", SECRET.to_owned()),
            ("BEFORE_WRITE__TIMEOUT_SECONDS", timeout),
        ]
    }

    pub async fn server(&self, more: &[(&str, &str)]) -> Server {
        let own = self.settings();
        Server::with(&Vec::from_iter(
            own.iter().map(|(name, value)| (*name, &**value)).chain(more.iter().copied()),
        ))
        .await
    }

    pub fn answer(&self, rule: impl Fn(&Value) -> Value + Send + 'static) {
        *self.rule.lock() = Box::new(move |request| (200, rule(request).to_string()));
    }

    pub fn answer_raw(&self, status: u16, body: &'static str) {
        *self.rule.lock() = Box::new(move |_| (status, body.to_owned()));
    }

    pub fn hold(&self, text: Option<&'static str>) {
        self.held.send_replace(text);
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.requests.lock())
    }

    pub async fn await_requests(&self, count: usize) {
        eventually("the hook's requests", async || self.requests.lock().len() >= count).await;
    }
}
