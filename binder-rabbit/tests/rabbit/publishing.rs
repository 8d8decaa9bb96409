//! Confirms, returns and routing.

use binder_core::{ErrorKind, Message};
use serde_json::json;

use crate::support::{Fixture, assert_mentions, numbered, start, text};

#[tokio::test]
async fn each_return_fails_its_own_send_in_a_full_pipeline() {
    for queue_type in ["classic", "quorum"] {
        let fixture = Fixture::new().await;
        let consumer = format!("rabbit: {{ routing-keys: bound, queue-type: {queue_type} }}");
        let app = fixture.pair(&consumer, "rabbit: { routing-key-from: 'header:to' }");
        app.provision().await.unwrap();
        let (sender, _service) = (app.sender("out").unwrap(), start(app).await);

        let mut random = fastrand::Rng::with_seed(7);
        let routed: Vec<_> = (0..3000).map(|_| random.u8(..10) > 0).collect();
        let address =
            |(message, routed): (Message, &bool)| message.with_header("to", if *routed { "bound" } else { "stray" });
        let results = sender.send_all(numbered(3000).zip(&routed).map(address)).await;
        for (number, (result, routed)) in results.into_iter().zip(&routed).enumerate() {
            assert_eq!(
                result.err().map(|error| error.kind()),
                (!routed).then_some(ErrorKind::Unroutable),
                "send {number}"
            );
        }
        fixture.until_depth("NAME.g", routed.iter().filter(|routed| **routed).count() as u32).await;
    }
}

#[tokio::test]
async fn a_messages_id_is_its_message_id() {
    let (fixture, longest) = (Fixture::new().await, "i".repeat(255));
    let ids = ["order-7", &longest];
    fixture.send(fixture.pair("", "required-groups: g"), ids.map(|id| Message::new("x").with_id(id))).await;
    let next_id = async || fixture.take("NAME.g").await.properties.message_id().clone().unwrap().to_string();
    assert_eq!([next_id().await, next_id().await], ids);
}

#[tokio::test]
async fn a_return_fails_no_other_send_with_the_same_id() {
    let fixture = Fixture::new().await;
    let app = fixture.pair("rabbit: { routing-keys: bound }", "rabbit: { routing-key-from: 'header:to' }");
    app.provision().await.unwrap();
    let (sender, _service) = (app.sender("out").unwrap(), start(app).await);
    let keys = ["bound", "stray", "bound"].repeat(20);
    let address =
        |(number, key): (usize, &&str)| Message::new("x").with_id(format!("id-{}", number % 2)).with_header("to", *key);
    let results = sender.send_all(keys.iter().enumerate().map(address)).await;
    let kinds: Vec<_> = results.into_iter().map(|result| result.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::Unroutable), None].repeat(20));
    fixture.until_depth("NAME.g", 40).await;
}

#[tokio::test]
async fn a_routing_key_that_cannot_be_had_fails_that_send() {
    let fixture = Fixture::new().await;
    let app = fixture.pair("", "required-groups: g, rabbit: { routing-key-from: 'payload:to', persistent: false }");
    let (sender, _service) = (app.sender("out").unwrap(), start(app).await);
    let payloads = [json!({}), json!({ "to": "k".repeat(256) }), json!({ "to": "eu.orders" })];
    let results = sender.send_all(payloads.map(|payload| payload.to_string())).await;
    let kinds: Vec<_> = results.iter().map(|result| result.as_ref().err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [Some(ErrorKind::InvalidMessage), Some(ErrorKind::InvalidMessage), None]);
    let delivery = fixture.take("NAME.g").await;
    assert_eq!((delivery.routing_key.as_str(), *delivery.properties.delivery_mode()), ("eu.orders", Some(1)));
}

#[tokio::test]
async fn an_unroutable_send_names_the_exchange_and_key() {
    let fixture = Fixture::new().await;
    let app = fixture.app("out: { destination: NAME, producer: { rabbit: { routing-key: nowhere } } }");
    let (sender, _service) = (app.sender("out").unwrap(), start(app).await);
    assert_mentions(sender.send("lost").await.unwrap_err(), &[&fixture.name, "nowhere"]);
}

#[tokio::test]
async fn the_default_exchange_reaches_a_queue_by_its_name() {
    let fixture = Fixture::new().await;
    let app = fixture.pair(
        "rabbit: { exchange: '', queue: NAME-work }",
        "required-groups: g, rabbit: { exchange: '', routing-key: NAME-work }",
    );
    fixture.send(app, numbered(1)).await;
    assert_eq!(text(&fixture.take("NAME-work").await.data), "0");
}

#[tokio::test]
async fn a_headers_exchange_routes_by_binding_arguments() {
    let fixture = Fixture::new().await;
    let app = fixture.pair(
        "rabbit: { exchange-type: headers, binding-arguments: { x-match: all, region: eu } }",
        "required-groups: g, on-unroutable: ignore, rabbit: { exchange-type: headers }",
    );
    fixture.send(app, ["us", "eu"].map(|region| Message::new(region).with_header("region", region))).await;
    assert_eq!(text(&fixture.take("NAME.g").await.data), "eu");
}
