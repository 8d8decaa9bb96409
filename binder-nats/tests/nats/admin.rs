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
