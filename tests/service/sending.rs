use multibinder::{App, Attempt, ErrorKind, Json, Message, Service, State};
use testkit::{Logs, fresh};
use tokio::time::Instant;

use crate::{Seen, advance, app_with, start};

/// `feed` leads to a processor, whose output `out` leads to a queue of two with a stopped consumer.
async fn bounded(out: &str, seen: &Seen) -> Service {
    let yaml = format!(
        "default-binder: memory\nbindings:
          feed: {{}}
          relay: {{ destination: feed, group: g, consumer: {{ timeout: 1s, max-attempts: 1 }} }}
          {out}: {{ destination: narrow, producer: {{ max-in-flight: 4 }} }}
          drain: {{ destination: narrow, group: g, consumer: {{ auto-startup: false, memory: {{ max-length: 2 }} }} }}"
    );
    let relay = |text: String, Attempt(attempt), State(seen): State<Seen>| async move {
        seen.note(format!("relayed {text} on attempt {attempt}"));
        text
    };
    let drain = |text: String, State(seen): State<Seen>| async move { seen.note(text) };
    let app = App::from_yaml(&yaml).unwrap().state(seen.clone());
    app.process("relay", out, relay).consume("drain", drain).start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_makes_sends_wait_and_then_fail_and_shows_meanwhile() {
    let (logs, name, seen) = (Logs::capture(), fresh("out"), Seen::default());
    let service = bounded(&name, &seen).await;
    let (out, began) = (service.sender(&name).unwrap(), Instant::now());
    let backpressure = || service.health().binding(&name).unwrap().backpressure.clone();
    let meanwhile = async {
        advance(10).await;
        assert!(backpressure().unwrap().contains("`max-length`"));
        assert!(service.health().is_ready());
    };
    let (results, ()) = tokio::join!(out.send_all((0..1000).map(Json)), meanwhile);

    assert!(results[..2].iter().all(Result::is_ok));
    assert!(
        results[2..].iter().all(|result| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Backpressure))
    );
    assert_eq!(results.len(), 1000);
    assert!((30..=60).contains(&began.elapsed().as_secs()), "not a timeout for each: {:?}", began.elapsed());
    assert!(!logs.matching(&["WARN", "backpressure", &name]).is_empty());

    service.start("drain").await.unwrap();
    advance(5).await;
    assert_eq!((backpressure(), seen.all()), (None, vec!["0".to_owned(), "1".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn refused_sends_keep_their_order() {
    let seen = Seen::default();
    let service = bounded("out", &seen).await;
    let out = service.sender("out").unwrap();
    let later = async {
        advance(3).await;
        service.start("drain").await.unwrap();
    };
    let (results, ()) = tokio::join!(out.send_all((0..100).map(Json)), later);
    assert!(results.iter().all(Result::is_ok));
    advance(1).await;
    assert_eq!(seen.all(), (0..100).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn an_output_waits_past_every_timeout_without_another_attempt() {
    let seen = Seen::default();
    let service = bounded("out", &seen).await;
    assert!(service.sender("feed").unwrap().send_all(["a", "b", "c"]).await.iter().all(Result::is_ok));
    advance(3600).await;
    service.start("drain").await.unwrap();
    advance(5).await;
    assert_eq!(
        seen.all(),
        ["relayed a on attempt 1", "relayed b on attempt 1", "relayed c on attempt 1", "a", "b", "c"]
    );
}

#[tokio::test(start_paused = true)]
async fn on_unroutable_decides_what_a_send_to_nobody_does() {
    for (policy, expected) in [("fail", Err(ErrorKind::Unroutable)), ("warn", Ok(())), ("ignore", Ok(()))] {
        let (logs, name) = (Logs::capture(), fresh("out"));
        let yaml =
            format!("default-binder: memory\nbindings: {{ {name}: {{ producer: {{ on-unroutable: {policy} }} }} }}");
        let service = App::from_yaml(&yaml).unwrap().start().await.unwrap();
        assert_eq!(service.sender(&name).unwrap().send("hello").await.map_err(|error| error.kind()), expected);
        assert_eq!(logs.matching(&["unroutable", &name]).len(), usize::from(policy == "warn"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_comes_from_code_then_the_binding_then_the_input() {
    let app = app_with("", "key: 'payload:id'").process("in", "out", |text: String| async move {
        if text == "own" { Message::new(r#"{"id":1}"#).with_key("code") } else { Message::new(text) }
    });
    let harness = start(app, &[]).await;
    for payload in ["own", r#"{"id":7}"#, "{}"] {
        harness.send("in", Message::new(payload).with_key("input")).await.unwrap();
    }
    let keys: Vec<_> = harness.outputs("out").await.unwrap().iter().map(|it| it.key().unwrap().clone()).collect();
    assert_eq!(keys, ["code", "7", "input"]);
}

#[tokio::test(start_paused = true)]
async fn the_bindings_content_type_replaces_an_implied_one_only() {
    let app = App::from_yaml("default-binder: memory\nbindings: { out: { content-type: application/vnd.job+json } }");
    let harness = start(app.unwrap(), &[]).await;
    let out = harness.service().sender("out").unwrap();
    out.send(Json(1)).await.unwrap();
    out.send(Message::new("1").with_content_type("text/csv")).await.unwrap();
    let outputs = harness.outputs("out").await.unwrap();
    assert_eq!(
        outputs.iter().map(|it| it.content_type().unwrap()).collect::<Vec<_>>(),
        ["application/vnd.job+json", "text/csv"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_early_sender_waits_for_the_start_but_not_for_ever() {
    let app = app_with("", "required-groups: [readers]");
    let out = app.sender("out").unwrap();
    assert_eq!(out.send("never").await.unwrap_err().kind(), ErrorKind::Stopped);
    let (sent, service) = tokio::join!(out.send("early"), app.start());
    assert!(sent.is_ok() && service.is_ok());
}
