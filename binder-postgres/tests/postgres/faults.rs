//! Nothing is lost when the server, a connection or a consumer dies.

use std::collections::HashSet;
use std::process::Command;

use binder_core::Message;
use serde_json::json;
use testkit::{Broker, PrivateBroker, Proxy, eventually};

use crate::support::{Seen, Site, numbered, send_keyed};

/// Runs `fault` twice amid traffic on several keys. Each message must then have come, and first in its key's order.
async fn assert_survives(site: &Site, fault: impl AsyncFn()) {
    const KEYS: usize = 8;
    let (seen, jobs) = (Seen::default(), numbered("job", 2000));
    let _worker = site.worker(json!({ "concurrency": 4, "prefetch": 64, "key-order": "group" }), &seen).await;
    let (_service, sender) = site.sender().await;
    let key_of = |job: &str| job["job-".len()..].parse::<usize>().unwrap() % KEYS;

    for half in jobs.chunks(jobs.len() / 2) {
        let traffic = async {
            for some in half.chunks(25) {
                let messages = some.iter().map(|job| Message::new(job.clone()).with_key(key_of(job).to_string()));
                sender.send_all(messages).await.into_iter().for_each(Result::unwrap);
            }
        };
        let strike = async {
            eventually("messages flow", async || seen.payloads().contains(&half[100])).await;
            fault().await;
        };
        tokio::join!(traffic, strike);
    }

    let first_arrivals = || {
        let mut known = HashSet::new();
        seen.payloads().into_iter().filter(|job| known.insert(job.clone())).collect::<Vec<_>>()
    };
    eventually("every confirmed message is handled", async || first_arrivals().len() == jobs.len()).await;
    for key in 0..KEYS {
        assert!(first_arrivals().iter().filter(|job| key_of(job) == key).is_sorted(), "key {key} is out of order");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_killed_server_loses_nothing() {
    let server = PrivateBroker::builder(Broker::Postgres).start().await;
    assert_survives(&Site::at(&server.address()), async || {
        server.kill().await;
        server.restart().await;
        assert!(server.log().contains("automatic recovery"), "{}", server.log());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cut_connections_lose_nothing() {
    let proxy = Proxy::start(&Broker::Postgres.address());
    let site = Site::at(&proxy.address());
    assert_survives(&site, async || proxy.cut()).await;
}

#[tokio::test]
async fn a_killed_process_gives_up_its_messages_and_its_private_subscription() {
    const ENTRY: &str = "VICTIM_ENTRY";
    if let Ok(entry) = std::env::var(ENTRY) {
        let (site, seen) = (Site { entry: entry.parse().unwrap(), ..Site::new() }, Seen::default());
        let _member = site.worker(json!({ "prefetch": 3 }), &seen).await;
        let _private = seen.start(site.app(json!({ "in": { "destination": "jobs" } }))).await;
        return tokio::time::sleep(testkit::PATIENCE).await;
    }
    // So long that only the loss of the connection can free them.
    let site = Site::new().with("lease", "1h");
    let (_service, sender) = site.sender().await;
    let name = "faults::a_killed_process_gives_up_its_messages_and_its_private_subscription";
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name]).env(ENTRY, site.entry.to_string()).stdout(std::process::Stdio::null());
    let mut victim = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    site.until_count("members", 2).await;
    let jobs = numbered("slow", 10);
    send_keyed(&sender, "one", &jobs).await;
    site.until_count("members WHERE cardinality(held) = 3", 1).await;
    victim.kill().await.unwrap();
    site.until_count("members WHERE pid IN (SELECT pid FROM pg_stat_activity)", 0).await;

    // A process that takes its place at once must not get the key's later messages first.
    let seen = Seen::default();
    seen.release();
    let _successor = site.worker(json!({}), &seen).await;
    assert_eq!(seen.until(jobs.len()).await, jobs);
    site.until_count("groups WHERE name IS NULL", 0).await;
    site.until_count("messages", 0).await;
}

#[tokio::test]
async fn a_frozen_holders_key_moves_on_in_order() {
    let (site, proxy) = (Site::new(), Proxy::start(&Broker::Postgres.address()));
    let consumer = json!({ "key-order": "group", "prefetch": 5 });
    let (before, after, jobs) = (Seen::default(), Seen::default(), numbered("slow", 20));
    let frozen = site.with("url", proxy.address()).with("lease", "5s").worker(consumer.clone(), &before).await;
    let (_service, sender) = site.sender().await;
    send_keyed(&sender, "one", &jobs).await;
    before.until(1).await;

    proxy.stall();
    after.release();
    let _other = site.worker(consumer, &after).await;
    assert_eq!(after.until(jobs.len()).await, jobs);
    eventually("the frozen one knows that its lease is gone", async || !frozen.health().is_ready()).await;
}

#[tokio::test]
async fn a_job_that_outlasts_its_lease_and_blocks_the_runtime_keeps_its_message() {
    let (site, seen) = (Site::new().with("lease", "6s"), Seen::default());
    let _worker = site.worker(json!({ "concurrency": 2 }), &seen).await;
    let (_service, sender) = site.sender().await;
    sender.send("slow").await.unwrap();
    seen.until(1).await;
    site.until_count("members WHERE cardinality(held) = 1", 1).await;

    let outlast = || site.until_count("members WHERE cardinality(held) = 1 AND renewed_at > claimed_at + lease", 1);
    // This test's runtime has one thread, which now stands still.
    std::thread::scope(|scope| scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(outlast())).join())
        .unwrap();

    seen.release();
    site.until_count("messages", 0).await;
    assert_eq!(seen.payloads(), ["slow"]);
}

#[tokio::test]
async fn a_dropped_schema_is_made_again() {
    let (site, seen) = (Site::new(), Seen::default());
    let (_worker, (_service, sender)) = (site.worker(json!({}), &seen).await, site.sender().await);
    // It may be chosen to end a deadlock.
    let drop = async || {
        let mut connection = crate::support::superuser().await;
        sqlx::raw_sql(site.sql("DROP SCHEMA {schema} CASCADE")).execute(&mut connection).await.is_ok()
    };
    eventually("the schema is dropped", drop).await;
    sender.send("after").await.unwrap();
    assert_eq!(seen.until(1).await[0], "after");
}
