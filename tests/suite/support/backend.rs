//! A mock of an app's backend, which Tidings calls for JWKS keys and webhooks.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use parking_lot::Mutex;
use standardwebhooks::Webhook;
use tokio::{net::TcpListener, task::JoinHandle};

use super::{Proxy, Value, eventually, json};

pub(super) const SECRET: &str = "whsec_dGhlLXdlYmhvb2stc2VjcmV0LW9mLXRoZS1zdWl0ZQ==";

pub struct Backend {
    pub network: Proxy,
    serving: JoinHandle<()>,
}

impl Backend {
    pub async fn serving(router: Router) -> Self {
        let listener = TcpListener::bind(SocketAddr::from(([127, 0, 0, 1], 0))).await.unwrap();
        let network = Proxy::to(listener.local_addr().unwrap()).await;
        Self { network, serving: tokio::spawn(async { axum::serve(listener, router).await.unwrap() }) }
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook?token=planted", self.network.address)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

/// A webhook's endpoint. It checks each signature with the specification's own library.
pub struct Hooks {
    pub backend: Backend,
    state: Arc<Mutex<Seen>>,
}

struct Seen {
    answer: fn(&str) -> u16,
    retry_after: &'static str,
    requests: Vec<Request>,
}

#[derive(Clone)]
pub struct Request {
    pub id: String,
    pub items: Vec<Value>,
    pub bytes: usize,
    pub status: u16,
}

impl Hooks {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(Seen { answer: |_| 204, retry_after: "", requests: Vec::new() }));
        let seen = state.clone();
        let receive = async move |headers: HeaderMap, body: String| {
            Webhook::new(SECRET).unwrap().verify(body.as_bytes(), &headers).unwrap();
            assert_eq!(headers["content-type"], "application/json");
            let items = serde_json::from_str::<Value>(&body).unwrap()["items"].as_array().unwrap().clone();
            let id = headers["webhook-id"].to_str().unwrap().to_owned();
            let mut seen = seen.lock();
            let status = (seen.answer)(&body);
            seen.requests.push(Request { id, items, bytes: body.len(), status });
            (
                StatusCode::from_u16(status).unwrap(),
                [("location", "/elsewhere"), ("retry-after", seen.retry_after)],
            )
                .into_response()
        };
        let router = Router::new().route("/hook", axum::routing::post(receive)).fallback(StatusCode::OK);
        Self { backend: Backend::serving(router).await, state }
    }

    /// Returns an entry for the `webhooks` setting. Empty `types` subscribes to every type.
    pub fn setting(&self, name: &str, types: &[&str]) -> Value {
        json!({"name": name, "url": self.backend.url(), "secret": SECRET, "types": (!types.is_empty()).then_some(types)})
    }

    /// Sets the function that picks the response status from a request's body.
    pub fn answer(&self, answer: fn(&str) -> u16) {
        self.state.lock().answer = answer;
    }

    pub fn set_retry_after(&self, value: &'static str) {
        self.state.lock().retry_after = value;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    /// The accepted events, without duplicates, in order of arrival.
    pub fn taken(&self) -> Vec<Value> {
        let mut ids = BTreeSet::new();
        let taken = self.requests().into_iter().filter(|request| request.status < 300);
        taken.flat_map(|request| request.items).filter(|event| ids.insert(event["id"].to_string())).collect()
    }

    /// Waits for at least `count` accepted events, and returns them in `seq` order.
    pub async fn await_taken(&self, count: usize) -> Vec<Value> {
        eventually("the webhook's events", async || self.taken().len() >= count).await;
        let mut taken = self.taken();
        taken.sort_by_key(|event| event["seq"].as_u64());
        taken
    }
}
