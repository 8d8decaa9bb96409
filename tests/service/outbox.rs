//! The outbox and its relay, with a second memory binder for the database.

use std::time::Duration;

use multibinder::testing::Harness;
use multibinder::{App, Memory, Message, Middleware, Service};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::advance;

fn yaml(producer: &str) -> String {
    format!(
        "
        default-binder: broker
        binders: {{ broker: {{ type: memory, max-message-size: 200 }}, db: {{ type: memory }} }}
        bindings:
          in: {{ destination: orders, group: billing }}
          out: {{ destination: orders, max-delay: 1h, producer: {{ outbox: db, {producer} }} }}
        "
    )
}

fn app(memory: &Memory, producer: &str) -> App {
    App::from_yaml(&yaml(producer)).unwrap().binder(memory.clone())
}

async fn consumer(memory: &Memory) -> (Service, UnboundedReceiver<Message>) {
    let (arrived, arrivals) = unbounded_channel();
    let handler = move |message: Message| std::future::ready(arrived.send(message));
    (app(memory, "").consume("in", handler).start().await.unwrap(), arrivals)
}

struct Stamp;

impl Middleware for Stamp {
    fn before_send(&self, binding: &str, message: &mut Message) -> multibinder::Result<()> {
        let stamps = message.headers().get_str("stamps").unwrap_or_default().to_owned();
        message.headers_mut().insert("stamps", stamps + binding);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_relays_what_it_sends_once_a_group_exists() {
    let memory = Memory::new();
    let shop = app(&memory, "").middleware(Stamp).start().await.unwrap();
    let orders = shop.sender("out").unwrap();
    orders.send(Message::new("later").deliver_after(Duration::from_mins(5))).await.unwrap();
    orders.send(Message::new("first").with_key("k").with_id("mine")).await.unwrap();
    orders.send(Message::new("second").with_key("k")).await.unwrap();
    advance(60).await;
    let health = shop.health();
    let held_back = health.bindings().iter().find_map(|it| it.backpressure.as_ref().filter(|_| it.name == "out/relay"));
    assert!(health.is_ready() && held_back.unwrap().contains("waiting for a group"), "{health:?}");

    let (_billing, mut arrivals) = consumer(&memory).await;
    let first = Message::new("first").with_key("k").with_id("mine").with_header("stamps", "out");
    assert_eq!(arrivals.recv().await.unwrap(), first);
    assert_eq!(arrivals.recv().await.unwrap().id().map(str::len), Some(36), "it was given an id");
    advance(200).await;
    assert!(arrivals.is_empty());
    assert_eq!(arrivals.recv().await.unwrap().payload(), "later");

    shop.remove("out").await.unwrap();
    assert!(shop.health().bindings().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_relay_can_run_apart_and_keeps_what_the_broker_refuses() {
    let memory = Memory::new();
    let (_billing, mut arrivals) = consumer(&memory).await;
    let shop = app(&memory, "relay: false").start().await.unwrap();
    shop.sender("out").unwrap().send_all(["x".repeat(300), "small".into()]).await;
    advance(60).await;
    assert!(arrivals.is_empty());
    let status = app(&memory, "").status(Duration::from_secs(1)).await.unwrap();
    assert_eq!((status[1].binding.as_str(), status[1].backlog), ("out/relay", Some(2)));

    let _relay = app(&memory, "relay: false").relay("out").start().await.unwrap();
    assert_eq!(arrivals.recv().await.unwrap().payload(), "small");
    advance(1).await;
    let dead = app(&memory, "").dead_letters("out").unwrap().list().await.unwrap().next().await.unwrap();
    assert_eq!(dead.unwrap().message.payload().len(), 300);
}

#[tokio::test]
async fn the_harness_stands_in_for_it() {
    let harness = Harness::start(App::from_yaml(&yaml("")).unwrap().relay("out")).await.unwrap();
    harness.service().sender("out").unwrap().send("order").await.unwrap();
    assert!(harness.next_output("out").await.unwrap().id().is_some());
}

#[tokio::test]
async fn what_cannot_pass_through_it_is_refused() {
    let memory = Memory::new();
    let shop = app(&memory, "").start().await.unwrap();
    let orders = shop.sender("out").unwrap();
    assert!(orders.request::<String>("price").await.unwrap_err().to_string().contains("cannot pass through"));
    assert!(orders.to("other").unwrap().send("order").await.unwrap_err().to_string().contains("one destination"));
    assert!(app(&memory, "").relay("in").check().unwrap_err().to_string().contains("nothing to relay"));

    let with = |keys| App::from_yaml(&format!("{}  second-out: {{ destination: orders, {keys} }}", yaml(""))).unwrap();
    for keys in ["binder: memory", "content-type: text/csv", "producer.rabbit.routing-key: 'literal:paid'"] {
        let error = with(format!("producer.outbox: db, {keys}")).check().unwrap_err();
        assert!(error.to_string().contains("the other's messages"), "{error}");
    }
    assert!(with("producer: { outbox: db, send-timeout: 1s }".to_owned()).check().is_ok());
    let error = with("binder: db".to_owned()).bridge("in", "second-out").start().await.unwrap_err();
    assert!(error.to_string().contains("go round for ever"), "{error}");
    assert!(app(&memory, "partition-key: 'header:shard'").check().unwrap().warnings[0].contains("the order of keys"));
}
