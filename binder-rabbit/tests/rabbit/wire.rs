//! Messages as another client sends and receives them.

use std::io::Write;

use binder_core::{ErrorKind, HeaderValue, Message};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use lapin::uri::AMQPUri;
use serde_json::json;
use testkit::Broker;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Fixture, Worker, assert_mentions, batch, batched, failing, gzip, replay, start, text};

#[tokio::test]
async fn another_client_sees_native_properties_and_types() {
    let fixture = Fixture::new().await;
    let message = Message::new("body").with_key("k").with_content_type("text/csv").with_priority(3);
    let message = message.with_header("small", 7).with_header("large", 1i64 << 40).with_header("raw", vec![0xff]);
    fixture.send(fixture.pair("", "required-groups: g"), [message.with_header("amqp_correlationId", "c-1")]).await;

    let properties = fixture.take("NAME.g").await.properties;
    let mut expected = fixture.table(json!({ "multibinder-key": "k", "small": 7 }));
    expected.insert("large".into(), AMQPValue::LongLongInt(1 << 40));
    expected.insert("raw".into(), AMQPValue::ByteArray(vec![0xff].into()));
    assert_eq!(properties.headers(), &Some(expected));
    assert_eq!(
        (properties.content_type(), properties.correlation_id()),
        (&Some("text/csv".into()), &Some("c-1".into()))
    );
    assert_eq!((*properties.priority(), *properties.delivery_mode()), (Some(3), Some(2)));
    assert!(properties.message_id().is_some() && properties.timestamp().is_some());
}

#[tokio::test]
async fn every_type_of_field_from_another_client_is_read() {
    let fixture = Fixture::new().await;
    let mut worker = Worker::free(fixture.pair("", "")).await;
    let fields = [
        ("octet", AMQPValue::ShortShortInt(-1), HeaderValue::Int(-1)),
        ("short", AMQPValue::ShortInt(300), HeaderValue::Int(300)),
        ("float", AMQPValue::Float(0.5), HeaderValue::Float(0.5)),
        ("decimal", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 125 }), HeaderValue::Float(1.25)),
        ("time", AMQPValue::Timestamp(1_700_000_000), HeaderValue::Int(1_700_000_000)),
        ("not-utf8", AMQPValue::LongString(vec![0xff, 0].into()), vec![0xff, 0].into()),
        ("void", AMQPValue::Void, json!(null).into()),
        ("table", AMQPValue::FieldTable(fixture.table(json!({ "a": true }))), json!({ "a": true }).into()),
    ];
    let mut table = FieldTable::default();
    for (name, value, _) in &fields {
        table.insert((*name).into(), value.clone());
    }
    fixture.publish("NAME.g", b"", BasicProperties::default().with_headers(table).with_reply_to("back".into())).await;
    let expected = fields.into_iter().map(|(name, _, value)| (name, value)).chain([("amqp_replyTo", "back".into())]);
    assert_eq!(worker.next().await.headers(), &expected.collect());
}

/// An address of the broker at which a client's `~~` becomes bytes that are not UTF-8, which lapin cannot send.
async fn garbling_address() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("amqp://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let broker = Broker::Rabbit.address().parse::<AMQPUri>().unwrap().authority;
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let (mut from_broker, mut to_broker) =
            TcpStream::connect((broker.host, broker.port)).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_broker, &mut to_client).await });
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_client.read(&mut buffer).await {
            while let Some(at) = buffer[..count].windows(2).position(|pair| pair == b"~~") {
                buffer[at..at + 2].fill(0xff);
            }
            to_broker.write_all(&buffer[..count]).await.unwrap();
        }
    });
    address
}

#[tokio::test]
async fn names_and_properties_that_are_not_utf8_stall_nothing() {
    let fixture = Fixture::on(Broker::Rabbit.config_header(), &garbling_address().await).await;
    let mut worker = Worker::free(fixture.pair("", "")).await;
    let mut table = fixture.table(json!({ "name~~": "value~~" }));
    table.insert("nested".into(), AMQPValue::FieldTable(fixture.table(json!({ "é~~": 1 }))));
    let properties = BasicProperties::default().with_headers(table).with_correlation_id("id~~".into());
    let exchange = fixture.name.as_str().into();
    fixture.other.basic_publish(exchange, "key~~".into(), Default::default(), b"body~~", properties).await.unwrap();

    let expected = Message::new(&b"body\xff\xff"[..]).with_header("name??", b"value\xff\xff".to_vec());
    let expected = expected.with_header("nested", json!({ "é??": 1 })).with_header("amqp_correlationId", "id??");
    assert_eq!(worker.next().await, expected);
}

#[tokio::test]
async fn what_amqp_cannot_carry_fails_alone() {
    let fixture = Fixture::new().await;
    let app = fixture.pair("", "required-groups: g");
    let (sender, _service) = (app.sender("out").unwrap(), start(app).await);
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let unfit = [
        Message::new("").with_header("n".repeat(300), 1),
        Message::new("").with_header("nul\0", 1),
        Message::new("").with_header("table", json!({ "n".repeat(300): 1 })),
        Message::new("").with_header("deep", deep),
        Message::new("").with_header("wide", "w".repeat(200_000)),
        Message::new("").with_header("ratio", f64::INFINITY),
        Message::new("").with_header("ratio", f64::NAN),
        Message::new("").with_header("CC", "not a list"),
        Message::new("").with_header("amqp_replyTo", "amq.rabbitmq.reply-to"),
        Message::new("").with_key(vec![0xff; 200_000]),
        Message::new("").with_content_type("t".repeat(300)),
    ];
    let count = unfit.len() as u32;
    let results = sender.send_all(unfit.into_iter().flat_map(|message| [message, Message::new("fine")])).await;
    for (number, pair) in results.chunks(2).enumerate() {
        assert_eq!(pair[0].as_ref().unwrap_err().kind(), ErrorKind::InvalidMessage, "case {number}");
        pair[1].as_ref().unwrap();
    }
    assert_eq!(fixture.depth("NAME.g").await, count);
}

#[tokio::test]
async fn headers_at_the_edge_of_what_amqp_carries_arrive() {
    let fixture = Fixture::new().await;
    let mut worker = Worker::free(fixture.pair("rabbit: { queue-type: quorum }", "")).await;
    let message = Message::new("").with_header("n".repeat(255), "w".repeat(100_000)).with_header("", f64::MAX);
    let message = message.with_header("amqp_type", "t".repeat(300)).with_header("amqp_appId", 7);
    fixture.send(fixture.app("out: { destination: NAME }"), [message.clone()]).await;
    assert_eq!(worker.next().await.headers(), message.headers());
}

#[tokio::test]
async fn springs_batches_and_compression_are_unpacked() {
    let fixture = Fixture::new().await;
    let mut worker = Worker::free(fixture.pair("", "")).await;
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflated.write_all(b"deflated").unwrap();
    let encoded = |encoding: &str| BasicProperties::default().with_content_encoding(encoding.into());
    fixture
        .publish("NAME.g", &gzip(&batch(&["a", "", "c"])), batched(&fixture).with_content_encoding("gzip".into()))
        .await;
    fixture.publish("NAME.g", &gzip(b"zipped"), encoded("gzip, UTF-8")).await;
    let mut id = FieldTable::default();
    id.insert("multibinder-id".into(), AMQPValue::LongString("m-1".into()));
    fixture.publish("NAME.g", &deflated.finish().unwrap(), encoded("deflate").with_headers(id)).await;

    for payload in ["a", "", "c"] {
        assert_eq!(worker.next().await, Message::new(payload).with_header("tenant", "acme"));
    }
    assert_eq!(worker.next().await, Message::new("zipped").with_header("amqp_contentEncoding", "UTF-8"));
    assert_eq!(worker.next().await, Message::new("deflated").with_id("m-1"));
}

#[tokio::test]
async fn a_batch_is_acknowledged_only_as_a_whole() {
    let fixture = Fixture::new().await;
    let mut worker = Worker::held(fixture.pair("drain-timeout: 1ms", "")).await;
    fixture.publish("NAME.g", &batch(&["a", "b"]), batched(&fixture)).await;
    worker.let_through(1);
    assert_eq!(worker.texts(2).await, ["a", "b"]);
    worker.service.shutdown().await.unwrap();
    assert_eq!(fixture.take("NAME.g").await.data, batch(&["a", "b"]));
}

#[tokio::test]
async fn what_cannot_be_unpacked_is_dead_lettered_as_it_came() {
    let fixture = Fixture::new().await.with_binder("max-expanded-size: 1000000");
    let mut worker = Worker::free(fixture.pair("", "")).await;
    let zipped = BasicProperties::default().with_content_encoding("gzip".into());
    for (payload, properties, reason) in [
        (gzip(&vec![0; 1_000_001]), zipped.clone(), "max-expanded-size"),
        (b"plain".to_vec(), zipped.clone(), "not valid gzip"),
        (vec![0xff, 0xff, 0xff, 0xff, 1], batched(&fixture), "ends in the middle"),
        (Vec::new(), batched(&fixture), "ends in the middle"),
        (vec![0; 4 * 70_000], batched(&fixture), "more than 65536"),
    ] {
        fixture.publish("NAME.g", &payload, properties.clone()).await;
        let dead = fixture.take("NAME.g.dlq").await;
        assert_eq!((&dead.data, dead.properties.content_encoding()), (&payload, properties.content_encoding()));
        let error = &dead.properties.headers().as_ref().unwrap().inner()["x-exception-message"];
        assert_mentions(text(error.as_long_string().unwrap().as_bytes()), &[reason]);
    }
    fixture.publish("NAME.g", &gzip(&vec![0; 1_000_000]), zipped).await;
    assert_eq!(worker.next().await.payload().len(), 1_000_000);
}

#[tokio::test]
async fn a_tombstone_stays_one_through_a_dead_letter_and_its_replay() {
    let fixture = Fixture::new().await;
    let (app, sent) = (|| fixture.pair("", ""), [Message::tombstone().with_key("gone"), Message::new("")]);
    let service = failing(app()).await;
    fixture.send(app(), sent.clone()).await;
    fixture.until_depth("NAME.g.dlq", 2).await;
    service.shutdown().await.unwrap();
    assert_eq!(replay(&app(), None).await, 2);
    let mut worker = Worker::free(app()).await;
    let received = [worker.next().await, worker.next().await];
    assert!(sent.iter().all(|message| received.contains(message)), "{received:?}");
}

#[tokio::test]
async fn a_queues_own_counts_reach_no_handler() {
    let fixture = Fixture::new().await;
    let mut worker = Worker::free(fixture.pair("max-deliveries: 1, rabbit: { queue-type: quorum }", "")).await;
    let counts = fixture.table(json!({ "x-acquired-count": 7, "x-delivery-count": 5 }));
    fixture.publish("NAME.g", b"body", BasicProperties::default().with_headers(counts)).await;
    assert_eq!(worker.next().await, Message::new("body"));
}
