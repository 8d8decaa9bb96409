//! Bindings pause, resume, stop and start, and health does not take that for a failure.

use binder_core::BindingState;

use crate::failure::Outcome;
use crate::harness::{Case, numbered, plain, send};

pub(super) async fn a_paused_binding_takes_nothing_until_it_resumes(case: &Case<'_>) -> Outcome {
    let (input, witness) = (case.input(), case.input().with("group", case.fresh("witnesses")));
    tokio::try_join!(case.worker("a", &input), case.worker("witness", &witness))?;
    let (service, sender) = (case.service("a")?, case.sender().await?);

    for round in ["first", "second"] {
        service.pause(&input.name).await?;
        case.until_status("a", &input, "it shows as paused", |status| status.state == BindingState::Paused).await?;
        ensure!(service.health().is_ready() && service.health().is_live(), "pausing failed the service's health");

        let jobs = numbered(round, 8);
        send(&sender, jobs.iter().map(plain)).await?;
        case.until_handled_on("witness", &jobs).await?;
        ensure!(case.log().on("a").of(round).is_empty(), "a paused binding handled a message");

        service.resume(&input.name).await?;
        case.until_handled_on("a", &jobs).await?;
    }
    Ok(())
}

pub(super) async fn a_stopped_binding_leaves_its_share_to_the_group(case: &Case<'_>) -> Outcome {
    let input = case.input();
    case.worker("a", &input).await?;
    case.worker("b", &input.clone().set("auto-startup", false)).await?;
    let sender = case.sender().await?;

    for (round, (active, stopped)) in [("a", "b"), ("b", "a"), ("a", "b")].into_iter().enumerate() {
        if round > 0 {
            case.service(stopped)?.stop(&input.name).await?;
            case.service(active)?.start(&input.name).await?;
        }
        case.until_status(stopped, &input, "it shows as stopped", |status| status.state == BindingState::Stopped).await?;
        let jobs = numbered(&format!("round{round}"), 8);
        send(&sender, jobs.iter().map(plain)).await?;
        case.until_handled_on(active, &jobs).await?;
    }
    ensure_eq!(case.log().len(), 24, "deliveries of 24 messages");
    Ok(())
}
