//! `work`, and how it treats its children.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use testkit::{Broker, eventually};

use crate::harness::{Site, on_each_broker, payloads, sorted};

/// A job that never ends by itself while its test runs, and nor does its child. Both ignore SIGTERM.
const STUBBORN_FAMILY: &str = r#"
trap '' TERM INT
(while [ -e bindings.yaml ]; do sleep 0.2; done) &
echo $! > grandchild
echo $$ > child
wait
"#;

on_each_broker!(the_exit_code_settles_the_message, output_is_sent_on, a_timeout_ends_the_process_group);

fn reason(letter: &Value) -> &str {
    letter["headers"]["x-exception-message"].as_str().unwrap()
}

async fn the_exit_code_settles_the_message(broker: Broker) {
    let site = Site::on(broker, "max-attempts: 2");
    site.send(["fine", "bad", "flaky", "failing", "crashing"]).await;
    let script = r#"job=$(cat); echo "$job $MESSAGE_ATTEMPT" >> runs
        case $job in bad) exit 65;; flaky) [ $MESSAGE_ATTEMPT = 2 ];; failing) exit 3;; crashing) kill -9 $$;; esac"#;
    let worker = site.work("", script).await;
    site.wait_for_lines("runs", 8).await;
    worker.stop().await;

    let runs = ["bad 1", "crashing 1", "crashing 2", "failing 1", "failing 2", "fine 1", "flaky 1", "flaky 2"];
    assert_eq!(sorted(site.lines("runs")), runs);
    let letters = site.dead_letters().await;
    assert_eq!(payloads(&letters), ["bad", "crashing", "failing"]);
    for (payload, cause) in [("bad", "status: 65"), ("failing", "status: 3"), ("crashing", "SIGKILL")] {
        let letter = letters.iter().find(|letter| letter["payload"] == payload).unwrap();
        assert!(reason(letter).contains(cause), "{letter}");
    }
    assert!(site.remaining("in").await.is_empty());
}

async fn output_is_sent_on(broker: Broker) {
    let site = Site::on(broker, "");
    // The first gives no output, and so no message. The last is more than the two pipes hold together.
    let large = "x".repeat(500_000);
    site.feed("send out --key k", format!("\nhello\n{large}\n")).await.succeeded();
    let worker = site.start("work in --output results-out -- tr a-z A-Z");
    let results = site.run("receive results-in --count 2 --json").await.succeeded().records();
    assert!(payloads(&results) == ["HELLO", &large.to_uppercase()]);
    assert_eq!(results[0]["key"], "k");
    assert_eq!(worker.stop().await.text(), "");
}

#[tokio::test]
async fn arguments_reach_the_command_with_no_shell() {
    let site = Site::on(Broker::Rabbit, "");
    site.send(["x"]).await;
    let worker = site.start("work in -- echo $HOME ; * --count");
    eventually("the job's output", async || !worker.stdout().is_empty()).await;
    assert_eq!(worker.stop().await.text(), "$HOME ; * --count\n");
}

#[tokio::test]
async fn a_key_that_no_variable_can_hold_is_left_unset() {
    let site = Site::on(Broker::Rabbit, "");
    let lines = [
        json!({ "payload": "", "key": "$(id) é" }),
        json!({ "payload": "" }),
        json!({ "payload": "", "key": "nul\0" }),
        json!({ "payload": "", "key": "k".repeat(70_000) }),
        json!({ "payload": "", "key_base64": "/w==" }),
    ];
    site.feed("send out --json", lines.map(|line| line.to_string()).join("\n")).await.succeeded();
    let mut command = site.command("work in -- sh -c");
    command.arg(r#"echo "$MESSAGE_ID" >> ids; echo "${MESSAGE_KEY-unset}""#).env("MESSAGE_KEY", "inherited");
    let worker = site.spawn(&mut command, None);
    let mut ids = sorted(site.wait_for_lines("ids", 5).await);
    let outcome = worker.stop().await;
    assert_eq!(outcome.stdout, ["$(id) é\nunset\nunset\nunset\n".as_bytes(), b"\xff\n"].concat());
    assert_eq!(outcome.stderr.matches("MESSAGE_KEY is left unset").count(), 2);
    ids.dedup();
    assert_eq!(ids.len(), 5, "{ids:?}");
}

#[tokio::test]
async fn a_command_need_not_read_its_input() {
    let site = Site::on(Broker::Rabbit, "max-attempts: 1");
    site.send(["x".repeat(2 << 20)]).await;
    let worker = site.start("work in --output results-out -- echo done");
    assert_eq!(site.run("receive results-in --count 1").await.succeeded().text(), "done\n");
    worker.stop().await;
    assert!(site.remaining("in").await.is_empty());
}

#[tokio::test]
async fn a_flood_of_output_is_ended_and_dead_lettered() {
    let site = Site::on(Broker::Rabbit, "");
    site.send(["job"]).await;
    let worker = site.work("--output results-out", "trap '' PIPE; echo $$ >> child; yes; exec sleep 600").await;
    assert!(reason(&site.wait_for_dead_letters(1).await[0]).contains("16 MiB"));
    site.wait_until_ended("child").await;
    assert_eq!(site.lines("child").len(), 1);
    worker.stop().await;
}

#[tokio::test]
async fn a_command_that_cannot_run_costs_no_message() {
    let site = Site::on(Broker::Rabbit, "max-attempts: 1, concurrency: 2");
    site.send(0..5).await;
    site.write("script", "#!/bin/sh\r\ntrue\r\n");
    site.run("work in -- no-such-program").await.failed(2, &["no-such-program", "PATH"]);
    site.run("work in -- ./script").await.failed(2, &["./script", "not an executable file"]);
    site.run("work in -- /tmp").await.failed(2, &["not an executable file"]);
    // Only running it shows that there is no interpreter called "sh\r".
    fs::set_permissions(site.path("script"), Permissions::from_mode(0o755)).unwrap();
    site.run("work in -- ./script").await.failed(1, &["cannot run \"./script\""]);
    assert_eq!(site.remaining("in").await, sorted(0..5));
}

#[tokio::test]
async fn ctrl_c_lets_running_jobs_finish() {
    let site = Site::on(Broker::Rabbit, "max-attempts: 1, drain-timeout: 10m");
    let mut server = site.server("a", "").await;
    site.send(["running", "waiting"]).await;
    site.wait_for_lines("started", 1).await;
    server.press_ctrl_c();
    server.wait_for_log("finishing the running jobs").await;
    site.release(["running"]);
    server.wait().await.succeeded();
    assert_eq!(site.lines("finished"), ["running a"]);
    assert_eq!(site.remaining("in").await, ["waiting"]);
}

async fn a_timeout_ends_the_process_group(broker: Broker) {
    let site = Site::on(broker, "timeout: 5s");
    site.send(["job"]).await;
    let worker = site.work("", STUBBORN_FAMILY).await;
    site.wait_until_ended("child").await;
    site.wait_until_ended("grandchild").await;
    let letters = site.wait_for_dead_letters(1).await;
    assert_eq!(payloads(&letters), ["job"]);
    assert!(reason(&letters[0]).contains("time"), "{letters:?}");
    worker.stop().await;
}

#[tokio::test]
async fn the_end_of_the_drain_ends_the_process_group() {
    let site = Site::on(Broker::Rabbit, "max-attempts: 1, drain-timeout: 200ms");
    site.send(["job"]).await;
    let worker = site.work("", STUBBORN_FAMILY).await;
    site.wait_for_lines("child", 1).await;
    worker.stop().await;
    site.wait_until_ended("child").await;
    site.wait_until_ended("grandchild").await;
    assert_eq!(site.remaining("in").await, ["job"]);
}

#[tokio::test]
async fn a_second_signal_ends_everything_at_once() {
    let site = Site::on(Broker::Rabbit, "max-attempts: 1, drain-timeout: 1h");
    site.send(["job"]).await;
    let mut worker = site.work("", STUBBORN_FAMILY).await;
    site.wait_for_lines("child", 1).await;
    worker.signal(Signal::SIGTERM);
    worker.wait_for_log("finishing the running jobs").await;
    worker.press_ctrl_c();
    worker.wait().await.failed(1, &["second signal"]);
    site.wait_until_ended("child").await;
    site.wait_until_ended("grandchild").await;
    assert_eq!(site.run("receive in --count 1").await.succeeded().text(), "job\n");
}

#[tokio::test]
async fn what_a_finished_job_left_running_is_ended() {
    let site = Site::on(Broker::Rabbit, "");
    site.send(["job"]).await;
    let worker = site.work("", STUBBORN_FAMILY.trim_end_matches("wait\n")).await;
    site.wait_until_ended("grandchild").await;
    worker.stop().await;
}
