//! The versions of the schema.

use binder_core::{Error, ErrorKind, Result};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::database::{Database, column};
use crate::errors::classify;
use crate::schema::{Query, Schema};

struct Migration {
    sql: &'static str,
    /// The oldest version whose binder still works after it, which lets old servers run on during an upgrade.
    works_with: i32,
}

/// Version 1 comes first. One that has been released never changes.
const MIGRATIONS: &[Migration] = &[
    Migration { sql: include_str!("1_broker.sql"), works_with: 1 },
    Migration { sql: include_str!("2_inbox.sql"), works_with: 1 },
];
const LATEST: i32 = MIGRATIONS.len() as i32;

const CREATE_SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n";
const CREATE_HISTORY: &str = "\
CREATE TABLE {schema}.migrations (
    version    integer PRIMARY KEY,
    -- The oldest version whose binder can use this one. Null if no older one can.
    works_with integer,
    applied_at timestamptz NOT NULL DEFAULT now()
);

";

/// Each version's whole SQL.
pub(crate) fn scripts(schema: &Schema) -> Vec<String> {
    steps(schema, false).collect()
}

fn steps(schema: &Schema, schema_exists: bool) -> impl Iterator<Item = String> {
    (1..).zip(MIGRATIONS).map(move |(version, Migration { sql, works_with })| {
        // Even with IF NOT EXISTS, that takes a permission on the database.
        let create_schema = if version == 1 && !schema_exists { CREATE_SCHEMA } else { "" };
        let create_history = if version == 1 { CREATE_HISTORY } else { "" };
        format!(
            "-- multibinder, version {version}\n\n{}\n\
             INSERT INTO {schema}.migrations (version, works_with) VALUES ({version}, {works_with});\n",
            [create_schema, create_history, sql].map(|part| schema.expand(part)).concat()
        )
    })
}

/// Whether the schema exists, and whether it has a history. It reads the catalog's tables, as its caches can lag.
fn presence(schema: &Schema) -> Query {
    sqlx::query(
        "SELECT count(*) > 0, count(c.oid) > 0 FROM pg_catalog.pg_namespace n
         LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'migrations'
         WHERE n.nspname = (pg_catalog.parse_ident($1))[1]",
    )
    .bind(schema.to_string())
}

/// Whether the schema exists, and its version, which is 0 without tables. It fails on one that is too new.
async fn inspect(connection: &mut PgConnection, schema: &Schema) -> Result<(bool, i32)> {
    let found = presence(schema).fetch_one(&mut *connection).await.map_err(classify)?;
    if !column::<bool>(&found, 1)? {
        return Ok((column(&found, 0)?, 0));
    }
    let history = schema.query(
        "SELECT coalesce(max(version), 0), coalesce(max(coalesce(works_with, version)), 0) FROM {schema}.migrations",
    );
    let history = history.fetch_one(connection).await.map_err(classify)?;
    let version: i32 = column(&history, 0)?;
    if column::<i32>(&history, 1)? > LATEST {
        let problem = format!(
            "the schema {schema} is at version {version}, which is newer than the {LATEST} that this program knows; \
             upgrade multibinder"
        );
        return Err(Error::new(ErrorKind::Topology, problem));
    }
    Ok((true, version))
}

/// The schema's version, which is 0 without tables. It fails on one that is too new.
pub(crate) async fn version(database: &Database) -> Result<i32> {
    let own = database.clone();
    database
        .run(async move {
            let mut link = own.link().await?;
            let (_, version) = own.limit(inspect(&mut link, &own.schema)).await?;
            link.finish().await.map(|()| version)
        })
        .await
}

/// Makes sure that the schema is up to date, by migrating it if that is allowed.
pub(crate) async fn ensure(database: &Database, may_migrate: bool) -> Result<()> {
    let (version, schema) = (version(database).await?, &database.schema);
    if version >= LATEST {
        return Ok(());
    }
    let need = format!("the schema {schema} is at version {version}, and must be at {LATEST}");
    let remedy = "run what `multibinder migrations` prints";
    if !may_migrate {
        return Err(Error::new(ErrorKind::Topology, format!("{need}, but `migrate` is false; {remedy}")));
    }
    let own = database.clone();
    let migrated = database.run(async move { migrate(&mut *own.acquire().await?, &own.schema).await }).await;
    migrated.map_err(|error| match error.kind() {
        ErrorKind::Authentication => Error::new(error.kind(), format!("{need}; have its owner {remedy}: {error}")),
        _ => error,
    })
}

/// Applies what is missing, in one transaction. Of servers that start together, the others wait and find it done.
async fn migrate(connection: &mut PgConnection, schema: &Schema) -> Result<()> {
    let mut transaction = connection.begin_with(crate::database::BEGIN).await.map_err(classify)?;
    let lock = sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('multibinder ' || $1, 0))");
    lock.bind(schema.to_string()).execute(&mut *transaction).await.map_err(classify)?;
    let (exists, version) = inspect(&mut transaction, schema).await?;
    let missing: String = steps(schema, exists).skip(usize::try_from(version).unwrap_or(0)).collect();
    if !missing.is_empty() {
        transaction.execute(AssertSqlSafe(missing)).await.map_err(classify)?;
        tracing::info!("migrating the schema {schema} from version {version} to {LATEST}");
    }
    transaction.commit().await.map_err(classify)
}
