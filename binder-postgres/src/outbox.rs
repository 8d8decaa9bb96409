//! Sending in a transaction that is not the binder's own.

use binder_core::spi::{Outgoing, ProducerSpec, Transaction, async_trait};
use binder_core::{Error, ErrorKind, Result};
use sqlx::PgConnection;

use crate::Tx;
use crate::insert::{Audience, insert};
use crate::schema::Schema;

/// Where `send_in` writes.
#[derive(Debug)]
pub struct Outbox(pub(crate) Schema);

pub(crate) async fn write(
    connection: &mut PgConnection,
    schema: &Schema,
    ProducerSpec { destination, .. }: &ProducerSpec,
    messages: &[Outgoing],
) -> Result<()> {
    let messages: Vec<_> = messages.iter().map(|outgoing| (outgoing.message(), outgoing.delay())).collect();
    match insert(connection, schema, destination, &Audience::Everyone, &messages).await? {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Unroutable, format!("no group would hold a message to {destination:?}"))),
    }
}

macro_rules! send_in {
    ($($connection:ty),+) => {$(
        #[async_trait]
        impl Transaction<Outbox> for $connection {
            async fn write(&mut self, outbox: &Outbox, spec: &ProducerSpec, message: &Outgoing) -> Result<()> {
                write(self, &outbox.0, spec, std::slice::from_ref(message)).await
            }
        }
    )+};
}

send_in!(sqlx::Transaction<'_, sqlx::Postgres>, PgConnection, Tx);
