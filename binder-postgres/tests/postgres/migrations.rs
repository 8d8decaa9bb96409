//! Versions of the schema, and permissions on it.

use binder_core::{Error, ErrorKind};
use binder_postgres::Postgres;
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};
use testkit::{fresh, within};
use tokio::task::JoinSet;

use crate::support::{Site, superuser};

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!((error.kind(), error.is_retryable()), (kind, false), "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// The site as a new role sees it, after these statements with the role in place of `{role}`.
async fn as_role(site: &Site, grants: &str) -> Site {
    let role = fresh("role");
    let statements = format!("CREATE ROLE {{role}} LOGIN PASSWORD 'role-password'; {grants}");
    site.execute(&statements.replace("{role}", &format!("\"{role}\""))).await;
    site.with("username", role).with("password", "role-password")
}

#[tokio::test]
async fn servers_that_start_together_migrate_once() {
    let site = Site::new();
    let starts = (0..8).map(|_| site.with("migrate", true)).map(|site| async move { site.provision().await });
    starts.collect::<JoinSet<_>>().join_all().await.into_iter().for_each(Result::unwrap);
    assert_eq!(site.count("migrations").await, Postgres::migrations("any").unwrap().len() as i64);
    assert_eq!(site.count("groups WHERE name = 'workers'").await, 1);
    site.assert_works().await;
}

#[tokio::test]
async fn the_printed_migrations_take_the_place_of_the_binders() {
    let site = Site::new().with("migrate", false);
    let error = site.provision().await.unwrap_err();
    assert_says(&error, ErrorKind::Topology, &["version 0", "`migrate` is false", "multibinder migrations"]);

    for script in Postgres::migrations(site.entry["schema"].as_str().unwrap()).unwrap() {
        superuser().await.execute(AssertSqlSafe(script)).await.unwrap();
    }
    site.assert_works().await;
}

#[tokio::test]
async fn a_newer_schema_is_refused_unless_it_says_that_it_works() {
    let site = Site::new();
    site.provision().await.unwrap();
    site.execute("INSERT INTO {schema}.migrations (version) VALUES (99)").await;
    assert_says(&site.provision().await.unwrap_err(), ErrorKind::Topology, &["version 99", "upgrade multibinder"]);

    site.execute("UPDATE {schema}.migrations SET works_with = 1").await;
    site.assert_works().await;
}

#[tokio::test]
async fn asking_for_the_status_creates_no_schema() {
    let site = Site::new();
    let status = site.worker_app(json!({})).status(testkit::PATIENCE).await.unwrap().remove(0);
    assert_eq!((status.backlog, status.consumers, status.dead_letters), (Some(0), Some(0), Some(0)));
    site.execute("CREATE SCHEMA {schema}").await;
}

#[tokio::test]
async fn a_role_that_only_reads_and_writes_works_once_the_tables_exist() {
    let site = Site::new();
    let error = as_role(&site, "").await.provision().await.unwrap_err();
    assert_says(&error, ErrorKind::Authentication, &["permission denied for database", "multibinder migrations"]);

    site.app(json!({ "other": { "group": "others" } })).provision().await.unwrap();
    let grants = "GRANT USAGE ON SCHEMA {schema} TO {role};
                  GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}";
    as_role(&site, grants).await.assert_works().await;
}

#[tokio::test]
async fn a_role_that_owns_only_the_schema_migrates_it() {
    as_role(&Site::new(), "CREATE SCHEMA {schema} AUTHORIZATION {role}").await.assert_works().await;
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    let site = Site::new();
    site.provision().await.unwrap();
    let error = as_role(&site, "").await.provision().await.unwrap_err();
    assert_says(&error, ErrorKind::Authentication, &["permission denied for schema"]);

    let grants = "GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}";
    let (_service, sender) = as_role(&site, grants).await.sender().await;
    let error = within("the send fails", sender.send("job")).await.unwrap_err();
    assert_says(&error, ErrorKind::Authentication, &["permission denied for table messages"]);
}
