//! Names and contents that would break SQL, if they ever became part of it.

use binder_core::{ErrorKind, HeaderValue, Message};
use serde_json::json;
use testkit::{eventually_some, fresh};

use crate::support::{Seen, Site, start};

const NASTY: &str = r#"'"; DROP TABLE x; --$$ \ {schema} %s é"#;

#[tokio::test]
async fn names_are_only_names() {
    let (site, seen) = (Site::new().with("schema", fresh(NASTY)), Seen::default());
    let input = json!({ "in": { "destination": NASTY, "group": NASTY } });
    let _worker = seen.start(site.app(input.clone())).await;
    let service = start(site.app(json!({ "out": { "destination": NASTY } }))).await;
    service.sender("out").unwrap().send("slow").await.unwrap();
    assert_eq!(seen.until(1).await, ["slow"]);
    let status = site.app(input).status(testkit::PATIENCE).await.unwrap().remove(0);
    assert_eq!((status.backlog, status.consumers), (Some(1), Some(1)));
}

#[tokio::test]
async fn any_bytes_arrive_unchanged_alone_and_in_batches() {
    let (site, seen) = (Site::new(), Seen::default());
    let (_worker, (_service, sender)) = (site.worker(json!({ "prefetch": 256 }), &seen).await, site.sender().await);
    let odd = Message::new(&b"\0\xff\\x00"[..])
        .with_key(&b"\0\xfe"[..])
        .with_id(NASTY)
        .with_priority(7)
        .with_content_type(NASTY)
        .with_header(NASTY, NASTY)
        .with_header("nul\0", "nul\0")
        .with_header("", vec![0, 255])
        .with_header("infinite", f64::NEG_INFINITY)
        .with_header("precise", 0.1 + 0.2)
        .with_header("vast", 1e300)
        .with_header("scalar", HeaderValue::Json(json!("text")))
        .with_header("table", json!({ "\0": ["\0", u64::MAX] }));
    let sent = [Message::tombstone(), odd, Message::new(""), Message::tombstone()];
    for message in &sent {
        sender.send(message.clone()).await.unwrap();
    }
    // A large batch goes by COPY.
    let (small, large) = (sent.to_vec(), vec![sent.to_vec(); 500].concat());
    for batch in [&small, &large] {
        sender.send_all(batch.clone()).await.into_iter().for_each(Result::unwrap);
    }
    let expected = [sent.to_vec(), small, large].concat();
    seen.until(expected.len()).await;
    assert!(seen.messages() == expected);
}

#[tokio::test]
async fn a_message_that_cannot_be_stored_fails_alone() {
    let (site, seen) = (Site::new(), Seen::default());
    let (_worker, (_service, sender)) = (site.worker(json!({}), &seen).await, site.sender().await);
    let deep = (0..200).fold(json!(null), |inner, _| json!([inner]));
    let (nul, deep) = (Message::new("nul").with_content_type("\0"), Message::new("deep").with_header("deep", deep));
    let results = sender.send_all([Message::new("a"), nul, Message::new("b"), deep, Message::new("c")]).await;
    let kinds: Vec<_> = results.iter().map(|result| result.as_ref().err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::InvalidMessage), None, Some(ErrorKind::InvalidMessage), None]);
    assert_eq!(seen.until(3).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_row_of_rubbish_is_dead_lettered() {
    let (site, seen) = (Site::new(), Seen::default());
    let _worker = site.worker(json!({}), &seen).await;
    site.execute(
        "INSERT INTO {schema}.messages (group_id, lane, priority, deaths, headers, payload)
         SELECT id, 0, -7, -7, '[1]', 'rubbish' FROM {schema}.groups WHERE name = 'workers';
         SELECT {schema}.send('jobs', 'good')",
    )
    .await;
    assert_eq!(seen.until(1).await, ["good"]);
    let queue = site.worker_app(json!({})).dead_letters("in").unwrap();
    let letter = eventually_some("it is dead", async || queue.list().await.unwrap().next().await.unwrap()).await;
    assert_eq!(letter.message.payload(), "rubbish");
    assert_eq!(letter.message.headers().get_str("multibinder-unreadable-headers"), Some("[1]"));
}
