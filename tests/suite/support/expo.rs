//! The simplest push provider, for tests that need notifications but are not about them. Those are in `tests/push`.

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use super::{Backend, Client};

/// Accepts every notification.
pub struct ExpoStandIn {
    _backend: Backend,
    url: String,
}

impl ExpoStandIn {
    pub async fn start() -> Self {
        let accept = async |Json(pushes): Json<Vec<Value>>| {
            Json(json!({"data": vec![json!({"status": "ok"}); pushes.len()]}))
        };
        let backend = Backend::serving(Router::new().route("/--/api/v2/push/send", post(accept))).await;
        Self { url: format!("http://{}", backend.network.address), _backend: backend }
    }

    pub fn settings(&self) -> [(&str, &str); 3] {
        [
            ("NOTIFICATIONS__EXPO__ENABLED", "true"),
            ("NOTIFICATIONS__EXPO__URL", &self.url),
            ("WEBHOOK_DELIVERY__NOTIFY_SECONDS", "0.05"),
        ]
    }
}

impl Client {
    /// Registers an Expo token, and changes a preference.
    pub async fn want_notifications(&self, device: &str) {
        let token = json!({"provider": "expo", "token": format!("ExponentPushToken[{device}]")});
        self.put(&format!("/v1/devices/{device}/push"), token).await.expect(204);
        self.patch("/v1/me/notifications", json!({"preview": false})).await.ok();
    }
}
