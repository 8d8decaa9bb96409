use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::reader::Reader;
use super::tree::{Fault, Node, Origin, Value, fold, join, split};
use crate::{Error, Result};

/// A part of the configuration that remembers where each value was written. `Debug` shows no values.
#[derive(Clone, Default)]
pub struct Section {
    pub(super) node: Arc<Node>,
    /// Its whole key in the native dialect.
    pub(super) key: String,
}

impl Section {
    pub(super) fn new(node: Node, key: String) -> Self {
        Self { node: Arc::new(node), key }
    }

    /// Reads the section into a struct with `#[serde(rename_all = "kebab-case", deny_unknown_fields)]`.
    ///
    /// Field and variant names match in kebab, camel or snake case. Scalars are text until a type is asked for, so avoid
    /// `flatten` and `untagged`. A map holds scalars, and keeps the spelling of its keys, with nested keys joined by
    /// dots. A list may be written with commas. `serde_json::Value` gets numbers and booleans for scalars that are not
    /// quoted. An error names the file, line and key, suggests the nearest valid key, and shows no secret.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        Reader::new(&self.node, self.key.clone()).read()
    }

    /// Reads the keys that a struct has, and gives the names of its fields and a section of the other keys.
    pub(super) fn parse_known<T: DeserializeOwned>(&self) -> Result<(T, &'static [&'static str], Section)> {
        let fields = Cell::new(&[][..]);
        let known = Reader::new(&self.node, self.key.clone()).passing_over_unknown_keys(&fields).read()?;
        let mut rest = Node::clone(&self.node);
        for field in fields.get() {
            rest.children.shift_remove(&fold(field));
        }
        Ok((known, fields.get(), Self::new(rest, self.key.clone())))
    }

    /// Whether the user set this dotted key, or anything under it. A default of Spring's dialect does not count.
    pub fn is_set(&self, key: &str) -> bool {
        self.node.get(key).is_some_and(Node::is_written)
    }

    /// A configuration error that names the file, line and whole key.
    pub fn invalid(&self, key: &str, problem: impl fmt::Display) -> Error {
        Error::config(self.remark(key, problem))
    }

    pub(super) fn remark(&self, key: &str, text: impl fmt::Display) -> String {
        let section = self.child(key);
        remark(&section.node.origin, &section.key, text)
    }

    /// The section at a dotted key. One that is not written is empty, and stands where its parent does.
    pub(crate) fn child(&self, key: &str) -> Section {
        split(key).iter().fold(self.clone(), |section, name| section.named(name))
    }

    pub(super) fn named(&self, name: &str) -> Section {
        let missing = || {
            let origin = Origin { key: Arc::default(), ..self.node.origin.clone() };
            Node { name: name.to_owned(), origin, ..Node::default() }
        };
        let node = self.node.child(name).cloned().unwrap_or_else(missing);
        let key = join(&self.key, &node.name);
        Self::new(node, key)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = Section> {
        self.node.children.values().map(|child| self.named(&child.name))
    }

    /// The section without the values whose variables are not set, so that the rest can be checked.
    pub(super) fn without_unset_variables(&self) -> Section {
        let mut node = Node::clone(&self.node);
        node.visit_mut(&mut |node| {
            if node.needs_variable() {
                node.value = Value::Null;
            }
        });
        Self::new(node, self.key.clone())
    }
}

impl fmt::Debug for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Section").field(&self.key).finish()
    }
}

/// Names the key as it is written, and also as it is read where that differs: in `defaults`, or in Spring's dialect.
pub(super) fn remark(origin: &Origin, key: &str, text: impl fmt::Display) -> String {
    if origin.key.is_empty() {
        Origin { key: key.into(), ..origin.clone() }.remark(text)
    } else if fold(&origin.key).replace(['[', ']'], "") == fold(key).replace(['[', ']'], "") {
        origin.remark(text)
    } else {
        origin.remark(format_args!("read as `{key}`: {text}"))
    }
}

/// Passes a check that failed only for a variable that is not set, where the values checked will not be used.
pub(crate) fn ignore_unset_variable(checked: Result<()>) -> Result<()> {
    checked.or_else(|error| if unset_variable(&error).is_some() { Ok(()) } else { Err(error) })
}

pub(super) fn unset_variable(error: &Error) -> Option<&Fault> {
    std::error::Error::source(error)?.downcast_ref().filter(|fault| matches!(fault, Fault::Unset(_)))
}
