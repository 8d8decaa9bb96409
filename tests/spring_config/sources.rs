//! Spring's files, profiles, variables and placeholders.

use crate::translation::{assert_says, refusal, translate, with_variables, yaml};

const GATED: &str = "spring.rabbitmq.host: base
spring.cloud.stream.output-bindings: out
spring.profiles.group.live: [cloud, eu]
---
spring.config.activate.on-profile: default
spring.rabbitmq.host: laptop
---
spring.config.activate.on-profile: cloud & !(eu | test)
spring.rabbitmq.host: us
---
spring.profiles: eu, asia
spring.rabbitmq.host: abroad
";

#[test]
fn profiles_let_documents_in() {
    for (builder, host) in [
        (yaml(GATED), "laptop"),
        (yaml(GATED).profile("cloud"), "us"),
        (yaml(GATED).profile("cloud,test"), "base"),
        (yaml(GATED).profile("live"), "abroad"),
        (with_variables(&[("SPRING_PROFILES_ACTIVE", "asia")]).yaml(GATED), "abroad"),
        (with_variables(&[("SPRING_PROFILES_ACTIVE", "asia"), ("MULTIBINDER_PROFILE", "cloud")]).yaml(GATED), "us"),
        (yaml("spring.profiles.active: ${PROFILE:cloud}").yaml(GATED), "us"),
    ] {
        let translation = translate(builder);
        translation.assert_has("binders.rabbit", &format!("url = amqp://{host}:5672"));
        assert_eq!(translation.key_warnings(), [""; 0]);
    }
    translate(yaml(GATED).profile("clod")).assert_warns(&["the profile \"clod\" matches no file or document"]);
    assert_says(&refusal(yaml("spring.config.activate.on-profile: a & b | c")), &["<yaml>:1", "expected profiles"]);
}

#[test]
fn properties_files_load_with_their_profiles() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("application.properties");
    let lines = [
        "\u{feff}# a comment that ends in \\",
        "spring.rabbitmq.addresses[0]=one:1",
        "spring.rabbitmq.addresses[1]=two:2",
        "! another comment",
        "spring.cloud.stream.bindings.a-in-0.destination = caf\\u00e9,\\",
        "    \\ud83d\\ude00",
        "  spring.cloud.stream.bindings[a-in-0].group:first",
        "spring.cloud.stream.bindings.a-in-0.consumer.concurrency 3 ",
        "app.path=C:\\users",
        "#---",
        "spring.config.activate.on-profile=prod",
        "spring.cloud.stream.bindings.a-in-0.group=second",
        "spring.rabbitmq.addresses[0]=three:3",
    ];
    std::fs::write(&path, lines.join("\r\n")).unwrap();
    std::fs::write(directory.path().join("application-prod.yml"), "app.destination: x\nserver.port: 1").unwrap();
    std::fs::write(directory.path().join("application-eu.properties"), "a=b\rspring.rabbitmq.virtual-host=eu\r")
        .unwrap();

    let plain = translate(with_variables(&[]).file(&path));
    assert_eq!(plain.bindings(), ["a-in-0 Consumer rabbit café first", "a-in-0 Consumer rabbit 😀 first"]);
    plain.assert_has("binders.rabbit", "url = [amqp://one:1, amqp://two:2]\n vhost");
    translate(with_variables(&[]).file(&path).profile("prod,eu"))
        .assert_has("binders.rabbit", "url = [amqp://three:3]\n vhost = eu")
        .assert_has("bindings.a-in-0", "group = second");
}

#[test]
fn spring_variables_win_over_files() {
    let variables = [
        ("SPRING_CLOUD_STREAM_DEFAULTBINDER", "main"),
        ("SPRING_CLOUD_STREAM_BINDERS_MAIN_TYPE", "kafka"),
        ("SPRING_CLOUD_STREAM_BINDERS_MAIN_ENVIRONMENT_SPRING_KAFKA_BOOTSTRAP_SERVERS", "far:9092"),
        ("SPRING_KAFKA_PRODUCER_PROPERTIES_LINGER_MS", "7"),
        ("SPRING_CLOUD_STREAM_BINDINGS_MYGROUPIN0_DESTINATION", "b"),
        ("SPRING_CLOUD_STREAM_BINDINGS_MY_GROUP_IN_0_GROUP", "g"),
        ("SPRING_CLOUD_STREAM_BINDINGS_MYGROUP_IN_0_CONSUMER_MAX_ATTEMPTS", "4"),
        ("SPRING_CLOUD_STREAM_BINDINGS_NEW_OUT_0_DESTINATION", "c"),
        ("SPRING_CLOUD_STREAM_BINDINGS_NEW_OUT_0_DESTINATON", "d"),
        ("SPRING_DATASOURCE_URL", "jdbc:h2:mem"),
    ];
    let translation =
        translate(with_variables(&variables).yaml("spring.cloud.stream.bindings.myGroup-in-0.destination: a"));
    assert_eq!(translation.bindings(), ["myGroup-in-0 Consumer main b g", "new-out-0 Producer main c"]);
    translation
        .assert_has("binders.main", "brokers = [far:9092]\n producer-properties.linger.ms = 7")
        .assert_has("bindings.myGroup-in-0", "consumer.max-attempts = 4")
        .assert_warns(&["DESTINATON", "matches no key"]);
    assert_eq!(translation.key_warnings().len(), 1);
}

#[test]
fn placeholders_are_resolved_only_where_they_are_read() {
    let with = |destination: &str| {
        with_variables(&[("SHOP_REGION", "eu"), ("RAW", "${app.name}")]).yaml(format!(
            "app: {{ name: shop, queue-name: '${{app.name}}.orders', loop: '${{app.loop}}', build: '@version@' }}
spring.datasource.url: ${{NOT_SET}}
spring.cloud.stream.kafka.binder.brokers: ${{NOT_SET}}
spring.cloud.stream.default-binder: rabbit
spring.cloud.stream.bindings.a-out-0.destination: {destination}"
        ))
    };
    for (written, destination) in [
        ("${app.queueName}", "shop.orders"),
        ("${app.prefix:}orders-${shop.region}", "orders-eu"),
        ("${A:${B:${app.name}}}", "shop"),
        ("${RAW}", "${app.name}"),
    ] {
        assert_eq!(translate(with(written)).report.bindings[0].destination, destination);
    }
    assert_says(&refusal(with("${NOT_SET}")), &["<yaml>:5", "NOT_SET is not set"]);
    let large = with(&"${app.large}".repeat(10)).yaml(format!("spring:\napp.large: {}", "x".repeat(500_000)));
    assert_says(&refusal(large), &["<yaml>:5", "expand too far"]);
    assert_says(&refusal(with("${app.loop}")), &["<yaml>:5", "refer to themselves"]);
}

#[test]
fn a_key_written_twice_is_warned_about_and_the_last_holds() {
    let translation = translate(yaml(
        "spring.rabbitmq.host: a\nspring:\n  rabbitmq.host: b\n  cloud.stream.output-bindings: out\napp: { a-b: 1, aB: 2 }",
    ));
    translation.assert_has("binders.rabbit", "url = amqp://b:5672").assert_warns(&[
        "<yaml>:3",
        "duplicate",
        "<yaml>:1",
    ]);
}
