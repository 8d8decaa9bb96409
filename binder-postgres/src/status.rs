//! Counts of what a group has.

use std::collections::BTreeSet;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, Figure};

use crate::database::Database;
use crate::groups::{DEAD_LETTERS, dead_letter_destination};
use crate::insert::{DELAYED_LANE, RETRY_LANE};
use crate::migrations;

const BACKLOG: &str = "
    SELECT count(*) FROM {schema}.messages
    WHERE group_id = (SELECT id FROM {schema}.groups WHERE destination = $1 AND name = $2)
        AND (lane >= 0 OR due_at <= now())";
const CONSUMERS: &str = "
    SELECT count(*) FROM {schema}.members
    WHERE group_id = (SELECT id FROM {schema}.groups WHERE destination = $1 AND name = $2)
        AND renewed_at + lease > now()";
/// Every group has a copy of a delayed message, so this is the most that any has.
const WAITING: &str = "
    SELECT coalesce(max((
        SELECT count(*) FROM {schema}.messages WHERE group_id = g.id AND lane = $3 AND due_at > now()
    )), 0)
    FROM {schema}.groups g WHERE destination = $1 AND ($2::text IS NULL OR name = $2)";

pub(crate) async fn count(database: &Database, figure: Figure, specs: &[ConsumerSpec]) -> Result<Option<u64>> {
    let sql = match figure {
        Figure::Backlog | Figure::DeadLetters => BACKLOG,
        Figure::Consumers => CONSUMERS,
        _ => return Ok(None),
    };
    let group = |spec: &ConsumerSpec| match figure {
        Figure::DeadLetters => Some((dead_letter_destination(spec), DEAD_LETTERS.to_owned())),
        _ => Some((spec.destination.clone(), spec.group.clone()?)),
    };
    let groups: BTreeSet<_> = specs.iter().filter_map(group).collect();
    if groups.is_empty() {
        return Ok(None);
    }
    let mut total = 0;
    if migrations::version(database).await? > 0 {
        for (destination, name) in groups {
            let count: i64 = database.value(database.schema.query(sql).bind(destination).bind(name)).await?;
            total = if figure == Figure::Consumers { count.max(total) } else { total + count };
        }
    }
    Ok(Some(total.unsigned_abs()))
}

/// The retries that wait for a group, or without one the delayed messages of the destination.
pub(crate) async fn waiting(database: &Database, destination: &str, group: Option<&str>) -> Result<Option<u64>> {
    let lane = if group.is_some() { RETRY_LANE } else { DELAYED_LANE };
    let count: i64 = database.value(database.schema.query(WAITING).bind(destination).bind(group).bind(lane)).await?;
    Ok(Some(count.unsigned_abs()))
}
