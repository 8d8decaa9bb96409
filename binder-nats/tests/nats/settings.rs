//! What `check` says, without a server.

use binder_core::ErrorKind;

use crate::support::try_app;

fn refusal(binder: &str, bindings: &str) -> String {
    let error = try_app(binder, bindings).and_then(|app| app.check()).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    error.to_string()
}

fn consumer(keys: &str) -> String {
    format!("in: {{ destination: jobs, group: solvers, consumer: {{ {keys} }} }}")
}

#[test]
fn a_binder_that_cannot_work_is_refused_by_its_key_and_without_its_secrets() {
    for (binder, key) in [
        ("url: 'nats://app:hunter2@localhost'", "url"),
        ("url: 'http://localhost/hunter2'", "url"),
        ("url: ['tls://a', 'nats://b']", "url"),
        ("username: app", "username"),
        ("password: hunter2", "password"),
        ("username: app, password: hunter2, token: hunter2", "token"),
        ("username: app, password: hunter2, credentials-file: app.creds", "credentials-file"),
        ("replicas: 7", "replicas"),
        ("keep-alive: 0s", "keep-alive"),
    ] {
        let text = refusal(binder, &consumer("concurrency: 1"));
        assert!(text.contains(&format!(":2: `binders.nats.{key}`")) && !text.contains("hunter2"), "{binder}: {text}");
    }
}

#[test]
fn a_binding_that_cannot_work_is_refused() {
    let long = format!("in: {{ destination: jobs, group: {} }}", "g".repeat(121));
    for (bindings, reason) in [
        ("in: { destination: 'my jobs', group: a }", "no NATS subject"),
        ("in: { destination: 'a..b', group: a }", "no NATS subject"),
        ("in: { destination: '$JS.API.INFO', group: a }", "cannot begin"),
        ("in: { destination: 'multibinder.lock.a', group: a }", "cannot begin"),
        ("in: { destination: '*.jobs', group: a }", "cannot begin"),
        ("out: { destination: 'jobs.*', producer: { send-timeout: 1s } }", "wildcard"),
        ("in: { destination: 'jobs.>', group: a, consumer: { dead-letter.destination: jobs.dead } }", "consumes"),
        ("in: { destination: jobs, consumer: { nats.durable-name: theirs } }", "needs a `group`"),
        (&consumer("nats.durable-name: a.b"), "durable-name"),
        (&consumer("nats.ack-wait: 10ms"), "ack-wait"),
        (&long, "1 to 120 bytes"),
    ] {
        let text = refusal("url: localhost", bindings);
        assert!(text.contains(reason), "{bindings}: {text}");
    }
}

#[test]
fn a_setting_without_effect_warns_once() {
    for (bindings, key) in [
        (consumer("consumer-priority: 10"), "consumer-priority"),
        (consumer("consumer-priority: 2, distribution: spread, concurrency: 4"), "is raised"),
        (consumer("consumer-priority: 5, key-order: group"), "consumer-priority"),
        (consumer("distribution: spread, concurrency: 11"), "spread"),
        (consumer("instance-index: 1, instance-count: 2"), "instance-index"),
        ("in: { destination: jobs, group: a, partition-count: 4 }".into(), "partition-count"),
        ("out: { destination: jobs, producer: { partitioner: spring } }".into(), "partitioner"),
    ] {
        let warnings = try_app("url: localhost", &bindings).unwrap().check().unwrap().warnings;
        assert!(matches!(&warnings[..], [warning] if warning.contains(key)), "{bindings}: {warnings:?}");
    }
}

#[test]
fn the_plan_has_the_native_names_and_priorities() {
    for (keys, native) in [
        ("consumer-priority: 9", "priority = 0,"),
        ("distribution: spread, concurrency: 4, consumer-priority: 3", "priority = 6 to 9"),
        ("consumer-priority: 5", "priority = 4,"),
        ("distribution: spread, concurrency: 2", "priority = 8 to 9"),
        ("distribution: spread, concurrency: 4, consumer-priority: 9", "priority = 0 to 3"),
        ("retry-later: [1m]", "jobs+solvers+retry"),
        ("nats.durable-name: theirs", "theirs"),
    ] {
        let report = try_app("url: localhost", &consumer(keys)).unwrap().check().unwrap();
        assert!(report.warnings.is_empty() && report.to_string().contains(native), "{keys}: {report}");
    }
}
