//! Keyed, delayed and retried traffic that runs through faults, and the account of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use binder_core::{Attempt, HandlerError, Message, Sender, Service};
use parking_lot::Mutex;
use testkit::{eventually, within};
use tokio::task::JoinHandle;

use crate::admin::Admin;
use crate::support::try_app;

const KEYS: u64 = 8;
/// Of each key, in each lot.
const DEPTH: u64 = 4;
const WAIT: Duration = Duration::from_secs(2);
/// The groups of `jobs`: one member on the defaults, and two under `key-order: group`.
const ORDERED: [&str; 2] = ["alone", "turns"];

/// The seed that `SEED` gives, or a fixed one.
pub(crate) fn seeded() -> fastrand::Rng {
    let seed = std::env::var("SEED").map_or(18, |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

#[derive(Default)]
struct Ledger {
    /// How many lots are confirmed. Each has keyed jobs, and one reminder that is delayed and then fails once.
    lots: u64,
    /// By group and key, how many have been handled in order.
    handled: HashMap<(&'static str, u64), u64>,
    repeats: u64,
    /// By reminder and attempt, the earliest that it may come.
    due: HashMap<(u64, u32), Instant>,
    reminded: HashSet<u64>,
    violations: Vec<String>,
}

impl Ledger {
    fn handle(&mut self, group: &'static str, job: u64) {
        let (key, step) = (job % KEYS, job / KEYS);
        let next = self.handled.entry((group, key)).or_default();
        if step > *next {
            self.violations.push(format!("{group}: step {step} of key {key} came before step {next}"));
        }
        self.repeats += u64::from(step < *next);
        *next = (step + 1).max(*next);
    }

    fn remind(&mut self, lot: u64, attempt: u32) -> Result<(), HandlerError> {
        let (now, due) = (Instant::now(), self.due[&(lot, attempt)]);
        if now < due {
            self.violations.push(format!("attempt {attempt} at reminder {lot} came {:?} early", due - now));
        }
        if attempt == 1 {
            // A first attempt may be repeated, so its retry is timed from the earliest.
            self.due.entry((lot, 2)).or_insert(now + WAIT);
            return Err(HandlerError::new("not yet"));
        }
        self.reminded.insert(lot);
        Ok(())
    }

    /// How many lots every group has handled.
    fn lots_handled(&self) -> u64 {
        let steps = ORDERED.iter().flat_map(|group| (0..KEYS).map(|key| self.handled.get(&(*group, key)).copied()));
        steps.min().flatten().unwrap_or(0) / DEPTH
    }
}

pub(crate) struct Traffic {
    ledger: Arc<Mutex<Ledger>>,
    is_over: Arc<AtomicBool>,
    sending: JoinHandle<()>,
    services: Vec<Service>,
}

impl Traffic {
    pub(crate) async fn start(binder: &str) -> Self {
        let (ledger, is_over) = (Arc::<Mutex<Ledger>>::default(), Arc::<AtomicBool>::default());
        let app = |bindings: &str| try_app(binder, bindings).unwrap();
        let mut apps = Vec::new();
        for (group, order) in [("alone", "instance"), ("turns", "group"), ("turns", "group")] {
            let consumer = format!("concurrency: 4, key-order: {order}, nats.ack-wait: 8s");
            let ledger = Arc::clone(&ledger);
            let handler = move |job: String| {
                ledger.lock().handle(group, job.parse().unwrap());
                // So that deliveries are in hand when a fault comes.
                tokio::time::sleep(Duration::from_millis(1))
            };
            let app = app(&format!("in: {{ destination: jobs, group: {group}, consumer: {{ {consumer} }} }}"));
            apps.push(app.consume("in", handler));
        }
        // The group `witness` reads nothing, so the stream keeps all that it was sent.
        let main = app("jobs: { producer: { send-timeout: 10m, required-groups: [witness] } }, \
             later: { destination: reminders, max-delay: 1m, producer: { send-timeout: 10m } }, \
             in: { destination: reminders, group: mailers, max-delay: 1m, \
                   consumer: { max-attempts: 1, retry-later: [2s], nats.ack-wait: 8s } }");
        let (jobs, later, reminders) =
            (main.sender("jobs").unwrap(), main.sender("later").unwrap(), Arc::clone(&ledger));
        apps.push(main.consume("in", move |lot: String, Attempt(attempt): Attempt| {
            std::future::ready(reminders.lock().remind(lot.parse().unwrap(), attempt))
        }));
        let mut services = Vec::new();
        for app in apps {
            let service = app.start().await.unwrap();
            within("a service is ready", service.ready()).await.unwrap();
            services.push(service);
        }
        let sending = tokio::spawn(send(jobs, later, Arc::clone(&ledger), Arc::clone(&is_over)));
        Self { ledger, is_over, sending, services }
    }

    /// Waits until some more lots are confirmed.
    pub(crate) async fn sent(&self, lots: u64) {
        let goal = self.ledger.lock().lots + lots;
        self.until("more sends are confirmed", |ledger| ledger.lots >= goal).await;
    }

    /// Waits until every group has handled a lot that is yet to be sent.
    pub(crate) async fn flowing(&self) {
        let goal = self.ledger.lock().lots + 2;
        self.until("every group goes on", |ledger| ledger.lots_handled() >= goal).await;
    }

    async fn until(&self, what: &str, condition: impl Fn(&Ledger) -> bool) {
        eventually(what, async || {
            let ledger = self.ledger.lock();
            assert!(ledger.violations.is_empty(), "{:#?}", &ledger.violations[..ledger.violations.len().min(10)]);
            condition(&ledger)
        })
        .await;
    }

    /// Stops sending, and checks that all was stored once and handled in order.
    pub(crate) async fn finish(mut self, url: &str) {
        self.is_over.store(true, Ordering::Relaxed);
        within("the last sends", &mut self.sending).await.unwrap();
        self.until("every job is handled", |ledger| ledger.lots_handled() == ledger.lots).await;
        self.until("every reminder has come back", |ledger| ledger.reminded.len() as u64 == ledger.lots).await;
        let (lots, repeats) = {
            let ledger = self.ledger.lock();
            (ledger.lots, ledger.repeats)
        };
        let (admin, jobs) = (Admin::connect(url).await, lots * KEYS * DEPTH);
        let stored = async || admin.try_call("STREAM.INFO.jobs", serde_json::Value::Null).await.ok();
        assert_eq!(testkit::eventually_some("the stream's count", stored).await["state"]["messages"], jobs);
        println!("{jobs} jobs and {lots} reminders: none lost, early or out of order; {repeats} repeats");
        futures_util::future::join_all(self.services.iter().map(|it| it.shutdown_within(Duration::ZERO))).await;
    }
}

async fn send(jobs: Sender, later: Sender, ledger: Arc<Mutex<Ledger>>, is_over: Arc<AtomicBool>) {
    for lot in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        let numbers = lot * KEYS * DEPTH..(lot + 1) * KEYS * DEPTH;
        let keyed = numbers.map(|job| Message::new(job.to_string()).with_key((job % KEYS).to_string()));
        ledger.lock().due.insert((lot, 1), Instant::now() + WAIT);
        let reminder = later.send(Message::new(lot.to_string()).deliver_after(WAIT));
        let (sent, reminder) = tokio::join!(jobs.send_all(keyed), reminder);
        sent.into_iter().chain([reminder]).for_each(Result::unwrap);
        ledger.lock().lots += 1;
        // No faster than the groups go, beyond a backlog that keeps their windows full.
        let is_ahead = lot > ledger.lock().lots_handled() + 8;
        tokio::time::sleep(Duration::from_millis(if is_ahead { 100 } else { 1 })).await;
    }
}
