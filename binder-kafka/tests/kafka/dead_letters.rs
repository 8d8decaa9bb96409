//! Dead letters in Spring's form, and replays.

use binder_core::{DeadLetter, HeaderValue, Message};
use rdkafka::Message as _;
use testkit::within;

use crate::bare::{headers_of, label_of};
use crate::harness::{Scene, numbered};

async fn listed(scene: &Scene) -> Vec<DeadLetter> {
    let mut list = scene.consumer_app("").dead_letters("in").unwrap().list().await.unwrap();
    let mut letters = Vec::new();
    while let Some(letter) = within("the next dead letter", list.next()).await.unwrap() {
        letters.push(letter);
    }
    letters
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_has_springs_name_partition_and_headers() {
    let scene = Scene::new(3);
    let _server = scene.server("").await;
    scene.bare.write([(2, "fine"), (2, "bad")]).await;
    let (source, letter) = (&scene.bare.read(2)[1], &scene.dead_letter_topic().read(1)[0]);
    assert_eq!((label_of(letter).as_str(), letter.partition(), scene.dead_letter_topic().partitions()), ("bad", 2, 3));

    let headers = headers_of(letter);
    assert_eq!(headers["x-original-topic"], scene.topic.as_bytes());
    assert_eq!(headers["x-original-partition"], 2i32.to_be_bytes());
    assert_eq!(headers["x-original-offset"], 1i64.to_be_bytes());
    assert_eq!(headers["x-original-timestamp"], source.timestamp().to_millis().unwrap().to_be_bytes());
    assert_eq!(headers["x-original-timestamp-type"], b"CreateTime");
    assert!(String::from_utf8_lossy(headers["x-exception-message"]).contains("it is bad"));
    assert!(
        !String::from_utf8_lossy(headers["spring_json_header_types"]).contains("\"x-"),
        "Spring lists none of them"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_from_one_partition_goes_back_to_the_original_one() {
    let scene = Scene::new(3);
    let server = scene.server("kafka.dead-letter-partitions: 1").await;
    scene.bare.write([(2, "bad")]).await;
    scene.bare.until_committed(&[0, 0, 1]).await;
    assert_eq!(scene.dead_letter_topic().partitions(), 1);
    assert_eq!(scene.consumer_app("").dead_letters("in").unwrap().replay(None, |_, _| {}).await.unwrap(), 1);
    assert_eq!(server.until_count(2).await[1].partition, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_spring_dead_lettered_is_listed_and_replayed() {
    let scene = Scene::new(3);
    let server = scene.server("").await;
    let spring: [(&str, Option<&[u8]>); 10] = [
        ("tenant", Some(b"acme")),
        ("spring_json_header_types", Some(br#"{"tenant":"java.lang.String"}"#)),
        ("x-original-topic", Some(scene.topic.as_bytes())),
        ("x-original-partition", Some(&1i32.to_be_bytes())),
        ("x-original-offset", Some(&41i64.to_be_bytes())),
        ("x-original-timestamp", Some(&1_700_000_000_000i64.to_be_bytes())),
        ("x-original-timestamp-type", Some(b"CreateTime")),
        ("x-exception-fqcn", Some(b"java.lang.IllegalStateException")),
        ("x-exception-message", Some(b"no stock")),
        ("x-exception-stacktrace", Some(b"at Shop.order")),
    ];
    scene.dead_letter_topic().write_with_headers(1, "order", &spring).await;
    let of_another_topic = [("x-original-topic", Some(&b"another"[..]))];
    scene.dead_letter_topic().write_with_headers(1, "not ours", &of_another_topic).await;

    let [letter] = &listed(&scene).await[..] else { panic!("one dead letter is ours") };
    assert_eq!(letter.error.as_deref(), Some("no stock"));
    assert_eq!(letter.message.headers().get("x-original-offset"), Some(&HeaderValue::Int(41)));
    assert_eq!(scene.consumer_app("").dead_letters("in").unwrap().replay(None, |_, _| {}).await.unwrap(), 1);
    let mut seen = server.until_count(1).await.remove(0);
    seen.message.headers_mut().remove("multibinder-replay-for");
    assert_eq!(
        (seen.partition, seen.message),
        (1, Message::new("order").with_key("key").with_header("tenant", "acme"))
    );
    assert!(listed(&scene).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_replay_loses_nothing() {
    let scene = Scene::new(2);
    scene.provision("").await;
    let labels = numbered("m", 1000);
    scene.dead_letter_topic().write([0, 1].into_iter().cycle().zip(&labels)).await;

    let queue = scene.consumer_app("").dead_letters("in").unwrap();
    let (report, mut progress) = tokio::sync::watch::channel(0);
    tokio::select! {
        biased;
        _ = progress.wait_for(|done| *done > 0) => {}
        outcome = queue.replay(None, |done, _| report.send_modify(|it| *it = done)) => panic!("it ended: {outcome:?}"),
    }
    let left = listed(&scene).await.len();
    assert!((1..1000).contains(&left), "{left}");
    assert_eq!(queue.replay(None, |_, _| {}).await.unwrap(), left as u64);
    assert_eq!(queue.replay(None, |_, _| {}).await.unwrap(), 0);

    let server = scene.server("").await;
    let distinct = || server.labels().into_iter().collect::<std::collections::BTreeSet<_>>().len();
    testkit::eventually("all are back", async || distinct() == 1000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn listing_creates_nothing() {
    let scene = Scene::new(1);
    assert!(listed(&scene).await.is_empty());
    assert_eq!((scene.bare.partitions(), scene.dead_letter_topic().partitions()), (0, 0));
}
