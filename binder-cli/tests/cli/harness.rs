//! Runs the real command in a directory of its own, on a destination of its own.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use testkit::{Broker, eventually, eventually_some, fresh};

/// Makes `name::rabbit`, `name::kafka` and so on of each `async fn name(broker: Broker)`: on the brokers that are listed
/// first, or else on all but SQS, whose emulator is slow.
macro_rules! on_each_broker {
    ($($name:ident),+ $(,)?) => {
        on_each_broker!([rabbit Rabbit, kafka Kafka, pulsar Pulsar, postgres Postgres, nats Nats]: $($name),+);
    };
    ([$($test:ident $broker:ident),+]: $name:ident) => {
        mod $name {$(
            #[tokio::test]
            async fn $test() {
                super::$name(testkit::Broker::$broker).await
            }
        )+}
    };
    ($brokers:tt: $($name:ident),+ $(,)?) => {
        $(on_each_broker!($brokers: $name);)+
    };
}
pub(crate) use on_each_broker;

/// A job that runs until its payload is [released](Site::release), or its directory is gone.
///
/// `started` and `finished` get a line for it: the payload, and the name that the server was given.
const SLOW_JOB: &str = r#"
job=$(cat)
echo $$ > "pid-$job"
echo "$job $1" >> started
until [ -e "release-$job" ]; do
  [ -e started ] || exit 1
  sleep 0.2
done
echo "$job $1" >> finished
"#;

/// A working directory with a `bindings.yaml`.
pub(crate) struct Site {
    directory: TempDir,
    /// The destination of `in` and `out`.
    pub(crate) destination: String,
    pub(crate) group: String,
    runs: AtomicU32,
}

impl Site {
    pub(crate) fn with_config(yaml: &str) -> Self {
        let (directory, runs) = (TempDir::new().unwrap(), AtomicU32::new(0));
        let site = Self { directory, destination: fresh("cli"), group: fresh("group"), runs };
        site.write("bindings.yaml", yaml);
        site
    }

    /// `out` sends to `in`, which has these `consumer` keys, and to `other-in` of another group. `results-out` sends to
    /// `results-in`. Nothing is provisioned.
    pub(crate) fn unprovisioned(header: &str, consumer: &str) -> Self {
        let site = Self::with_config("");
        let Self { destination, group, .. } = &site;
        // Kafka's group members share partitions, and each partition costs the broker time to make.
        let partitions = if header.contains("default-binder: kafka") { ", partition-count: 4" } else { "" };
        let bindings = format!(
            "bindings:
  in: {{ destination: {destination}, group: {group}{partitions}, consumer: {{ {consumer} }} }}
  other-in: {{ destination: {destination}, group: {group}-other{partitions} }}
  out: {{ destination: {destination}{partitions}, producer: {{ required-groups: [{group}] }} }}
  results-in: {{ destination: {destination}-results, group: {group}-results{partitions} }}
  results-out: {{ destination: {destination}-results{partitions}, producer: {{ required-groups: [{group}-results] }} }}
"
        );
        // The group notices a member that was killed only by its silence.
        let defaults = "defaults: { consumer: { backoff: { initial: 10ms }, \
                        kafka: { properties: { session.timeout.ms: 10000, heartbeat.interval.ms: 500 } } } }\n";
        site.write("bindings.yaml", format!("{header}{defaults}{bindings}"));
        site.write("slow-job", SLOW_JOB);
        site
    }

    pub(crate) fn on(broker: Broker, consumer: &str) -> Self {
        Self::unprovisioned(&broker.config_header(), consumer)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The whole lines of a file, which need not exist yet.
    pub(crate) fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
    }

    pub(crate) async fn wait_for_lines(&self, name: &str, count: usize) -> Vec<String> {
        let enough = async || Some(self.lines(name)).filter(|lines| lines.len() >= count);
        eventually_some(&format!("{count} lines in `{name}`"), enough).await
    }

    /// The command with these space-separated arguments, for a test that has more to set.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_multibinder"));
        let mut arguments: Vec<_> = arguments.split_whitespace().collect();
        let connects = ["provision", "send", "receive", "work", "dlq", "status", "bridge", "relay"]
            .iter()
            .any(|it| arguments.first() == Some(it));
        if connects && !arguments.contains(&"--connect-timeout") {
            let end_of_flags = arguments.iter().position(|argument| *argument == "--").unwrap_or(arguments.len());
            arguments.insert(end_of_flags, "--connect-timeout=2m");
        }
        // Its own process group, as a shell gives it.
        command.args(arguments).current_dir(&self.directory).env_remove("RUST_LOG").process_group(0);
        command.stdin(Stdio::null());
        command
    }

    /// Starts the command, with stderr and, unless one is given, stdout going to files.
    pub(crate) fn spawn(&self, command: &mut Command, stdout: Option<Stdio>) -> Process {
        let run = self.runs.fetch_add(1, Ordering::Relaxed);
        let [out, err] = ["out", "err"].map(|stream| self.path(&format!("run-{run}.{stream}")));
        let out_file = File::create(&out).unwrap();
        command.stdout(stdout.unwrap_or(out_file.into())).stderr(File::create(&err).unwrap());
        let description = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Process { child: command.spawn().unwrap(), out, err, description }
    }

    pub(crate) fn start(&self, arguments: &str) -> Process {
        self.spawn(&mut self.command(arguments), None)
    }

    pub(crate) async fn run(&self, arguments: &str) -> Outcome {
        self.start(arguments).wait().await
    }

    pub(crate) async fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
        self.write("input", input);
        self.spawn(self.command(arguments).stdin(File::open(self.path("input")).unwrap()), None).wait().await
    }

    /// Sends each item to `out`.
    pub(crate) async fn send(&self, payloads: impl IntoIterator<Item: ToString>) {
        let input: String = payloads.into_iter().map(|payload| payload.to_string() + "\n").collect();
        self.feed("send out", input).await.succeeded();
    }

    /// Starts `work` with a shell script as its job, and waits until it is up.
    pub(crate) async fn work(&self, flags: &str, script: &str) -> Process {
        self.spawn(self.command(&format!("work in {flags} -- sh -c")).arg(script), None).until_up().await
    }

    /// Starts `work` on [`SLOW_JOB`], with `overrides` of the `consumer` keys, and waits until it is up.
    pub(crate) async fn server(&self, name: &str, overrides: &str) -> Process {
        self.write(&format!("{name}.yaml"), format!("bindings: {{ in: {{ consumer: {{ {overrides} }} }} }}"));
        self.start(&format!("work in -c bindings.yaml -c {name}.yaml -- sh slow-job {name}")).until_up().await
    }

    pub(crate) fn release(&self, jobs: impl IntoIterator<Item: ToString>) {
        jobs.into_iter().for_each(|job| self.write(&format!("release-{}", job.to_string()), ""));
    }

    /// Everything that the binding's group still has, sorted. It sends a marker down each partition and reads up to
    /// those, so no silence has to be taken for the end.
    pub(crate) async fn remaining(&self, binding: &str) -> Vec<String> {
        const MARKERS: usize = 4;
        // The group may also have the markers of a call for another group.
        let marker = fresh("marker");
        self.send([&marker; MARKERS]).await;
        self.write("in-order.yaml", format!("bindings.{binding}.consumer: {{ concurrency: 1, distribution: shared }}"));
        let receiver = self.start(&format!("receive {binding} -c bindings.yaml -c in-order.yaml"));
        eventually("the markers", async || receiver.stdout().matches(&marker).count() >= MARKERS).await;
        sorted(receiver.stop().await.lines().into_iter().filter(|line| !line.starts_with("marker")))
    }

    pub(crate) async fn dead_letters(&self) -> Vec<Value> {
        self.run("dlq list in --json").await.succeeded().records()
    }

    pub(crate) async fn wait_for_dead_letters(&self, count: usize) -> Vec<Value> {
        let enough = async || Some(self.dead_letters().await).filter(|letters| letters.len() >= count);
        eventually_some(&format!("{count} dead letters"), enough).await
    }

    /// Waits until the process whose id is in this file has ended.
    pub(crate) async fn wait_until_ended(&self, pid_file: &str) {
        let pid = self.wait_for_lines(pid_file, 1).await.remove(0);
        // An orphan stays a zombie where nothing reaps it, as in some containers.
        let is_running = || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        eventually(&format!("the process in `{pid_file}` to end"), async || !is_running()).await;
    }
}

/// A run of the command, killed when this is dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    out: PathBuf,
    err: PathBuf,
    description: String,
}

impl Process {
    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.out).unwrap()).into_owned()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.err).unwrap_or_default()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) async fn wait_for_log(&mut self, text: &str) {
        eventually(&format!("{text:?} on stderr"), async || {
            let ended = self.has_ended();
            let found = self.stderr().contains(text);
            assert!(found || !ended, "it ended without logging {text:?}");
            found
        })
        .await;
    }

    async fn until_up(mut self) -> Self {
        self.wait_for_log("waiting for jobs").await;
        self
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// What a terminal does: SIGINT to the whole process group.
    pub(crate) fn press_ctrl_c(&self) {
        killpg(self.pid(), Signal::SIGINT).unwrap();
    }

    pub(crate) async fn wait(mut self) -> Outcome {
        let what = format!("{} to end", self.description);
        let status = eventually_some(&what, async || self.child.try_wait().unwrap()).await;
        Outcome { status, stdout: fs::read(&self.out).unwrap(), stderr: self.stderr() }
    }

    /// SIGTERM, which must end it with success.
    pub(crate) async fn stop(self) -> Outcome {
        self.signal(Signal::SIGTERM);
        self.wait().await.succeeded()
    }

    pub(crate) async fn kill(self) {
        self.signal(Signal::SIGKILL);
        self.wait().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- stderr of {}\n{}", self.description, self.stderr());
        }
    }
}

pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self
    }

    /// Asserts the exit code, that stdout is empty, and that the one error has each of these in it.
    #[track_caller]
    pub(crate) fn failed(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}", self.stderr);
        assert_eq!(self.text(), "");
        let start = self.stderr.match_indices("error: ").find(|(at, _)| *at == 0 || self.stderr[..*at].ends_with('\n'));
        let error = &self.stderr[start.unwrap_or_else(|| panic!("no error in: {}", self.stderr)).0..];
        for part in parts {
            assert!(error.contains(part), "{part:?} is not in: {error}");
        }
        self
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.text().lines().map(String::from).collect()
    }

    pub(crate) fn records(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub(crate) fn sorted(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
    let mut texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.sort();
    texts
}

pub(crate) fn payloads(records: &[Value]) -> Vec<String> {
    sorted(records.iter().map(|record| record["payload"].as_str().unwrap()))
}
