//! Where a device's notifications go: a provider's token, or a browser's subscription.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Error, Provider, Result};

const TOKEN_BYTES_MAX: usize = 4096;
/// It is part of the URL. Apple gives up to 160 digits today.
const APNS_DIGITS_MAX: usize = 512;

/// Give `token` for `apns` and `expo`, `token` or `fid` for `fcm`, and `subscription` for `web`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = PushRegistration)]
pub struct Registration {
    provider: Provider,
    token: Option<String>,
    /// A Firebase installation id.
    fid: Option<String>,
    /// For `apns`: the token is of a development build.
    sandbox: Option<bool>,
    subscription: Option<Subscription>,
}

/// A browser's `PushSubscription`, as its `toJSON` gives it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = WebSubscription)]
pub struct Subscription {
    pub endpoint: String,
    pub keys: SubscriptionKeys,
}

/// Both are in base64url.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionKeys {
    p256dh: String,
    auth: String,
}

/// Its JSON is part of the data format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Address {
    Apns { token: String, sandbox: bool },
    FcmToken(String),
    FcmInstallation(String),
    Expo(String),
    Web(Subscription),
}

impl Registration {
    pub(super) fn check(self) -> Result<Address> {
        let Self { provider, token, fid, sandbox, subscription } = self;
        match (provider, token, fid, subscription) {
            _ if sandbox.is_some() && provider != Provider::Apns => {
                Err(Error::invalid("sandbox: only for `apns`"))
            }
            (Provider::Apns, Some(token), None, None) => {
                let token = printable("token", &token)?.to_ascii_lowercase();
                let is_hex = token.bytes().all(|byte| byte.is_ascii_hexdigit()) && token.len() % 2 == 0;
                if !is_hex || token.len() > APNS_DIGITS_MAX {
                    return Err(Error::invalid(
                        "token: expected the bytes of an APNs device token in hexadecimal",
                    ));
                }
                Ok(Address::Apns { token, sandbox: sandbox.unwrap_or(false) })
            }
            (Provider::Fcm, Some(token), None, None) => printable("token", &token).map(Address::FcmToken),
            (Provider::Fcm, None, Some(fid), None) => printable("fid", &fid).map(Address::FcmInstallation),
            (Provider::Expo, Some(token), None, None) => {
                let token = printable("token", &token)?;
                let is_expos =
                    ["ExponentPushToken[", "ExpoPushToken["].iter().any(|start| token.starts_with(start));
                if !is_expos || !token.ends_with(']') {
                    return Err(Error::invalid(
                        "token: expected ExponentPushToken[…], as getExpoPushTokenAsync gives it",
                    ));
                }
                Ok(Address::Expo(token))
            }
            (Provider::Web, None, None, Some(Subscription { endpoint, keys })) => {
                let (p256dh, auth) = keys.decode()?;
                let [p256dh, auth] = [p256dh, auth].map(|key| BASE64_URL_SAFE_NO_PAD.encode(key));
                let endpoint = printable("subscription.endpoint", &endpoint)?;
                Ok(Address::Web(Subscription { endpoint, keys: SubscriptionKeys { p256dh, auth } }))
            }
            (Provider::Apns | Provider::Expo, ..) => Err(Error::invalid("this provider takes only `token`")),
            (Provider::Fcm, ..) => Err(Error::invalid("this provider takes either `token` or `fid`")),
            (Provider::Web, ..) => Err(Error::invalid("this provider takes only `subscription`")),
        }
    }
}

fn printable(field: &str, text: &str) -> Result<String> {
    let text = text.trim();
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
    if !(1..=TOKEN_BYTES_MAX).contains(&text.len()) || !text.bytes().all(is_plain) {
        return Err(Error::invalid(format!(
            "{field}: expected 1 to {TOKEN_BYTES_MAX} ASCII characters, without spaces or quotes"
        )));
    }
    Ok(text.to_owned())
}

impl SubscriptionKeys {
    /// The browser's public key and its secret. Some libraries write them in standard base64, or with padding.
    pub(super) fn decode(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let decode = |name, text: &str, length: usize| {
            let bytes =
                BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_"));
            let wrong =
                || Error::invalid(format!("subscription.keys.{name}: expected {length} bytes in base64url"));
            bytes.ok().filter(|bytes| bytes.len() == length).ok_or_else(wrong)
        };
        Ok((decode("p256dh", &self.p256dh, 65)?, decode("auth", &self.auth, 16)?))
    }
}

impl Address {
    pub fn provider(&self) -> Provider {
        match self {
            Self::Apns { .. } => Provider::Apns,
            Self::FcmToken(_) | Self::FcmInstallation(_) => Provider::Fcm,
            Self::Expo(_) => Provider::Expo,
            Self::Web(_) => Provider::Web,
        }
    }

    /// What the provider knows the device by.
    pub fn target(&self) -> &str {
        match self {
            Self::Apns { token, .. }
            | Self::FcmToken(token)
            | Self::FcmInstallation(token)
            | Self::Expo(token) => token,
            Self::Web(subscription) => &subscription.endpoint,
        }
    }

    /// Whether the user chose the host that it is sent to. That host's outage must not hold back other devices.
    pub fn names_its_host(&self) -> bool {
        matches!(self, Self::Web(_) | Self::Apns { sandbox: true, .. })
    }

    /// Two addresses with the same hash reach the same device.
    pub fn hash(&self) -> Vec<u8> {
        digest(&SHA256, format!("{} {}", self.provider().name(), self.target()).as_bytes()).as_ref().to_vec()
    }
}
