//! Compares what was applied with what was committed.

use sqlx::{PgConnection, Row};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Findings {
    lost: i64,
    repeated: i64,
    rolled_back: i64,
    out_of_order: i64,
    wrong_balances: i64,
}

const AUDIT: &str = "
    SELECT
        (SELECT count(*) FROM transfers t WHERE NOT EXISTS (SELECT FROM applied WHERE nonce = t.nonce)),
        (SELECT count(*) - count(DISTINCT nonce) FROM applied),
        (SELECT count(*) FROM applied a WHERE NOT EXISTS (SELECT FROM transfers WHERE nonce = a.nonce)),
        (SELECT count(*) FROM (SELECT number < lag(number) OVER (PARTITION BY payer ORDER BY place) AS is_late FROM applied) a
            WHERE is_late),
        (SELECT count(*) FROM balances LEFT JOIN (SELECT payee, sum(cents) AS due FROM transfers GROUP BY payee) t
            ON payee = account WHERE cents <> coalesce(due, 0))";

pub(super) async fn audit(connection: &mut PgConnection) -> Findings {
    let row = sqlx::query(AUDIT).fetch_one(connection).await.unwrap();
    let [lost, repeated, rolled_back, out_of_order, wrong_balances] = std::array::from_fn(|column| row.get(column));
    Findings { lost, repeated, rolled_back, out_of_order, wrong_balances }
}

/// Damages sound books in each way, in a transaction that the caller rolls back.
pub(super) async fn finds_each_kind_of_damage(connection: &mut PgConnection) {
    let damage = "
        DELETE FROM applied WHERE (payer, number) = (0, 1);
        INSERT INTO applied (nonce, payer, number) SELECT nonce, payer, number FROM applied WHERE (payer, number) = (1, 1);
        INSERT INTO applied (nonce, payer, number) VALUES ('', -1, 1);
        UPDATE balances SET cents = cents + 1 WHERE account = 0";
    sqlx::raw_sql(damage).execute(&mut *connection).await.unwrap();
    let expected = Findings { lost: 1, repeated: 1, rolled_back: 1, out_of_order: 1, wrong_balances: 1 };
    assert_eq!(audit(connection).await, expected);
}
