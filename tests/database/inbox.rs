//! A handler's writes, its message's id and its outputs commit together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use multibinder::postgres::Tx;
use multibinder::{Attempt, HandlerError, Message, Service, batch};
use testkit::{eventually, eventually_some, within};
use tokio::sync::mpsc::unbounded_channel;

use crate::{Site, note, take_note};

async fn send(service: &Service, messages: &[(&'static str, &str)]) {
    let messages = messages.iter().map(|(text, id)| Message::new(*text).with_id(*id).with_key(id.to_string()));
    service.sender("direct-out").unwrap().send_all(messages).await.into_iter().for_each(Result::unwrap);
}

async fn first_error(site: &Site) -> String {
    let queue = site.app("").dead_letters("in").unwrap();
    eventually_some("a dead letter", async || queue.list().await.unwrap().next().await.unwrap()?.error).await
}

async fn until_idle(site: &Site) {
    let backlog =
        async || site.app("").status(testkit::PATIENCE).await.unwrap().into_iter().find(|it| it.binding == "in");
    eventually("an empty group", async || backlog().await.unwrap().backlog == Some(0)).await;
}

#[tokio::test]
async fn copies_that_race_on_two_servers_have_one_effect_even_through_a_pooler() {
    for variable in ["POSTGRES_URL", "POSTGRES_POOLER_URL"] {
        let site = Site::new().await;
        let url = Site::url_of(&site.name, variable) + "?statement-cache-capacity=0";
        let changes =
            format!("{{ binders.db.url: '{url}', bindings.in.consumer: {{ concurrency: 3, key-order: none }} }}");
        let start = async || site.app(&changes).consume("in", take_note).start().await.unwrap();
        let (first, _second) = (start().await, start().await);
        let copies = (0..30).flat_map(|number| vec![Message::new(number.to_string()).with_id(number.to_string()); 4]);
        first.sender("direct-out").unwrap().send_all(copies).await;
        until_idle(&site).await;
        let mut notes: Vec<u32> = site.notes().await.iter().map(|note| note.parse().unwrap()).collect();
        notes.sort_unstable();
        assert_eq!(notes, Vec::from_iter(0..30), "through {variable}");
    }
}

#[tokio::test]
async fn a_failed_attempt_leaves_no_write_and_no_output() {
    let handler = async |text: String, Attempt(attempt): Attempt, mut tx: Tx| {
        note(&mut tx, &format!("{text} {attempt}")).await?;
        match attempt {
            1 => Err(HandlerError::new("not yet")),
            2 => panic!("nor now"),
            // The commit fails, after the output has been written.
            3 => sqlx::query("INSERT INTO once VALUES (1), (1)")
                .execute(&mut *tx)
                .await
                .map(|_| "undone")
                .map_err(Into::into),
            _ => Ok("billed"),
        }
    };
    let (site, (arrived, mut arrivals)) = (Site::new().await, unbounded_channel());
    sqlx::query("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)").execute(&site.pool).await.unwrap();
    let app = site.app("bindings.in.consumer.max-attempts: 4").process("in", "results-out", handler);
    let service = app.consume("results-in", move |result: Message| std::future::ready(arrived.send(result)));
    let service = service.start().await.unwrap();
    send(&service, &[("order", "1")]).await;

    let result = within("the output", arrivals.recv()).await.unwrap();
    assert_eq!((result.payload().as_ref(), result.key().unwrap().as_ref()), (&b"billed"[..], &b"1"[..]));
    assert!(result.id().is_some_and(|id| id != "1"));
    assert_eq!(site.notes().await, ["order 4"]);
}

#[tokio::test]
async fn a_handler_that_swallows_a_failed_statement_has_failed() {
    let handler = async |mut tx: Tx| {
        note(&mut tx, "undone").await.unwrap();
        let _ = sqlx::query("SELECT 1 / 0").execute(&mut *tx).await;
    };
    let site = Site::new().await;
    let service = site.app("").consume("in", handler).start().await.unwrap();
    send(&service, &[("order", "1")]).await;
    assert!(first_error(&site).await.contains("after one of its statements failed"));
    assert!(site.notes().await.is_empty());
}

#[tokio::test]
async fn a_handler_that_times_out_in_a_statement_or_keeps_its_tx_frees_the_id() {
    let (kept, _keeper) = unbounded_channel();
    let handler = move |text: String, mut tx: Tx| {
        let kept = kept.clone();
        async move {
            note(&mut tx, &text).await?;
            match text.as_str() {
                "slow" => sqlx::query("SELECT pg_sleep(1000)").execute(&mut *tx).await.map(drop)?,
                "kept" => kept.send(tx).unwrap(),
                _ => {}
            }
            Ok::<_, sqlx::Error>(())
        }
    };
    let site = Site::new().await;
    let app = site.app("bindings.in.consumer: { timeout: 5s, max-attempts: 1 }");
    let service = app.consume("in", handler).start().await.unwrap();
    send(&service, &[("slow", "1"), ("kept", "1"), ("quick", "1")]).await;
    assert_eq!(site.notes_up_to("quick").await, ["quick"]);
    assert!(first_error(&site).await.contains("timed out"));
}

#[tokio::test]
async fn a_lost_database_costs_no_attempt() {
    let has_died = Arc::new(AtomicBool::new(false));
    let handler = move |text: String, mut tx: Tx| {
        let dies = !has_died.swap(true, Ordering::Relaxed);
        async move {
            note(&mut tx, &text).await?;
            sqlx::query("SELECT pg_terminate_backend(pg_backend_pid()) WHERE $1")
                .bind(dies)
                .execute(&mut *tx)
                .await
                .map(drop)
        }
    };
    let site = Site::new().await;
    let service = site.app("bindings.in.consumer.max-attempts: 1").consume("in", handler).start().await.unwrap();
    send(&service, &[("cut off", "1")]).await;
    site.notes_up_to("cut off").await;

    let name = &site.name;
    Site::administer(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await;
    let ours = format!("datname = '{name}' AND application_name = 'multibinder'");
    Site::administer(format!("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {ours}")).await;
    send(&service, &[("waited", "2")]).await;
    let error = async || service.health().binding("in").unwrap().error.clone();
    assert!(eventually_some("health to say why", error).await.contains("inbox"));
    Site::administer(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true")).await;
    assert_eq!(site.notes_up_to("waited").await, ["cut off", "waited"]);
}

#[tokio::test]
async fn ids_of_any_form_are_kept_until_they_expire_and_are_then_deleted() {
    let site = Site::new().await;
    let app = || site.app("bindings.in.consumer.inbox-id: 'header:event'").consume("in", take_note);
    let service = app().start().await.unwrap();
    let long = |end: &str| (0..2000).map(|number| number.to_string()).collect::<String>() + end;
    let events = [("a", long("a")), ("repeat", long("a")), ("b", long("b")), ("c", "\0'); --".to_owned())];
    let sender = service.sender("direct-out").unwrap();
    sender.send_all(events.map(|(text, id)| Message::new(text).with_header("event", id))).await;
    assert_eq!(site.notes_up_to("c").await, ["a", "b", "c"]);

    sqlx::query("UPDATE multibinder.inbox SET expires_at = now()").execute(&site.pool).await.unwrap();
    sender.send(Message::new("a again").with_header("event", long("a"))).await.unwrap();
    site.notes_up_to("a again").await;
    let _another = app().start().await.unwrap();
    let count = || sqlx::query_scalar::<_, i64>("SELECT count(*) FROM multibinder.inbox").fetch_one(&site.pool);
    eventually("the expired ids to go", async || count().await.unwrap() == 1).await;
}

#[tokio::test]
async fn a_batch_records_only_its_successes() {
    let (site, (seen, mut batches)) = (Site::new().await, unbounded_channel());
    let handler = batch(move |texts: Vec<String>| {
        seen.send(texts.join(" ")).unwrap();
        let outcome = |text: &String| if text == "bad" { Err(HandlerError::permanent("no")) } else { Ok(()) };
        std::future::ready(texts.iter().map(outcome).collect::<Vec<_>>())
    });
    let app = site.app("bindings.in.consumer.batch: { size: 2, wait: 1h }");
    let service = app.consume("in", handler).start().await.unwrap();
    send(&service, &[("good", "2"), ("bad", "1")]).await;
    until_idle(&site).await;
    send(&service, &[("repeat", "2"), ("mended", "1")]).await;
    until_idle(&site).await;
    assert_eq!([batches.try_recv().unwrap(), batches.try_recv().unwrap()], ["good bad", "mended"]);
}

#[tokio::test]
async fn an_output_that_is_stopped_or_refused_waits_and_costs_no_attempt() {
    let (site, (ran, mut runs)) = (Site::new().await, unbounded_channel());
    let handler = move |text: String, mut tx: Tx| {
        ran.send(()).unwrap();
        async move { note(&mut tx, &text).await.map(|()| text) }
    };
    let app = site.app("bindings.in.consumer.max-attempts: 1").process("in", "results-out", handler);
    let service = app.start().await.unwrap();
    let full = "
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER full_disk BEFORE INSERT ON multibinder.messages EXECUTE FUNCTION refuse()";
    sqlx::raw_sql(full).execute(&site.pool).await.unwrap();
    service.stop("results-out").await.unwrap();
    send(&service, &[("order", "1")]).await;
    let waits =
        "SELECT FROM pg_stat_activity WHERE datname = $1 AND state = 'idle in transaction' AND query LIKE '%notes%'
                 AND state_change < now() - interval '1 second'";
    let waiting = || sqlx::query(waits).bind(&site.name).fetch_optional(&site.pool);
    eventually("the output to wait", async || waiting().await.unwrap().is_some()).await;
    assert_eq!(runs.len(), 1);

    service.start("results-out").await.unwrap();
    for _ in 0..3 {
        within("another run", runs.recv()).await;
    }
    sqlx::query("DROP TRIGGER full_disk ON multibinder.messages").execute(&site.pool).await.unwrap();
    assert_eq!(site.notes_up_to("order").await, ["order"]);
}
