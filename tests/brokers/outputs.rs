//! One handler routes by type, and has an output on each broker.

use multibinder::{App, Key, State, To, Variant};
use testkit::{Broker, fresh, within};
use tokio::sync::mpsc;

#[derive(serde::Deserialize, serde::Serialize)]
enum Event {
    Placed { id: u32 },
    Paid { id: u32 },
}

async fn fan_out(Variant(Event::Placed { id } | Event::Paid { id }): Variant<Event>) -> Vec<To> {
    Broker::SHARED_WITH_SPRING
        .map(|broker| To::new(format!("{}-out", broker.name()), Variant(Event::Paid { id })))
        .into()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_broker_gets_its_output_with_its_type_and_key() {
    let (name, binders) = (fresh("outputs"), Broker::SHARED_WITH_SPRING.map(Broker::binder_yaml).join("\n  "));
    let on = |binder| {
        format!("{binder}-out: {{ binder: {binder}, destination: {name}, group: {name}, partition-count: 1 }}")
    };
    let bindings = Broker::SHARED_WITH_SPRING.map(|broker| on(broker.name())).join("\n  ");
    let yaml = format!(
        "binders:\n  {binders}\nbindings:\n  in: {{ binder: memory, group: g, producer.key: 'literal:k' }}\n  {bindings}"
    );
    let outputs = Broker::SHARED_WITH_SPRING.map(|broker| format!("{}-out", broker.name()));
    let (seen, mut arrivals) = mpsc::unbounded_channel::<(bool, Key)>();
    let note = |Variant(event): Variant<Event>, key: Key, State(seen): State<mpsc::UnboundedSender<(bool, Key)>>| {
        std::future::ready(seen.send((matches!(event, Event::Paid { id: 7 }), key)))
    };
    let app = App::from_yaml(&yaml).unwrap().state(seen).process_to("in", &outputs, fan_out);
    let service = outputs.iter().fold(app, |app, output| app.consume(output, note)).start().await.unwrap();

    service.sender("in").unwrap().send(Variant(Event::Placed { id: 7 })).await.unwrap();
    for _ in outputs {
        assert_eq!(within("an output arrives", arrivals.recv()).await, Some((true, Key(Some("k".into())))));
    }
    service.shutdown().await.unwrap();
}
