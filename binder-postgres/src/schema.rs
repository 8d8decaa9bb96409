//! The schema that holds the binder's tables.

use std::fmt;
use std::sync::Arc;

use sqlx::postgres::PgArguments;
use sqlx::{AssertSqlSafe, Postgres};

/// PostgreSQL cuts longer identifiers short, so two names could collide.
const MAX_IDENTIFIER: usize = 63;

pub(crate) type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

/// A schema's name, which displays as a quoted identifier. It is the only text that is ever put into SQL.
#[derive(Debug, Clone)]
pub(crate) struct Schema {
    quoted: Arc<str>,
}

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self, &'static str> {
        if name.is_empty() || name.len() > MAX_IDENTIFIER || name.contains(char::is_control) {
            return Err("a schema's name must be 1 to 63 bytes, without control characters");
        }
        if name.starts_with("pg_") || name == "$user" {
            return Err("PostgreSQL reserves this name of a schema");
        }
        Ok(Self { quoted: format!("\"{}\"", name.replace('"', "\"\"")).into() })
    }

    /// Puts the name in place of each `{schema}`, none of which may be in a string or a comment.
    pub(crate) fn expand(&self, template: &'static str) -> String {
        template.replace("{schema}", &self.quoted)
    }

    /// A statement on this schema, as for [`expand`](Self::expand).
    pub(crate) fn query(&self, template: &'static str) -> Query {
        sqlx::query(AssertSqlSafe(self.expand(template)))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.quoted)
    }
}
