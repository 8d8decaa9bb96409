//! `dlq list`, `dlq replay` and `dlq drop`.

use std::collections::BTreeSet;

use multibinder::{App, HandlerError};
use serde_json::json;
use testkit::{Broker, eventually, within};
use tokio::sync::mpsc;

use crate::harness::{Site, on_each_broker, payloads, sorted};

on_each_broker!(
    list_shows_everything_and_takes_nothing,
    replay_is_for_the_group_that_failed,
    a_killed_replay_loses_nothing,
    chosen_letters_go_and_the_rest_keep_their_order_and_ids
);

/// Has `in` fail on this many messages.
async fn fail(site: &Site, count: usize) {
    let before = site.lines("failed").len();
    let worker = site.work("", "echo >> failed; exit 65").await;
    site.wait_for_lines("failed", before + count).await;
    worker.stop().await;
}

async fn list_shows_everything_and_takes_nothing(broker: Broker) {
    let site = Site::on(broker, "");
    let record = json!({ "payload_base64": "G1szMW3/Cg==", "key": "k", "headers": { "tenant": 7 } });
    site.feed("send out --json", record.to_string()).await.succeeded();
    fail(&site, 1).await;

    let listed = site.run("dlq list in").await.succeeded();
    assert_eq!(listed.lines().len(), 1);
    assert!(listed.text().contains("status: 65") && !listed.text().contains('\x1b'), "{}", listed.text());

    let exported = site.run("dlq list in --json").await.succeeded();
    let [letter] = &exported.records()[..] else { panic!("{}", exported.text()) };
    assert_eq!((&letter["payload_base64"], &letter["key"]), (&record["payload_base64"], &record["key"]));
    let headers = &letter["headers"];
    assert_eq!((&headers["tenant"], &headers["multibinder-attempts"]), (&json!(7), &json!(1)));
    assert_eq!(headers["multibinder-origin"], site.destination);

    site.feed("send results-out --json", &exported.stdout).await.succeeded();
    assert_eq!(site.run("receive results-in --count 1 --json").await.succeeded().records()[0], *letter);
}

async fn replay_is_for_the_group_that_failed(broker: Broker) {
    let site = Site::on(broker, "");
    site.run("provision").await.succeeded();
    site.send(0..5).await;
    fail(&site, 5).await;

    // What fails again comes back to the dead letters while the replay runs, and must not be replayed again by it.
    let worker = site.work("", "echo >> failed; exit 65").await;
    assert_eq!(site.run("dlq replay in").await.succeeded().text(), "5\n");
    site.wait_for_lines("failed", 10).await;
    worker.stop().await;
    assert_eq!(payloads(&site.dead_letters().await), sorted(0..5));

    assert_eq!(site.run("dlq replay in --limit 2").await.succeeded().text(), "2\n");
    assert_eq!(site.dead_letters().await.len(), 3);
    assert_eq!(site.run("dlq replay in").await.succeeded().text(), "3\n");
    assert_eq!(site.run("dlq replay in").await.succeeded().text(), "0\n");
    assert_eq!(site.remaining("other-in").await, sorted(0..5));
    assert_eq!(sorted(site.remaining("in").await), sorted(0..5));
}

async fn a_killed_replay_loses_nothing(broker: Broker) {
    // A replay can be over before the signal reaches it, which would prove nothing.
    for _ in 0..5 {
        if kill_and_repeat_a_replay(broker).await > 0 {
            return;
        }
    }
    panic!("no kill landed in mid-replay");
}

/// Returns how many dead letters were left for the second replay.
async fn kill_and_repeat_a_replay(broker: Broker) -> u64 {
    const LETTERS: usize = 1500;
    let site = Site::on(broker, "concurrency: 100, rabbit: { queue-type: quorum, dlq: { queue-type: quorum } }");
    let app = || App::from_file(site.path("bindings.yaml")).unwrap();
    site.send(0..LETTERS).await;

    // The handlers run in this process, since a process for each message would take minutes.
    let (handled, mut payloads) = mpsc::unbounded_channel();
    let handler = |outcome: fn() -> Result<(), HandlerError>| {
        let handled = handled.clone();
        move |payload: String| {
            handled.send(payload).unwrap();
            std::future::ready(outcome())
        }
    };
    let failing = app().consume("in", handler(|| Err(HandlerError::permanent("not yet")))).start().await.unwrap();
    for _ in 0..LETTERS {
        within("a message to fail on", payloads.recv()).await;
    }
    failing.shutdown().await.unwrap();

    let repaired = app().consume("in", handler(|| Ok(()))).start().await.unwrap();
    within("the consumer", repaired.ready()).await.unwrap();
    let replay = site.start("dlq replay in");
    let mut seen = BTreeSet::from_iter(within("the first replayed message", payloads.recv()).await);
    replay.kill().await;
    if broker == Broker::Rabbit {
        // What the dead process held is out of sight until the broker notices.
        let path = format!("queues/%2F/{}.{}.dlq", site.destination, site.group);
        eventually("its letters back", async || broker.admin().get(&path).await["messages_unacknowledged"] == 0).await;
    }

    let left = site.run("dlq replay in").await.succeeded().text().trim().parse().unwrap();
    while seen.len() < LETTERS {
        seen.extend(within("every dead letter to be replayed", payloads.recv()).await);
    }
    repaired.shutdown().await.unwrap();
    assert_eq!(sorted(seen), sorted(0..LETTERS));
    assert_eq!(site.run("dlq list in").await.succeeded().text(), "");
    left
}

async fn chosen_letters_go_and_the_rest_keep_their_order_and_ids(broker: Broker) {
    let site = Site::on(broker, "max-attempts: 1, rabbit.dlq.queue-type: quorum");
    site.feed("send out --key k", "11\n12\n11\n13\n12\n14\n").await.succeeded();
    let worker = site.work("", "echo >> failed; exit $(cat)").await;
    site.wait_for_lines("failed", 6).await;
    worker.stop().await;
    let letters = site.wait_for_dead_letters(6).await;
    let ids: Vec<_> = letters.iter().map(|letter| letter["id"].as_str().unwrap()).collect();
    let lines = site.run("dlq list in").await.succeeded().lines();
    assert_eq!(lines.iter().map(|line| line.split('\t').nth(5).unwrap()).collect::<Vec<_>>(), ids);

    let mut matching = site.command("dlq list in --json");
    let matching = site.spawn(matching.args(["--match", "status: 12"]), None).wait().await.succeeded();
    assert_eq!(matching.records(), [1, 4].map(|index| letters[index].clone()));
    let replay = format!("dlq replay in --id {} --id {}", ids[4], ids[1]);
    assert_eq!(site.run(&replay).await.succeeded().text(), "2\n");
    let (drop, missing) = (format!("dlq drop in --id {} --id {}", ids[1], ids[2]), format!("the id \"{}\"", ids[1]));
    site.run(&drop).await.failed(1, &[&missing, "1 of those chosen were dropped"]);
    assert_eq!(site.dead_letters().await, [0, 3, 5].map(|index| letters[index].clone()));
    site.run(&format!("dlq list in --id {}", ids[1])).await.failed(1, &[&missing]);

    assert_eq!(site.run("dlq drop in --match 14").await.succeeded().text(), "1\n");
    assert_eq!(site.run("dlq replay in").await.succeeded().text(), "2\n");
    assert_eq!(site.remaining("in").await, sorted([11, 12, 12, 13]));
}

#[tokio::test]
async fn dropping_everything_must_be_asked_for() {
    let site = Site::on(Broker::Rabbit, "");
    for flags in ["", "--match=", "--all --id 1", "--id 1 --match a"] {
        site.run(&format!("dlq drop in {flags}")).await.failed(2, &["--"]);
    }
}
