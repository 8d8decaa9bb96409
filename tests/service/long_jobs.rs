use std::sync::{Arc, Barrier};
use std::time::Duration;

use multibinder::{App, Attempt, Cancellation, Config, Memory, Service, State, blocking};
use testkit::{Logs, eventually, fresh};

use crate::{Seen, advance, app, start};

#[tokio::test(start_paused = true)]
async fn a_slow_handler_is_logged_again_and_again_and_then_dead_lettered() {
    let (logs, name) = (Logs::capture(), fresh("slow"));
    let app = App::from_yaml(&format!(
        "default-binder: memory\nbindings: {{ {name}: {{ group: g, consumer: {{ warn-after: 3m }} }} }}"
    ));
    let harness = start(app.unwrap().consume(&name, std::future::pending::<()>), &[]).await;
    harness.send(&name, "job").await.unwrap();
    let dead = harness.dead_letters(&name).await.unwrap();
    assert_eq!(dead[0].error.as_deref(), Some("the handler timed out after 10m (`timeout`)"));
    let warnings = logs.matching(&["still running", &name, r#"id="0""#]);
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert!(warnings[2].contains("age=9m"), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_job_does_not_count_against_its_timeout() {
    let work = |seconds: String| async move {
        if seconds != "0" {
            advance(seconds.parse().unwrap()).await;
        }
    };
    let harness = start(app("timeout: 1m").consume("in", work), &["0"]).await;
    advance(3600).await;
    harness.send("in", "59").await.unwrap();
    assert!(harness.dead_letters("in").await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn unlimited_attempts_show_in_health_until_they_succeed() {
    let handler = |Attempt(attempt)| async move { if attempt < 500 { Err("the database is down") } else { Ok(()) } };
    let harness = start(app("max-attempts: unlimited").consume("in", handler), &["job"]).await;
    advance(600).await;
    let health = harness.service().health();
    let binding = health.binding("in").unwrap();
    assert!(health.is_ready() && health.is_live());
    assert_eq!(binding.retrying, 1);
    assert!(binding.error.as_ref().unwrap().contains("the database is down"));
    assert!(harness.dead_letters("in").await.unwrap().is_empty());
    assert_eq!(harness.service().health().binding("in").unwrap().error, None);
}

async fn server(memory: &Memory, priority: u8, add_handler: impl FnOnce(App) -> App) -> Service {
    let config = Config::builder().yaml(
        "default-binder: memory\nbindings: { out: { destination: in }, in: { group: g, consumer: { distribution: spread, timeout: 50ms } } }",
    );
    let config = config.set("bindings.in.consumer.consumer-priority", priority).build().unwrap();
    add_handler(App::new(config).binder(memory.clone())).start().await.unwrap()
}

#[tokio::test]
async fn a_stuck_thread_keeps_its_worker_takes_no_job_and_fails_liveness() {
    let (memory, seen, release) = (Memory::new(), Seen::default(), Arc::new(Barrier::new(2)));
    let stubborn =
        blocking(|job: String, cancellation: Cancellation, State((seen, release)): State<(Seen, Arc<Barrier>)>| {
            if job == "stuck" {
                release.wait();
                seen.note(format!("cancelled: {}", cancellation.is_cancelled()));
            } else {
                seen.note("primary");
            }
        });
    let primary = server(&memory, 10, |app| app.state((seen.clone(), release.clone())).consume("in", stubborn)).await;
    let noted = seen.clone();
    let _backup = server(&memory, 5, |app| app.consume("in", blocking(move || noted.note("backup")))).await;
    let jobs = primary.sender("out").unwrap();
    let app = App::from_yaml("default-binder: memory\nbindings: { in: { group: g } }").unwrap().binder(memory.clone());
    let dead_letters = app.dead_letters("in").unwrap();

    jobs.send("stuck").await.unwrap();
    eventually("it is dead-lettered", async || dead_letters.list().await.unwrap().total() == Some(1)).await;
    assert!(!primary.health().is_live());
    jobs.send("next").await.unwrap();
    eventually("the backup takes over", async || seen.all() == ["backup"]).await;

    tokio::task::spawn_blocking(move || release.wait()).await.unwrap();
    eventually("the primary is live", async || primary.health().is_live()).await;
    assert_eq!(seen.all()[1], "cancelled: true");
    eventually("the primary works again", async || {
        jobs.send("again").await.unwrap();
        seen.all().contains(&"primary".to_owned())
    })
    .await;
}

#[test]
fn a_blocked_thread_does_not_hold_up_shutdown_or_the_runtime() {
    let (entered, has_entered) = std::sync::mpsc::channel();
    let block_for_ever = blocking(move || -> () {
        entered.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let service = runtime.block_on(app("drain-timeout: 10ms").consume("in", block_for_ever).start()).unwrap();
    runtime.block_on(service.sender("jobs").unwrap().send("job")).unwrap();
    has_entered.recv_timeout(Duration::from_secs(60)).unwrap();
    runtime.block_on(testkit::within("shutdown", service.shutdown())).unwrap();
    let (dropped, is_dropped) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        drop(runtime);
        dropped.send(())
    });
    assert_eq!(is_dropped.recv_timeout(Duration::from_secs(60)), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_a_handler_is_cancelled_costs_no_worker() {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }
    let handler = || async {
        let _guard = Guard;
        std::future::pending::<()>().await;
    };
    let harness = start(app("").consume("in", handler), &["one", "two"]).await;
    assert_eq!(harness.dead_letters("in").await.unwrap().len(), 2);
}
