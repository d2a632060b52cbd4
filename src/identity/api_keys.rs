//! The keys of the app's backend, each with a name and a scope.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;

use super::digest::sha256;
use crate::{
    config::{Scope, Settings},
    platform::DataDir,
};

/// The name of the key in the setting `admin_key`.
const ADMIN: &str = "admin";

pub struct ApiKeys(Vec<ApiKey>);

pub struct ApiKey {
    pub name: Arc<str>,
    pub scope: Scope,
    digest: Vec<u8>,
}

impl ApiKeys {
    /// Takes the admin key from the settings, or else from the data folder, which generates it once.
    pub fn load(settings: &Settings) -> anyhow::Result<Self> {
        let admin = match &settings.admin_key {
            Some(key) => key.clone(),
            None => DataDir::open(&settings.data_dir)?.secret("admin_key")?,
        };
        let others = settings.api_keys.iter().map(|api| (&*api.name, &api.key, api.scope));
        let all = others.chain([(ADMIN, &admin, Scope::Admin)]);
        Ok(Self(
            all.map(|(name, key, scope)| ApiKey { name: name.into(), scope, digest: sha256(key.expose()) })
                .collect(),
        ))
    }

    /// Compares digests in constant time, and always with every key, so the time reveals neither a key's bytes nor its
    /// length.
    pub fn find(&self, bearer: &str) -> Option<&ApiKey> {
        let given = sha256(bearer);
        self.0.iter().fold(None, |found, key| {
            verify_slices_are_equal(&given, &key.digest).ok().map(|()| key).or(found)
        })
    }
}
