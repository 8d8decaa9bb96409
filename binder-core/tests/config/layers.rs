use binder_core::spi::Registry;
use binder_core::testing::Harness;
use binder_core::{App, BindingSettings};

use crate::probe::{assert_says, check, consumer, refusal, with_variables, yaml};

#[test]
fn each_layer_wins_over_those_before_it() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, keys: &[&str], value: u32| {
        let keys: String = keys.iter().map(|key| format!("  {key}: {value}\n")).collect();
        let path = directory.path().join(name);
        std::fs::write(&path, format!("binders.probe:\nbindings.jobs-in.group: g\nbindings.jobs-in.consumer:\n{keys}"))
            .unwrap();
        path
    };
    let keys = ["concurrency", "max-concurrency", "prefetch", "max-attempts", "max-deliveries", "consumer-priority"];
    let (first, second) = (write("a.yaml", &keys, 1), write("b.yaml", &keys[1..], 2));
    write("a-prod.yml", &keys[2..], 3);
    let variables = [
        ("MULTIBINDER_PROFILE", "prod"),
        ("MULTIBINDER_BINDINGS__JOBS_IN__CONSUMER__MAX_DELIVERIES", "5"),
        ("MULTIBINDER_BINDINGS__JOBS_IN__CONSUMER__CONSUMER_PRIORITY", "5"),
    ];
    let in_code = BindingSettings::new().max_attempts(4).set("consumer.max-deliveries", 4);
    let builder = with_variables(&variables).set("bindings.jobs-in.consumer.consumer-priority", 6);
    let builder = builder.binding("jobs-in", in_code).file(first).file(second);

    let spec = check(builder.clone()).consumers.remove(0);
    assert_eq!((spec.concurrency, spec.max_concurrency, spec.prefetch), (1, 2, Some(3)));
    assert_eq!((spec.max_attempts, spec.max_deliveries, spec.consumer_priority), (Some(4), Some(5), Some(6)));
    assert_says(&refusal(builder.profile("prod, staging")), &["the profile \"staging\" matches no file"]);
}

#[test]
fn a_list_is_replaced_whole_and_an_empty_map_changes_nothing() {
    let base = consumer("concurrency: 3").yaml("bindings.jobs.destination: [a, b]");
    let seen = check(base.yaml("bindings.jobs:\n  destination: [c]\n  consumer:\n"));
    let read: Vec<_> = seen.consumers.iter().map(|spec| (spec.destination.as_str(), spec.concurrency)).collect();
    assert_eq!(read, [("c", 3)]);
}

#[test]
fn variables_match_existing_names_loosely() {
    let text = "binders.probe.properties: { linger.ms: 1 }\nbindings.processOrder-in-0.group: g";
    let seen = check(
        with_variables(&[
            ("MULTIBINDER_BINDINGS__PROCESSORDER_IN_0__CONSUMER__CONCURRENCY", "8"),
            ("MULTIBINDER_BINDINGS__PROCESS_ORDER_IN_0__GROUP", ""),
            ("MULTIBINDER_BINDINGS__AUDIT_OUT__DESTINATION", "audit"),
            ("MULTIBINDER_BINDERS__PROBE__PROPERTIES__LINGER_MS", "5"),
            ("MULTIBINDER_BINDERS__PROBE__PASSWORD", "${a}: [b"),
            ("MULTIBINDER_PORT", "tcp://10.0.0.1:80"),
        ])
        .yaml(text),
    );
    let [spec] = &seen.consumers[..] else { panic!("expected one consumer") };
    assert_eq!((spec.name.as_str(), spec.concurrency, &spec.group), ("processOrder-in-0", 8, &None));
    assert_eq!(seen.producers[0].name, "audit-out");
    assert_eq!(Vec::from_iter(seen.binder_options().properties), [("linger.ms".to_owned(), "5".to_owned())]);
    assert_eq!(seen.binders[0].password.as_ref().unwrap().expose(), "${a}: [b");
}

#[test]
fn a_misspelt_variable_is_named() {
    for (variable, problem) in [
        ("MULTIBINDER_BINDINGS__JOB__CONSUMER__CONCURRENCY", "did you mean `jobs`?"),
        ("MULTIBINDER_BINDINGS__JOBS__CONSUMER__CONCURENCY", "did you mean `concurrency`?"),
        ("MULTIBINDER_BINDING__JOBS__GROUP", "did you mean `bindings`?"),
    ] {
        assert_says(&refusal(consumer("").environment([(variable, "2")])), &[variable, problem]);
    }
    assert_says(&refusal(consumer("").set("bindings.job.consumer.timeout", "off")), &["did you mean `jobs`?"]);
}

#[test]
fn placeholders_give_text() {
    for (written, group) in [
        ("${A}", Some("x: [y")),
        ("${A:other}-${B:b}", Some("x: [y-b")),
        ("${B:amqp://host:5672}", Some("amqp://host:5672")),
        ("${B:${C:c}}", Some("c")),
        ("${NESTED}", Some("${A}")),
        ("$${A}", Some("${A}")),
        ("${B:}", None),
    ] {
        let builder = with_variables(&[("A", "x: [y"), ("NESTED", "${A}")]);
        let seen = check(builder.yaml(format!("binders.probe:\nbindings.jobs-in.group: {written}")));
        assert_eq!(seen.consumers[0].group.as_deref(), group, "{written}");
    }
}

const PRODUCTION: &str = "default-binder: ${BINDER}
binders:
  probe:
    password: ${PASSWORD}
bindings:
  jobs-in:
    group: solvers
    consumer.probe.port: ${PORT}";

#[test]
fn a_variable_is_needed_only_where_its_value_is() {
    let on = |variables: &[(&str, &str)]| with_variables(variables).yaml(PRODUCTION);
    assert_says(&refusal(on(&[])), &["<yaml>:1: `default-binder`", "BINDER is not set"]);
    assert_says(&refusal(on(&[("BINDER", "probe")])), &["<yaml>:4: `binders.probe.password`", "PASSWORD is not set"]);
    assert_says(&refusal(on(&[("BINDER", "probe"), ("PASSWORD", "p")])), &["<yaml>:8", "PORT is not set"]);
    assert!(check(on(&[("BINDER", "memory")])).consumers.is_empty());
    let misspelt = on(&[("BINDER", "memory")]).yaml("bindings.jobs-in.consumer: { prefetch: '${N}', timout: 1s }");
    assert_says(&misspelt.build().unwrap_err().to_string(), &["did you mean `timeout`?"]);
}

#[tokio::test]
async fn the_harness_needs_no_binders_variables() {
    let app = App::new(yaml(PRODUCTION).build().unwrap(), Registry::new().with(crate::probe::Probe::default()));
    let harness = Harness::start(app.consume("jobs-in", |_: String| async {})).await.unwrap();
    assert!(harness.service().health().is_ready());
}
