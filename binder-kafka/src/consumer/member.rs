//! The thread that talks to the group: it takes partitions on and hands them over, commits, and leaves.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use binder_core::spi::{ConsumerSpec, Distribution, KeyOrder, Lease, Slot};
use binder_core::{Error, ErrorKind, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::Shared;
use super::blame::{Mark, Tenure};
use super::events::{Events, Rebalance, decline, is_cooperative, tolerate, unassign};
use super::intake::Ending;
use super::partition::{Partition, Source};
use super::settings::{self, FixedShare};
use crate::binder::Session;
use crate::errors::{self, REQUEST_TIMEOUT};
use crate::monitor::TopicWatch;
use crate::offsets::{self, Commits, Offsets, Topic};
use crate::{factory, groups, topics};

/// The longest that the thread sleeps, and the default pause between commits.
const ROUND: Duration = Duration::from_millis(100);
const DEFAULT_REVOKE_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(3);
/// A rebalance leaves a member without partitions for a moment. For this long, it is one too many.
const IDLE_TOO_LONG: Duration = Duration::from_secs(10);

pub(super) struct Member {
    consumer: Arc<BaseConsumer<Events>>,
    shared: Arc<Shared>,
    session: Arc<Session>,
    binding: String,
    topic: String,
    has_group: bool,
    fixed_share: Option<FixedShare>,
    /// Where to start on a partition that has no committed offset, if not at its beginning.
    start: Offsets,
    watch: TopicWatch,
    partition_count: NonZeroU32,
    revoke_timeout: Duration,
    commit_interval: Duration,
    last_commit: Instant,
    idle_since: Option<Instant>,
}

impl Member {
    /// Subscribes. It runs on the member's thread.
    pub(super) fn start(session: Arc<Session>, spec: &ConsumerSpec, slot: Slot, shared: Arc<Shared>) -> Result<Self> {
        let options = factory::consumer_options(spec)?;
        let (partition_count, watch) = session.watch(&spec.destination)?;
        let fixed_share = FixedShare::of(spec, &options, slot);
        let readable =
            fixed_share.map_or_else(|| offsets::all_partitions(partition_count), |it| it.of_instance(partition_count));
        let needs_a_partition_each = spec.distribution == Distribution::Spread || spec.key_order == KeyOrder::Partition;
        if readable.len() < if needs_a_partition_each { spec.max_concurrency } else { 1 } {
            session.warn_of_idle_workers(&spec.name, &spec.destination, partition_count);
        }

        let entry = session.groups.enter(&session.cluster, spec, &options, &readable)?;
        let rank = slot.rank.map_or(entry.rank, |rank| rank as usize);
        let settings = settings::client(&session, spec, &options, rank, partition_count);
        let millis = |name| settings.number(name).map(Duration::from_millis);
        let commit_interval = millis("auto.commit.interval.ms").unwrap_or(ROUND);
        // The group waits `max.poll.interval.ms` for a member to join again, and then goes on without it.
        let revoke_limit = millis("max.poll.interval.ms").unwrap_or(Duration::from_secs(300)) / 2;
        let revoke_timeout = options.revoke_timeout.map_or(DEFAULT_REVOKE_TIMEOUT, |timeout| timeout.0);
        if options.revoke_timeout.is_some() && revoke_timeout > revoke_limit && rank == 0 {
            tracing::warn!(binding = spec.name, "`kafka.revoke-timeout` is cut to half of `max.poll.interval.ms`");
        }
        let mut consumer: BaseConsumer<_> = settings.create(Events::new)?;
        let this_thread = thread::current();
        consumer.set_nonempty_callback(move || this_thread.unpark());

        let mut member = Self {
            consumer: Arc::new(consumer),
            shared,
            session,
            binding: spec.name.clone(),
            topic: spec.destination.clone(),
            has_group: spec.group.is_some(),
            fixed_share,
            start: entry.start,
            watch,
            partition_count,
            revoke_timeout: revoke_timeout.min(revoke_limit),
            commit_interval,
            last_commit: Instant::now(),
            idle_since: None,
        };
        if !member.has_group {
            member.start = groups::start_of(&member.topic(), spec.start_from, &readable)?;
        }
        match fixed_share {
            Some(share) => errors::patiently(|| member.take_on(&share.of_worker(partition_count)))?,
            None => {
                member.consumer.subscribe(&[&member.topic]).map_err(|error| member.failed("subscribe to", error))?
            }
        }
        Ok(member)
    }

    /// Serves the group until the binding ends or fails, and returns how the last commit went.
    pub(super) fn run(mut self) -> Result<()> {
        let ending = loop {
            if let Some(ending) = self.shared.intake.lock().ending {
                break ending;
            }
            match self.serve() {
                Ok(()) => thread::park_timeout(ROUND),
                Err(error) => {
                    self.shared.intake.lock().failure = Some(error);
                    self.shared.news.notify_one();
                    break Ending::Closed;
                }
            }
        };
        let mut intake = self.shared.intake.lock();
        intake.revoke(|_| true);
        // The topic may be another one by now, in which these offsets would pass unread messages.
        if self.watch.borrow().is_none() || intake.failure.as_ref().is_some_and(|it| it.kind() == ErrorKind::Topology) {
            return Ok(());
        }
        drop(intake);
        let committed = self.commit_last(|partition| match ending {
            Ending::Dropped if partition.tracker.is_first_out() => Some(Tenure::Abandoned),
            _ => Some(Tenure::Released),
        });
        committed.map_err(|error| self.failed("commit the group's offsets on", error))
    }

    fn serve(&mut self) -> Result<()> {
        // A poll with a timeout works through the client's log too, and returns early for anything else.
        while let Some(event) = self.consumer.poll(Duration::from_millis(1)) {
            match event {
                Err(error) => tolerate(&self.topic, error)?,
                Ok(_) => return Err(Error::new(ErrorKind::Connection, "a message missed its partition's queue")),
            }
        }
        self.follow_topic()?;
        self.answer_rebalance()?;
        self.rewind();

        let has_trials = self.shared.intake.lock().begin_trials();
        if has_trials || self.last_commit.elapsed() >= self.commit_interval {
            self.commit_progress()?;
        }
        if self.idle_since.take_if(|since| since.elapsed() > IDLE_TOO_LONG).is_some() {
            self.session.warn_of_idle_workers(&self.binding, &self.topic, self.partition_count);
        }
        Ok(())
    }

    fn follow_topic(&mut self) -> Result<()> {
        let count = self.watch.borrow().ok_or_else(|| topics::missing(&self.topic))?;
        if let Some(share) = self.fixed_share.filter(|_| count > self.partition_count) {
            let known = share.of_worker(self.partition_count).len();
            match self.take_on(&share.of_worker(count).split_off(known)) {
                Err(error) if error.is_retryable() => return Ok(()),
                outcome => outcome?,
            }
        }
        self.partition_count = count;
        Ok(())
    }

    fn answer_rebalance(&mut self) -> Result<()> {
        let Some(rebalance) = self.consumer.context().pending() else { return Ok(()) };
        let outcome = match &rebalance {
            Rebalance::Assign(partitions) => self.take_on(partitions),
            Rebalance::Revoke(partitions) => self.hand_over(partitions),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Connection => {
                tracing::debug!(binding = self.binding, %error, "a rebalance will be answered later");
                Ok(())
            }
            Err(error) => Err(error),
            Ok(()) => {
                self.consumer.context().answered();
                // More events may have queued up behind it.
                thread::current().unpark();
                Ok(())
            }
        }
    }

    /// Starts reading these partitions.
    fn take_on(&mut self, partitions: &[i32]) -> Result<()> {
        let topic = self.topic();
        let committed = if self.has_group { topic.committed(partitions)? } else { Commits::new() };
        let is_new = |id: &i32| !committed.contains_key(id) && !self.start.contains_key(id);
        let beginnings = topic.beginnings(&partitions.iter().copied().filter(is_new).collect::<Vec<_>>())?;
        let counts = self.shared.intake.lock().max_deliveries.is_some();
        let suspects = committed.iter().filter(|(_, commit)| counts && Mark::of(commit).is_suspicious());
        // A partition without a leader must not hold up the others, so its end may stay unknown.
        let ends = topic.ends(&suspects.map(|(&id, _)| id).collect::<Vec<_>>()).unwrap_or_default();

        // Split off before they are assigned, or their first messages would land in the main queue.
        let sources = partitions.iter().map(|&id| self.source(id)).collect::<Result<Vec<_>>>()?;
        let mut positions = Offsets::new();
        for &id in partitions {
            let start = self.start.get(&id).or(beginnings.get(&id)).copied().unwrap_or(0);
            let end = ends.get(&id).copied().unwrap_or(i64::MAX);
            positions.insert(id, self.shared.intake.lock().resume(id, committed.get(&id), start, end));
        }
        let assigned = topic.positions(&positions).and_then(|positions| {
            if self.fixed_share.is_some() || is_cooperative(&self.consumer) {
                self.consumer.incremental_assign(&positions)
            } else {
                self.consumer.assign(&positions)
            }
        });
        assigned.map_err(refused_assignment)?;

        let is_taken_on = |partition: &&mut Partition| partitions.contains(&partition.id);
        self.shared.intake.lock().partitions.iter_mut().filter(is_taken_on).for_each(|it| it.is_owned = true);
        // Before the first delivery, which may be the last thing that this process does.
        self.commit_progress()?;
        let mut intake = self.shared.intake.lock();
        for (id, source) in partitions.iter().zip(sources) {
            if let Some(partition) = intake.partitions.iter_mut().find(|partition| partition.id == *id) {
                partition.source = Some(source);
            }
        }
        intake.has_joined = true;
        let is_idle = self.fixed_share.is_none() && intake.partitions.iter().all(|partition| !partition.is_owned);
        self.idle_since = is_idle.then(Instant::now);
        self.shared.news.notify_one();
        tracing::info!(binding = self.binding, topic = self.topic, ?positions, "reading partitions");
        Ok(())
    }

    fn source(&self, id: i32) -> Result<Source> {
        let queue = self.consumer.split_partition_queue(&self.topic, id);
        let mut queue = queue.ok_or_else(|| topics::missing(&self.topic))?;
        let may_have_messages = Arc::new(AtomicBool::new(true));
        let (flag, news) = (Arc::clone(&may_have_messages), Arc::clone(&self.shared.news));
        queue.set_nonempty_callback(move || {
            flag.store(true, Ordering::Release);
            news.notify_one();
        });
        Ok(Source { queue, may_have_messages, lease: Lease::new() })
    }

    /// Stops reading these partitions, waits a while for their running handlers, and commits what is finished.
    fn hand_over(&mut self, partitions: &[i32]) -> Result<()> {
        let is_leaving = |partition: &Partition| partitions.contains(&partition.id);
        self.idle_since = None;
        self.shared.intake.lock().revoke(|id| partitions.contains(&id));
        self.shared.news.notify_one();
        tracing::info!(binding = self.binding, topic = self.topic, ?partitions, "handing over partitions");

        // Once they are lost, they are another member's already.
        if !self.consumer.assignment_lost() {
            let started = Instant::now();
            let is_busy = || {
                let intake = self.shared.intake.lock();
                intake.ending.is_none() && intake.partitions.iter().any(|it| is_leaving(it) && it.tracker.out() > 0)
            };
            while is_busy() && started.elapsed() < self.revoke_timeout {
                thread::park_timeout(ROUND);
            }
            if let Err(error) = self.commit_last(|partition| is_leaving(partition).then_some(Tenure::Released)) {
                tracing::debug!(binding = self.binding, %error, "the next owner may repeat some messages");
            }
        }
        self.shared.intake.lock().partitions.iter_mut().filter(|it| is_leaving(it)).for_each(|it| it.is_owned = false);
        let unassigned = unassign(&self.consumer, &self.list(partitions));
        unassigned.map_err(refused_assignment)
    }

    /// Goes back for messages that were returned after their partition had come back. A failure is tried again.
    fn rewind(&self) {
        let behind: Vec<_> = {
            let intake = self.shared.intake.lock();
            let open = intake.partitions.iter().enumerate().filter(|(_, it)| it.source.is_some() && !intake.is_stopped);
            open.filter(|(_, it)| it.tracker.must_rewind()).map(|(at, it)| (at, it.id, it.tracker.wanted())).collect()
        };
        for (index, id, offset) in behind {
            if self.consumer.seek(&self.topic, id, Offset::Offset(offset), REQUEST_TIMEOUT).is_ok() {
                self.shared.intake.lock().partitions[index].tracker.fetching_from(offset);
                self.shared.news.notify_one();
            }
        }
    }

    /// Commits what has changed. A failure that may pass is made up for by the next commit.
    fn commit_progress(&mut self) -> Result<()> {
        self.last_commit = Instant::now();
        match self.commit(|partition| Some(partition.tenure())) {
            Ok(()) => {
                if self.shared.intake.lock().clear_trials() {
                    self.shared.news.notify_one();
                }
                Ok(())
            }
            Err(error) if self.fixed_share.is_some() && error.rdkafka_error_code() == Some(Code::UnknownMemberId) => {
                let problem = "the group has members that it deals partitions to, so it refuses the offsets of \
                               `assignment: static`: give all its members the same `assignment`";
                Err(Error::new(ErrorKind::Topology, problem).with_retryable(true))
            }
            Err(error) => match self.failed("commit the group's offsets on", error) {
                error if error.kind() == ErrorKind::Connection => {
                    tracing::debug!(binding = self.binding, %error, "the commit will be repeated");
                    Ok(())
                }
                error => Err(error),
            },
        }
    }

    /// Makes a commit that no later one makes up for. The broker refuses all for a moment at the end of a rebalance.
    fn commit_last(&self, tenure: impl Fn(&Partition) -> Option<Tenure>) -> KafkaResult<()> {
        let started = Instant::now();
        loop {
            match self.commit(&tenure) {
                Err(KafkaError::ConsumerCommit(Code::RebalanceInProgress | Code::IllegalGeneration))
                    if started.elapsed() < LAST_COMMIT_PATIENCE && !self.consumer.assignment_lost() =>
                {
                    thread::sleep(ROUND);
                }
                outcome => return outcome,
            }
        }
    }

    fn commit(&self, tenure: impl Fn(&Partition) -> Option<Tenure>) -> KafkaResult<()> {
        if self.has_group {
            let due = self.shared.intake.lock().due_commits(tenure);
            self.topic().commit(&due)?;
            self.shared.intake.lock().confirm(due);
        }
        Ok(())
    }

    fn topic(&self) -> Topic<'_, Events> {
        Topic { consumer: &self.consumer, name: &self.topic }
    }

    fn list(&self, partitions: &[i32]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for &id in partitions {
            list.add_partition(&self.topic, id);
        }
        list
    }

    fn failed(&self, action: &str, error: KafkaError) -> Error {
        errors::from_client(format!("cannot {action} topic `{}`", self.topic), error)
    }
}

/// Asking again would not help, but a new client will.
fn refused_assignment(error: KafkaError) -> Error {
    Error::new(ErrorKind::Other, "the client refused a change of partitions").with_source(error).with_retryable(true)
}

/// The client leaves the group as it is dropped, which it can do only if no rebalance is left unanswered.
impl Drop for Member {
    fn drop(&mut self) {
        let mut intake = self.shared.intake.lock();
        // The partitions' queues keep the client alive, and it must end on this thread.
        intake.revoke(|_| true);
        intake.failure.get_or_insert_with(crate::threads::vanished);
        drop(intake);
        self.shared.news.notify_one();
        let unanswered = self.consumer.context().leave();
        for rebalance in unanswered {
            let (Rebalance::Assign(partitions) | Rebalance::Revoke(partitions)) = &rebalance;
            decline(&self.consumer, &rebalance, &self.list(partitions));
        }
    }
}
