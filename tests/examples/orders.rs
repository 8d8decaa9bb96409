//! The order service on the test harness, as its author would test it.

#[path = "../../examples/orders/service.rs"]
mod service;

use std::time::Duration;

use multibinder::testing::Harness;
use multibinder::{App, Bytes, Config, Json, Message, Variant};

use self::service::{Event, Order};

const DAY: Duration = Duration::from_hours(24);

fn app(patience: Duration) -> multibinder::Result<App> {
    Ok(service::app(Config::from_file("examples/orders/bindings.yaml")?, patience))
}

fn placed(shop: &str, item: &str) -> Variant<Event> {
    Variant(Event::OrderPlaced(Order { id: 7, shop: shop.into(), item: item.into(), quantity: 2 }))
}

async fn notices(harness: &Harness) -> multibinder::Result<Vec<Bytes>> {
    let notices = harness.outputs_to("notices-out", "notices-north").await?;
    Ok(notices.iter().map(|notice| notice.payload().clone()).collect())
}

#[tokio::test]
async fn an_order_is_paid_at_the_second_try_and_needs_no_reminder() -> multibinder::Result<()> {
    let harness = Harness::start(app(DAY)?).await?;
    harness.send("orders-in", placed("north", "tea")).await?;
    harness.advance(DAY).await;
    assert_eq!(notices(&harness).await?, ["order 7 is paid"]);
    Ok(())
}

#[tokio::test]
async fn a_declined_order_is_dead_lettered_and_its_shop_is_reminded_a_day_later() -> multibinder::Result<()> {
    let harness = Harness::start(app(DAY)?).await?;
    harness.send("orders-in", placed("north", "piano")).await?;
    harness.advance(DAY / 2).await;
    let dead = harness.dead_letters("charges-in").await?;
    assert_eq!(dead[0].error.as_deref(), Some("the card was declined"));
    assert!(notices(&harness).await?.is_empty());

    harness.advance(DAY / 2).await;
    assert_eq!(notices(&harness).await?, ["order 7 awaits payment"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_unknown_item_is_dead_lettered_and_an_unknown_event_is_skipped() -> multibinder::Result<()> {
    let harness = Harness::start(app(DAY)?).await?;
    assert_eq!(harness.request::<Json<u32>>("prices-in", "tea").await?, Json(250));
    harness.send("orders-in", Message::new("{}").with_header("type", "OrderGiftWrapped")).await?;
    harness.send("orders-in", placed("north", "gin")).await?;
    let dead = harness.dead_letters("orders-in").await?;
    assert!(dead.len() == 1 && dead[0].error.as_ref().is_some_and(|error| error.contains("no such item")), "{dead:?}");
    Ok(())
}
