//! The entries of `binders`, and which of them serves a binding.

use super::binding::{Binding, check_keys};
use super::keys::BinderKeys;
use super::section::ignore_unset_variable;
use super::tree::{Node, fold, suggestion};
use super::values::Name;
use super::{Config, Section};
use crate::Result;
use crate::spi::{BinderSpec, Registry, Tls};

/// The types that a cargo feature of the same name adds.
const FEATURES: [&str; 3] = ["rabbit", "kafka", "pulsar"];
const MEMORY: &str = "memory";

impl Config {
    /// The binder that serves a binding. Its kind is in the registry, or the error says why not. Only here are `binder`,
    /// `default-binder` and the entry's placeholders needed.
    pub(crate) fn binder_of(&self, binding: &str, registry: &Registry) -> Result<BinderSpec> {
        let entry = self.entry_of(self.binding(binding)?)?;
        let kind = kind_of(&entry)?;
        match registered(&kind, registry) {
            Some(kind) => Ok(BinderSpec { kind: kind.to_owned(), ..spec(&entry)? }),
            None => Err(unregistered(&entry, &kind, registry)),
        }
    }

    /// What only the registry can check: the types and keys of `binders` entries, used or not, and the names of
    /// sections under `consumer` and `producer`.
    pub(crate) fn check_against(&self, registry: &Registry) -> Result<()> {
        for entry in self.binders.children() {
            ignore_unset_variable(kind_of(&entry).and_then(|kind| {
                match registered(&kind, registry).and_then(|kind| registry.get(kind)) {
                    Some(factory) => factory.check_binder(&spec(&entry)?).map(drop),
                    None if feature_of(&kind).is_some() || kind == MEMORY => Ok(()),
                    None => Err(unregistered(&entry, &kind, registry)),
                }
            }))?;
        }
        let kinds = known_kinds(registry.iter().map(|factory| factory.kind()));
        self.bindings.values().try_for_each(|binding| check_keys(&binding.section, &kinds, false))
    }

    /// Checks the entries, and the names that refer to them, as far as their variables are set.
    pub(super) fn check_binders(&self) -> Result<()> {
        for entry in self.binders.children() {
            entry.without_unset_variables().parse_known::<BinderKeys>()?;
            ignore_unset_variable(spec(&entry).map(drop))?;
        }
        let references = self.bindings.values().map(|binding| binding.section.named("binder"));
        let mut references = references.chain([self.default_binder.clone()]).filter(|name| name.node.is_set());
        references.try_for_each(|name| ignore_unset_variable(self.entry_named_by(&name).map(drop)))
    }

    /// The key that names a binding's binder.
    pub(super) fn binder_key(&self, binding: &Binding) -> Section {
        if binding.section.is_set("binder") { binding.section.named("binder") } else { self.default_binder.clone() }
    }

    fn entry_of(&self, binding: &Binding) -> Result<Section> {
        let name = self.binder_key(binding);
        if name.node.is_set() {
            return self.entry_named_by(&name);
        }
        let mut entries = self.binders.children();
        match (entries.next(), entries.next()) {
            (Some(sole), None) => Ok(sole),
            _ => {
                let choices = suggestion("", self.binder_names());
                Err(binding.section.invalid("", format_args!("needs a `binder` or a `default-binder`: {choices}")))
            }
        }
    }

    fn entry_named_by(&self, key: &Section) -> Result<Section> {
        let Name(name) = key.parse()?;
        if self.binders.node.child(&name).is_some() {
            return Ok(self.binders.named(&name));
        }
        if fold(&name) == MEMORY {
            return Ok(self.binders.named(MEMORY));
        }
        let hint = match feature_of(&name) {
            Some(kind) => format!("add `{kind}` under `binders`, with its address"),
            None => suggestion(&name, self.binder_names()),
        };
        let shown = if name.contains('@') { String::new() } else { format!(" {name:?}") };
        Err(key.invalid("", format_args!("unknown binder{shown}; {hint}")))
    }

    fn binder_names(&self) -> impl Iterator<Item = &str> {
        let entries = self.binders.node.children.values().map(|entry| entry.name.as_str());
        entries.filter(|name| *name != MEMORY).chain([MEMORY])
    }
}

/// The project's own types, and these.
pub(super) fn known_kinds<'a>(others: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    super::binding::distinct(FEATURES.into_iter().chain([MEMORY]).chain(others))
}

/// An entry's type, if it can be told.
pub(super) fn written_kind(entry: &Node) -> Option<&str> {
    entry.child("type").filter(|kind| kind.is_set()).map_or(Some(&entry.name), Node::text)
}

fn kind_of(entry: &Section) -> Result<String> {
    Ok(entry.named("type").parse::<Option<Name>>()?.map_or_else(|| entry.node.name.clone(), |kind| kind.0))
}

fn feature_of(kind: &str) -> Option<&'static str> {
    FEATURES.into_iter().find(|feature| *feature == fold(kind))
}

fn registered(kind: &str, registry: &Registry) -> Option<&'static str> {
    registry.iter().map(|factory| factory.kind()).find(|known| fold(known) == fold(kind))
}

fn unregistered(entry: &Section, kind: &str, registry: &Registry) -> crate::Error {
    let key = if entry.is_set("type") { "type" } else { "" };
    if let Some(feature) = feature_of(kind) {
        let problem = format_args!("this build has no {feature} binder; enable the cargo feature `{feature}`");
        return entry.invalid(key, problem);
    }
    let hint = suggestion(kind, known_kinds(registry.iter().map(|factory| factory.kind())));
    let problem = if key.is_empty() { "needs a `type`, as its name is not one" } else { "unknown type of binder" };
    entry.invalid(key, format_args!("{problem}; {hint}"))
}

fn spec(entry: &Section) -> Result<BinderSpec> {
    let (keys, fields, options) = entry.parse_known::<BinderKeys>()?;
    // The binder suggests only among its own keys, so a misspelling of these is caught here.
    for node in options.node.children.values() {
        let is_close = |field: &&str| field.len() > 4 && strsim::damerau_levenshtein(field, &fold(&node.name)) <= 2;
        if fields.iter().any(is_close) {
            return Err(super::reader::unknown_key(&entry.key, node, fields));
        }
    }
    // Errors show these paths, so what was meant to be in the file must not get that far.
    for key in ["tls.ca", "tls.cert", "tls.key"] {
        if entry.child(key).parse::<Option<String>>()?.is_some_and(|path| path.contains("-----") || path.len() > 1024) {
            return Err(entry.invalid(key, "expected the path of a PEM file, not its contents"));
        }
    }
    let tls = keys.tls.map(|tls| Tls { ca: tls.ca, cert: tls.cert, key: tls.key });
    match tls.as_ref().map(|tls| (tls.cert.is_some(), tls.key.is_some())) {
        Some((true, false)) => return Err(entry.invalid("tls.cert", "needs `tls.key` too")),
        Some((false, true)) => return Err(entry.invalid("tls.key", "needs `tls.cert` too")),
        _ => {}
    }
    Ok(BinderSpec {
        name: entry.node.name.clone(),
        kind: keys.r#type.map_or_else(|| entry.node.name.clone(), |kind| kind.0),
        username: keys.username,
        password: keys.password,
        tls,
        options,
        source: entry.clone(),
    })
}
