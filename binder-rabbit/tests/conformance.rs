//! The behaviour suite that every binder runs, on classic queues and then on quorum queues.

use std::env;
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use binder_conformance::{Fault, Suite, Target};
use binder_core::spi::async_trait;
use binder_rabbit::Rabbit;
use serde_json::json;
use testkit::{Broker, Proxy};

/// Set it to `classic` or `quorum` to run the suite on that type alone.
const QUEUE_TYPE: &str = "RABBIT_QUEUE_TYPE";

fn main() -> ExitCode {
    let suite = Suite::new(Rabbit::new(), Broker::Rabbit.binder_yaml());
    let suite = suite.size_limit(16 << 20).outage(Outage::default()).full(Full).deletion(Deletion);
    match env::var(QUEUE_TYPE).as_deref() {
        Ok("quorum") => {
            suite.defaults("{ consumer: { rabbit: { queue-type: quorum, dlq: { queue-type: quorum } } } }").run()
        }
        Ok(_) => suite.run(),
        Err(_) => {
            let classic = suite.run();
            // A process of its own, because the suite reads its arguments. A quorum queue takes no `queue-max-priority`,
            // and a private queue cannot be one, which is warned about.
            let mut quorum = Command::new(env::current_exe().unwrap());
            quorum
                .args(env::args_os().skip(1))
                .args(["--skip", "by_message_priority", "--skip", "give_no_warning"])
                .env(QUEUE_TYPE, "quorum");
            if quorum.status().unwrap().success() { classic } else { ExitCode::FAILURE }
        }
    }
}

#[derive(Default)]
struct Outage(OnceLock<Proxy>);

impl Outage {
    fn proxy(&self) -> &Proxy {
        self.0.get_or_init(|| Proxy::start(&Broker::Rabbit.address()))
    }
}

#[async_trait]
impl Fault for Outage {
    async fn binder(&self) -> Option<String> {
        Some(Broker::Rabbit.binder_yaml().replace(&Broker::Rabbit.address(), &self.proxy().address()))
    }

    async fn begin(&self, _: &Target) {
        self.proxy().refuse();
    }

    async fn end(&self, _: &Target) {
        self.proxy().resume();
    }
}

struct Full;

#[async_trait]
impl Fault for Full {
    async fn begin(&self, target: &Target) {
        let (admin, queue) = (Broker::Rabbit.admin(), queue_of(target));
        let definition = json!({ "max-length": 10, "overflow": "reject-publish" });
        let policy = json!({ "pattern": format!("^{queue}$"), "apply-to": "queues", "definition": definition });
        admin.put(&format!("policies/%2F/{queue}"), policy).await;
    }

    async fn end(&self, target: &Target) {
        Broker::Rabbit.admin().delete(&format!("policies/%2F/{}", queue_of(target))).await;
    }
}

struct Deletion;

#[async_trait]
impl Fault for Deletion {
    async fn begin(&self, target: &Target) {
        let admin = Broker::Rabbit.admin();
        admin.delete(&format!("exchanges/%2F/{}", target.destination)).await;
        admin.delete(&format!("queues/%2F/{}", queue_of(target))).await;
    }
}

fn queue_of(target: &Target) -> String {
    format!("{}.{}", target.destination, target.group)
}
