//! The commands that need no broker.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::Site;

/// No broker is at these addresses.
const JOBS: &str = "\
default-binder: ${BINDER:rabbit}
binders:
  rabbit: { url: 'amqp://broker.invalid', username: app, password: hunter2 }
  kafka: { brokers: broker.invalid }
  pulsar: { url: 'pulsar://broker.invalid' }
bindings:
  jobs-in:
    destination: jobs
    group: solvers
    consumer:
      consumer-priority: 10
";

#[tokio::test]
async fn shows_native_names_and_what_became_of_each_priority() {
    let site = Site::with_config(&format!("{JOBS}      queue-max-priority: 7\n"));
    for (binder, expected) in [
        ("rabbit", &["jobs.solvers", "jobs.solvers.dlq", "x-priority = 10", "x-max-priority = 7"][..]),
        ("pulsar", &["jobs-solvers-DLQ", "priorityLevel = 245", "ignored"]),
        ("kafka", &["solvers", "ignored", "spread"]),
    ] {
        let check = async |flags| site.spawn(site.command(flags).env("BINDER", binder), None).wait().await.succeeded();
        let (report, json) = (check("check").await, check("check --json").await);
        let parsed: Value = serde_json::from_slice(&json.stdout).unwrap();
        assert_eq!(parsed["bindings"][0]["name"], "jobs-in");
        assert_eq!(parsed["bindings"][0]["binder"], binder);
        for text in [report.text(), json.text()] {
            expected.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
            assert!(!text.contains("hunter2"));
        }
    }
}

#[tokio::test]
async fn bad_input_is_one_error_with_file_line_and_key() {
    for (addition, expected) in [
        ("      concurency: 2", &["bindings.yaml:12", "concurency", "`concurrency`"][..]),
        ("      colour: red", &["bindings.yaml:12", "colour"]),
        ("  b: { group: g, consumer: { consumer-priority: 256 } }", &["bindings.yaml:12", "consumer-priority", "255"]),
        ("      queue-max-priority: 0", &["bindings.yaml:12", "queue-max-priority"]),
        (
            "      queue-max-priority: 5\n      rabbit: { queue-type: quorum }",
            &["bindings.yaml:12", "queue-max-priority", "quorum"],
        ),
        ("      concurrency: 0", &["bindings.yaml:12", "concurrency"]),
        ("      concurrency: 2.6", &["bindings.yaml:12", "concurrency"]),
        ("    binder: rabit", &["bindings.yaml:12", "jobs-in.binder", "`rabbit`"]),
        ("      concurrency: ${NO_SUCH_VARIABLE}", &["bindings.yaml:12", "concurrency", "NO_SUCH_VARIABLE"]),
        ("  jobs-in: { destination: other }", &["bindings.yaml:12", "jobs-in"]),
        ("      prefetch: 10\n      distribution: spread", &["bindings.yaml:12", "prefetch", "spread"]),
        ("      timeout: 30", &["bindings.yaml:12", "timeout"]),
    ] {
        let site = Site::with_config(&format!("{JOBS}{addition}\n"));
        // A command that would connect says the same, and so does not get as far as the missing broker.
        for command in ["check", "provision"] {
            let stderr = site.run(command).await.failed(2, expected).stderr;
            assert_eq!(stderr.lines().count(), 1, "{stderr}");
            assert!(!stderr.contains("hunter2"));
        }
    }
}

#[tokio::test]
async fn a_binding_that_does_not_exist_is_named_with_the_nearest() {
    let site = Site::with_config(JOBS);
    for command in [
        "send job-in",
        "receive job-in",
        "work job-in -- cat",
        "work jobs-in --output job-in -- cat",
        "dlq list job-in",
        "dlq replay job-in",
    ] {
        site.run(command).await.failed(2, &["job-in", "`jobs-in`"]);
    }
}

#[tokio::test]
async fn a_file_as_people_save_it_checks_like_a_clean_one() {
    let site = Site::with_config(JOBS);
    let untidy = JOBS.replace("consumer:\n      consumer-priority", "consumer.consumerPriority");
    let untidy = untidy.replace("destination: jobs", "<<: &common { destination: jobs }").replace('\n', "\r\n");
    site.write("untidy.yaml", format!("\u{feff}{untidy}"));
    assert_eq!(site.run("check -c untidy.yaml").await.succeeded().text(), site.run("check").await.text());
}

#[tokio::test]
async fn files_profiles_and_variables_are_layered() {
    let site = Site::with_config(JOBS);
    site.write("more.yaml", "bindings.jobs-in.consumer.consumer-priority: 20");
    site.write("bindings-big.yaml", "bindings.jobs-in.consumer.consumer-priority: 30");
    assert!(site.run("check -c bindings.yaml -c more.yaml").await.text().contains("x-priority = 20"));
    assert!(site.run("check --profile big").await.text().contains("x-priority = 30"));
    let mut command = site.command("check --profile big");
    command.env("MULTIBINDER_BINDINGS__JOBS_IN__CONSUMER__CONSUMER_PRIORITY", "40");
    assert!(site.spawn(&mut command, None).wait().await.text().contains("x-priority = 40"));
    site.run("check -c missing.yaml").await.failed(2, &["missing.yaml"]);
}

#[tokio::test]
async fn emit_turns_a_spring_file_into_native_yaml_without_secrets() {
    let site = Site::with_config(
        "\
spring.rabbitmq: { host: broker.invalid, username: app, password: hunter2 }
spring.cloud.stream:
  default-binder: rabbit
  bindings.input-in-0: { destination: jobs, group: solvers }
  rabbit.bindings.input-in-0.consumer.consumer-priority: 10
",
    );
    let emitted = site.run("check --emit").await.succeeded();
    assert!(!emitted.text().contains("hunter2") && !emitted.text().contains("spring.cloud"), "{}", emitted.text());
    site.write("native.yaml", &emitted.stdout);

    // The secret has become a variable.
    let mut command = site.command("check --json -c native.yaml");
    command.envs(emitted.text().split("${").skip(1).map(|rest| (rest.split(['}', ':']).next().unwrap(), "x")));
    let bindings = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap()["bindings"].clone();
    let native = site.spawn(&mut command, None).wait().await.succeeded();
    assert!(native.text().contains("x-priority = 10"));
    assert_eq!(bindings(&native.stdout), bindings(&site.run("check --json").await.stdout));
}

#[tokio::test]
async fn the_memory_binder_is_refused_where_messages_would_vanish() {
    let site = Site::with_config("default-binder: memory\nbindings: { jobs: { group: g } }");
    for command in ["send jobs", "receive jobs", "work jobs -- cat", "dlq list jobs", "dlq replay jobs"] {
        site.feed(command, "hello\n").await.failed(2, &["`jobs`", "memory binder"]);
    }
    site.run("check").await.succeeded();
}

#[tokio::test]
async fn bad_usage_exits_with_2() {
    let site = Site::with_config(JOBS);
    for (command, cause) in [
        ("send jobs-in --priority 256", "--priority"),
        ("send jobs-in --header tenant", "NAME=VALUE"),
        ("receive jobs-in --count 0", "--count"),
        ("receive jobs-in --idle-exit 2", "unit"),
        ("receive jobs-in --idle-exit 9999999999y", "365d"),
        ("work jobs-in", "CMD"),
        ("check --json --emit", "--emit"),
    ] {
        site.run(command).await.failed(2, &[cause]);
    }
}

#[tokio::test]
async fn the_schema_has_the_common_keys_and_each_binders() {
    let schema = Site::with_config("").run("schema").await.succeeded();
    assert!(serde_json::from_slice::<Value>(&schema.stdout).unwrap()["properties"]["bindings"].is_object());
    for key in ["consumer-priority", "max-length", "assignment-strategy", "priority-level"] {
        assert!(schema.text().contains(&format!("\"{key}\"")), "{key}");
    }
}

#[tokio::test]
async fn bash_completes_a_flag() {
    let site = Site::with_config("");
    site.write("completions", site.run("completions bash").await.succeeded().stdout);
    let ask = r#". "$0"; COMP_WORDS=(multibinder receive --id); COMP_CWORD=2
                 _multibinder multibinder --id receive; echo "${COMPREPLY[@]}""#;
    let answer = Command::new("bash").args(["-c", ask]).arg(site.path("completions")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "--idle-exit\n");
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let site = Site::with_config(JOBS);
    for command in ["check", "schema", "completions zsh"] {
        let (_, writer) = std::io::pipe().unwrap();
        let outcome = site.spawn(&mut site.command(command), Some(Stdio::from(writer))).wait().await;
        assert_eq!(outcome.succeeded().stderr, "");
    }
}

#[tokio::test]
async fn the_manual_has_every_flag() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/command-line.md")).unwrap();
    let site = Site::with_config("");
    for command in ["check", "provision", "send", "receive", "work", "dlq list", "dlq replay", "schema", "completions"]
    {
        assert!(manual.contains(&format!("multibinder {command}")), "{command}");
        let help = site.run(&format!("help {command}")).await.succeeded();
        let options = help.text().lines().map(str::trim).filter(|line| line.starts_with('-'));
        for flag in options.filter_map(|line| line.split(' ').find(|word| word.starts_with("--"))) {
            assert!(manual.contains(flag), "{command} {flag}");
        }
    }
}
