//! Loads configuration.
#![allow(dead_code, unused_variables, missing_docs)]

use std::path::{Path, PathBuf};

use crate::spi::{BinderSpec, ConsumerSpec, ProducerSpec, Registry};
use crate::{Error, Result};

/// Loaded configuration.
#[derive(Debug, Clone)]
pub struct Config;

/// Which ways a binding is used, as far as its settings and name tell. Both hold when nothing tells.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Roles {
    pub(crate) consumer: bool,
    pub(crate) producer: bool,
}

impl Config {
    pub fn builder() -> ConfigBuilder {
        todo!()
    }
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        todo!()
    }
    pub fn from_yaml(text: &str) -> Result<Self> {
        todo!()
    }
    /// The equivalent native YAML, without secrets.
    pub fn to_yaml(&self) -> Result<String> {
        todo!()
    }
    /// Binding names in file order.
    pub(crate) fn binding_names(&self) -> Vec<String> {
        todo!()
    }
    pub(crate) fn roles(&self, binding: &str) -> Roles {
        todo!()
    }
    /// One spec per destination (and per listed instance index). An unknown binding is an error that suggests a name.
    pub(crate) fn consumers(&self, binding: &str) -> Result<Vec<ConsumerSpec>> {
        todo!()
    }
    pub(crate) fn producer(&self, binding: &str) -> Result<ProducerSpec> {
        todo!()
    }
    /// The binder that serves a binding. Its kind is in the registry, or the error says why not (naming the cargo feature).
    /// Only here are `binder`, `default-binder` and the entry's placeholders needed.
    pub(crate) fn binder_of(&self, binding: &str, registry: &Registry) -> Result<BinderSpec> {
        todo!()
    }
    /// What only the registry can check: types of `binders` entries, and names of sections under `consumer` and `producer`.
    pub(crate) fn check_against(&self, registry: &Registry) -> Result<()> {
        todo!()
    }
    /// Warnings that hold whatever the binder: those of one binding, or with `None` those of no binding in particular.
    pub(crate) fn warnings(&self, binding: Option<&str>) -> Vec<String> {
        todo!()
    }
}

pub(crate) fn json_schema(registry: &Registry) -> serde_json::Value {
    todo!()
}

/// Layers the sources of configuration.
#[derive(Debug, Clone)]
pub struct ConfigBuilder;

impl ConfigBuilder {
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        todo!()
    }
    pub fn yaml(self, text: impl Into<String>) -> Self {
        todo!()
    }
    pub fn profile(self, profile: impl Into<String>) -> Self {
        todo!()
    }
    /// Uses these variables in place of the process's.
    pub fn environment<K: Into<String>, V: Into<String>>(self, variables: impl IntoIterator<Item = (K, V)>) -> Self {
        todo!()
    }
    /// Sets one native dotted key, above every other source, in either dialect.
    pub fn set(self, key: impl Into<String>, value: impl ToString) -> Self {
        todo!()
    }
    pub fn build(self) -> Result<Config> {
        todo!()
    }
}

/// A part of the configuration that remembers where each value was written. `Debug` shows no values.
#[derive(Debug, Clone, Default)]
pub struct Section;

impl Section {
    /// Reads the section into a struct with `#[serde(rename_all = "kebab-case", deny_unknown_fields)]`.
    ///
    /// Field and variant names match in kebab, camel or snake case. Scalars are text until a type is asked for, so avoid
    /// `flatten` and `untagged`. A map of scalars keeps the spelling of its keys, with nested keys joined by dots. A list
    /// may be written with commas. `serde_json::Value` gets numbers and booleans for scalars that are not quoted.
    /// An error names the file, line and key, suggests the nearest valid key, and shows no secret.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        todo!()
    }
    /// Whether the user set this dotted key, or anything under it.
    pub fn is_set(&self, key: &str) -> bool {
        todo!()
    }
    /// A configuration error that names the file, line and whole key.
    pub fn invalid(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        todo!()
    }
    pub(crate) fn child(&self, key: &str) -> Section {
        todo!()
    }
}

/// Text that `Debug` and errors never show.
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
pub struct Secret(String);
impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}
impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[secret]")
    }
}

/// A duration with its unit, such as `500ms`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
pub struct Interval(pub std::time::Duration);

/// A list, which may be written as one value, or with commas.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
pub struct OneOrMany<T>(pub Vec<T>);
