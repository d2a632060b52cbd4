//! What hosting platforms and their load balancers bring: their variables, private CAs and idle connections.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

#[tokio::test]
async fn a_platforms_database_stops_a_new_sqlite_database_and_not_an_existing_one() {
    let store = Store::sqlite();
    let attached = ("DATABASE_URL", "mysql://u:31337@db.example/chat");
    let error = finish(store.command().envs([attached])).await.unwrap_err();
    assert!(error.contains("set TIDINGS_DATABASE_URL") && !error.contains("31337"), "{error}");
    assert!(!store.data_dir().join("tidings.db").exists());

    Server::on(store.clone(), &[]).await.stop().await;
    let port = free_port().to_string();
    let platform = [attached, ("PORT", &port), ("TIDINGS_LISTEN", "127.0.0.1"), ("TIDINGS_CONFIG", "")];
    let mut serve = store.command();
    let _server = serve
        .envs(platform)
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually("its health", async || finish(store.command().envs(platform).arg("health")).await.is_ok())
        .await;
    TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap();
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_its_setting() {
    let server = Server::alone(&[("LIMITS__IDLE_SECONDS", "1")]).await;
    let mut connection = TcpStream::connect(server.address()).await.unwrap();
    connection.write_all(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    within("the connection to close", connection.read_to_string(&mut answer)).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

#[tokio::test]
async fn a_ca_file_without_a_certificate_is_refused() {
    let certificate = Certificate::generate();
    for path in [&*certificate.key_file, "/nowhere"] {
        let error = finish(Store::sqlite().command().env("TIDINGS_CA_FILE", path)).await.unwrap_err();
        assert!(error.contains("`ca_file`"), "{error}");
    }
}

/// Every HTTPS client is pointed at one server, which answers 404 to whatever completes a handshake.
#[tokio::test]
async fn a_ca_file_adds_to_the_systems_authorities_for_every_http_client() {
    let (private, public) = (Certificate::generate(), Certificate::generate());
    let [by_ca_file, by_system] = [private.serve_https(), public.serve_https()];
    let url = format!("https://{}", by_ca_file.address);
    let webhook =
        |name, url: &str| json!({"name": name, "url": url, "secret": format!("whsec_{}", "A".repeat(32))});
    let webhooks = json!([
        webhook("a", &format!("{url}/hook")),
        webhook("b", &format!("https://{}/hook", by_system.address))
    ]);
    let settings = [
        ("CA_FILE", &*private.file),
        ("SSL_CERT_FILE", &public.file),
        ("WEBHOOKS", &webhooks.to_string()),
        ("JWKS__URL", &format!("{url}/keys")),
        ("JWKS__ISSUER", "a"),
        ("JWKS__AUDIENCE", "a"),
        ("SEARCH__ENABLED", "true"),
        ("OPENSEARCH_URL", &url),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
    ];
    let server = Server::on(Store::sqlite(), &[&settings[..], &Service::s3_settings(&url)].concat()).await;
    server.chatting().await;
    for path in ["/hook", "/keys", "/_search", "/v1/metrics", "/files/probe"] {
        eventually(path, async || by_ca_file.has_seen(path)).await;
    }
    eventually("the other webhook", async || by_system.has_seen("/hook")).await;
}
