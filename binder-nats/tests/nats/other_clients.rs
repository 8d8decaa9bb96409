//! What other NATS clients see of our messages, and what we make of theirs.

use binder_core::{HandlerError, Message};
use futures_util::StreamExt;
use serde_json::{Value, json};
use testkit::{Broker, PrivateBroker, eventually, fresh, within};

use crate::admin::Admin;
use crate::support::{Seen, app, app_at, both_ways};

#[tokio::test]
async fn text_goes_out_plain_and_the_rest_as_documented() {
    let (jobs, admin) = (fresh("jobs"), Admin::shared().await);
    let service = Seen::default().of(app(&both_ways(&jobs))).start().await.unwrap();
    let mut subscriber = admin.0.subscribe(jobs.clone()).await.unwrap();
    admin.stream(&jobs).await;

    let plain = Message::new("héllo").with_key("customer 7").with_header("Tenant", "größe: 50%");
    let typed = Message::new("").with_key(vec![0, 255]).with_header("count", 7).with_header("note", "a\nb");
    let typed = typed.with_header("Nats-Rollup", "all");
    let mut found = Vec::new();
    for message in [plain.with_content_type("text/plain"), typed] {
        service.sender("out").unwrap().send(message).await.unwrap();
        let message = within("the message", subscriber.next()).await.unwrap();
        let mut headers = serde_json::to_value(message.headers).unwrap();
        assert!(headers.as_object_mut().unwrap().remove("Nats-Msg-Id").is_some());
        found.push(json!([String::from_utf8_lossy(&message.payload), headers]));
    }
    let plain = json!({ "Tenant": ["größe: 50%"], "multibinder-key": ["customer 7"], "contentType": ["text/plain"] });
    let typed = json!({
        "count": ["7"], "note": ["a%0Ab"], "%4Eats-Rollup": ["all"], "multibinder-key": ["AP8="],
        "multibinder-types": ["count:int note:text %4Eats-Rollup:text multibinder-key:bytes"],
    });
    assert_eq!(found, [json!(["héllo", plain]), json!(["", typed])]);
}

#[tokio::test]
async fn their_messages_arrive_plain_and_their_dead_letters_lose_nothing() {
    let (jobs, admin, seen) = (fresh("jobs"), Admin::shared().await, Seen::default());
    let handler = {
        let seen = seen.clone();
        move |message: Message| {
            seen.add(message);
            async { Err::<(), _>(HandlerError::permanent("no")) }
        }
    };
    let _service = app(&both_ways(&jobs)).consume("in", handler).start().await.unwrap();
    let dead = format!("{jobs}+workers+dlq");
    let mut letters = admin.0.subscribe(format!("multibinder.dlq.{jobs}.workers")).await.unwrap();

    let headers =
        [("Via", "a"), ("Via", "b"), ("rate", "50%25"), ("Nats-Msg-Id", "7"), ("Nats-Expected-Stream", jobs.as_str())];
    admin.publish(&jobs, &headers, "hello").await;
    let letter = within("the dead letter", letters.next()).await.unwrap().headers.unwrap();
    let headers = [("Via", "b"), ("rate", "50%25"), ("Nats-Msg-Id", "7")].into_iter().collect();
    assert_eq!(seen.at_least(1).await, [Message::new("hello").with_headers(headers)]);
    assert_eq!(letter.get_all("Via").map(|value| value.as_str()).collect::<Vec<_>>(), ["a", "b"]);

    // It leaves no room for any header.
    admin.publish(&jobs, &[], vec![b'x'; admin.0.max_payload()]).await;
    eventually("both are dead letters", async || admin.stored(&dead).await == 2).await;

    // Nor does this one, and its id would grow by being encoded.
    let room = admin.0.max_payload() - "NATS/1.0\r\nNats-Msg-Id: 8\r\n\r\n".len();
    admin.publish(&jobs, &[("Nats-Msg-Id", "8")], vec![b'x'; room]).await;
    eventually("all are dead letters", async || admin.stored(&dead).await == 3).await;
}

#[tokio::test]
async fn a_plain_client_gets_its_reply_but_cannot_have_us_command_the_server() {
    let (jobs, admin) = (fresh("jobs"), Admin::shared().await);
    let _service = app(&both_ways(&jobs)).reply("in", async |_: String| String::new()).start().await.unwrap();
    let stream = fresh("replies");
    admin.call(&format!("STREAM.CREATE.{stream}"), json!({ "name": stream })).await;
    let inbox = admin.0.new_inbox();
    let mut replies = admin.0.subscribe(inbox.clone()).await.unwrap();

    admin.publish(&jobs, &[("multibinder-reply-to", &format!("$JS.API.STREAM.DELETE.{stream}"))], "first").await;
    admin.publish(&jobs, &[("multibinder-reply-to", &inbox), ("multibinder-correlation-id", "7")], "second").await;
    let reply = within("the reply", replies.next()).await.unwrap();
    assert_eq!(reply.headers.unwrap().get("multibinder-correlation-id").unwrap().as_str(), "7");
    eventually("both are settled", async || admin.stored(&jobs).await == 0).await;
    admin.call(&format!("STREAM.DELETE.{stream}"), Value::Null).await;
}

#[tokio::test]
async fn a_subscriber_to_every_subject_stops_nothing() {
    let server = PrivateBroker::builder(Broker::Nats).start().await;
    let (admin, seen) = (Admin::connect(&server.address()).await, Seen::default());
    let _everything = admin.0.subscribe(">").await.unwrap();
    admin.call("INFO", Value::Null).await;

    let service = seen.of(app_at(&server.address(), &both_ways("jobs"))).start().await.unwrap();
    service.sender("out").unwrap().send("hello").await.unwrap();
    assert_eq!(seen.at_least(1).await[0].payload(), "hello");
}
