//! Another client of the server, which knows nothing of the binder.

use serde_json::Value;
use testkit::{Broker, PATIENCE};

pub(crate) struct Admin(pub(crate) async_nats::Client);

impl Admin {
    pub(crate) async fn shared() -> Self {
        Self::connect(&Broker::Nats.address()).await
    }

    pub(crate) async fn connect(url: &str) -> Self {
        let options = async_nats::ConnectOptions::new().connection_timeout(PATIENCE).request_timeout(Some(PATIENCE));
        Self(options.connect(url).await.unwrap())
    }

    /// Publishes to a stream, and waits for its confirmation.
    pub(crate) async fn publish(&self, subject: &str, headers: &[(&str, &str)], payload: impl Into<Vec<u8>>) {
        let mut map = async_nats::HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.append(*name, *value));
        let answer = self.0.request_with_headers(subject.to_owned(), map, payload.into().into()).await.unwrap();
        assert!(serde_json::from_slice::<Value>(&answer.payload).unwrap()["error"].is_null(), "{answer:?}");
    }

    pub(crate) async fn stream(&self, name: &str) -> Value {
        self.call(&format!("STREAM.INFO.{name}"), Value::Null).await
    }

    /// How many messages a stream has.
    pub(crate) async fn stored(&self, stream: &str) -> u64 {
        self.stream(stream).await["state"]["messages"].as_u64().unwrap()
    }

    /// Makes a request of JetStream's API, which must succeed.
    pub(crate) async fn call(&self, operation: &str, body: Value) -> Value {
        let answer = self.try_call(operation, body).await;
        answer.unwrap_or_else(|error| panic!("{operation} failed: {error}"))
    }

    pub(crate) async fn try_call(&self, operation: &str, body: Value) -> Result<Value, String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.0.request(format!("$JS.API.{operation}"), body.into()).await.map_err(|it| it.to_string())?;
        let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
        if answer["error"].is_null() { Ok(answer) } else { Err(answer["error"].to_string()) }
    }
}
