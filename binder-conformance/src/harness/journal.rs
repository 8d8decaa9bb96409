//! Handlers that do as a case's script says, and the record of what they did.

use std::collections::BTreeSet;
use std::fmt;

use binder_core::{HandlerError, Message};
use tokio::sync::watch;

/// The text of every error that a scripted handler gives.
pub(crate) const SCRIPTED_ERROR: &str = "the script says no";

/// What a handler does with a message.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Act {
    Succeed,
    /// Gives an error that is retried.
    Fail,
    /// Gives a permanent error.
    Reject,
    Panic,
    /// Waits for [`Journal::release`], and then succeeds.
    Hold,
}

/// Chooses the act from a message's label and the number of the attempt.
pub(crate) type Script = fn(&str, u32) -> Act;

/// The usual script: the start of the label says what happens.
pub(crate) fn as_labelled(label: &str, attempt: u32) -> Act {
    match label.split('-').next() {
        Some("slow") => Act::Hold,
        Some("bad") => Act::Reject,
        Some("failing") => Act::Fail,
        Some("flaky") if attempt < 3 => Act::Fail,
        Some("panicking") => Act::Panic,
        _ => Act::Succeed,
    }
}

/// The script of a server on which every message goes through.
pub(crate) fn succeed(_label: &str, _attempt: u32) -> Act {
    Act::Succeed
}

/// What cases call a message: the start of its payload.
pub(crate) fn label(message: &Message) -> String {
    let payload = message.payload();
    String::from_utf8_lossy(payload.get(..32).unwrap_or(payload)).trim_end().to_owned()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// One call of a handler.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub(crate) server: String,
    pub(crate) label: String,
    pub(crate) message: Message,
    pub(crate) id: String,
    pub(crate) attempt: u32,
    pub(crate) status: Status,
    /// The runs that were going on when this one began, by their place in the log.
    pub(crate) alongside: Vec<usize>,
}

/// Runs, in the order that they began.
#[derive(Debug, Clone, Default)]
pub(crate) struct Log(pub(crate) Vec<Run>);

impl Log {
    pub(crate) fn on(&self, server: &str) -> Self {
        self.filter(|run| run.server == server)
    }

    /// The runs whose label starts with this.
    pub(crate) fn of(&self, prefix: &str) -> Self {
        self.filter(|run| run.label.starts_with(prefix))
    }

    pub(crate) fn running(&self) -> Self {
        self.filter(|run| run.status == Status::Running)
    }

    pub(crate) fn succeeded(&self) -> Self {
        self.filter(|run| run.status == Status::Succeeded)
    }

    pub(crate) fn cancelled(&self) -> Self {
        self.filter(|run| run.status == Status::Cancelled)
    }

    pub(crate) fn filter(&self, keep: impl Fn(&Run) -> bool) -> Self {
        Self(self.0.iter().filter(|run| keep(run)).cloned().collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn labels(&self) -> Vec<String> {
        self.0.iter().map(|run| run.label.clone()).collect()
    }

    pub(crate) fn sorted_labels(&self) -> Vec<String> {
        let mut labels = self.labels();
        labels.sort();
        labels
    }

    pub(crate) fn distinct_labels(&self) -> BTreeSet<String> {
        self.labels().into_iter().collect()
    }

    pub(crate) fn attempts(&self) -> Vec<u32> {
        self.0.iter().map(|run| run.attempt).collect()
    }

    /// The most runs that went on at once.
    pub(crate) fn peak(&self) -> usize {
        self.0.iter().map(|run| run.alongside.len() + 1).max().unwrap_or(0)
    }
}

/// Shows the last runs, which are the ones that explain a failure.
impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 30;
        write!(f, "{} handler runs, ending with:", self.len())?;
        self.0.iter().skip(self.len().saturating_sub(SHOWN)).try_for_each(|run| {
            write!(f, "\n  {}: {:?}, attempt {}: {:?}", run.server, run.label, run.attempt, run.status)
        })
    }
}

/// What all the handlers of a case share.
#[derive(Debug, Clone, Default)]
pub(crate) struct Journal {
    log: watch::Sender<Log>,
    released: watch::Sender<Vec<String>>,
}

impl Journal {
    pub(crate) fn log(&self) -> Log {
        self.log.borrow().clone()
    }

    pub(super) async fn wait_for(&self, condition: impl FnMut(&Log) -> bool) {
        // The sender is ours, so the channel cannot close.
        let _ = self.log.subscribe().wait_for(condition).await;
    }

    /// Lets go of the messages whose label starts with this, now and from now on.
    pub(crate) fn release(&self, prefix: &str) {
        self.released.send_modify(|prefixes| prefixes.push(prefix.to_owned()));
    }

    /// Records a run, and does as the script says.
    pub(crate) async fn handle(
        &self,
        server: &str,
        script: Script,
        message: &Message,
        attempt: u32,
        id: String,
    ) -> Result<(), HandlerError> {
        let label = label(message);
        let mut run = self.begin(server, message, attempt, id);
        let act = script(&label, attempt);
        if let Act::Hold = act {
            let is_released = |prefixes: &Vec<String>| prefixes.iter().any(|prefix| label.starts_with(prefix));
            let _ = self.released.subscribe().wait_for(is_released).await;
        }
        run.ending = if let Act::Succeed | Act::Hold = act { Status::Succeeded } else { Status::Failed };
        match act {
            Act::Succeed | Act::Hold => Ok(()),
            Act::Fail => Err(HandlerError::new(SCRIPTED_ERROR)),
            Act::Reject => Err(HandlerError::permanent(SCRIPTED_ERROR)),
            // Unlike `panic!`, this prints nothing.
            Act::Panic => std::panic::resume_unwind(Box::new(SCRIPTED_ERROR)),
        }
    }

    fn begin(&self, server: &str, message: &Message, attempt: u32, id: String) -> OpenRun<'_> {
        let mut index = 0;
        self.log.send_modify(|Log(runs)| {
            index = runs.len();
            let alongside = (0..index).filter(|&other| runs[other].status == Status::Running).collect();
            let (server, label, message) = (server.to_owned(), label(message), message.clone());
            runs.push(Run { server, label, message, id, attempt, status: Status::Running, alongside });
        });
        OpenRun { journal: self, index, ending: Status::Cancelled }
    }
}

/// Records how a run ends, even if its future is dropped.
struct OpenRun<'a> {
    journal: &'a Journal,
    index: usize,
    ending: Status,
}

impl Drop for OpenRun<'_> {
    fn drop(&mut self) {
        self.journal.log.send_modify(|Log(runs)| runs[self.index].status = self.ending);
    }
}
