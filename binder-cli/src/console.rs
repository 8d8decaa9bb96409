//! Data to stdout; logs and progress to stderr.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::failure::Failure;

/// This command and the `binder_*` crates. The clients under them log again what those report.
const DEFAULT_LOG_FILTER: &str = "multibinder=info,binder_core=info,binder=warn";

/// Draws nothing unless stderr is a terminal.
static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Stderr, with any progress bar moved out of the way.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        PROGRESS.suspend(|| io::stderr().write(bytes))
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(text.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `overrides` are the keys that the command sets by itself, with their values.
pub(crate) fn start_logging(overrides: &'static [(&str, &str)]) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG_FILTER));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| Stderr);
    // Its own complaint about a closed stderr would panic.
    let logger = logger.log_internal_errors(false);
    let logger = if io::stderr().is_terminal() { logger } else { logger.with_ansi(false) };
    logger.finish().with(HideWarningsAbout(overrides)).init();
}

/// A warning about a value that the user did not choose, and cannot change, would only mislead.
struct HideWarningsAbout(&'static [(&'static str, &'static str)]);

impl<S: Subscriber> Layer<S> for HideWarningsAbout {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let mut is_hidden = false;
        if *event.metadata().level() == Level::WARN {
            event.record(&mut |field: &Field, text: &dyn fmt::Debug| {
                let names = |key| format!("{text:?}").contains(&format!("`: `{key}` "));
                is_hidden |= field.name() == "message" && self.0.iter().any(|(key, _)| names(key));
            });
        }
        !is_hidden
    }
}

/// A counter on the terminal, until it is dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(verb: &'static str) -> Self {
        let progress = Self(PROGRESS.add(ProgressBar::no_length().with_prefix(verb)));
        progress.set_template("{spinner} {prefix} {human_pos} in {elapsed}");
        progress
    }

    /// For when the terminal is busy with the data itself.
    pub(crate) fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub(crate) fn show(&self, done: u64, total: Option<u64>) {
        if let (Some(total), None) = (total, self.0.length()) {
            self.0.set_length(total);
            self.set_template("{prefix} {wide_bar} {human_pos}/{human_len}, {eta} left");
        }
        self.0.set_position(done);
    }

    pub(crate) fn clear(&self) {
        self.0.finish_and_clear();
    }

    fn set_template(&self, template: &str) {
        self.0.set_style(ProgressStyle::with_template(template).expect("the templates are constants"));
    }
}

/// Writes and flushes. It blocks while a pipe is full.
pub(crate) fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()).map_err(Failure::writing)
}

/// [`print`] on another thread, so that a slow reader does not cost the connection its heartbeats.
pub(crate) async fn print_aside(bytes: Vec<u8>) -> Result<(), Failure> {
    tokio::task::spawn_blocking(|| print(bytes)).await.map_err(|error| Failure::writing(error.into()))?
}
