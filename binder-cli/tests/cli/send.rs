//! `send`.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;
use testkit::Broker;

use crate::harness::{Site, on_each_broker};

on_each_broker!(lines_of_one_key_arrive_in_order, json_carries_everything);
on_each_broker!([rabbit Rabbit, kafka Kafka, pulsar Pulsar, nats Nats]: an_oversized_message_names_its_line);

async fn lines_of_one_key_arrive_in_order(broker: Broker) {
    let site = Site::on(broker, "prefetch: 100");
    let input: String = (0..1500).map(|number| format!("{number}\n")).collect();
    let sent = site.feed("send out --key k", &input).await.succeeded();
    assert_eq!(sent.text(), "");
    assert!(sent.stderr.ends_with("confirmed: 1500\n") && !sent.stderr.contains(['\x1b', '\r']), "{}", sent.stderr);
    assert_eq!(site.run("receive in --count 1500").await.succeeded().text(), input);
}

#[tokio::test]
async fn lines_are_taken_as_people_save_them() {
    let site = Site::on(Broker::Rabbit, "");
    site.feed("send out", b"\xef\xbb\xbffirst\r\n\r\n\xff\xfe\n  $HOME `id` \nlast").await.succeeded();
    assert_eq!(site.run("receive in --count 5").await.succeeded().stdout, b"first\n\n\xff\xfe\n  $HOME `id` \nlast\n");
}

#[tokio::test]
async fn flags_fill_in_what_a_line_does_not_say() {
    let site = Site::on(Broker::Rabbit, "");
    let input =
        "{\"payload\": \"a\"}\n\n{\"payload\": \"b\", \"key\": \"own\", \"priority\": 1, \"headers\": {\"h\": 2}}";
    site.feed("send out --json --key k --priority 7 --header h=old --header h=x=y", input).await.succeeded();
    let records = site.run("receive in --count 2 --json").await.succeeded().records();
    let fields: Vec<_> = records.iter().map(|it| json!([it["key"], it["priority"], it["headers"]["h"]])).collect();
    assert_eq!(fields, [json!(["k", 7, "x=y"]), json!(["own", 1, 2])]);
}

async fn json_carries_everything(broker: Broker) {
    let site = Site::on(broker, "");
    let record = json!({
        "payload_base64": "AP8KDQo=",
        "key_base64": "/wA=",
        "headers": { "text": "é\n", "int": -5, "float": 0.5, "flag": true, "list": [1, "two"] },
        "headers_base64": { "raw": "/w==" },
        "content_type": "application/x-test",
        "priority": 3,
    });
    site.feed("send out --json", record.to_string()).await.succeeded();
    let received = site.run("receive in --count 1 --json").await.succeeded();
    site.feed("send results-out --json", &received.stdout).await.succeeded();
    let again = site.run("receive results-in --count 1 --json").await.succeeded();
    assert_eq!([received.records(), again.records()], [[record.clone()], [record]]);
}

#[tokio::test]
async fn a_bad_line_is_named_and_nothing_after_it_is_sent() {
    let site = Site::on(Broker::Rabbit, "");
    let input = "{\"payload\": \"good\"}\n\n{\"paylod\": \"bad\"}\n{\"payload\": \"after\"}\n";
    site.feed("send out --json", input).await.failed(1, &["line 3:", "paylod", "before that: 1"]);
    assert_eq!(site.remaining("in").await, ["good"]);
}

#[tokio::test]
async fn a_line_without_end_is_refused() {
    let site = Site::on(Broker::Rabbit, "");
    let sender = site.spawn(site.command("send out").stdin(File::open("/dev/zero").unwrap()), None);
    sender.wait().await.failed(1, &["line 1:", "limit of 64"]);
}

async fn an_oversized_message_names_its_line(broker: Broker) {
    let site = Site::on(broker, "");
    site.feed("send out", format!("small\n{}\n", "x".repeat(17 << 20))).await.failed(1, &["line 2:"]);
    assert_eq!(site.run("receive in --count 1").await.succeeded().text(), "small\n");
}

#[tokio::test]
async fn a_refusal_ends_it_even_while_stdin_stays_open() {
    let site = Site::on(Broker::Rabbit, "rabbit: { max-length: 2, overflow: reject-publish }");
    site.write("impatient.yaml", "bindings.out.producer.send-timeout: 10s");
    let mut command = site.command("send out -c bindings.yaml -c impatient.yaml");
    let mut sender = site.spawn(command.stdin(Stdio::piped()), None);
    let mut stdin = sender.child.stdin.take().unwrap();
    stdin.write_all(b"a\nb\nc\n").unwrap();
    sender.wait().await.failed(1, &["line 3:", "the lines before it were confirmed"]);
}

#[tokio::test]
async fn a_line_is_sent_without_waiting_for_more_and_a_signal_says_how_far_it_got() {
    let site = Site::on(Broker::Rabbit, "");
    let mut sender = site.spawn(site.command("send out").stdin(Stdio::piped()), None);
    let mut stdin = sender.child.stdin.take().unwrap();
    stdin.write_all(b"whole\nhalf a li").unwrap();
    assert_eq!(site.run("receive in --count 1").await.succeeded().text(), "whole\n");
    sender.signal(Signal::SIGINT);
    sender.wait().await.failed(1, &["interrupted", "before that: 1"]);
    assert!(site.remaining("in").await.is_empty());
}
