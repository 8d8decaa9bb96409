//! A server takes no more than it can hold, and grows to what it may.

use crate::failure::Outcome;
use crate::harness::{Case, Run, numbered, plain, send, succeed};

pub(super) async fn a_server_holds_no_more_than_its_prefetch(case: &Case<'_>) -> Outcome {
    const PREFETCH: usize = 3;
    let input = case.input().set("concurrency", 2).set("prefetch", PREFETCH);
    case.worker("busy", &input).await?;
    let sender = case.sender().await?;

    // Settling must give back as much room as it frees, and no more.
    let warm_up = numbered("job", 10);
    send(&sender, warm_up.iter().map(plain)).await?;
    case.until_handled(&warm_up).await?;

    let jobs = numbered("slow", 12);
    send(&sender, jobs.iter().map(plain)).await?;
    case.until_running(2).await?;
    // Where members have partitions of their own, a newcomer is owed nothing that another holds.
    if case.capabilities().free_prefetch.is_none() {
        case.worker_with("idle", &input, succeed).await?;
        let rest = jobs.len() - PREFETCH;
        case.until("another server gets all that is beyond the prefetch", |log| log.on("idle").len() >= rest).await?;
    }

    case.release("slow");
    let log = case.until_handled(&jobs).await?;
    let beside_busy = |run: &Run| run.alongside.iter().filter(|&&it| log.0[it].server == "busy").count();
    ensure_eq!(log.on("busy").0.iter().map(|run| beside_busy(run) + 1).max(), Some(2), "the most jobs at once");
    Ok(())
}

pub(super) async fn workers_grow_and_shrink(case: &Case<'_>) -> Outcome {
    let input = case.input().set("concurrency", 1).set("max-concurrency", 3);
    case.worker("a", &input).await?;
    let sender = case.sender().await?;

    for (wave, is_last) in [("slow-first", false), ("slow-second", true)] {
        let jobs = numbered(wave, 6);
        send(&sender, jobs.iter().map(plain)).await?;
        case.until_running(3).await?;
        case.release(wave);
        case.until_handled(&jobs).await?;
        if !is_last {
            case.until_status("a", &input, "the idle workers are removed", |status| status.workers == 1).await?;
        }
    }

    let log = case.log();
    ensure_eq!(log.peak(), 3, "the most jobs at once");
    ensure_eq!((log.len(), log.succeeded().len()), (12, 12), "jobs started and finished");
    Ok(())
}
