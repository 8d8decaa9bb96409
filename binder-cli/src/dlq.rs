//! `multibinder dlq`.

use std::io::IsTerminal;

use multibinder::{DeadLetter, DeadLetterList, DeadLetterQueue};
use tokio::sync::Notify;

use crate::arguments::{Connection, Discard, List, Replay, Selection};
use crate::console::{Progress, print, print_aside};
use crate::failure::Failure;
use crate::record;

const FAILED_AT: &str = "multibinder-failed-at";
/// How many bytes of a key or payload a summary shows, and of an error.
const EXCERPT: usize = 80;
const ERROR_EXCERPT: usize = 300;

fn chosen(connection: &Connection, binding: &str, selection: &Selection) -> Result<DeadLetterQueue, Failure> {
    let queue = connection.sources.app_for(binding)?.dead_letters(binding)?;
    Ok(match selection {
        Selection { text: Some(text), .. } => queue.matching(text),
        Selection { ids, .. } if !ids.is_empty() => queue.with_ids(ids),
        _ => queue,
    })
}

pub(crate) async fn list(arguments: &List) -> Result<(), Failure> {
    let queue = chosen(&arguments.connection, &arguments.binding, &arguments.selection)?;
    let mut letters = arguments.connection.keep_trying(|| queue.list()).await?;
    let listed = print_all(&mut letters, arguments.json).await;
    let closed = letters.close().await;
    tracing::info!("dead letters: {}", listed?);
    Ok(closed?)
}

async fn print_all(letters: &mut DeadLetterList, json: bool) -> Result<u64, Failure> {
    let progress = if std::io::stdout().is_terminal() { Progress::hidden() } else { Progress::new("listed") };
    let mut listed = 0;
    while let Some(letter) = letters.next().await? {
        let line =
            if json { record::write_with_id(Some(&letter.id), &letter.message) } else { summary(&letter).into_bytes() };
        print_aside(line).await?;
        listed += 1;
        progress.show(listed, letters.total());
    }
    Ok(listed)
}

/// One line of tab-separated fields, with `-` for those that it lacks.
fn summary(DeadLetter { id, message, error, attempts, .. }: &DeadLetter) -> String {
    let fields = [
        message.headers().get_str(FAILED_AT).map(|time| time.escape_debug().to_string()),
        attempts.map(|attempts| attempts.to_string()),
        error.as_ref().map(|error| excerpt(error.as_bytes(), ERROR_EXCERPT)),
        message.key().map(|key| excerpt(key, EXCERPT)),
        Some(excerpt(message.payload(), EXCERPT)),
        Some(id.clone()),
    ];
    fields.map(|field| field.unwrap_or_else(|| "-".into())).join("\t") + "\n"
}

/// Quoted and escaped, so that it can neither break the line nor steer the terminal.
fn excerpt(bytes: &[u8], most: usize) -> String {
    let (start, rest) = bytes.split_at(bytes.len().min(most));
    format!("{:?}{}", String::from_utf8_lossy(start), if rest.is_empty() { "" } else { "..." })
}

pub(crate) async fn replay(arguments: &Replay) -> Result<(), Failure> {
    let queue = chosen(&arguments.connection, &arguments.binding, &arguments.selection)?;
    remove(&arguments.connection, "replayed", async |progress| queue.replay(arguments.limit, progress).await).await
}

pub(crate) async fn discard(arguments: &Discard) -> Result<(), Failure> {
    let queue = chosen(&arguments.connection, &arguments.binding, &arguments.selection)?;
    remove(&arguments.connection, "dropped", async |progress| queue.discard(None, progress).await).await
}

/// Runs a replay or a drop, and prints how many it did.
async fn remove(
    connection: &Connection,
    verb: &'static str,
    removal: impl AsyncFn(&dyn Fn(u64, Option<u64>)) -> multibinder::Result<u64>,
) -> Result<(), Failure> {
    let (progress, connected) = (Progress::new(verb), Notify::new());
    let report = |done, total| {
        connected.notify_one();
        progress.show(done, total);
    };
    // `--connect-timeout` covers the time until the first report of progress. The rest takes as long as it takes.
    let begin = async || {
        let mut running = Box::pin(removal(&report));
        tokio::select! {
            biased;
            () = connected.notified() => Ok(Begun::Running(running)),
            done = &mut running => done.map(Begun::Finished),
        }
    };
    let done = match connection.keep_trying(begin).await? {
        Begun::Running(running) => running.await?,
        Begun::Finished(done) => done,
    };
    progress.clear();
    print(format!("{done}\n"))
}

enum Begun<F> {
    Running(F),
    Finished(u64),
}
