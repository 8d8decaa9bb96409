//! An order service, which `docs/tutorial.md` goes through. This places two orders, and prints what becomes of them.
//!
//! `cargo run --example orders --features tower`, with `BINDER=rabbit` before it for RabbitMQ.

mod service;

use std::time::Duration;

use multibinder::{BindingSettings, Config, Variant};
use service::{Event, Order};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> multibinder::Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let config = Config::from_yaml(include_str!("bindings.yaml"))?;
    let service = service::app(config, Duration::from_secs(4)).start().await?;

    let (heard, mut notices) = mpsc::unbounded_channel();
    service.copy_binding("notices-in", "north-in", BindingSettings::new().destination("notices-north"))?;
    service.consume("north-in", move |notice: String| std::future::ready(heard.send(notice))).await?;

    let orders = service.sender("orders-out")?;
    for (id, item) in [(1, "tea"), (2, "piano")] {
        let order = Order { id, shop: "north".into(), item: item.into(), quantity: 2 };
        orders.send(Variant(Event::OrderPlaced(order))).await?;
    }

    let mut awaited = vec!["order 1 is paid", "order 2 awaits payment"];
    while !awaited.is_empty()
        && let Some(notice) = notices.recv().await
    {
        println!("{notice}");
        awaited.retain(|expected| *expected != notice);
    }
    service.shutdown().await
}
