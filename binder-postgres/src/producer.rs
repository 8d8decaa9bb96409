//! Sending: one statement at a time, with all that has gathered meanwhile.

use std::collections::VecDeque;

use binder_core::spi::{Connection, ConnectionState, Outgoing, Producer, Receipt, async_trait};
use binder_core::{Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::copy;
use crate::database::Database;
use crate::format::rough_size;
use crate::insert::{Audience, insert};

pub(crate) const MAX_BATCH: usize = 4096;
const MAX_BATCH_BYTES: usize = 4 << 20;

type Pending = (Outgoing, Receipt);

/// Where a producer's messages go.
pub(crate) enum Route {
    To {
        destination: String,
        audience: Audience,
    },
    /// Each to its own reply address.
    Replies,
}

pub(crate) struct PostgresProducer {
    sends: mpsc::UnboundedSender<Vec<Pending>>,
    state: ConnectionState,
    task: JoinHandle<()>,
}

impl PostgresProducer {
    pub(crate) fn start(database: &Database, route: Route) -> Box<dyn Producer> {
        let (sends, arrivals) = mpsc::unbounded_channel();
        let state = ConnectionState::default();
        let writer = Writer { database: database.clone(), route, state: state.clone() };
        Box::new(Self { sends, state, task: database.runtime.spawn(writer.run(arrivals)) })
    }
}

#[async_trait]
impl Producer for PostgresProducer {
    fn send(&mut self, batch: Vec<Pending>) {
        // After a failure the receipts are dropped, so that no message overtakes one that was refused.
        let _ = self.sends.send(batch);
    }

    async fn failed(&mut self) -> Error {
        self.state.lost().await
    }
}

impl Drop for PostgresProducer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Writer {
    database: Database,
    route: Route,
    state: ConnectionState,
}

impl Writer {
    async fn run(self, mut arrivals: mpsc::UnboundedReceiver<Vec<Pending>>) {
        let mut queue = VecDeque::new();
        let cause = tokio::select! {
            cause = self.database.state.lost() => cause,
            Err(cause) = self.serve(&mut arrivals, &mut queue) => cause,
        };
        queue.into_iter().for_each(|(_, receipt): Pending| receipt.complete(Err(cause.clone())));
        self.state.set(Connection::Lost(cause));
    }

    async fn serve(
        &self,
        arrivals: &mut mpsc::UnboundedReceiver<Vec<Pending>>,
        queue: &mut VecDeque<Pending>,
    ) -> Result<()> {
        // How many messages go one by one, to find those that had their batch refused.
        let mut suspects = 0_usize;
        loop {
            if queue.is_empty() {
                let Some(batch) = arrivals.recv().await else { return Ok(()) };
                queue.extend(batch);
            }
            queue.extend(std::iter::from_fn(|| arrivals.try_recv().ok()).flatten());
            let count = if suspects > 0 { 1 } else { batch_size(queue) };
            let batch: Vec<_> = queue.iter().take(count).map(|(outgoing, _)| outgoing).collect();
            match self.write(&batch).await {
                Err(error) if error.kind() == ErrorKind::InvalidMessage && count > 1 => suspects = count,
                Err(error) if !matches!(error.kind(), ErrorKind::InvalidMessage | ErrorKind::Unroutable) => {
                    // Tables that were dropped are made again when the next producer is provisioned.
                    return Err(if error.kind() == ErrorKind::Topology { error.with_retryable(true) } else { error });
                }
                outcome => {
                    suspects = suspects.saturating_sub(1);
                    queue.drain(..count).for_each(|(_, receipt)| receipt.complete(outcome.clone()));
                }
            }
        }
    }

    async fn write(&self, batch: &[&Outgoing]) -> Result<()> {
        let Some(first) = batch.first() else { return Ok(()) };
        let (destination, audience) = match (&self.route, first.reply_to()) {
            (Route::To { destination, audience }, _) => (destination.as_str(), audience),
            (Route::Replies, Some(to)) if !to.address.contains('\0') => {
                (&*to.address, if to.is_listed { &Audience::Everyone } else { &Audience::Private })
            }
            (Route::Replies, _) => return Err(Error::new(ErrorKind::Unroutable, "the reply has no valid address")),
        };
        let (database, schema) = (&self.database, &self.database.schema);
        let may_copy = matches!(audience, Audience::Everyone) && database.server_version >= copy::OLDEST_SERVER;
        let is_held = if may_copy && copy::suits(batch) {
            let mut connection = database.acquire().await?;
            database.limit(copy::copy(&mut connection, schema, destination, batch)).await?
        } else {
            let mut link = database.link().await?;
            let statement = async {
                let is_held = insert(&mut link, schema, destination, audience, batch).await?;
                link.finish().await.map(|()| is_held)
            };
            database.limit(statement).await?
        };
        if is_held {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unroutable, format!("no group would hold a message to {destination:?}")))
    }
}

/// How many of the first messages go in one statement.
fn batch_size(queue: &VecDeque<Pending>) -> usize {
    fn address((outgoing, _): &Pending) -> Option<&str> {
        outgoing.reply_to().map(|to| &*to.address)
    }
    let (first, mut bytes) = (queue.front().and_then(address), 0);
    let fits = |send: &&Pending| {
        let had_room = bytes < MAX_BATCH_BYTES;
        bytes += rough_size(send.0.message());
        had_room && address(send) == first
    };
    queue.iter().take(MAX_BATCH).take_while(fits).count()
}
