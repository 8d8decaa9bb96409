//! Three servers that are killed and frozen, one at a time, under traffic.

use std::time::Duration;

use serde_json::Value;
use testkit::{NatsCluster, eventually_some};

use crate::admin::Admin;
use crate::traffic::{Traffic, seeded};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
}

/// The requests that tell who leads each part of the traffic.
const STREAM: &str = "STREAM.INFO.jobs";
const CONSUMER: &str = "CONSUMER.INFO.jobs.alone";
const LEADERS: [&str; 5] = [
    STREAM,
    CONSUMER,
    "CONSUMER.INFO.jobs.turns",
    "STREAM.INFO.reminders+delay",
    "STREAM.INFO.reminders+mailers+retry",
];

/// The answer to a request, once it passes the test. One that is made during an election gets none.
async fn settled(admin: &Admin, operation: &str, is_settled: impl Fn(&Value) -> bool) -> Value {
    let ask = async || tokio::time::timeout(Duration::from_secs(1), admin.try_call(operation, Value::Null)).await;
    eventually_some(operation, async || ask().await.ok()?.ok().filter(&is_settled)).await
}

fn is_whole(info: &Value) -> bool {
    let followers = info["cluster"]["replicas"].as_array();
    info["cluster"]["leader"].is_string() && followers.is_some_and(|all| all.iter().all(|it| it["current"] == true))
}

/// With `waits_for_groups`, a fault lasts until every group goes on without the server, and not only the sends.
async fn survive(faults: impl IntoIterator<Item = (Fault, &'static str)>, waits_for_groups: bool) {
    let (cluster, mut random) = (NatsCluster::start().await, seeded());
    let urls = cluster.nodes.each_ref().map(|node| node.url());
    let admin = async || Admin::connect(&urls[0]).await;
    settled(&admin().await, "STREAM.NAMES", |_| true).await;
    let traffic = Traffic::start(&format!("url: {urls:?}, keep-alive: 2s, operation-timeout: 2s")).await;
    traffic.flowing().await;

    let streams = settled(&admin().await, "STREAM.LIST", |list| list["missing"].is_null()).await;
    for stream in streams["streams"].as_array().unwrap() {
        assert_eq!(stream["config"]["num_replicas"], 3, "{}", stream["config"]["name"]);
    }
    assert_eq!(settled(&admin().await, CONSUMER, is_whole).await["cluster"]["replicas"].as_array().unwrap().len(), 2);

    for (fault, led) in faults {
        let leader = settled(&admin().await, led, is_whole).await["cluster"]["leader"].take();
        let node = cluster.node(leader.as_str().unwrap());
        traffic.sent(random.u64(1..30)).await;
        println!("{fault:?} {leader}, which answers {led}");
        match fault {
            Fault::Kill => node.kill().await,
            Fault::Freeze => node.freeze(),
        }
        if waits_for_groups {
            traffic.flowing().await
        } else {
            traffic.sent(2).await
        }
        match fault {
            Fault::Kill => node.start().await,
            Fault::Freeze => node.thaw(),
        }
    }
    traffic.finish(&urls[0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_streams_leader_is_killed_and_the_next_is_frozen() {
    survive([(Fault::Kill, STREAM), (Fault::Freeze, STREAM)], false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes"]
async fn long_run() {
    let mut faults: Vec<_> = LEADERS.into_iter().flat_map(|led| [(Fault::Kill, led), (Fault::Freeze, led)]).collect();
    seeded().shuffle(&mut faults);
    survive(faults, true).await;
}
