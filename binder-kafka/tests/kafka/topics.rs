//! Provisioning, and topics that change under a running service.

use binder_core::{ErrorKind, Message};
use rdkafka::Message as _;
use testkit::eventually;

use crate::harness::{Scene, Server, app};

#[tokio::test(flavor = "multi_thread")]
async fn a_new_topic_is_made_as_configured_and_then_left_alone() {
    let scene = Scene::new(2).with_binder("min-partition-count: 3, replication-factor: 1");
    scene.provision("kafka.topic.properties: { retention.ms: 60000, cleanup.policy: compact }").await;
    assert_eq!((scene.bare.partitions(), scene.bare.setting("retention.ms").await), (3, "60000".to_owned()));
    assert_eq!(scene.dead_letter_topic().setting("cleanup.policy").await, "delete");
    assert_eq!(scene.bare.commits(3), vec![(Some(0), String::new()); 3]);

    let larger = Scene { partitions: 5, ..scene.clone() };
    larger.provision("kafka.topic.properties.retention.ms: 1000").await;
    assert_eq!((scene.bare.partitions(), scene.bare.setting("retention.ms").await), (3, "60000".to_owned()));
    larger.with_binder("auto-add-partitions: true").provision("").await;
    assert_eq!(scene.bare.partitions(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_is_twelve_partitions_unless_replicas_are_assigned() {
    for (settings, partitions) in [("", 12), ("kafka.topic.replica-assignments: { 0: [1], 1: 1 }", 2)] {
        let scene = Scene::new(1);
        let yaml = scene.yaml(&[("out", &format!("producer: {{ {settings} }}"))]).replace("partition-count: 1,", "");
        app(&yaml).provision().await.unwrap();
        assert_eq!(scene.bare.partitions(), partitions);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_cannot_be_made_fails_for_good() {
    for (binder, consumer, cause) in [
        ("auto-create-topics: false", "", "auto-create-topics"),
        ("replication-factor: 99", "", "replication factor"),
        ("auto-create-topics: true", "kafka.topic.properties.no.such.setting: 1", "Configuration is invalid"),
    ] {
        let scene = Scene::new(1).with_binder(binder);
        let error = scene.consumer_app(consumer).provision().await.unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Topology, false), "{error}");
        assert!(error.to_string().contains(cause) && error.to_string().contains(&scene.topic), "{error}");
        assert_eq!(scene.bare.partitions(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn added_partitions_are_written_and_read_from_their_beginning() {
    let scene = Scene::new(1);
    let member = scene.server("start-from: latest").await;
    let private = Server::start(app(&scene.yaml(&[("in", "")])), &["in"]).await;
    let (_service, sender) = scene.sender("").await;
    scene.bare.grow(2).await;
    scene.bare.write([(1, "early")]).await;
    member.until_seen("early").await;
    private.until_seen("early").await;
    eventually("the sender uses the new partition", async || {
        sender.send(Message::new("turn")).await.unwrap();
        private.partitions("turn").len() == 2
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_dead_letter_topic_is_made_again() {
    let scene = Scene::new(1);
    let _server = scene.server("").await;
    scene.bare.write([(0, "bad-1")]).await;
    scene.bare.until_committed(&[1]).await;
    scene.dead_letter_topic().delete().await;
    scene.bare.write([(0, "bad-2")]).await;
    scene.bare.until_committed(&[2]).await;
    assert_eq!(scene.dead_letter_topic().read(1)[0].payload(), Some(&b"bad-2"[..]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_topics_offsets_are_not_committed_to_its_successor() {
    let scene = Scene::new(1);
    let server = scene.server("").await;
    scene.bare.write([(0, "old-1"), (0, "old-2")]).await;
    scene.bare.until_committed(&[2]).await;
    scene.bare.delete().await;
    scene.bare.until_committed(&[0]).await;
    scene.bare.write([(0, "new-1"), (0, "new-2"), (0, "new-3")]).await;
    scene.bare.until_committed(&[3]).await;
    assert_eq!(server.labels()[2..], ["new-1", "new-2", "new-3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_another_client_replaces_is_read_from_its_beginning() {
    let scene = Scene::new(1);
    let server = scene.server("start-from: latest").await;
    scene.bare.write([(0, "old-1"), (0, "old-2"), (0, "old-3")]).await;
    scene.bare.until_committed(&[3]).await;
    scene.bare.delete().await;
    let (_service, sender) = scene.sender("").await;
    sender.send("new").await.unwrap();
    server.until_seen("new").await;
    scene.bare.until_committed(&[1]).await;
}
