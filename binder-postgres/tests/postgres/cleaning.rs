//! The binder cleans up after itself.

use binder_core::Message;
use serde_json::json;
use sqlx::{Connection, Executor};
use testkit::fresh;

use crate::support::{Seen, Site, start, superuser};

#[tokio::test]
async fn what_is_committed_for_a_subscription_that_has_ended_is_deleted() {
    let site = Site::new();
    let private = Seen::default().start(site.app(json!({ "in": { "destination": "jobs" } }))).await;
    let mut connection = superuser().await;
    let mut late = connection.begin().await.unwrap();
    late.execute(site.sql("SELECT {schema}.send('jobs', 'orphan')")).await.unwrap();
    private.shutdown().await.unwrap();
    late.commit().await.unwrap();
    assert_eq!((site.count("groups").await, site.count("messages").await), (0, 1));

    let _any_process = site.sender().await;
    site.until_count("messages", 0).await;
}

#[tokio::test]
async fn a_caller_leaves_nothing_behind() {
    let site = Site::new();
    let replier = start(site.worker_app(json!({})).reply("in", |request: String| async move { request })).await;
    let (service, sender) = site.sender().await;
    assert_eq!(sender.request::<Message>("echo").await.unwrap().payload(), "echo");
    service.shutdown().await.unwrap();
    replier.shutdown().await.unwrap();
    for rows in ["members", "messages", "groups WHERE name IS NULL"] {
        assert_eq!(site.count(rows).await, 0, "{rows}");
    }
}

#[tokio::test]
async fn no_transaction_is_open_while_a_handler_runs() {
    let (name, seen) = (fresh("service"), Seen::default());
    let site = Site::at(&format!("{}?application_name={name}", testkit::Broker::Postgres.address()));
    let (_worker, (_service, sender)) = (site.worker(json!({}), &seen).await, site.sender().await);
    sender.send("slow").await.unwrap();
    seen.until(1).await;
    let states = sqlx::query_scalar("SELECT state FROM pg_stat_activity WHERE application_name = $1").bind(name);
    let states: Vec<Option<String>> = states.fetch_all(&mut superuser().await).await.unwrap();
    assert!(!states.is_empty() && !states.contains(&Some("idle in transaction".into())), "{states:?}");
}

#[tokio::test]
async fn a_replay_takes_dead_letters_of_every_priority() {
    let site = Site::new();
    site.provision().await.unwrap();
    site.execute(
        "SELECT {schema}._provision('jobs.workers.dlq', 'dead-letters', 2::smallint);
         INSERT INTO {schema}.messages (group_id, lane, payload)
         SELECT id, n % 3, '' FROM {schema}.groups, generate_series(1, 300) n WHERE name = 'dead-letters'",
    )
    .await;
    let dead_letters = site.worker_app(json!({})).dead_letters("in").unwrap();
    assert_eq!(dead_letters.replay(None, |_, _| {}).await.unwrap(), 300);
    assert_eq!(site.count("messages").await, 300);
}
