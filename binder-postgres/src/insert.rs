//! The statement that sends.

use std::time::Duration;

use binder_core::spi::Outgoing;
use binder_core::{Message, Result};
use sqlx::PgConnection;

use crate::errors::classify;
use crate::format::Record;
use crate::schema::{Query, Schema};

/// The lanes in which messages wait for their time.
pub(crate) const DELAYED_LANE: i16 = -1;
pub(crate) const RETRY_LANE: i16 = -2;

/// Which of a destination's groups get a message.
#[derive(Debug, Clone)]
pub(crate) enum Audience {
    Everyone,
    Group(String),
    /// Private subscriptions alone.
    Private,
}

/// A message to write.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    message: &'a Message,
    delay: Option<Duration>,
    /// For a copy of a delivery, the id that its handler saw.
    first_id: Option<i64>,
}

impl<'a> From<(&'a Message, Option<Duration>)> for Entry<'a> {
    fn from((message, delay): (&'a Message, Option<Duration>)) -> Self {
        Self { message, delay: delay.filter(|delay| !delay.is_zero()), first_id: None }
    }
}

impl<'a> From<&'a Outgoing> for Entry<'a> {
    fn from(outgoing: &'a Outgoing) -> Self {
        let first_id = outgoing.position().and_then(|position| position.offset);
        Self { message: outgoing.message(), delay: outgoing.delay(), first_id }
    }
}

/// The statement for a source of rows. `pg_current_xact_id` makes the transaction take its id before the rows take
/// theirs, which the groups' cursors rely on.
macro_rules! statement {
    ($source:literal, $order:literal) => {
        concat!(
            "INSERT INTO {schema}.messages
                 (group_id, lane, due_at, first_id, priority, key, content_type, headers, header_types, payload)
             SELECT g.id, CASE WHEN m.delay IS NULL THEN least(coalesce(m.priority, 0), g.max_priority) ELSE $4 END,
                 clock_timestamp() + m.delay * interval '1 second',
                 m.first_id, m.priority, m.key, m.content_type, m.headers::json, m.header_types::json, m.payload
             FROM ",
            $source,
            " m (delay, first_id, priority, key, content_type, headers, header_types, payload)
             JOIN {schema}.groups g ON g.destination = $1 AND ($2 OR g.name IS NOT DISTINCT FROM $3)
             WHERE pg_current_xact_id() IS NOT NULL",
            $order
        )
    };
}

/// For the usual message in a user's transaction, where each expression that PostgreSQL must set up counts.
const PLAIN: &str = "
    INSERT INTO {schema}.messages (group_id, lane, key, content_type, headers, payload)
    SELECT id, 0, $2, $3, $4::json, $5 FROM {schema}.groups WHERE destination = $1 AND pg_current_xact_id() IS NOT NULL";
/// Without arrays, for which PostgreSQL would plan afresh each time.
const ONE: &str = statement!("(VALUES ($5, $6, $7, $8, $9, $10, $11, $12))", "");
const MANY: &str = statement!("unnest($5, $6, $7, $8, $9, $10, $11, $12) WITH ORDINALITY", " ORDER BY m.ordinality");

/// Writes messages, each with its delay, for a destination's groups, and says whether there is any.
///
/// It is one statement, which notifies nobody and locks no row, so it may be part of a user's transaction. A message
/// that cannot be stored fails the call before anything is sent. The id of a message that has one is written too.
pub(crate) async fn insert<'a>(
    connection: &mut PgConnection,
    schema: &Schema,
    destination: &str,
    audience: &Audience,
    messages: &[impl Into<Entry<'a>> + Copy],
) -> Result<bool> {
    let entries: Vec<_> = messages.iter().map(|&message| message.into()).collect();
    let query = statement(schema, destination, audience, &entries)?;
    Ok(query.execute(connection).await.map_err(classify)?.rows_affected() > 0 || entries.is_empty())
}

fn statement(schema: &Schema, destination: &str, audience: &Audience, entries: &[Entry<'_>]) -> Result<Query> {
    let (is_for_all, group, waiting_lane) = match audience {
        Audience::Everyone => (true, None, DELAYED_LANE),
        Audience::Group(name) => (false, Some(name), RETRY_LANE),
        Audience::Private => (false, None, DELAYED_LANE),
    };
    let addressed = |sql| schema.query(sql).bind(destination).bind(is_for_all).bind(group).bind(waiting_lane);
    let seconds = |entry: &Entry<'_>| entry.delay.map(|delay| delay.as_secs_f64());
    if let [entry] = entries {
        let Record { priority, key, content_type, headers, header_types, payload } = Record::new(entry.message)?;
        if is_for_all
            && entry.delay.is_none()
            && entry.first_id.is_none()
            && priority.is_none()
            && header_types.is_none()
        {
            return Ok(schema.query(PLAIN).bind(destination).bind(key).bind(content_type).bind(headers).bind(payload));
        }
        let query = addressed(ONE).bind(seconds(entry)).bind(entry.first_id).bind(priority).bind(key);
        return Ok(query.bind(content_type).bind(headers).bind(header_types).bind(payload));
    }
    let records = entries.iter().map(|entry| Record::new(entry.message)).collect::<Result<Vec<_>>>()?;
    Ok(addressed(MANY)
        .bind(array(entries, seconds))
        .bind(array(entries, |it| it.first_id))
        .bind(array(&records, |it| it.priority))
        .bind(array(&records, |it| it.key))
        .bind(array(&records, |it| it.content_type))
        .bind(array(&records, |it| it.headers.as_deref()))
        .bind(array(&records, |it| it.header_types.as_deref()))
        // In full, since a tombstone may have nothing else.
        .bind(records.iter().map(|it| it.payload).collect::<Vec<_>>()))
}

/// One column's values, up to the last that is not null. `unnest` supplies the rest, for less.
fn array<'a, R, T>(rows: &'a [R], column: impl Fn(&'a R) -> Option<T>) -> Vec<Option<T>> {
    let length = rows.iter().rposition(|row| column(row).is_some()).map_or(0, |last| last + 1);
    rows[..length].iter().map(column).collect()
}
