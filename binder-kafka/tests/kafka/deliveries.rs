//! `max-deliveries`, with a process that really dies.

use std::process::{Command, Stdio};

use binder_core::HandlerError;
use testkit::{PATIENCE, eventually, within};

use crate::bare::label_of;
use crate::harness::{Scene, app, numbered, start};

const CHILD_CONFIG: &str = "KAFKA_TEST_CHILD_CONFIG";

/// Consumes until `last` is delivered, and dies on `killer`. It prints each label first.
async fn be_the_child(yaml: &str) {
    let (finish, mut finished) = tokio::sync::mpsc::unbounded_channel();
    let service = start(app(yaml).consume("in", move |label: String| {
        println!("\nran {label}");
        match label.as_str() {
            "killer" => std::process::exit(9),
            "last" => finish.send(()).unwrap(),
            _ => {}
        }
        async { Ok::<_, HandlerError>(()) }
    }))
    .await;
    within("the last message", finished.recv()).await;
    service.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_keeps_killing_its_process_is_dead_lettered_alone() {
    if let Ok(yaml) = std::env::var(CHILD_CONFIG) {
        return be_the_child(&yaml).await;
    }
    let scene = Scene::new(3);
    // Static, so that no restart waits for the dead member's session to end. Nothing is committed in passing.
    let settings = "max-deliveries: 5, instance-index: 0, instance-count: 1, kafka.assignment: static, \
                    kafka.properties.auto.commit.interval.ms: 3600000";
    scene.provision(settings).await;
    let jobs = numbered("ahead", 20).into_iter().chain(["killer".to_owned(), "last".to_owned()]).map(|it| (0, it));
    let beside = numbered("beside", 60).into_iter().zip([1, 2].into_iter().cycle()).map(|(label, to)| (to, label));
    scene.bare.write(beside.chain(jobs)).await;

    let (mut ran, started) = (Vec::new(), std::time::Instant::now());
    loop {
        assert!(started.elapsed() < 3 * PATIENCE && ran.len() < 2000, "the job goes on killing: {ran:?}");
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "--exact", "deliveries::a_job_that_keeps_killing_its_process_is_dead_lettered_alone"])
            .env(CHILD_CONFIG, scene.consumer_yaml(settings))
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        let output = String::from_utf8(child.stdout).unwrap();
        ran.extend(output.lines().filter_map(|line| line.strip_prefix("ran ")).map(str::to_owned));
        if child.status.success() {
            break;
        }
    }
    assert_eq!(ran.iter().filter(|label| *label == "killer").count(), 5);

    let server = scene.server(settings).await;
    let has_run = |label: &String| ran.contains(label) || server.labels().contains(label);
    let innocent = [numbered("ahead", 20), numbered("beside", 60)].concat();
    eventually("every other job has run", async || innocent.iter().all(has_run)).await;
    let queue = scene.consumer_app(settings).dead_letters("in").unwrap();
    assert_eq!(queue.list().await.unwrap().total(), Some(1));
    assert_eq!(label_of(&scene.dead_letter_topic().read(1)[0]), "killer");
}

#[tokio::test(flavor = "multi_thread")]
async fn orderly_restarts_use_up_no_deliveries() {
    let scene = Scene::new(1);
    let settings = "max-deliveries: 1, drain-timeout: 10ms";
    scene.provision(settings).await;
    scene.bare.write([(0, "slow")]).await;
    for _ in 0..4 {
        let server = scene.server(settings).await;
        server.until_seen("slow").await;
        server.shut_down().await;
        assert_eq!(scene.bare.commits(1), [(Some(0), String::new())]);
    }
}
