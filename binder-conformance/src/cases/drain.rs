//! Shutdown lets running jobs finish, gives back the rest, and dead-letters nothing.

use binder_core::BindingState;

use crate::failure::Outcome;
use crate::harness::{Case, keyed, numbered, plain, send, succeed};

pub(super) async fn running_jobs_finish_and_the_rest_return(case: &Case<'_>) -> Outcome {
    let input = case.input().set("concurrency", 2).set("prefetch", 6).set("key-order", "none");
    let input = input.set("drain-timeout", "5m");
    case.worker("a", &input).await?;
    let sender = case.sender().await?;
    let jobs = numbered("slow", 10);
    send(&sender, jobs.iter().map(keyed)).await?;
    let running = case.until_running(2).await?.sorted_labels();
    let unstarted: Vec<_> = jobs.iter().filter(|job| !running.contains(job)).cloned().collect();

    let successor = case.input();
    let meanwhile = async {
        case.until_status("a", &input, "the drain begins", |status| status.state != BindingState::Running).await?;
        // A partition moves only when its owner has left. Anything else must move while the owner drains.
        if case.capabilities().free_prefetch.is_none() {
            case.worker_with("b", &successor, succeed).await?;
            case.until_handled_on("b", &unstarted).await?;
        }
        case.release("slow");
        Ok(())
    };
    let (ended, meanwhile): (Outcome, Outcome) = tokio::join!(case.shut_down("a"), meanwhile);
meanwhile.and(ended)?;
    let drained = case.log().on("a");
    ensure_eq!(drained.succeeded().sorted_labels(), running, "the jobs that finished in the drain");
    ensure_eq!(drained.len(), 2, "jobs started before or during the drain");

    if case.capabilities().free_prefetch.is_some() {
        case.worker_with("b", &successor, succeed).await?;
    }
    send(&sender, [keyed("last")]).await?;
    let expected = [vec!["last".into()], unstarted].concat();
    ensure_eq!(case.until_handled_on("b", &expected).await?.sorted_labels(), expected, "what the next server got");
    case.ensure_no_dead_letters(&input).await
}

pub(super) async fn jobs_past_the_timeout_return_and_are_not_dead_lettered(case: &Case<'_>) -> Outcome {
    let input = case.input().set("concurrency", 2).set("max-attempts", 2).set("drain-timeout", "200ms");
    case.worker("a", &input.clone().set("backoff.initial", "1h").set("backoff.max", "1h")).await?;
    send(&case.sender().await?, ["slow", "failing"].map(plain)).await?;
    case.until("one job runs and one waits to be retried", |log| log.len() == 2 && log.running().len() == 1).await?;

    case.shut_down("a").await?;
    case.until("the running job is cancelled", |log| log.cancelled().labels() == ["slow"]).await?;
    case.worker_with("b", &input, succeed).await?;
    case.until_handled_on("b", &["slow", "failing"]).await?;
    case.ensure_no_dead_letters(&input).await
}
