//! The destinations, chosen at run time, that a producer binding is the template for.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::completion::stopped;
use super::dispatcher;
use super::publisher::Publisher;
use super::target::Target;
use crate::runtime::status::Desired;
use crate::spi::Warnings;
use crate::{Error, ErrorKind, Result};

const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(10);

/// Those that are open, with the one that was used longest ago first.
#[derive(Default)]
pub(super) struct Destinations(Mutex<Vec<Arc<Destination>>>);

/// It stays open while a sender holds it.
pub(super) struct Destination {
    name: String,
    pub(super) publisher: Arc<Publisher>,
}

impl Publisher {
    /// Gives a publisher like this one to another destination. It waits while `max-destinations` are open and in use.
    pub(super) async fn destination(&self, name: &str) -> Result<Arc<Destination>> {
        let deadline = Instant::now() + self.send_timeout;
        loop {
            if let Some(destination) = self.find_or_open(name).map_err(|error| self.fail(error))? {
                return Ok(destination);
            }
            if Instant::now() >= deadline {
                let problem = "as many destinations are in use as `max-destinations` allows";
                return Err(self.fail(Error::new(ErrorKind::Backpressure, problem)));
            }
            sleep(LOOK_FOR_ROOM_EVERY).await;
        }
    }

    fn find_or_open(&self, name: &str) -> Result<Option<Arc<Destination>>> {
        let mut open = self.destinations.0.lock();
        if let Some(index) = open.iter().rposition(|destination| destination.name == name) {
            open[index..].rotate_left(1);
            return Ok(open.last().cloned());
        }
        let template = self.target.spec().filter(|_| !matches!(self.status.desired(), Desired::Closed(_)));
        let mut spec = template.ok_or_else(stopped)?.clone();
        if spec.is_relayed {
            return Err(Error::config(
                "a binding with an `outbox` has one destination, since no relay would serve another",
            ));
        }
        name.clone_into(&mut spec.destination);
        // Its own, so that they go when it closes.
        spec.warnings = Warnings::new(&spec.name);
        for group in &mut spec.required_groups {
            (group.consumer.destination, group.consumer.warnings) = (name.to_owned(), spec.warnings.clone());
        }
        self.status.connector.factory.plan_producer(&spec)?;
        if open.len() >= spec.max_destinations {
            // With nothing in flight, closing it cannot reorder a key's messages.
            let unused = open.iter().position(|it| Arc::strong_count(it) == 1 && it.publisher.is_idle());
            let Some(index) = unused else { return Ok(None) };
            open.remove(index).publisher.status.desire(Desired::Closed(Instant::now()));
        }
        let target = Target::Destination { spec: Box::new(spec), own_groups: Vec::new() };
        open.push(Arc::new(Destination { name: name.to_owned(), publisher: self.start_another(target) }));
        Ok(open.last().cloned())
    }

    /// Starts a publisher that pauses, stops and closes with this one.
    fn start_another(&self, target: Target) -> Arc<Self> {
        let _on_our_runtime = self.spawner.runtime.enter();
        let (connector, middleware) = (Arc::clone(&self.status.connector), self.middleware.clone());
        let publisher = dispatcher::start(&self.status.binding, connector, target, middleware, &self.spawner.tasks);
        let (mut desired, follower) = (self.status.desired.subscribe(), Arc::clone(&publisher));
        follower.status.desire(*desired.borrow_and_update());
        self.spawner.spawn(async move {
            while let Some(Ok(())) = follower.finished.run_until_cancelled(desired.changed()).await {
                follower.status.desire(*desired.borrow_and_update());
            }
        });
        publisher
    }
}
