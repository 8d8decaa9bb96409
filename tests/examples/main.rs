//! Runs the examples as their comments say to, on the real brokers.

mod orders;
mod web_service;

use std::process::Stdio;

use testkit::{fresh, within};
use tokio::process::Command;

fn example(name: &str, binder: &str, prefix: &str) -> Command {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "{} is not built; leave out `--test`, and filter by name", path.display());
    if binder != "memory" {
        // Without it the example would try the broker's usual port.
        testkit::Broker::SHARED_WITH_SPRING
            .into_iter()
            .filter(|it| [it.name(), "all"].contains(&binder))
            .for_each(|it| drop(it.address()));
    }
    let mut command = Command::new(path);
    command
        .env("BINDER", binder.replace("all", "memory"))
        .env("PREFIX", prefix)
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}

async fn output_of(name: &str, binder: &str) -> Vec<String> {
    let output = within(name, example(name, binder, &fresh(name)).output()).await.unwrap();
    assert!(output.status.success(), "{name} on {binder}: {}", String::from_utf8_lossy(&output.stderr));
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    String::from_utf8(output.stdout).unwrap().lines().map(words).collect()
}

#[tokio::test]
async fn only_spread_evens_the_load() {
    for binder in ["memory", "rabbit"] {
        assert_eq!(
            output_of("spread", binder).await[1..],
            ["no priority 2 0", "one priority per server 2 0", "distribution: spread 1 1"],
            "on {binder}"
        );
    }
}

#[tokio::test]
async fn one_binary_passes_ten_thousand_messages_through_each_broker() {
    for binder in ["memory", "rabbit", "kafka", "pulsar"] {
        assert_eq!(output_of("squares", binder).await, ["10000 squares add up to 333383335000"], "on {binder}");
    }
}

#[tokio::test]
async fn the_bridge_keeps_keys_headers_and_order_across_three_brokers() {
    let expected = ["ordered", "paid", "shipped"].map(|event| format!("order-42 from Zürich: {event}"));
    assert_eq!(output_of("bridge", "all").await, expected);
}

#[tokio::test]
async fn the_order_service_runs_unchanged_on_each_binder() {
    let run = async |binder| {
        let notices = output_of("orders", binder).await;
        for expected in ["order 1 is paid", "order 2 awaits payment"] {
            assert!(notices.iter().any(|notice| notice == expected), "on {binder}: {notices:?}");
        }
    };
    futures_util::future::join_all(["memory", "rabbit", "kafka", "pulsar"].map(run)).await;
}

#[tokio::test]
async fn the_order_service_books_an_order_through_its_database() {
    let output = output_of("orders_with_database", "memory").await;
    assert!(output.len() == 1 && output[0].ends_with("is saved, paid and booked"), "{output:?}");
}
