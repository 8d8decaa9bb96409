//! Who loses a lease, and how much one statement takes on.

use serde_json::json;
use sqlx::{Connection, Executor};

use crate::support::{Seen, Site, superuser};

#[tokio::test]
async fn a_missing_backend_ends_a_lease_only_on_the_same_server_and_without_a_pooler() {
    let site = Site::new();
    site.provision().await.unwrap();
    site.execute(
        "INSERT INTO {schema}.members (id, pid, server_run, group_id, priority, lease, renewed_at)
         SELECT m.*, g.id, 0, '1 hour', now() - interval '1 minute' FROM {schema}.groups g,
             (VALUES (1, 0, now()), (2, NULL, pg_postmaster_start_time()), (3, 0, pg_postmaster_start_time())) m
         WHERE g.name = 'workers'",
    )
    .await;
    let _newcomer = site.worker(json!({}), &Seen::default()).await;
    site.until_count("members WHERE id = 3", 0).await;
    assert_eq!(site.count("members WHERE id IN (1, 2)").await, 2);

    // As if it had renewed since it was found to have lapsed.
    site.execute("SELECT {schema}._leave(1, true, 0)").await;
    assert_eq!(site.count("members WHERE id = 1").await, 1);
}

#[tokio::test]
async fn a_locked_member_holds_up_no_other_lease() {
    let site = Site::new();
    let app = site.app(json!({
        "in": { "destination": "jobs", "group": "workers" },
        "other": { "destination": "jobs", "group": "others" },
    }));
    let _service = Seen::default().start(app.consume("other", |_: String| async {})).await;
    let mut connection = superuser().await;
    let mut locker = connection.begin().await.unwrap();
    locker.execute(site.sql("SELECT FROM {schema}.members LIMIT 1 FOR UPDATE")).await.unwrap();
    let ahead = site.sql("SELECT max(renewed_at) > min(renewed_at) + interval '2 seconds' FROM {schema}.members").0;
    site.until_count(&format!("groups WHERE name = 'workers' AND ({ahead})"), 1).await;
}

#[tokio::test]
async fn headers_count_towards_the_bytes_of_a_batch() {
    let site = Site::new();
    site.provision().await.unwrap();
    site.execute(
        "SELECT {schema}._join(1, 'big', 'g', 0::smallint, 0, 10, '1 hour', NULL);
         INSERT INTO {schema}.messages (group_id, lane, due_at, headers)
         SELECT group_id, -1, now(), json_build_object('h', repeat('x', 8 << 20))
         FROM {schema}.members, generate_series(1, 3)",
    )
    .await;
    for promoted in [2, 3] {
        site.execute("SELECT {schema}._promote(ARRAY[group_id]) FROM {schema}.members").await;
        assert_eq!(site.count("messages WHERE lane = 0").await, promoted);
    }
    site.execute("SELECT {schema}._claim(1, group_id, '{}', '{}', false, 10, false) FROM {schema}.members").await;
    assert_eq!(site.count("members WHERE cardinality(held) = 2").await, 1);
}

#[tokio::test]
async fn a_private_subscriptions_backlog_is_deleted_in_parts() {
    let site = Site::new();
    site.provision().await.unwrap();
    site.execute(
        "SELECT {schema}._join(1, 'jobs', NULL, 0::smallint, 0, 10, '1 hour', NULL);
         INSERT INTO {schema}.messages (group_id, lane) SELECT group_id, 0 FROM {schema}.members, generate_series(1, 10007);
         SELECT {schema}._leave(1, false);
         CREATE TABLE {schema}.left_over AS SELECT id FROM {schema}.messages",
    )
    .await;
    assert_eq!(site.count("left_over").await, 7);
    let _any_process = site.sender().await;
    site.until_count("messages", 0).await;
}
