use std::time::Duration;

use multibinder::{App, Attempt, BindingState, ErrorKind, Memory, Service, State};
use tokio::time::Instant;

use crate::{Seen, advance, app, start};

/// Takes as many seconds as the message says.
async fn take_time(seconds: String, State(seen): State<Seen>) {
    seen.note(format!("began {seconds}"));
    advance(seconds.parse().unwrap()).await;
    seen.note(format!("ended {seconds}"));
}

fn state(service: &Service, binding: &str) -> BindingState {
    service.health().binding(binding).unwrap().state
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_what_it_can_and_returns_the_rest() {
    let (memory, seen) = (Memory::new(), Seen::default());
    let server =
        || app("concurrency: 2, prefetch: 3").binder(memory.clone()).state(seen.clone()).consume("in", take_time);
    let service = server().start().await.unwrap();
    let jobs = service.sender("jobs").unwrap();
    assert!(jobs.send_all(["10", "100", "0"]).await.iter().all(Result::is_ok));
    advance(1).await;

    let began = Instant::now();
    service.shutdown().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 25);
    assert_eq!(seen.all(), ["began 10", "began 100", "ended 10"]);
    assert!(!service.health().is_ready());
    assert_eq!(jobs.send("late").await.unwrap_err().kind(), ErrorKind::Stopped);

    let _next = server().start().await.unwrap();
    advance(200).await;
    assert_eq!(seen.all()[3..], ["began 100", "began 0", "ended 0", "ended 100"]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_cuts_short_a_shutdown_under_way() {
    let harness = start(app("").state(Seen::default()).consume("in", take_time), &["100"]).await;
    advance(1).await;
    let (service, began) = (harness.service(), Instant::now());
    let (slow, quick) = tokio::join!(service.shutdown(), service.shutdown_within(Duration::from_secs(2)));
    assert!(slow.is_ok() && quick.is_ok());
    assert_eq!(began.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_pause_interrupts_nothing_and_does_not_fail_health() {
    let seen = Seen::default();
    let harness = start(app("concurrency: 2").state(seen.clone()).consume("in", take_time), &["100"]).await;
    let service = harness.service();
    advance(1).await;
    service.pause("in").await.unwrap();
    harness.send("in", "1").await.unwrap();
    advance(50).await;
    assert_eq!((state(service, "in"), service.health().is_ready()), (BindingState::Paused, true));
    assert_eq!(seen.all(), ["began 100"]);

    service.resume("in").await.unwrap();
    harness.idle().await;
    assert_eq!(seen.all(), ["began 100", "began 1", "ended 1", "ended 100"], "resuming does not wait for the long job");
}

#[tokio::test(start_paused = true)]
async fn a_private_subscription_keeps_its_messages_through_a_pause_but_not_a_stop() {
    let seen = Seen::default();
    let app = App::from_yaml("default-binder: memory\nbindings: { in: {} }").unwrap();
    let harness = start(app.state(seen.clone()).consume("in", take_time), &[]).await;
    let service = harness.service();
    service.pause("in").await.unwrap();
    harness.send("in", "1").await.unwrap();
    advance(10).await;
    assert!(seen.all().is_empty());
    service.resume("in").await.unwrap();
    harness.idle().await;

    service.stop("in").await.unwrap();
    harness.send("in", "2").await.unwrap();
    service.start("in").await.unwrap();
    harness.idle().await;
    assert_eq!(seen.all(), ["began 1", "ended 1"]);
}

#[tokio::test(start_paused = true)]
async fn without_auto_startup_a_binding_waits_to_be_started() {
    let seen = Seen::default();
    let service = app("auto-startup: false").state(seen.clone()).consume("in", take_time).start().await.unwrap();
    service.sender("jobs").unwrap().send("0").await.unwrap();
    advance(10).await;
    assert_eq!((state(&service, "in"), seen.all().len()), (BindingState::Stopped, 0));
    service.start("in").await.unwrap();
    advance(1).await;
    assert_eq!((state(&service, "in"), seen.all().len()), (BindingState::Running, 2));
    assert_eq!(service.start("other").await.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn a_paused_producer_holds_its_sends_and_a_stopped_one_fails_them() {
    let harness = start(app(""), &[]).await;
    let (service, out) = (harness.service(), harness.service().sender("out").unwrap());
    service.pause("out").await.unwrap();
    let held = out.enqueue("held").await.unwrap();
    advance(10).await;
    assert_eq!(harness.outputs("out").await.unwrap(), []);
    service.resume("out").await.unwrap();
    held.await.unwrap();
    service.stop("out").await.unwrap();
    assert_eq!(out.send("refused").await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn workers_grow_while_busy_and_shrink_when_idle_without_interrupting() {
    for distribution in ["shared", "spread"] {
        let seen = Seen::default();
        let app = app(&format!("max-concurrency: 4, distribution: {distribution}"));
        let harness = start(app.state(seen.clone()).consume("in", take_time), &["20", "20", "20", "100", "20"]).await;
        let workers = || harness.service().health().binding("in").unwrap().workers;
        advance(5).await;
        assert_eq!((workers(), seen.all().len()), (4, 4), "{distribution}");
        assert!(harness.service().health().is_ready());
        harness.idle().await;
        advance(15).await;
        assert_eq!((workers(), seen.all().len()), (1, 10), "{distribution}: {:?}", seen.all());
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_overtaken_after_a_pause_and_resume() {
    let handler = |job: String, Attempt(attempt), State(seen): State<Seen>| async move {
        advance(10).await;
        if job == "first" && attempt == 1 {
            Err("not yet")
        } else {
            seen.note(job);
            Ok(())
        }
    };
    let seen = Seen::default();
    let harness = start(app("prefetch: 2").state(seen.clone()).consume("in", handler), &["first", "second"]).await;
    advance(1).await;
    harness.service().pause("in").await.unwrap();
    harness.service().resume("in").await.unwrap();
    advance(100).await;
    assert_eq!(seen.all(), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_private_subscription_does_not_use_up_attempts() {
    let seen = Seen::default();
    let fail = |Attempt(attempt), State(seen): State<Seen>| async move {
        seen.note(attempt);
        Err::<(), _>("down")
    };
    let app = App::from_yaml("default-binder: memory\nbindings: { in: { consumer.backoff.initial: 5s } }").unwrap();
    let harness = start(app.state(seen.clone()).consume("in", fail), &["job"]).await;
    advance(1).await;
    harness.service().pause("in").await.unwrap();
    advance(100).await;
    assert_eq!(seen.all(), ["1"]);
    harness.service().resume("in").await.unwrap();
    harness.idle().await;
    assert_eq!(seen.all(), ["1", "2", "3"]);
}
