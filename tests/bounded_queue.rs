//! Runs the bounded work queue of `examples/`, each time in a virtual host of its own.
#![cfg(feature = "rabbit")]

#[allow(dead_code, unreachable_pub)]
#[path = "../examples/bounded_queue.rs"]
mod example;

use multibinder::{App, Config};
use serde_json::{Value, json};
use testkit::{Broker, env, fresh, within};

async fn new_vhost() -> String {
    let (admin, vhost) = (Broker::Rabbit.admin(), fresh("bounded"));
    admin.put(&format!("vhosts/{vhost}"), json!({})).await;
    let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" });
    admin.put(&format!("permissions/{vhost}/{}", env("RABBIT_USERNAME")), everything).await;
    vhost
}

/// The broker refuses these if anything exists with other settings.
async fn declare_as_another_client(vhost: &str) {
    let admin = Broker::Rabbit.admin();
    let bounded = json!({
        "x-max-length": 50_000,
        "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "tasks.dlx",
        "x-dead-letter-routing-key": "tasks.failed",
    });
    for (exchange, key, queue, arguments) in
        [("tasks.exchange", "tasks.run", "tasks.queue", bounded), ("tasks.dlx", "tasks.failed", "tasks.dlq", json!({}))]
    {
        admin.put(&format!("exchanges/{vhost}/{exchange}"), json!({ "type": "direct", "durable": true })).await;
        admin.put(&format!("queues/{vhost}/{queue}"), json!({ "durable": true, "arguments": arguments })).await;
        admin.post(&format!("bindings/{vhost}/e/{exchange}/q/{queue}"), json!({ "routing_key": key })).await;
    }
}

async fn run_example(vhost: &str) {
    let config = Config::builder().yaml(example::CONFIG).set("binders.rabbit.vhost", vhost).build().unwrap();
    assert_eq!(within("the example ends", example::run(config.clone(), 300)).await.unwrap(), (297, 3));

    let app = App::new(config);
    assert!(app.check().unwrap().warnings.is_empty());
    let dead_letters = app.dead_letters("tasks-in").unwrap().list().await.unwrap();
    assert_eq!(dead_letters.total(), Some(3));
    dead_letters.close().await.unwrap();
}

async fn assert_no_other_bindings_and_delete(vhost: &str) {
    let admin = Broker::Rabbit.admin();
    let bindings = admin.get(&format!("bindings/{vhost}")).await;
    let explicit = bindings.as_array().unwrap().iter().filter(|binding| binding["source"] != "");
    let mut keys: Vec<_> = explicit.map(|binding| &binding["routing_key"]).filter_map(Value::as_str).collect();
    keys.sort_unstable();
    assert_eq!(keys, ["tasks.failed", "tasks.run"]);
    admin.delete(&format!("vhosts/{vhost}")).await;
}

#[tokio::test]
async fn it_declares_the_topology_that_another_client_would() {
    let vhost = new_vhost().await;
    run_example(&vhost).await;
    declare_as_another_client(&vhost).await;
    assert_no_other_bindings_and_delete(&vhost).await;
}

#[tokio::test]
async fn it_attaches_to_the_topology_of_another_client() {
    let vhost = new_vhost().await;
    declare_as_another_client(&vhost).await;
    run_example(&vhost).await;
    assert_no_other_bindings_and_delete(&vhost).await;
}
