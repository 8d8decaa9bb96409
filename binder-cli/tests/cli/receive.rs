//! `receive`.

use std::fs::File;
use std::io::Read;

use nix::sys::signal::Signal;
use testkit::{Broker, eventually};

use crate::harness::{Site, on_each_broker, sorted};

/// Settings under which a handler that is held up, or fails once, would soon lose its message to the dead letters.
const HASTY: &str = "concurrency: 4, prefetch: 32, batch: { size: 8, wait: 10ms }, timeout: 50ms, warn-after: 10ms, \
                     max-attempts: 1, auto-startup: false";

on_each_broker!(count_takes_that_many_and_leaves_the_rest, idle_exit_drains_the_group, unwritten_messages_stay);

async fn count_takes_that_many_and_leaves_the_rest(broker: Broker) {
    let site = Site::on(broker, HASTY);
    site.send(0..40).await;
    let mut seen = Vec::new();
    for count in [1, 7] {
        let lines = site.run(&format!("receive in --count {count}")).await.succeeded().lines();
        assert_eq!(lines.len(), count);
        seen.extend(lines);
    }
    seen.extend(site.remaining("in").await);
    assert_eq!(sorted(seen), sorted(0..40));
    assert!(site.dead_letters().await.is_empty());
}

#[tokio::test]
async fn being_given_back_by_earlier_runs_does_not_dead_letter() {
    let site = Site::on(Broker::Rabbit, "prefetch: 10, max-deliveries: 1, rabbit: { queue-type: quorum }");
    site.send(0..4).await;
    let mut seen = Vec::new();
    for _ in 0..4 {
        seen.extend(site.run("receive in --count 1").await.succeeded().lines());
    }
    assert_eq!(sorted(seen), sorted(0..4));
}

async fn idle_exit_drains_the_group(broker: Broker) {
    let site = Site::on(broker, "");
    site.send(0..10).await;
    let received = site.run("receive in --idle-exit 10s").await.succeeded();
    assert_eq!(sorted(received.lines()), sorted(0..10));
    assert!(!received.stderr.contains("`timeout`"), "it warned of a setting of its own: {}", received.stderr);
    assert!(site.remaining("in").await.is_empty());
}

async fn unwritten_messages_stay(broker: Broker) {
    let site = Site::on(broker, HASTY);
    site.send(0..10).await;

    let (_, closed_pipe) = std::io::pipe().unwrap();
    site.spawn(&mut site.command("receive in"), Some(closed_pipe.into())).wait().await.succeeded();

    let full_disk = File::create("/dev/full").unwrap();
    let outcome = site.spawn(&mut site.command("receive in"), Some(full_disk.into())).wait().await;
    outcome.failed(1, &["cannot write to stdout"]);

    assert_eq!(site.remaining("in").await, sorted(0..10));
    assert!(site.dead_letters().await.is_empty());
}

#[tokio::test]
async fn a_signal_in_mid_stream_neither_loses_nor_repeats() {
    let site = Site::on(Broker::Rabbit, HASTY);
    site.send(0..1000).await;
    let receiver = site.start("receive in");
    eventually("the first line", async || !receiver.stdout().is_empty()).await;
    let mut seen = receiver.stop().await.lines();
    seen.extend(site.remaining("in").await);
    assert_eq!(sorted(seen), sorted(0..1000));
}

#[tokio::test]
async fn a_signal_ends_it_while_the_reader_is_stuck() {
    let site = Site::on(Broker::Rabbit, HASTY);
    // Far more than a pipe holds.
    let payload = "x".repeat(2 << 20);
    site.send([&payload]).await;
    let (mut reader, writer) = std::io::pipe().unwrap();
    let receiver = site.spawn(&mut site.command("receive in"), Some(writer.into()));
    reader.read_exact(&mut [0]).unwrap();
    receiver.signal(Signal::SIGTERM);
    receiver.wait().await.failed(1, &["cut short"]);
    assert!(site.remaining("in").await == [payload]);
    assert!(site.dead_letters().await.is_empty());
}

#[tokio::test]
async fn a_payload_of_several_lines_is_warned_about_once() {
    let site = Site::on(Broker::Rabbit, "");
    let input = [r#"{"payload": "ended\n"}"#, r#"{"payload": "a\nb"}"#, r#"{"payload": "c\nd"}"#].join("\n");
    site.feed("send out --json", input).await.succeeded();
    let received = site.run("receive in --count 3").await.succeeded();
    assert_eq!(received.text(), "ended\na\nb\nc\nd\n");
    assert_eq!(received.stderr.matches("--json").count(), 1);
}
