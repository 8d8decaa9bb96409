//! Which binder serves a binding, and the keys that the binder sees.

use std::sync::Arc;

use super::keys::{Draft, Keys};
use super::table::stream;
use super::{kafka, pulsar, rabbit};
use crate::Result;
use crate::config::binders::written_kind;
use crate::config::section::unset_variable;
use crate::config::tree::{Node, Origin, Value, fold};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Broker {
    Rabbit,
    Kafka,
    Pulsar,
}

impl Broker {
    pub(super) const ALL: [Self; 3] = [Self::Rabbit, Self::Kafka, Self::Pulsar];

    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Rabbit => "rabbit",
            Self::Kafka => "kafka",
            Self::Pulsar => "pulsar",
        }
    }

    /// Its tree under `spring`, for Boot's connection.
    fn connection(self) -> &'static str {
        if self == Self::Rabbit { "rabbitmq" } else { self.kind() }
    }

    fn named(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|broker| broker.kind() == fold(kind))
    }
}

pub(super) struct Binder {
    pub(super) name: String,
    /// `None` for a type that Spring's keys say nothing about, such as `memory`.
    pub(super) broker: Option<Broker>,
    /// The tree under `spring`, with the binder's `environment` over it.
    pub(super) spring: Keys,
    /// Its entry of Spring's `binders`.
    entry: Option<Keys>,
    origin: Origin,
}

impl Binder {
    /// The binder of the name that this key gives.
    pub(super) fn named(name: &str, cause: &Node, spring: &Keys, native: &Node) -> Result<Self> {
        let entry = spring.0.get("cloud.stream.binders").and_then(|binders| binders.child(name)).cloned().map(Keys);
        let native_entry = native.child("binders").and_then(|binders| binders.child(name));
        let own_kind = entry.as_ref().and_then(|entry| entry.get("type")?.text());
        let broker = match native_entry.filter(|entry| entry.child("type").is_some()).and_then(written_kind) {
            Some(kind) => Broker::named(kind),
            None => Broker::named(name).or_else(|| Broker::named(own_kind?)),
        };
        let spring = match &entry {
            Some(entry) => {
                let inherited = (entry.flag("inherit-environment")? != Some(false)).then_some(&spring.0);
                Keys::layered([inherited, entry.0.get("environment.spring")])?
            }
            None => spring.clone(),
        };
        let origin = entry.as_ref().map_or(&cause.origin, |entry| &entry.0.origin).clone();
        Ok(Self { name: name.to_owned(), broker, spring, entry, origin })
    }

    /// The broker's own keys for one side of a binding, over their defaults.
    pub(super) fn extended(&self, binding: &str, side: &str) -> Result<Keys> {
        let tree = self.broker.and_then(|broker| self.spring.0.get("cloud.stream")?.child(broker.kind()));
        let own = tree.and_then(|tree| tree.child("bindings")?.child(binding));
        Keys::layered([tree.and_then(|tree| tree.child("default")), own].map(|keys| keys?.child(side)))
    }

    /// Its entry of the native `binders`, if Spring's keys say anything about it.
    pub(super) fn translate(&self) -> Result<Option<Draft>> {
        let mut draft = Draft::at(&self.origin);
        if let Some(entry) = &self.entry {
            draft.follow(entry, &[(&stream::BINDER, "")])?;
        }
        let Some(broker) = self.broker else {
            draft.copy("type", self.entry.as_ref().and_then(|entry| entry.get("type")))?;
            return Ok(self.entry.is_some().then_some(draft));
        };
        draft.set("type", broker.kind(), None);
        let (translated, address) = match broker {
            Broker::Rabbit => (rabbit::binder(&self.spring, &mut draft), "url"),
            Broker::Kafka => (kafka::binder(&self.spring, &mut draft), "brokers"),
            Broker::Pulsar => (pulsar::binder(&self.spring, &mut draft), "url"),
        };
        // A variable that is not set matters only to a service that connects, which a test on memory does not.
        if let Err(error) = translated {
            draft.put(address, Value::fault(unset_variable(&error).ok_or(error.clone())?.clone()), None);
        }
        Ok(Some(draft))
    }
}

/// The binders that could serve a binding that names none, each as a key that names it. Spring looks at its classpath.
pub(super) fn candidates(spring: &Keys, native: &Node) -> Result<Vec<Node>> {
    let naming =
        |name: &str, cause: &Node| Node::new(Origin::new(&cause.origin.source, cause.origin.line), Value::text(name));
    let mut declared = Vec::new();
    for entry in spring.0.get("cloud.stream.binders").iter().flat_map(|binders| binders.children.values()) {
        if Keys(entry.clone()).flag("default-candidate")? != Some(false) {
            declared.push(naming(&entry.name, entry));
        }
    }
    let of_bindings = spring.0.get("cloud.stream.bindings").into_iter().flat_map(|bindings| bindings.children.values());
    let of_bindings: Vec<_> = of_bindings.filter_map(|binding| binding.child("binder")).collect();
    let hinted = Broker::ALL.into_iter().filter_map(|broker| {
        let trees = [spring.0.get(&format!("cloud.stream.{}", broker.kind())), spring.0.child(broker.connection())];
        let named = of_bindings.iter().copied().find(|key| key.text().and_then(Broker::named) == Some(broker));
        let hint = trees.into_iter().flatten().find(|tree| !tree.children.is_empty()).or(named)?;
        Some(naming(broker.kind(), hint))
    });
    let native_entries = native.child("binders").into_iter().flat_map(|binders| binders.children.values());
    let clues = [declared, hinted.collect(), native_entries.map(|entry| naming(&entry.name, entry)).collect()];
    Ok(clues.into_iter().find(|candidates| !candidates.is_empty()).unwrap_or_default())
}

/// The binder of an application whose keys give no hint.
pub(super) fn assumed() -> Node {
    let source = Arc::from("assumed, since no key names a broker (set `spring.cloud.stream.default-binder`)");
    Node::new(Origin::new(&source, None), Value::text(Broker::Rabbit.kind()))
}

/// Gives the binder the files of the PEM bundle that this key names.
pub(super) fn tls_bundle(spring: &Keys, key: &str, draft: &mut Draft) -> Result<()> {
    let (Some(cause), Some(name)) = (spring.get(key), spring.text(key)?) else { return Ok(()) };
    let bundle = spring.under(&format!("ssl.bundle.pem.[{name}]"));
    let files = [
        ("truststore.certificate", "tls.ca"),
        ("keystore.certificate", "tls.cert"),
        ("keystore.private-key", "tls.key"),
    ];
    let mut is_read = bundle.0.is_set();
    for (key, native) in files {
        match bundle.text(key)?.map(file_path) {
            Some(Some(path)) => draft.set(native, path, bundle.get(key)),
            Some(None) => is_read = false,
            None => {}
        }
    }
    if !is_read {
        draft.remove("tls");
        draft.warn(cause, "ignored: only a PEM bundle of files is read; set the binder's native `tls` keys");
    }
    Ok(())
}

/// The path of a resource that is a file.
pub(super) fn file_path(resource: &str) -> Option<&str> {
    let path = resource.strip_prefix("file://").or(resource.strip_prefix("file:")).unwrap_or(resource);
    (!["classpath:", "base64:", "-----"].iter().any(|start| path.starts_with(start))).then_some(path)
}
