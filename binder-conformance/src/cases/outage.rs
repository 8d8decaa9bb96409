//! A lost connection is made again without end, and health says so meanwhile.

use crate::failure::Outcome;
use crate::harness::{Case, as_labelled, keyed, numbered, plain, send, succeed};

pub(super) async fn health_tells_the_truth_and_nothing_is_lost(case: &Case<'_>) -> Outcome {
    let (input, private) = (case.input().set("concurrency", 2), case.private_input());
    tokio::try_join!(case.worker("a", &input), case.worker_with("private", &private, succeed))?;
    let sender = case.sender_with("sender", &case.output().set("send-timeout", "5m")).await?;

    for round in ["first", "second"] {
        // One job is running when the connection goes, and finishes while there is nobody to tell.
        let slow = format!("slow-{round}");
        send(&sender, [plain(&slow)]).await?;
        case.until("a job is running", |log| !log.on("a").of(&slow).is_empty()).await?;

        let jobs = numbered(round, 60);
        let (racing, waiting) = jobs.split_at(40);
        let outage = async {
            case.begin_fault().await;
            for server in ["a", "sender"] {
                case.until_health(server, "it is not ready", |health| !health.is_ready()).await?;
            }
            let health = case.service("a")?.health();
            ensure!(health.is_live(), "an outage failed liveness");
            case.release(&slow);
            let (sent, ()) = tokio::join!(send(&sender, waiting.iter().map(plain)), case.end_fault());
            sent
        };
        tokio::try_join!(send(&sender, racing.iter().map(plain)), outage)?;

        case.until_handled_on("a", &[jobs, vec![slow]].concat()).await?;
        for server in ["a", "private", "sender"] {
            case.until_health(server, "it is ready again", |health| health.is_ready()).await?;
        }
    }
    case.until_messages_flow(&sender, "private").await?;
    case.ensure_no_dead_letters(&input).await
}

pub(super) async fn a_broker_that_is_down_at_start_up_is_waited_for(case: &Case<'_>) -> Outcome {
    let (input, output) = (case.input(), case.output().set("send-timeout", "5m"));
    case.provision(&input).await?;
    case.begin_fault().await;

    let app = case.app([&input, &output])?;
    let sender = app.sender(&output.name)?;
    case.launch("a", case.consume(app, &input, "a", as_labelled)).await?;
    case.until_status("a", &input, "health gives the reason", |status| status.error.is_some()).await?;
    let health = case.service("a")?.health();
    ensure_eq!((health.is_ready(), health.is_live()), (false, true), "readiness and liveness without a broker");

    let (sent, ()) = tokio::join!(send(&sender, [keyed("job")]), case.end_fault());
    sent?;
    case.until_handled(&["job"]).await?;
    case.until_health("a", "it is ready", |health| health.is_ready()).await
}
