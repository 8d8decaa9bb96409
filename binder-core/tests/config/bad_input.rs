use binder_core::App;
use binder_core::spi::Registry;

use crate::probe::{assert_says, binding, check, consumer, refusal, with_variables, yaml};

#[test]
fn an_error_names_the_file_the_line_and_the_key() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("bindings.yaml");
    std::fs::write(&path, "bindings:\n  jobs-in:\n    consumer:\n\n      concurency: 2\n").unwrap();
    let error = with_variables(&[]).file(&path).build().unwrap_err().to_string();
    let problem = "`bindings.jobs-in.consumer.concurency`: unknown key; did you mean `concurrency`?";
    assert_eq!(error, format!("{}:5: {problem}", path.display()));
}

#[test]
fn bad_consumer_settings_fail_at_load() {
    for (keys, key, problem) in [
        ("consumer-priority: 256", "consumer-priority", "from 0 to 255"),
        ("consumer-priority: -2", "consumer-priority", "from 0 to 255"),
        ("queue-max-priority: 0", "queue-max-priority", "from 1 to 255"),
        ("concurrency: 0", "concurrency", "from 1 to 10000"),
        ("concurrency: 2.6", "concurrency", "cannot be \"2.6\""),
        ("concurrency: 10001", "concurrency", "from 1 to 10000"),
        ("concurrency: [2]", "concurrency", "not a list"),
        ("concurrency: { max: 2 }", "concurrency", "not keys under it"),
        ("prefetch: 99999999999999999999", "prefetch", "from 1 to 1000000"),
        ("batch.size: 100001", "batch.size", "from 1 to 100000"),
        ("max-attempts: 0", "max-attempts", "or `unlimited`"),
        ("timeout: 30", "timeout", "with its unit"),
        ("timeout: 5M", "timeout", "with its unit"),
        ("timeout: 0s", "timeout", "or `off`"),
        ("drain-timeout: 366d", "drain-timeout", "at most `365d`"),
        ("backoff: 1s", "backoff", "expected keys under it"),
        ("backoff.multiplier: NaN", "backoff.multiplier", "from 1 to 1000"),
        ("backoff: { initial: 5s, max: 1s }", "backoff.max", "less than `backoff.initial`"),
        ("backof: { initial: 5s }", "backof", "did you mean `backoff`?"),
        ("rabit: { ttl: 5s }", "rabit", "did you mean `rabbit`?"),
        ("auto-startup: maybe", "auto-startup", "`true` or `false`"),
        ("distribution: spred", "distribution", "did you mean `spread`?"),
        ("group: solvers", "group", "belongs directly under the binding"),
        ("send-timeout: 1s", "send-timeout", "belongs under `producer`"),
        ("distribution: spread, concurrency: 2, prefetch: 3", "prefetch", "2 at most"),
        ("distribution: spread, concurrency: 2, batch.size: 5, prefetch: 11", "prefetch", "10 at most"),
        ("distribution: spread, key-order: instance", "key-order", "must be `none`"),
        ("concurrency: 4, max-concurrency: 2", "max-concurrency", "less than `concurrency`"),
        ("instance-index: [0, 2], instance-count: 2", "instance-index", "less than `instance-count`"),
    ] {
        let error = consumer(keys).build().expect_err(keys).to_string();
        assert_says(&error, &[&format!("<yaml>:3: `bindings.jobs.consumer.{key}`: "), problem]);
    }
}

#[test]
fn bad_binding_and_producer_settings_fail_at_load() {
    for (keys, key, problem) in [
        ("concurrency: 2", "concurrency", "belongs under `consumer`"),
        ("rabbit: { ttl: 1s }", "rabbit", "belongs under `consumer` or `producer`"),
        ("group: ''", "group", "expected a name"),
        ("group: g, destination: ''", "destination", "expected a name"),
        ("binder: prob", "binder", "unknown binder \"prob\"; did you mean `probe`?"),
        ("binder: kafka", "binder", "add `kafka` under `binders`"),
        ("destination: [a, b], producer: {}", "destination", "a producer has one destination"),
        ("producer.key: id", "producer.key", "`header:NAME`"),
        ("producer.send-timeout: 0s", "producer.send-timeout", "more than zero"),
        ("producer.max-in-flight: 0", "producer.max-in-flight", "from 1 to"),
    ] {
        let error = binding(keys).build().expect_err(keys).to_string();
        assert_says(&error, &[&format!("<yaml>:3: `bindings.jobs.{key}`: "), problem]);
    }
}

#[test]
fn malformed_files_are_refused_with_the_cause() {
    for (text, problem) in [
        ("bindigs: {}", "<yaml>:1: `bindigs`: unknown key; did you mean `bindings`?"),
        ("- a\n- b", "expected keys"),
        ("bindings: [a, b]", "expected names under it"),
        ("bindings:\n  a: text", "`bindings.a`: cannot be \"text\": expected keys under it"),
        ("bindings:\n  a:\n\tgroup: g", "indent with spaces"),
        ("bindings:\n  a: { group: ${GROUP} }", "<yaml>:2: not valid YAML"),
        ("bindings:\n  a: { group: ${GROUP} }", "a placeholder needs quotes"),
        ("bindings:\n  a:\n    group: ${GROUP", "no closing brace"),
        ("bindings:\n  a:\n    group: ${GROUP:-g}", "without the shell's `-`"),
        ("bindings:\n  orders.in:\n    group: g", "in brackets"),
        ("bindings:\n  a: &a\n    consumer: *a", "<yaml>:3"),
        ("bindings:\n  a:\n    <<: 3", "`<<` takes a map"),
        ("default-binder:\u{a0}memory", "line 1 has a no-break space"),
        ("bindings:\n  a:\n    group:\u{a0}g\n    binder: b", "no-break space"),
        ("bindings:\n  a:\n    group:\u{a0}g", "<yaml>:3: the line has a no-break space"),
        ("bindings:\n\u{a0}\u{a0}a:", "<yaml>:2: the line has a no-break space"),
        ("```yaml\nbindings:", "Markdown fence"),
        ("bindings:\n  a:\0\n  b:", "not UTF-8"),
        ("defaults.consumer.prefetch: none", "`defaults.consumer.prefetch`"),
        ("binders.probe.pasword: x", "did you mean `password`?"),
        ("binders.probe.tls: { cert: c.pem, key: '-----BEGIN PRIVATE KEY----- MII' }", "not its contents"),
        ("binders.probe.tls.cert: c.pem", "needs `tls.key`"),
    ] {
        assert_says(&yaml(text).build().expect_err(text).to_string(), &[problem]);
    }
}

#[test]
fn a_duplicate_names_both_lines_whatever_the_spelling() {
    for (text, key) in [
        ("bindings:\n  jobs: { group: a }\n  jobs: { destination: b }", "bindings.jobs"),
        ("bindings.jobs.consumer:\n  max-attempts: 1\n  maxAttempts: 2", "bindings.jobs.consumer.max-attempts"),
        ("bindings:\n  jobs: { group: a }\n  jobs.group: b", "bindings.jobs.group"),
    ] {
        assert_eq!(refusal(yaml(text)), format!("<yaml>:3: `{key}`: duplicate key, first written at <yaml>:2"));
    }
}

#[test]
fn a_conflict_with_the_defaults_names_the_default_and_the_binding() {
    let text = "defaults.consumer.prefetch: 9\nbindings.jobs: { group: g, consumer.distribution: spread }";
    assert_says(&refusal(yaml(text)), &["<yaml>:1: `defaults.consumer.prefetch`", "`bindings.jobs.consumer.prefetch`"]);
}

#[test]
fn binders_are_checked_against_the_registry() {
    assert_says(&refusal(yaml("bindings.jobs:")), &["needs a `binder` or a `default-binder`"]);
    assert_says(&refusal(yaml("binders: { probe: , memory: }\nbindings.jobs:")), &["`probe`, `memory`"]);
    assert_says(&refusal(yaml("binders.main.type: prope")), &["`binders.main.type`", "did you mean `probe`?"]);
    assert_says(&refusal(yaml("binders.main.port: 1")), &["needs a `type`"]);
    assert_says(&refusal(yaml("binders.kafka:\nbindings.jobs:")), &["enable the cargo feature `kafka`"]);
    assert_says(&refusal(yaml("default-binder: memory\nbinders.probe.prot: 1")), &["did you mean `port`?"]);
    assert_says(&refusal(consumer("mqtt: { topic: s }")), &["<yaml>:3: `bindings.jobs.consumer.mqtt`: unknown key"]);
    let on_memory = consumer("probe.port: high").set("default-binder", "memory");
    assert_says(&refusal(on_memory), &["<yaml>:3: `bindings.jobs.consumer.probe.port`", "from 0 to 65535"]);
}

#[test]
fn a_binder_left_out_of_the_build_is_tolerated_until_it_is_used() {
    let builder = consumer("kafka.anything: 1").yaml("default-binder: probe\nbinders.kafka.anything: 1");
    assert_eq!(check(builder).consumers.len(), 1);
}

#[test]
fn a_handler_for_an_unknown_binding_is_told_the_nearest() {
    let app = App::new(yaml("default-binder: memory\nbindings.jobs-in:").build().unwrap(), Registry::new());
    let error = app.consume("job-in", |_: String| async {}).check().unwrap_err().to_string();
    assert_says(&error, &["<yaml>:2", "no binding \"job-in\"; did you mean `jobs-in`?"]);
}

#[test]
fn files_past_a_limit_are_refused() {
    let doubling = |level| format!("x-{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    let aliases = |text: &str, levels| format!("x-0: &a0 {text}\n{}", (1..levels).map(doubling).collect::<String>());
    let chain = |level| format!("x-{level}: &a{level} [*a{}]\n", level - 1);
    for (text, limit) in [
        (format!("# {}", "x".repeat(1 << 20)), "1 MiB at most"),
        (format!("x-a: {}{}", "[".repeat(100), "]".repeat(100)), "48 deep"),
        (format!("x-a:\n  {}1", "- ".repeat(100_000)), "48 deep"),
        (format!("{}: 1", ["a"; 100].join(".")), "48 deep"),
        (format!("x-0: &a0 1\n{}", (1..100).map(chain).collect::<String>()), "48 deep"),
        (format!("{0}:\n  {0}: 1", "a".repeat(600)), "1024 bytes"),
        (aliases("1", 40), "200000 keys and values"),
        (aliases(&"x".repeat(100_000), 10), "4 MiB"),
        (format!("bindings.a.group: {}", "${A:a}".repeat(1001)), "expand too far"),
        (format!("bindings.a.group: {}{}", "${A:".repeat(5000), "}".repeat(5000)), "expand too far"),
    ] {
        assert_says(&refusal(yaml(&text)), &[limit]);
    }
    assert_says(&refusal(with_variables(&[]).file("/dev/zero")), &["1 MiB at most"]);
    assert_says(&refusal(with_variables(&[]).file("no-such.yaml")), &["cannot read no-such.yaml"]);
}
