//! The order service's handlers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use multibinder::tower::layered;
use multibinder::{App, Attempt, Config, HandlerError, IntoMessage, Json, Senders, State, To, Variant, route};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tower::timeout::TimeoutLayer;

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Order {
    pub(crate) id: u32,
    pub(crate) shop: String,
    pub(crate) item: String,
    pub(crate) quantity: u32,
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Event {
    OrderPlaced(Order),
    OrderPaid(Order),
}

#[derive(Deserialize, Serialize)]
struct Charge {
    order: Order,
    cents: u32,
}

#[derive(Clone)]
struct Shop {
    /// How long an order may go unpaid.
    patience: Duration,
    /// A real service has this in its database.
    paid: Arc<Mutex<HashSet<u32>>>,
}

pub(crate) fn app(config: Config, patience: Duration) -> App {
    let orders = route().on("OrderPlaced", placed).on("OrderPaid", paid);
    App::new(config)
        .state(Shop { patience, paid: Arc::default() })
        .process_to("orders-in", ["charges-out", "reminders-out"], orders)
        .reply("prices-in", price)
        .process("charges-in", "orders-out", layered(TimeoutLayer::new(Duration::from_secs(10)), charge))
        .consume("reminders-in", remind)
}

async fn price(item: String) -> Result<Json<u32>, &'static str> {
    match item.as_str() {
        "tea" => Ok(Json(250)),
        "piano" => Ok(Json(900_000)),
        _ => Err("no such item"),
    }
}

async fn placed(Json(order): Json<Order>, senders: Senders, State(shop): State<Shop>) -> Result<Vec<To>, HandlerError> {
    let Json(each): Json<u32> = senders.get("prices-out")?.request(order.item.as_str()).await?;
    let cents = each.checked_mul(order.quantity).ok_or(HandlerError::permanent("too dear"))?;
    let reminder = Json(&order).into_message()?.deliver_after(shop.patience);
    Ok(vec![To::new("charges-out", Json(Charge { order, cents })), To::new("reminders-out", reminder)])
}

async fn charge(Json(charge): Json<Charge>, Attempt(attempt): Attempt) -> Result<Variant<Event>, HandlerError> {
    // In place of a call to a payment provider, which is busy the first time.
    match charge.cents {
        _ if attempt == 1 => Err(HandlerError::new("the provider is busy")),
        100_000.. => Err(HandlerError::permanent("the card was declined")),
        _ => Ok(Variant(Event::OrderPaid(charge.order))),
    }
}

async fn paid(Json(order): Json<Order>, senders: Senders, State(shop): State<Shop>) -> multibinder::Result<()> {
    shop.paid.lock().await.insert(order.id);
    notify(&senders, &order, "is paid").await
}

async fn remind(Json(order): Json<Order>, senders: Senders, State(shop): State<Shop>) -> multibinder::Result<()> {
    let is_paid = shop.paid.lock().await.contains(&order.id);
    if is_paid { Ok(()) } else { notify(&senders, &order, "awaits payment").await }
}

async fn notify(senders: &Senders, order: &Order, news: &str) -> multibinder::Result<()> {
    let notices = senders.get("notices-out")?.to(&format!("notices-{}", order.shop))?;
    notices.send(format!("order {} {news}", order.id)).await
}
