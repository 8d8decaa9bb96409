use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::probe::{check, consumer, try_check, with_variables, yaml};

const CLEAN: &str = "default-binder: probe
binders:
  probe:
    port: 1
bindings:
  jobs-in:
    destination: jobs
    group: solvers
    consumer:
      max-attempts: 5
      key-order: group
      auto-startup: false
      dead-letter:
        destination: failed
      probe:
        keep-alive: 90s
";

#[test]
fn a_file_as_people_save_it_loads_like_a_clean_one() {
    let dotted = "binders.probe.port: 1
bindings.jobs-in.destination: jobs
bindings.jobs-in:
  group: solvers
  consumer.max-attempts: 5
  consumer: { key-order: group, auto-startup: false, dead-letter.destination: failed, probe.keep-alive: 1m 30s }";
    let merged = "x-base: &base { destination: jobs, group: others, consumer: { concurrency: 9 } }
x-retry: &retry { maxAttempts: 5, key-order: group, dead-letter: { destination: lost } }
x-rest: &rest { max-attempts: 1, auto-startup: false, probe: { keep-alive: 90s } }
binders: { probe: }
bindings:
  jobs-in:
    group: solvers
    <<: *base
    consumer:
      <<: [*retry, *rest]
      dead-letter.destination: failed";
    let respelt = |spellings: [&str; 4]| {
        let keys = ["max-attempts", "key-order", "dead-letter", "keep-alive"];
        keys.iter().zip(spellings).fold(CLEAN.to_owned(), |text, (key, spelling)| text.replace(key, spelling))
    };
    let clean = check(yaml(CLEAN)).settings();
    for text in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "  # why\n\n"),
        format!("\u{feff}{CLEAN}"),
        format!("---\n{CLEAN}...\n---\n"),
        CLEAN.replace(": 5", ": '5'").replace("false", "No").replace(": group", ": GROUP"),
        respelt(["maxAttempts", "keyOrder", "deadLetter", "keepAlive"]),
        respelt(["max_attempts", "key_order", "DEAD_LETTER", "keep_alive"]),
        dotted.to_owned(),
        merged.to_owned(),
    ] {
        assert_eq!(check(yaml(&text)).settings(), clean, "{text}");
    }
}

#[test]
fn a_binders_maps_keep_their_keys_and_values() {
    let seen = check(yaml(
        "bindings.jobs:
binders.probe:
  properties: { linger.ms: 0.10, client: { id: 007 }, group.protocol: a, group.protocol.type: b, Mixed_Case: no }
  arguments: { x-number: 5, x-text: '5', x-flag: true, x-zeros: 007 }",
    ));
    let options = seen.binder_options();
    let properties = json!({ "linger.ms": "0.10", "client.id": "007", "group.protocol": "a", "group.protocol.type": "b", "Mixed_Case": "no" });
    assert_eq!(json!(options.properties), properties);
    assert_eq!(json!(options.arguments), json!({ "x-number": 5, "x-text": "5", "x-flag": true, "x-zeros": "007" }));
}

#[test]
fn the_emitted_yaml_loads_to_the_same_bindings() {
    let awkward = "bindings:
  '[orders.in]': { destination: ['a b', '#', 'null', '$${x}'], group: '007', consumer.probe.arguments.x-a: '5' }
  bare:
  jobs-out: { producer: { key: 'header:id', required-groups: [solvers] } }
  jobs-in.consumer.probe.properties: { a.b: 1, a.b.c: 2 }";
    let builder = yaml(CLEAN).yaml(awkward);
    let emitted = builder.clone().build().unwrap().to_yaml().unwrap();
    assert_eq!(check(yaml(&emitted)).settings(), check(builder).settings(), "{emitted}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_survives_a_variable_and_being_emitted(text in "[ -~é\n\t]{1,12}") {
        let builder = consumer("probe.properties.p: '${TEXT}'").environment([("TEXT", &text)]);
        let emitted = builder.clone().build().unwrap().to_yaml().unwrap();
        for builder in [builder, with_variables(&[("TEXT", &text)]).yaml(emitted)] {
            let options: crate::probe::Options = check(builder).consumers[0].section("probe").parse().unwrap();
            prop_assert_eq!(&options.properties["p"], &text);
        }
    }

    #[test]
    fn a_damaged_file_loads_or_names_a_place(at in 0..CLEAN.len(), damage in "[-\\[\\]{}&*!$.:,'\"<é \n]{1,4}") {
        let (before, after) = CLEAN.split_at(at);
        if let Err(error) = try_check(yaml(&format!("{before}{damage}{after}"))) {
            prop_assert!(error.to_string().starts_with("<yaml>:"), "{}", error);
        }
    }
}
