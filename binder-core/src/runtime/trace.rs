//! Spans with OpenTelemetry's messaging attributes, and trace context in headers.

use tracing::Span;
use tracing::field::Empty;

use crate::spi::{ConsumerSpec, Delivery};
use crate::{Headers, Message};

/// W3C's trace context and baggage, and Zipkin's single header, which Spring services may use.
const CONTEXT_HEADERS: [&str; 4] = ["traceparent", "tracestate", "baggage", "b3"];

pub(crate) fn process_span(system: &str, spec: &ConsumerSpec, deliveries: &[Delivery]) -> Span {
    let span = tracing::info_span!(
        "process",
        binding = spec.name,
        attempt = deliveries.iter().map(|delivery| delivery.history.attempts).max(),
        otel.name = format!("process {}", spec.destination),
        otel.kind = "consumer",
        otel.status_code = Empty,
        messaging.system = system,
        messaging.operation.name = "process",
        "messaging.operation.type" = "process",
        messaging.destination.name = spec.destination,
        messaging.consumer.group.name = spec.group,
        messaging.message.id = Empty,
        messaging.message.body.size = Empty,
        messaging.destination.partition.id = Empty,
        messaging.batch.message_count = Empty,
    );
    if span.is_disabled() {
        return span;
    }
    if let [only] = deliveries {
        span.record("messaging.message.id", only.id());
        span.record("messaging.message.body.size", only.message.payload().len());
        span.record("messaging.destination.partition.id", only.position.partition.map(|it| it.to_string()));
    } else {
        span.record("messaging.batch.message_count", deliveries.len());
    }
    propagation::adopt(&span, deliveries);
    span
}

pub(crate) fn send_span(system: &str, binding: &str, destination: &str) -> Span {
    tracing::info_span!(
        "send",
        binding,
        otel.name = format!("send {destination}"),
        otel.kind = "producer",
        messaging.system = system,
        messaging.operation.name = "send",
        "messaging.operation.type" = "send",
        messaging.destination.name = destination,
    )
}

/// What a handler's own sends continue the trace from.
pub(crate) struct Cause {
    pub(crate) span: Span,
    /// Only the trace context of the handler's message.
    pub(crate) headers: Headers,
}

impl Cause {
    pub(crate) fn of(input: &Message) -> Self {
        let mut headers = input.headers().clone();
        headers.retain(|name| CONTEXT_HEADERS.contains(&name));
        Self { span: Span::current(), headers }
    }
}

/// Gives a message that has no trace context that of the span, or else that of the message it was made from.
pub(crate) fn carry(message: &mut Message, span: &Span, input: Option<&Headers>) {
    let headers: &mut Headers = message.headers_mut();
    if !span.is_disabled() && headers.get("traceparent").is_none() {
        propagation::inject(span, headers);
    }
    for (name, value) in input.iter().flat_map(|input| input.iter()) {
        if CONTEXT_HEADERS.contains(&name) && headers.get(name).is_none() {
            headers.insert(name, value.clone());
        }
    }
}

#[cfg(feature = "opentelemetry")]
mod propagation {
    use opentelemetry::Context;
    use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Delivery, Headers, Span};

    struct Carrier<H>(H);

    impl Extractor for Carrier<&Headers> {
        fn get(&self, name: &str) -> Option<&str> {
            self.0.get_str(name)
        }

        fn keys(&self) -> Vec<&str> {
            self.0.iter().map(|(name, _)| name).collect()
        }
    }

    impl Injector for Carrier<&mut Headers> {
        fn set(&mut self, name: &str, value: String) {
            if !value.is_empty() {
                self.0.insert(name, value);
            }
        }
    }

    /// One message is the span's parent. The messages of a batch are linked to it.
    pub(super) fn adopt(span: &Span, deliveries: &[Delivery]) {
        for delivery in deliveries {
            let carrier = Carrier(delivery.message.headers());
            let sender = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
            if deliveries.len() == 1 {
                // It fails only when the host has no OpenTelemetry layer.
                let _ = span.set_parent(sender);
            } else {
                span.add_link(sender.span().span_context().clone());
            }
        }
    }

    pub(super) fn inject(span: &Span, headers: &mut Headers) {
        TraceContextPropagator::new().inject_context(&span.context(), &mut Carrier(headers));
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod propagation {
    use super::{Delivery, Headers, Span};

    pub(super) fn adopt(_: &Span, _: &[Delivery]) {}

    pub(super) fn inject(_: &Span, _: &mut Headers) {}
}
