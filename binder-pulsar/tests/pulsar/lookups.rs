//! What a cluster does and a single broker does not: a stand-in redirects lookups, or acts as a Pulsar proxy.

use std::sync::Arc;

use binder_core::ErrorKind;
use futures_util::StreamExt;
use parking_lot::Mutex;
use pulsar::proto::command_lookup_topic_response::LookupType;
use pulsar::proto::*;
use serde_json::json;
use testkit::{Proxy, env, within};
use tokio::net::TcpListener;

use crate::raw::{Raw, command};
use crate::support::{Topic, numbered, texts};

struct StandIn {
    url: String,
    /// The brokers that it was asked to connect through to. It gives each the shared broker.
    proxied: Arc<Mutex<Vec<String>>>,
}

impl StandIn {
    /// Answers every lookup alike. Without a broker it names itself.
    async fn start(response: LookupType, broker: Option<String>, is_proxy: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("pulsar://{}", listener.local_addr().unwrap());
        let answer = CommandLookupTopicResponse {
            response: Some(response.into()),
            broker_service_url: broker.or(Some(url.clone())),
            proxy_through_service_url: Some(is_proxy),
            ..Default::default()
        };
        let stand_in = Self { url, proxied: Arc::default() };
        let proxied = stand_in.proxied.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(Raw::over(socket), answer.clone(), proxied.clone()));
            }
        });
        stand_in
    }
}

async fn serve(mut client: Raw, answer: CommandLookupTopicResponse, proxied: Arc<Mutex<Vec<String>>>) {
    while let Some(Ok(pulsar::message::Message { mut command, .. })) = client.0.next().await {
        if let Some(broker) = command.connect.as_mut().and_then(|connect| connect.proxy_to_broker_url.take()) {
            proxied.lock().push(broker);
            let mut broker = Raw::dial().await;
            broker.write(command).await;
            let _ = tokio::io::copy_bidirectional(client.0.get_mut(), broker.0.get_mut()).await;
            return;
        }
        let reply = if command.connect.is_some() {
            command!(Connected, connected: CommandConnected::default())
        } else if let Some(CommandLookupTopic { request_id, .. }) = command.lookup_topic {
            command!(LookupResponse, lookup_topic_response: CommandLookupTopicResponse { request_id, ..answer.clone() })
        } else if let Some(CommandPartitionedTopicMetadata { request_id, .. }) = command.partition_metadata {
            let none = CommandPartitionedTopicMetadataResponse { request_id, ..Default::default() };
            command!(PartitionedMetadataResponse, partition_metadata_response: none)
        } else {
            command!(Pong, pong: CommandPong {})
        };
        client.write(reply).await;
    }
}

async fn round_trip(url: &str) {
    let topic = Topic::new().through(json!({ "url": url }));
    let mut consumer = topic.bind(json!({}), 1).await;
    topic.send(json!({}), numbered(0..1)).await;
    assert_eq!(texts(&consumer.take(1).await), ["0"]);
}

#[tokio::test]
async fn a_redirect_is_followed() {
    round_trip(&StandIn::start(LookupType::Redirect, Some(env("PULSAR_URL")), false).await.url).await;
}

#[tokio::test]
async fn endless_redirects_end() {
    let stand_in = StandIn::start(LookupType::Redirect, None, false).await;
    let error = Topic::new().through(json!({ "url": stand_in.url })).try_bind(json!({}), 1).await.err().unwrap();
    assert!(error.to_string().contains("redirecting"), "{error}");
}

#[tokio::test]
async fn a_broker_behind_a_proxy_is_reached_through_it() {
    let hidden = Proxy::start(&env("PULSAR_URL"));
    hidden.refuse();
    let stand_in = StandIn::start(LookupType::Connect, Some(hidden.address()), true).await;
    round_trip(&stand_in.url).await;
    assert_eq!(stand_in.proxied.lock()[0], format!("127.0.0.1:{}", hidden.port()));
}

#[tokio::test]
async fn a_silent_broker_is_noticed() {
    let link = Proxy::start(&env("PULSAR_URL"));
    let stand_in = StandIn::start(LookupType::Connect, Some(link.address()), false).await;
    let mut consumer =
        Topic::new().through(json!({ "url": stand_in.url, "keep-alive": "3s" })).bind(json!({}), 1).await;
    link.stall();
    let error = within("the failure", consumer.binding.receive(&mut Vec::new())).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Connection && error.to_string().contains("ping"), "{error}");
}
