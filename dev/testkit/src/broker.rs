use std::fmt;
use std::path::PathBuf;

use serde_json::json;

use crate::Admin;

/// One of the variables that `dev/brokers/run start` prints. Panics, naming that command, if it is unset.
///
/// | broker | variables |
/// |---|---|
/// | RabbitMQ | `RABBIT_URL`, `RABBIT_ADMIN`, `RABBIT_USERNAME`, `RABBIT_PASSWORD` |
/// | | `RABBIT_TLS_URL`; `RABBIT_MTLS_URL` requires the client certificate, whose user (`test-client`) may use EXTERNAL |
/// | Kafka | `KAFKA_BROKERS`, `KAFKA_SSL_BROKERS`; `KAFKA_MTLS_BROKERS` requires the client certificate |
/// | | `KAFKA_SASL_BROKERS` and `KAFKA_SASL_SSL_BROKERS` take `KAFKA_USERNAME` and `KAFKA_PASSWORD` by PLAIN or SCRAM |
/// | Pulsar | `PULSAR_URL`, `PULSAR_ADMIN`, `PULSAR_TLS_URL`, `PULSAR_TLS_ADMIN`: each takes `PULSAR_TOKEN` or none |
/// | PostgreSQL | `POSTGRES_URL`, a superuser's, with or without TLS; `POSTGRES_POOLER_URL`, PgBouncer in transaction mode |
///
/// TLS addresses name `localhost`. Replacing that with `127.0.0.1` gives the same listener under the wrong host name.
pub fn env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| {
        panic!(
            "{name} is not set. Run the tests with dev/test, or start the brokers first:\n    \
             eval \"$(dev/brokers/run start target/brokers)\""
        )
    })
}

/// The path of `ca.pem`, `client.pem`, `client.key` (PKCS #8), or `other-ca.pem`, which signed nothing here.
pub fn tls_file(name: &str) -> PathBuf {
    PathBuf::from(env("BROKERS_TLS_DIR")).join(name)
}

/// A kind of broker. Its methods describe the shared instance; it displays as its binder's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    /// RabbitMQ.
    Rabbit,
    /// Apache Kafka.
    Kafka,
    /// Apache Pulsar.
    Pulsar,
    /// PostgreSQL.
    Postgres,
    /// NATS with JetStream.
    Nats,
    /// An emulator of Amazon SQS and SNS.
    Sqs,
}

impl Broker {
    /// Every kind.
    pub const ALL: [Broker; 6] =
        [Broker::Rabbit, Broker::Kafka, Broker::Pulsar, Broker::Postgres, Broker::Nats, Broker::Sqs];

    /// Those that Spring Cloud Stream has a binder for.
    pub const SHARED_WITH_SPRING: [Broker; 3] = [Broker::Rabbit, Broker::Kafka, Broker::Pulsar];

    /// Its binder's `type`.
    pub fn name(self) -> &'static str {
        match self {
            Broker::Rabbit => "rabbit",
            Broker::Kafka => "kafka",
            Broker::Pulsar => "pulsar",
            Broker::Postgres => "postgres",
            Broker::Nats => "nats",
            Broker::Sqs => "sqs",
        }
    }

    /// The plain listener: a URL, or Kafka's `HOST:PORT`.
    pub fn address(self) -> String {
        env(self.address_variable())
    }

    /// This broker's entry under `binders:`, on one line: `rabbit: {"url": ...}`.
    pub fn binder_yaml(self) -> String {
        self.binder_yaml_at(&self.address(), &env)
    }

    /// The start of a configuration file, `default-binder` and `binders`, to which a test appends its `bindings:`.
    pub fn config_header(self) -> String {
        self.config_header_with(&self.binder_yaml())
    }

    /// The HTTP API of RabbitMQ or Pulsar.
    pub fn admin(self) -> Admin {
        self.admin_from(&env)
    }

    pub(crate) fn address_variable(self) -> &'static str {
        match self {
            Broker::Rabbit => "RABBIT_URL",
            Broker::Kafka => "KAFKA_BROKERS",
            Broker::Pulsar => "PULSAR_URL",
            Broker::Postgres => "POSTGRES_URL",
            Broker::Nats => "NATS_URL",
            Broker::Sqs => "SQS_ENDPOINT",
        }
    }

    pub(crate) fn binder_yaml_at(self, address: &str, env: &dyn Fn(&str) -> String) -> String {
        let settings = match self {
            Broker::Rabbit => {
                json!({ "url": address, "username": env("RABBIT_USERNAME"), "password": env("RABBIT_PASSWORD") })
            }
            Broker::Kafka => json!({ "brokers": address }),
            Broker::Pulsar => json!({ "url": address, "admin-url": env("PULSAR_ADMIN") }),
            Broker::Postgres | Broker::Nats => json!({ "url": address }),
            Broker::Sqs => {
                json!({ "endpoint": address, "region": "us-east-1", "username": "test", "password": "test" })
            }
        };
        format!("{self}: {settings}")
    }

    pub(crate) fn config_header_with(self, binder_yaml: &str) -> String {
        format!("default-binder: {self}\nbinders:\n  {binder_yaml}\n")
    }

    pub(crate) fn admin_from(self, env: &dyn Fn(&str) -> String) -> Admin {
        match self {
            Broker::Rabbit => Admin::rabbit(&env("RABBIT_ADMIN"), &env("RABBIT_USERNAME"), &env("RABBIT_PASSWORD")),
            Broker::Pulsar => Admin::pulsar(&env("PULSAR_ADMIN")),
            other => panic!("the tests know no HTTP API of {other}"),
        }
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
