//! The YAML keys of this binder. Their comments become the JSON Schema's descriptions.

use std::path::PathBuf;
use std::time::Duration;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, Interval, OneOrMany, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::names;

/// The binder's `type`, and the name of its section in a binding.
pub(crate) const KIND: &str = "nats";

/// An entry of `binders`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub(crate) struct BinderOptions {
    /// Where to connect: `nats://host:4222` or `tls://host:4222`, or a list of a cluster's servers. The default is
    /// `nats://localhost:4222`.
    pub(crate) url: Option<OneOrMany<Secret>>,
    /// A token to authenticate with.
    pub(crate) token: Option<Secret>,
    /// A `.creds` file, with a user's JWT and seed. It is read again for each connection.
    pub(crate) credentials_file: Option<PathBuf>,
    /// How many servers hold each stream that is created, from 1 to 5. The default is 3 on a cluster, and otherwise 1.
    pub(crate) replicas: Option<u8>,
    /// How long connecting to one address may take. The default is 5s.
    pub(crate) connect_timeout: Option<Interval>,
    /// How long the server may take to answer a request, or to confirm a send before it is sent again. The default is 5s.
    pub(crate) operation_timeout: Option<Interval>,
    /// A connection that is silent for this long is pinged, and given up after three times as long. The default is 5s.
    pub(crate) keep_alive: Option<Interval>,
}

/// The `nats` section of a consumer.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub(crate) struct ConsumerOptions {
    /// The name of the group's durable consumer, such as one that exists already. It needs a `group`.
    pub(crate) durable_name: Option<String>,
    /// How long the server waits for news of a message before it gives it to another member. It is no limit on a job,
    /// which is kept alive. The default is 30s.
    pub(crate) ack_wait: Option<Interval>,
}

impl ConsumerOptions {
    pub(crate) fn of(spec: &ConsumerSpec) -> Result<Self> {
        let section = spec.section(KIND);
        let options: Self = section.parse()?;
        let bearable = Duration::from_secs(1)..=Duration::from_hours(24);
        if options.ack_wait.is_some_and(|Interval(wait)| !bearable.contains(&wait)) {
            return Err(section.invalid("ack-wait", "expected 1s to 24h"));
        }
        match &options.durable_name {
            Some(_) if spec.group.is_none() => Err(section.invalid("durable-name", "it needs a `group`")),
            Some(name) if !names::is_native(name) => Err(section.invalid(
                "durable-name",
                "expected 1 to 255 bytes, without white space or any of `.`, `*`, `>`, `/` and `\\`",
            )),
            _ => Ok(options),
        }
    }
}

/// The `nats` section of a producer, which has no keys.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProducerOptions {}
