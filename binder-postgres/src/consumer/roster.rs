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
    pid: i32,
    latest: Instant,
    /// How many in a row have been on time.
    streak: u32,
}

impl Roster {
    pub(crate) fn new(lease: Duration, pid: i32, abandoned: Abandoned) -> Self {
        Self {
            lease,
            members: Mutex::default(),
            renewals: Mutex::new(Renewals { pid, latest: Instant::now(), streak: 0 }),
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

    pub(super) fn pid(&self) -> i32 {
        self.renewals.lock().pid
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

    /// Takes in a renewal's result. Members that it did not find have lost their leases.
    pub(crate) fn note_renewal(&self, pid: i32, asked: &[i64], renewed: &[i64]) {
        {
            let mut renewals = self.renewals.lock();
            let is_on_time = renewals.latest.elapsed() < 2 * RENEWAL_INTERVAL;
            let streak = if is_on_time { renewals.streak.saturating_add(1) } else { 0 };
            *renewals = Renewals { pid, latest: Instant::now(), streak };
        }
        let renewed: HashSet<_> = renewed.iter().collect();
        for id in asked.iter().filter(|id| !renewed.contains(id)) {
            self.members.lock().get(id).inspect(|member| member.fail(expelled()));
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
