//! Two servers of two workers get two heavy jobs. Where do the jobs land?
//!
//! `cargo run --example spread` needs no broker. With `BINDER=rabbit` it runs on RabbitMQ.

use std::error::Error;

use multibinder::{App, Config, Memory, Service};
use tokio::sync::{mpsc, watch};

const JOBS: usize = 2;
/// Each server's name, and its priority where servers are ranked.
const SERVERS: [(&str, u8); 2] = [("server A", 10), ("server B", 5)];
/// Each way of setting a server up, with the bindings in spread.yaml that it uses.
const SET_UPS: [(&str, &[&str]); 3] = [
    ("no priority", &["first-worker", "second-worker"]),
    ("one priority per server", &["ranked-server"]),
    ("distribution: spread", &["spread-workers"]),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("{:<26}{:<12}{}", format!("{JOBS} heavy jobs"), SERVERS[0].0, SERVERS[1].0);
    for (name, bindings) in SET_UPS {
        let [a, b] = jobs_per_server(bindings).await?;
        println!("{name:<26}{a:<12}{b}");
    }
    Ok(())
}

async fn jobs_per_server(bindings: &[&str]) -> Result<[usize; 2], Box<dyn Error>> {
    // In real life these are separate processes. Here they share one, and so one memory binder.
    let memory = Memory::new();
    let (started, mut starts) = mpsc::unbounded_channel();
    let (finish, may_finish) = watch::channel(false);

    let mut servers: Vec<Service> = Vec::new();
    for (server, (_, priority)) in SERVERS.into_iter().enumerate() {
        let (started, may_finish) = (started.clone(), may_finish.clone());
        let heavy_job = move || {
            let _ = started.send(server);
            let mut may_finish = may_finish.clone();
            async move { may_finish.wait_for(|yes| *yes).await.map(drop) }
        };
        let app = App::new(config(priority)?).binder(memory.clone());
        let service = bindings.iter().fold(app, |app, name| app.consume(*name, heavy_job.clone())).start().await?;
        if let Some(error) = service.health().bindings().iter().find_map(|binding| binding.error.clone()) {
            return Err(error.into());
        }
        servers.push(service);
    }

    let jobs = servers[0].sender("jobs-out")?;
    jobs.send_all(["a heavy job"; JOBS]).await.into_iter().collect::<Result<(), _>>()?;
    let mut counts = [0; 2];
    for _ in 0..JOBS {
        counts[starts.recv().await.ok_or("the servers have stopped")?] += 1;
    }

    finish.send_replace(true);
    for server in servers {
        server.shutdown().await?;
    }
    Ok(counts)
}

fn config(server_priority: u8) -> multibinder::Result<Config> {
    let variables = std::env::vars().chain([("SERVER_PRIORITY".to_owned(), server_priority.to_string())]);
    Config::builder()
        .yaml(include_str!("brokers.yaml"))
        .yaml(include_str!("spread.yaml"))
        .environment(variables)
        .build()
}
