//! Which dead letters are meant.

use std::collections::{BTreeSet, HashSet};

use super::id::{Digest, Ids};
use crate::spi::wire;
use crate::{Error, ErrorKind, Message, Result};

/// The default is all of them.
#[derive(Clone, Default)]
pub(super) struct Selection {
    pub(super) ids: Option<BTreeSet<String>>,
    pub(super) text: Option<String>,
}

impl Selection {
    pub(super) fn is_all(&self) -> bool {
        self.ids.is_none() && self.text.is_none()
    }
}

/// One pass of a selection over the letters.
pub(super) struct Search {
    /// Its ids are those still to be found.
    left: Selection,
    /// Those of the ids, so that no other letter need be remembered.
    digests: HashSet<Digest>,
    ids: Ids,
    /// The messages' own ids that have been found. Each may come again, on a repeat of its message.
    found: BTreeSet<String>,
}

impl Search {
    pub(super) fn new(selection: &Selection) -> Self {
        let digests = selection.ids.iter().flatten().filter_map(|id| Digest::in_id(id)).collect();
        Self { left: selection.clone(), digests, ids: Ids::default(), found: BTreeSet::new() }
    }

    /// The next letter's id, if it is chosen.
    pub(super) fn identify(&mut self, message: &Message, digest: Digest) -> Option<String> {
        let id = match (&mut self.left.ids, message.valid_id()) {
            (Some(wanted), Some(own)) => {
                self.found.extend(wanted.take(own));
                self.found.get(own)?.clone()
            }
            (None, Some(own)) => own.to_owned(),
            (Some(_), None) if !self.digests.contains(&digest) => return None,
            (Some(wanted), None) => wanted.take(&self.ids.next(digest))?,
            (None, None) => self.ids.next(digest),
        };
        self.has_text(message).then_some(id)
    }

    /// Whether the next letter is chosen, for a pass that shows no ids.
    pub(super) fn chooses(&mut self, message: &Message, digest: impl FnOnce() -> Digest) -> bool {
        match self.left.ids {
            Some(_) => self.identify(message, digest()).is_some(),
            None => self.has_text(message),
        }
    }

    fn has_text(&self, message: &Message) -> bool {
        let error = || message.headers().get(wire::ERROR).map(ToString::to_string);
        self.left.text.as_ref().is_none_or(|text| error().is_some_and(|error| error.contains(text)))
    }

    /// Whether no later letter can be chosen.
    pub(super) fn is_over(&self) -> bool {
        self.left.ids.as_ref().is_some_and(BTreeSet::is_empty) && self.found.is_empty()
    }

    /// Fails, once, if any id has not been found.
    pub(super) fn finish(&mut self) -> Result<()> {
        let missing = self.left.ids.as_mut().map(std::mem::take).unwrap_or_default();
        let missing: Vec<_> = missing.iter().map(|id| format!("{id:?}")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let problem = format!("no dead letter has the id {}", missing.join(" or "));
        Err(Error::new(ErrorKind::Other, problem).with_retryable(false))
    }
}
