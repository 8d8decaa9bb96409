//! The calls to AWS. The SDK's types go no further than this module.

mod connect;
mod error;
mod queue;
mod sink;
mod topic;

use std::sync::{Arc, Weak};
use std::time::Duration;

use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use binder_core::spi::{BinderSpec, Connection, IoThread};
use binder_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::connect::Services;
pub(crate) use self::error::{Answer, Cause, Failure};
pub(crate) use self::queue::{LONGEST_POLL, Queue, Received, Settings};
pub(crate) use self::sink::{BATCH_BYTES, Entry, Sink};
pub(crate) use self::topic::Topic;
use crate::options::BinderOptions;

/// The most messages in one call.
pub(crate) const BATCH: usize = 10;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// One binder's access to AWS. Its thread runs for as long as any task holds it, so what was begun is finished.
pub(crate) struct Client {
    services: Services,
    thread: IoThread,
    account: OnceCell<Account>,
    link: Mutex<Link>,
}

struct Account {
    partition: String,
    id: String,
}

/// What the latest calls say of the way to AWS, to which there is no one connection.
#[derive(Default)]
struct Link {
    outage: Option<Error>,
    is_probed: bool,
    round_trip: Option<Duration>,
}

impl Client {
    pub(crate) async fn connect(spec: &BinderSpec, options: &BinderOptions) -> Result<Arc<Self>> {
        let thread = IoThread::start("multibinder-sqs")?;
        let loaded = AbortOnDropHandle::new(thread.handle().spawn(Services::load(spec, options)?)).await;
        let services =
            loaded.map_err(|cause| Error::new(ErrorKind::Other, "the AWS SDK failed").with_source(cause))??;
        let client = Arc::new(Self { services, thread, account: OnceCell::new(), link: Mutex::default() });
        match client.probe().await {
            Err(failure) if failure.to_string().contains("invalid peer certificate") => {
                Err(Error::new(ErrorKind::Authentication, failure.to_string()))
            }
            Err(failure) if matches!(failure.cause, Cause::Unavailable | Cause::Unauthenticated) => Err(failure.into()),
            _ => Ok(client),
        }
    }

    /// Runs a task where busy handlers cannot hold it up.
    pub(crate) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.thread.handle().spawn(task)
    }

    pub(crate) fn connection(&self) -> Connection {
        self.link.lock().outage.clone().map_or(Connection::Up, Connection::Recovering)
    }

    /// About how long a call takes that waits for nothing.
    pub(crate) fn round_trip(&self) -> Duration {
        self.link.lock().round_trip.unwrap_or(Duration::from_millis(10))
    }

    /// How long a batch that is not full may wait for more. AWS charges as much for it as for a full one.
    pub(crate) fn linger(&self) -> Duration {
        (2 * self.round_trip()).clamp(Duration::from_millis(25), Duration::from_millis(250))
    }

    pub(crate) fn region(&self) -> &str {
        &self.services.region
    }

    /// The ARN of one of this account's topics or queues.
    pub(crate) async fn arn(self: &Arc<Self>, service: &str, name: &str) -> Answer<String> {
        let ask = || async {
            let request = self.services.sts.get_caller_identity().send();
            let caller = self.call("sts:GetCallerIdentity", "the account", request).await?;
            match caller.arn().unwrap_or_default().split(':').collect::<Vec<_>>()[..] {
                [_, partition, _, _, id, ..] => Ok(Account { partition: partition.to_owned(), id: id.to_owned() }),
                _ => Err(Failure::new(Cause::Invalid, "sts:GetCallerIdentity named no account")),
            }
        };
        let Account { partition, id } = self.account.get_or_try_init(ask).await?;
        Ok(format!("arn:{partition}:{service}:{}:{id}:{name}", self.services.region))
    }

    async fn call<T, E>(
        self: &Arc<Self>,
        action: &str,
        subject: &str,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>> + Send + 'static,
    ) -> Answer<T>
    where
        T: Send + 'static,
        E: ProvideErrorMetadata + std::error::Error + Send + 'static,
    {
        let answer = match AbortOnDropHandle::new(self.spawn(Box::pin(request))).await {
            Ok(answer) => answer.map_err(|error| Failure::of_call(action, subject, &error)),
            Err(_) => Err(Failure::new(Cause::Unavailable, format!("{action} on {subject}: the AWS SDK panicked"))),
        };
        self.note_outage(answer.as_ref().err().filter(|failure| failure.cause == Cause::Unavailable));
        answer
    }

    fn note_round_trip(&self, latest: Duration) {
        let round_trip = &mut self.link.lock().round_trip;
        *round_trip = Some(round_trip.map_or(latest, |mean| (3 * mean + latest.min(4 * mean)) / 4));
    }

    fn note_outage(self: &Arc<Self>, failure: Option<&Failure>) {
        let mut link = self.link.lock();
        link.outage = failure.cloned().map(Error::from);
        if link.outage.is_some() && !std::mem::replace(&mut link.is_probed, true) {
            self.spawn(Self::probe_until_up(Arc::downgrade(self)));
        }
    }

    /// Any answer shows that SQS is there, a refusal too, so this needs no permission.
    async fn probe(self: &Arc<Self>) -> Answer<()> {
        let request = self.services.sqs.get_queue_url().queue_name("multibinder-probe").send();
        self.call("sqs:GetQueueUrl", "the endpoint", request).await.map(drop)
    }

    /// An idle producer makes no call, and a long poll tells nothing for a while, so neither would see an outage end.
    fn probe_until_up(client: Weak<Self>) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                sleep(PROBE_INTERVAL).await;
                let Some(client) = client.upgrade() else { return };
                {
                    let mut link = client.link.lock();
                    link.is_probed = link.outage.is_some();
                    if !link.is_probed {
                        return;
                    }
                }
                let _ = client.probe().await;
            }
        })
    }
}

/// Pauses that grow between the attempts at a call.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    pub(crate) fn next_pause(&mut self) -> Duration {
        let longest = Duration::from_millis(50 << self.0);
        self.0 = (self.0 + 1).min(6);
        longest.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// Puts a batch's answers in the order of its entries, whose ids are their places. One that has none is unconfirmed.
fn in_order<'a>(count: usize, answers: impl Iterator<Item = (&'a str, Answer<()>)>) -> Vec<Answer<()>> {
    let mut ordered = vec![Err(Failure::new(Cause::Unavailable, "a batch's answer left a message out")); count];
    for (id, answer) in answers {
        if let Some(place) = id.parse().ok().and_then(|index: usize| ordered.get_mut(index)) {
            *place = answer;
        }
    }
    ordered
}

/// For the SDK's builders, which fail only when a required field is unset.
fn unbuilt(error: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Invalid, error.to_string())
}
