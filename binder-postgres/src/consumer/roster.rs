//! The members that one process has attached.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use binder_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::leave;
use super::member::Member;
use crate::database::Database;
use crate::keeper::RENEWAL_INTERVAL;

/// The ids of members that were dropped without leaving, and that may still hold messages.
pub(crate) type Abandoned = Arc<Mutex<BTreeSet<i64>>>;

pub(crate) struct Roster {
    pub(crate) lease: Duration,
    /// The backend that renews the leases, unless it is known to be behind a pooler.
    pub(super) pid: Option<i32>,
    members: Mutex<HashMap<i64, Arc<Member>>>,
    renewals: Mutex<Renewals>,
    abandoned: Abandoned,
    has_schema: watch::Sender<bool>,
    /// There may be work that the next poll would be late for.
    pub(crate) look_now: Notify,
    pub(crate) turned_idle: Notify,
    pub(crate) was_abandoned: Notify,
}

struct Renewals {
    latest: Instant,
    /// How many in a row have been on time.
    streak: u32,
}

impl Roster {
    pub(crate) fn new(lease: Duration, pid: Option<i32>, abandoned: Abandoned) -> Self {
        Self {
            lease,
            pid,
            members: Mutex::default(),
            renewals: Mutex::new(Renewals { latest: Instant::now(), streak: 0 }),
            abandoned,
            has_schema: watch::Sender::new(false),
            look_now: Notify::new(),
            turned_idle: Notify::new(),
            was_abandoned: Notify::new(),
        }
    }

    pub(crate) fn note_schema(&self) {
        self.has_schema.send_replace(true);
    }

    pub(crate) async fn until_schema_exists(&self) {
        let _ = self.has_schema.subscribe().wait_for(|exists| *exists).await;
    }

    pub(super) fn add(&self, member: Arc<Member>) {
        self.members.lock().insert(member.id, member);
    }

    pub(super) fn remove(&self, id: i64, has_left: bool) {
        self.members.lock().remove(&id);
        if !has_left {
            self.abandoned.lock().insert(id);
            self.was_abandoned.notify_one();
        }
    }

    pub(crate) async fn end_abandoned(&self, database: &Database) -> Result<()> {
        let abandoned = self.abandoned.lock().clone();
        for id in abandoned {
            leave(database, id, true).await?;
            self.abandoned.lock().remove(&id);
        }
        Ok(())
    }

    pub(crate) fn ids(&self) -> Vec<i64> {
        self.members.lock().keys().copied().collect()
    }

    /// The members whose claims are overdue, as when the pool is exhausted.
    pub(crate) fn stalled(&self) -> Vec<i64> {
        self.members.lock().values().filter(|member| member.is_stalled()).map(|member| member.id).collect()
    }

    /// Has these members claim once more, since a renewal may have taken their room just after their claims ended.
    pub(crate) fn restore_room(&self, stalled: &[i64]) {
        let members = self.members.lock();
        stalled.iter().filter_map(|id| members.get(id)).for_each(|member| member.should_claim.notify_one());
    }

    pub(crate) fn groups(&self) -> Vec<i32> {
        self.groups_where(|_| true)
    }

    /// The groups in which a member waits for work.
    pub(crate) fn idle_groups(&self) -> Vec<i32> {
        self.groups_where(|member| member.idle_since().is_some())
    }

    fn groups_where(&self, test: impl Fn(&Member) -> bool) -> Vec<i32> {
        let groups: BTreeSet<_> = self.members.lock().values().filter(|it| test(it)).map(|it| it.group).collect();
        groups.into_iter().collect()
    }

    /// Has one idle member of a group claim: that of the highest priority, and of equals the one that has waited longest.
    pub(crate) fn wake(&self, group: i32) {
        let members = self.members.lock();
        let of_group = members.values().filter(|member| member.group == group);
        let idle = of_group.filter_map(|member| Some(((-member.priority, member.idle_since()?), member)));
        if let Some((_, member)) = idle.min_by_key(|(turn, _)| *turn) {
            member.wake();
        }
    }

    /// Takes in a renewal's result. Members that it did not find, or has skipped for too long, have lost their leases.
    pub(crate) fn note_renewal(&self, began: Instant, asked: &[i64], found: &[i64], renewed: &[i64]) {
        {
            let mut renewals = self.renewals.lock();
            let is_on_time = renewals.latest.elapsed() < 2 * RENEWAL_INTERVAL;
            let streak = if is_on_time { renewals.streak.saturating_add(1) } else { 0 };
            *renewals = Renewals { latest: Instant::now(), streak };
        }
        let (found, renewed): (HashSet<_>, HashSet<_>) = (found.iter().collect(), renewed.iter().collect());
        for member in asked.iter().filter_map(|id| self.members.lock().get(id).cloned()) {
            if renewed.contains(&member.id) {
                member.note_renewal(began);
            } else if !found.contains(&member.id) || member.renewed.lock().elapsed() >= self.lease {
                member.fail(expelled());
            }
        }
        // A claim also moves the group's cursor up, past what the last messages have left behind.
        self.idle_groups().into_iter().for_each(|group| self.wake(group));
    }

    pub(crate) fn renews_steadily(&self) -> bool {
        let renewals = self.renewals.lock();
        renewals.streak > 0 && renewals.latest.elapsed() < 2 * RENEWAL_INTERVAL
    }
}

pub(super) fn expelled() -> Error {
    Error::new(ErrorKind::Connection, "the consumer's lease ran out, or its group was deleted")
}
