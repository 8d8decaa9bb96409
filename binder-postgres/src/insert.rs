//! The statement that sends.

use std::time::Duration;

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

/// The statement for a source `m` of rows. `pg_current_xact_id` makes the transaction take its id before the rows take
/// theirs, which the groups' cursors rely on.
macro_rules! statement {
    ($source:literal, $order:literal) => {
        concat!(
            "INSERT INTO {schema}.messages
                 (group_id, lane, due_at, priority, key, content_type, headers, header_types, payload)
             SELECT g.id, CASE WHEN m.delay IS NULL THEN least(coalesce(m.priority, 0), g.max_priority) ELSE $4 END,
                 clock_timestamp() + m.delay * interval '1 second',
                 m.priority, m.key, m.content_type, m.headers::json, m.header_types::json, m.payload
             FROM ",
            $source,
            " WHERE pg_current_xact_id() IS NOT NULL",
            $order
        )
    };
}

/// Without arrays, which the planner would plan afresh each time.
const ONE: &str = statement!(
    "(VALUES ($5, $6, $7, $8, $9, $10, $11)) m (delay, priority, key, content_type, headers, header_types, payload)
     JOIN {schema}.groups g ON g.destination = $1 AND ($2 OR g.name IS NOT DISTINCT FROM $3)",
    ""
);
const MANY: &str = statement!(
    "unnest($5, $6, $7, $8, $9, $10, $11) WITH ORDINALITY
         m (delay, priority, key, content_type, headers, header_types, payload, place)
     JOIN {schema}.groups g ON g.destination = $1 AND ($2 OR g.name IS NOT DISTINCT FROM $3)",
    " ORDER BY m.place"
);

/// Writes messages, each with its delay, for every group of a destination, and says whether there is any.
///
/// It is one statement, which notifies nobody and locks no row, so it may be part of a user's transaction. A message
/// that cannot be stored fails the call before anything is sent. The id of a message that has one is written too.
pub(crate) async fn insert(
    connection: &mut PgConnection,
    schema: &Schema,
    destination: &str,
    audience: &Audience,
    messages: &[(&Message, Option<Duration>)],
) -> Result<bool> {
    let query = statement(schema, destination, audience, messages)?;
    Ok(query.execute(connection).await.map_err(classify)?.rows_affected() > 0 || messages.is_empty())
}

fn statement(
    schema: &Schema,
    destination: &str,
    audience: &Audience,
    messages: &[(&Message, Option<Duration>)],
) -> Result<Query> {
    let (is_for_all, group, waiting_lane) = match audience {
        Audience::Everyone => (true, None, DELAYED_LANE),
        Audience::Group(name) => (false, Some(name), RETRY_LANE),
        Audience::Private => (false, None, DELAYED_LANE),
    };
    let addressed = |sql| schema.query(sql).bind(destination).bind(is_for_all).bind(group).bind(waiting_lane);
    let seconds = |delay: &Option<Duration>| delay.filter(|it| !it.is_zero()).map(|it| it.as_secs_f64());
    if let [(message, delay)] = messages {
        let Record { priority, key, content_type, headers, header_types, payload } = Record::new(message)?;
        let query = addressed(ONE).bind(seconds(delay)).bind(priority).bind(key).bind(content_type);
        return Ok(query.bind(headers).bind(header_types).bind(payload));
    }
    let records = messages.iter().map(|(message, _)| Record::new(message)).collect::<Result<Vec<_>>>()?;
    Ok(addressed(MANY)
        .bind(array(messages, |(_, delay)| seconds(delay)))
        .bind(array(&records, |it| it.priority))
        .bind(array(&records, |it| it.key))
        .bind(array(&records, |it| it.content_type))
        .bind(array(&records, |it| it.headers.as_deref()))
        .bind(array(&records, |it| it.header_types.as_deref()))
        .bind(array(&records, |it| it.payload)))
}

/// One column's values.
fn array<'a, R, T>(rows: &'a [R], column: impl Fn(&'a R) -> Option<T>) -> Vec<Option<T>> {
    rows.iter().map(column).collect()
}
