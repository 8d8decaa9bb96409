//! `relay` and `migrations`, and ids through an inbox.

use serde_json::json;
use sqlx::{AssertSqlSafe, PgPool};
use testkit::{Broker, env, fresh};

use crate::harness::Site;

/// On RabbitMQ, with an outbox on `out`, and an inbox on `in`.
fn site(database: &str) -> Site {
    let binder = format!("  db: {{ type: postgres, url: '{}', {database} }}\n", env("POSTGRES_URL"));
    let site = Site::unprovisioned(&(Broker::Rabbit.config_header() + &binder), "inbox: db");
    let config = site.lines("bindings.yaml").join("\n").replacen("producer: { ", "producer: { outbox: db, ", 1);
    site.write("bindings.yaml", config);
    site
}

#[tokio::test]
async fn relays_move_what_was_written_and_the_inbox_drops_its_repeats() {
    let site = site("");
    let lines =
        [("a", "1"), ("a again", "1"), ("b", "2")].map(|(text, id)| json!({ "payload": text, "id": id, "key": "k" }));
    site.feed("send out --json", lines.map(|line| format!("{line}\n")).concat()).await.succeeded();
    let send =
        sqlx::query("SELECT multibinder.send(destination => $1, payload => 'c', key => 'k')").bind(&site.destination);
    send.execute(&PgPool::connect(&env("POSTGRES_URL")).await.unwrap()).await.unwrap();
    let waiting = site.run("status --json").await.succeeded().records();
    assert!(waiting.iter().any(|line| line["binding"] == "out/relay" && line["backlog"] == 4), "{waiting:?}");

    let mut relays = [site.start("relay out"), site.start("relay out")];
    let received = site.run("receive in --count 3 --json").await.succeeded().records();
    assert_eq!(received.iter().map(|record| &record["payload"]).collect::<Vec<_>>(), ["a", "b", "c"]);
    assert!(received[0]["id"] == "1" && received[2]["id"].is_string());
    for relay in &mut relays {
        relay.wait_for_log("relaying").await;
    }
    futures_util::future::join_all(relays.map(|relay| relay.stop())).await;
    site.run("relay results-out").await.failed(2, &["`producer.outbox`"]);
}

#[tokio::test]
async fn a_dead_letter_goes_by_the_id_of_its_message() {
    let site = site("");
    let lines = ["order-1", "order-2", "order-1"].map(|id| format!("{}\n", json!({ "payload": "bad", "id": id })));
    site.feed("send out --json", lines.concat()).await.succeeded();
    let (_relay, worker) = (site.start("relay out"), site.work("", "exit 65").await);
    assert_eq!(site.wait_for_dead_letters(3).await[1]["id"], "order-2");
    worker.stop().await;
    assert_eq!(site.run("dlq drop in --id order-1").await.succeeded().text(), "2\n");
    assert_eq!(site.run("dlq replay in --id order-2").await.succeeded().text(), "1\n");
    assert_eq!(site.run("receive in --count 1 --json").await.succeeded().records()[0]["id"], "order-2");
}

#[tokio::test]
async fn the_printed_migrations_make_a_schema_that_works() {
    let schema = fresh("Own schema");
    let site = site(&format!("schema: {schema}, migrate: false"));
    site.run("provision").await.failed(1, &["multibinder migrations"]);
    let print =
        async |after| site.spawn(site.command(after).args(["--schema", &schema]), None).wait().await.succeeded();
    let (all, later) = (print("migrations").await, print("migrations --after 1").await);
    assert!(later.text().starts_with("-- multibinder, version 2") && all.text().ends_with(later.text()));
    let pool = PgPool::connect(&env("POSTGRES_URL")).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(all.text())).execute(&pool).await.unwrap();
    site.run("provision").await.succeeded();
}

#[tokio::test]
async fn only_a_database_can_be_an_outbox() {
    let site = site("");
    site.write("wrong.yaml", "bindings.results-out.producer.outbox: rabbit");
    site.run("check -c bindings.yaml -c wrong.yaml").await.failed(2, &["wrong.yaml:1", "the binder of a database"]);
}
