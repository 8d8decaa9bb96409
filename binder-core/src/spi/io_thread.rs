use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

/// A tokio runtime on a thread of its own, for a binder's sockets and heartbeats, which must go on while handlers keep
/// the host's runtime busy. Dropping it cancels its tasks, without blocking.
#[derive(Debug)]
pub struct IoThread {
    handle: Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl IoThread {
    /// Starts a thread with this name.
    pub fn start(name: &str) -> Result<Self> {
        let failed = |source| Error::new(ErrorKind::Other, "cannot start a thread").with_source(source);
        let (stop, stopped) = oneshot::channel();
        let (hand_over, handed_over) = std::sync::mpsc::channel();
        // Built on its own thread, because dropping a runtime inside another panics.
        let run = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = hand_over.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
                runtime.shutdown_background();
            }
            Err(error) => drop(hand_over.send(Err(error))),
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(run).map_err(failed)?;
        let handle = handed_over.recv().map_err(std::io::Error::other).flatten().map_err(failed)?;
        Ok(Self { handle, _stop_on_drop: stop })
    }

    /// The runtime, to spawn on.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}
