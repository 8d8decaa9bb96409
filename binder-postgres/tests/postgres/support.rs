//! A schema for each test, and services on it.

use std::sync::Arc;

use binder_core::spi::Registry;
use binder_core::{App, Config, Message, Sender, Service};
use binder_postgres::Postgres;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use testkit::{Broker, eventually, fresh, within};
use tokio::sync::watch;

/// An entry of `binders`, for the destination `jobs` and its group `workers`.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) entry: Value,
    pub(crate) factory: Postgres,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::at(&Broker::Postgres.address())
    }

    pub(crate) fn at(url: &str) -> Self {
        Self { entry: json!({ "url": url, "schema": fresh("test"), "lease": "60s" }), factory: Postgres::new() }
    }

    /// The same site as another process sees it, with one key changed.
    pub(crate) fn with(&self, key: &str, value: impl Into<Value>) -> Self {
        let mut entry = self.entry.clone();
        entry[key] = value.into();
        Self { entry, factory: Postgres::new() }
    }

    /// The schema, quoted.
    pub(crate) fn schema(&self) -> String {
        format!("\"{}\"", self.entry["schema"].as_str().unwrap().replace('"', "\"\""))
    }

    pub(crate) fn app(&self, bindings: Value) -> App {
        let config = json!({ "binders": { "postgres": self.entry }, "bindings": bindings });
        App::new(Config::from_yaml(&config.to_string()).unwrap(), Registry::new()).binder(self.factory.clone())
    }

    pub(crate) fn worker_app(&self, consumer: Value) -> App {
        self.app(json!({ "in": { "destination": "jobs", "group": "workers", "consumer": consumer } }))
    }

    pub(crate) async fn provision(&self) -> binder_core::Result<()> {
        self.worker_app(json!({})).provision().await.map(drop)
    }

    pub(crate) async fn worker(&self, consumer: Value, seen: &Seen) -> Service {
        seen.start(self.worker_app(consumer)).await
    }

    pub(crate) async fn sender(&self) -> (Service, Sender) {
        let producer = json!({ "required-groups": "workers", "send-timeout": "2m" });
        let app = self.app(json!({ "out": { "destination": "jobs", "producer": producer } }));
        let sender = app.sender("out").unwrap();
        (start(app).await, sender)
    }

    /// Sends a message and handles it.
    pub(crate) async fn assert_works(&self) {
        let seen = Seen::default();
        let (worker, (service, sender)) = (self.worker(json!({}), &seen).await, self.sender().await);
        sender.send("works").await.unwrap();
        assert_eq!(seen.until(1).await, ["works"]);
        worker.shutdown().await.unwrap();
        service.shutdown().await.unwrap();
    }

    /// A statement with the schema in place of `{schema}`.
    pub(crate) fn sql(&self, template: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(template.replace("{schema}", &self.schema()))
    }

    /// Runs statements as the shared server's superuser.
    pub(crate) async fn execute(&self, template: &str) {
        superuser().await.execute(self.sql(template)).await.unwrap();
    }

    pub(crate) async fn count(&self, rows: &str) -> i64 {
        let sql = self.sql(&format!("SELECT count(*) FROM {{schema}}.{rows}"));
        sqlx::query_scalar(sql).fetch_one(&mut superuser().await).await.unwrap()
    }

    pub(crate) async fn until_count(&self, rows: &str, expected: i64) {
        eventually(&format!("there are {expected} {rows}"), async || self.count(rows).await == expected).await;
    }
}

pub(crate) async fn superuser() -> PgConnection {
    PgConnection::connect(&Broker::Postgres.address()).await.unwrap()
}

pub(crate) async fn start(app: App) -> Service {
    let service = app.start().await.unwrap();
    within("the service is ready", service.ready()).await.unwrap();
    service
}

/// What handlers have begun on. Those of payloads that start with `slow` wait for [`release`](Self::release).
#[derive(Clone, Default)]
pub(crate) struct Seen {
    messages: Arc<Mutex<Vec<Message>>>,
    is_released: watch::Sender<bool>,
}

impl Seen {
    /// Starts a service that handles its binding `in`.
    pub(crate) async fn start(&self, app: App) -> Service {
        let seen = self.clone();
        start(app.consume("in", move |message: Message| {
            let (is_slow, mut is_released) = (message.payload().starts_with(b"slow"), seen.is_released.subscribe());
            seen.messages.lock().push(message);
            async move {
                is_released.wait_for(|is_released| *is_released || !is_slow).await.unwrap();
            }
        }))
        .await
    }

    pub(crate) fn release(&self) {
        self.is_released.send_replace(true);
    }

    pub(crate) fn messages(&self) -> Vec<Message> {
        self.messages.lock().clone()
    }

    pub(crate) fn payloads(&self) -> Vec<String> {
        self.messages.lock().iter().map(|message| String::from_utf8_lossy(message.payload()).into_owned()).collect()
    }

    /// The payloads, once there are this many.
    pub(crate) async fn until(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} messages arrive"), async || self.messages.lock().len() >= count).await;
        self.payloads()
    }
}

pub(crate) fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number:05}")).collect()
}

pub(crate) async fn send_keyed(sender: &Sender, key: &str, payloads: &[String]) {
    let messages = payloads.iter().map(|payload| Message::new(payload.clone()).with_key(key.to_owned()));
    sender.send_all(messages).await.into_iter().for_each(Result::unwrap);
}
