//! One member of a group: a loop that claims and a loop that deletes, so that neither waits for the other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use binder_core::spi::{Connection, ConnectionState, Delivery};
use binder_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::ledger::{Claim, Ledger, Row, lanes_and_ids};
use super::roster::{Roster, expelled};
use crate::database::{Database, column};
use crate::format::{self, delivery_columns};

/// A member that finds nothing for itself is not woken for this many times as long as that took. There may be work
/// that it must leave to others for a long time, and it locks the group whenever it looks.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(250);
/// One claim that waited for a lock must not pass for a distant server.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(500);
/// A member whose claim takes longer gives up its share of the group's work until the claim ends.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Member {
    pub(super) id: i64,
    pub(super) group: i32,
    pub(super) priority: i32,
    keeps_key_order: bool,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) state: ConnectionState,
    /// While it has room and found nothing: from when it may be woken.
    idle: Mutex<Option<Instant>>,
    /// When the claim that is under way was begun.
    claiming: Mutex<Option<Instant>>,
    /// When the latest statement that is known to have renewed its lease was begun.
    pub(super) renewed: Mutex<Instant>,
    /// About how long it takes to claim and read messages, which on a busy server is far more than the network's share.
    pub(super) round_trip: Mutex<Duration>,
    pub(super) should_claim: Notify,
    pub(super) should_delete: Notify,
    pub(super) has_arrivals: Notify,
    pub(super) has_deleted: Notify,
}

impl Member {
    pub(super) fn new(id: i64, group: i32, priority: i32, keeps_key_order: bool, window: usize) -> Self {
        Self {
            id,
            group,
            priority,
            keeps_key_order,
            ledger: Mutex::new(Ledger::new(window)),
            state: ConnectionState::default(),
            idle: Mutex::default(),
            claiming: Mutex::default(),
            renewed: Mutex::new(Instant::now()),
            round_trip: Mutex::default(),
            should_claim: Notify::new(),
            should_delete: Notify::new(),
            has_arrivals: Notify::new(),
            has_deleted: Notify::new(),
        }
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        *self.idle.lock()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.claiming.lock().is_some_and(|began| began.elapsed() > STALL)
    }

    /// Has it claim, unless it rests.
    pub(super) fn wake(&self) {
        if self.idle.lock().take_if(|since| *since <= Instant::now()).is_some() {
            self.should_claim.notify_one();
        }
    }

    pub(super) fn fail(&self, cause: Error) {
        self.state.set(Connection::Lost(cause));
    }

    pub(super) async fn run(self: Arc<Self>, database: Database, roster: Arc<Roster>) {
        self.fail(tokio::select! {
            cause = database.state.lost() => cause,
            Err(cause) = self.keep_claiming(&database, &roster) => cause,
            Err(cause) = self.keep_deleting(&database) => cause,
        });
    }

    async fn keep_claiming(&self, database: &Database, roster: &Roster) -> Result<Infallible> {
        loop {
            *self.idle.lock() = None;
            let (began, claim) = (Instant::now(), self.ledger.lock().begin_claim());
            let (epoch, had_room) = (claim.epoch, claim.room > Some(0));
            *self.claiming.lock() = Some(began);
            let rows = self.claim(database, claim).await?;
            if rows.is_empty() {
                if had_room {
                    *self.idle.lock() = Some(Instant::now() + (REST * began.elapsed()).min(LONGEST_REST));
                    roster.turned_idle.notify_one();
                }
            } else {
                self.note_renewal(began);
                let claimed = self.read(database, rows).await?;
                self.note_round_trip(began.elapsed());
                let mut ledger = self.ledger.lock();
                let is_kept = ledger.end_claim(epoch, claimed);
                self.has_arrivals.notify_one();
                if !is_kept || ledger.room() > 0 {
                    continue;
                }
                // What it had no room for is for the next in line.
                roster.look_now.notify_one();
            }
            *self.claiming.lock() = None;
            self.should_claim.notified().await;
        }
    }

    pub(super) fn note_renewal(&self, began: Instant) {
        let mut renewed = self.renewed.lock();
        *renewed = began.max(*renewed);
    }

    fn note_round_trip(&self, latest: Duration) {
        let mut mean = self.round_trip.lock();
        *mean = (3 * *mean + latest.min(LONGEST_ROUND_TRIP)) / 4;
    }

    async fn claim(&self, database: &Database, claim: Claim) -> Result<Vec<Row>> {
        let query = database.schema.query("SELECT * FROM {schema}._claim($1, $2, $3, $4, $5, $6, $7)");
        let query = query.bind(self.id).bind(self.group).bind(claim.holding).bind(claim.key_hashes);
        let query = query.bind(claim.has_returned).bind(claim.room).bind(self.keeps_key_order);
        let answer = database.fetch(query).await?.pop().ok_or_else(expelled)?;
        let (ids, lanes): (Vec<i64>, Vec<i16>) = (column(&answer, 0)?, column(&answer, 1)?);
        let key_hashes: Vec<Option<i32>> = column(&answer, 2)?;
        Ok(ids
            .into_iter()
            .zip(lanes)
            .zip(key_hashes)
            .map(|((id, lane), key_hash)| Row { id, lane, key_hash })
            .collect())
    }

    /// Reads the rows' messages, in their order. One may have been deleted by whoever held it before.
    async fn read(&self, database: &Database, rows: Vec<Row>) -> Result<Vec<(Row, Delivery)>> {
        const READ: &str = concat!("SELECT ", delivery_columns!(), " FROM {schema}._read($1, $2, $3)");
        let (lanes, ids) = lanes_and_ids(&rows);
        let found = database.fetch(database.schema.query(READ).bind(self.group).bind(lanes).bind(ids)).await?;
        let mut by_id = found.iter().map(|row| Ok((column(row, 0)?, row))).collect::<Result<HashMap<i64, _>>>()?;
        let in_order = rows.into_iter().filter_map(|row| Some((row, by_id.remove(&row.id)?)));
        in_order.map(|(row, found)| Ok((row, format::delivery(found)?))).collect()
    }

    async fn keep_deleting(&self, database: &Database) -> Result<Infallible> {
        loop {
            self.should_delete.notified().await;
            let (lanes, ids) = lanes_and_ids(self.ledger.lock().acknowledged());
            if ids.is_empty() {
                continue;
            }
            let (count, query) = (ids.len(), database.schema.query("SELECT {schema}._delete($1, $2, $3)"));
            database.fetch(query.bind(self.group).bind(lanes).bind(ids)).await?;
            self.ledger.lock().note_deleted(count);
            self.has_deleted.notify_one();
            if self.keeps_key_order {
                // Others may be waiting for these keys.
                self.should_claim.notify_one();
            }
        }
    }
}
