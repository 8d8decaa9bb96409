//! Transfers between accounts go through the outbox, a broker and the inbox, while services, relays, the broker and
//! PostgreSQL are killed. Each that was committed is applied once, in its payer's order, and no other is.

mod audit;
pub(crate) mod bank;

use std::time::Instant;

use fastrand::Rng;
use sqlx::PgPool;
use testkit::{Broker, PrivateBroker, eventually, eventually_some, within};

use self::audit::{Findings, audit};
use self::bank::ACCOUNTS;
use crate::environment::setting;
use crate::single_node::short_heartbeats;
use crate::worker::{Role, Worker, app};

const BINDINGS: &str = "
defaults: { destination: transfers, partition-count: 4 }
bindings:
  transfers-out: { producer: { outbox: db, relay: false } }
  transfers-in: { group: ledger, consumer: { inbox: db, concurrency: 8, key-order: group, max-deliveries: unlimited } }
";
/// The most transfers that the tellers may be ahead of the ledger, so that every part has work in hand at each fault.
const LEAD: i64 = 1000;

#[derive(Debug, Clone, Copy)]
enum Victim {
    Service(usize),
    Relay(usize),
    Broker,
    Database,
}

/// Each victim, with how many transfers are applied before it is killed. Every kind is killed once before any is again.
fn plan(seed: u64, transfers: i64, faults: i64) -> Vec<(i64, Victim)> {
    let (mut random, mut kinds, share) = (Rng::with_seed(seed), Vec::new(), transfers / faults);
    let fault = |round| {
        if kinds.is_empty() {
            kinds = vec![
                Victim::Service(random.usize(..2)),
                Victim::Relay(random.usize(..2)),
                Victim::Broker,
                Victim::Database,
            ];
            random.shuffle(&mut kinds);
        }
        (round * share + random.i64(share / 4..share * 3 / 4), kinds.pop().unwrap())
    };
    (0..faults).map(fault).collect()
}

pub(crate) async fn run(kind: Broker, broker: &PrivateBroker) {
    let per_account = setting("FAULT_MESSAGES", if kind == Broker::Sqs { 600 } else { 1200 }) / i64::from(ACCOUNTS);
    let total = per_account * i64::from(ACCOUNTS);
    let database = PrivateBroker::builder(Broker::Postgres).start().await;
    let url = database.address();
    let outbox = format!("binders.db: {{ type: postgres, url: '{url}' }}");
    let layers = [broker.config_header(), short_heartbeats(kind).to_owned(), outbox, BINDINGS.to_owned()];
    let books = Books { pool: bank::connect(&url), per_account };
    sqlx::raw_sql(bank::TABLES).execute(&books.pool).await.unwrap();
    app(&layers).provision().await.unwrap();

    let new_service = || Worker::spawn(Role::Bank(url.clone()), &layers);
    let new_relay = || Worker::spawn(Role::Relay, &layers);
    let (mut services, mut relays) = ([new_service(), new_service()], [new_relay(), new_relay()]);
    let own = app(&layers).start().await.unwrap();
    let (sender, began, mut late_commits) = (own.sender("transfers-out").unwrap(), Instant::now(), 0);
    eventually("every process to be ready", async || services.iter().chain(&relays).all(Worker::is_ready)).await;

    for (applied, victim) in plan(setting("FAULT_SEED", 1), total, setting("FAULT_COUNT", 4)) {
        // It is written before all of this round's, and ends after them.
        let slow = eventually_some("a slow transaction", async || {
            let mut transaction = books.pool.begin().await.ok()?;
            bank::transfer(&mut transaction, &sender, true).await.ok().map(|_| transaction)
        });
        let slow = slow.await;
        books.until_applied(applied).await;
        let killed = Instant::now();
        match victim {
            Victim::Service(index) => {
                services[index].kill().await;
                services[index] = new_service();
            }
            Victim::Relay(index) => {
                relays[index].kill().await;
                relays[index] = new_relay();
            }
            // The emulator keeps its messages in memory, so it only loses its connections.
            Victim::Broker if kind == Broker::Sqs => broker.proxy().cut(),
            Victim::Broker | Victim::Database => {
                let server = if let Victim::Broker = victim { broker } else { &database };
                server.kill().await;
                server.restart().await;
            }
        }
        books.until_applied((applied + 100).min(total)).await;
        late_commits += usize::from(slow.commit().await.is_ok());
        println!("{kind}: {victim:?} killed at {applied}; moving again after {:.1?}", killed.elapsed());
    }
    assert!(late_commits > 0);
    books.until_applied(total + late_commits as i64).await;
    // A repeat that is still on its way would be applied after the audit.
    let backlogs =
        async || app(&layers).status(testkit::PATIENCE).await.unwrap().iter().map(|it| it.backlog).collect::<Vec<_>>();
    eventually("the outbox and the group to be empty", async || backlogs().await == [Some(0); 2]).await;
    for worker in services.iter_mut().chain(&mut relays) {
        worker.stop().await;
    }
    within("the shutdown", own.shutdown()).await.unwrap();

    let mut transaction = books.pool.begin().await.unwrap();
    assert_eq!(audit(&mut transaction).await, Findings::default());
    audit::finds_each_kind_of_damage(&mut transaction).await;
    println!(
        "{kind}: {total} transfers and {late_commits} late commits, each applied once and in order; {:.0?}",
        began.elapsed()
    );
}

struct Books {
    pool: PgPool,
    per_account: i64,
}

impl Books {
    /// Lets the tellers keep their lead, until this many transfers are applied. It fails if they stop coming.
    async fn until_applied(&self, wanted: i64) {
        let mut applied = -1;
        while applied < wanted {
            let what = format!("more than {applied} transfers to be applied");
            applied = eventually_some(&what, async || self.raise_quota().await.ok().filter(|now| *now > applied)).await;
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    }

    async fn raise_quota(&self) -> Result<i64, sqlx::Error> {
        let raise = sqlx::query_scalar(
            "UPDATE quota SET per_account = least((applied + $1) / $2, $3) FROM (SELECT count(*) AS applied FROM applied) a
             RETURNING applied",
        );
        raise.bind(LEAD.min(self.per_account * 10)).bind(ACCOUNTS).bind(self.per_account).fetch_one(&self.pool).await
    }
}
