//! A proxy in front of the emulator that is as strict as AWS, counts calls, and fails on request.

// Each test binary uses a part of it.
#![allow(dead_code, unused_imports)]

mod call;
mod http;
mod limits;

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use self::call::{Call, text};
use self::http::{Connection, Frame};

pub(crate) enum Verdict {
    Pass,
    /// With this status, code and message.
    Refuse(u16, &'static str, &'static str),
    /// The entries at these places fail, and the rest of the batch succeeds.
    FailEntries(Vec<usize>),
    /// The connection closes before the service has the request.
    Cut,
    /// The connection closes once the service has acted on it.
    LoseAnswer,
    /// Nothing happens until the client gives up.
    Hang,
}

pub(crate) const DENIED: Verdict = Verdict::Refuse(403, "AccessDenied", "not authorized");
pub(crate) const THROTTLED: Verdict = Verdict::Refuse(400, "ThrottlingException", "Rate exceeded");

type Rule = Box<dyn FnMut(&Call) -> Verdict + Send>;

#[derive(Clone)]
pub(crate) struct Gateway {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    calls: Vec<Call>,
    violations: Vec<String>,
    /// AWS remembers these for five minutes, and the emulator only until the message is deleted.
    deduplication_ids: HashSet<(String, String)>,
    /// The topics that were made here with SNS's default limit of 256 KiB.
    small_topics: HashSet<String>,
}

impl Gateway {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let gateway = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let serving = gateway.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let gateway = serving.clone();
                std::thread::spawn(move || gateway.serve(stream));
            }
        });
        gateway
    }

    pub(crate) fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(crate) fn set_rule(&self, rule: impl FnMut(&Call) -> Verdict + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    pub(crate) fn calls(&self, action: &str) -> Vec<Call> {
        self.state.lock().calls.iter().filter(|call| call.action == action).cloned().collect()
    }

    pub(crate) fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state.lock().calls)
    }

    /// The requests that AWS would have refused.
    pub(crate) fn violations(&self) -> Vec<String> {
        self.state.lock().violations.clone()
    }

    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        let (mut client, mut emulator) = (Connection::new(stream)?, Connection::to_emulator()?);
        loop {
            let request = client.read()?;
            let call = Call::of(&request);
            let answer = match self.judge(&call) {
                Verdict::Pass => self.forward(&mut emulator, &call, request, &[])?,
                Verdict::FailEntries(failed) => self.forward(&mut emulator, &call, request, &failed)?,
                Verdict::Refuse(status, code, message) => call.refusal(status, code, message),
                Verdict::Hang => return client.read().map(drop),
                Verdict::Cut => return Ok(()),
                Verdict::LoseAnswer => return self.forward(&mut emulator, &call, request, &[]).map(drop),
            };
            client.write(&answer)?;
        }
    }

    fn judge(&self, call: &Call) -> Verdict {
        let mut state = self.state.lock();
        state.calls.push(call.clone());
        if let Err(violation) = limits::check(call) {
            state.violations.push(format!("{} on {}: {violation}", call.action, call.subject()));
            return Verdict::Refuse(400, "InvalidParameterValue", "AWS refuses this");
        }
        if call.action == "CreateTopic" && call.fields["Attributes"]["MaximumMessageSize"].is_null() {
            state.small_topics.insert(call.subject().to_owned());
        }
        if state.small_topics.contains(call.subject()) && limits::size(call) > 256 << 10 {
            return Verdict::Refuse(400, "InvalidParameter", "Message too long");
        }
        state.rule.as_mut().map_or(Verdict::Pass, |rule| rule(call))
    }

    fn forward(&self, emulator: &mut Connection, call: &Call, request: Frame, failed: &[usize]) -> io::Result<Frame> {
        let id = |place: usize| {
            Some((call.subject().to_owned(), call.entries()[place]["MessageDeduplicationId"].as_str()?.to_owned()))
        };
        let is_repeat = |place| id(place).is_some_and(|id| self.state.lock().deduplication_ids.contains(&id));
        let kept: Vec<_> = (0..call.entries().len()).filter(|it| !failed.contains(it) && !is_repeat(*it)).collect();
        let is_whole = kept.len() == call.entries().len();
        if kept.is_empty() && !is_whole {
            return Ok(call.outcome(failed));
        }
        let body = if is_whole { request.body } else { call.body_with(&request, &kept) };
        let answer = emulator.exchange(&Frame { head: request.head, body })?;
        if !answer.is_ok() {
            return Ok(answer);
        }
        self.state.lock().deduplication_ids.extend(kept.into_iter().filter_map(id));
        Ok(if is_whole { answer } else { call.outcome(failed) })
    }
}

/// The `binders` entry for an endpoint, with more keys.
pub(crate) fn binder_yaml(endpoint: &str, more: &str) -> String {
    format!("sqs: {{ endpoint: '{endpoint}', region: us-east-1, username: test, password: test, {more} }}")
}

/// Calls the emulator's SQS as another client would. A `queue` is given by its name.
pub(crate) fn sqs(action: &str, queue: &str, mut fields: Value) -> Value {
    fields["QueueName"] = json!(queue);
    fields["QueueUrl"] = json!(queue_url(queue));
    let headers = format!("X-Amz-Target: AmazonSQS.{action}\r\nContent-Type: application/x-amz-json-1.0\r\n");
    serde_json::from_str(&direct("sqs", &headers, fields.to_string())).unwrap_or_default()
}

pub(crate) fn queue_url(name: &str) -> String {
    format!("{}/123456789012/{name}", testkit::Broker::Sqs.address())
}

/// Calls the emulator's SNS as another client would, and gives the XML.
pub(crate) fn sns(fields: &[(&str, &str)]) -> String {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    direct("sns", "Content-Type: application/x-www-form-urlencoded\r\n", body)
}

fn direct(service: &str, headers: &str, body: String) -> String {
    let signature = format!("AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request, Signature=0");
    let head = format!("POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: {signature}\r\n{headers}");
    Connection::to_emulator().unwrap().exchange(&Frame { head, body }).unwrap().body
}
