use std::process::Stdio;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use testkit::eventually_some;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

pub(crate) const HOME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dev/spring");

/// A Java process, which takes commands and reports events as lines of JSON.
pub(crate) struct Peer {
    process: Child,
    events: Arc<Mutex<Vec<Value>>>,
}

impl Peer {
    pub(crate) async fn start(class: &str, variables: &[(&str, String)]) -> Self {
        assert!(std::fs::exists(format!("{HOME}/target/built")).unwrap(), "run dev/spring/build, as dev/test does");
        let mut process = Command::new("java")
            .args([
                "-Xmx512m",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-cp",
                "target/classes:target/lib/*",
                class,
            ])
            .current_dir(HOME)
            .envs(variables.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (mut lines, events) =
            (BufReader::new(process.stdout.take().unwrap()).lines(), Arc::<Mutex<Vec<Value>>>::default());
        let peer = Self { process, events: events.clone() };
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(event) => events.lock().unwrap().push(event),
                    Err(_) => println!("java: {line}"),
                }
            }
        });
        peer.event("the peer starts", |event| event["ready"] == true).await;
        peer
    }

    pub(crate) async fn tell(&mut self, command: Value) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()).await.unwrap();
    }

    pub(crate) async fn event(&self, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
        eventually_some(what, async || self.events.lock().unwrap().iter().find(|event| is_it(event)).cloned()).await
    }

    /// The headers of a message, once it has been received.
    pub(crate) async fn headers(&self, at: &str, payload: &str) -> Value {
        self.event(payload, |event| event["at"] == at && event["payload"] == payload).await["headers"].take()
    }

    pub(crate) fn payloads(&self, at: &str) -> Vec<String> {
        let events = self.events.lock().unwrap();
        events
            .iter()
            .filter(|event| event["at"] == at)
            .map(|event| event["payload"].as_str().unwrap().to_owned())
            .collect()
    }
}
