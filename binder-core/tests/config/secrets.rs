use crate::probe::{assert_says, check, refusal, with_variables, yaml};

#[test]
fn no_error_shows_a_secret() {
    for entry in [
        "{ password: [hunter2] }",
        "{ password:hunter2 }",
        "{ password: abc,hunter2 }",
        "{ url:amqp://me:hunter2@host }",
        "{ port: hunter2 }",
        "{ keep-alive: hunter2 }",
        "{ pasword: hunter2 }",
        "{ tls: hunter2 }",
        "{ type: hunter2 }",
        "{ password: 'hunter2 }",
        "{ password: '${hunter2' }",
        "{ password: '${hunter2#!}' }",
        "amqp://me:hunter2@host",
        "\n  password: @hunter2",
        "\n  password: *hunter2",
        "\n  password: !hunter2",
        "\n  password: &hunter2",
        "\n  password: hunter2: x",
        "\n  password: hunter2\n  password: hunter2",
        "\n  password: hunter2\n bad: indent",
    ] {
        let error = refusal(yaml(&format!("bindings.jobs:\nbinders.probe: {entry}")));
        assert!(!error.contains("hunter2") && error.starts_with("<yaml>:"), "{entry:?} gave {error:?}");
    }
    for text in ["default-binder: amqp://me:hunter2@host", "bindings.jobs.consumer.timeout: amqp://me:hunter2@host"] {
        assert!(!refusal(yaml(text)).contains("hunter2"), "{text}");
    }
}

const FULL_OF_SECRETS: &str = "bindings.token-in.consumer.probe.properties.sasl.password: hunter2
binders.probe:
  url: [amqp://plain, 'amqp://me:hunter2@host']
  username: me
  password: ${PASSWORD:hunter2}
  properties: { ssl.key.pem: hunter2, ssl.key.password: '${KEY_PASSWORD}', ssl.key.location: key.pem }";

#[test]
fn debug_shows_no_secret() {
    let builder = with_variables(&[("KEY_PASSWORD", "hunter2")]).yaml(FULL_OF_SECRETS);
    let builder = builder.set("binders.probe.password", "hunter2");
    let seen = check(builder.clone());
    let shown = format!("{builder:?} {:?} {:?} {:?}", builder.clone().build(), seen.binders, seen.consumers);
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn emitted_yaml_has_a_variable_for_each_secret() {
    let config = with_variables(&[("KEY_PASSWORD", "hunter2")]).yaml(FULL_OF_SECRETS).build().unwrap();
    let emitted = config.to_yaml().unwrap();
    assert!(!emitted.contains("hunter2"), "{emitted}");
    assert_says(
        &emitted,
        &["amqp://plain", "username: me", "\"${PROBE_PASSWORD}\"", "\"${KEY_PASSWORD}\"", "key.pem\n"],
    );

    let listed = emitted.lines().next().unwrap().strip_prefix("# Variables to set: ").unwrap();
    let variables: Vec<_> = listed.split(", ").map(|name| (name, "again")).collect();
    assert_eq!(variables.len(), 5);
    assert_eq!(
        check(with_variables(&variables).yaml(&emitted)).binders[0].password.as_ref().unwrap().expose(),
        "again"
    );
}
