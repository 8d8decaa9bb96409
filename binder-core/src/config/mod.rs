//! Loads configuration.
//!
//! Each source is read into a [`tree`] that keeps lines and spellings. Spring's keys are translated into a native tree,
//! the trees are [`layer`]ed, and serde reads the result into the specs of [`crate::spi`].

mod binders;
mod binding;
mod builder;
mod consumer;
mod emit;
mod environment;
mod files;
mod keys;
mod layer;
mod placeholder;
mod producer;
mod reader;
mod schema;
mod secrets;
mod section;
mod settings;
mod sources;
mod spring;
mod stand_in;
mod tree;
mod values;
mod yaml;

use std::fmt;
use std::path::Path;

use binding::Binding;
pub(crate) use binding::Roles;
pub use builder::ConfigBuilder;
pub(crate) use schema::json_schema;
pub use section::Section;
pub(crate) use section::ignore_unset_variable;
pub use settings::{BinderSettings, BindingSettings};
use tree::{Node, fold, suggestion};
pub use values::{Interval, OneOrMany, Secret};

use crate::spi::{ConsumerSpec, ProducerSpec};
use crate::{Error, Result};

const MAX_BINDINGS: usize = 10_000;

/// Loaded configuration: the binders, and the bindings that they serve.
#[derive(Clone)]
pub struct Config {
    root: Section,
    default_binder: Section,
    binders: Section,
    /// By folded name, in the order written.
    bindings: config::Map<String, Binding>,
    extras: Extras,
}

/// What loading has to say that the native tree cannot.
#[derive(Clone, Default)]
struct Extras {
    notes: Vec<Note>,
    /// Bindings that a Spring function may or may not have. They can be used, but are not listed or provisioned.
    unlisted: Vec<String>,
}

/// A warning from loading, about one binding or about none in particular.
#[derive(Clone)]
struct Note {
    binding: Option<String>,
    text: String,
}

impl Config {
    /// Starts a configuration of several files, of profiles, or of settings made in code.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// Loads one file, native or Spring's, with the process's environment over it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().file(path.as_ref()).build()
    }

    /// Loads YAML text, native or Spring's, with the process's environment over it.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Self::builder().yaml(text).build()
    }

    /// The equivalent native YAML. A placeholder stands where each secret was.
    pub fn to_yaml(&self) -> Result<String> {
        emit::yaml(&self.root.node, &self.extras.unlisted)
    }

    /// Checks all of the native tree that needs neither a binder nor a variable that is not set.
    fn new(root: Node, extras: Extras) -> Result<Self> {
        let is_known = |node: &&Node| keys::TOP_LEVEL.iter().any(|key| fold(key) == fold(&node.name));
        if let Some(node) = root.children.values().find(|node| !is_known(node)) {
            return Err(reader::unknown_key("", node, &keys::TOP_LEVEL));
        }
        let root = Section::new(root, String::new());
        let [default_binder, binders, defaults, entries] = keys::TOP_LEVEL.map(|key| root.named(key));
        if let Some(section) = [&binders, &entries].into_iter().find(|section| section.node.has_value()) {
            return Err(section.invalid("", "expected names under it, each with its keys"));
        }
        if entries.node.children.len() > MAX_BINDINGS {
            return Err(entries.invalid("", format_args!("there may be {MAX_BINDINGS} at most")));
        }
        let kinds = binders::known_kinds(binders.node.children.values().filter_map(binders::written_kind));
        binding::check_keys(&defaults, &kinds, true)?;
        let mut bindings = config::Map::new();
        for entry in entries.children() {
            binding::check_keys(&entry, &kinds, true)?;
            let binding = Binding::new(&entry, &defaults)?;
            if binding.declared.consumer {
                ignore_unset_variable(consumer::resolve(&binding).map(drop))?;
            }
            if binding.declared.producer {
                ignore_unset_variable(producer::resolve(&binding).map(drop))?;
            }
            bindings.insert(fold(&binding.name), binding);
        }
        let config = Self { root, default_binder, binders, bindings, extras };
        config.check_binders()?;
        Ok(config)
    }

    fn binding(&self, name: &str) -> Result<&Binding> {
        self.bindings.get(&fold(name)).filter(|binding| binding.name == name).ok_or_else(|| {
            let hint = suggestion(name, self.bindings.values().map(|binding| binding.name.as_str()));
            Error::config(self.root.remark("bindings", format_args!("there is no binding {name:?}; {hint}")))
        })
    }

    /// Binding names in file order.
    pub(crate) fn binding_names(&self) -> Vec<String> {
        let names = self.bindings.values().map(|binding| binding.name.clone());
        names.filter(|name| !self.extras.unlisted.contains(name)).collect()
    }

    pub(crate) fn roles(&self, binding: &str) -> Roles {
        match self.binding(binding) {
            Ok(Binding { declared, .. }) if declared.consumer || declared.producer => *declared,
            // Only a consumer can have several destinations.
            Ok(binding) if binding.section.named("destination").node.items().len() > 1 => {
                Roles { consumer: true, producer: false }
            }
            _ => Roles { consumer: true, producer: true },
        }
    }

    /// One spec per destination and listed instance index. An unknown binding is an error that suggests a name.
    pub(crate) fn consumers(&self, binding: &str) -> Result<Vec<ConsumerSpec>> {
        Ok(consumer::resolve(self.binding(binding)?)?.0)
    }

    pub(crate) fn producer(&self, binding: &str) -> Result<ProducerSpec> {
        let binding = self.binding(binding)?;
        let (spec, groups) = producer::resolve(binding)?;
        let groups = groups.iter().map(|group| self.required_group(binding, &spec.destination, group));
        Ok(ProducerSpec { required_groups: groups.collect::<Result<_>>()?, ..spec })
    }

    /// Warnings that hold whatever the binder: those of one binding, or with `None` those of no binding in particular.
    pub(crate) fn warnings(&self, binding: Option<&str>) -> Vec<String> {
        let noted =
            self.extras.notes.iter().filter(|note| note.binding.as_deref() == binding).map(|note| note.text.clone());
        let consumer = binding.and_then(|name| self.binding(name).ok()).filter(|binding| binding.declared.consumer);
        let checked = consumer.and_then(|binding| consumer::resolve(binding).ok()).map(|(_, warnings)| warnings);
        let is_empty = binding.is_none() && self.bindings.is_empty();
        let emptiness = is_empty.then(|| "the configuration has no bindings".to_owned());
        binding::distinct(noted.chain(checked.into_iter().flatten()).chain(emptiness))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("bindings", &self.binding_names()).finish_non_exhaustive()
    }
}
