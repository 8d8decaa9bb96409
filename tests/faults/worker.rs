//! Worker processes: this binary, run again with other arguments. Each reports on stdout, and ends with its parent.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use multibinder::{App, Config};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::jobs;

const FLAG: &str = "--worker";
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a drainer's handlers are stuck at first, which gives every buffer the time to fill.
const STUCK_FOR: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    /// Runs [`jobs::process`] from `jobs-in` to `results-out`.
    Processor,
    /// Takes the messages of `jobs-in`, and counts them.
    Drainer,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) ready: bool,
    pub(crate) drained: usize,
}

pub(crate) struct Worker {
    child: Child,
    reports: watch::Receiver<Option<Report>>,
}

impl Worker {
    /// Starts one, configured by these layers of YAML.
    pub(crate) fn spawn(role: Role, layers: &[String]) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg(FLAG).arg(serde_json::to_string(&(role, layers)).unwrap());
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, reports) = watch::channel(None);
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                sender.send_replace(Some(serde_json::from_str(&line).unwrap()));
            }
        });
        Self { child, reports }
    }

    /// Its latest report, if it has made one. A worker that has ended by itself fails the test.
    pub(crate) fn report(&self) -> Option<Report> {
        assert!(self.reports.has_changed().is_ok(), "a worker ended without being killed");
        *self.reports.borrow()
    }

    /// Sends it SIGKILL.
    pub(crate) async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// The most memory that it has had resident, in KiB.
    pub(crate) fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        let figure = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        figure.unwrap().trim().parse().unwrap()
    }
}

pub(crate) fn app(layers: &[String]) -> App {
    App::new(layers.iter().fold(Config::builder(), |config, layer| config.yaml(layer)).build().unwrap())
}

/// The work of this process, if it is a worker.
pub(crate) fn requested() -> Option<impl Future<Output = ()>> {
    let orders = std::env::args().skip_while(|argument| argument != FLAG).nth(1)?;
    let (role, layers) = serde_json::from_str(&orders).unwrap();
    Some(work(role, layers))
}

async fn work(role: Role, layers: Vec<String>) {
    let drained = Arc::new(AtomicUsize::new(0));
    let app = match role {
        Role::Processor => app(&layers).process("jobs-in", "results-out", jobs::process),
        Role::Drainer => {
            let (drained, unstuck) = (drained.clone(), Instant::now() + STUCK_FOR);
            app(&layers).consume("jobs-in", move || {
                let drained = drained.clone();
                async move {
                    if Instant::now() < unstuck {
                        sleep_until(unstuck).await;
                    }
                    drained.fetch_add(1, Ordering::Relaxed);
                }
            })
        }
    };
    let service = app.start().await.unwrap();
    loop {
        let health = service.health();
        assert!(health.is_live(), "no fault may fail liveness: {health:?}");
        let report = Report { ready: health.is_ready(), drained: drained.load(Ordering::Relaxed) };
        // Once the parent is gone, this panics.
        println!("{}", serde_json::to_string(&report).unwrap());
        sleep(REPORT_INTERVAL).await;
    }
}
