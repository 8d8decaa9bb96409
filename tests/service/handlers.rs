use std::time::Duration;

use multibinder::testing::Harness;
use multibinder::{
    App, Attempt, BoxError, Bytes, ErrorKind, Format, HandlerError, Handling, Headers, Json, Key, Message, MessageId,
    Middleware, Priority, State, async_trait, batch, blocking,
};
use tokio::time::Instant;

use crate::{Seen, advance, app, app_with, start, texts};

#[tokio::test(start_paused = true)]
async fn extractors_give_each_part_of_the_message() {
    let describe = |Json(n): Json<u8>,
                    key: Key,
                    headers: Headers,
                    Priority(p),
                    Attempt(a),
                    MessageId(id),
                    State(s): State<char>| async move {
        format!("{n} {:?} {:?} {p:?} {a} {id} {s}", key.as_str(), headers.get_str("h"))
    };
    let harness = start(app("").state('s').process("in", "out", describe), &[]).await;
    harness.send("in", Message::new("7").with_key("k").with_header("h", "v").with_priority(3)).await.unwrap();
    assert_eq!(texts(&harness.outputs("out").await.unwrap()), [r#"7 Some("k") Some("v") Some(3) 1 0 s"#]);
}

#[tokio::test(start_paused = true)]
async fn an_output_inherits_key_and_trace_context_only() {
    let harness = start(app("").process("in", "out", blocking(|text: String| vec![Json(text.len()); 2])), &[]).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let input =
        Message::new("abc").with_key("k").with_header("traceparent", trace).with_header("own", 1).with_priority(3);
    harness.send("in", input).await.unwrap();
    let expected =
        Message::new("3").with_key("k").with_header("traceparent", trace).with_content_type("application/json");
    assert_eq!(harness.outputs("out").await.unwrap(), [expected.clone(), expected]);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_then_dead_letter_with_the_cause() {
    let began = Instant::now();
    let fail = |Attempt(attempt)| async move { Err::<(), _>(std::io::Error::other(format!("failure {attempt}"))) };
    let harness =
        start(app("max-attempts: 4, backoff: { initial: 10s, max: 25s }").consume("in", fail), &["job"]).await;
    let [dead] = &harness.dead_letters("in").await.unwrap()[..] else { panic!("one dead letter") };
    assert_eq!((dead.error.as_deref(), dead.attempts), (Some("failure 4"), Some(4)));
    assert!(
        (44..=61).contains(&began.elapsed().as_secs()),
        "10 s, 20 s and 25 s, each jittered: {:?}",
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn bad_payloads_are_not_retried_and_panics_are() {
    let handler = blocking(|Json(number): Json<u8>| assert!(number != 0, "zero"));
    let harness = start(app("").consume("in", handler), &["{", "0", "1"]).await;
    let dead = harness.dead_letters("in").await.unwrap();
    assert_eq!(dead.iter().map(|dead| dead.attempts.unwrap()).collect::<Vec<_>>(), [1, 3]);
    assert!(dead[0].error.as_ref().unwrap().starts_with("cannot read the payload as application/json"));
    assert_eq!(dead[1].error.as_deref(), Some("the handler panicked: zero"));
}

#[tokio::test(start_paused = true)]
async fn a_long_error_is_cut_between_characters() {
    let fail = || async { Err::<(), _>(HandlerError::permanent("€".repeat(100_000))) };
    let harness = start(app("").consume("in", fail), &["job"]).await;
    assert_eq!(harness.dead_letters("in").await.unwrap()[0].error, Some("€".repeat(1365)));
}

#[tokio::test(start_paused = true)]
async fn a_retry_holds_its_key_and_no_other() {
    let seen = Seen::default();
    let handler = |text: String, Attempt(attempt), State(seen): State<Seen>| async move {
        seen.note(&text);
        if text == "a1" && attempt == 1 { Err("not yet") } else { Ok(()) }
    };
    let harness = start(app("concurrency: 3").state(seen.clone()).consume("in", handler), &[]).await;
    for text in ["a1", "a2", "b1"] {
        harness.send("in", Message::new(text).with_key(&text[..1])).await.unwrap();
    }
    harness.idle().await;
    assert_eq!(seen.all(), ["a1", "b1", "a1", "a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_full_or_due_and_a_bad_message_fails_alone() {
    let seen = Seen::default();
    let noted = seen.clone();
    let halve = batch(blocking(move |numbers: Vec<Json<u8>>| {
        noted.note(format!("{:?}", numbers.iter().map(|number| number.0).collect::<Vec<_>>()));
        numbers.into_iter().map(|Json(n)| if n % 2 == 0 { Ok(Json(n / 2)) } else { Err("odd") }).collect::<Vec<_>>()
    }));
    let app = app("max-attempts: 2, batch: { size: 4, wait: 1m }").process("in", "out", halve);
    let harness = start(app, &["2", "x", "3", "4", "6"]).await;
    advance(59).await;
    assert_eq!(seen.all(), ["[2, 3, 4]", "[3]"]);
    assert_eq!(texts(&harness.outputs("out").await.unwrap()), ["1", "2", "3"]);
    let dead: Vec<_> = harness.dead_letters("in").await.unwrap().into_iter().map(|dead| dead.message).collect();
    assert_eq!(texts(&dead), ["x", "3"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_too_few_results_acknowledges_nothing() {
    let handler = batch(|_: Vec<Bytes>| async { vec![()] });
    let harness = start(app("batch: { size: 2 }").consume("in", handler), &["a", "b"]).await;
    let dead = harness.dead_letters("in").await.unwrap();
    assert_eq!(dead.len(), 2);
    assert_eq!(dead[0].error.as_deref(), Some("the handler returned 1 results for 2 messages"));
}

struct Reversed(Vec<u8>);

impl Format for Reversed {
    const CONTENT_TYPE: &'static str = "application/x-reversed";

    fn decode(payload: &Bytes) -> Result<Self, BoxError> {
        if payload.is_empty() { Err("empty".into()) } else { Ok(Self(payload.iter().rev().copied().collect())) }
    }

    fn encode(self) -> Result<Bytes, BoxError> {
        Ok(self.0.into_iter().rev().collect())
    }
}

#[tokio::test(start_paused = true)]
async fn a_format_of_ones_own_is_read_and_written() {
    let behead = |Reversed(bytes)| async move { Reversed(bytes[1..].to_vec()) };
    let harness = start(app("").process("in", "out", behead), &["abc", ""]).await;
    assert_eq!(harness.outputs("out").await.unwrap(), [Message::new("ab").with_content_type("application/x-reversed")]);
    assert_eq!(harness.dead_letters("in").await.unwrap()[0].attempts, Some(1));
}

struct Layer(&'static str, Seen);

#[async_trait]
impl Middleware for Layer {
    async fn handle(&self, mut handling: Handling<'_>) -> Result<(), HandlerError> {
        for message in handling.messages_mut() {
            *message = Message::new([message.payload(), self.0.as_bytes()].concat());
        }
        let result = handling.run().await;
        self.1.note(format!("{} handled {}", self.0, result.is_ok()));
        result.map_err(|error| HandlerError::permanent(error.to_string()))
    }

    fn before_send(&self, binding: &str, message: &mut Message) -> multibinder::Result<()> {
        message.headers_mut().insert(self.0, binding);
        Ok(())
    }

    fn after_send(&self, _: &str, _: &Message, result: &multibinder::Result<()>) {
        self.1.note(format!("{} sent {}", self.0, result.is_ok()));
    }
}

#[tokio::test(start_paused = true)]
async fn middleware_wraps_handlers_and_sends_outermost_first() {
    let seen = Seen::default();
    let echo = |text: String| async move { if text.starts_with("bad") { Err("bad") } else { Ok(text) } };
    let app =
        app("").middleware(Layer("A", seen.clone())).middleware(Layer("B", seen.clone())).process("in", "out", echo);
    let harness = start(app, &["good", "bad"]).await;
    let outputs = harness.outputs("out").await.unwrap();
    assert_eq!(texts(&outputs), ["goodAB"]);
    assert_eq!((outputs[0].headers().get_str("A"), outputs[0].headers().get_str("B")), (Some("out"), Some("out")));
    let expected =
        ["B handled true", "A handled true", "B sent true", "A sent true", "B handled false", "A handled false"];
    assert_eq!(seen.all(), expected);
    let dead = harness.dead_letters("in").await.unwrap();
    assert_eq!(
        (dead[0].message.payload().as_ref(), dead[0].attempts),
        (&b"bad"[..], Some(1)),
        "as it arrived, and at once"
    );
}

#[tokio::test(start_paused = true)]
async fn an_output_that_can_never_be_sent_dead_letters_its_input() {
    let app = app_with("", "partition-key: 'header:shard'").process("in", "out", |text: String| async { text });
    let harness = start(app, &["job"]).await;
    assert!(harness.dead_letters("in").await.unwrap()[0].error.as_ref().unwrap().contains("`partition-key`"));
    let refused = harness.service().sender("out").unwrap().send("job").await.unwrap_err();
    assert_eq!((refused.kind(), refused.binding()), (ErrorKind::InvalidMessage, Some("out")));
}

#[tokio::test(start_paused = true)]
async fn the_harness_needs_no_variables_and_keeps_two_brokers_apart() {
    let production = "
        binders:
          old: { type: rabbit, url: '${UNSET_URL}', password: '${UNSET_PASSWORD}' }
          new: { type: kafka, brokers: '${UNSET_BROKERS}' }
        bindings:
          in: { binder: old, destination: orders, group: movers, consumer: { rabbit: { queue-type: quorum } } }
          out: { binder: new, destination: orders }";
    let app = App::from_yaml(production).unwrap().process("in", "out", |message: Message| async { message });
    let harness = Harness::start(app).await.unwrap();
    harness.send("in", "order").await.unwrap();
    assert_eq!(harness.next_output("out").await.unwrap().payload(), "order");
    assert_eq!(harness.outputs("out").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_replay_is_skipped_only_by_other_groups_of_its_own_destination() {
    let harness = start(app("").process("in", "out", |message: Message| async { message }), &[]).await;
    for (text, group, destination) in
        [("ours", "workers", "jobs"), ("theirs", "other", "jobs"), ("copied", "other", "up")]
    {
        let marked = Message::new(text).with_header("multibinder-replay-for", group);
        harness.send("in", marked.with_header("multibinder-replay-on", destination)).await.unwrap();
    }
    assert_eq!(harness.outputs("out").await.unwrap(), [Message::new("ours"), Message::new("copied")]);
}

/// The order of these messages' handlers, which never wait, and of a task that the first one spawns.
async fn turns_on_one_thread(messages: Vec<Message>, jobs: usize, work: Duration) -> Vec<String> {
    let seen = Seen::default();
    let compute = move |State(seen): State<Seen>| async move {
        if seen.all().is_empty() {
            let seen = seen.clone();
            tokio::spawn(async move { seen.note("another task") });
        }
        seen.note("a handler");
        std::thread::sleep(work);
    };
    let app = app("prefetch: 20").state(seen.clone()).consume("in", compute);
    let sender = app.sender("jobs").unwrap();
    let _harness = start(app, &[]).await;
    assert!(sender.send_all(messages).await.iter().all(Result::is_ok));
    testkit::eventually("all have run", async || seen.all().len() == jobs + 1).await;
    seen.all()
}

#[tokio::test]
async fn handlers_that_never_wait_share_their_thread() {
    let longer_than_a_time_slice = Duration::from_millis(2);
    let turns = turns_on_one_thread(vec![Message::new("job"); 20], 20, longer_than_a_time_slice).await;
    assert_eq!(turns[..2], ["a handler", "another task"]);
}

#[tokio::test]
async fn skipped_replays_do_not_renew_a_time_slice() {
    let skipped = Message::new("theirs").with_header("multibinder-replay-for", "other");
    let pair = [Message::new("job"), skipped.with_header("multibinder-replay-on", "jobs")];
    let half_a_time_slice = Duration::from_micros(500);
    let turns = turns_on_one_thread(pair.into_iter().cycle().take(20).collect(), 10, half_a_time_slice).await;
    assert!(turns[..3].contains(&"another task".to_owned()), "{turns:?}");
}
