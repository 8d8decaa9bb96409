//! One trace crosses RabbitMQ, Kafka and Pulsar. This installs the global subscriber of its binary.

use std::sync::{Arc, Mutex};

use multibinder::{App, Config, Message, Senders};
use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use testkit::{Broker, eventually, fresh};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Default)]
struct Finished(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Finished {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(spans);
        Ok(())
    }
}

fn attribute(span: &SpanData, name: &str) -> Option<String> {
    span.attributes.iter().find(|attribute| attribute.key.as_str() == name).map(|attribute| attribute.value.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_span_is_the_child_of_the_one_before() {
    let finished = Finished::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(finished.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    tracing_subscriber::registry().with(layer).with(tracing_subscriber::filter::LevelFilter::INFO).init();

    let (prefix, binders) = (fresh("trace"), Broker::SHARED_WITH_SPRING.map(Broker::binder_yaml).join("\n  "));
    let config =
        Config::builder().yaml(format!("binders:\n  {binders}")).yaml(include_str!("../../examples/bridge.yaml"));
    let copy = |message: Message| async move { message.payload().clone() };
    let app = App::new(config.environment([("PREFIX", &prefix)]).build().unwrap())
        .process("rabbit-in", "kafka-out", copy)
        .consume("kafka-in", |senders: Senders| async move {
            // Outside the handler's span, which only the sender remembers.
            tokio::spawn(async move { senders.get("pulsar-out")?.send("event").await }).await.unwrap()
        })
        .consume("pulsar-in", || async {});
    let service = app.start().await.unwrap();
    let sender = service.sender("rabbit-out").unwrap();
    sender.send("event").instrument(tracing::info_span!("request")).await.unwrap();
    let is_ours = |span: &&SpanData| span.name == "request" || span.name.contains(&prefix);
    eventually("six spans end", async || finished.0.lock().unwrap().iter().filter(is_ours).count() >= 6).await;
    service.shutdown().await.unwrap();

    let spans = finished.0.lock().unwrap();
    let mut parent = spans.iter().find(|span| span.name == "request").unwrap();
    for (operation, kind, system) in [
        ("send", SpanKind::Producer, "rabbitmq"),
        ("process", SpanKind::Consumer, "rabbitmq"),
        ("process", SpanKind::Consumer, "kafka"),
        ("send", SpanKind::Producer, "pulsar"),
        ("process", SpanKind::Consumer, "pulsar"),
    ] {
        let is_child = |span: &&SpanData| span.parent_span_id == parent.span_context.span_id();
        let span = spans.iter().filter(is_ours).find(is_child).unwrap_or_else(|| panic!("no {operation} on {system}"));
        assert_eq!((span.name.as_ref(), &span.span_kind), (format!("{operation} {prefix}-events").as_str(), &kind));
        assert_eq!(span.span_context.trace_id(), parent.span_context.trace_id());
        assert_eq!(attribute(span, "messaging.system").as_deref(), Some(system));
        assert_eq!(attribute(span, "messaging.operation.type").as_deref(), Some(operation));
        assert_eq!(attribute(span, "messaging.message.id").is_some(), operation == "process");
        parent = span;
    }
}
