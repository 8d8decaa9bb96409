//! What `check` says, with no server.

use binder_core::spi::Registry;
use binder_core::{App, Config, ErrorKind, Result};
use binder_postgres::Postgres;

/// The warnings.
fn check(factory: Postgres, entry: &str, binding: &str) -> Result<Vec<String>> {
    let yaml = format!("binders:\n  postgres: {{ {entry} }}\nbindings:\n  jobs: {{ {binding} }}");
    let report = App::new(Config::from_yaml(&yaml)?, Registry::new()).binder(factory).check()?;
    Ok(report.warnings.iter().map(ToString::to_string).collect())
}

const URL: &str = "url: 'postgres://localhost/shop'";

#[test]
fn what_cannot_work_is_refused_with_its_key_and_no_secret() {
    for (entry, expected) in [
        ("schema: queues".to_owned(), "with_pool"),
        ("url: 'mysql://shop:hunter2@localhost'".to_owned(), "expected `postgres://"),
        ("url: 'postgres://localhost?passwd=hunter2'".to_owned(), "unknown parameter"),
        ("url: 'postgres://localhost?sslmode=hunter2'".to_owned(), "invalid value"),
        ("url: 'postgres://localhost?sslmode=prefer', tls.ca: ca.pem".to_owned(), "does not insist on TLS"),
        (format!("{URL}, schema: {}", "s".repeat(64)), "binders.postgres.schema"),
        (format!("{URL}, schema: pg_queues"), "reserves"),
        (format!("{URL}, lease: 1s"), "binders.postgres.lease"),
        (format!("{URL}, poll-interval: 0ms"), "binders.postgres.poll-interval"),
        (format!("{URL}, max-connections: 1"), "binders.postgres.max-connections"),
    ] {
        let error = check(Postgres::new(), &entry, "group: workers").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{entry}");
        assert!(error.to_string().contains(expected) && !error.to_string().contains("hunter2"), "{entry}: {error}");
    }
    let error = check(Postgres::new(), URL, &format!("group: {}", "g".repeat(1001))).unwrap_err();
    assert!(error.to_string().contains("1000 bytes"), "{error}");
}

#[tokio::test]
async fn what_has_no_effect_is_warned_of_once() {
    let with_pool = Postgres::new().with_pool(sqlx::PgPool::connect_lazy("postgres://localhost/shop").unwrap());
    for (factory, entry, binding, key) in [
        (Postgres::new(), URL, "group: workers, partition-count: 4", "partition-count"),
        (Postgres::new(), URL, "group: workers, consumer: { instance-index: 1, instance-count: 2 }", "instance-index"),
        (Postgres::new(), URL, "group: workers, consumer.start-from: earliest", "start-from"),
        (Postgres::new(), URL, "producer.partition-key: 'header:tenant'", "partition-key"),
        (Postgres::new(), "url: 'postgres://localhost?sslmode=verify-ca'", "group: workers", "verify-ca"),
        (with_pool.clone(), "password: hunter2", "group: workers", "password"),
        (with_pool, "max-connections: 4", "group: workers", "max-connections"),
    ] {
        let warnings = check(factory, entry, binding).unwrap();
        assert!(matches!(&warnings[..], [only] if only.contains(key)), "{key}: {warnings:?}");
    }
}
