//! Numbered jobs go through worker processes while a single broker, its connections and the workers fail. This
//! process sends them and collects the outputs.

pub(crate) mod outcomes;
pub(crate) mod plan;

use std::ops::Range;
use std::time::Instant;

use multibinder::{App, Confirmation, Message, Result, Sender, Service};
use testkit::{Broker, PATIENCE, PrivateBroker, eventually, within};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::outcomes::{Outcome, OutcomeCounts};
use self::plan::{Fault, Plan, Round, WINDOW, WORKERS};
use crate::jobs::KEYS;
use crate::worker::{Role, Worker, app};

/// On RabbitMQ the jobs are on a quorum queue and the results on a classic one, so that both kinds are tried.
const BINDINGS: &str = "
bindings:
  jobs-out: { destination: jobs, producer: { required-groups: [workers], max-in-flight: 1024 } }
  jobs-in:
    destination: jobs
    group: workers
    consumer:
      concurrency: 8
      prefetch: 64
      backoff: { initial: 10ms, max: 20ms }
      rabbit: { queue-type: quorum }
  results-out: { destination: results, producer: { required-groups: [collector] } }
  results-in: { destination: results, group: collector, consumer: { prefetch: 256 } }
";

/// The sender's `max-in-flight`, each processor's unsettled inputs and their unconfirmed outputs, and the collector's
/// `prefetch`.
const MOST_IN_FLIGHT: usize = 1024 + WORKERS * (64 + 64) + 256;
/// What a classic queue keeps in memory before it writes its index.
const MOST_UNSTORED_ACKS: usize = 2048;

/// Silence is noticed sooner than by default, which makes for a shorter test.
pub(crate) fn short_heartbeats(broker: Broker) -> &'static str {
    match broker {
        Broker::Rabbit => "binders.rabbit.heartbeat: 5s",
        Broker::Kafka => {
            "binders.kafka.consumer-properties: { session.timeout.ms: 10000, heartbeat.interval.ms: 1000 }"
        }
        Broker::Pulsar => "binders.pulsar.keep-alive: 5s",
        Broker::Postgres | Broker::Nats | Broker::Sqs => "",
    }
}

pub(crate) async fn run(kind: Broker, broker: &PrivateBroker) {
    let plan = Plan::from_environment();
    println!("\n{kind}: {plan:?}");
    let layers = [broker.config_header(), short_heartbeats(kind).to_owned(), BINDINGS.to_owned()];
    let began = Instant::now();
    let mut system = System::start_during_an_outage(kind, broker, &layers, plan.messages).await;

    let mut sent_again = 0;
    for round in plan.rounds() {
        sent_again += system.run_round(round).await;
    }
    let dead = dead_letters(app(&layers), plan.messages).await;
    within("the shutdown", system.service.shutdown()).await.unwrap();

    let outputs = system.outputs.borrow();
    assert!(outputs.unexpected.is_empty(), "wrong outputs: {:?}", outputs.unexpected);
    assert!(dead.unexpected.is_empty(), "wrong dead letters: {:?}", dead.unexpected);
    println!(
        "{kind}: {} confirmed ({sent_again} sent again), {} handled, {} dead-lettered, {} lost; \
         duplicates: {} outputs, {} dead letters; {:.0?}",
        plan.messages,
        outputs.distinct(),
        dead.distinct(),
        plan.messages - outputs.distinct() - dead.distinct(),
        outputs.duplicates(),
        dead.duplicates(),
        began.elapsed(),
    );
}

struct System<'a> {
    kind: Broker,
    broker: &'a PrivateBroker,
    layers: &'a [String],
    workers: Vec<Worker>,
    service: Service,
    sender: Sender,
    outputs: watch::Receiver<OutcomeCounts>,
    /// The duplicate outputs of the rounds so far.
    repeated: usize,
}

impl<'a> System<'a> {
    async fn start_during_an_outage(
        kind: Broker,
        broker: &'a PrivateBroker,
        layers: &'a [String],
        messages: usize,
    ) -> Self {
        broker.proxy().refuse();
        let workers = (0..WORKERS).map(|_| Worker::spawn(Role::Processor, layers)).collect();
        let (counts, outputs) = watch::channel(OutcomeCounts::new(Outcome::Output, messages));
        let app = app(layers).consume("results-in", move |output: Message| {
            counts.send_modify(|counts| counts.record(output));
            async {}
        });
        let sender = app.sender("jobs-out").unwrap();
        let service = within("a start without a broker", app.start()).await.unwrap();
        let system = Self { kind, broker, layers, workers, service, sender, outputs, repeated: 0 };
        system.until_all_report(false).await;
        broker.proxy().resume();
        system.until_all_report(true).await;
        system
    }

    /// Sends a round's jobs through its fault, and waits for every output. Says how many sends had to be repeated.
    async fn run_round(&mut self, Round { numbers, inject_at, fault }: Round) -> usize {
        let mut sends = Vec::new();
        for number in numbers.start..=inject_at {
            if number >= numbers.start + WINDOW {
                self.until_handled(number - WINDOW..number - WINDOW + 1).await;
            }
            sends.push((number, self.sender.enqueue(KEYS.job(number)).await));
        }
        let in_flight = self.outputs.borrow().missing(numbers.start..inject_at + 1).len();
        let injected = Instant::now();

        let sender = self.sender.clone();
        let keep_sending = async {
            for number in inject_at + 1..numbers.end {
                sends.push((number, sender.enqueue(KEYS.job(number)).await));
            }
        };
        tokio::join!(biased; self.inject(fault), keep_sending);
        self.until_all_report(true).await;
        let sent_again = within("every confirmation", confirm(&sender, sends)).await;
        self.until_handled(numbers).await;
        let (kind, took) = (self.kind, injected.elapsed());
        let repeated = self.outputs.borrow().duplicates() - self.repeated;
        self.repeated += repeated;
        println!("{kind}: {fault:?} with {in_flight} in flight; all through after {took:.1?}, {repeated} repeated");
        let unstored = if (kind, fault) == (Broker::Rabbit, Fault::KillBroker) { MOST_UNSTORED_ACKS } else { 0 };
        let most = MOST_IN_FLIGHT + unstored + sent_again;
        assert!(repeated <= most, "{fault:?} repeated more than the {most} that can be unconfirmed or unsettled");
        sent_again
    }

    /// The fault begins before the first wait, and is over on return.
    async fn inject(&mut self, fault: Fault) {
        let proxy = self.broker.proxy();
        match fault {
            Fault::KillBroker => {
                self.broker.kill().await;
                self.until_all_report(false).await;
                self.broker.restart().await;
            }
            Fault::KillWorker(index) => {
                self.workers[index].kill().await;
                self.workers[index] = Worker::spawn(Role::Processor, self.layers);
            }
            Fault::Cut => proxy.cut(),
            Fault::Refuse => {
                proxy.refuse();
                self.until_all_report(false).await;
            }
            Fault::ShortStall(duration) => {
                proxy.stall();
                sleep(duration).await;
            }
            Fault::LongStall { then_cut } => {
                proxy.stall();
                self.until_all_report(false).await;
                if then_cut {
                    proxy.cut();
                }
            }
        }
        proxy.resume();
    }

    async fn until_all_report(&self, ready: bool) {
        eventually(&format!("every service's health to say ready: {ready}"), async || {
            let health = self.service.health();
            assert!(health.is_live(), "no fault may fail liveness: {health:?}");
            let agrees = |worker: &Worker| worker.report().is_some_and(|report| report.ready == ready);
            self.workers.iter().all(agrees) && health.is_ready() == ready
        })
        .await;
    }

    async fn until_handled(&mut self, numbers: Range<usize>) {
        for number in numbers.clone() {
            if timeout(PATIENCE, self.outputs.wait_for(|outputs| !outputs.awaits(number))).await.is_err() {
                let reports: Vec<_> = self.workers.iter().map(Worker::report).collect();
                let (missing, health) = (self.outputs.borrow().missing(numbers), self.service.health());
                panic!("{} jobs are lost or stuck: {missing:?}\nworkers: {reports:?}\n{health:?}", missing.len());
            }
        }
    }
}

/// Waits until each is confirmed, repeating a failed send as a careful user would. Says how many that took.
async fn confirm(sender: &Sender, sends: Vec<(usize, Result<Confirmation>)>) -> usize {
    let (mut pending, mut sent_again) = (std::collections::VecDeque::from(sends), 0);
    while let Some((number, send)) = pending.pop_front() {
        if let Err(error) = async { send?.await }.await {
            assert!(error.is_retryable(), "a passing fault failed a send for good: {error}");
            pending.push_back((number, sender.enqueue(KEYS.job(number)).await));
            sent_again += 1;
        }
    }
    sent_again
}

/// Lists the dead letters until every poison job is among them.
async fn dead_letters(app: App, messages: usize) -> OutcomeCounts {
    let (queue, began) = (app.dead_letters("jobs-in").unwrap(), Instant::now());
    loop {
        let mut counts = OutcomeCounts::new(Outcome::DeadLetter, messages);
        let mut list = queue.list().await.unwrap();
        while let Some(letter) = within("a dead letter", list.next()).await.unwrap() {
            counts.record(letter.message);
        }
        list.close().await.unwrap();
        let missing = counts.missing(0..messages);
        if missing.is_empty() {
            return counts;
        }
        assert!(began.elapsed() < PATIENCE, "{} poison jobs are lost or stuck: {missing:?}", missing.len());
        sleep(std::time::Duration::from_secs(1)).await;
    }
}
