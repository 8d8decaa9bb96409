//! A message arrives as it was sent, and one that cannot be sent fails alone.

use std::collections::BTreeSet;

use binder_core::spi::wire;
use binder_core::{ErrorKind, HeaderValue, Headers, Message};
use serde_json::json;

use crate::failure::Outcome;
use crate::harness::{Action, Case, Log, SENTINEL, keyed, label, numbered, plain, send, succeed};

/// Larger than the default limit of any broker that we know.
const VERY_LARGE: usize = 17 << 20;

pub(super) async fn payloads_arrive_unchanged(case: &Case<'_>) -> Outcome {
    let mut random = fastrand::Rng::with_seed(1);
    let payloads: [Vec<u8>; 5] = [
        Vec::new(),
        "héllo, 世界\r\n".into(),
        br#""quoted JSON text""#.into(),
        (0..=u8::MAX).collect(),
        std::iter::repeat_with(|| random.u8(..)).take(600 << 10).collect(),
    ];
    let sent: Vec<_> = payloads.into_iter().map(Message::new).chain([Message::tombstone()]).collect();

    case.worker_with("a", &case.input(), succeed).await?;
    send(&case.sender().await?, sent.iter().map(|message| message.clone().with_key("one"))).await?;
    let log = case.until("every payload arrives", |log| log.len() >= sent.len()).await?;

    for (index, (sent, run)) in sent.iter().zip(&log.0).enumerate() {
        let (sent, received) = (sent.payload(), run.message.payload());
        ensure!(sent == received, "payload {index} changed: sent {} bytes, received {}", sent.len(), received.len());
    }
    ensure!(!log.0[0].message.is_tombstone(), "an empty payload became a tombstone");
    Ok(())
}

pub(super) async fn a_tombstone_stays_a_tombstone(case: &Case<'_>) -> Outcome {
    let sent = [
        Message::tombstone().with_key("bare"),
        Message::tombstone().with_key("described").with_content_type("application/json").with_header("n", 1),
        Message::new("").with_key("empty"),
    ];
    let ensure_all_kept = |found: Vec<Message>, stage: &str| {
        for sent in &sent {
            let same_key = found.iter().find(|found| found.key() == sent.key());
            let (key, is_tombstone) = (sent.key(), same_key.map(Message::is_tombstone));
            ensure_eq!(is_tombstone, Some(sent.is_tombstone()), "whether {key:?} is a tombstone {stage}");
            same_key.map_or(Ok(()), |found| ensure_unchanged(sent, found))?;
        }
        Ok(())
    };
    let messages = |log: Log, skipped| log.0.into_iter().skip(skipped).map(|run| run.message).collect();

    let input = case.input();
    case.worker_with("a", &input, |_, _| Action::Reject).await?;
    send(&case.sender().await?, sent.clone()).await?;
    let log = case.until("all arrive", |log| log.len() >= sent.len()).await?;
    ensure_all_kept(messages(log, 0), "on arrival")?;
    ensure_all_kept(case.until_dead(&input, &[""; 3]).await?, "as a dead letter")?;

    ensure_eq!(case.replay(&input, None).await?, 3, "messages replayed");
    let log = case.until("all are replayed", |log| log.len() >= 2 * sent.len()).await?;
    ensure_all_kept(messages(log, sent.len()), "after a replay")
}

/// Every variant, with the values that are easily mistaken for another variant.
pub(super) fn every_kind_of_header() -> Headers {
    let headers: [(&str, HeaderValue); 20] = [
        ("text", "plain".into()),
        ("Text", "names are case sensitive".into()),
        ("text-empty", "".into()),
        ("text-größe", "héllo, 世界\n".into()),
        ("text-number", "42".into()),
        ("text-quoted", r#""quoted""#.into()),
        ("text-json", r#"{"a":1}"#.into()),
        ("text-long", "x".repeat(2000).into()),
        ("bytes", vec![0, 159, 146, 150, 255].into()),
        ("bytes-utf8", b"readable".to_vec().into()),
        ("bytes-empty", Vec::new().into()),
        ("int", 7.into()),
        ("int-min", i64::MIN.into()),
        ("int-max", i64::MAX.into()),
        ("float", (-1.5).into()),
        ("float-whole", 2.0.into()),
        ("bool", true.into()),
        ("json-list", json!([1, "two", [false]]).into()),
        ("json-table", json!({ "count": 3, "inner": { "ratio": 0.5, "name": "é" } }).into()),
        ("json-null", json!(null).into()),
    ];
    headers.into_iter().collect()
}

/// A broker may add headers of its own, but what a binder uses to carry other things must not show.
pub(super) fn ensure_headers_kept(sent: &Message, received: &Message) -> Outcome {
    for (name, value) in sent.headers().iter() {
        ensure_eq!(received.headers().get(name), Some(value), "header {name:?} of {:?}", label(sent));
    }
    for name in [wire::KEY, wire::PRIORITY, wire::TOMBSTONE, wire::CONTENT_TYPE, wire::HEADER_TYPES] {
        ensure!(received.headers().get(name).is_none(), "{name:?} shows among the headers of {:?}", label(sent));
    }
    Ok(())
}

pub(super) fn ensure_unchanged(sent: &Message, received: &Message) -> Outcome {
    let label = label(sent);
    ensure_eq!(received.payload(), sent.payload(), "the payload of {label:?}");
    ensure_eq!(received.key(), sent.key(), "the key of {label:?}");
    ensure_eq!(received.content_type(), sent.content_type(), "the content type of {label:?}");
    ensure_eq!(received.priority(), sent.priority(), "the priority of {label:?}");
    ensure_headers_kept(sent, received)
}

async fn round_trip(case: &Case<'_>, sent: &[Message]) -> Outcome {
    case.worker("a", &case.input()).await?;
    send(&case.sender().await?, sent.iter().cloned()).await?;
    let log = case.until_handled(&sent.iter().map(label).collect::<Vec<_>>()).await?;
    sent.iter().try_for_each(|sent| ensure_unchanged(sent, &log.of(&label(sent)).0[0].message))
}

pub(super) async fn headers_keep_their_values_and_types(case: &Case<'_>) -> Outcome {
    // Each alone too, since an encoding may depend on what else is there.
    let all = every_kind_of_header();
    let alone = all.iter().zip(numbered("alone", all.len()));
    let mut sent: Vec<_> = alone.map(|((name, value), label)| plain(label).with_header(name, value.clone())).collect();
    sent.push(plain("together").with_headers(all));
    round_trip(case, &sent).await
}

pub(super) async fn keys_content_types_and_priorities_arrive_unchanged(case: &Case<'_>) -> Outcome {
    let sent = [
        plain("bare"),
        plain("key-text").with_key("größe-世界"),
        plain("key-binary").with_key(vec![0, 159, 146, 150, 255]),
        plain("key-empty").with_key(""),
        plain("key-long").with_key("k".repeat(1000)),
        plain("type-json").with_content_type("application/json"),
        plain("type-parameters").with_content_type(r#"text/csv; charset="utf-8""#),
        plain("priority-lowest").with_priority(0),
        plain("priority-highest").with_priority(255),
        plain("everything").with_key("k").with_content_type("text/plain").with_priority(7).with_header("n", 1),
    ];
    round_trip(case, &sent).await
}

pub(super) async fn ids_are_distinct(case: &Case<'_>) -> Outcome {
    case.worker("a", &case.input()).await?;
    for sender in ["first sender", "second sender"] {
        send(&case.sender_with(sender, &case.output()).await?, vec![plain("same"); 8]).await?;
    }
    let log = case.until("equal messages all arrive", |log| log.len() >= 16).await?;
    let ids: BTreeSet<_> = log.0.iter().map(|run| &run.id).collect();
    ensure!(ids.len() == 16, "16 messages have only these ids: {ids:?}");
    Ok(())
}

pub(super) async fn an_overlong_header_name_harms_no_other_send(case: &Case<'_>) -> Outcome {
    send_among_others(case, plain("odd").with_header("h".repeat(300), "value")).await.map(drop)
}

pub(super) async fn an_oversize_message_harms_no_other_send(case: &Case<'_>) -> Outcome {
    let mut payload = b"odd".to_vec();
    payload.resize(case.size_limit().map_or(VERY_LARGE, |limit| limit.saturating_add(1)), b' ');
    let delivered = send_among_others(case, Message::new(payload)).await?;
    ensure!(!delivered || case.size_limit().is_none(), "a message over the size limit was accepted");
    Ok(())
}

/// Sends a message in flight with ordinary ones. It must be delivered whole or refused alone: says which.
async fn send_among_others(case: &Case<'_>, odd: Message) -> Outcome<bool> {
    case.worker("a", &case.input()).await?;
    let sender = case.sender().await?;
    let (before, after) = (numbered("before", 5), numbered("after", 5));

    let messages = before.iter().map(keyed).chain([odd.clone()]).chain(after.iter().map(keyed));
    let mut results = sender.send_all(messages).await;
    let odd_result = results.remove(before.len());
    let others: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    ensure!(others.is_empty(), "other sends failed with the odd one: {others:?}");
    send(&sender, [keyed(SENTINEL)]).await?;
    case.until_handled(&[before, after, vec![SENTINEL.into()]].concat()).await?;

    match odd_result {
        Ok(()) => {
            let received = &case.until_handled(&["odd"]).await?.of("odd").0[0].message;
            ensure!(received.payload() == odd.payload(), "the odd message's payload changed");
            ensure_headers_kept(&odd, received).map(|()| true)
        }
        Err(error) => {
            ensure_eq!(error.kind(), ErrorKind::InvalidMessage, "the kind of the refusal ({error})");
            Ok(false)
        }
    }
}

pub(super) async fn an_id_stays_with_its_message(case: &Case<'_>) -> Outcome {
    let (id, input) = ("order 7/é", case.input().set("max-attempts", 1));
    let (input, runs) = if case.capabilities().delays { (input.set("retry-later", "1s"), 2) } else { (input, 1) };
    case.worker("a", &input).await?;
    send(&case.sender().await?, [keyed("failing").with_id(id)]).await?;
    ensure_eq!(case.until_dead(&input, &["failing"]).await?[0].id(), Some(id), "the id of the dead letter");

    ensure_eq!(case.replay(&input, None).await?, 1, "messages replayed");
    for run in case.until("the replay arrives", |log| log.len() > runs).await?.0 {
        ensure_eq!((run.message.id(), run.id.as_str()), (Some(id), id), "the id at attempt {}", run.attempt);
        ensure_eq!(run.message.headers().get(wire::ID), None, "the id among the headers");
    }
    Ok(())
}
