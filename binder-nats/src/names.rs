//! The names of subjects, streams and consumers. They are stored on servers, so they never change.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use binder_core::spi::ConsumerSpec;
use binder_core::{Error, ErrorKind, Result};

/// How the subjects begin that the binder keeps for itself.
pub(crate) const OWN_PREFIX: &str = "multibinder.";
pub(crate) const INBOX_PREFIX: &str = "_INBOX.";
/// The group that holds the dead letters of a named `dead-letter.destination`.
pub(crate) const DEAD_LETTER_GROUP: &str = "dead-letters";
/// The consumer of the delayed messages that are due.
pub(crate) const MOVERS: &str = "movers";

/// Two of these and a suffix fit in a stream's 255 bytes.
const PART_LIMIT: usize = 120;

/// A subject, which may have wildcards.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    pub(crate) subject: String,
    /// The name of its stream, unless another has the subject already.
    pub(crate) stream: String,
}

impl Destination {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        let refused = |problem| Error::new(ErrorKind::Config, format!("the destination {name:?} {problem}"));
        if !is_subject(name) {
            return Err(refused(
                "is no NATS subject: it has white space, an empty part between dots, or a `>` before its end",
            ));
        }
        if is_reserved(name) || name.starts_with(INBOX_PREFIX) || name.split('.').next().is_some_and(is_wildcard) {
            return Err(refused("cannot begin with `$`, `_INBOX.`, `multibinder.` or a wildcard on NATS"));
        }
        Ok(Self { subject: name.to_owned(), stream: part("destination", name)? })
    }

    /// As [`parse`](Self::parse), for a subject to send to.
    pub(crate) fn parse_literal(name: &str) -> Result<Self> {
        if has_wildcard(name) {
            let problem =
                format!("the destination {name:?} has a wildcard, so nothing can be sent to it; name one subject");
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Self::parse(name)
    }

    /// Whether a message on this subject belongs to the destination.
    pub(crate) fn covers(&self, subject: &str) -> bool {
        covers(&self.subject, subject)
    }

    pub(crate) fn delays(&self) -> WaitStream {
        WaitStream { name: format!("{}+delay", self.stream), prefix: format!("{OWN_PREFIX}delay.{}", self.stream) }
    }
}

/// A binding's destination and group.
pub(crate) struct Group {
    pub(crate) destination: Destination,
    /// As it stands in other names.
    pub(crate) name: String,
}

impl Group {
    pub(crate) fn new(destination: Destination, name: &str) -> Result<Self> {
        Ok(Self { destination, name: part("group", name)? })
    }

    pub(crate) fn of(spec: &ConsumerSpec) -> Result<Option<Self>> {
        let destination = Destination::parse(&spec.destination)?;
        spec.group.as_deref().map(|name| Self::new(destination, name)).transpose()
    }

    /// Its consumer's name. In a stream that is not the destination's own, the group may read other destinations too.
    pub(crate) fn consumer(&self, stream: &str) -> String {
        let own = &self.destination.stream;
        if stream == own { self.name.clone() } else { format!("{}+{own}", self.name) }
    }

    pub(crate) fn retries(&self) -> WaitStream {
        let (stream, group) = (&self.destination.stream, &self.name);
        WaitStream { name: format!("{stream}+{group}+retry"), prefix: format!("{OWN_PREFIX}retry.{stream}.{group}") }
    }
}

/// Where a binding's dead letters go.
pub(crate) enum DeadLetterPlace {
    /// A stream of the group's own.
    Default(Destination),
    /// `dead-letter.destination`, which is an ordinary destination, with the group that holds what is sent there.
    Named(Group),
}

impl DeadLetterPlace {
    pub(crate) fn of(spec: &ConsumerSpec) -> Result<Self> {
        if let Some(name) = &spec.dead_letter_destination {
            return Group::new(Destination::parse_literal(name)?, DEAD_LETTER_GROUP).map(Self::Named);
        }
        let no_group = || spec.source.invalid("dead-letter.destination", "a binding without a `group` needs it");
        let Group { destination: Destination { stream, .. }, name: group } = Group::of(spec)?.ok_or_else(no_group)?;
        let subject = format!("{OWN_PREFIX}dlq.{stream}.{group}");
        Ok(Self::Default(Destination { subject, stream: format!("{stream}+{group}+dlq") }))
    }

    pub(crate) fn destination(&self) -> &Destination {
        match self {
            Self::Default(destination) | Self::Named(Group { destination, .. }) => destination,
        }
    }
}

/// A stream in which each message waits on a subject of its own, until the server moves it to the one for those due.
#[derive(Debug, Clone)]
pub(crate) struct WaitStream {
    pub(crate) name: String,
    prefix: String,
}

impl WaitStream {
    pub(crate) fn subjects(&self) -> String {
        format!("{}.>", self.prefix)
    }

    pub(crate) fn waiting(&self, id: &str) -> String {
        format!("{}.waiting.{id}", self.prefix)
    }

    pub(crate) fn due(&self) -> String {
        format!("{}.due", self.prefix)
    }
}

/// A consumer and its stream. It displays as two parts of a subject.
#[derive(Debug, Clone)]
pub(crate) struct ConsumerName {
    pub(crate) stream: String,
    pub(crate) consumer: String,
}

impl std::fmt::Display for ConsumerName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.stream, self.consumer)
    }
}

/// A name that no other process will make up.
pub(crate) fn unique() -> String {
    // Each `RandomState` has keys from the system's generator.
    let random = RandomState::new();
    format!("{:016x}{:08x}", random.hash_one(0), random.hash_one(1) >> 32)
}

/// Whether a stream or a consumer can have this name.
pub(crate) fn is_native(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(|c| is_blank(c) || ".*>/\\".contains(c))
}

/// Whether a subject can be published to. The server closes the connection over a line of 4,096 bytes.
pub(crate) fn is_literal(subject: &str) -> bool {
    subject.len() <= 2048 && is_subject(subject) && !has_wildcard(subject)
}

/// Whether a pattern matches all that a subject does, which may have wildcards too.
pub(crate) fn covers(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == token || (wanted == "*" && token != ">") => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

fn is_subject(name: &str) -> bool {
    !name.contains(is_blank)
        && !name.split('.').any(str::is_empty)
        && !name.split('.').rev().skip(1).any(|it| it == ">")
}

pub(crate) fn has_wildcard(subject: &str) -> bool {
    subject.split('.').any(is_wildcard)
}

/// Whether a subject is the server's or the binder's.
pub(crate) fn is_reserved(subject: &str) -> bool {
    subject.starts_with('$') || subject.starts_with(OWN_PREFIX)
}

fn is_wildcard(token: &str) -> bool {
    matches!(token, "*" | ">")
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || character.is_control()
}

/// A name as part of a native one. No two give the same, and none has the `+` that joins parts.
fn part(what: &str, name: &str) -> Result<String> {
    let mut escaped = String::with_capacity(name.len());
    for byte in name.bytes() {
        match byte {
            b'.' => escaped.push('~'),
            _ if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) => escaped.push(byte.into()),
            _ => drop(write!(escaped, "={byte:02X}")),
        }
    }
    if !(1..=PART_LIMIT).contains(&escaped.len()) {
        let rule = "where any byte but a letter, a digit, `.`, `-` and `_` counts as three";
        let problem = format!("on NATS the {what} {name:?} must have 1 to {PART_LIMIT} bytes, {rule}");
        return Err(Error::new(ErrorKind::Config, problem));
    }
    Ok(escaped)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn different_names_never_collide(a in "[a.~=+2E7 é]{1,4}", b in "[a.~=+2E7 é]{1,4}") {
            let (left, right) = (part("group", &a).unwrap(), part("group", &b).unwrap());
            prop_assert_eq!(a == b, left == right);
            prop_assert!(is_native(&left) && !left.contains('+'));
        }
    }

    #[test]
    fn wildcards_cover_whole_tokens() {
        assert!(covers("a.>", "a.*") && covers("a.*", "a.*") && !covers("a.*", "a.>") && !covers("a.b", "a.*"));
        assert!(covers("a.*", "a.b") && covers("a.>", "a.b.c") && covers("a.*.c", "a.b.c") && covers("a", "a"));
        assert!(!covers("a.*", "a.b.c") && !covers("a.>", "a") && !covers("a", "ab") && !covers("a", "a.b"));
    }
}
