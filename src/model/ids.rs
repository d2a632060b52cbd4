//! Identifiers. An `…Id` is what clients see; a `…Key` is the integer that stands for it in tables.

use std::{fmt, str::FromStr, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use utoipa::ToSchema;

use super::column::column_type;

macro_rules! integer_id {
    ($($(#[$doc:meta])* $name:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub i64);

        column_type!($name, i64, |id| id.0, |number| Some($name(number)));
    )+};
}

integer_id! {
    #[derive(Serialize, Deserialize)]
    UserKey;
    #[derive(Serialize, Deserialize)]
    ConversationKey;
    #[derive(Serialize, Deserialize)]
    DeviceKey;
    /// Counts a device's connections. Each hello raises it, so the higher of two numbers is the later connection.
    #[derive(Serialize, Deserialize)]
    ConnectionNumber;
    /// Rises with each change to a conversation's members or rules. A cached member list is valid for one version.
    #[derive(Serialize, Deserialize)]
    MemberVersion;
    /// Names one login of a built-in account, in its access tokens.
    #[derive(Serialize)]
    LoginId;
    JobId;
    /// Names a report.
    #[derive(ToSchema)]
    #[schema(value_type = String)]
    ReportId;
    /// Links the events of one transaction to the jobs that it wrote.
    CommitId;
    /// An event's place in its conversation, from 1.
    #[derive(Serialize, ToSchema)]
    Seq;
    /// An event's place in one user's timeline, from 1.
    #[derive(Serialize, ToSchema)]
    UserSeq;
}

/// These ids are sent as strings, since they are too large for JavaScript's numbers.
macro_rules! sent_as_string {
    ($($name:ident, $what:literal;)+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let expected = concat!("expected ", $what, "'s `id`, which is made of digits");
                String::deserialize(deserializer)?.parse().map(Self).map_err(|_| D::Error::custom(expected))
            }
        }
    )+};
}

sent_as_string! {
    JobId, "a job";
    ReportId, "a report";
}

/// Where an event is in its conversation's log.
pub type LogPosition = (ConversationKey, Seq);

/// Where an entry is in its user's timeline.
pub type TimelinePosition = (UserKey, UserSeq);

impl ConnectionNumber {
    /// The number of a device that has only registered a push token.
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl ConversationKey {
    /// Stands in for the conversation of a private event or a file that belongs to none.
    pub const NONE: Self = Self(-1);
}

impl UserKey {
    /// No user has this key.
    pub const SYSTEM: Self = Self(0);
}

impl UserSeq {
    pub fn plus(self, count: i64) -> Self {
        Self(self.0.saturating_add(count))
    }
}

fn sequence_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    match i64::deserialize(deserializer)? {
        ..0 => Err(D::Error::custom("a sequence number cannot be negative")),
        number => Ok(number),
    }
}

impl<'de> Deserialize<'de> for Seq {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        sequence_number(deserializer).map(Self)
    }
}

impl<'de> Deserialize<'de> for UserSeq {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        sequence_number(deserializer).map(Self)
    }
}

macro_rules! text_id {
    ($($(#[$doc:meta])* $name:ident, $check:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let check: fn(&str) -> Result<(), InvalidId> = $check;
                check(text).map(|()| Self(text.into()))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        column_type!($name, String, |id| id.0.as_ref().to_owned(), |text| Some($name(text.into())));
    )+};
}

text_id! {
    /// The app's own name for a user: 1 to 128 bytes without control characters, compared byte for byte.
    UserId, |text| check_segment("a user id", text);
    /// A client's name for one of its user's devices, under the same rules as a user id.
    DeviceId, |text| check_segment("a device id", text);
    /// Names a conversation. It is chosen by the system or generated, and never reused.
    ConversationId, |text| check_segment("a conversation id", text);
    /// The caller's key for a write, which makes repeating it safe: 1 to 128 bytes without control characters.
    ClientId, |text| check_text("a client_id", text);
    /// The app's own name for a tenant: 1 to 128 bytes without control characters, compared byte for byte.
    TenantId, |text| check_text("a tenant", text);
    /// Names an upload.
    FileId, |text| check_segment("a file id", text);
    /// The secret that lets its holder join a conversation.
    InviteCode, |text| check_segment("an invite code", text);
    /// A reaction: any text under the same rules as a user id, so custom names work too.
    Emoji, |text| check_segment("an emoji", text);
    /// Any text of 1 to 128 bytes without control characters.
    SignalName, |text| check_text("a signal's name", text);
    /// An event's `id`, as a client gives it back.
    EventId, |text| check_text("an event id", text);
    /// Changes when the database is restored or loses commits, which voids every sequence number.
    Epoch, |text| check_text("an epoch", text);
    /// Names one run of one server process.
    ReplicaId, |text| check_text("a replica id", text);
}

/// The tenant of a user or a conversation. Those that have none are one tenant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
#[schema(value_type = Option<String>)]
pub struct Tenant(pub Option<TenantId>);

column_type!(Tenant, String, |tenant| tenant.0.map(|id| id.to_string()).unwrap_or_default(), |text| Some(
    Tenant((!text.is_empty()).then(|| TenantId(text.into())))
));

impl Tenant {
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }
}

/// Reads a filter in a query, where an empty value stands for no tenant.
impl<'de> Deserialize<'de> for Tenant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self).map_err(D::Error::custom)
    }
}

/// Says which rule an id breaks.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidId(String);

const ID_BYTES_MAX: usize = 128;

fn check_text(what: &str, text: &str) -> Result<(), InvalidId> {
    if text.is_empty() || text.len() > ID_BYTES_MAX {
        return Err(InvalidId(format!("{what} has 1 to {ID_BYTES_MAX} bytes, not {}", text.len())));
    }
    if text.chars().any(char::is_control) {
        return Err(InvalidId(format!("{what} cannot hold control characters")));
    }
    Ok(())
}

/// Validates an id that appears in URL paths, where clients and proxies would normalise `.` and `..` away.
fn check_segment(what: &str, text: &str) -> Result<(), InvalidId> {
    if matches!(text, "." | "..") {
        return Err(InvalidId(format!("{what} cannot be \".\" or \"..\"")));
    }
    check_text(what, text)
}

impl ConversationId {
    /// An id that a caller chooses cannot contain `~`, so it cannot collide with a generated one.
    pub fn generate() -> Self {
        Self(format!("c~{}", random_token(20)).into())
    }

    /// Whether it has the form of a generated id, which only an import may give again.
    pub fn is_generated(&self) -> bool {
        let is_token =
            |token: &str| token.len() == 20 && token.bytes().all(|byte| byte.is_ascii_alphanumeric());
        self.0.strip_prefix("c~").is_some_and(is_token)
    }

    pub fn check_choosable(&self) -> Result<(), InvalidId> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if self.0.len() > 64 || !self.0.bytes().all(allowed) {
            return Err(InvalidId("id: must match [A-Za-z0-9_.-]{1,64}".to_owned()));
        }
        Ok(())
    }
}

impl ClientId {
    /// Stands for this id once its message is deleted. It starts with a control character, so no client can give it.
    pub fn digest(&self) -> Self {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, self.0.as_bytes());
        Self(format!("\u{1}{}", BASE64_URL_SAFE_NO_PAD.encode(&digest.as_ref()[..12])).into())
    }
}

impl UserId {
    pub fn generate() -> Self {
        Self(format!("u~{}", random_token(20)).into())
    }
}

impl FileId {
    /// No generated id ends in this, since it has a dot.
    pub const THUMBNAIL_SUFFIX: &str = ".thumbnail";

    /// The id of this picture's thumbnail.
    pub fn thumbnail(&self) -> Self {
        Self(format!("{self}{}", Self::THUMBNAIL_SUFFIX).into())
    }

    /// The id of the picture, if this is a thumbnail's.
    pub fn picture(&self) -> Option<Self> {
        self.0.strip_suffix(Self::THUMBNAIL_SUFFIX).map(|id| Self(id.into()))
    }

    /// The id is in lower case, since some file systems are case-insensitive.
    pub fn generate() -> Self {
        Self(random_token(28).to_lowercase().into())
    }
}

impl InviteCode {
    /// It has 131 random bits.
    pub fn generate() -> Self {
        Self(random_token(22).into())
    }
}

impl Epoch {
    pub fn generate() -> Self {
        Self(random_token(16).into())
    }
}

impl ReplicaId {
    pub fn generate() -> Self {
        Self(random_token(12).into())
    }
}

/// Returns random letters and digits from a cryptographic generator. Each has nearly six bits of entropy.
pub fn random_token(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_ids_are_any_short_text_that_survives_a_path() {
        for good in ["Ann", "ánn", "auth0|42", "a b ", "a/b", "...", &"x".repeat(128)] {
            assert_eq!(good.parse::<UserId>().unwrap().to_string(), good);
        }
        for bad in ["", ".", "..", "a\nb", "a\0", "a\u{85}", &"é".repeat(65)] {
            assert!(bad.parse::<UserId>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_generated_conversation_id_cannot_be_chosen() {
        assert!(ConversationId::generate().check_choosable().is_err());
        assert!("order-17".parse::<ConversationId>().unwrap().check_choosable().is_ok());
    }
}
