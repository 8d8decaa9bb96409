//! A work queue on RabbitMQ that holds at most 50,000 jobs, makes senders wait when it is full, and keeps what fails.
//! `bounded_queue.yaml` has the topology.
//!
//! ```text
//! RABBIT_URL=amqp://localhost:5672 cargo run --example bounded_queue -- 1000
//! ```

use std::error::Error;

use multibinder::{App, Config, HandlerError, Json};
use tokio::sync::mpsc;

/// The example's configuration.
pub const CONFIG: &str = include_str!("bounded_queue.yaml");

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_env_filter("warn,lapin=off").with_writer(std::io::stderr).init();
    let jobs = std::env::args().nth(1).map_or(Ok(1000), |jobs| jobs.parse())?;
    let (done, failed) = run(Config::from_yaml(CONFIG)?, jobs).await?;
    println!("{done} jobs done, {failed} dead-lettered. To see those:");
    println!("multibinder dlq list tasks-in -c examples/bounded_queue.yaml");
    Ok(())
}

/// Sends numbered jobs and works through them, and says how many were done and how many failed: every hundredth.
pub async fn run(config: Config, jobs: u32) -> multibinder::Result<(u32, u32)> {
    let (report, mut outcomes) = mpsc::unbounded_channel();
    let work = move |Json(job): Json<u32>| {
        let is_good = job % 100 != 0;
        let _ = report.send(is_good);
        async move { if is_good { Ok(()) } else { Err(HandlerError::permanent(format!("job {job} is malformed"))) } }
    };
    let app = App::new(config).consume("tasks-in", work);
    let tasks = app.sender("tasks-out")?;
    let service = app.start().await?;
    service.ready().await?;

    // While the queue is full this waits for the workers, with no more than `max-in-flight` jobs on their way.
    tasks.send_all((1..=jobs).map(Json)).await.into_iter().collect::<multibinder::Result<()>>()?;

    let (mut done, mut failed) = (0, 0);
    while done + failed < jobs
        && let Some(is_good) = outcomes.recv().await
    {
        if is_good { done += 1 } else { failed += 1 }
    }
    service.shutdown().await?;
    Ok((done, failed))
}
