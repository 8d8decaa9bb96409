//! Worker processes: this binary, run again with other arguments. Each reports on stdout, and ends with its parent.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use multibinder::{App, Config, Message};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::transfers::bank;
use crate::waiting::roles::{self, Orders};
use crate::{jobs, warnings};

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
    /// Runs [`jobs::record`] on `jobs-in`, with this file.
    Recorder(PathBuf),
    /// Runs [`roles::schedule`] on `jobs-out`.
    Scheduler(Orders),
    /// Runs [`roles::retrier`].
    Retrier(Orders),
    /// Runs [`bank::service`] on the database at this URL.
    Bank(String),
    /// Relays the outbox of `transfers-out`.
    Relay,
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
                let (report, logged): (Report, Vec<String>) = serde_json::from_str(&line).unwrap();
                logged.into_iter().for_each(warnings::record);
                sender.send_replace(Some(report));
            }
        });
        Self { child, reports }
    }

    /// Its latest report, if it has made one. A worker that has ended by itself fails the test.
    pub(crate) fn report(&self) -> Option<Report> {
        assert!(self.reports.has_changed().is_ok(), "a worker ended without being killed");
        *self.reports.borrow()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.report().is_some_and(|report| report.ready)
    }

    /// Sends it SIGKILL.
    pub(crate) async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// Sends it SIGTERM, and waits for it to drain and end.
    pub(crate) async fn stop(&mut self) {
        kill(Pid::from_raw(self.child.id().unwrap() as i32), Signal::SIGTERM).unwrap();
        let status = testkit::within("a worker to drain", self.child.wait()).await.unwrap();
        assert!(status.success(), "a worker ended with {status}");
    }

    pub(crate) fn peak_memory(&self) -> u64 {
        peak_memory(self.child.id().unwrap())
    }
}

/// The most memory that a process has had resident, in KiB.
pub(crate) fn peak_memory(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    figure.unwrap().trim().parse().unwrap()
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
    let (mut scheduled, mut _tellers) = (None, None);
    let app = match role {
        Role::Scheduler(orders) => {
            let app = app(&layers);
            scheduled = Some(roles::schedule(app.sender("jobs-out").unwrap(), orders));
            app
        }
        Role::Retrier(orders) => roles::retrier(app(&layers), &orders),
        Role::Bank(url) => {
            let (app, tellers) = bank::service(app(&layers), &url);
            _tellers = Some(tellers);
            app
        }
        Role::Relay => app(&layers).relay("transfers-out"),
        Role::Processor => app(&layers).process("jobs-in", "results-out", jobs::process),
        Role::Recorder(path) => {
            let file = Arc::new(File::options().append(true).open(path).unwrap());
            app(&layers).consume("jobs-in", move |job: Message| {
                let file = file.clone();
                async move { jobs::record(&file, job).await }
            })
        }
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
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let service = app.start().await.unwrap();
    tokio::spawn(warnings::follow_health(service.clone()));
    let _sending = scheduled.map(tokio::spawn);
    loop {
        let health = service.health();
        assert!(health.is_live(), "no fault may fail liveness: {health:?}");
        let report = Report { ready: health.is_ready(), drained: drained.load(Ordering::Relaxed) };
        // Once the parent is gone, this panics.
        println!("{}", serde_json::to_string(&(report, warnings::take())).unwrap());
        if timeout(REPORT_INTERVAL, terminate.recv()).await.is_ok() {
            return service.shutdown().await.unwrap();
        }
    }
}
