//! Opens an S3 bucket, and checks what its credentials may do.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result};
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    path::Path,
};
use url::Url;

use crate::{config, model::FileId, trust};

const READ_TIME_LIMIT: Duration = Duration::from_secs(60);

/// The client looks for the machine's role only if `s3.machine_role` is set. Otherwise it is given both keys, and so
/// never asks the instance metadata service.
pub fn open_bucket(bucket: &str, settings: &config::S3) -> Result<Arc<dyn ObjectStore>> {
    // The default timeout covers the whole request, so it would cut off a slow download.
    let client =
        ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(READ_TIME_LIMIT);
    let authorities = trust::added_pem().map(Certificate::from_pem_bundle).transpose()?.unwrap_or_default();
    let mut builder = with_credentials(settings)?
        .with_bucket_name(bucket)
        .with_region(&settings.region)
        .with_virtual_hosted_style_request(settings.virtual_hosted)
        .with_client_options(authorities.into_iter().fold(client, ClientOptions::with_root_certificate))
        .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
        .with_disable_bulk_delete(true);
    if let Some(endpoint) = &settings.endpoint {
        let endpoint =
            if settings.virtual_hosted { with_bucket_in_host(endpoint, bucket)? } else { endpoint.clone() };
        builder = builder.with_endpoint(endpoint);
    }
    Ok(Arc::new(builder.build()?))
}

fn with_credentials(settings: &config::S3) -> Result<AmazonS3Builder> {
    let builder = AmazonS3Builder::new();
    if settings.machine_role {
        // Only the variables that lead to credentials are read, so that the settings alone decide where files go.
        use AmazonS3ConfigKey::*;
        let keys = [
            AccessKeyId,
            SecretAccessKey,
            Token,
            WebIdentityTokenFile,
            RoleArn,
            RoleSessionName,
            StsEndpoint,
            ContainerCredentialsRelativeUri,
            ContainerCredentialsFullUri,
            ContainerAuthorizationTokenFile,
            MetadataEndpoint,
        ];
        let environment = AmazonS3Builder::from_env();
        let given = keys.into_iter().filter_map(|key| Some((key, environment.get_config_value(&key)?)));
        return Ok(given
            .filter(|(_, value)| !value.is_empty())
            .fold(builder, |builder, (key, value)| builder.with_config(key, value)));
    }
    let (access_key, secret_key) =
        settings.access_key.as_ref().zip(settings.secret_key.as_ref()).context("it needs both keys")?;
    let builder = builder.with_access_key_id(access_key.expose()).with_secret_access_key(secret_key.expose());
    Ok(settings.session_token.iter().fold(builder, |builder, token| builder.with_token(token.expose())))
}

/// Providers' consoles show the endpoint both with and without the bucket, so either will do.
fn with_bucket_in_host(endpoint: &str, bucket: &str) -> Result<String> {
    let mut url = Url::parse(endpoint)?;
    let host = url.domain().context("`virtual_hosted` needs an `endpoint` with a host name")?.to_owned();
    if !host.starts_with(&format!("{bucket}.")) {
        url.set_host(Some(&format!("{bucket}.{host}")))?;
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Writes, reads and deletes an empty object, and names the permission for the step that fails.
pub async fn check_permissions(store: &dyn ObjectStore) -> Result<()> {
    // One name for each process, so that replicas do not delete each other's, and undeletable ones do not pile up.
    static PROBE: LazyLock<FileId> = LazyLock::new(FileId::generate);
    let path = Path::from(format!("files/probe.{}", *PROBE));
    store.put(&path, PutPayload::new()).await.context("cannot write to the bucket (s3:PutObject)")?;
    let read = store.head(&path).await.context("cannot read from the bucket (s3:GetObject)");
    store.delete(&path).await.context("cannot delete from the bucket (s3:DeleteObject)")?;
    read.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_hosted_address_has_the_bucket_once() {
        for endpoint in ["https://s3.example.com:9000/", "https://chat.s3.example.com:9000"] {
            assert_eq!(with_bucket_in_host(endpoint, "chat").unwrap(), "https://chat.s3.example.com:9000");
        }
        assert!(with_bucket_in_host("http://127.0.0.1", "chat").is_err());
    }
}
