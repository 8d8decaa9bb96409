//! The ids of dead letters whose message has none. Nothing is stored for them, so letters that other clients wrote have them too.

use std::collections::{HashMap, HashSet};

use crate::spi::Position;
use crate::{HeaderValue, Message};

/// How many letters a reading compares a new one with. A set of this size takes 19 MB.
const REMEMBERED: usize = 1_800_000;

/// FNV-1a, since an id must be the same in every build.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digest(u64);

impl Digest {
    pub(super) fn of(destination: &str) -> Self {
        Self(0xcbf2_9ce4_8422_2325).and(destination)
    }

    pub(super) fn and(self, part: impl AsRef<[u8]>) -> Self {
        let (part, step) =
            (part.as_ref(), |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
        Self(part.iter().chain(&(part.len() as u64).to_le_bytes()).fold(self.0, step))
    }

    pub(super) fn and_contents(self, message: &Message, position: &Position) -> Self {
        let mut headers: Vec<_> = message.headers().iter().collect();
        headers.sort_unstable_by_key(|(name, _)| *name);
        let whole =
            self.and(position.message_id()).and(message.key().map_or(&[][..], |key| key)).and(message.payload());
        headers.into_iter().fold(whole, |digest, (name, value)| match value {
            HeaderValue::Bytes(bytes) => digest.and(name).and(bytes),
            other => digest.and(name).and(other.to_string()),
        })
    }

    /// The id of the letter that has this many identical ones before it.
    pub(super) fn id(self, earlier: u64) -> String {
        match earlier {
            0 => format!("{:016x}", self.0),
            _ => format!("{:016x}-{}", self.0, earlier + 1),
        }
    }

    pub(super) fn in_id(id: &str) -> Option<Self> {
        u64::from_str_radix(id.get(..16)?, 16).ok().map(Self)
    }
}

/// Tells apart letters that are identical, by their order.
#[derive(Default)]
pub(super) struct Ids {
    seen: HashSet<Digest>,
    repeats: HashMap<Digest, u64>,
}

impl Ids {
    pub(super) fn next(&mut self, digest: Digest) -> String {
        if self.seen.len() == REMEMBERED {
            *self = Self::default();
        }
        if self.seen.insert(digest) {
            return digest.id(0);
        }
        digest.id(*self.repeats.entry(digest).and_modify(|count| *count += 1).or_insert(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identical_letters_are_numbered() {
        let (mut ids, [a, b]) = (Ids::default(), ["a", "b"].map(|part| Digest::of("jobs").and(part)));
        let given = [a, b, a, a].map(|digest| ids.next(digest));
        assert_eq!(given, [a.id(0), b.id(0), format!("{}-2", a.id(0)), format!("{}-3", a.id(0))]);
        assert_eq!(given.map(|id| Digest::in_id(&id)), [a, b, a, a].map(Some));
    }
}
