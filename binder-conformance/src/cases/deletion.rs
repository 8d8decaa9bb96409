//! A queue or topic that disappears is made again.

use crate::failure::Outcome;
use crate::harness::{Case, keyed, numbered, plain, send};

pub(super) async fn what_was_deleted_is_provisioned_again(case: &Case<'_>) -> Outcome {
    let input = case.input();
    case.worker("a", &input).await?;
    let sender = case.sender_with("sender", &case.output().set("send-timeout", "5s")).await?;
    let before = numbered("before", 12);
    send(&sender, before.iter().map(plain)).await?;
    case.until_handled(&before).await?;

    case.begin_fault().await;
    case.end_fault().await;

    case.until_messages_flow(&sender, "a").await?;

    let after = numbered("after", 12);
    send(&sender, after.iter().map(plain).chain([keyed("bad")])).await?;
    case.until_handled(&after).await?;
    case.until_dead(&input, &["bad"]).await?;
    case.until_health("a", "it is ready", |health| health.is_ready()).await
}
