//! At least once: what was handled is acknowledged, and nothing else is.

use crate::failure::Outcome;
use crate::harness::{Case, SENTINEL, keyed, numbered, send, succeed};

pub(super) async fn acknowledged_messages_never_come_back(case: &Case<'_>) -> Outcome {
    let input = case.input().set("concurrency", 4).set("key-order", "none");
    case.worker("a", &input).await?;
    let sender = case.sender().await?;

    // The first finishes last, so that settlements come out of order.
    let jobs = numbered("job", 30);
    send(&sender, [keyed("slow")].into_iter().chain(jobs.iter().map(keyed))).await?;
    case.until_handled(&jobs).await?;
    case.release("slow");
    case.until_handled(&["slow"]).await?;
    case.shut_down("a").await?;

    case.ensure_nothing_is_left(&case.input(), &sender).await
}

pub(super) async fn a_crash_loses_no_running_job(case: &Case<'_>) -> Outcome {
    let input = case.input().set("prefetch", 4);
    case.worker("a", &input).await?;
    let jobs = numbered("slow", 6);
    send(&case.sender().await?, jobs.iter().map(keyed)).await?;
    case.until_running(1).await?;
    case.crash("a").await?;

    case.worker_with("b", &input, succeed).await?;
    case.until_handled_on("b", &jobs).await.map(drop)
}

pub(super) async fn nothing_is_acknowledged_past_unfinished_work(case: &Case<'_>) -> Outcome {
    // One key puts them all in one partition.
    let input = case.input().set("concurrency", 4).set("key-order", "none");
    case.worker("a", &input).await?;
    let (before, between, after) = (numbered("before", 5), numbered("between", 10), numbered("after", 70));
    let all = [&before[..], &["slow-1".into()], &between, &["slow-2".into()], &after].concat();
    send(&case.sender().await?, all.iter().map(keyed)).await?;
    case.until_handled(&[before, between, after].concat()).await?;
    // Unlike a crash, this sends the broker every acknowledgement that the binder has in mind.
    case.shut_down_at_once("a").await?;

    case.worker_with("b", &input, succeed).await?;
    case.until_handled_on("b", &["slow-1", "slow-2"]).await.map(drop)
}

pub(super) async fn deliveries_are_counted_exactly(case: &Case<'_>) -> Outcome {
    let input = case.input().set("max-deliveries", 3);
    // Only a binder's plan tells whether it counts, and then the runtime does not warn.
    if !case.warnings_about(&input, "max-deliveries")?.is_empty() {
        return case.ensure_warned(&input, "max-deliveries");
    }
    case.provision(&input).await?;
    let sender = case.sender().await?;
    send(&sender, [keyed("slow-killer")]).await?;
    for server in ["first", "second", "third"] {
        case.worker(server, &input).await?;
        case.until(&format!("the job is delivered a {server} time"), |log| !log.on(server).is_empty()).await?;
        case.crash(server).await?;
    }

    case.worker_with("fourth", &input, succeed).await?;
    send(&sender, [keyed(SENTINEL)]).await?;
    ensure_eq!(case.until_handled_on("fourth", &[SENTINEL]).await?.labels(), [SENTINEL], "what the fourth server ran");
    case.until_dead(&input, &["slow-killer"]).await.map(drop)
}
