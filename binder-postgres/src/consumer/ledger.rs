//! What a member holds. It does no I/O.

use std::collections::HashMap;

use binder_core::spi::{Delivery, Settlement};

/// A leased row.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) id: i64,
    pub(super) lane: i16,
    /// Under `key-order: group`, if it has a key.
    pub(super) key_hash: Option<i32>,
}

/// What a member tells the database when it claims.
pub(super) struct Claim {
    pub(super) holding: Vec<i64>,
    pub(super) key_hashes: Vec<i32>,
    pub(super) has_returned: bool,
    /// `None` once intake has stopped.
    pub(super) room: Option<i32>,
    pub(super) epoch: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// `None` once intake has stopped.
    window: Option<usize>,
    unsettled: HashMap<u64, Row>,
    /// Those of the unsettled that the runtime has yet to take.
    arrived: Vec<Delivery>,
    /// They stay leased until they are deleted.
    acknowledged: Vec<Row>,
    has_returned: bool,
    /// Counts the times that everything unstarted went back.
    epoch: u64,
}

impl Ledger {
    pub(super) fn new(window: usize) -> Self {
        Self { window: Some(window), ..Self::default() }
    }

    pub(super) fn room(&self) -> usize {
        self.window.map_or(0, |window| window.saturating_sub(self.unsettled.len()))
    }

    pub(super) fn set_window(&mut self, window: usize) {
        self.window = self.window.map(|_| window);
    }

    pub(super) fn stop_intake(&mut self) {
        self.window = None;
        self.return_later_ones();
    }

    /// Gives these back, and takes no more until the window is set.
    pub(super) fn give_back(&mut self, tags: impl Iterator<Item = u64>) {
        tags.for_each(|tag| self.settle(tag, Settlement::Return));
        self.set_window(0);
        self.return_later_ones();
    }

    /// Gives back what the runtime has not seen, and what is on its way, lest it overtake what the runtime returns.
    fn return_later_ones(&mut self) {
        self.epoch += 1;
        for delivery in std::mem::take(&mut self.arrived) {
            self.settle(delivery.tag, Settlement::Return);
        }
    }

    pub(super) fn settle(&mut self, tag: u64, how: Settlement) {
        match (self.unsettled.remove(&tag), how) {
            (Some(row), Settlement::Ack) => self.acknowledged.push(row),
            (Some(_), _) => self.has_returned = true,
            (None, _) => {}
        }
    }

    pub(super) fn begin_claim(&mut self) -> Claim {
        let rows = || self.unsettled.values().chain(&self.acknowledged);
        let mut key_hashes: Vec<_> = rows().filter_map(|row| row.key_hash).collect();
        key_hashes.sort_unstable();
        key_hashes.dedup();
        // Sorted, so that the database can tell when nothing has changed.
        let mut holding: Vec<_> = rows().map(|row| row.id).collect();
        holding.sort_unstable();
        Claim {
            holding,
            key_hashes,
            has_returned: std::mem::take(&mut self.has_returned),
            room: self.window.map(|_| i32::try_from(self.room()).unwrap_or(i32::MAX)),
            epoch: self.epoch,
        }
    }

    /// Takes in what a claim brought, unless that must go back. Says whether it did.
    pub(super) fn end_claim(&mut self, epoch: u64, claimed: Vec<(Row, Delivery)>) -> bool {
        if epoch != self.epoch {
            self.has_returned = true;
            return false;
        }
        for (row, delivery) in claimed {
            self.unsettled.insert(delivery.tag, row);
            self.arrived.push(delivery);
        }
        true
    }

    /// Says whether there were any.
    pub(super) fn take_arrived(&mut self, into: &mut Vec<Delivery>) -> bool {
        let any = !self.arrived.is_empty();
        into.append(&mut self.arrived);
        any
    }

    pub(super) fn acknowledged(&self) -> &[Row] {
        &self.acknowledged
    }

    /// Forgets the first of the acknowledged.
    pub(super) fn note_deleted(&mut self, count: usize) {
        self.acknowledged.drain(..count);
    }
}

/// The arguments that find these rows: their distinct lanes, and their ids.
pub(super) fn lanes_and_ids(rows: &[Row]) -> (Vec<i16>, Vec<i64>) {
    let mut lanes: Vec<_> = rows.iter().map(|row| row.lane).collect();
    lanes.sort_unstable();
    lanes.dedup();
    (lanes, rows.iter().map(|row| row.id).collect())
}
