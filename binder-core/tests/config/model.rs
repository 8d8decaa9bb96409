use std::time::Duration;

use binder_core::spi::{Distribution, KeyOrder, StartFrom};
use binder_core::{BinderSettings, BindingSettings};

use crate::probe::{assert_says, binding, check, consumer, refusal, with_variables, yaml};

#[test]
fn defaults_lie_under_each_binding_key_by_key() {
    let seen = check(yaml(
        "binders: { probe: }
defaults.consumer: { max-attempts: 5, backoff: { initial: 2s, max: 1m }, batch.size: 10 }
bindings:
  a-in: { consumer: { backoff.max: 30s, max-attempts: unlimited, batch: off } }
  b-in: { consumer: { max-attempts: ~ } }",
    ));
    let [a, b] = &seen.consumers[..] else { panic!("expected two consumers") };
    assert_eq!((a.backoff.initial.as_secs(), a.backoff.max.as_secs(), a.max_attempts, a.batch), (2, 30, None, None));
    assert_eq!((b.backoff.max.as_secs(), b.max_attempts, b.batch.unwrap().size), (60, Some(3), 10));
    assert_eq!((a.destination.as_str(), a.start_from, a.dead_letter), ("a-in", StartFrom::Latest, false));
}

#[test]
fn the_unset_end_of_the_backoff_gives_way() {
    assert_eq!(check(consumer("backoff.initial: 1m")).consumers[0].backoff.max, Duration::from_secs(60));
    assert_eq!(check(consumer("backoff.max: 5ms")).consumers[0].backoff.initial, Duration::from_millis(5));
}

#[test]
fn spread_implies_no_key_order() {
    let seen = check(consumer("distribution: spread, concurrency: 2, prefetch: 2"));
    assert_eq!((seen.consumers[0].key_order, seen.warnings), (KeyOrder::None, vec![]));
}

#[test]
fn priority_and_spread_without_a_group_warn_and_are_cleared() {
    let seen = check(binding("consumer: { distribution: spread, consumer-priority: 9 }"));
    let spec = &seen.consumers[0];
    assert_eq!((spec.distribution, spec.consumer_priority), (Distribution::Shared, None));
    assert_eq!(seen.warnings.len(), 2);
    assert_says(&seen.warnings[1], &["<yaml>:3: `bindings.jobs.consumer.consumer-priority`", "without a `group`"]);
}

#[test]
fn a_setting_that_cannot_apply_is_warned_about_once() {
    for (builder, key) in [
        (consumer("concurrency: 4, batch.size: 2, prefetch: 7"), "prefetch"),
        (consumer("dead-letter: { enabled: false, destination: failed }"), "dead-letter.destination"),
        (binding("consumer.dead-letter.enabled: true"), "dead-letter.enabled"),
        (consumer("instance-count: 2"), "instance-count"),
        (consumer("batch.wait: 1s"), "batch.wait"),
        (consumer("warn-after: 1m, timeout: 30s"), "warn-after"),
    ] {
        let [warning] = &check(builder).warnings[..] else { panic!("expected one warning about {key}") };
        assert_says(warning, &[&format!("`bindings.jobs.consumer.{key}`")]);
    }
}

#[test]
fn an_empty_file_is_warned_about() {
    assert_eq!(check(yaml("# nothing yet")).warnings, ["the configuration has no bindings"]);
}

#[test]
fn a_consumer_reads_each_destination_and_index_once() {
    let seen = check(binding("destination: 'a, b, a', group: g, consumer.instance-index: [0, 2]"));
    let read: Vec<_> = seen.consumers.iter().map(|spec| (spec.destination.as_str(), spec.instance_index)).collect();
    assert_eq!(read, [("a", Some(0)), ("a", Some(2)), ("b", Some(0)), ("b", Some(2))]);
}

#[test]
fn a_required_group_is_made_as_its_consumer_binding_has_it() {
    let seen = check(yaml(
        "default-binder: probe
binders: { probe: }
defaults.consumer.queue-max-priority: 2
bindings:
  elsewhere-in: { binder: memory, destination: jobs, group: solvers, consumer.queue-max-priority: 5 }
  other-in: { destination: other, group: solvers, consumer.queue-max-priority: 6 }
  jobs-in: { destination: [other, jobs], group: solvers, consumer.queue-max-priority: 7 }
  jobs-out: { destination: jobs, producer.required-groups: 'solvers,audit' }",
    ));
    let groups = seen.producers[0].required_groups.iter().map(|group| {
        let spec = &group.consumer;
        (spec.destination.as_str(), spec.group.as_deref(), spec.queue_max_priority, group.has_binding)
    });
    let expected = [("jobs", Some("solvers"), Some(7), true), ("jobs", Some("audit"), Some(2), false)];
    assert_eq!(groups.collect::<Vec<_>>(), expected);
}

#[test]
fn keys_and_names_tell_which_way_a_binding_goes() {
    let seen = check(yaml(
        "binders: { probe: }
bindings: { a-in-0: , b_out: , c: { group: g }, d: { producer: }, plugin: , e: { destination: [x, y] } }",
    ));
    assert_eq!(seen.consumers.iter().map(|it| &it.name).collect::<Vec<_>>(), ["a-in-0", "c", "plugin", "e", "e"]);
    assert_eq!(seen.producers.iter().map(|it| &it.name).collect::<Vec<_>>(), ["b_out", "d", "plugin"]);
}

#[test]
fn settings_built_in_code_equal_the_file() {
    let input = BindingSettings::new()
        .binder("main")
        .destination("jobs")
        .group("solvers")
        .concurrency(2)
        .distribution(Distribution::Spread)
        .key_order(KeyOrder::None)
        .prefetch(8)
        .consumer_priority(9)
        .queue_max_priority(5)
        .max_attempts(7)
        .timeout(Duration::from_millis(90_500))
        .batch(4, Duration::ZERO)
        .set("consumer.probe.port", 1);
    let output = BindingSettings::new().destination("jobs").required_group("solvers").required_group("audit");
    let binder = BinderSettings::new("probe").credentials("me", "${not a placeholder");
    let builder = with_variables(&[]).default_binder("main").binder("main", binder);
    let in_code = check(builder.binding("jobs.in", input).binding("jobs-out", output));
    let in_a_file = check(yaml(
        "binders.main.type: probe
bindings:
  '[jobs.in]':
    destination: jobs
    group: solvers
    consumer: { concurrency: 2, distribution: spread, prefetch: 8, consumer-priority: 9, queue-max-priority: 5,
      max-attempts: 7, timeout: 90500ms, batch: { size: 4, wait: 0s }, probe.port: 1 }
  jobs-out: { destination: jobs, producer.required-groups: [solvers, audit] }",
    ));
    assert_eq!(in_code.settings(), in_a_file.settings());
    assert_eq!(in_code.binders[0].password.as_ref().unwrap().expose(), "${not a placeholder");

    let idle = with_variables(&[]).binding("jobs", BindingSettings::new().concurrency(0));
    assert_says(&refusal(idle), &["set by the program: `bindings.jobs.consumer.concurrency`"]);
}
