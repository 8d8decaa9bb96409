//! multibinder as a service would use it, on tokio's default runtime.

mod service;
mod traffic;

use anyhow::Result;
use contender::{Broker, Run};
use multibinder::App;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    if std::env::args().nth(1).as_deref() == Some("service") {
        return runtime.block_on(service::serve());
    }
    let run = Run::from_stdin()?;
    match run.job.broker {
        Broker::Memory => run.measure(runtime, traffic::through_memory(run)),
        _ => run.serve(runtime, traffic::Multibinder),
    }
}

/// An application with these bindings, and these librdkafka properties if it is on Kafka.
fn app(broker: Broker, address: &str, properties: Value, bindings: Value) -> Result<App> {
    let binders = match broker {
        Broker::Rabbit => json!({ "rabbit": { "url": address } }),
        Broker::Kafka => json!({ "kafka": { "brokers": address, "properties": properties } }),
        Broker::Pulsar => json!({ "pulsar": { "url": address } }),
        Broker::Memory => json!({}),
    };
    let config = json!({ "default-binder": broker, "binders": binders, "bindings": bindings });
    let app = App::from_yaml(&format!("{config:#}"))?;
    Ok(app.binder(binder_rabbit::Rabbit::new()).binder(binder_kafka::Kafka::new()).binder(binder_pulsar::Pulsar::new()))
}
