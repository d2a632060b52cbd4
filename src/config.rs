//! Settings: their names, types and defaults. Start at [`Settings`]. `config/tidings.toml` explains each one.
//!
//! [`load`] applies the defaults, then a file, then the environment. Command-line flags override all three.

mod environment;
mod files;
mod keys;
mod load;
mod rules;
mod values;

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

pub use environment::check_for_platform_database;
pub use files::read_text;
pub use load::load;
pub use rules::is_mysql_url;
pub use values::{Count, Names, Network, Seconds, Secret};

/// Declares a table of settings together with its defaults.
macro_rules! table {
    (pub struct $name:ident { $($field:ident: $kind:ty = $default:expr,)+ }) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $(pub $field: $kind,)+ }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }
    };
}

table! {
    pub struct Settings {
        listen: SocketAddr = ([127, 0, 0, 1], 8080).into(),
        admin_listen: Option<SocketAddr> = None,
        public_url: Option<String> = None,
        data_dir: PathBuf = "./data".into(),
        database_url: Option<Secret> = None,
        redis_url: Option<Secret> = None,
        amqp_url: Option<Secret> = None,
        opensearch_url: Option<Secret> = None,
        ca_file: Option<PathBuf> = None,
        admin_key: Option<Secret> = None,
        api_keys: Vec<ApiKey> = Vec::new(),
        jwt_secret: Option<Secret> = None,
        jwt_previous_secrets: Vec<Secret> = Vec::new(),
        jwt_audience: Vec<String> = Vec::new(),
        cors_origins: Vec<String> = vec!["*".to_owned()],
        trusted_proxies: Vec<Network> = Vec::new(),
        web_chat: bool = true,
        demo: bool = false,
        feed: bool = false,
        webhooks: Vec<Webhook> = Vec::new(),
        webhook_delivery: WebhookDelivery = WebhookDelivery::default(),
        notifications: Notifications = Notifications::default(),
        before_write: BeforeWrite = BeforeWrite::default(),
        jwks: Jwks = Jwks::default(),
        accounts: Accounts = Accounts::default(),
        files: Files = Files::default(),
        s3: S3 = S3::default(),
        log: Log = Log::default(),
        metrics: Metrics = Metrics::default(),
        database: Database = Database::default(),
        users_may: UsersMay = UsersMay::default(),
        limits: Limits = Limits::default(),
        push: Push = Push::default(),
        search: Search = Search::default(),
        outbox: Outbox = Outbox::default(),
        retention: Retention = Retention::default(),
        shutdown: Shutdown = Shutdown::default(),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    /// Two keys may have one name, as during a rotation.
    pub name: String,
    pub key: Secret,
    pub scope: Scope,
}

/// What an API key may do. Each scope allows all that the one before it does under `/v1`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Read,
    Backend,
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub name: Option<String>,
    /// A secret, because the URL may contain a password or a token.
    pub url: Secret,
    pub secret: Secret,
    /// Signs each request as well, during a rotation.
    pub previous_secret: Option<Secret>,
    pub types: Option<Vec<String>>,
}

table! {
    pub struct WebhookDelivery {
        timeout_seconds: Seconds = Seconds::new(5),
        give_up_seconds: Seconds = Seconds::new(24 * 3600),
        notify_seconds: Seconds = Seconds::new(5),
    }
}

table! {
    pub struct Notifications {
        hidden_text: String = "New message".to_owned(),
        timeout_seconds: Seconds = Seconds::new(5),
        apns: Apns = Apns::default(),
        fcm: Fcm = Fcm::default(),
        expo: Expo = Expo::default(),
        web: WebPush = WebPush::default(),
    }
}

table! {
    pub struct Apns {
        key: Option<Secret> = None,
        key_id: Option<String> = None,
        team_id: Option<String> = None,
        topic: Option<String> = None,
        url: String = "https://api.push.apple.com".to_owned(),
        sandbox_url: String = "https://api.sandbox.push.apple.com".to_owned(),
    }
}

table! {
    pub struct Fcm {
        service_account: Option<Secret> = None,
        url: String = "https://fcm.googleapis.com".to_owned(),
    }
}

table! {
    pub struct Expo {
        enabled: bool = false,
        access_token: Option<Secret> = None,
        url: String = "https://exp.host".to_owned(),
        receipt_seconds: Seconds = Seconds::new(900),
    }
}

table! {
    pub struct WebPush {
        subject: Option<String> = None,
        allowed_hosts: Vec<String> = BROWSERS_PUSH_HOSTS.map(String::from).into(),
        allowed_networks: Vec<Network> = Vec::new(),
    }
}

const BROWSERS_PUSH_HOSTS: [&str; 4] =
    ["fcm.googleapis.com", "*.push.apple.com", "*.notify.windows.com", "*.push.services.mozilla.com"];

table! {
    pub struct BeforeWrite {
        url: Option<Secret> = None,
        secret: Option<Secret> = None,
        previous_secret: Option<Secret> = None,
        timeout_seconds: Seconds = Seconds::new(2),
        on_failure: OnFailure = OnFailure::Refuse,
    }
}

/// What becomes of a write when the before-write hook gives no answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    Refuse,
    Allow,
}

table! {
    pub struct Jwks {
        url: Option<String> = None,
        issuer: Option<String> = None,
        audience: Names = Names::default(),
        user_claim: String = "sub".to_owned(),
        tenant_claim: String = "tenant".to_owned(),
        refresh_seconds: Seconds = Seconds::new(300),
        refetch_seconds: Seconds = Seconds::new(2),
    }
}

table! {
    pub struct Accounts {
        enabled: bool = false,
        registration: Registration = Registration::Open,
        token_seconds: Count = Count::new(900),
        refresh_seconds: Seconds = Seconds::new(30 * 24 * 3600),
        refresh_grace_seconds: u16 = 30,
        address_tries_per_minute: Count = Count::new(30),
        logins_per_minute: Count = Count::new(10),
        username_tries_per_minute: Count = Count::new(100),
        registrations_per_minute: Count = Count::new(60),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Registration {
    Open,
    /// Only the system may make accounts.
    Closed,
}

table! {
    pub struct Files {
        url_seconds: Seconds = Seconds::new(900),
        unsent_seconds: Seconds = Seconds::new(24 * 3600),
        upload_seconds: Seconds = Seconds::new(3600),
    }
}

table! {
    pub struct S3 {
        bucket: Option<String> = None,
        endpoint: Option<String> = None,
        region: String = "us-east-1".to_owned(),
        access_key: Option<Secret> = None,
        secret_key: Option<Secret> = None,
        session_token: Option<Secret> = None,
        machine_role: bool = false,
        virtual_hosted: bool = false,
    }
}

table! {
    pub struct Metrics {
        refresh_seconds: Seconds = Seconds::new(5),
    }
}

table! {
    pub struct Log {
        level: String = "info".to_owned(),
        format: LogFormat = LogFormat::Auto,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    /// Text on a terminal, JSON elsewhere.
    Auto,
    Text,
    Json,
}

table! {
    pub struct Database {
        connections: Count = Count::new(8),
        send_queue: Count = Count::new(4096),
        batch_rows: Count = Count::new(4096),
        forwarding: Forwarding = Forwarding::Auto,
        accept_commit_loss: bool = false,
    }
}

/// When a replica forwards its batches to the replica that holds the writer lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Forwarding {
    /// From when it is busy and MySQL reports lock waits, until it is no longer busy.
    Auto,
    Always,
    Never,
}

table! {
    pub struct UsersMay {
        create: bool = true,
        add_members: bool = true,
        leave: bool = true,
        edit: bool = true,
        recall: bool = true,
        edit_profile: bool = true,
        search_users: bool = false,
        react: bool = true,
        signal: bool = true,
        message_strangers: bool = true,
    }
}

table! {
    pub struct Limits {
        text_bytes: Count = Count::new(16 << 10),
        stream_bytes: Count = Count::new(128 << 10),
        stream_idle_seconds: Seconds = Seconds::new(60),
        stream_seconds: Seconds = Seconds::new(3600),
        user_streams: Count = Count::new(100),
        sender_streams: Count = Count::new(10_000),
        metadata_bytes: Count = Count::new(8 << 10),
        metadata_levels: Count = Count::new(16),
        name_bytes: Count = Count::new(1024),
        description_bytes: Count = Count::new(4096),
        reason_bytes: Count = Count::new(2048),
        url_bytes: Count = Count::new(2048),
        body_bytes: Count = Count::new(256 << 10),
        group_members: Count = Count::new(1000),
        user_conversations: Count = Count::new(10_000),
        user_channels: Count = Count::new(1000),
        watched_users: Count = Count::new(1000),
        user_blocks: Count = Count::new(1000),
        user_contacts: Count = Count::new(5000),
        conversation_invites: Count = Count::new(1000),
        typing_members: u32 = 100,
        mentions: Count = Count::new(100),
        attachments: Count = Count::new(20),
        file_bytes: Count = Count::new(100 << 20),
        picture_pixels: Count = Count::new(64 << 20),
        user_file_bytes: u64 = 1 << 30,
        user_files: Count = Count::new(10_000),
        uploads: Count = Count::new(64),
        user_uploads: Count = Count::new(8),
        file_downloads: Count = Count::new(256),
        message_emoji: Count = Count::new(64),
        pins: Count = Count::new(100),
        recall_seconds: u32 = 0,
        user_devices: Count = Count::new(32),
        user_long_polls: Count = Count::new(64),
        unacked_events: Count = Count::new(1024),
        sockets: Count = Count::new(100_000),
        http_connections: Count = Count::new(16_384),
        memory_bytes: Count = Count::new(256 << 20),
        user_memory_bytes: Count = Count::new(32 << 20),
        hello_seconds: Seconds = Seconds::new(10),
        body_seconds: Seconds = Seconds::new(30),
        idle_seconds: Seconds = Seconds::new(75),
        long_poll_seconds: Seconds = Seconds::new(60),
        rate: bool = true,
        writes_per_second: Count = Count::new(20),
        writes_burst: Count = Count::new(100),
        appends_per_second: Count = Count::new(200),
        appends_burst: Count = Count::new(1000),
        reads_per_second: Count = Count::new(100),
        reads_burst: Count = Count::new(1000),
        conversation_rows_per_second: Count = Count::new(20_000),
        conversation_rows_burst: Count = Count::new(100_000),
        change_rows_per_second: Count = Count::new(2000),
        change_rows_burst: Count = Count::new(20_000),
        reports_per_minute: Count = Count::new(10),
        contact_requests_per_minute: Count = Count::new(20),
    }
}

table! {
    pub struct Push {
        heartbeat_seconds: Count = Count::new(25),
        resend_seconds: Seconds = Seconds::new(10),
        ack_seconds: Seconds = Seconds::new(60),
        write_seconds: Seconds = Seconds::new(30),
        ledger_seconds: Seconds = Seconds::new(600),
        sweep: bool = true,
        sweep_seconds: Seconds = Seconds::new(3),
        sweep_rows_per_second: Count = Count::new(5000),
    }
}

table! {
    pub struct Search {
        enabled: bool = true,
    }
}

table! {
    pub struct Outbox {
        lease_seconds: Seconds = Seconds::new(10),
        tries: Count = Count::new(5),
        queue: Count = Count::new(256),
    }
}

table! {
    pub struct Retention {
        message_seconds: u32 = 0,
        action_seconds: Seconds = Seconds::new(90 * 24 * 3600),
        report_seconds: Seconds = Seconds::new(90 * 24 * 3600),
        notification_seconds: Seconds = Seconds::new(3 * 24 * 3600),
        timeline_seconds: Seconds = Seconds::new(30 * 24 * 3600),
        done_jobs_seconds: Seconds = Seconds::new(3600),
        interval_seconds: Seconds = Seconds::new(60),
    }
}

table! {
    pub struct Shutdown {
        notice_seconds: u16 = 0,
        deadline_seconds: Seconds = Seconds::new(15),
    }
}
