//! What `check` says, with no server.

use std::collections::HashSet;

use binder_core::{ErrorKind, Report, Result};
use proptest::prelude::*;

use crate::scene::app;

fn check(binding: &str) -> Result<Report> {
    app("sqs: { region: eu-west-1 }", &format!("it: {{ destination: jobs, {binding} }}")).check()
}

fn names(report: &Report) -> Vec<&str> {
    report.bindings.iter().flat_map(|binding| &binding.names).map(|(_, name)| name.as_str()).collect()
}

#[test]
fn the_stored_names_never_change() {
    for (binding, expected) in [
        ("group: g", &["jobs.fifo", "jobs_g.fifo", "jobs_g_dlq"][..]),
        ("group: g, consumer.key-order: none", &["jobs.fifo", "jobs_g", "jobs_g_dlq"]),
        (
            "group: g, max-delay: 1h, consumer: { retry-later: [1m], dead-letter.destination: failures }",
            &["jobs.fifo", "jobs_g.fifo", "failures", "jobs_g_retry", "jobs__wait"],
        ),
        ("group: a.b, consumer.dead-letter.enabled: false", &["jobs.fifo", "jobs_a-b__1af6262b56cddba3.fifo"]),
        ("max-delay: 1h, producer.sqs.queue: theirs", &["theirs", "theirs__queue-wait"]),
        ("producer: { required-groups: [g], sqs.topic: theirs }", &["theirs", "jobs_g"]),
    ] {
        assert_eq!(names(&check(binding).unwrap()), expected, "{binding}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn any_names_are_legal_and_stay_apart(
        pairs in prop::collection::hash_set(("(x{70})?[ab][a_.é-]{0,2}", "[ab_][a_.-]{0,2}|dlq|a_dlq|wait"), 2..12),
    ) {
        let binding = |(at, (destination, group))| {
            format!("b{at}: {{ destination: '{destination}', group: '{group}', consumer.retry-later: [1m] }}")
        };
        let bindings: Vec<_> = pairs.iter().cloned().enumerate().map(binding).collect();
        let report = app("sqs: {}", &bindings.join("\n  ")).check().unwrap();
        let (mut topics, mut queues) = (HashSet::new(), HashSet::new());
        for (kind, name) in report.bindings.iter().flat_map(|binding| &binding.names) {
            let base = name.trim_end_matches(".fifo");
            prop_assert!(base.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)), "{name}");
            if kind == "topic" {
                topics.insert(base);
            } else {
                prop_assert!(name.len() <= 80 && queues.insert(base), "{name}");
            }
        }
        prop_assert_eq!(topics.len(), pairs.iter().map(|(destination, _)| destination).collect::<HashSet<_>>().len());
    }
}

#[test]
fn what_sqs_cannot_do_is_warned_about_once() {
    for (binding, key) in [
        ("group: g, consumer.consumer-priority: 3", "consumer-priority"),
        ("group: g, consumer.distribution: spread", "spread"),
        ("group: g, consumer: { instance-index: 0, instance-count: 2 }", "instance-index"),
        ("group: g, partition-count: 4", "partition-count"),
        ("group: g, consumer.timeout: 13h", "timeout"),
        ("group: g, consumer.sqs.queue: theirs", "key-order"),
        ("group: g, consumer.sqs.topic: theirs", "key-order"),
        ("group: g, consumer: { dead-letter.enabled: false, sqs.dead-letter-queue: dead }", "dead-letter-queue"),
        ("producer.partition-key: 'header:id'", "partition-key"),
        ("producer: { required-groups: [g], sqs.queue: theirs }", "required-groups"),
    ] {
        let warnings = check(binding).unwrap().warnings;
        assert!(matches!(&warnings[..], [warning] if warning.contains(key)), "{binding}: {warnings:?}");
    }
    assert_eq!(check("group: g, consumer: { key-order: none, sqs.queue: theirs }").unwrap().warnings, [""; 0]);
}

#[test]
fn what_cannot_work_is_refused_by_its_key() {
    let binder = |keys: &str| app(&format!("sqs: {{ {keys} }}"), "it: { destination: jobs, group: g }").check();
    for (outcome, key) in [
        (check("group: g, consumer: { key-order: group, sqs.queue: theirs }"), "key-order"),
        (check("group: g, consumer.sqs: { queue: q.fifo, topic: standard }"), "queue"),
        (check("group: g, consumer.sqs: { queue: same, dead-letter-queue: same }"), "queue"),
        (check("group: g, consumer.sqs.queue: 'no spaces'"), "queue"),
        (check("group: g, consumer.sqs.topic: 'arn:aws:sqs:eu-west-1:1:q'"), "topic"),
        (check("group: g, consumer.sqs.visibility-timeout: 13h"), "visibility-timeout"),
        (check("consumer.sqs.queue: theirs"), "group"),
        (check("producer.sqs: { queue: q, topic: t }"), "queue"),
        (binder("region: 'eu west'"), "region"),
        (binder("endpoint: 'http://user:hunter2@127.0.0.1'"), "endpoint"),
        (binder("password: hunter2"), "username"),
        (binder("session-token: hunter2"), "session-token"),
    ] {
        let error = outcome.unwrap_err();
        let text = error.to_string();
        assert!(error.kind() == ErrorKind::Config && text.contains(key) && !text.contains("hunter2"), "{key}: {text}");
    }
}
