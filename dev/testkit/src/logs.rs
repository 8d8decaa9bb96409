use std::io;
use std::sync::{Mutex, Once};

use tracing_subscriber::EnvFilter;

use crate::eventually_some;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The events that this process has logged since [`Logs::capture`], one line each: level, spans, target, message and
/// fields.
///
/// The subscriber is global, because the code under test logs from its own tasks and threads. A test therefore sees
/// its neighbours' lines too, and picks out its own by a [`fresh`](crate::fresh) name. The level is `info` unless
/// `RUST_LOG` adds to it, and a failing test shows its lines.
pub struct Logs {
    first: usize,
}

impl Logs {
    /// Starts capturing. Nothing else in the test binary may install a global subscriber.
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let filter = EnvFilter::new(format!("info,{}", std::env::var("RUST_LOG").unwrap_or_default()));
            tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(|| Recorder).init();
        });
        Self { first: LINES.lock().unwrap().len() }
    }

    /// The lines that contain every one of `words`, such as `["WARN", &binding]`.
    pub fn matching(&self, words: &[&str]) -> Vec<String> {
        let lines = LINES.lock().unwrap();
        lines[self.first..].iter().filter(|line| words.iter().all(|word| line.contains(word))).cloned().collect()
    }

    /// Waits for a line that contains every one of `words`, and returns the first.
    pub async fn wait_for(&self, words: &[&str]) -> String {
        eventually_some(&format!("a log line with {words:?}"), async || self.matching(words).into_iter().next()).await
    }
}

/// The subscriber hands over each event in a single write.
struct Recorder;

impl io::Write for Recorder {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event).trim_end().to_owned();
        eprintln!("{line}");
        LINES.lock().unwrap().push(line);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
