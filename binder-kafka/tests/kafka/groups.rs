//! Who reads which partition, and from where.

use std::collections::BTreeSet;
use std::time::Duration;

use binder_core::ErrorKind;
use rdkafka::consumer::{BaseConsumer, Consumer};
use testkit::{Logs, eventually, eventually_some, fresh, within};

use crate::harness::{Scene, Server, app, numbered};

/// The partitions that each server has, found by writing to all of them until each server gets its share.
async fn shares(scene: &Scene, servers: &[&Server]) -> Vec<BTreeSet<i32>> {
    eventually_some("the partitions are shared evenly", async || {
        let probe = fresh("probe");
        scene.bare.write((0..scene.partitions as i32).map(|partition| (partition, &probe))).await;
        let shares = || servers.iter().map(|server| server.partitions(&probe)).collect::<Vec<_>>();
        let count = || shares().iter().map(BTreeSet::len).sum::<usize>();
        eventually("each probe arrives", async || count() >= scene.partitions as usize).await;
        Some(shares()).filter(|shares| shares.iter().all(|it| it.len() == scene.partitions as usize / servers.len()))
    })
    .await
}

fn alternate(shares: &[BTreeSet<i32>]) -> bool {
    shares.iter().all(|share| share.iter().map(|id| id % shares.len() as i32).collect::<BTreeSet<_>>().len() == 1)
}

#[tokio::test(flavor = "multi_thread")]
async fn spread_deals_neighbouring_partitions_to_different_servers() {
    let scene = Scene::new(12);
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(scene.server("concurrency: 2, distribution: spread").await);
    }
    assert_eq!(scene.bare.until_members(6).await, "roundrobin");
    let shares = shares(&scene, &servers.iter().collect::<Vec<_>>()).await;
    assert!(alternate(&shares), "{shares:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn several_bindings_of_one_worker_spread_too() {
    let scene = Scene::new(4);
    let group = format!("group: {}", scene.group);
    let yaml = scene.yaml(&[("a-in", &group), ("b-in", &group)]);
    let first = Server::start(app(&yaml), &["a-in", "b-in"]).await;
    let second = Server::start(app(&yaml), &["a-in", "b-in"]).await;
    scene.bare.until_members(4).await;
    let shares = shares(&scene, &[&first, &second]).await;
    assert!(alternate(&shares), "{shares:?}");
}

/// A member that can only use `range`, which is all that Java's defaults have in common with an eager member.
fn range_member(scene: &Scene) -> BaseConsumer {
    let mut config = scene.bare.config();
    config.set("group.id", &scene.group).set("partition.assignment.strategy", "range");
    let member: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    member.subscribe(&[&scene.topic]).unwrap();
    member
}

async fn until_assigned(member: &BaseConsumer, partitions: usize) {
    eventually(&format!("the other member has {partitions} partitions"), async || {
        member.poll(Duration::from_millis(10)).transpose().unwrap();
        member.assignment().unwrap().count() == partitions
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_is_shared_with_a_range_member_whichever_starts_first() {
    let scene = Scene::new(4);
    let first = scene.server("").await;
    assert_eq!(scene.bare.until_members(1).await, "roundrobin");
    let other = range_member(&scene);
    until_assigned(&other, 2).await;
    first.shut_down().await;
    until_assigned(&other, 4).await;
    let _second = tokio::join!(scene.server(""), until_assigned(&other, 2));
    assert_eq!(scene.bare.until_members(2).await, "range");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_strategy_that_the_group_lacks_is_named() {
    let scene = Scene::new(1);
    let _first = scene.server("").await;
    let second = scene.consumer_app("kafka.assignment-strategy: cooperative-sticky");
    let second = second.consume("in", |_: String| async { Ok::<_, binder_core::HandlerError>(()) });
    let error = within("the start", second.start()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("assignment-strategy"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn static_assignment_reads_its_own_partitions_and_keeps_its_place() {
    let scene = Scene::new(6);
    let settings = |index| format!("instance-index: {index}, instance-count: 2, kafka.assignment: static");
    let even = scene.server(&format!("{}, concurrency: 2, distribution: spread", settings(0))).await;
    scene.bare.write((0..6).map(|partition| (partition, "m"))).await;
    scene.bare.until_committed(&[1, 0, 1, 0, 1, 0]).await;
    let odd = scene.server(&settings(1)).await;
    scene.bare.until_committed(&[1; 6]).await;
    assert_eq!((even.partitions("m"), odd.partitions("m")), ([0, 2, 4].into(), [1, 3, 5].into()));
    assert_eq!((even.seen().len(), odd.seen().len()), (3, 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn more_workers_than_partitions_is_warned_about_once() {
    let logs = Logs::capture();
    let (spread, crowded, fine) = (Scene::new(2), Scene::new(1), Scene::new(1));
    let _servers = [
        fine.server("concurrency: 4").await,
        spread.server("concurrency: 4, distribution: spread").await,
        crowded.server("").await,
        crowded.server("").await,
    ];
    logs.wait_for(&["WARN", "more workers than partitions", &crowded.topic]).await;
    for (scene, warnings) in [(&spread, 1), (&crowded, 1), (&fine, 0)] {
        assert_eq!(logs.matching(&["WARN", "more workers", &scene.topic]).len(), warnings);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_is_busy_on_another_topic_still_starts_from_the_latest() {
    let scene = Scene::new(1);
    let _elsewhere = Scene { topic: fresh("other"), ..scene.clone() }.server("").await;
    scene.bare.until_members(1).await;
    let (_service, sender) = scene.sender("").await;
    sender.send("before").await.unwrap();
    let server = scene.server("start-from: latest").await;
    sender.send("after").await.unwrap();
    scene.bare.until_committed(&[2]).await;
    assert_eq!(server.labels(), ["after"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn reset_offsets_moves_the_group_at_each_start() {
    let scene = Scene::new(1);
    scene.provision("").await;
    scene.bare.write(numbered("m", 3).into_iter().map(|label| (0, label))).await;
    for _ in 0..2 {
        let server = scene.server("kafka.reset-offsets: true").await;
        server.until_count(3).await;
        scene.bare.until_committed(&[3]).await;
        server.shut_down().await;
    }
    scene.bare.write([(0, "skipped")]).await;
    let server = scene.server("kafka.reset-offsets: true, start-from: latest").await;
    scene.bare.write([(0, "new")]).await;
    scene.bare.until_committed(&[5]).await;
    assert_eq!(server.labels(), ["new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_static_membership_id_serves_several_workers() {
    let scene = Scene::new(2);
    let server = scene.server("concurrency: 2, distribution: spread, kafka.properties.group.instance.id: host-a").await;
    scene.bare.until_members(2).await;
    scene.bare.write([(0, "slow-0"), (1, "slow-1")]).await;
    server.until_count(2).await;
}
