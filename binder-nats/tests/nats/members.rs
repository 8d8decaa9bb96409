//! A group's members: long jobs, lost deliveries, and turns.

use std::time::Duration;

use binder_core::{App, Message};
use futures_util::StreamExt;
use serde_json::{Value, json};
use testkit::{Broker, Proxy, eventually, fresh, within};
use tokio::sync::watch;

use crate::admin::Admin;
use crate::support::{Seen, app, app_at};

fn bindings(jobs: &str, consumer: &str) -> String {
    format!("in: {{ destination: {jobs}, group: workers, consumer: {{ {consumer} }} }}")
}

/// Has the binding `in` hold each job until the returned gate is dropped.
fn holding(app: App, seen: &Seen) -> (App, watch::Sender<()>) {
    let (seen, (gate, opened)) = (seen.clone(), watch::channel(()));
    let handler = move |message: Message| {
        seen.add(message);
        let mut opened = opened.clone();
        async move { drop(opened.changed().await) }
    };
    (app.consume("in", handler), gate)
}

async fn send_keyed(admin: &Admin, jobs: &str, numbers: std::ops::Range<u32>) {
    for number in numbers {
        admin.publish(jobs, &[("multibinder-key", "k")], number.to_string()).await;
    }
}

/// As the pull of a connection that has died would, this takes two messages and never settles them.
async fn lose_two(admin: &Admin, jobs: &str) {
    let inbox = admin.0.new_inbox();
    let lost = admin.0.subscribe(inbox.clone()).await.unwrap();
    let pull = json!({ "batch": 2, "group": "multibinder" }).to_string();
    admin.0.publish_with_reply(format!("$JS.API.CONSUMER.MSG.NEXT.{jobs}.workers"), inbox, pull.into()).await.unwrap();
    assert_eq!(within("both are taken", lost.take(2).count()).await, 2);
}

#[tokio::test]
async fn a_job_outlasts_ack_wait_even_if_it_blocks_the_runtime() {
    const ACK_WAIT: Duration = Duration::from_secs(4);
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let recorder = seen.clone();
    let handler = move |message: Message| {
        recorder.add(message);
        // The test's runtime has this one thread.
        async { std::thread::sleep(ACK_WAIT + Duration::from_secs(1)) }
    };
    let service = app(&bindings(&jobs, "prefetch: 2, nats.ack-wait: 4s")).consume("in", handler).start().await.unwrap();
    admin.publish(&jobs, &[], "long").await;
    seen.at_least(1).await;
    service.shutdown().await.unwrap();

    let info = admin.call(&format!("CONSUMER.INFO.{jobs}.workers"), Value::Null).await;
    assert_eq!(info["config"]["ack_wait"], ACK_WAIT.as_nanos() as u64);
    assert_eq!((&info["delivered"]["consumer_seq"], &info["num_ack_pending"]), (&json!(1), &json!(0)));
}

#[tokio::test]
async fn a_delivery_that_is_lost_on_the_way_is_not_overtaken() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let (app, gate) = holding(app(&bindings(&jobs, "prefetch: 1, nats.ack-wait: 1h")), &seen);
    let _service = app.start().await.unwrap();
    send_keyed(&admin, &jobs, 0..6).await;
    seen.at_least(1).await;

    lose_two(&admin, &jobs).await;

    drop(gate);
    seen.at_least(6).await;
    assert_eq!(seen.payloads(), ["0", "1", "2", "3", "4", "5"]);
}

#[tokio::test]
async fn a_member_that_is_left_alone_takes_what_its_peer_held() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let (bindings, roll) = (bindings(&jobs, "nats.ack-wait: 1h"), format!("multibinder.members.{jobs}.workers"));
    app(&bindings).provision().await.unwrap();
    let mut calls = admin.0.subscribe(roll.clone()).await.unwrap();
    send_keyed(&admin, &jobs, 0..2).await;
    lose_two(&admin, &jobs).await;

    let peer = async {
        let first = calls.next().await.unwrap();
        admin.0.publish(first.reply.unwrap(), "+peer".into()).await.unwrap();
        // The member is listening by its second call.
        calls.next().await.unwrap();
    };
    let (service, ()) = tokio::join!(seen.of(app(&bindings)).start(), within("the member's calls", peer));
    let service = service.unwrap();
    within("it is ready", service.ready()).await.unwrap();
    admin.0.publish(roll, "-peer".into()).await.unwrap();
    seen.at_least(2).await;
    assert_eq!(seen.payloads(), ["0", "1"]);
}

#[tokio::test]
async fn a_standby_takes_over_in_order_from_a_member_that_is_cut_off() {
    let (jobs, admin) = (fresh("jobs"), Admin::shared().await);
    let (first, second, proxy) = (Seen::default(), Seen::default(), Proxy::start(&Broker::Nats.address()));
    let bindings = bindings(&jobs, "key-order: group, prefetch: 4, nats.ack-wait: 1h");
    let (active, _gate) = holding(app_at(&proxy.address(), &bindings), &first);
    let _active = active.start().await.unwrap();
    send_keyed(&admin, &jobs, 0..8).await;
    first.at_least(1).await;

    let _standby = second.of(app(&bindings)).start().await.unwrap();
    let status = async || app(&bindings).status(testkit::PATIENCE).await.unwrap().remove(0);
    eventually("both are counted", async || status().await.consumers == Some(2)).await;
    assert_eq!(second.payloads(), [""; 0]);

    proxy.refuse();
    second.at_least(8).await;
    assert_eq!(second.payloads(), ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

#[tokio::test]
async fn a_drain_uses_up_no_delivery() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let bindings = bindings(&jobs, "max-deliveries: 2, drain-timeout: 1ms");
    app(&bindings).provision().await.unwrap();
    admin.publish(&jobs, &[], "long").await;
    for deliveries in 1..=4 {
        let (app, _gate) = holding(app(&bindings), &seen);
        let service = app.start().await.unwrap();
        seen.at_least(deliveries).await;
        // It may report the job that it had to cancel.
        let _ = service.shutdown().await;
    }
    assert_eq!(admin.stored(&format!("{jobs}+workers+dlq")).await, 0);
}
