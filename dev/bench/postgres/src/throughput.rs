//! Messages a second: all are sent, and then all are received and acknowledged.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::multibinder::Multibinder;
use crate::server::Server;
use crate::{graphile, pgmq, quantile, rate};

const MILLION: usize = 1_000_000;

#[derive(Clone, Copy, Default)]
pub struct Tuning {
    pub batch: usize,
    /// For graphile-worker's receiving, pools of 24 workers.
    pub connections: usize,
}

const TUNINGS: [Tuning; 4] = [
    Tuning { batch: 500, connections: 2 },
    Tuning { batch: 2000, connections: 1 },
    Tuning { batch: 2000, connections: 2 },
    Tuning { batch: 5000, connections: 4 },
];

#[derive(Clone, Copy)]
enum Contender {
    Multibinder(Multibinder),
    /// Tuned for sending, and for receiving.
    Pgmq([Tuning; 2]),
    Graphile([Tuning; 2]),
}

impl Contender {
    fn name(self) -> String {
        let tuned = |name, [send, receive]: [Tuning; 2]| {
            let describe = |it: Tuning| format!("{} x {}", it.connections, it.batch);
            format!("{name}, sending {} and receiving {}", describe(send), describe(receive))
        };
        match self {
            Self::Multibinder(Multibinder { keys: None }) => "multibinder".to_owned(),
            Self::Multibinder(Multibinder { keys: Some(keys) }) => {
                format!("multibinder, `key-order: group`, keys: {keys}")
            }
            Self::Pgmq(tunings) => tuned("pgmq", tunings),
            Self::Graphile(tunings) => tuned("graphile-worker", tunings),
        }
    }

    async fn send(self, server: &Server, count: usize) -> Result<Duration> {
        match self {
            Self::Multibinder(ours) => ours.send(server, count).await,
            Self::Pgmq([tuning, _]) => pgmq::send(server, tuning, count).await,
            Self::Graphile([tuning, _]) => {
                graphile::run(server, "migrate", tuning, 0).await?;
                graphile::run(server, "send", tuning, count).await
            }
        }
    }

    async fn receive(self, server: &Server, count: usize) -> Result<Duration> {
        match self {
            Self::Multibinder(ours) => ours.receive(server, count).await,
            Self::Pgmq([_, tuning]) => pgmq::receive(server, tuning).await,
            Self::Graphile([_, tuning]) => graphile::run(server, "receive", tuning, count).await,
        }
    }

    /// The rates of sending and of receiving.
    async fn measure(self, server: &Server, count: usize) -> Result<[f64; 2]> {
        let rows = match self {
            Self::Multibinder(_) => "SELECT count(*) FROM multibinder.messages",
            Self::Pgmq(_) => "SELECT count(*) FROM pgmq.q_jobs",
            Self::Graphile(_) => "SELECT count(*) FROM graphile_worker._private_jobs",
        };
        server.reset().await?;
        let sending = self.send(server, count).await?;
        ensure!(server.number(rows).await? == count as i64, "{} did not store every message", self.name());
        // The peers' plans depend on statistics.
        server.execute("ANALYZE").await?;
        let receiving = self.receive(server, count).await?;
        ensure!(server.number(rows).await? == 0, "{} did not acknowledge every message", self.name());
        Ok([rate(count, sending), rate(count, receiving)])
    }
}

/// A peer with the tunings that did best in a trial.
async fn at_its_best(server: &Server, peer: fn([Tuning; 2]) -> Contender, count: usize) -> Result<Contender> {
    let mut best = [(0.0, Tuning::default()); 2];
    for tuning in TUNINGS {
        for (best, rate) in best.iter_mut().zip(peer([tuning; 2]).measure(server, count).await?) {
            if rate > best.0 {
                *best = (rate, tuning);
            }
        }
    }
    Ok(peer(best.map(|(_, tuning)| tuning)))
}

pub async fn compare(server: &Server, rounds: usize, count: usize) -> Result<()> {
    let mut contenders = [None, Some(1000), Some(1)].map(|keys| Contender::Multibinder(Multibinder { keys })).to_vec();
    let peers: [(_, _, fn(_) -> _); 2] = [
        ("pgmq", pgmq::is_installed(server), Contender::Pgmq),
        ("graphile-worker", graphile::is_installed(server), Contender::Graphile),
    ];
    for (name, is_installed, peer) in peers {
        if is_installed {
            contenders.push(at_its_best(server, peer, count.div_ceil(2)).await?);
        } else {
            println!("{name} did not install, and is left out.\n");
        }
    }
    let mut rates = vec![[Vec::new(), Vec::new()]; contenders.len()];
    for round in 0..rounds {
        // Each round starts with another.
        for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let measured = contenders[index].measure(server, count).await?;
            rates[index].iter_mut().zip(measured).for_each(|(rates, rate)| rates.push(rate));
        }
    }
    println!("| messages a second: median (least to most) | send | receive |\n|---|---|---|");
    for (contender, rates) in contenders.iter().zip(rates) {
        let [send, receive] = rates
            .map(|it| format!("{:.0} ({:.0} to {:.0})", quantile(&it, 0.5), quantile(&it, 0.0), quantile(&it, 1.0)));
        println!("| {} | {send} | {receive} |", contender.name());
    }
    Ok(())
}

pub async fn with_backlog(server: &Server, usual: usize) -> Result<()> {
    println!("| backlog | send | receive |\n|---|---|---|");
    for count in [usual, MILLION, usual] {
        let [send, receive] = Contender::Multibinder(Multibinder::default()).measure(server, count).await?;
        println!("| {count} | {send:.0} | {receive:.0} |");
    }
    Ok(())
}
