use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{Seen, app, start};

#[test]
fn metrics_count_what_happened() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let scenario = async {
        let handler = |text: String| async move { if text == "bad" { Err("bad") } else { Ok(text) } };
        let harness = start(app("").process("in", "out", handler), &["good", "bad", "good"]).await;
        harness.idle().await;
        harness.service().shutdown().await.unwrap();
    };
    metrics::with_local_recorder(&recorder, || runtime.block_on(scenario));

    let text = recorder.handle().render();
    for expected in [
        r#"multibinder_received_total{binding="in"} 3"#,
        r#"multibinder_settled_total{binding="in",outcome="acknowledged"} 3"#,
        r#"multibinder_retried_total{binding="in"} 2"#,
        r#"multibinder_dead_lettered_total{binding="in"} 1"#,
        r#"multibinder_in_flight{binding="in"} 0"#,
        r#"multibinder_handler_seconds_count{binding="in"} 5"#,
        r#"multibinder_sent_total{binding="out",outcome="confirmed"} 2"#,
        r#"multibinder_send_seconds_count{binding="out"} 2"#,
    ] {
        assert!(text.lines().any(|line| line == expected), "{expected} is not in:\n{text}");
    }
    let manual = include_str!("../../docs/operations.md");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

#[test]
fn a_long_handler_that_never_waits_is_acknowledged_before_the_next_starts() {
    let (recorder, seen) = (PrometheusBuilder::new().build_recorder(), Seen::default());
    let (metrics, counts) = (recorder.handle(), seen.clone());
    let compute = move |_: String| {
        let acknowledged = r#"multibinder_settled_total{binding="in",outcome="acknowledged"} "#;
        counts.note(metrics.render().lines().find_map(|line| line.strip_prefix(acknowledged)).unwrap());
        // The work itself, which is longer than a time slice.
        std::thread::sleep(std::time::Duration::from_millis(2));
        async {}
    };
    let scenario = async {
        let app = app("prefetch: 4").consume("in", compute);
        let sender = app.sender("jobs").unwrap();
        let harness = start(app, &[]).await;
        assert!(sender.send_all(["job"; 4]).await.iter().all(Result::is_ok));
        harness.idle().await;
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    metrics::with_local_recorder(&recorder, || runtime.block_on(scenario));
    assert_eq!(seen.all(), ["0", "1", "2", "3"]);
}
