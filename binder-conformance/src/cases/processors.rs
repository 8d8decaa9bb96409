//! A processor's input is acknowledged only after its output is confirmed.

use crate::failure::Outcome;
use crate::harness::{Case, numbered, plain, send};

pub(super) async fn outputs_inherit_only_key_and_trace_context(case: &Case<'_>) -> Outcome {
    const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let (input, results) = (case.input(), case.results_input());
    tokio::try_join!(case.worker("results", &results), case.processor("a", &input))?;
    let job = plain("job").with_key("customer").with_priority(3).with_header("private", "value");
    let job = job.with_header("traceparent", format!("00-{TRACE_ID}-00f067aa0ba902b7-01"));
    send(&case.sender().await?, [job.with_header("tracestate", "vendor=value")]).await?;

    let output = &case.until_handled_on("results", &["result of job"]).await?.0[0].message;
    ensure_eq!(output.key().map(|key| &key[..]), Some(&b"customer"[..]), "the key");
    // The parent span is the processor's own if it traces, so only the trace must be the same.
    let trace_id = output.headers().get_str("traceparent").and_then(|parent| parent.split('-').nth(1));
    ensure_eq!(trace_id, Some(TRACE_ID), "the trace");
    ensure_eq!(output.headers().get_str("tracestate"), Some("vendor=value"), "the trace's state");
    ensure_eq!((output.headers().get("private"), output.priority()), (None, None), "another header, and the priority");
    Ok(())
}

pub(super) async fn a_crash_loses_no_output(case: &Case<'_>) -> Outcome {
    let (input, results) = (case.input().set("concurrency", 4), case.results_input().set("concurrency", 4));
    tokio::try_join!(case.worker("results", &results), case.processor("a", &input))?;
    let sender = case.sender().await?;
    let jobs = [numbered("early", 40), vec!["slow".into()], numbered("late", 80)].concat();

    let crash_midway = async {
        case.until("the processor is under way", |log| log.on("a").len() >= 50).await?;
        case.crash("a").await
    };
    tokio::try_join!(send(&sender, jobs.iter().map(plain)), crash_midway)?;
    case.release("slow");
    case.processor("b", &input).await?;

    let outputs: Vec<_> = jobs.iter().map(|job| format!("result of {job}")).collect();
    case.until_handled_on("results", &outputs).await.map(drop)
}

pub(super) async fn an_input_stays_until_its_output_is_confirmed(case: &Case<'_>) -> Outcome {
    let (input, results) = (case.input(), case.results_input());
    tokio::try_join!(case.worker("results", &results), case.processor("a", &input))?;
    case.shut_down_in_mid_send("a", send(&case.sender().await?, [plain("job")])).await?;

    case.processor("b", &input).await?;
    case.until_handled_on("results", &["result of job"]).await?;
    case.ensure_no_dead_letters(&input).await
}
