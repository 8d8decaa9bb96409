//! The behaviour that every binder shares, on a real PostgreSQL.

use std::process::ExitCode;

use binder_conformance::{Fault, Suite, Target};
use binder_core::spi::async_trait;
use binder_postgres::Postgres;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use testkit::{Broker, Proxy, fresh};

fn main() -> ExitCode {
    Suite::new(Postgres::new(), entry(&Broker::Postgres.address(), "conformance"))
        .size_limit(64 << 20)
        .outage(Outage(Proxy::start(&Broker::Postgres.address())))
        .full(DiskFull { schema: fresh("full") })
        .deletion(Deletion)
        .run()
}

/// The lease is long, so that an overloaded machine causes no redelivery.
fn entry(url: &str, schema: &str) -> String {
    format!("postgres: {}", json!({ "url": url, "schema": schema, "lease": "40s" }))
}

async fn execute(sql: String) {
    let mut connection = PgConnection::connect(&Broker::Postgres.address()).await.unwrap();
    connection.execute(AssertSqlSafe(sql)).await.unwrap();
}

struct Outage(Proxy);

#[async_trait]
impl Fault for Outage {
    async fn binder(&self) -> Option<String> {
        Some(entry(&self.0.address(), "conformance"))
    }

    async fn begin(&self, _: &Target) {
        self.0.refuse();
    }

    async fn end(&self, _: &Target) {
        self.0.resume();
    }
}

/// Only a full disk makes PostgreSQL full, so a trigger raises its error.
struct DiskFull {
    schema: String,
}

#[async_trait]
impl Fault for DiskFull {
    async fn binder(&self) -> Option<String> {
        Some(entry(&Broker::Postgres.address(), &self.schema))
    }

    async fn begin(&self, target: &Target) {
        let (schema, destination) = (&self.schema, &target.destination);
        execute(format!(
            r#"CREATE FUNCTION "{schema}".refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   IF NEW.group_id IN (SELECT id FROM "{schema}".groups WHERE destination = '{destination}') THEN
                       RAISE disk_full;
                   END IF;
                   RETURN NEW;
               END $$;
               CREATE TRIGGER refuse BEFORE INSERT ON "{schema}".messages FOR EACH ROW EXECUTE FUNCTION "{schema}".refuse()"#
        ))
        .await;
    }

    async fn end(&self, _: &Target) {
        execute(format!(r#"DROP FUNCTION IF EXISTS "{}".refuse CASCADE"#, self.schema)).await;
    }
}

struct Deletion;

#[async_trait]
impl Fault for Deletion {
    async fn begin(&self, target: &Target) {
        execute(format!("DELETE FROM conformance.groups WHERE destination = '{}'", target.destination)).await;
    }
}
