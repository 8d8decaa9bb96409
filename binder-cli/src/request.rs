//! `multibinder request`.

use std::time::Duration;

use multibinder::{BoxError, Message, Sender};
use tokio::io::BufReader;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::JoinHandle;

use crate::arguments::Request;
use crate::console::print_aside;
use crate::failure::Failure;
use crate::lines::Lines;
use crate::record;
use crate::send::MAX_BYTES;
use crate::signals::Signals;

struct Unanswered<'a> {
    line: u64,
    reply: JoinHandle<multibinder::Result<Message>>,
    _place: SemaphorePermit<'a>,
}

pub(crate) async fn run(arguments: &Request) -> Result<(), Failure> {
    let (service, sender) = arguments.connection.sender(&arguments.binding).await?;
    Signals::around(async |signals| {
        let places = Semaphore::new(arguments.in_flight.into());
        let (unanswered, oldest_first) = mpsc::unbounded_channel();
        // A bad line or a signal ends the reading only: the lines before it still get their replies.
        let reading = async {
            tokio::select! {
                outcome = read(arguments, &sender, &places, unanswered) => Ok(outcome),
                () = signals.first() => Ok(Err(Failure::Runtime("interrupted".to_owned()))),
            }
        };
        let outcome = tokio::try_join!(reading, write(oldest_first, arguments.json));
        let closed = service.shutdown_within(Duration::ZERO).await;
        outcome?.0.and(closed.map_err(Failure::from))
    })
    .await
}

async fn read<'a>(
    arguments: &Request,
    sender: &Sender,
    places: &'a Semaphore,
    unanswered: mpsc::UnboundedSender<Unanswered<'a>>,
) -> Result<(), Failure> {
    let mut lines = Lines::new(BufReader::new(tokio::io::stdin()), MAX_BYTES);
    let outcome: Result<(), BoxError> = async {
        while let Some(line) = lines.next().await? {
            if arguments.json && line.trim_ascii().is_empty() {
                continue;
            }
            let message = if arguments.json { record::read(&line)? } else { Message::new(line) };
            let (_place, sender) = (places.acquire().await?, sender.clone());
            let reply = tokio::spawn(async move { sender.request(message).await });
            let _ = unanswered.send(Unanswered { line: lines.number(), reply, _place });
        }
        Ok(())
    }
    .await;
    outcome.map_err(|problem| Failure::Runtime(format!("line {}: {problem}", lines.number())))
}

async fn write(mut oldest_first: mpsc::UnboundedReceiver<Unanswered<'_>>, json: bool) -> Result<(), Failure> {
    while let Some(Unanswered { line, reply, _place }) = oldest_first.recv().await {
        let failed =
            |error: BoxError| Failure::Runtime(format!("line {line}: {error}; some after it may have been sent"));
        let reply = reply.await.map_err(|error| failed(error.into()))?.map_err(|error| failed(error.into()))?;
        let newline: &[u8] = if reply.payload().ends_with(b"\n") { b"" } else { b"\n" };
        print_aside(if json { record::write(&reply) } else { [reply.payload(), newline].concat() }).await?;
    }
    Ok(())
}
