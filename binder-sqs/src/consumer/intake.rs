//! When a consumer polls, and for how much. It does no I/O.
//!
//! A poll costs the same whatever it brings, so the aim is full ones, with no worker left idle for their sake.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::{BATCH, Backoff, LONGEST_POLL};

/// The most polls at once, while there is a backlog.
const MAX_POLLS: usize = 4;
const SHORTEST_POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Intake {
    pub(super) window: usize,
    /// Received, and not yet settled.
    pub(super) unsettled: usize,
    /// What the polls under way may bring.
    requested: usize,
    polls: usize,
    /// Whether the latest poll says that another would bring a full batch too.
    has_backlog: bool,
    /// When the latest messages came, and the message group of the last.
    latest: Option<(Instant, Option<String>)>,
    /// Since when it could have asked for less than a batch.
    has_room_since: Option<Instant>,
    backoff: Backoff,
    paused_until: Option<Instant>,
}

/// What the consumer's other messages are doing.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) now: Instant,
    pub(super) linger: Duration,
    /// Settlements that SQS does not have yet.
    pub(super) settling: usize,
    /// Whether SQS holds some key back until one of these is deleted.
    pub(super) blocks_a_key: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Poll {
        most: usize,
        wait: Duration,
    },
    /// Until something changes, or this time.
    Wait(Option<Instant>),
}

impl Intake {
    pub(super) fn next(&mut self, Conditions { now, linger, settling, blocks_a_key }: Conditions) -> Step {
        let room = self.window.saturating_sub(self.unsettled + self.requested);
        let may_poll = self.polls == 0 || (self.has_backlog && self.polls < MAX_POLLS && room >= BATCH);
        // Deletions that lag would otherwise pile up, and each is a duplicate if the process dies.
        if room == 0 || !may_poll || settling > self.window.max(2 * BATCH) {
            self.has_room_since = None;
            return Step::Wait(None);
        }
        let blocked_since = self.latest.as_ref().map(|(time, _)| *time).filter(|_| blocks_a_key);
        let for_a_batch = (room < BATCH.min(self.window)).then(|| *self.has_room_since.get_or_insert(now) + linger);
        let for_the_key = blocked_since.filter(|_| !self.has_backlog).map(|since| since + 2 * linger);
        if let Some(time) =
            [for_a_batch, for_the_key, self.paused_until].into_iter().flatten().max().filter(|it| *it > now)
        {
            return Step::Wait(Some(time));
        }
        let most = room.min(BATCH);
        (self.requested, self.polls, self.has_room_since) = (self.requested + most, self.polls + 1, None);
        // AWS does not say that freeing a key wakes a poll that began before, and on some emulators it does not.
        let wait = blocked_since.map_or(LONGEST_POLL, |since| (2 * (now - since)).clamp(SHORTEST_POLL, LONGEST_POLL));
        Step::Poll { most, wait }
    }

    /// A poll for `most` has brought messages of these groups.
    pub(super) fn answered(&mut self, now: Instant, most: usize, groups: &[Option<&str>]) {
        (self.requested, self.polls) = (self.requested - most, self.polls - 1);
        (self.backoff, self.paused_until) = Default::default();
        self.unsettled += groups.len();
        let previous = self.latest.as_ref().and_then(|(_, group)| group.as_deref());
        let is_one_key = previous.is_some() && groups.iter().all(|group| *group == previous);
        self.has_backlog = groups.len() == most && !is_one_key;
        if let Some(last) = groups.last() {
            self.latest = Some((now, last.map(str::to_owned)));
        }
    }

    pub(super) fn failed(&mut self, now: Instant, most: usize) {
        (self.requested, self.polls, self.has_backlog) = (self.requested - most, self.polls - 1, false);
        self.paused_until = Some(now + self.backoff.next_pause());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINGER: Duration = Duration::from_millis(25);
    const FULL: Step = Step::Poll { most: BATCH, wait: LONGEST_POLL };

    fn at(now: Instant) -> Conditions {
        Conditions { now, linger: LINGER, settling: 0, blocks_a_key: false }
    }

    #[test]
    fn only_a_backlog_gets_several_polls_and_never_past_the_window() {
        let (mut intake, now) = (Intake { window: 35, ..Intake::default() }, Instant::now());
        assert_eq!([(); 2].map(|()| intake.next(at(now))), [FULL, Step::Wait(None)]);
        intake.answered(now, BATCH, &[None; BATCH]);
        assert_eq!([(); 3].map(|()| intake.next(at(now))), [FULL, FULL, Step::Wait(None)]);
    }

    #[test]
    fn it_waits_a_moment_for_room_for_a_whole_batch() {
        let (mut intake, now) = (Intake { window: 12, unsettled: 9, ..Intake::default() }, Instant::now());
        assert_eq!(intake.next(at(now)), Step::Wait(Some(now + LINGER)));
        assert_eq!(intake.next(at(now + LINGER)), Step::Poll { most: 3, wait: LONGEST_POLL });
    }
}
