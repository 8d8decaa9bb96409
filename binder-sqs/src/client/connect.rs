//! Sets the SDK up from a `binders` entry.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sqs::config::SharedHttpClient;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use binder_core::spi::BinderSpec;
use binder_core::{Error, ErrorKind, Result};

use super::error::with_causes;
use super::queue::LONGEST_POLL;
use crate::options::BinderOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Services {
    pub(super) sqs: aws_sdk_sqs::Client,
    /// The same, with time for a long poll.
    pub(super) polling: aws_sdk_sqs::Client,
    pub(super) sns: aws_sdk_sns::Client,
    pub(super) sts: aws_sdk_sts::Client,
    pub(super) region: String,
}

impl Services {
    /// The future may fetch credentials, so it is for the client's own thread.
    pub(super) fn load(
        spec: &BinderSpec,
        options: &BinderOptions,
    ) -> Result<impl Future<Output = Result<Self>> + use<>> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http_client(spec, options)?)
            // The SDK's own attempts repeat a call exactly, so that SQS can tell a repeat. Longer waits are the runtime's.
            .retry_config(RetryConfig::standard().with_initial_backoff(Duration::from_millis(50)))
            .timeout_config(timeouts(ANSWER_TIMEOUT));
        if let Some(region) = &options.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some((id, secret)) = spec.username.as_ref().zip(spec.password.as_ref()) {
            let token = options.session_token.as_ref().map(|token| token.expose().to_owned());
            loader = loader.credentials_provider(Credentials::new(id, secret.expose(), token, None, "multibinder"));
        }
        let endpoint = options.endpoint.clone();
        let no_region =
            spec.source.invalid("region", "is needed, since the AWS SDK found none: set it, or `AWS_REGION`");
        Ok(async move {
            let config = loader.load().await;
            let region = config.region().ok_or(no_region)?.to_string();
            check_credentials(&config).await?;
            Ok(Self::new(&config, endpoint, region))
        })
    }

    /// The endpoint is given to each client, and not to the loader, which would also ask it for credentials.
    fn new(config: &SdkConfig, endpoint: Option<String>, region: String) -> Self {
        let mut sqs = aws_sdk_sqs::config::Builder::from(config);
        let mut sns = aws_sdk_sns::config::Builder::from(config);
        let mut sts = aws_sdk_sts::config::Builder::from(config);
        if let Some(url) = &endpoint {
            (sqs, sns, sts) = (sqs.endpoint_url(url), sns.endpoint_url(url), sts.endpoint_url(url));
        }
        let polling = sqs.clone().timeout_config(timeouts(LONGEST_POLL + ANSWER_TIMEOUT));
        Self {
            sqs: aws_sdk_sqs::Client::from_conf(sqs.build()),
            polling: aws_sdk_sqs::Client::from_conf(polling.build()),
            sns: aws_sdk_sns::Client::from_conf(sns.build()),
            sts: aws_sdk_sts::Client::from_conf(sts.build()),
            region,
        }
    }
}

fn timeouts(attempt: Duration) -> TimeoutConfig {
    TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_attempt_timeout(attempt).build()
}

fn http_client(spec: &BinderSpec, options: &BinderOptions) -> Result<SharedHttpClient> {
    let builder = aws_smithy_http_client::Builder::new();
    if options.is_plain_http() && spec.username.is_some() {
        return Ok(builder.build_http());
    }
    let mut trusted = TrustStore::default();
    if let Some((tls, path)) = spec.tls.as_ref().and_then(|tls| Some((tls, tls.ca.as_ref()?))) {
        // The SDK would panic on a file that is not PEM.
        tls.read_ca()?;
        let pem = std::fs::read(path).map_err(|cause| spec.source.invalid("tls.ca", cause))?;
        trusted = TrustStore::empty().with_pem_certificate(pem);
    }
    let context = TlsContext::builder().with_trust_store(trusted).build();
    let context = context.map_err(|cause| spec.source.invalid("tls.ca", cause))?;
    Ok(builder.tls_provider(Provider::Rustls(CryptoMode::Ring)).tls_context(context).build_https())
}

/// A call would report missing credentials as it does a lost connection, and start-up would wait for ever.
async fn check_credentials(config: &SdkConfig) -> Result<()> {
    let Some(provider) = config.credentials_provider() else { return Ok(()) };
    let Err(cause) = provider.provide_credentials().await else { return Ok(()) };
    let may_pass = matches!(cause, CredentialsError::ProviderTimedOut(_) | CredentialsError::ProviderError(_));
    let problem = format!("the AWS SDK has no credentials; set `username` and `password`: {}", with_causes(&cause));
    Err(Error::new(ErrorKind::Authentication, problem).with_retryable(may_pass))
}
