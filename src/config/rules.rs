//! Validation of the settings beyond their types, including the rules that involve several settings.

use std::{collections::HashSet, time::Duration};

use super::Settings;

const SECRET_BYTES_MIN: usize = 32;

/// Returns the key of the first invalid setting, and what is wrong with it.
pub fn first_problem(settings: &Settings) -> Option<(&'static str, &'static str)> {
    let long = |secret: &super::Secret| secret.expose().len() >= SECRET_BYTES_MIN;
    let too_short = "must have at least 32 bytes (try `openssl rand -hex 32`)";
    let needed = "required with MySQL, and the same on every replica; for data that began on SQLite use the file of this name in the data folder, and otherwise `openssl rand -hex 32`";
    let on_sqlite = settings.database_url.is_none();
    let Settings { api_keys, before_write, limits, jwks, s3, webhooks, .. } = settings;
    let is_printable = |key: &super::Secret| key.expose().chars().all(|c| (' '..='~').contains(&c));
    let mut keys = api_keys.iter().map(|api| &api.key).chain(&settings.admin_key);
    let mut distinct = HashSet::new();
    let web_url = "expected a URL that starts with https:// or http://";
    let with_jwks =
        |names: &[String]| jwks.url.is_none() || !names.is_empty() && !names.iter().any(String::is_empty);
    let with_bucket = "required with `s3.bucket`, unless `s3.machine_role` is set";
    let needs_no_keys = s3.bucket.is_none() || s3.machine_role;
    let super::Notifications { apns, fcm, expo, web, .. } = &settings.notifications;
    let goes_with_key = |value: &Option<String>| {
        let is_word =
            |text: &String| !text.is_empty() && text.chars().all(|letter| letter.is_ascii_graphic());
        value.iter().all(is_word) && value.is_some() == apns.key.is_some()
    };
    let with_key = "it goes together with `notifications.apns.key`, and has no spaces";
    let has_provider =
        apns.key.is_some() || fcm.service_account.is_some() || expo.enabled || web.subject.is_some();
    let rules = [
        ("notifications.apns.key_id", goes_with_key(&apns.key_id), with_key),
        ("notifications.apns.team_id", goes_with_key(&apns.team_id), with_key),
        ("notifications.apns.topic", goes_with_key(&apns.topic), with_key),
        ("notifications.apns.url", is_web_url(&apns.url), web_url),
        ("notifications.apns.sandbox_url", is_web_url(&apns.sandbox_url), web_url),
        ("notifications.fcm.url", is_web_url(&fcm.url), web_url),
        ("notifications.expo.url", is_web_url(&expo.url), web_url),
        (
            "notifications.expo.enabled",
            expo.enabled || expo.access_token.is_none(),
            "required with an access token",
        ),
        (
            "notifications.web.subject",
            web.subject
                .iter()
                .all(|subject| subject.starts_with("mailto:") || subject.starts_with("https://")),
            "expected how push services can reach you, like mailto:ops@example.com or https://example.com",
        ),
        (
            "notifications.web.allowed_hosts",
            web.allowed_hosts
                .iter()
                .all(|host| !host.contains('/') && !host.trim_start_matches("*.").contains('*')),
            "expected names like push.example.com, *.example.com or push.example.com:8443",
        ),
        (
            "notifications.hidden_text",
            (1..=256).contains(&settings.notifications.hidden_text.len()),
            "must have 1 to 256 bytes",
        ),
        (
            "notifications.timeout_seconds",
            !has_provider
                || settings.notifications.timeout_seconds.get() + Duration::from_secs(2)
                    <= settings.outbox.lease_seconds.get(),
            "must be at least two seconds less than outbox.lease_seconds",
        ),
        ("data_dir", !settings.data_dir.as_os_str().is_empty(), "cannot be empty"),
        (
            "database_url",
            settings.database_url.iter().all(|url| is_mysql_url(url.expose())),
            "expected mysql://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoded; leave it unset for SQLite",
        ),
        ("admin_key", settings.admin_key.iter().all(long), too_short),
        (
            "admin_key",
            settings.admin_key.iter().all(is_printable),
            "must be printable ASCII, since it travels in a header",
        ),
        ("api_keys", api_keys.len() <= 64, "at most 64"),
        (
            "api_keys",
            api_keys.iter().all(|api| is_plain(&api.name) && api.name.len() <= 64),
            "each `name` must be 1 to 64 letters, digits, dots, hyphens and underscores",
        ),
        (
            "api_keys",
            api_keys.iter().all(|api| {
                long(&api.key) && is_printable(&api.key) && api.key.expose().trim() == api.key.expose()
            }),
            "each `key` must be at least 32 bytes of printable ASCII, with no space around it (try `openssl rand -hex 32`)",
        ),
        (
            "api_keys",
            keys.all(|key| distinct.insert(key.expose())),
            "each `key` must differ from the others and from `admin_key`",
        ),
        ("before_write.url", before_write.url.iter().all(|url| is_web_url(url.expose())), web_url),
        (
            "before_write.url",
            before_write.url.is_some() || before_write.secret.is_none(),
            "required with a secret",
        ),
        (
            "before_write.secret",
            before_write.url.is_none() || before_write.secret.is_some(),
            "required with `before_write.url`",
        ),
        (
            "before_write.timeout_seconds",
            before_write.timeout_seconds.get() <= Duration::from_secs(10),
            "at most 10",
        ),
        ("jwt_secret", settings.jwt_secret.iter().all(long), too_short),
        ("jwt_previous_secrets", settings.jwt_previous_secrets.iter().all(long), too_short),
        ("admin_key", on_sqlite || settings.admin_key.is_some(), needed),
        ("jwt_secret", on_sqlite || settings.jwt_secret.is_some(), needed),
        (
            "cors_origins",
            settings.cors_origins.iter().all(|origin| is_origin(origin)),
            "expected \"*\" or origins like https://app.example.com, with no path or final slash",
        ),
        (
            "log.level",
            ["off", "error", "warn", "info", "debug"].contains(&settings.log.level.as_str()),
            "expected off, error, warn, info or debug",
        ),
        (
            "public_url",
            settings.public_url.iter().all(|url| is_web_url(url) && !url.contains(['?', '#'])),
            "expected where clients reach this server, like https://chat.example.com",
        ),
        ("feed", !settings.feed || settings.amqp_url.is_some(), "needs `amqp_url`"),
        (
            "webhooks",
            webhooks.iter().all(|webhook| is_web_url(webhook.url.expose())),
            "each `url` must start with https:// or http://",
        ),
        ("webhooks", webhooks.len() <= 16, "at most 16"),
        (
            "webhook_delivery.timeout_seconds",
            webhooks.is_empty()
                || settings.webhook_delivery.timeout_seconds.get() + Duration::from_secs(1)
                    <= settings.outbox.lease_seconds.get(),
            "must be at least a second less than outbox.lease_seconds",
        ),
        ("jwks.url", jwks.url.iter().all(|url| is_web_url(url)), web_url),
        (
            "jwks.url",
            jwks.url.is_some() || jwks.issuer.is_none() && jwks.audience.0.is_empty(),
            "required with an issuer or an audience",
        ),
        ("jwks.issuer", with_jwks(jwks.issuer.as_slice()), "required with `jwks.url`"),
        ("jwks.audience", with_jwks(&jwks.audience.0), "required with `jwks.url`"),
        ("accounts.token_seconds", settings.accounts.token_seconds.get() <= 86_400, "at most 86400"),
        (
            "s3.bucket",
            s3.bucket.is_some() || s3.endpoint.is_none() && s3.access_key.is_none() && !s3.machine_role,
            "required with an endpoint, a key or a role",
        ),
        (
            "s3.bucket",
            s3.bucket.iter().all(|name| is_plain(name)),
            "expected letters, digits, dots and hyphens",
        ),
        ("s3.region", is_plain(&s3.region), "expected a name like us-east-1"),
        ("s3.endpoint", s3.endpoint.iter().all(|url| is_web_url(url)), web_url),
        ("s3.access_key", needs_no_keys || s3.access_key.is_some(), with_bucket),
        ("s3.secret_key", needs_no_keys || s3.secret_key.is_some(), with_bucket),
        (
            "s3.machine_role",
            !s3.machine_role
                || [&s3.access_key, &s3.secret_key, &s3.session_token].iter().all(|key| key.is_none()),
            "set this or the keys, not both",
        ),
        ("limits.body_bytes", limits.body_bytes.get() <= 4 << 20, "at most 4194304"),
        ("limits.metadata_levels", limits.metadata_levels.get() <= 64, "at most 64"),
        ("limits.stream_bytes", limits.stream_bytes.get() <= 1 << 20, "at most 1048576"),
        ("limits.group_members", (2..=10_000).contains(&limits.group_members.get()), "from 2 to 10000"),
        (
            "push.ledger_seconds",
            settings.push.ledger_seconds.get().as_secs() >= 2 * settings.push.heartbeat_seconds.get() as u64,
            "must be at least twice push.heartbeat_seconds",
        ),
    ];
    rules.into_iter().find(|(_, holds, _)| !holds).map(|(key, _, problem)| (key, problem))
}

pub fn is_mysql_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| url.scheme() == "mysql" && url.has_host() && url.path().len() > 1)
}

fn is_web_url(text: &str) -> bool {
    !text.contains(char::is_whitespace)
        && url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_origin(text: &str) -> bool {
    // Compare by hand, because the URL standard gives no origin to custom schemes such as capacitor://localhost.
    let exact = |url: url::Url| {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        url.host_str().is_some_and(|host| format!("{}://{host}{port}", url.scheme()) == text)
    };
    text == "*" || url::Url::parse(text).is_ok_and(exact)
}
