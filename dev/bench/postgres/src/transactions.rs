//! Transactions a second that save an order and an event, where the event is a plain insert or a message.

use std::time::{Duration, Instant};

use anyhow::Result;
use binder_core::Sender;
use futures_util::future::try_join_all;
use sqlx::Connection;

use crate::multibinder::Multibinder;
use crate::server::{PAYLOAD, Server};
use crate::{quantile, rate};

const CLIENTS: usize = 8;
/// Short, so that the ways that are compared meet the same conditions.
const TURN: Duration = Duration::from_millis(250);
const TURNS_A_ROUND: usize = 5;

#[derive(Clone, Copy)]
enum Event {
    Insert,
    SendIn,
    Function,
}

const WAYS: [(&str, Event); 3] =
    [("a plain insert", Event::Insert), ("`send_in`", Event::SendIn), ("the SQL function", Event::Function)];

pub async fn run(server: &Server, rounds: usize) -> Result<()> {
    server.reset().await?;
    server
        .execute(
            "CREATE SCHEMA shop;
             CREATE TABLE shop.orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body bytea);
             CREATE TABLE shop.events (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body bytea)",
        )
        .await?;
    let (service, sender) = Multibinder::default().sender(server).await?;
    let mut rates = WAYS.map(|_| Vec::new());
    for way in (0..WAYS.len()).cycle().take(rounds * TURNS_A_ROUND * WAYS.len()) {
        let began = Instant::now();
        let counts = try_join_all((0..CLIENTS).map(|_| client(server, &sender, WAYS[way].1, began + TURN))).await?;
        rates[way].push(rate(counts.iter().sum(), began.elapsed()));
    }
    println!("| the event is | transactions a second | against the insert |\n|---|---|---|");
    for ((name, _), own) in WAYS.iter().zip(&rates) {
        let ratios: Vec<_> = own.iter().zip(&rates[0]).map(|(own, plain)| own / plain).collect();
        println!("| {name} | {:.0} | {:.2}x |", quantile(own, 0.5), quantile(&ratios, 0.5));
    }
    Ok(service.shutdown().await?)
}

/// Says how many transactions it committed.
async fn client(server: &Server, sender: &Sender, event: Event, end: Instant) -> Result<usize> {
    let (mut connection, mut count) = (server.pool.acquire().await?, 0);
    let statement = |sql| sqlx::query(sql).bind(PAYLOAD.as_bytes());
    while Instant::now() < end {
        let mut transaction = connection.begin().await?;
        statement("INSERT INTO shop.orders (body) VALUES ($1)").execute(&mut *transaction).await?;
        match event {
            Event::Insert => {
                statement("INSERT INTO shop.events (body) VALUES ($1)").execute(&mut *transaction).await.map(drop)?
            }
            Event::SendIn => sender.send_in(&mut transaction, PAYLOAD).await?,
            Event::Function => {
                statement("SELECT multibinder.send('jobs', $1)").execute(&mut *transaction).await.map(drop)?
            }
        }
        transaction.commit().await?;
        count += 1;
    }
    Ok(count)
}
