//! S3 permissions and credentials. A stand-in plays AWS here, since SeaweedFS has neither its 403 for a missing object
//! nor its roles.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::IntoResponse,
};
use parking_lot::Mutex;

use crate::support::*;

const SESSION_TOKEN: &str = "the-session-token";

#[derive(Default)]
struct Objects {
    stored: BTreeMap<String, Bytes>,
    denied: Option<Method>,
}

/// A bucket whose credentials are temporary, and may not list it. It also hands those credentials to a pod.
struct Bucket {
    backend: Backend,
    objects: Arc<Mutex<Objects>>,
}

impl Bucket {
    async fn start() -> Self {
        let objects = Arc::<Mutex<Objects>>::default();
        let shared = objects.clone();
        let serve = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let (mut objects, path) = (shared.lock(), uri.path().to_owned());
            let has_token = headers.get("x-amz-security-token").is_some_and(|token| token == SESSION_TOKEN);
            let tags = [("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
            match (method.as_str(), objects.stored.get(&path).cloned()) {
                _ if !has_token || objects.denied.as_ref() == Some(&method) => {
                    StatusCode::FORBIDDEN.into_response()
                }
                ("PUT", _) => {
                    objects.stored.insert(path, body);
                    tags.into_response()
                }
                ("DELETE", _) => {
                    objects.stored.remove(&path);
                    StatusCode::NO_CONTENT.into_response()
                }
                (_, Some(bytes)) => (tags, bytes).into_response(),
                (_, None) => StatusCode::FORBIDDEN.into_response(),
            }
        };
        let credentials = async |headers: HeaderMap| {
            assert_eq!(headers["authorization"], "the-pods-token");
            let keys = json!({"AccessKeyId": "a", "SecretAccessKey": "b", "Token": SESSION_TOKEN, "Expiration": "2999-01-01T00:00:00Z"});
            keys.to_string()
        };
        let router = Router::new().route("/credentials", axum::routing::get(credentials)).fallback(serve);
        Self { backend: Backend::serving(router).await, objects }
    }

    fn endpoint(&self) -> String {
        format!("http://{}", self.backend.network.address)
    }
}

#[tokio::test]
async fn a_restore_needs_no_listing_and_names_a_missing_permission_before_it_changes_anything() {
    let mut server = Server::on(Store::sqlite(), &[]).await;
    let (ann, bo, chat) = server.chatting().await;
    let file = ann.share(&chat, "kept").await["attachments"][0].take();
    let backup = server.store.folder.path().join("backup");
    finish(server.command().arg("backup").arg(&backup)).await.unwrap();
    server.stop().await;

    let bucket = Bucket::start().await;
    for (name, value) in Service::s3_settings(&bucket.endpoint()) {
        server.set(name, value);
    }
    server.set("S3__SESSION_TOKEN", SESSION_TOKEN);
    let restore =
        async |server: &Server| finish(server.command().args(["restore", "--replace"]).arg(&backup)).await;
    let before = files_in(&server.store.data_dir());
    for (method, permission) in
        [(Method::PUT, "s3:PutObject"), (Method::HEAD, "s3:GetObject"), (Method::DELETE, "s3:DeleteObject")]
    {
        bucket.objects.lock().denied = Some(method);
        let error = restore(&server).await.unwrap_err();
        assert!(error.contains(permission), "{error}");
        assert_eq!(files_in(&server.store.data_dir()), before);
    }
    bucket.objects.lock().denied = None;
    restore(&server).await.unwrap();

    bucket.objects.lock().denied = Some(Method::PUT);
    server.launch().await;
    assert_eq!(bo.download(&file).await.text, "kept");
    let told = server.status().await["dependencies"]["files"].to_string();
    assert!(told.contains("down") && told.contains("s3:PutObject"), "{told}");
    bucket.objects.lock().denied = None;
    server.await_dependency("files", "up").await;
}

#[tokio::test]
async fn a_pods_role_is_used_when_the_settings_ask_for_it() {
    let bucket = Bucket::start().await;
    let (endpoint, store) = (bucket.endpoint(), Store::sqlite());
    let token_file = store.folder.path().join("token");
    std::fs::write(&token_file, "the-pods-token").unwrap();
    let settings = [
        ("S3__BUCKET", "tidings"),
        ("S3__ENDPOINT", &endpoint),
        ("S3__MACHINE_ROLE", "true"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("{endpoint}/credentials")),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token_file.to_str().unwrap()),
        // If the two above were ever ignored, the client must still ask nobody but the stand-in.
        ("AWS_METADATA_ENDPOINT", &endpoint),
    ];
    let server = Server::on(store, &settings).await;
    let (ann, bo, chat) = server.chatting().await;
    assert_eq!(bo.download(&ann.share(&chat, "by role").await["attachments"][0]).await.text, "by role");
    assert!(bucket.objects.lock().stored.values().any(|bytes| bytes == "by role"));
}
