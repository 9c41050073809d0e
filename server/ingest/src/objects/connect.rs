//! A URL to a client of its service.
//!
//! With no credentials in the environment, each client would ask the machine's metadata address for some. Here it
//! sends unsigned requests instead, unless `REFMAP_INSTANCE_CREDENTIALS=1` allows that.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, Result, RetryConfig};

pub(super) const SCHEMES: [&str; 8] = ["s3", "s3a", "gs", "az", "abfs", "abfss", "http", "https"];
pub(super) const INSTANCE_CREDENTIALS: &str = "REFMAP_INSTANCE_CREDENTIALS";

/// Also says whether requests go unsigned for want of credentials.
pub(super) fn connect(url: &str) -> Result<(Arc<dyn ObjectStore>, bool)> {
    let asks_instance = std::env::var(INSTANCE_CREDENTIALS).is_ok_and(|value| value == "1");
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
    // Plain HTTP is used only where an endpoint in the environment says so.
    let http = ClientConfigKey::AllowHttp;
    Ok(match url.split(':').next() {
        Some("s3" | "s3a") => {
            let builder =
                AmazonS3Builder::from_env().with_url(url).with_retry(retry).with_config(S3::Client(http), "true");
            let has = |key| builder.get_config_value(&key).is_some();
            let is_known = has(S3::AccessKeyId)
                || (has(S3::WebIdentityTokenFile) && has(S3::RoleArn))
                || has(S3::ContainerCredentialsRelativeUri)
                || (has(S3::ContainerCredentialsFullUri) && has(S3::ContainerAuthorizationTokenFile));
            let is_unsigned = !is_known && !asks_instance;
            (Arc::new(builder.with_skip_signature(is_unsigned).build()?), is_unsigned)
        }
        Some("gs") => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry);
            let keys = [
                Google::ServiceAccount,
                Google::ServiceAccountKey,
                Google::ApplicationCredentials,
                Google::BearerToken,
            ];
            let is_unsigned = keys.iter().all(|key| builder.get_config_value(key).is_none()) && !asks_instance;
            (
                Arc::new(builder.with_config(Google::Client(http), "true").with_skip_signature(is_unsigned).build()?),
                is_unsigned,
            )
        }
        Some("az" | "abfs" | "abfss") => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry).with_allow_http(true);
            let has = |key| builder.get_config_value(&key).is_some_and(|value| value != "false");
            let is_known = [Azure::AccessKey, Azure::SasKey, Azure::Token, Azure::UseAzureCli, Azure::UseEmulator]
                .into_iter()
                .any(has)
                || (has(Azure::ClientId)
                    && has(Azure::AuthorityId)
                    && (has(Azure::ClientSecret) || has(Azure::FederatedTokenFile)));
            let is_unsigned = !is_known && !asks_instance;
            (Arc::new(builder.with_skip_signature(is_unsigned).build()?), is_unsigned)
        }
        scheme => {
            // A whole file comes in one response, however long that takes.
            let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(Duration::from_secs(60));
            let options = options.with_allow_http(scheme == Some("http"));
            (Arc::new(HttpBuilder::new().with_url(url).with_retry(retry).with_client_options(options).build()?), false)
        }
    })
}
