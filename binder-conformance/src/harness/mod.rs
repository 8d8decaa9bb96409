//! What cases are written with: fresh names, servers, scripted handlers, and waiting.

mod entry;
mod journal;
mod referee;
mod servers;
mod waiting;

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};

use binder_core::spi::{Capabilities, Registry};
use binder_core::{App, BindingReport, Config, ConfigBuilder, Message, Sender};
pub(crate) use entry::Entry;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
pub(crate) use journal::{Act, Journal, Log, Run, SCRIPTED_ERROR, as_labelled, label, succeed};
use parking_lot::Mutex;
use referee::Referee;
use servers::Server;

use crate::failure::Outcome;
use crate::{Failure, Fault, Suite, Target};

/// The label of a message whose arrival shows that nothing came before it.
pub(crate) const SENTINEL: &str = "sentinel";

pub(crate) type Body = for<'a> fn(&'a Case<'a>) -> LocalBoxFuture<'a, Outcome>;

/// One run of one case.
pub(crate) struct Case<'a> {
    suite: &'a Suite,
    binder: &'a str,
    prefix: String,
    journal: Journal,
    referee: Referee,
    servers: Mutex<Vec<Server>>,
    fault: Option<&'a dyn Fault>,
    fault_is_on: AtomicBool,
}

impl<'a> Case<'a> {
    pub(crate) fn new(suite: &'a Suite, binder: &'a str, fault: Option<&'a dyn Fault>) -> Self {
        let token: String = std::iter::repeat_with(fastrand::lowercase).take(10).collect();
        Self {
            suite,
            binder,
            prefix: format!("conformance-{token}"),
            journal: Journal::default(),
            referee: Referee::default(),
            servers: Mutex::default(),
            fault,
            fault_is_on: AtomicBool::new(false),
        }
    }

    /// Runs the case and clears up after it, however it ends.
    pub(crate) async fn run(self, body: Body) -> Outcome {
        let limited = tokio::time::timeout(self.suite.patience.saturating_mul(3), body(&self));
        let ending = AssertUnwindSafe(limited).catch_unwind().await.map(|finished| {
            let outcome = finished.unwrap_or_else(|_| Err(Failure("timed out: the case as a whole".into())));
            let breach = self.referee.first_breach().map(|it| Failure(format!("a binding broke its contract: {it}")));
            outcome
                .and(breach.map_or(Ok(()), Err))
                .map_err(|failure| Failure(format!("{failure}\n{}", self.evidence())))
        });
        self.journal.release("");
        self.end_fault().await;
        self.dismiss_servers().await;
        ending.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn evidence(&self) -> String {
        let mut lines = vec![format!("names start with {}", self.prefix), self.log().to_string()];
        lines
            .extend(self.servers.lock().iter().map(|server| format!("{}: {:?}", server.name, server.service.health())));
        lines.join("\n")
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.suite.factory.capabilities()
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.suite.factory.kind()
    }

    pub(crate) fn registry(&self) -> Registry {
        Registry::new().with(self.referee.watch(self.suite.factory.clone()))
    }

    pub(crate) fn size_limit(&self) -> Option<usize> {
        self.suite.size_limit
    }

    pub(crate) fn journal(&self) -> Journal {
        self.journal.clone()
    }

    pub(crate) fn log(&self) -> Log {
        self.journal.log()
    }

    /// Lets held handlers finish: those whose label starts with this, now and from now on.
    pub(crate) fn release(&self, prefix: &str) {
        self.journal.release(prefix);
    }

    /// A name that is this case's alone. Groups need one too, since some brokers share them among destinations.
    pub(crate) fn fresh(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    /// The case's main destination and group.
    pub(crate) fn target(&self) -> Target {
        Target { destination: self.fresh("jobs"), group: self.fresh("workers") }
    }

    pub(crate) fn input(&self) -> Entry {
        self.private_input().with("group", self.target().group)
    }

    pub(crate) fn private_input(&self) -> Entry {
        Entry::consumer("jobs-in", &self.target().destination)
    }

    pub(crate) fn output(&self) -> Entry {
        Entry::producer("jobs-out", &self.target().destination)
    }

    pub(crate) fn results_input(&self) -> Entry {
        Entry::consumer("results-in", &self.fresh("results")).with("group", self.fresh("readers"))
    }

    pub(crate) fn results_output(&self) -> Entry {
        Entry::producer("results-out", &self.fresh("results"))
    }

    pub(crate) fn config<'e>(&self, entries: impl IntoIterator<Item = &'e Entry>) -> ConfigBuilder {
        let nested = |key, yaml: &str| format!("{key}:\n  {}\n", yaml.replace('\n', "\n  "));
        let defaults = self.suite.defaults.as_ref().map(|yaml| nested("defaults", yaml)).unwrap_or_default();
        let config = Config::builder().yaml(nested("binders", self.binder) + &defaults);
        let keys = entries.into_iter().flat_map(Entry::keys);
        keys.fold(config.set("default-binder", self.kind()), |config, (key, value)| config.set(key, value))
    }

    pub(crate) fn app<'e>(&self, entries: impl IntoIterator<Item = &'e Entry>) -> Outcome<App> {
        Ok(App::new(self.config(entries).build()?, self.registry()))
    }

    /// Creates a binding's destination and group, with nothing attached.
    pub(crate) async fn provision(&self, entry: &Entry) -> Outcome {
        self.patiently("provisioning ends", self.app([entry])?.provision()).await??;
        Ok(())
    }

    pub(crate) fn plan(&self, entry: &Entry) -> Outcome<BindingReport> {
        let report = self.app([entry])?.check()?;
        report.bindings.into_iter().next().ok_or_else(|| Failure("the binding has no plan".into()))
    }

    pub(crate) fn warnings_about(&self, entry: &Entry, key: &str) -> Outcome<Vec<String>> {
        Ok(self.app([entry])?.check()?.warnings.into_iter().filter(|warning| warning.contains(key)).collect())
    }

    pub(crate) fn ensure_warned(&self, entry: &Entry, key: &str) -> Outcome {
        let warnings = self.warnings_about(entry, key)?;
        ensure!(warnings.len() == 1, "{key} has no effect on this broker, so it needs one warning: {warnings:?}");
        Ok(())
    }

    pub(crate) async fn begin_fault(&self) {
        if let Some(fault) = self.fault {
            self.fault_is_on.store(true, Ordering::Relaxed);
            fault.begin(&self.target()).await;
        }
    }

    pub(crate) async fn end_fault(&self) {
        if let Some(fault) = self.fault.filter(|_| self.fault_is_on.swap(false, Ordering::Relaxed)) {
            fault.end(&self.target()).await;
        }
    }
}

/// `PREFIX-000`, `PREFIX-001` and so on, which sort in that order.
pub(crate) fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number:03}")).collect()
}

/// A message that is only its label.
pub(crate) fn plain(label: impl AsRef<str>) -> Message {
    Message::new(label.as_ref().to_owned())
}

/// A message with the key that all such have, so that every broker keeps them in order.
pub(crate) fn keyed(label: impl AsRef<str>) -> Message {
    plain(label).with_key("the-key")
}

/// Sends these together, and fails unless all are confirmed.
pub(crate) async fn send(sender: &Sender, messages: impl IntoIterator<Item = Message>) -> Outcome {
    Ok(sender.send_all(messages).await.into_iter().collect::<Result<(), _>>()?)
}
