//! The YAML keys of this binder. Their comments become the JSON Schema's descriptions.

use binder_core::Result;
use binder_core::spi::{BinderSpec, Interval, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// The binder's `type`, and the name of its section in a binding.
pub(crate) const KIND: &str = "sqs";

/// An entry of `binders`. `username` and `password` are an access key's id and secret. Without them the AWS SDK looks
/// for credentials in its usual places.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub(crate) struct BinderOptions {
    /// The AWS region, such as `eu-west-1`. The default is the SDK's: `AWS_REGION`, the profile's, or the instance's.
    pub(crate) region: Option<String>,
    /// One URL for SQS, SNS and STS in place of AWS's own, such as an emulator's.
    pub(crate) endpoint: Option<String>,
    /// The token that goes with a temporary `username` and `password`.
    pub(crate) session_token: Option<Secret>,
    /// Whether to create the topics, queues and subscriptions that are missing. The default is true.
    pub(crate) declare: Option<bool>,
}

impl BinderOptions {
    pub(crate) fn of(spec: &BinderSpec) -> Result<Self> {
        let options: Self = spec.options.parse()?;
        let invalid = |key, problem| Err(spec.source.invalid(key, problem));
        let is_region =
            |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        if options.region.as_deref().is_some_and(|region| !is_region(region)) {
            return invalid("region", "expected a region's code, such as `eu-west-1`");
        }
        if options.endpoint.as_deref().is_some_and(|endpoint| http_url(endpoint).is_none()) {
            return invalid("endpoint", "expected an http:// or https:// URL with no user, password or query");
        }
        match (&spec.username, &spec.password, &options.session_token) {
            (Some(_), None, _) => invalid("username", "is an access key's id, and needs its secret in `password`"),
            (None, Some(_), _) => invalid("password", "is an access key's secret, and needs its id in `username`"),
            (None, None, Some(_)) => invalid("session-token", "needs `username` and `password`"),
            _ => Ok(options),
        }
    }

    pub(crate) fn is_plain_http(&self) -> bool {
        self.endpoint.as_deref().and_then(http_url).is_some_and(|url| url.scheme() == "http")
    }
}

/// A URL that holds no secret, so that errors may show it.
pub(crate) fn http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    (matches!(url.scheme(), "http" | "https") && is_bare).then_some(url)
}

/// `consumer.sqs`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub(crate) struct ConsumerOptions {
    /// The name or URL of the group's queue. Unless `topic` is set too, it is read as it is, and no topic is used.
    pub(crate) queue: Option<String>,
    /// The name or ARN of the topic, in place of the one that is named after the destination.
    pub(crate) topic: Option<String>,
    /// The name or URL of the queue for dead letters.
    pub(crate) dead_letter_queue: Option<String>,
    /// How long a message stays hidden after its consumer was last heard from: 2s to 12h. It is extended while a job
    /// runs or waits. The default is 30s. Until the first extension it is at most 10s.
    pub(crate) visibility_timeout: Option<Interval>,
}

/// `producer.sqs`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub(crate) struct ProducerOptions {
    /// The name or URL of a queue to send straight to, with no topic.
    pub(crate) queue: Option<String>,
    /// The name or ARN of the topic, in place of the one that is named after the destination.
    pub(crate) topic: Option<String>,
}
