//! `multibinder dlq`.

use std::io::IsTerminal;

use multibinder::{DeadLetter, DeadLetterList};
use tokio::sync::Notify;

use crate::arguments::{List, Replay};
use crate::console::{Progress, print, print_aside};
use crate::failure::Failure;
use crate::record;

const FAILED_AT: &str = "multibinder-failed-at";
/// How many bytes of a key or payload a summary shows, and of an error.
const EXCERPT: usize = 80;
const ERROR_EXCERPT: usize = 300;

pub(crate) async fn list(arguments: &List) -> Result<(), Failure> {
    let queue = arguments.connection.sources.app_for(&arguments.binding)?.dead_letters(&arguments.binding)?;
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
        print_aside(if json { record::write(&letter.message) } else { summary(&letter).into_bytes() }).await?;
        listed += 1;
        progress.show(listed, letters.total());
    }
    Ok(listed)
}

/// One line of tab-separated fields, with `-` for those that it lacks.
fn summary(DeadLetter { message, error, attempts, .. }: &DeadLetter) -> String {
    let fields = [
        message.headers().get_str(FAILED_AT).map(|time| time.escape_debug().to_string()),
        attempts.map(|attempts| attempts.to_string()),
        error.as_ref().map(|error| excerpt(error.as_bytes(), ERROR_EXCERPT)),
        message.key().map(|key| excerpt(key, EXCERPT)),
        Some(excerpt(message.payload(), EXCERPT)),
    ];
    fields.map(|field| field.unwrap_or_else(|| "-".into())).join("\t") + "\n"
}

/// Quoted and escaped, so that it can neither break the line nor steer the terminal.
fn excerpt(bytes: &[u8], most: usize) -> String {
    let (start, rest) = bytes.split_at(bytes.len().min(most));
    format!("{:?}{}", String::from_utf8_lossy(start), if rest.is_empty() { "" } else { "..." })
}

pub(crate) async fn replay(arguments: &Replay) -> Result<(), Failure> {
    let queue = arguments.connection.sources.app_for(&arguments.binding)?.dead_letters(&arguments.binding)?;
    let (progress, connected) = (Progress::new("replayed"), Notify::new());
    // `--connect-timeout` covers the time until the first report of progress. The rest takes as long as it takes.
    let begin = async || {
        let mut replay = Box::pin(queue.replay(arguments.limit, |done, total| {
            connected.notify_one();
            progress.show(done, total);
        }));
        tokio::select! {
            biased;
            () = connected.notified() => Ok(Begun::Running(replay)),
            replayed = &mut replay => replayed.map(Begun::Finished),
        }
    };
    let replayed = match arguments.connection.keep_trying(begin).await? {
        Begun::Running(replay) => replay.await?,
        Begun::Finished(replayed) => replayed,
    };
    progress.clear();
    print(format!("{replayed}\n"))
}

enum Begun<F> {
    Running(F),
    Finished(u64),
}
