//! The names of topics and queues. They are stored on AWS, so they never change.
//!
//! AWS allows only letters, digits, `-` and `_`. A name that cannot be written as it is ends in `__` and a digest, as
//! no other does, so that two never collide.

use sha2::{Digest, Sha256};

pub(crate) const FIFO: &str = ".fifo";
pub(crate) const MAX_QUEUE: usize = 80;
pub(crate) const MAX_TOPIC: usize = 256;
const DIGEST_DIGITS: usize = 16;

/// A destination's topic, without [`FIFO`].
pub(crate) fn topic(destination: &str) -> String {
    let room = MAX_TOPIC - FIFO.len();
    let is_usable = is_legal(destination) && !destination.contains("__") && destination.len() <= room;
    if is_usable { destination.to_owned() } else { with_digest(&[destination], room) }
}

/// A queue that is named after these, without [`FIFO`].
pub(crate) fn queue(parts: &[&str]) -> String {
    joined(parts, parts.iter().all(|part| is_word(part)))
}

/// A queue that serves a topic or another queue, and no one group.
pub(crate) fn companion(owner: &str, role: &'static str) -> String {
    joined(&[owner, "", role], is_word(owner))
}

/// A name that nobody else has.
pub(crate) fn temporary(role: &str) -> String {
    format!("multibinder-{role}-{}", unique())
}

/// 128 random bits, in hexadecimal.
pub(crate) fn unique() -> String {
    use std::hash::{BuildHasher, RandomState};
    // Not `fastrand`, which the application may have seeded: SQS would drop what repeats an earlier deduplication id.
    let state = RandomState::new();
    format!("{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
}

/// Whether AWS takes this name, with or without [`FIFO`].
pub(crate) fn is_valid(name: &str, longest: usize) -> bool {
    name.len() <= longest && is_legal(name.strip_suffix(FIFO).unwrap_or(name))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn joined(parts: &[&str], is_unambiguous: bool) -> String {
    let (name, room) = (parts.join("_"), MAX_QUEUE - FIFO.len());
    if is_unambiguous && name.len() <= room { name } else { with_digest(parts, room) }
}

fn with_digest(parts: &[&str], room: usize) -> String {
    let framed: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
    let legible = |letter| if is_legal_letter(letter) { letter } else { '-' };
    let start: String = parts.join("_").chars().map(legible).take(room - "__".len() - DIGEST_DIGITS).collect();
    format!("{start}__{}", &sha256(framed.as_bytes())[..DIGEST_DIGITS])
}

fn is_word(part: &str) -> bool {
    is_legal(part) && !part.contains('_')
}

fn is_legal(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_legal_letter)
}

fn is_legal_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_')
}
