//! The outbox and the inbox on a real PostgreSQL, with memory for the broker.

mod inbox;
mod outbox;

use multibinder::{App, Config, Memory};
use sqlx::{AssertSqlSafe, PgPool};
use testkit::{env, eventually, fresh};

/// A database of a test's own, with a table `notes`.
struct Site {
    name: String,
    url: String,
    pool: PgPool,
    broker: Memory,
}

impl Site {
    async fn new() -> Self {
        let name = fresh("site").replace('-', "_");
        Self::administer(format!("CREATE DATABASE {name}")).await;
        let url = Self::url_of(&name, "POSTGRES_URL");
        let pool = PgPool::connect(&url).await.unwrap();
        sqlx::query("CREATE TABLE notes (place serial, note text)").execute(&pool).await.unwrap();
        Self { name, url, pool, broker: Memory::new() }
    }

    async fn administer(statement: String) {
        let server = PgPool::connect(&env("POSTGRES_URL")).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&server).await.unwrap();
    }

    fn url_of(database: &str, variable: &str) -> String {
        format!("{}/{database}", env(variable).rsplit_once('/').unwrap().0)
    }

    /// `out` sends through the outbox, and `direct-out` past it, to `in`, which has an inbox. `changes` is laid over that.
    fn app(&self, changes: &str) -> App {
        let yaml = format!(
            "
            default-binder: memory
            binders: {{ db: {{ type: postgres, url: '{}' }} }}
            bindings:
              out: {{ destination: orders, max-delay: 1h, producer: {{ outbox: db }} }}
              direct-out: {{ destination: orders }}
              in: {{ destination: orders, group: billing, consumer: {{ inbox: db, backoff.initial: 10ms }} }}
              results-out: {{ destination: results, producer: {{ outbox: db }} }}
              results-in: {{ destination: results, group: readers }}
            ",
            self.url
        );
        App::new(Config::builder().yaml(yaml).yaml(changes).build().unwrap()).binder(self.broker.clone())
    }

    async fn notes(&self) -> Vec<String> {
        sqlx::query_scalar("SELECT note FROM notes ORDER BY place").fetch_all(&self.pool).await.unwrap()
    }

    /// The notes, once this is among them.
    async fn notes_up_to(&self, last: &str) -> Vec<String> {
        eventually(&format!("the note {last:?}"), async || self.notes().await.iter().any(|note| note == last)).await;
        self.notes().await
    }
}

async fn note(connection: &mut sqlx::PgConnection, text: &str) -> Result<(), sqlx::Error> {
    sqlx::query("INSERT INTO notes (note) VALUES ($1)").bind(text).execute(connection).await.map(drop)
}

async fn take_note(text: String, mut tx: multibinder::postgres::Tx) -> Result<(), sqlx::Error> {
    note(&mut tx, &text).await
}
