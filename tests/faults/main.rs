//! Nothing is lost when brokers, connections and workers fail, and memory does not grow with the backlog.
//! `docs/fault-tests.md` has the commands and the recorded results.

mod faults;
mod jobs;
mod ledger;
mod memory;
mod survival;
mod worker;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use testkit::Broker;

fn main() -> ExitCode {
    let filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| "off".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    if let Some(work) = worker::requested() {
        block_on(work);
        return ExitCode::SUCCESS;
    }

    let mut trials = vec![
        trial("the_ledger_notices_what_goes_wrong".into(), ledger::notices_what_goes_wrong),
        trial("a_seed_fixes_the_plan".into(), faults::a_seed_fixes_the_plan),
    ];
    for broker in Broker::ALL {
        trials.push(trial(format!("survival::{broker}"), move || block_on(survival::run(broker))));
        trials.push(trial(format!("memory::{broker}"), move || block_on(memory::run(broker))).with_ignored_flag(true));
    }
    // Each trial has a broker and several processes of its own, so they take turns.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn block_on(future: impl Future<Output = ()>) {
    tokio::runtime::Runtime::new().unwrap().block_on(future);
}
