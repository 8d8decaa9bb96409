//! Turns settlements into as few acknowledgements as possible.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::from_fn;

use binder_core::spi::Settlement;

/// The AMQP deliveries that were handed to the runtime and that the broker still waits for.
#[derive(Debug, Default)]
pub(super) struct AckTracker {
    open: BTreeMap<u64, Entry>,
    unsettled: usize,
    /// For each consumer whose replies must wait, its deliveries that are settled.
    withheld: BTreeMap<u64, Withheld>,
}

#[derive(Debug, Default)]
struct Withheld {
    acks: BTreeSet<u64>,
    returns: BTreeSet<u64>,
}

#[derive(Debug)]
struct Entry {
    consumer: u64,
    /// More than one in a batch from Spring, which is acknowledged only as a whole.
    messages: usize,
    unsettled: usize,
    returned: bool,
}

/// What to tell the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    Ack(u64),
    AckUpTo(u64),
    Requeue(u64),
}

impl AckTracker {
    /// Tags must be entered in order and without gaps, since acknowledging up to one covers every one before it.
    pub(super) fn enter(&mut self, tag: u64, consumer: u64, messages: usize) {
        self.open.insert(tag, Entry { consumer, messages, unsettled: messages, returned: false });
        self.unsettled += messages;
    }

    /// How many messages the runtime holds.
    pub(super) fn unsettled(&self) -> usize {
        self.unsettled
    }

    /// How many messages an open delivery had.
    pub(super) fn size_of(&self, tag: u64) -> Option<usize> {
        self.open.get(&tag).map(|entry| entry.messages)
    }

    /// How many of the open deliveries came through this consumer.
    pub(super) fn load_of(&self, consumer: u64) -> usize {
        self.open.values().filter(|entry| entry.consumer == consumer).count()
    }

    pub(super) fn has_open(&self, consumer: u64) -> bool {
        self.open.values().any(|entry| entry.consumer == consumer)
    }

    /// Keeps back the replies to this consumer's deliveries, until they are [released](Self::release).
    pub(super) fn withhold(&mut self, consumer: u64) {
        self.withheld.entry(consumer).or_default();
    }

    pub(super) fn withholds_acks(&self, consumer: u64) -> bool {
        self.withheld.get(&consumer).is_some_and(|withheld| !withheld.acks.is_empty())
    }

    pub(super) fn withholds_returns(&self, consumer: u64) -> bool {
        self.withheld.get(&consumer).is_some_and(|withheld| !withheld.returns.is_empty())
    }

    /// Gives at `most` so many replies, which must be sent in order, and goes on withholding the rest.
    pub(super) fn release_some(&mut self, consumer: u64, most: usize) -> Vec<Reply> {
        let mut withheld = self.withheld.remove(&consumer).unwrap_or_default();
        let mut replies: Vec<_> = from_fn(|| withheld.returns.pop_first()).take(most).map(Reply::Requeue).collect();
        if replies.len() < most {
            self.acknowledge(&Vec::from_iter(withheld.acks.iter().copied()), &mut replies);
            replies.truncate(most);
            if let Some(Reply::Ack(last) | Reply::AckUpTo(last)) = replies.last() {
                withheld.acks.retain(|tag| tag > last);
            }
        }
        self.withheld.insert(consumer, withheld);
        replies
    }

    /// Gives all the replies, and ends the withholding.
    pub(super) fn release(&mut self, consumer: u64) -> Vec<Reply> {
        let replies = self.release_some(consumer, usize::MAX);
        self.withheld.remove(&consumer);
        replies
    }

    /// The replies must be sent in order. Without `requeue`, what is returned stays open until the channel closes.
    pub(super) fn settle(
        &mut self,
        settlements: impl IntoIterator<Item = (u64, Settlement)>,
        requeue: bool,
    ) -> Vec<Reply> {
        let (mut replies, mut done) = (Vec::new(), Vec::new());
        for (tag, settlement) in settlements {
            let Some(entry) = self.open.get_mut(&tag).filter(|entry| entry.unsettled > 0) else { continue };
            entry.unsettled -= 1;
            entry.returned |= settlement != Settlement::Ack;
            self.unsettled -= 1;
            match (entry.unsettled, entry.returned, self.withheld.get_mut(&entry.consumer)) {
                (0, false, None) => done.push(tag),
                (0, true, None) if requeue => replies.push(Reply::Requeue(tag)),
                (0, false, Some(withheld)) => withheld.acks.extend([tag]),
                (0, true, Some(withheld)) => withheld.returns.extend([tag]),
                _ => continue,
            }
            self.open.remove(&tag);
        }
        done.sort_unstable();
        self.acknowledge(&done, &mut replies);
        replies
    }

    /// One frame covers those of the sorted `tags` that come before all else that the broker waits for.
    fn acknowledge(&self, tags: &[u64], replies: &mut Vec<Reply>) {
        let withheld = self.withheld.values().flat_map(|withheld| [withheld.acks.first(), withheld.returns.first()]);
        let oldest_awaited = withheld.flatten().chain(self.open.keys().next()).min().unwrap_or(&u64::MAX);
        let (prefix, rest) = tags.split_at(tags.partition_point(|tag| tag < oldest_awaited));
        replies
            .extend(prefix.last().map(|last| if prefix.len() > 1 { Reply::AckUpTo(*last) } else { Reply::Ack(*last) }));
        replies.extend(rest.iter().copied().map(Reply::Ack));
    }
}

#[cfg(test)]
mod tests {
    use binder_core::spi::Settlement::{Ack, Return};

    use super::*;

    fn tracker_of(sizes: &[usize]) -> AckTracker {
        let mut tracker = AckTracker::default();
        sizes.iter().zip(1..).for_each(|(size, tag)| tracker.enter(tag, 0, *size));
        tracker
    }

    #[test]
    fn a_settled_prefix_takes_one_frame_and_a_slow_job_delays_nothing() {
        let mut tracker = tracker_of(&[1; 6]);
        let replies = tracker.settle([(3, Ack), (1, Ack), (6, Ack), (2, Ack)], true);
        assert_eq!(replies, [Reply::AckUpTo(3), Reply::Ack(6)]);
        assert_eq!(tracker.settle([(5, Ack)], true), [Reply::Ack(5)]);
        assert_eq!(tracker.settle([(4, Ack)], true), [Reply::Ack(4)]);
    }

    #[test]
    fn no_acknowledgement_covers_a_reply_that_is_withheld() {
        let mut tracker = tracker_of(&[1; 4]);
        (5..=8).for_each(|tag| tracker.enter(tag, 1, 1));
        tracker.withhold(0);
        let replies = tracker.settle([(1, Ack), (2, Return), (3, Ack), (4, Ack), (5, Ack), (6, Ack)], true);
        assert_eq!(replies, [Reply::Ack(5), Reply::Ack(6)]);
        assert_eq!((tracker.unsettled(), tracker.has_open(0)), (2, false));
        assert_eq!(tracker.release(0), [Reply::Requeue(2), Reply::AckUpTo(4)]);
        assert_eq!(tracker.settle([(7, Ack), (8, Ack)], true), [Reply::AckUpTo(8)]);
    }

    #[test]
    fn withheld_replies_can_go_a_few_at_a_time() {
        let mut tracker = tracker_of(&[1; 9]);
        tracker.withhold(0);
        let returns = [7, 8, 9].map(|tag| (tag, Return));
        assert_eq!(tracker.settle([1, 2, 4, 5, 6].map(|tag| (tag, Ack)).into_iter().chain(returns), true), []);
        assert_eq!(tracker.release_some(0, 2), [Reply::Requeue(7), Reply::Requeue(8)]);
        assert_eq!(tracker.release_some(0, 2), [Reply::Requeue(9), Reply::AckUpTo(2)]);
        assert_eq!(tracker.release_some(0, 2), [Reply::Ack(4), Reply::Ack(5)]);
        assert_eq!(tracker.settle([(3, Ack)], true), []);
        assert_eq!(tracker.release(0), [Reply::AckUpTo(6)]);
    }

    /// Plays the broker, which closes the channel over a tag that it does not wait for.
    #[test]
    fn the_broker_learns_exactly_what_was_settled_and_at_once() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes: Vec<_> = (0..random.usize(1..30)).map(|_| random.usize(1..4)).collect();
            let (mut tracker, requeue) = (tracker_of(&sizes), random.bool());
            let members = sizes.iter().zip(1..).flat_map(|(size, tag)| std::iter::repeat_n(tag, *size));
            let mut left: Vec<_> = members.map(|tag| (tag, if random.u8(..8) == 0 { Return } else { Ack })).collect();
            let returned: BTreeSet<u64> = left.iter().filter(|(_, how)| *how == Return).map(|(tag, _)| *tag).collect();
            let mut awaited: BTreeSet<u64> = (1..=sizes.len() as u64).collect();
            random.shuffle(&mut left);
            while !left.is_empty() {
                for reply in tracker.settle(left.split_off(random.usize(..left.len())), requeue) {
                    let (Reply::Ack(tag) | Reply::AckUpTo(tag) | Reply::Requeue(tag)) = reply;
                    assert!(awaited.contains(&tag), "seed {seed}: {reply:?}");
                    let first = if reply == Reply::AckUpTo(tag) { 0 } else { tag };
                    for tag in awaited.extract_if(first..=tag, |_| true) {
                        assert_eq!(returned.contains(&tag), reply == Reply::Requeue(tag), "seed {seed}: {reply:?}");
                    }
                }
                let kept = returned.iter().copied().filter(|_| !requeue);
                assert_eq!(awaited, left.iter().map(|(tag, _)| *tag).chain(kept).collect(), "seed {seed}");
                assert_eq!(tracker.unsettled(), left.len());
            }
        }
    }
}
