//! Each group gets every message, and a group's members share them.

use futures_util::future::try_join_all;

use crate::failure::Outcome;
use crate::harness::{Case, Log, SENTINEL, as_labelled, keyed, numbered, plain, send};

pub(super) async fn each_group_gets_every_message(case: &Case<'_>) -> Outcome {
    let (left, right) = (case.input(), case.input().with("group", case.fresh("others")));
    tokio::try_join!(case.worker("a", &left), case.worker("b", &right))?;
    let jobs = numbered("job", 40);
    send(&case.sender().await?, jobs.iter().map(plain)).await?;

    for server in ["a", "b"] {
        ensure_eq!(case.until_handled_on(server, &jobs).await?.sorted_labels(), jobs, "what the group of {server} got");
    }
    Ok(())
}

pub(super) async fn members_share_the_messages(case: &Case<'_>) -> Outcome {
    let (servers, input) = (["a", "b", "c"], case.input().set("concurrency", 2));
    try_join_all(servers.map(|server| case.worker(server, &input))).await?;
    let sender = case.sender().await?;
    case.until_all_take_part(&sender, &servers).await?;

    let jobs = numbered("job", 90);
    send(&sender, jobs.iter().map(plain)).await?;
    case.until_handled(&jobs).await?;
    ensure_eq!(case.log().of("job").sorted_labels(), jobs, "what the members got between them");
    Ok(())
}

pub(super) async fn destinations_do_not_leak(case: &Case<'_>) -> Outcome {
    // Each name starts with the one before, which catches matching by prefix.
    let names = ["d", "dd", "ddd", "dddd"];
    let inputs = names.map(|name| {
        let group = case.fresh(&format!("{name}-workers"));
        case.input().named(format!("{name}-in")).with("destination", case.fresh(name)).with("group", group)
    });
    let outputs = names.map(|name| case.output().named(format!("{name}-out")).with("destination", case.fresh(name)));

    let mut app = case.app(inputs.iter().chain(&outputs))?;
    let senders = outputs.iter().map(|output| app.sender(&output.name)).collect::<Result<Vec<_>, _>>()?;
    for (name, input) in names.iter().zip(&inputs) {
        app = case.consume(app, input, name, as_labelled);
    }
    case.start("all", app).await?;

    for (name, sender) in names.iter().zip(&senders) {
        send(sender, numbered(name, 10).iter().map(keyed)).await?;
    }
    for sender in &senders {
        send(sender, [keyed(SENTINEL)]).await?;
    }
    for name in names {
        let expected = [numbered(name, 10), vec![SENTINEL.into()]].concat();
        ensure_eq!(case.until_handled_on(name, &[SENTINEL]).await?.labels(), expected, "what {name} got");
    }
    Ok(())
}

pub(super) async fn a_private_subscription_gets_a_copy_while_it_lasts(case: &Case<'_>) -> Outcome {
    let (member, private) = (case.input(), case.private_input());
    tokio::try_join!(case.worker("member", &member), case.worker("a", &private), case.worker("b", &private))?;
    let sender = case.sender().await?;
    let jobs = numbered("job", 12);
    send(&sender, jobs.iter().map(plain)).await?;
    for server in ["member", "a", "b"] {
        case.until_handled_on(server, &jobs).await?;
    }

    case.shut_down("a").await?;
    send(&sender, [keyed("meanwhile")]).await?;
    case.until_handled_on("b", &["meanwhile"]).await?;
    case.worker("a again", &private).await?;
    send(&sender, [keyed(SENTINEL)]).await?;
    let log = case.until_handled_on("a again", &[SENTINEL]).await?;
    ensure_eq!(log.labels(), [SENTINEL], "what a new private subscription got");
    Ok(())
}

pub(super) async fn a_new_group_starts_from_the_earliest(case: &Case<'_>) -> Outcome {
    let newcomer = case.input().with("group", case.fresh("newcomers")).set("start-from", "earliest");
    if !case.capabilities().keeps_history {
        return case.ensure_warned(&newcomer, "start-from");
    }
    // A broker need keep only what some group still wants.
    case.provision(&case.input()).await?;
    let history = numbered("old", 12);
    send(&case.sender().await?, history.iter().map(plain)).await?;

    case.worker("a", &newcomer).await?;
    case.until_handled(&history).await.map(drop)
}

pub(super) async fn a_group_that_starts_from_the_latest_keeps_its_place(case: &Case<'_>) -> Outcome {
    case.provision(&case.input()).await?;
    let sender = case.sender().await?;
    send(&sender, [keyed("before the group")]).await?;

    let newcomer = case.input().with("group", case.fresh("newcomers")).set("start-from", "latest");
    case.provision(&newcomer).await?;
    send(&sender, [keyed("before its first member")]).await?;

    case.worker("a", &newcomer).await?;
    let log = case.until_handled(&["before its first member"]).await?;
    ensure_eq!(log.labels(), ["before its first member"], "what the new group got");
    Ok(())
}

pub(super) async fn members_that_come_and_go_lose_nothing(case: &Case<'_>) -> Outcome {
    let input = case.input().set("concurrency", 2).set("prefetch", 8);
    case.provision(&input).await?;
    let sender = case.sender().await?;
    let jobs = numbered("flaky", 90);
    send(&sender, jobs.iter().map(plain)).await?;

    // They leave in the middle of retries: first in turn, and then several at once.
    for server in ["first", "second"] {
        case.worker(server, &input).await?;
        let is_done = |log: &Log| log.succeeded().distinct_labels().len() == jobs.len();
        case.until("a member gets to work", |log| log.on(server).succeeded().len() >= 5 || is_done(log)).await?;
        case.shut_down(server).await?;
    }
    try_join_all(["x", "y", "z"].map(async |server| {
        case.launch(server, case.consume(case.app([&input])?, &input, server, as_labelled)).await?;
        case.shut_down(server).await
    }))
    .await?;

    case.worker("last", &input).await?;
    case.until_handled(&jobs).await?;
    case.ensure_no_dead_letters(&input).await
}

pub(super) async fn one_server_can_be_several_members(case: &Case<'_>) -> Outcome {
    let inputs = ["first-in", "second-in"].map(|name| case.input().named(name));
    let app = inputs.iter().fold(case.app(&inputs)?, |app, input| case.consume(app, input, &input.name, as_labelled));
    case.start("a", app).await?;
    case.until_all_take_part(&case.sender().await?, &["first-in", "second-in"]).await
}
