//! Groups, and those that hold dead letters.

use binder_core::Result;
use binder_core::spi::ConsumerSpec;

use crate::database::Database;

/// The group of a dead-letter destination that keeps its messages.
pub(crate) const DEAD_LETTERS: &str = "dead-letters";

pub(crate) fn dead_letter_destination(spec: &ConsumerSpec) -> String {
    let by_default = || format!("{}.{}.dlq", spec.destination, spec.group.as_deref().unwrap_or_default());
    spec.dead_letter_destination.clone().unwrap_or_else(by_default)
}

pub(crate) fn max_priority(spec: &ConsumerSpec) -> i16 {
    spec.queue_max_priority.map_or(0, i16::from)
}

/// Creates a group if it is missing. Without a `max_priority`, one that exists keeps its own.
pub(crate) async fn provision(
    database: &Database,
    destination: &str,
    name: &str,
    max_priority: Option<i16>,
) -> Result<()> {
    let query = database.schema.query("SELECT {schema}._provision($1, $2, $3)");
    database.fetch(query.bind(destination).bind(name).bind(max_priority)).await.map(drop)
}

/// A group's id, if it exists.
pub(crate) async fn find(database: &Database, destination: &str, name: &str) -> Result<Option<i32>> {
    let query = database.schema.query("SELECT id FROM {schema}.groups WHERE destination = $1 AND name = $2");
    Ok(database.values(query.bind(destination).bind(name)).await?.pop())
}
