//! What a relay relies on: late commits, wide windows and shared keys.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use binder_core::Message;
use parking_lot::Mutex;
use serde_json::json;
use sqlx::{Connection, Executor};
use testkit::eventually;

use crate::support::{Seen, Site, numbered, send_keyed, start, superuser};

#[tokio::test]
async fn a_row_that_commits_long_after_later_ones_is_delivered_in_its_keys_order() {
    let (site, seen) = (Site::new(), Seen::default());
    let _worker = site.worker(json!({ "key-order": "group", "prefetch": 256 }), &seen).await;
    let (_service, sender) = site.sender().await;
    let mut connection = superuser().await;
    let mut late = connection.begin().await.unwrap();
    late.execute(site.sql("SELECT {schema}.send('jobs', 'late', key => 'account')")).await.unwrap();

    let mut other_connection = superuser().await;
    let mut unrelated = other_connection.begin().await.unwrap();
    unrelated.execute("SELECT pg_current_xact_id()").await.unwrap();

    // As if other destinations had been busy, which makes the cursor ask what the open transactions have done.
    site.execute("SELECT setval('{schema}.messages_id_seq', 100000)").await;

    // Each round gives the cursor a chance to pass the row.
    for round in 1..=5 {
        send_keyed(&sender, "other", &numbered("later", 100)).await;
        seen.until(100 * round).await;
    }
    late.commit().await.unwrap();
    sender.send(Message::new("next").with_key("account")).await.unwrap();
    assert_eq!(seen.until(502).await[500..], ["late", "next"]);

    // Scans then start past what is gone, although a transaction that has sent nothing is still open.
    site.until_count("cursors WHERE floors[0] > 100000", 1).await;
    unrelated.commit().await.unwrap();
}

#[tokio::test]
async fn a_member_holds_many_messages_of_a_key_and_no_other_holds_any() {
    let (site, seen, jobs) = (Site::new(), Seen::default(), numbered("slow", 300));
    let consumer = json!({ "key-order": "group", "prefetch": 200 });
    let (_a, _b) = (site.worker(consumer.clone(), &seen).await, site.worker(consumer, &seen).await);
    let (_service, sender) = site.sender().await;
    send_keyed(&sender, "hot", &jobs).await;
    site.until_count("members WHERE cardinality(held) = 200", 1).await;

    // The holder is full, so the other gets every other key, from behind the hot one's backlog.
    let cold = numbered("cold", 20);
    for result in sender.send_all(cold.iter().map(|job| Message::new(job.clone()).with_key(job.clone()))).await {
        result.unwrap();
    }
    assert_eq!(seen.until(21).await.iter().filter(|job| job.starts_with("slow")).count(), 1);

    seen.release();
    assert_eq!(seen.until(320).await.into_iter().filter(|job| job.starts_with("slow")).collect::<Vec<_>>(), jobs);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn members_with_wide_windows_share_the_keys_and_keep_their_order() {
    const KEYS: usize = 40;
    let (site, log) = (Site::new(), Arc::new(Mutex::new(Vec::new())));
    let member = async |name: &'static str| {
        let (app, log) = (site.worker_app(json!({ "key-order": "group", "prefetch": 4096 })), Arc::clone(&log));
        start(app.consume("in", move |message: Message| {
            log.lock().push((name, message));
            std::future::ready(())
        }))
        .await
    };
    let (_service, sender) = site.sender().await;
    let jobs = numbered("job", 4000);
    let messages = jobs.iter().enumerate().map(|(n, job)| Message::new(job.clone()).with_key((n % KEYS).to_string()));
    let messages: Vec<_> = messages.collect();
    let send = async |quarter: usize| {
        let results = sender.send_all(messages[quarter * 1000..][..1000].to_vec()).await;
        results.into_iter().for_each(Result::unwrap);
    };

    let a = member("a").await;
    let (_b, ()) = tokio::join!(member("b"), send(0));
    let (_c, ()) = tokio::join!(member("c"), send(1));
    send(2).await;
    eventually("all so far are handled", async || log.lock().len() >= 3000).await;
    assert_eq!(log.lock().iter().map(|(name, _)| *name).collect::<HashSet<_>>().len(), 3);
    let (left, ()) = tokio::join!(a.shutdown(), send(3));
    left.unwrap();

    eventually("all are handled", async || log.lock().len() >= jobs.len()).await;
    let by_key = |messages: &mut dyn Iterator<Item = &Message>| {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        messages.for_each(|it| by_key.entry(it.key().cloned()).or_default().push(it.payload().clone()));
        by_key
    };
    assert_eq!(by_key(&mut log.lock().iter().map(|(_, message)| message)), by_key(&mut messages.iter()));
}

#[tokio::test]
async fn under_key_order_a_backup_gets_keys_only_while_the_primary_is_full() {
    let (site, primary, backup) = (Site::new(), Seen::default(), Seen::default());
    let ranked = |priority| json!({ "key-order": "group", "consumer-priority": priority });
    let (_backup, _primary) = (site.worker(ranked(1), &backup).await, site.worker(ranked(9), &primary).await);
    let (_service, sender) = site.sender().await;
    send_keyed(&sender, "busy", &numbered("slow", 2)).await;
    primary.until(1).await;
    send_keyed(&sender, "free", &["other".into()]).await;
    assert_eq!(backup.until(1).await, ["other"]);
    assert_eq!(primary.payloads(), ["slow-00000"]);
}

#[tokio::test]
async fn lowering_the_maximum_priority_strands_nothing() {
    let (site, seen) = (Site::new(), Seen::default());
    site.worker_app(json!({ "queue-max-priority": 9 })).provision().await.unwrap();
    let (_service, sender) = site.sender().await;
    sender.send("low").await.unwrap();
    sender.send(Message::new("high").with_priority(9)).await.unwrap();
    let _worker = site.worker(json!({}), &seen).await;
    assert_eq!(seen.until(2).await, ["high", "low"]);
}
