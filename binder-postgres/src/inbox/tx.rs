//! A handler's hold on the inbox's transaction.

use std::fmt;
use std::ops::{Deref, DerefMut};

use binder_core::{FromMessage, HandlerError, Incoming};
use sqlx::PgConnection;
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};

use super::transaction::{Lent, Transaction};

/// The transaction in which the binding's `inbox` records the message. What a handler writes here happens once.
///
/// It commits if the handler returns `Ok`, and otherwise rolls back. Use it as sqlx's own: `&mut *tx` runs a query,
/// `tx.begin()` makes a savepoint, and `send_in` takes `&mut tx`.
///
/// ```
/// # use binder_core::{App, Config, Json, spi::Registry};
/// # use binder_postgres::{Postgres, Tx};
/// async fn credit(Json((account, cents)): Json<(i32, i64)>, mut tx: Tx) -> Result<(), sqlx::Error> {
///     let update = sqlx::query("UPDATE accounts SET balance = balance + $2 WHERE id = $1");
///     update.bind(account).bind(cents).execute(&mut *tx).await.map(drop)
/// }
///
/// let config = Config::from_yaml(
///     r#"
///     binders:
///       db: { type: postgres, url: "postgres://bank@localhost/bank" }
///     bindings:
///       credits-in: { destination: credits, group: ledger, consumer: { inbox: db } }
///     "#,
/// )?;
/// App::new(config, Registry::new()).binder(Postgres::new()).consume("credits-in", credit).check()?;
/// # Ok::<(), binder_core::Error>(())
/// ```
pub struct Tx(OwnedMappedMutexGuard<Option<Transaction>, Transaction>);

impl FromMessage for Tx {
    const TAKES_TRANSACTION: bool = true;

    fn from_message(incoming: Incoming<'_>) -> Result<Self, HandlerError> {
        let lent = incoming.transaction::<Lent>().ok_or("`Tx` needs the binding's `inbox` to be on PostgreSQL")?;
        let free = lent.clone().try_lock_owned().ok().and_then(|it| OwnedMutexGuard::try_map(it, Option::as_mut).ok());
        Ok(Self(free.ok_or("a message has one `Tx`, and it has been taken already")?))
    }
}

impl Deref for Tx {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}

impl fmt::Debug for Tx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").finish_non_exhaustive()
    }
}
