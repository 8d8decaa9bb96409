//! What streams keep and drop, and the use of other teams'.

use std::time::Duration;

use binder_core::{ErrorKind, HandlerError, Message};
use serde_json::{Value, json};
use testkit::{Broker, Proxy, eventually, fresh};

use crate::admin::Admin;
use crate::support::{Seen, app, app_at, both_ways, try_app};

#[tokio::test]
async fn a_stream_keeps_a_message_until_the_last_group_has_it() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let late = || app(&format!("in: {{ destination: {jobs}, group: 'late/größe' }}"));
    late().provision().await.unwrap();
    let service = seen.of(app(&both_ways(&jobs))).start().await.unwrap();
    assert!(service.sender("out").unwrap().send_all(["a", "b", "c"]).await.iter().all(Result::is_ok));
    seen.at_least(3).await;
    service.shutdown().await.unwrap();
    assert_eq!(admin.stored(&jobs).await, 3);

    let _late = seen.of(late()).start().await.unwrap();
    seen.at_least(6).await;
    eventually("the stream is empty", async || admin.stored(&jobs).await == 0).await;
}

#[tokio::test]
async fn a_send_that_is_repeated_is_stored_once() {
    let (jobs, admin) = (fresh("jobs"), Admin::shared().await);
    app(&both_ways(&jobs)).provision().await.unwrap();
    let proxy = Proxy::start(&Broker::Nats.address());
    let app = app_at(&proxy.address(), &format!("out: {{ destination: {jobs}, producer: {{ send-timeout: 5m }} }}"));
    let sender = app.sender("out").unwrap();
    let _service = app.start().await.unwrap();

    // A plain subscriber sees every attempt. Cuts go on until one has come between a send and its confirmation.
    let mut attempts = admin.0.subscribe(jobs.clone()).await.unwrap();
    admin.stream(&jobs).await;
    let (mut ids, mut has_repeated, mut sent) = (std::collections::HashSet::new(), false, 0);
    while !has_repeated {
        let (before, mut is_cut) = (ids.len(), false);
        let watch = async {
            while ids.len() < before + 500 {
                let attempt = futures_util::StreamExt::next(&mut attempts).await.unwrap();
                has_repeated |= !ids.insert(attempt.headers.unwrap().get("Nats-Msg-Id").unwrap().to_string());
                if !std::mem::replace(&mut is_cut, true) {
                    proxy.cut();
                }
            }
        };
        let (outcomes, ()) = tokio::join!(sender.send_all(vec!["same"; 500]), testkit::within("the attempts", watch));
        assert!(outcomes.iter().all(Result::is_ok));
        sent += 500;
        assert!(sent < 50_000, "no cut made a send be repeated");
    }
    assert_eq!(admin.stored(&jobs).await, sent);
}

#[tokio::test]
async fn copies_of_a_message_with_an_id_are_never_taken_for_repeats() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let bindings = format!(
        "in: {{ destination: {jobs}, group: workers, consumer: {{ max-attempts: 1, retry-later: [10ms, 10ms] }} }}, \
         out: {{ destination: {jobs}, max-delay: 1m }}"
    );
    let recorder = seen.clone();
    let handler = move |message: Message| {
        recorder.add(message);
        async { Err::<(), _>(HandlerError::new("no")) }
    };
    let service = app(&bindings).consume("in", handler).start().await.unwrap();
    let message = Message::new("job").with_id("order-7").deliver_after(Duration::from_millis(200));
    service.sender("out").unwrap().send(message).await.unwrap();

    for round in 1..=3 {
        assert_eq!(seen.at_least(3 * round).await.last().unwrap().id(), Some("order-7"));
        eventually("its dead letter", async || admin.stored(&format!("{jobs}+workers+dlq")).await == 1).await;
        if round < 3 {
            assert_eq!(app(&bindings).dead_letters("in").unwrap().replay(None, |_, _| {}).await.unwrap(), 1);
        }
    }
    for stream in [jobs.clone(), format!("{jobs}+delay"), format!("{jobs}+workers+retry")] {
        eventually("nothing is left behind", async || admin.stored(&stream).await == 0).await;
    }
}

#[tokio::test]
async fn another_teams_stream_is_used_as_it_is() {
    let (team, admin, seen) = (fresh("team"), Admin::shared().await, Seen::default());
    let config = json!({ "name": team.to_uppercase(), "subjects": [format!("{team}.>")] });
    let config = admin.call(&format!("STREAM.CREATE.{}", team.to_uppercase()), config).await["config"].take();
    admin.publish(&format!("{team}.orders.eu"), &[], "bad").await;
    admin.publish(&format!("{team}.other"), &[], "not ours").await;

    // One group reads two destinations in it.
    let bindings = format!(
        "in: {{ destination: '{team}.orders.*,{team}.refunds', group: billing }}, \
         out: {{ destination: {team}.refunds, max-delay: 1m }}"
    );
    let recorder = seen.clone();
    let handler = move |message: Message| {
        let is_first = recorder.payloads().is_empty();
        recorder.add(message);
        async move { if is_first { Err(HandlerError::permanent("no")) } else { Ok(()) } }
    };
    let service = app(&bindings).consume("in", handler).start().await.unwrap();
    seen.at_least(1).await;
    let letters = app(&bindings).dead_letters("in").unwrap();
    eventually("the replay", async || letters.replay(None, |_, _| {}).await.unwrap() == 1).await;
    seen.at_least(2).await;
    service.sender("out").unwrap().send(Message::new("later").deliver_after(Duration::from_millis(200))).await.unwrap();
    seen.at_least(3).await;

    assert_eq!(seen.payloads(), ["bad", "bad", "later"]);
    let replay = admin.call(&format!("STREAM.MSG.GET.{}", team.to_uppercase()), json!({ "seq": 3 })).await;
    assert_eq!(replay["message"]["subject"], format!("{team}.orders.eu"));
    assert_eq!(admin.stream(&team.to_uppercase()).await["config"], config);
}

#[tokio::test]
async fn an_existing_consumer_is_used_if_it_is_fit() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    admin.call(&format!("STREAM.CREATE.{jobs}"), json!({ "name": jobs, "retention": "limits" })).await;
    let create = async |name: &str, mut config: Value| {
        config["durable_name"] = name.into();
        admin.call(&format!("CONSUMER.CREATE.{jobs}.{name}"), json!({ "stream_name": jobs, "config": config })).await;
    };
    create(
        "theirs",
        json!({ "ack_policy": "explicit", "max_deliver": 3, "max_batch": 2, "max_expires": 1_000_000_000 }),
    )
    .await;
    create("careless", json!({ "ack_policy": "none" })).await;
    let joining = |name| {
        let consumer = format!("prefetch: 8, consumer-priority: 5, nats.durable-name: {name}");
        seen.of(app(&format!("in: {{ destination: {jobs}, group: workers, consumer: {{ {consumer} }} }}")))
    };

    let error = joining("careless").start().await.map(drop).unwrap_err();
    assert!(error.kind() == ErrorKind::Topology && error.to_string().contains("acknowledge"), "{error}");

    let service = joining("theirs").start().await.unwrap();
    for number in 0..20 {
        admin.publish(&jobs, &[], number.to_string()).await;
    }
    seen.at_least(20).await;
    let warnings = service.health().binding("in").unwrap().warnings.join("\n");
    assert!(warnings.contains("`max_deliver`") && warnings.contains("`consumer-priority`"), "{warnings}");
}

#[tokio::test]
async fn what_the_server_cannot_provide_fails_start_up() {
    let (jobs, admin) = (fresh("jobs"), Admin::shared().await);
    let replicated = try_app(&format!("url: '{}', replicas: 3", Broker::Nats.address()), &both_ways(&jobs)).unwrap();
    let error = replicated.provision().await.map(drop).unwrap_err();
    assert!(error.kind() == ErrorKind::Topology && error.to_string().contains("replicas"), "{error}");

    admin.call(&format!("STREAM.CREATE.{jobs}"), json!({ "name": jobs, "subjects": [fresh("other")] })).await;
    let error = app(&both_ways(&jobs)).provision().await.map(drop).unwrap_err();
    assert!(error.kind() == ErrorKind::Topology && error.to_string().contains("without the subject"), "{error}");
}

#[tokio::test]
async fn a_wildcard_that_its_stream_has_only_part_of_warns() {
    let (orders, admin) = (fresh("orders"), Admin::shared().await);
    admin
        .call(&format!("STREAM.CREATE.{orders}"), json!({ "name": orders, "subjects": [format!("{orders}.eu")] }))
        .await;
    let app = app(&format!("in: {{ destination: '{orders}.*', group: billing }}"));
    let service = Seen::default().of(app).start().await.unwrap();
    let warnings = service.health().binding("in").unwrap().warnings.join("\n");
    assert!(warnings.contains("only part of") && warnings.contains(&format!("{orders}.eu")), "{warnings}");
}

#[tokio::test]
async fn a_consumer_without_a_filter_is_refused_if_its_stream_has_other_subjects() {
    let (shop, admin) = (fresh("shop"), Admin::shared().await);
    admin.call(&format!("STREAM.CREATE.{shop}"), json!({ "name": shop, "subjects": [format!("{shop}.>")] })).await;
    let config = json!({ "durable_name": "all", "ack_policy": "explicit" });
    admin.call(&format!("CONSUMER.CREATE.{shop}.all"), json!({ "stream_name": shop, "config": config })).await;
    let reading = |rest| {
        app(&format!("in: {{ destination: '{shop}.{rest}', group: a, consumer: {{ nats.durable-name: all }} }}"))
    };
    for rest in ["orders", "*"] {
        let error = reading(rest).provision().await.map(drop).unwrap_err();
        assert!(error.kind() == ErrorKind::Topology && error.to_string().contains("other subjects"), "{error}");
    }
    reading(">").provision().await.unwrap();
}

#[tokio::test]
async fn delayed_messages_that_are_too_large_are_refused_and_hold_up_no_others() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    admin.call(&format!("STREAM.CREATE.{jobs}"), json!({ "name": jobs, "max_msg_size": 512 })).await;
    let bindings = format!("in: {{ destination: {jobs}, group: a }}, out: {{ destination: {jobs}, max-delay: 1m }}");
    let service = seen.of(app(&bindings)).start().await.unwrap();
    let sender = service.sender("out").unwrap();
    let delayed = |payload: String| Message::new(payload).deliver_after(Duration::from_secs(1));
    assert_eq!(sender.send(delayed("x".repeat(500))).await.unwrap_err().kind(), ErrorKind::InvalidMessage);

    // More than a mover's window, as if the limit had been lowered while they waited.
    let due = format!("multibinder.delay.{jobs}.due");
    futures_util::future::join_all((0..300).map(|_| admin.publish(&due, &[], "x".repeat(600)))).await;
    admin.publish(&due, &[], "small").await;
    assert_eq!(seen.at_least(1).await[0].payload(), "small");
    let health = service.health();
    let warnings = ["in", "out"].map(|name| health.binding(name).unwrap().warnings.join("\n")).concat();
    assert!(warnings.contains("wait past their time"), "{warnings}");
    assert!(admin.stored(&format!("{jobs}+delay")).await >= 300);
}
