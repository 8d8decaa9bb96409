//! Consuming: a binding is a member of its group, and leases that group's rows.

mod ledger;
mod member;
mod roster;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use binder_core::Result;
use binder_core::spi::{Binding, ConsumerSpec, Delivery, Effect, KeyOrder, Settlement, Slot, async_trait};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::member::Member;
pub(crate) use self::roster::{Abandoned, Roster};
use crate::database::Database;
use crate::{groups, janitor, plan};

/// How often a newcomer asks whether a member that seems dead has lapsed, and how often at most.
const DOUBT_PAUSE: Duration = Duration::from_millis(100);
const DOUBT_CHECKS: usize = 30;

pub(crate) struct PostgresBinding {
    member: Arc<Member>,
    membership: Membership,
    database: Database,
    task: JoinHandle<()>,
    consumer_priority: Effect,
    queue_max_priority: Effect,
}

/// Sees to it that a member is ended, even one whose joining was given up halfway.
struct Membership {
    id: i64,
    roster: Arc<Roster>,
    has_left: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.roster.remove(self.id, self.has_left);
    }
}

impl PostgresBinding {
    pub(crate) async fn join(
        database: &Database,
        roster: &Arc<Roster>,
        spec: &ConsumerSpec,
        slot: Slot,
    ) -> Result<Self> {
        outwait_predecessors(database, roster, spec).await?;
        let membership = Membership { id: random_id(), roster: Arc::clone(roster), has_left: false };
        let rank = i32::try_from(slot.rank.unwrap_or(0)).unwrap_or(i32::MAX);
        let priority = i32::from(spec.consumer_priority.unwrap_or(0)) - rank;

        let query = "SELECT {schema}._join($1, $2, $3, $4, $5, $6, $7 * interval '1 second', $8)";
        let query = database.schema.query(query).bind(membership.id).bind(&spec.destination).bind(&spec.group);
        let query = query.bind(groups::max_priority(spec)).bind(priority);
        let query = query.bind(i32::try_from(slot.window).unwrap_or(i32::MAX));
        let group = database.value(query.bind(roster.lease.as_secs_f64()).bind(roster.pid)).await?;

        let keeps_key_order = spec.key_order == KeyOrder::Group;
        let member = Arc::new(Member::new(membership.id, group, priority, keeps_key_order, slot.window));
        roster.add(Arc::clone(&member));
        Ok(Self {
            task: database.runtime.spawn(Arc::clone(&member).run(database.clone(), Arc::clone(roster))),
            member,
            membership,
            database: database.clone(),
            consumer_priority: plan::consumer_priority(spec),
            queue_max_priority: plan::queue_max_priority(spec),
        })
    }
}

#[async_trait]
impl Binding for PostgresBinding {
    async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                cause = self.member.state.lost() => return Err(cause),
                () = self.member.has_arrivals.notified() => {}
            }
            if self.member.ledger.lock().take_arrived(into) {
                return Ok(());
            }
        }
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        let mut ledger = self.member.ledger.lock();
        settlements.iter().for_each(|&(tag, how)| ledger.settle(tag, how));
        self.member.should_delete.notify_one();
        self.member.should_claim.notify_one();
        Ok(())
    }

    async fn set_window(&mut self, window: usize) -> Result<()> {
        self.member.ledger.lock().set_window(window);
        self.member.should_claim.notify_one();
        Ok(())
    }

    fn round_trip(&self) -> Option<Duration> {
        Some(*self.member.round_trip.lock())
    }

    async fn give_back(&mut self, unstarted: &mut Vec<Delivery>) -> Result<()> {
        self.member.ledger.lock().give_back(unstarted.drain(..).map(|delivery| delivery.tag));
        Ok(())
    }

    async fn stop_intake(&mut self) -> Result<()> {
        self.member.ledger.lock().stop_intake();
        self.member.should_claim.notify_one();
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.member.ledger.lock().stop_intake();
        while !self.member.ledger.lock().acknowledged().is_empty() {
            tokio::select! {
                cause = self.member.state.lost() => return Err(cause),
                () = self.member.has_deleted.notified() => {}
            }
        }
        self.task.abort();
        leave(&self.database, self.member.id, false).await?;
        self.membership.has_left = true;
        Ok(())
    }

    fn consumer_priority(&self) -> Effect {
        self.consumer_priority.clone()
    }

    fn queue_max_priority(&self) -> Effect {
        self.queue_max_priority.clone()
    }
}

impl Drop for PostgresBinding {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Frees what this process held before it reconnected or restarted, lest a key's later messages come first.
async fn outwait_predecessors(database: &Database, roster: &Roster, spec: &ConsumerSpec) -> Result<()> {
    roster.end_abandoned(database).await?;
    let Some(group) = spec.group.as_deref().filter(|_| spec.key_order != KeyOrder::None) else { return Ok(()) };
    for _ in 0..DOUBT_CHECKS {
        if !janitor::end_lapsed(database, Some((&spec.destination, group))).await? {
            break;
        }
        sleep(DOUBT_PAUSE).await;
    }
    Ok(())
}

/// Ends a member. If it died, that counts as a delivery of each message that it held.
async fn leave(database: &Database, member: i64, has_died: bool) -> Result<()> {
    database.fetch(database.schema.query("SELECT {schema}._leave($1, $2)").bind(member).bind(has_died)).await.map(drop)
}

pub(crate) fn random_id() -> i64 {
    RandomState::new().hash_one(SystemTime::now()).cast_signed()
}
