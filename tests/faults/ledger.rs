//! What became of each message.

use std::ops::Range;

use multibinder::Message;

use crate::jobs::{is_poison, job, number_of};

/// How a job ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum End {
    Output,
    DeadLetter,
}

impl End {
    fn due(number: usize) -> Self {
        if is_poison(number) { End::DeadLetter } else { End::Output }
    }
}

/// Counts the messages that reached one end.
#[derive(Debug)]
pub(crate) struct Ledger {
    end: End,
    copies: Vec<usize>,
    /// Damaged, never sent, or due at the other end.
    pub(crate) strays: Vec<Message>,
}

impl Ledger {
    pub(crate) fn new(end: End, messages: usize) -> Self {
        Self { end, copies: vec![0; messages], strays: Vec::new() }
    }

    pub(crate) fn record(&mut self, message: Message) {
        let number = number_of(&message).filter(|number| End::due(*number) == self.end);
        match number.and_then(|number| self.copies.get_mut(number)) {
            Some(copies) => *copies += 1,
            None => self.strays.push(message),
        }
    }

    pub(crate) fn awaits(&self, number: usize) -> bool {
        End::due(number) == self.end && self.copies[number] == 0
    }

    pub(crate) fn missing(&self, numbers: Range<usize>) -> Vec<usize> {
        numbers.filter(|number| self.awaits(*number)).collect()
    }

    pub(crate) fn distinct(&self) -> usize {
        self.copies.iter().filter(|copies| **copies > 0).count()
    }

    pub(crate) fn duplicates(&self) -> usize {
        self.copies.iter().sum::<usize>() - self.distinct()
    }
}

pub(crate) fn notices_what_goes_wrong() {
    let mut outputs = Ledger::new(End::Output, 40);
    (0..40).filter(|number| *number != 5).chain([9, 9]).for_each(|number| outputs.record(job(number)));
    assert_eq!(outputs.missing(0..40), [5]);
    assert_eq!((outputs.distinct(), outputs.duplicates()), (38, 2));
    assert_eq!(outputs.strays.len(), 1, "37 is poison, and has no output");

    outputs.record(job(5).with_key("another"));
    outputs.record(job(40));
    assert_eq!((outputs.missing(0..40), outputs.strays.len()), (vec![5], 3));
    assert_eq!(Ledger::new(End::DeadLetter, 40).missing(0..40), [37]);
}
