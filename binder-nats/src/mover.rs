//! Moves delayed messages that are due to their destination.
//!
//! The server keeps the time, but can release a message only within the stream that it waits in. That cannot be the
//! destination's, which may be another team's, and which would have to drop old messages when it is full.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use binder_core::spi::{Settlement, Warnings, wire};
use binder_core::{ErrorKind, Result};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::client::Client;
use crate::consumer::{Arrival, Member, Sharing, Terms};
use crate::names::{Destination, MOVERS};
use crate::{format, provision};

const WINDOW: usize = 256;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// The subject of the warning about messages that the destination refuses.
const REFUSALS: &str = "a delayed message";
/// The longest id that a moved message gets: a prefix, two numbers and a dash.
pub(crate) const LONGEST_ID: usize = format::OWN_ID.len() + 20 + 1 + 20;

/// A connection's movers: one for each destination, for as long as a binding has it.
#[derive(Default)]
pub(crate) struct Movers(Mutex<HashMap<Destination, Weak<Mover>>>);

/// Dropping it ends its work.
pub(crate) struct Mover {
    _task: AbortOnDropHandle<Result<()>>,
}

impl Movers {
    pub(crate) fn of(&self, client: &Arc<Client>, destination: Destination, warnings: &Warnings) -> Arc<Mover> {
        let mut movers = self.0.lock();
        movers.retain(|_, mover| mover.strong_count() > 0);
        if let Some(mover) = movers.get(&destination).and_then(Weak::upgrade) {
            return mover;
        }
        let job = Job {
            client: Arc::clone(client),
            destination: destination.clone(),
            warnings: warnings.clone(),
            refused: Mutex::default(),
        };
        let task = client.spawn(async move { job.client.while_connected(job.run()).await });
        let mover = Arc::new(Mover { _task: AbortOnDropHandle::new(task) });
        movers.insert(destination, Arc::downgrade(&mover));
        mover
    }
}

struct Job {
    client: Arc<Client>,
    destination: Destination,
    warnings: Warnings,
    /// When the destination last refused a message.
    refused: Mutex<Option<Instant>>,
}

impl Job {
    async fn run(&self) -> Result<()> {
        loop {
            if let Err(error) = self.serve().await {
                self.warn("delays", &error);
            }
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    async fn serve(&self) -> Result<()> {
        let (name, info) = provision::wait_stream(&self.client, &self.destination.delays(), MOVERS, None).await?;
        // One at a time, so that a key's messages stay in the order in which they fell due.
        let terms = Terms {
            sharing: Sharing::Exclusive,
            keeps_order: true,
            window: WINDOW,
            priority: 0,
            max_deliveries: None,
            warnings: self.warnings.clone(),
        };
        let mut member = Member::join(&self.client, name, &info, terms).await?;
        loop {
            self.warnings.clear("delays");
            // One that is still there would have been refused again by now.
            if self.refused.lock().take_if(|at| at.elapsed() > 2 * PAUSE_AFTER_REFUSAL).is_some() {
                self.warnings.clear(REFUSALS);
            }
            let Ok(arrivals) = timeout(PAUSE_AFTER_REFUSAL, member.next()).await else { continue };
            let arrivals = arrivals?;
            let mut by_key = HashMap::<_, Vec<_>>::new();
            for arrival in &arrivals {
                let key = arrival.message.headers.as_ref().and_then(|headers| headers.get(wire::KEY));
                by_key.entry(key.map(|key| key.as_str()).ok_or(arrival.sequence)).or_default().push(arrival);
            }
            try_join_all(by_key.into_values().map(|in_order| self.move_all(&member, in_order))).await?;
        }
    }

    async fn move_all(&self, member: &Member, arrivals: Vec<&Arrival>) -> Result<()> {
        for arrival in arrivals {
            match self.copy(arrival).await {
                Ok(()) => member.settle(vec![(arrival.sequence, Settlement::Ack)]),
                // The others go on, and it is tried again in case the limit has been raised.
                Err(error) if error.kind() == ErrorKind::InvalidMessage => {
                    member.postpone(arrival.sequence, PAUSE_AFTER_REFUSAL);
                    *self.refused.lock() = Some(Instant::now());
                    self.warn(REFUSALS, &error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn copy(&self, Arrival { message, sequence, timestamp, .. }: &Arrival) -> Result<()> {
        let mut headers = HeaderMap::new();
        let sent = message.headers.iter().flat_map(HeaderMap::iter);
        for (name, values) in sent.filter(|(name, _)| !format::is_the_servers(name.as_ref())) {
            values.iter().for_each(|value| headers.append(name.clone(), value.clone()));
        }
        // The same for whoever moves it, so that it arrives once.
        headers.insert(NATS_MESSAGE_ID, format!("{}{sequence}-{timestamp}", format::OWN_ID));
        let stored = self.client.store(&self.destination.subject, headers, message.payload.clone()).await?;
        stored.map_err(|refusal| refusal.of("store the message"))
    }

    fn warn(&self, subject: &str, error: &binder_core::Error) {
        let destination = &self.destination.subject;
        self.warnings.raise(subject, format!("delayed messages for {destination:?} wait past their time: {error}"));
    }
}
