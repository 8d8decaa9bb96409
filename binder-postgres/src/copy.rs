//! Sending a large batch with `COPY`, which fills a page at a time and so costs the server less than `INSERT`.

use binder_core::Result;
use binder_core::spi::Outgoing;
use sqlx::{Connection, PgConnection};

use crate::database::column;
use crate::errors::classify;
use crate::format::Record;
use crate::schema::Schema;

/// With fewer, the extra round trips cost more than they save.
const FEWEST_MESSAGES: usize = 512;
/// So that the server works on one part while the next is encoded.
const PART_BYTES: usize = 64 << 10;

/// No other limit ends the `COPY` of a frozen client, whose open transaction would hold back vacuum and the cursors.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL transaction_timeout = '60s'";
/// The first version that has that setting.
pub(crate) const OLDEST_SERVER: u32 = 170_000;
/// The transaction takes its id here, before the rows take theirs, which the groups' cursors rely on.
const GROUPS: &str =
    "SELECT id, max_priority FROM {schema}.groups WHERE destination = $1 AND pg_current_xact_id() IS NOT NULL";
const COPY: &str =
    "COPY {schema}.messages (group_id, lane, priority, key, content_type, headers, header_types, payload)
                    FROM STDIN (FORMAT binary)";
const COLUMNS: i16 = 8;
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";

/// Whether a batch is large, and has only new messages that are due.
pub(crate) fn suits(batch: &[&Outgoing]) -> bool {
    batch.len() >= FEWEST_MESSAGES && batch.iter().all(|it| it.delay().is_none() && it.position().is_none())
}

/// Writes a batch for every group of a destination, in a transaction of its own, and says whether there is any.
pub(crate) async fn copy(
    connection: &mut PgConnection,
    schema: &Schema,
    destination: &str,
    batch: &[&Outgoing],
) -> Result<bool> {
    let records = batch.iter().map(|outgoing| Record::new(outgoing.message())).collect::<Result<Vec<_>>>()?;
    let mut transaction = connection.begin_with(BEGIN).await.map_err(classify)?;
    let groups = schema.query(GROUPS).bind(destination).fetch_all(&mut *transaction).await.map_err(classify)?;
    let mut stream = transaction.copy_in_raw(&schema.expand(COPY)).await.map_err(classify)?;
    let mut part = HEADER.to_vec();
    for group in &groups {
        let (id, max_priority) = (column(group, 0)?, column(group, 1)?);
        for record in &records {
            encode(&mut part, id, max_priority, record);
            if part.len() >= PART_BYTES {
                stream.send(&part[..]).await.map_err(classify)?;
                part.clear();
            }
        }
    }
    part.extend(TRAILER);
    stream.send(part).await.map_err(classify)?;
    stream.finish().await.map_err(classify)?;
    transaction.commit().await.map_err(classify)?;
    Ok(!groups.is_empty())
}

fn encode(into: &mut Vec<u8>, group: i32, max_priority: i16, record: &Record<'_>) {
    let lane = record.priority.unwrap_or(0).min(max_priority);
    let priority = record.priority.map(i16::to_be_bytes);
    let fields: [Option<&[u8]>; COLUMNS as usize] = [
        Some(&group.to_be_bytes()),
        Some(&lane.to_be_bytes()),
        priority.as_ref().map(|bytes| &bytes[..]),
        record.key,
        record.content_type.map(str::as_bytes),
        record.headers.as_deref().map(str::as_bytes),
        record.header_types.as_deref().map(str::as_bytes),
        record.payload,
    ];
    into.extend(COLUMNS.to_be_bytes());
    for field in fields {
        into.extend(field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        into.extend_from_slice(field.unwrap_or_default());
    }
}
