//! `multibinder send`.

use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use multibinder::{Confirmation, Message, Sender};
use tokio::io::BufReader;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::arguments::Send;
use crate::console::Progress;
use crate::failure::Failure;
use crate::lines::Lines;
use crate::record;
use crate::signals::Signals;

/// The longest line, and the most bytes of lines that wait for their confirmation.
pub(crate) const MAX_BYTES: usize = 64 << 20;
/// The most lines that wait for their confirmation, however short they are.
const MAX_UNCONFIRMED: usize = 16 << 10;
const READ_SIZE: usize = 64 << 10;

struct Unconfirmed<'a> {
    line: u64,
    confirmation: Confirmation,
    _bytes: SemaphorePermit<'a>,
}

pub(crate) async fn run(arguments: &Send) -> Result<(), Failure> {
    let (service, sender) = arguments.connection.sender(&arguments.binding).await?;
    Signals::around(async |signals| {
        let outcome = pipe(arguments, &sender, signals).await;
        // Whatever is still unconfirmed is reported as such, so nothing is left to wait for.
        let closed = service.shutdown_within(Duration::ZERO).await;
        tracing::info!("messages sent and confirmed: {}", outcome?);
        Ok(closed?)
    })
    .await
}

/// Sends all of stdin, and says how many messages that was.
async fn pipe(arguments: &Send, sender: &Sender, signals: &Signals) -> Result<u64, Failure> {
    let budget = Semaphore::new(MAX_BYTES);
    let (unconfirmed, oldest_first) = mpsc::channel(MAX_UNCONFIRMED);
    // A bad line or a signal ends the reading only: the lines before it are still seen through.
    let reading = async {
        tokio::select! {
            outcome = read(arguments, sender, &budget, unconfirmed) => Ok(outcome),
            () = signals.first() => Ok(Err("interrupted".to_owned())),
        }
    };
    match tokio::try_join!(reading, confirm(oldest_first))? {
        (Ok(()), sent) => Ok(sent),
        (Err(problem), sent) => {
            Err(Failure::Runtime(format!("{problem}; messages sent and confirmed before that: {sent}")))
        }
    }
}

async fn read<'a>(
    arguments: &Send,
    sender: &Sender,
    budget: &'a Semaphore,
    unconfirmed: mpsc::Sender<Unconfirmed<'a>>,
) -> Result<(), String> {
    let mut lines = Lines::new(BufReader::with_capacity(READ_SIZE, tokio::io::stdin()), MAX_BYTES);
    let outcome: Result<(), multibinder::BoxError> = async {
        while let Some(line) = lines.next().await? {
            if arguments.json && line.trim_ascii().is_empty() {
                continue;
            }
            let _bytes = budget.acquire_many(line.len().try_into()?).await?;
            let place = unconfirmed.reserve().await?;
            let message = if arguments.json { record::read(&line)? } else { Message::new(line) };
            let confirmation = sender.enqueue(with_flags(message, arguments)).await?;
            place.send(Unconfirmed { line: lines.number(), confirmation, _bytes });
        }
        Ok(())
    }
    .await;
    outcome.map_err(|problem| format!("line {}: {problem}", lines.number()))
}

async fn confirm(mut oldest_first: mpsc::Receiver<Unconfirmed<'_>>) -> Result<u64, Failure> {
    let progress = if std::io::stdin().is_terminal() { Progress::hidden() } else { Progress::new("sent") };
    let mut sent = 0;
    while let Some(Unconfirmed { line, confirmation, _bytes }) = oldest_first.recv().await {
        confirmation.await.map_err(|error| {
            Failure::Runtime(format!(
                "line {line}: {error}; the lines before it were confirmed, and some after it may have been sent"
            ))
        })?;
        sent += 1;
        progress.show(sent, None);
    }
    Ok(sent)
}

/// Fills in from the flags what the line did not say.
fn with_flags(mut message: Message, flags: &Send) -> Message {
    if let (None, Some(key)) = (message.key(), &flags.key) {
        message = message.with_key(key.as_bytes().to_vec());
    }
    if let (None, Some(priority)) = (message.priority(), flags.priority) {
        message = message.with_priority(priority);
    }
    if let (None, Some(delay)) = (message.delay(), flags.delay) {
        message = message.deliver_after(delay);
    }
    // Backwards, so that the last of a repeated flag wins.
    for (name, value) in flags.headers.iter().rev() {
        if message.headers().get(name).is_none() {
            message = message.with_header(name.as_str(), value.as_str());
        }
    }
    message
}
