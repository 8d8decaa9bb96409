use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::resolver::Resolver;
use super::running::{Running, shutting_down};
use super::{BindingStatus, Health};
use crate::runtime::consume::Listener;
use crate::runtime::status::{Attachment, Condition, Desired, Status};
use crate::{Error, Result, Sender};

/// How often [`Service::ready`] asks again, since a client that reconnects by itself does not announce it.
const READY_POLL: Duration = Duration::from_millis(25);

/// The handle to a started service. Clones share it, and dropping the last one begins a [shutdown](Self::shutdown) that
/// nobody waits for.
///
/// ```
/// # use binder_core::spi::Registry;
/// # use binder_core::{App, Config};
/// # #[tokio::main] async fn main() -> binder_core::Result<()> {
/// # let app = App::new(Config::from_yaml("{ default-binder: memory, bindings: { jobs: { group: workers } } }")?, Registry::new());
/// let service = app.consume("jobs", |_job: String| async {}).start().await?;
/// service.ready().await?;
/// service.shutdown().await?;
/// assert!(!service.health().is_ready());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "the service shuts down when its last handle is dropped"]
pub struct Service(Arc<Owner>);

struct Owner(Arc<Running>);

impl Drop for Owner {
    fn drop(&mut self) {
        if !self.0.is_closing() {
            self.0.close(None);
        }
    }
}

impl Service {
    pub(super) fn new(running: Arc<Running>) -> Self {
        Self(Arc::new(Owner(running)))
    }

    pub(super) fn running(&self) -> &Arc<Running> {
        &self.0.0
    }

    pub(crate) fn resolver(&self) -> &Resolver {
        &self.running().resolver
    }

    pub(crate) fn listeners(&self) -> Vec<Arc<Listener>> {
        self.running().listeners()
    }

    /// Waits for each binding's first attempt to attach. If one can never succeed, the service is shut down.
    pub(crate) async fn finish_starting(&self) -> Result<()> {
        let running = self.running();
        let first_attempts = async {
            for status in running.statuses() {
                status.until_first_attempt().await;
            }
            // An attempt on another thread may have failed since `failed` last looked.
            running.statuses().iter().find_map(|status| status.condition.borrow().fatal().cloned())
        };
        let failure = tokio::select! {
            error = self.failed() => Some(error),
            failure = first_attempts => failure,
        };
        match failure {
            Some(error) => self.shutdown().await.and(Err(error)),
            None => Ok(()),
        }
    }

    /// A sender to a producer binding. The first one to a binding begins to connect it.
    pub fn sender(&self, binding: &str) -> Result<Sender> {
        self.running().publisher(binding).map(Sender::of)
    }

    /// Lists the bindings with their state, and says whether the service is ready and live.
    pub fn health(&self) -> Health {
        let running = self.running();
        let mut bindings: Vec<_> = running.listeners().iter().map(|it| BindingStatus::of_consumer(it)).collect();
        bindings.extend(running.publishers().iter().map(|publisher| BindingStatus::of_producer(&publisher.status)));
        Health::new(bindings, running.is_closing(), |binding| !running.is_own_relay(binding))
    }

    /// Waits until the service is [ready](Health::is_ready), for as long as it takes. It fails if the service has
    /// [failed](Self::failed) or is shutting down.
    pub async fn ready(&self) -> Result<()> {
        while !self.health().is_ready() {
            if self.running().is_closing() {
                return Err(shutting_down());
            }
            tokio::select! {
                error = self.failed() => return Err(error),
                () = sleep(READY_POLL) => {}
            }
        }
        Ok(())
    }

    /// Waits until a binding that has never been up fails for a reason that will not pass, such as a wrong password on a
    /// broker that was down at the start. Once a binding has been up, it is retried whatever the reason. So is one
    /// that was added, or given its handler, at run time, which never fails the service.
    pub async fn failed(&self) -> Error {
        let running = self.running();
        loop {
            let added = running.binding_added.notified();
            let mut statuses = running.statuses();
            statuses.retain(|status| running.depends_on(&status.binding));
            let mut failures: FuturesUnordered<_> = statuses.iter().map(|status| status.until_fatal()).collect();
            tokio::select! {
                Some(error) = failures.next() => return error,
                () = added => {}
            }
        }
    }

    /// Pauses a binding. No handler starts after this returns, and running ones finish in their own time.
    ///
    /// A consumer leaves its messages to the rest of its group, or keeps them if it has no group. A producer's sends wait,
    /// for at most `send-timeout`.
    ///
    /// ```
    /// # use binder_core::spi::Registry;
    /// # use binder_core::{App, BindingState, Config};
    /// # #[tokio::main] async fn main() -> binder_core::Result<()> {
    /// # let app = App::new(Config::from_yaml("{ default-binder: memory, bindings: { jobs: { group: workers } } }")?, Registry::new());
    /// let service = app.consume("jobs", |_job: String| async {}).start().await?;
    /// let state = || service.health().binding("jobs").map(|binding| binding.state);
    /// service.pause("jobs").await?;
    /// assert_eq!(state(), Some(BindingState::Paused));
    /// service.resume("jobs").await?;
    /// assert_eq!(state(), Some(BindingState::Running));
    /// # Ok(()) }
    /// ```
    pub async fn pause(&self, binding: &str) -> Result<()> {
        let is_working = |it: &Attachment| matches!(it, Attachment::Up | Attachment::Busy);
        self.command(binding, |_| Desired::Paused, |it| !it.attachments.iter().any(is_working)).await.map(drop)
    }

    /// Undoes a [`pause`](Self::pause). It is the same as [`start`](Self::start).
    pub async fn resume(&self, binding: &str) -> Result<()> {
        self.start(binding).await
    }

    /// Stops a binding. A consumer drains as at shutdown, and its private subscription ends. A producer's sends fail, but
    /// a processor's outputs wait for it.
    pub async fn stop(&self, binding: &str) -> Result<()> {
        let has_stopped =
            |it: &Condition| it.sessions == 0 && it.attachments.iter().all(|it| matches!(it, Attachment::Detached));
        self.command(binding, |drain_timeout| Desired::Stopped(Instant::now() + drain_timeout), has_stopped)
            .await
            .map(drop)
    }

    /// Starts a binding that was stopped, paused or has `auto-startup: false`, and waits for its first attempt to attach.
    /// It fails if that attempt shows that retrying cannot help, although the binding does keep trying.
    pub async fn start(&self, binding: &str) -> Result<()> {
        let statuses = self.command(binding, |_| Desired::Running, Condition::has_tried).await?;
        let permanent_failure =
            |status: &Arc<Status>| status.condition.borrow().outage().filter(|it| !it.is_retryable()).cloned();
        statuses.iter().find_map(permanent_failure).map_or(Ok(()), Err)
    }

    /// Drains the service and disconnects. Intake stops and unstarted messages go back at once. Running handlers get
    /// their `drain-timeout`, and are then cancelled and their messages returned. Sends in flight get their `send-timeout`.
    pub async fn shutdown(&self) -> Result<()> {
        self.close(None).await
    }

    /// As [`shutdown`](Self::shutdown), with this limit in place of the timeouts. It also cuts short one that is under way.
    pub async fn shutdown_within(&self, limit: Duration) -> Result<()> {
        self.close(Some(limit)).await
    }

    async fn close(&self, limit: Option<Duration>) -> Result<()> {
        self.running().close(limit);
        self.running().closed.wait().await;
        Ok(())
    }

    /// Tells every use of a binding its desired state, given its `drain-timeout`. It waits until the consumers have obeyed,
    /// or another command has overtaken this one.
    async fn command(
        &self,
        binding: &str,
        desired: impl Fn(Duration) -> Desired,
        has_obeyed: impl Fn(&Condition) -> bool,
    ) -> Result<Vec<Arc<Status>>> {
        let running = self.running();
        if running.is_closing() {
            return Err(shutting_down());
        }
        let statuses: Vec<_> = running.statuses().into_iter().filter(|status| status.binding == binding).collect();
        if statuses.is_empty() {
            return Err(Error::config(format!("the service has no handler or sender on a binding named {binding:?}")));
        }
        let consumers: Vec<_> =
            running.listeners().into_iter().filter(|consumer| consumer.spec.name == binding).collect();
        let desired = desired(consumers.first().map_or(Duration::ZERO, |consumer| consumer.spec.drain_timeout));
        statuses.iter().for_each(|status| status.desire(desired));
        for consumer in consumers {
            tokio::select! {
                () = consumer.status.until(&has_obeyed) => {}
                () = consumer.status.until_desired(|now| now != desired) => {}
            }
        }
        Ok(statuses)
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.health()).finish()
    }
}
