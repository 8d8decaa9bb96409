//! TLS, passwords, poolers and the user's own pool.

use binder_core::ErrorKind;
use binder_postgres::Postgres;
use serde_json::json;
use sqlx::Executor;
use sqlx::postgres::PgPoolOptions;
use testkit::{Broker, env, fresh, tls_file};

use crate::support::{Seen, Site, numbered, send_keyed};

fn at_localhost(parameters: &str) -> Site {
    Site::at(&format!("{}{parameters}", Broker::Postgres.address().replace("127.0.0.1", "localhost")))
}

async fn assert_refused(site: &Site, words: &str) -> String {
    let error = site.provision().await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Authentication, false), "{error}");
    assert!(error.to_string().contains(words), "{error}");
    error.to_string()
}

#[tokio::test]
async fn the_servers_certificate_and_name_are_checked() {
    let (ours, other) = (json!({ "ca": tls_file("ca.pem") }), json!({ "ca": tls_file("other-ca.pem") }));
    at_localhost("").with("tls", ours.clone()).assert_works().await;
    assert_refused(&at_localhost("").with("tls", other.clone()), "certificate").await;
    assert_refused(&at_localhost("?sslmode=require").with("tls", other), "certificate").await;
    assert_refused(&at_localhost("?sslmode=verify-full"), "certificate").await;
    assert_refused(&Site::new().with("tls", ours.clone()), "not valid for name").await;

    let by_address = |parameters: &str| Site::at(&format!("{}?{parameters}", Broker::Postgres.address()));
    assert_refused(&by_address("sslmode=require").with("tls", ours.clone()), "not valid for name").await;
    by_address("sslmode=verify-ca").with("tls", ours).provision().await.unwrap();
    by_address("sslmode=require").provision().await.unwrap();
    let by_url = format!("?sslmode=verify-full&sslrootcert={}", tls_file("ca.pem").display());
    at_localhost(&by_url).provision().await.unwrap();
}

#[tokio::test]
async fn a_server_without_tls_is_refused_when_tls_is_asked_for() {
    let site = Site::at(&env("POSTGRES_POOLER_URL")).with("tls", json!({ "ca": tls_file("ca.pem") }));
    assert_refused(&site, "does not support TLS").await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let site = at_localhost("").with("username", "test-client");
    site.execute(
        r#"DO $$ BEGIN CREATE ROLE "test-client" LOGIN; EXCEPTION WHEN duplicate_object THEN END $$;
           CREATE SCHEMA {schema} AUTHORIZATION "test-client""#,
    )
    .await;
    let identity = json!({ "ca": tls_file("ca.pem"), "cert": tls_file("client.pem"), "key": tls_file("client.key") });
    site.with("tls", identity).assert_works().await;
    assert_refused(&site.with("tls", json!({ "ca": tls_file("ca.pem") })), "valid client certificate").await;
}

#[tokio::test]
async fn a_wrong_password_fails_at_once_and_is_not_shown() {
    let site = Site::at(&Broker::Postgres.address().replace("postgres@", "stranger:hunter2@"));
    assert!(!assert_refused(&site, "password authentication failed").await.contains("hunter2"));
}

/// Sends and handles enough that the connections of a pooler or a pool are shared about.
async fn assert_bears_traffic(site: &Site) {
    let (seen, jobs) = (Seen::default(), numbered("job", 200));
    let consumer = json!({ "key-order": "group", "prefetch": 128 });
    let (a, b) = tokio::join!(site.worker(consumer.clone(), &seen), site.worker(consumer, &seen));
    let (service, sender) = site.sender().await;
    for some in jobs.chunks(20) {
        send_keyed(&sender, "one", some).await;
    }
    let burst = numbered("burst", 1000);
    send_keyed(&sender, "one", &burst).await;
    assert_eq!(seen.until(jobs.len() + burst.len()).await, [jobs, burst].concat());
    for service in [a, b, service] {
        service.shutdown().await.unwrap();
    }
    assert_eq!((site.count("messages").await, site.count("members").await), (0, 0));
}

#[tokio::test]
async fn it_works_behind_pgbouncer_in_transaction_mode() {
    assert_bears_traffic(&Site::at(&format!("{}?statement-cache-capacity=0", env("POSTGRES_POOLER_URL")))).await;
}

#[tokio::test]
async fn it_works_where_transactions_are_serializable_by_default() {
    let url = format!("{}?options[default_transaction_isolation]=serializable", Broker::Postgres.address());
    assert_bears_traffic(&Site::at(&url)).await;
}

fn on_pool(pool: &sqlx::PgPool, lease: &str) -> Site {
    Site { entry: json!({ "schema": fresh("test"), "lease": lease }), factory: Postgres::new().with_pool(pool.clone()) }
}

#[tokio::test]
async fn the_users_pool_is_used_and_left_open() {
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&Broker::Postgres.address()).unwrap();
    assert_bears_traffic(&on_pool(&pool, "60s")).await;
    assert_eq!(pool.size(), 1);
    assert_eq!(sqlx::query_scalar::<_, i32>("SELECT 7").fetch_one(&pool).await.unwrap(), 7);
}

#[tokio::test]
async fn leases_are_renewed_while_the_users_pool_is_exhausted() {
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&Broker::Postgres.address()).unwrap();
    let (site, seen) = (on_pool(&pool, "60s"), Seen::default());
    let (_worker, (_service, sender)) = (site.worker(json!({}), &seen).await, site.sender().await);
    sender.send("slow").await.unwrap();
    seen.until(1).await;

    let only_connection = pool.acquire().await.unwrap();
    site.execute("UPDATE {schema}.members SET claimed_at = now()").await;
    site.until_count("members WHERE renewed_at > claimed_at + interval '1 second'", 1).await;
    seen.release();
    drop(only_connection);
    site.until_count("messages", 0).await;
    assert_eq!(seen.payloads(), ["slow"]);
}

#[tokio::test]
async fn a_member_whose_pool_is_exhausted_leaves_its_keys_to_others() {
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&Broker::Postgres.address()).unwrap();
    let (starved, seen, jobs) = (on_pool(&pool, "60s"), Seen::default(), numbered("job", 5));
    let _first = starved.worker(json!({ "key-order": "group", "consumer-priority": 9 }), &seen).await;
    let only_connection = pool.acquire().await.unwrap();

    let site = starved.with("url", Broker::Postgres.address());
    let (_second, (_service, sender)) =
        (site.worker(json!({ "key-order": "group" }), &seen).await, site.sender().await);
    send_keyed(&sender, "one", &jobs).await;
    assert_eq!(seen.until(jobs.len()).await, jobs);
    drop(only_connection);
    site.until_count("members WHERE room > 0", 2).await;
}

#[tokio::test]
async fn a_stricter_level_from_the_pools_hook_is_not_used() {
    let pool = PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(
            async move { connection.execute("SET default_transaction_isolation = 'repeatable read'").await.map(drop) },
        )
    });
    let site = on_pool(&pool.connect_lazy(&Broker::Postgres.address()).unwrap(), "60s");
    site.provision().await.unwrap();
    site.execute(
        "ALTER TABLE {schema}.members ADD CHECK (current_setting('transaction_isolation') = 'read committed')",
    )
    .await;
    site.assert_works().await;
}

#[tokio::test]
async fn a_sender_leaves_a_server_that_is_read_only() {
    let role = fresh("sender");
    let site = Site::new().with("username", role.clone()).with("password", "secret");
    site.execute(&format!(
        r#"CREATE ROLE "{role}" LOGIN PASSWORD 'secret'; CREATE SCHEMA {{schema}} AUTHORIZATION "{role}""#
    ))
    .await;
    site.provision().await.unwrap();
    // Connections that are opened meanwhile stay read-only, like those to a demoted primary.
    site.execute(&format!(r#"ALTER ROLE "{role}" SET default_transaction_read_only = on"#)).await;
    let (_service, sender) = site.sender().await;
    site.execute(&format!(r#"ALTER ROLE "{role}" RESET ALL"#)).await;
    sender.send("moved").await.unwrap();
    assert_eq!(site.count("messages").await, 1);
}
