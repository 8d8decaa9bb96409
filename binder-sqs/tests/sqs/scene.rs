//! One test's destination, gateway and services.

use std::sync::Arc;

use binder_core::spi::Registry;
use binder_core::{App, Config, Message, Sender, Service};
use binder_sqs::Sqs;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testkit::{eventually, eventually_some, fresh, within};

use crate::gateway::{Gateway, binder_yaml, sqs, text};

pub(crate) const IN: &str = "in: { destination: NAME, group: g }";
pub(crate) const OUT: &str = "out: { destination: NAME }";

/// Dropping it fails the test if AWS would have refused a request.
pub(crate) struct Scene {
    pub(crate) gateway: Gateway,
    pub(crate) name: String,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self { gateway: Gateway::start(), name: fresh("sqs") }
    }

    /// The same destination, through another gateway.
    pub(crate) fn elsewhere(&self) -> Self {
        Self { gateway: Gateway::start(), name: self.name.clone() }
    }

    /// Puts the destination in place of `NAME`.
    pub(crate) fn named(&self, template: &str) -> String {
        template.replace("NAME", &self.name)
    }

    pub(crate) fn app(&self, bindings: &[&str]) -> App {
        self.app_with("", bindings)
    }

    pub(crate) fn app_with(&self, binder_keys: &str, bindings: &[&str]) -> App {
        let binder = binder_yaml(&self.gateway.address(), binder_keys);
        app(&binder, &self.named(&bindings.join("\n  ")))
    }

    /// Starts a service that records what `in` gets.
    pub(crate) async fn consumer(&self, binding: &str) -> (Service, Seen) {
        let seen = Seen::default();
        (start(seen.consume(self.app(&[binding]))).await, seen)
    }

    pub(crate) async fn producer(&self, binding: &str) -> (Service, Sender) {
        let service = start(self.app(&[binding])).await;
        let sender = service.sender("out").unwrap();
        (service, sender)
    }

    /// Reads a queue as another client would.
    pub(crate) async fn take(&self, queue: &str) -> Value {
        let request = json!({ "MessageAttributeNames": ["All"], "MessageSystemAttributeNames": ["All"] });
        let take = async || sqs("ReceiveMessage", &self.named(queue), request.clone())["Messages"].get(0).cloned();
        eventually_some("a message", take).await
    }

    pub(crate) fn put(&self, queue: &str, message: Value) {
        let answer = sqs("SendMessage", &self.named(queue), message);
        assert!(answer["MessageId"].is_string(), "{answer}");
    }

    pub(crate) fn attribute(&self, queue: &str, name: &str) -> String {
        let answer = sqs("GetQueueAttributes", &self.named(queue), json!({ "AttributeNames": [name] }));
        text(&answer["Attributes"][name]).to_owned()
    }

    /// Ready, hidden and delayed.
    pub(crate) fn depth(&self, queue: &str) -> usize {
        let answer = sqs("GetQueueAttributes", &self.named(queue), json!({ "AttributeNames": ["All"] }));
        let count = |kind| text(&answer["Attributes"][format!("ApproximateNumberOfMessages{kind}")]).parse::<usize>();
        ["", "NotVisible", "Delayed"].map(|kind| count(kind).unwrap()).iter().sum()
    }

    pub(crate) async fn until_depth(&self, queue: &str, depth: usize) {
        eventually(&format!("{queue} holds {depth}"), async || self.depth(queue) == depth).await;
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.gateway.violations(), [""; 0], "requests that AWS would refuse");
        }
    }
}

pub(crate) fn app(binder: &str, bindings: &str) -> App {
    let config = Config::from_yaml(&format!("default-binder: sqs\nbinders:\n  {binder}\nbindings:\n  {bindings}\n"));
    App::new(config.unwrap(), Registry::new().with(Sqs::new()))
}

pub(crate) async fn start(app: App) -> Service {
    let service = within("it starts", app.start()).await.unwrap();
    within("it is ready", service.ready()).await.unwrap();
    service
}

pub(crate) async fn send_all(sender: &Sender, messages: impl IntoIterator<Item = Message>) {
    within("the sends", sender.send_all(messages)).await.into_iter().for_each(Result::unwrap);
}

pub(crate) fn label(message: &Message) -> String {
    String::from_utf8_lossy(message.payload()).into_owned()
}

#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<Message>>>);

impl Seen {
    pub(crate) fn consume(&self, app: App) -> App {
        let seen = self.clone();
        app.consume("in", move |message: Message| {
            seen.push(message);
            async {}
        })
    }

    pub(crate) fn push(&self, message: Message) {
        self.0.lock().push(message);
    }

    pub(crate) fn labels(&self) -> Vec<String> {
        self.0.lock().iter().map(label).collect()
    }

    pub(crate) async fn until(&self, count: usize) -> Vec<Message> {
        eventually(&format!("{count} messages"), async || self.0.lock().len() >= count).await;
        self.0.lock().clone()
    }
}
