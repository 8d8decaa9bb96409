//! The connection that renews a process's leases and looks for work. It has a thread to itself and shares no pool, so
//! busy handlers cannot hold it up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use binder_core::{Error, ErrorKind, Result};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::consumer::Roster;
use crate::database::{BEGIN, Database, column};
use crate::errors::{classify, timed_out};
use crate::schema::Query;

pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const GOODBYE_LIMIT: Duration = Duration::from_secs(1);

/// A renewal that a crash undoes does no harm, so it does not wait for a disk. It skips a locked row, which would
/// hold up every other lease. A member whose claim has stalled loses its room, so that its share goes to others. And
/// only a pooler changes a connection's backend.
const RENEW: &str = "
    WITH renewed AS (
        UPDATE {schema}.members SET renewed_at = clock_timestamp(), room = CASE WHEN id <> ALL ($2) THEN room END,
            pid = CASE WHEN pid = pg_backend_pid() THEN pid END
        WHERE id = ANY (ARRAY(SELECT id FROM {schema}.members WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED))
        RETURNING id
    )
    SELECT ARRAY(SELECT id FROM {schema}.members WHERE id = ANY ($1)), ARRAY(SELECT id FROM renewed),
        set_config('synchronous_commit', 'off', true)";
const PING: &str = "SELECT '{}'::bigint[], '{}'::bigint[]";

/// A connection outside the pool.
pub(crate) struct Line {
    connection: PgConnection,
    /// See [`Database::needs_transactions`].
    pub(crate) needs_transactions: bool,
    /// Its backend, unless it is known to be behind a pooler.
    pub(crate) pid: Option<i32>,
}

impl Line {
    pub(crate) async fn open(address: Arc<PgConnectOptions>) -> Result<Self> {
        let opened = timeout(CONNECT_LIMIT, Self::connect(&address)).await.unwrap_or_else(|_| Err(timed_out()));
        opened.map_err(|error| {
            let problem = format!("{}:{}: {error}", address.get_host(), address.get_port());
            Error::new(error.kind(), problem).with_retryable(error.is_retryable())
        })
    }

    async fn connect(address: &PgConnectOptions) -> Result<Self> {
        let connection = PgConnection::connect_with(address).await.map_err(classify)?;
        let mut line = Self { connection, needs_transactions: true, pid: None };
        let facts = "SELECT pg_backend_pid(), current_setting('default_transaction_isolation') = 'read committed',
                         current_setting('server_version_num')::integer >= 140000";
        for row in line.fetch(sqlx::query(facts)).await? {
            if !column::<bool>(&row, 2)? {
                return Err(Error::new(ErrorKind::Config, "the binder needs PostgreSQL 14 or later"));
            }
            let is_behind_pooler = line.connection.cached_statements_size() == 0;
            line.pid = (!is_behind_pooler).then_some(column(&row, 0)?);
            line.needs_transactions = !column::<bool>(&row, 1)? || is_behind_pooler;
        }
        Ok(line)
    }

    pub(crate) fn server_version(&self) -> u32 {
        self.connection.server_version_num().unwrap_or(0)
    }

    async fn fetch(&mut self, query: Query) -> Result<Vec<PgRow>> {
        if !self.needs_transactions {
            return query.fetch_all(&mut self.connection).await.map_err(classify);
        }
        let mut transaction = self.connection.begin_with(BEGIN).await.map_err(classify)?;
        let rows = query.fetch_all(&mut *transaction).await.map_err(classify)?;
        transaction.commit().await.map_err(classify).map(|()| rows)
    }
}

pub(crate) struct Keeper {
    line: Line,
    database: Database,
    roster: Arc<Roster>,
    poll_interval: Duration,
    /// When the latest renewal that succeeded was begun.
    renewed: Instant,
}

impl Keeper {
    pub(crate) fn new(line: Line, database: &Database, roster: &Arc<Roster>, poll_interval: Duration) -> Self {
        Self { line, database: database.clone(), roster: Arc::clone(roster), poll_interval, renewed: Instant::now() }
    }

    pub(crate) async fn run(mut self) {
        let state = self.database.state.clone();
        tokio::select! {
            // Whatever the cause, connecting again tells whether it lasts.
            Err(cause) = self.serve() => drop(self.database.lose(cause.with_retryable(true))),
            _ = state.lost() => drop(timeout(GOODBYE_LIMIT, self.line.connection.close()).await),
        }
    }

    async fn serve(&mut self) -> Result<Infallible> {
        loop {
            let began = Instant::now();
            if began >= self.renewed + RENEWAL_INTERVAL {
                self.renew().await?;
            }
            let (idle, renewal) = (self.roster.idle_groups(), self.renewed + RENEWAL_INTERVAL);
            let next = if idle.is_empty() { renewal } else { renewal.min(began + self.poll_interval) };
            let was_watching = !idle.is_empty();
            if was_watching {
                let query = self.database.schema.query("SELECT * FROM {schema}._with_work($1)").bind(idle);
                for row in self.fetch(query).await? {
                    self.roster.wake(column(&row, 0)?);
                }
            }
            tokio::select! {
                () = sleep_until(next) => {}
                () = self.roster.look_now.notified() => {}
                () = self.roster.turned_idle.notified(), if !was_watching => {}
            }
        }
    }

    async fn renew(&mut self) -> Result<()> {
        let (began, members, stalled) = (Instant::now(), self.roster.ids(), self.roster.stalled());
        let query = if members.is_empty() {
            sqlx::query(PING)
        } else {
            self.database.schema.query(RENEW).bind(&members).bind(&stalled)
        };
        for row in self.fetch(query).await? {
            let (found, renewed): (Vec<i64>, Vec<i64>) = (column(&row, 0)?, column(&row, 1)?);
            self.roster.note_renewal(began, &members, &found, &renewed);
        }
        self.roster.restore_room(&stalled);
        self.renewed = began;
        Ok(())
    }

    /// It fails once the leases have run out, so that this process starts nothing that may now be another's.
    async fn fetch(&mut self, query: Query) -> Result<Vec<PgRow>> {
        timeout_at(self.renewed + self.roster.lease, self.line.fetch(query)).await.unwrap_or_else(|_| Err(timed_out()))
    }
}
