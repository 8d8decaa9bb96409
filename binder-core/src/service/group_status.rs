//! What the brokers say of each consumer binding.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::resolver::Resolver;
use crate::runtime::connector::Connector;
use crate::runtime::figures::Figures;
use crate::spi::ConsumerSpec;
use crate::{Error, ErrorKind, Result};

/// How many bindings of one binder are asked about at a time. Each may take a client of its own.
const AT_ONCE: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A consumer binding as its broker sees it, over all the servers of its group. What the broker cannot tell is `None`.
///
/// It serializes to a line of `multibinder status --json`.
///
/// ```
/// # use binder_core::spi::Registry;
/// # use binder_core::{App, Config};
/// # #[tokio::main] async fn main() -> binder_core::Result<()> {
/// # let app = App::new(Config::from_yaml("{ default-binder: memory, bindings: { jobs: { group: workers } } }")?, Registry::new());
/// let status = app.status(std::time::Duration::from_secs(10)).await?;
/// assert_eq!((status[0].binding.as_str(), status[0].backlog), ("jobs", Some(0)));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The binding's name.
    pub binding: String,
    /// The messages that are due and not acknowledged. Some brokers leave out those that consumers hold.
    pub backlog: Option<u64>,
    /// The consumers that are attached: one for each server, or for each worker under `distribution: spread`.
    pub consumers: Option<u64>,
    /// The dead letters that have been neither replayed nor dropped.
    pub dead_letters: Option<u64>,
    /// Why there are no figures, if the broker was out of reach or would not let us in.
    #[serde(skip)]
    pub error: Option<Error>,
}

/// Asks about these bindings together, so that a broker that is down holds up no other's.
pub(super) async fn of(resolver: &Resolver, bindings: Vec<String>, limit: Duration) -> Result<Vec<GroupStatus>> {
    let (mut turns, mut questions) = (HashMap::new(), Vec::new());
    for binding in bindings {
        let specs: Vec<_> = resolver.consumers(&binding)?.into_iter().map(|resolved| resolved.spec).collect();
        let connector = resolver.connector(&binding)?;
        let turns = Arc::clone(turns.entry(connector.spec.name.clone()).or_insert(Arc::new(Semaphore::new(AT_ONCE))));
        questions.push(async move {
            let no_answer = Error::new(ErrorKind::Connection, "the broker did not answer in time");
            let mut last_error = no_answer.during("read the status", &binding);
            let answer = timeout(limit, keep_asking(&connector, &specs, &turns, &mut last_error)).await;
            let ([backlog, consumers, dead_letters], error) = match answer.unwrap_or(Err(last_error)) {
                Ok(figures) => (figures.counts, None),
                Err(error) => ([None; 3], Some(error)),
            };
            GroupStatus { binding, backlog, consumers, dead_letters, error }
        });
    }
    let answers = join_all(questions).await;
    resolver.close().await;
    Ok(answers)
}

async fn keep_asking(
    connector: &Connector,
    specs: &[ConsumerSpec],
    turns: &Semaphore,
    last_error: &mut Error,
) -> Result<Figures> {
    loop {
        let turn = turns.acquire().await;
        match Figures::ask(connector, specs).await {
            Err(error) if error.is_retryable() => *last_error = error,
            answer => return answer,
        }
        drop(turn);
        sleep(RETRY_PAUSE).await;
    }
}
