//! One run of `work`'s command, in a process group of its own.
//!
//! The group keeps a terminal's Ctrl-C away from the job, and lets everything that the job started be ended with it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use multibinder::{HandlerError, Message};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdout, Command};

/// `EX_DATAERR` of sysexits.h.
const BAD_INPUT: i32 = 65;
/// The most that any of the brokers takes on its defaults.
const MAX_OUTPUT: usize = 16 << 20;
/// Linux refuses to start a program with a variable of 128 KiB.
const MAX_VARIABLE: usize = 64 << 10;

/// The command, and its runs that are under way.
pub(crate) struct Program {
    name: OsString,
    arguments: Vec<OsString>,
    captures_output: bool,
    groups: Mutex<HashSet<Pid>>,
}

impl Program {
    /// Fails unless the command's first word is an executable file.
    pub(crate) fn find(command: &[OsString], captures_output: bool) -> Result<Self, String> {
        let (name, arguments) = command.split_first().ok_or("a command must follow `--`")?;
        let is_executable =
            |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        if name.as_bytes().contains(&b'/') {
            if !is_executable(name.as_ref()) {
                return Err(format!("cannot run {name:?}: it is not an executable file"));
            }
        } else {
            let directories = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
            if !std::env::split_paths(&directories).any(|directory| is_executable(&directory.join(name))) {
                return Err(format!("cannot run {name:?}: it is not in PATH (for a shell line, use `sh -c '...'`)"));
            }
        }
        Ok(Self { name: name.clone(), arguments: arguments.to_vec(), captures_output, groups: Mutex::default() })
    }

    pub(crate) fn start(&self, message: &Message, id: &str, attempt: u32) -> Result<Job<'_>, String> {
        let mut command = Command::new(&self.name);
        command.args(&self.arguments).process_group(0).stdin(Stdio::piped());
        command.stdout(if self.captures_output { Stdio::piped() } else { Stdio::inherit() });
        command.env("MESSAGE_ATTEMPT", attempt.to_string());
        set_variable(&mut command, "MESSAGE_ID", Some(id.as_bytes()));
        set_variable(&mut command, "MESSAGE_KEY", message.key().map(AsRef::as_ref));

        let child = command.spawn().map_err(|error| {
            let hint =
                if error.kind() == io::ErrorKind::NotFound { " (if it is a script, check its #! line)" } else { "" };
            format!("cannot run {:?}: {error}{hint}", self.name)
        })?;
        let group =
            child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw).ok_or("the job has no process id")?;
        self.groups.lock().insert(group);
        Ok(Job { program: self, child, group })
    }

    /// For when this process is about to end, and will drop no [`Job`].
    pub(crate) fn kill_all(&self) {
        self.groups.lock().drain().for_each(kill);
    }
}

/// Leaves the variable unset if there is no value, or one that the system cannot pass.
fn set_variable(command: &mut Command, name: &str, value: Option<&[u8]>) {
    command.env_remove(name);
    match value {
        Some(value) if value.contains(&0) || value.len() > MAX_VARIABLE => {
            tracing::warn!("{name} is left unset for this job: its value has a NUL byte or is longer than 64 KiB");
        }
        Some(value) => _ = command.env(name, OsStr::from_bytes(value)),
        None => {}
    }
}

fn kill(group: Pid) {
    // It fails if nothing is left of the group, which is the usual case.
    let _ = killpg(group, Signal::SIGKILL);
}

/// A running command. Dropping it kills its whole process group.
pub(crate) struct Job<'a> {
    program: &'a Program,
    child: Child,
    group: Pid,
}

impl Job<'_> {
    /// Feeds it the payload, waits until it has exited and closed a captured stdout, and gives what it wrote there.
    pub(crate) async fn finish(mut self, payload: &[u8]) -> Result<Vec<u8>, HandlerError> {
        let (stdin, stdout) = (self.child.stdin.take(), self.child.stdout.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input: its exit code says how it went.
                let _ = stdin.write_all(payload).await;
            }
            std::future::pending().await
        };
        let exit = async {
            let status = self.child.wait().await?;
            let reason = format!("the command ended with {status}");
            match status.code() {
                Some(0) => Ok(()),
                Some(BAD_INPUT) => Err(HandlerError::permanent(reason)),
                _ => Err(HandlerError::new(reason)),
            }
        };
        tokio::select! {
            ended = async { tokio::try_join!(exit, capture(stdout)) } => ended.map(|((), output)| output),
            never = feed => never,
        }
    }
}

async fn capture(stdout: Option<ChildStdout>) -> Result<Vec<u8>, HandlerError> {
    let mut output = Vec::new();
    if let Some(stdout) = stdout {
        stdout.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut output).await?;
    }
    if output.len() > MAX_OUTPUT {
        return Err(HandlerError::permanent("the command wrote more than the limit of 16 MiB to stdout"));
    }
    Ok(output)
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.program.groups.lock().remove(&self.group) {
            kill(self.group);
        }
    }
}
