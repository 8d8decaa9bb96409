use std::sync::Arc;

use binder_core::spi::Registry;
use binder_core::{App, Config, Message, Result};
use binder_nats::Nats;
use parking_lot::Mutex;
use testkit::{Broker, eventually};

/// An application with this entry of `binders`, and these `bindings`. Each is YAML on one line, without its braces.
pub(crate) fn try_app(binder: &str, bindings: &str) -> Result<App> {
    let yaml = format!("default-binder: nats\nbinders: {{ nats: {{ {binder} }} }}\nbindings: {{ {bindings} }}");
    Ok(App::new(Config::from_yaml(&yaml)?, Registry::new().with(Nats::new())))
}

pub(crate) fn app_at(url: &str, bindings: &str) -> App {
    try_app(&format!("url: '{url}'"), bindings).unwrap()
}

/// On the shared server.
pub(crate) fn app(bindings: &str) -> App {
    app_at(&Broker::Nats.address(), bindings)
}

/// The bindings `in` and `out`, of one destination.
pub(crate) fn both_ways(destination: &str) -> String {
    format!("in: {{ destination: '{destination}', group: workers }}, out: {{ destination: '{destination}' }}")
}

/// What a handler has been given.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<Message>>>);

impl Seen {
    /// Has the binding `in` add to this.
    pub(crate) fn of(&self, app: App) -> App {
        let seen = self.clone();
        app.consume("in", move |message: Message| {
            seen.add(message);
            async {}
        })
    }

    pub(crate) fn add(&self, message: Message) {
        self.0.lock().push(message);
    }

    pub(crate) fn payloads(&self) -> Vec<String> {
        self.0.lock().iter().map(|message| String::from_utf8_lossy(message.payload()).into_owned()).collect()
    }

    pub(crate) async fn at_least(&self, count: usize) -> Vec<Message> {
        eventually(&format!("{count} messages"), async || self.0.lock().len() >= count).await;
        self.0.lock().clone()
    }
}
