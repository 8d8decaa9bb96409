use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{app, start};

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
