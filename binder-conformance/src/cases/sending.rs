//! A send that returned `Ok` is held by the broker, for every group that existed then.

use binder_core::ErrorKind;
use futures_util::future::try_join_all;

use crate::failure::Outcome;
use crate::harness::{Case, keyed, numbered, plain, send};

pub(super) async fn confirmed_messages_outlive_their_sender(case: &Case<'_>) -> Outcome {
    case.provision(&case.input()).await?;
    let jobs = numbered("job", 100);
    send(&case.sender().await?, jobs.iter().map(plain)).await?;
    case.crash("sender").await?;

    case.worker("a", &case.input()).await?;
    case.until_handled(&jobs).await.map(drop)
}

pub(super) async fn parallel_senders_lose_nothing(case: &Case<'_>) -> Outcome {
    case.worker("a", &case.input().set("concurrency", 8)).await?;
    let sender = case.sender_with("sender", &case.output().set("max-in-flight", 16)).await?;
    let jobs = numbered("job", 300);
    let (singly, together) = jobs.split_at(100);

    let one_by_one = try_join_all(singly.chunks(10).map(async |share| {
        for job in share {
            send(&sender, [plain(job)]).await?;
        }
        Outcome::Ok(())
    }));
    let at_once = try_join_all(together.chunks(50).map(|share| send(&sender, share.iter().map(plain))));
    tokio::try_join!(one_by_one, at_once)?;

    let log = case.until_handled(&jobs).await?;
    ensure_eq!(log.len(), jobs.len(), "deliveries, with no fault to explain a duplicate");
    Ok(())
}

pub(super) async fn required_groups_get_what_was_sent_before_they_started(case: &Case<'_>) -> Outcome {
    let groups = [case.fresh("left"), case.fresh("right")];
    let sender = case.sender_with("sender", &case.output().set("required-groups", groups.join(","))).await?;
    let jobs = numbered("job", 10);
    send(&sender, jobs.iter().map(plain)).await?;

    // A group that was only made now would start after them.
    for group in &groups {
        case.worker(group, &case.input().with("group", group).set("start-from", "latest")).await?;
    }
    for group in &groups {
        case.until_handled_on(group, &jobs).await?;
    }
    Ok(())
}

pub(super) async fn a_send_that_no_group_holds_is_reported(case: &Case<'_>) -> Outcome {
    let strict = case.output().set("on-unroutable", "fail");
    if !case.capabilities().reports_unroutable {
        return case.ensure_warned(&strict, "on-unroutable");
    }
    let sender = case.sender_with("strict", &strict).await?;
    for result in sender.send_all(numbered("lost", 5).iter().map(plain)).await {
        ensure_eq!(result.map_err(|error| error.kind()), Err(ErrorKind::Unroutable), "a send to no group");
    }
    let lenient = case.sender_with("lenient", &case.output().set("on-unroutable", "ignore")).await?;
    send(&lenient, [keyed("lost")]).await?;

    case.worker("a", &case.input()).await?;
    send(&sender, [keyed("routed")]).await?;
    case.until_handled(&["routed"]).await.map(drop)
}
