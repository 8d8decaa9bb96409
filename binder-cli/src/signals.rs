//! SIGINT and SIGTERM: the first asks a command to finish, and the second ends it.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::failure::Failure;

/// How many signals have come.
pub(crate) struct Signals(watch::Receiver<u8>);

impl Signals {
    /// Runs a command that finishes by itself after the first signal, and abandons it at the second.
    pub(crate) async fn around(command: impl AsyncFnOnce(&Self) -> Result<(), Failure>) -> Result<(), Failure> {
        let catch = |kind| signal(kind).map_err(|error| Failure::Runtime(format!("cannot catch signals: {error}")));
        let (mut interrupt, mut terminate) = (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
        let (count, signals) = watch::channel(0);
        let two_signals = async {
            for seen in 1..=2 {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                count.send_replace(seen);
            }
        };
        let signals = Self(signals);
        tokio::select! {
            outcome = command(&signals) => outcome,
            () = two_signals => Err(Failure::Runtime("ended at once by a second signal".into())),
        }
    }

    pub(crate) async fn first(&self) {
        // The sender outlives the command.
        let _ = self.0.clone().wait_for(|seen| *seen > 0).await;
    }
}
