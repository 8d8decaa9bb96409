//! Reading dead letters, a page at a time and without leasing them.

use std::collections::VecDeque;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, DeadLetters, Delivery, Settlement, async_trait};

use crate::database::{Database, column};
use crate::format::{self, delivery_columns};
use crate::groups::{self, DEAD_LETTERS, dead_letter_destination};
use crate::migrations;

/// The group has several lanes once a consumer has given it a `queue-max-priority`.
const PAGE: &str = concat!(
    "SELECT ",
    delivery_columns!(),
    " FROM (
         SELECT m.*, sum({schema}._size(payload, key, content_type, headers, header_types))
             OVER (ORDER BY id ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) AS before
         FROM generate_series(0, (SELECT top_lane FROM {schema}.cursors WHERE group_id = $1)) l, LATERAL (
             SELECT * FROM {schema}.messages WHERE group_id = $1 AND lane = l AND id > $2 AND id <= $3
             ORDER BY id LIMIT 256
         ) m ORDER BY id LIMIT 256
     ) page WHERE coalesce(before, 0) < 16 << 20 ORDER BY id"
);
const DELETE: &str = "
    SELECT {schema}._delete($1, ARRAY(SELECT generate_series(0, top_lane)::smallint), $2)
    FROM {schema}.cursors WHERE group_id = $1";

pub(crate) struct Reader {
    database: Database,
    group: i32,
    total: u64,
    /// The id of the letter that was given last.
    given: i64,
    /// The id of the newest letter at the time of opening.
    newest: i64,
    page: VecDeque<Delivery>,
}

impl Reader {
    pub(crate) async fn open(database: &Database, spec: &ConsumerSpec) -> Result<Self> {
        let mut reader =
            Self { database: database.clone(), group: 0, total: 0, given: 0, newest: 0, page: VecDeque::new() };
        if migrations::version(database).await? > 0
            && let Some(group) = groups::find(database, &dead_letter_destination(spec), DEAD_LETTERS).await?
        {
            let extent =
                "SELECT count(*), coalesce(max(id), 0) FROM {schema}.messages WHERE group_id = $1 AND lane >= 0";
            for row in database.fetch(database.schema.query(extent).bind(group)).await? {
                (reader.group, reader.newest) = (group, column(&row, 1)?);
                reader.total = column::<i64>(&row, 0)?.unsigned_abs();
            }
        }
        Ok(reader)
    }
}

#[async_trait]
impl DeadLetters for Reader {
    fn total(&self) -> Option<u64> {
        Some(self.total)
    }

    async fn next(&mut self) -> Result<Option<Delivery>> {
        if self.page.is_empty() && self.given < self.newest {
            let query = self.database.schema.query(PAGE).bind(self.group).bind(self.given).bind(self.newest);
            self.page = self.database.fetch(query).await?.iter().map(format::delivery).collect::<Result<_>>()?;
        }
        let letter = self.page.pop_front();
        self.given = letter.as_ref().map_or(self.newest, |letter| letter.tag.cast_signed());
        Ok(letter)
    }

    fn identity(&self) -> Option<Vec<u8>> {
        Some(self.given.to_be_bytes().to_vec())
    }

    fn choose(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        let removed = settlements.iter().filter(|(_, how)| *how == Settlement::Ack);
        let ids: Vec<_> = removed.map(|(tag, _)| tag.cast_signed()).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let query = self.database.schema.query(DELETE);
        self.database.fetch(query.bind(self.group).bind(ids)).await.map(drop)
    }
}
