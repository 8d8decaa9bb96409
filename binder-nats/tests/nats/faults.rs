//! One server that is killed, and whose connections are cut and stalled, under traffic.

use testkit::{Broker, PrivateBroker, eventually};

use crate::traffic::{Traffic, seeded};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Cut,
    Kill,
    /// The connections go silent, until the clients have given them up.
    Stall,
}

async fn survive(faults: impl IntoIterator<Item = Fault>) {
    let (server, mut random) = (PrivateBroker::builder(Broker::Nats).behind_proxy().start().await, seeded());
    let traffic = Traffic::start(&format!("url: '{}', keep-alive: 2s", server.address())).await;
    traffic.flowing().await;
    for fault in faults {
        traffic.sent(random.u64(1..30)).await;
        println!("{fault:?}");
        match fault {
            Fault::Cut => server.proxy().cut(),
            Fault::Kill => {
                server.kill().await;
                server.restart().await;
            }
            Fault::Stall => {
                let before = server.proxy().connections();
                server.proxy().stall();
                eventually("a client connects anew", async || server.proxy().connections() > before).await;
                server.proxy().resume();
            }
        }
        traffic.flowing().await;
    }
    traffic.finish(&server.env("NATS_URL")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_is_killed_and_its_connections_are_cut() {
    survive([Fault::Cut, Fault::Kill, Fault::Cut]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes"]
async fn long_run() {
    let mut random = seeded();
    survive((0..30).map(|_| random.choice([Fault::Cut, Fault::Cut, Fault::Kill, Fault::Kill, Fault::Stall]).unwrap()))
        .await;
}
