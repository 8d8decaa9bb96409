//! The order service with PostgreSQL: an order is saved together with its event, and its payment is booked once.
//!
//! `POSTGRES_URL=postgres://... cargo run --example orders_with_database --features tower,postgres`

mod service;

use std::time::Duration;

use multibinder::postgres::Tx;
use multibinder::{BoxError, Config, Json, Sender, Variant, route};
use service::{Event, Order};
use sqlx::PgPool;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, item text NOT NULL);
    CREATE TABLE IF NOT EXISTS takings (order_id bigint NOT NULL, quantity bigint NOT NULL)";

async fn place(pool: &PgPool, orders: &Sender, item: &str) -> Result<u32, BoxError> {
    let mut transaction = pool.begin().await?;
    let insert = sqlx::query_scalar::<_, i32>("INSERT INTO orders (item) VALUES ($1) RETURNING id").bind(item);
    let id = insert.fetch_one(&mut *transaction).await?.try_into()?;
    let order = Order { id, shop: "north".into(), item: item.into(), quantity: 2 };
    orders.send_in(&mut transaction, Variant(Event::OrderPlaced(order))).await?;
    transaction.commit().await?;
    Ok(id)
}

async fn book(Json(order): Json<Order>, mut tx: Tx) -> Result<(), sqlx::Error> {
    let insert = sqlx::query("INSERT INTO takings VALUES ($1, $2)");
    insert.bind(i64::from(order.id)).bind(i64::from(order.quantity)).execute(&mut *tx).await.map(drop)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let pool = PgPool::connect(&std::env::var("POSTGRES_URL").map_err(|_| "set POSTGRES_URL")?).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    let config = Config::builder().yaml(include_str!("bindings.yaml")).yaml(include_str!("database.yaml")).build()?;
    let app = service::app(config, Duration::from_hours(1)).consume("takings-in", route().on("OrderPaid", book));
    let service = app.start().await?;

    let id = place(&pool, &service.sender("orders-out")?, "tea").await?;
    let bookings = || sqlx::query("SELECT FROM takings WHERE order_id = $1").bind(i64::from(id)).fetch_optional(&pool);
    while bookings().await?.is_none() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!("order {id} is saved, paid and booked");
    Ok(service.shutdown().await?)
}
