//! A bank's tables, and the service that makes transfers and applies them.

use std::time::Duration;

use multibinder::postgres::Tx;
use multibinder::{App, BoxError, Json, Message, Sender};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};
use tokio::task::JoinSet;
use tokio::time::sleep;

pub(super) const ACCOUNTS: i32 = 50;
/// The account of the transactions that stay open for long.
const SLOW_ACCOUNT: i32 = ACCOUNTS;
const TELLERS: u32 = 2;

/// `applied` has no constraint, so that what the inbox lets through twice shows.
pub(super) const TABLES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, transfers int NOT NULL DEFAULT 0) WITH (fillfactor = 10);
    CREATE TABLE balances (account int PRIMARY KEY, cents bigint NOT NULL DEFAULT 0) WITH (fillfactor = 10);
    CREATE TABLE quota (per_account int);
    CREATE TABLE transfers (nonce text, payer int, number int, payee int, cents int);
    CREATE TABLE applied (place bigserial, nonce text, payer int, number int);
    INSERT INTO accounts SELECT generate_series(0, 50);
    INSERT INTO balances SELECT id FROM accounts;
    INSERT INTO quota VALUES (0)";

#[derive(Serialize, Deserialize)]
struct Transfer {
    /// Tells a transfer from one that was rolled back, whose number it takes over.
    nonce: String,
    payer: i32,
    number: i32,
    payee: i32,
    cents: i32,
}

pub(super) fn connect(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(TELLERS + 2).test_before_acquire(false).connect_lazy(url).unwrap()
}

/// Writes a payer's next transfers and their messages: one of the slow account, or up to 20 of any that is short of its quota.
pub(super) async fn transfer(connection: &mut PgConnection, sender: &Sender, is_slow: bool) -> Result<bool, BoxError> {
    let write = sqlx::query_as(
        "WITH payer AS (
            SELECT id, transfers AS before, CASE WHEN $1 THEN transfers + 1 ELSE least(transfers + $2, per_account) END AS after
            FROM accounts, quota WHERE CASE WHEN $1 THEN id = $3 ELSE id <> $3 AND transfers < per_account END
            ORDER BY random() LIMIT 1 FOR UPDATE OF accounts
        ), counted AS (UPDATE accounts SET transfers = after FROM payer WHERE accounts.id = payer.id)
        INSERT INTO transfers
        SELECT gen_random_uuid(), id, number, floor(random() * $3), ceil(random() * 1000)
        FROM payer, generate_series(before + 1, after) number RETURNING *",
    );
    let write = write.bind(is_slow).bind(fastrand::i32(1..=20)).bind(SLOW_ACCOUNT);
    let written = write.fetch_all(&mut *connection).await?;
    let is_any = !written.is_empty();
    for (nonce, payer, number, payee, cents) in written {
        let payload = serde_json::to_vec(&Transfer { nonce, payer, number, payee, cents })?;
        sender.send_in(connection, Message::new(payload).with_key(payer.to_string())).await?;
    }
    Ok(is_any)
}

async fn apply(Json(transfer): Json<Transfer>, mut tx: Tx) -> Result<(), sqlx::Error> {
    let Transfer { nonce, payer, number, payee, cents } = transfer;
    let write = sqlx::query(
        "WITH credited AS (UPDATE balances SET cents = cents + $5 WHERE account = $4)
         INSERT INTO applied (nonce, payer, number) VALUES ($1, $2, $3)",
    );
    write.bind(nonce).bind(payer).bind(number).bind(payee).bind(cents).execute(&mut *tx).await.map(drop)
}

/// Adds the handler, and starts tellers, which roll back one transaction in ten and run until the set is dropped.
pub(crate) fn service(app: App, url: &str) -> (App, JoinSet<()>) {
    let (pool, sender) = (connect(url), app.sender("transfers-out").unwrap());
    let teller = |_| {
        let (pool, sender) = (pool.clone(), sender.clone());
        async move {
            loop {
                let attempt = async {
                    let mut transaction = pool.begin().await?;
                    let is_written = transfer(&mut transaction, &sender, false).await?;
                    if fastrand::u8(..10) == 0 {
                        transaction.rollback().await?
                    } else {
                        transaction.commit().await?
                    }
                    Ok::<_, BoxError>(is_written)
                };
                if !attempt.await.unwrap_or(false) {
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    (app.consume("transfers-in", apply), (0..TELLERS).map(teller).collect())
}
