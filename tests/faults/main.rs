//! Nothing is lost when brokers, nodes of a cluster, connections and workers fail, and memory does not grow with the
//! backlog. `docs/fault-tests.md` has the commands and the recorded results.

mod cluster;
mod environment;
mod jobs;
mod memory;
mod single_node;
mod transfers;
mod waiting;
mod warnings;
mod worker;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use libtest_mimic::{Arguments, Trial};
use testkit::{Broker, Cluster, PrivateBroker};

use crate::waiting::{RABBIT_SETTINGS, Site};

fn main() -> ExitCode {
    warnings::install_subscriber();
    if let Some(work) = worker::requested() {
        block_on(work);
        return ExitCode::SUCCESS;
    }

    let mut trials = vec![
        trial(
            "single_node::counts_find_what_goes_wrong",
            single_node::outcomes::counts_find_lost_repeated_and_damaged_jobs,
        ),
        trial("single_node::a_seed_fixes_the_plan", single_node::plan::a_seed_fixes_the_plan),
        trial("cluster::the_log_finds_what_goes_wrong", cluster::deliveries::finds_lost_repeated_and_reordered_jobs),
        trial("cluster::a_seed_fixes_the_plan", cluster::plan::a_seed_fixes_the_plan),
        trial(
            "waiting_messages::the_journal_finds_what_goes_wrong",
            waiting::journal::finds_lost_early_and_misrouted_jobs,
        ),
    ];
    let clusters =
        Broker::SHARED_WITH_SPRING.map(|broker| Arc::new(SharedCluster { broker, running: Mutex::new(None) }));
    for shared in &clusters {
        let broker = shared.broker;
        let node = SharedNode::default();
        trials.push(shared.trial_on_node(&format!("single_node::{broker}::outages"), &node, single_node::run));
        let waits = async |kind, node: &PrivateBroker| waiting::run(Site::Single(kind, node)).await;
        trials.push(shared.trial_on_node(&format!("single_node::{broker}::waiting_messages_survive"), &node, waits));
        trials.push(shared.trial_on_node(&format!("transfers::{broker}"), &node, transfers::run));
        trials.push(shared.trial_without_cluster(&format!("memory::{broker}"), memory::run).with_ignored_flag(true));
        trials.push(shared.trial(&format!("soak::{broker}"), cluster::soak::full).with_ignored_flag(true));
        for (name, scenario) in cluster::scenarios(broker) {
            let run = async move |cluster: &Cluster| scenario.run(cluster).await;
            trials.push(shared.trial(&format!("cluster::{broker}::{name}"), run));
        }
    }
    for broker in [Broker::Postgres, Broker::Nats, Broker::Sqs] {
        trials.push(trial(&format!("transfers::{broker}"), move || {
            block_on(async {
                transfers::run(broker, &PrivateBroker::builder(broker).behind_proxy().start().await).await
            });
        }));
    }
    // The trials of one broker take turns. They mostly wait for timeouts, so those of different brokers need not.
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(trials.len());
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// A single broker, which the first trial to need it starts. It ends with the last.
type SharedNode = Arc<Mutex<Option<PrivateBroker>>>;

/// A broker's cluster, which the first trial to need it starts.
struct SharedCluster {
    broker: Broker,
    running: Mutex<Option<Cluster>>,
}

impl SharedCluster {
    /// A trial that fails may leave nodes down, so its cluster is dropped with it.
    fn trial(self: &Arc<Self>, name: &str, test: impl AsyncFnOnce(&Cluster) + Send + 'static) -> Trial {
        let shared = self.clone();
        trial(name, move || {
            let mut running = shared.running.lock().unwrap_or_else(PoisonError::into_inner);
            let cluster = running
                .take()
                .unwrap_or_else(|| block_on(Cluster::builder(shared.broker).advanced_config(RABBIT_SETTINGS).start()));
            block_on(test(&cluster));
            *running = Some(cluster);
        })
    }

    fn trial_on_node(
        self: &Arc<Self>,
        name: &str,
        node: &SharedNode,
        test: impl AsyncFnOnce(Broker, &PrivateBroker) + Send + 'static,
    ) -> Trial {
        let node = node.clone();
        self.trial_without_cluster(name, async move |kind| {
            let running = node.lock().unwrap().take();
            let broker = match running {
                Some(broker) => broker,
                None => PrivateBroker::builder(kind).advanced_config(RABBIT_SETTINGS).behind_proxy().start().await,
            };
            test(kind, &broker).await;
            *node.lock().unwrap() = Some(broker);
        })
    }

    fn trial_without_cluster(self: &Arc<Self>, name: &str, test: impl AsyncFnOnce(Broker) + Send + 'static) -> Trial {
        let shared = self.clone();
        trial(name, move || {
            let _turn = shared.running.lock();
            block_on(test(shared.broker));
        })
    }
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(future)
}
