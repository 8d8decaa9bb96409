//! The server that all contenders share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sqlx::PgPool;

/// 200 bytes of JSON, which is what the peers require.
pub const PAYLOAD: &str = concat!(
    r#"{"order":1234567,"customer":"customer-42","note":""#,
    "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor incididunt ut labore et dolore ",
    r#"magna aliqua. Ut enim ad minim veniam."}"#
);
const _: () = assert!(PAYLOAD.len() == 200);

pub struct Server {
    pub url: String,
    pub pool: PgPool,
    /// Where the peers are installed.
    pub peers: PathBuf,
}

impl Server {
    pub async fn connect() -> Result<Self> {
        let variable =
            |name| std::env::var(name).with_context(|| format!("{name} is not set: use dev/bench/postgres/run"));
        let (url, peers) = (variable("POSTGRES_URL")?, variable("BENCH_PEERS")?.into());
        Ok(Self { pool: PgPool::connect(&url).await?, url, peers })
    }

    pub async fn version(&self) -> Result<String> {
        Ok(sqlx::query_scalar("SELECT version()").fetch_one(&self.pool).await?)
    }

    pub async fn execute(&self, sql: &'static str) -> Result<()> {
        sqlx::raw_sql(sql).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn number(&self, sql: &'static str) -> Result<i64> {
        Ok(sqlx::query_scalar(sql).fetch_one(&self.pool).await?)
    }

    /// Leaves nothing of one contender for the next to pay for.
    pub async fn reset(&self) -> Result<()> {
        self.execute("DROP SCHEMA IF EXISTS multibinder, pgmq, graphile_worker, shop CASCADE").await?;
        self.execute("CHECKPOINT").await
    }
}
