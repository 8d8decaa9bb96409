//! A microservice on axum: HTTP in, a job out, a processor, `/health`, `/metrics`, and a shutdown that drains both.
//!
//! ```text
//! cargo run --example web_service
//! curl --json '{"below": 1000000}' localhost:8080/jobs
//! ```

use std::error::Error;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::PrometheusBuilder;
use multibinder::{App, Cancellation, Config, HandlerError, Health, Json, Sender, Service, blocking};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Serialize, Deserialize)]
struct Job {
    below: u32,
}

#[derive(Serialize)]
struct Answer {
    below: u32,
    primes: usize,
}

fn count_primes(Json(Job { below }): Json<Job>, cancellation: Cancellation) -> Result<Json<Answer>, HandlerError> {
    let mut primes = 0;
    for candidate in 2..below {
        if cancellation.is_cancelled() {
            return Err(HandlerError::new("cancelled"));
        }
        primes += usize::from((2..=candidate.isqrt()).all(|divisor| candidate % divisor != 0));
    }
    tracing::info!(below, primes, "counted");
    Ok(Json(Answer { below, primes }))
}

/// Answers 202 only once the broker holds the job.
async fn submit(State(jobs): State<Sender>, axum::Json(job): axum::Json<Job>) -> (StatusCode, String) {
    match jobs.send(Json(job)).await {
        Ok(()) => (StatusCode::ACCEPTED, String::new()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

async fn readiness(State(service): State<Service>) -> (StatusCode, axum::Json<Health>) {
    let health = service.health();
    (status_for(health.is_ready()), axum::Json(health))
}

async fn liveness(State(service): State<Service>) -> StatusCode {
    status_for(service.health().is_live())
}

fn status_for(is_healthy: bool) -> StatusCode {
    if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    // Before the service starts, which is when it registers its metrics.
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

    let config = Config::builder().yaml(include_str!("brokers.yaml")).yaml(include_str!("web_service.yaml")).build()?;
    let app = App::new(config).process("jobs-in", "results-out", blocking(count_primes));
    let jobs = app.sender("jobs-out")?;
    let service = app.start().await?;

    let routes = axum::Router::new()
        .route("/jobs", post(submit).with_state(jobs))
        .route("/health", get(readiness))
        .route("/health/live", get(liveness))
        .route("/metrics", get(async move || prometheus.render()))
        .with_state(service.clone());
    let listener = TcpListener::bind(std::env::var("LISTEN").as_deref().unwrap_or("127.0.0.1:8080")).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let told_to_stop = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    // HTTP drains first, because its requests still send.
    axum::serve(listener, routes).with_graceful_shutdown(told_to_stop).await?;
    Ok(service.shutdown().await?)
}
