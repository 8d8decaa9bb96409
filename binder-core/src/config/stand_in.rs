//! The binder that a test harness puts in place of a binding's own.

use super::{Config, Section};
use crate::Memory;
use crate::spi::BinderSpec;

impl Config {
    /// A memory binder under the name of the binding's own, so that two brokers stay apart. Bindings whose binder is an
    /// unset variable share one.
    pub(crate) fn stand_in_for(&self, binding: &str) -> BinderSpec {
        let named = self.binding(binding).ok().and_then(|binding| self.binder_key(binding).parse::<String>().ok());
        let sole = || self.binders.children().next().filter(|_| self.binders.node.children.len() == 1);
        BinderSpec {
            name: named
                .or_else(|| sole().map(|entry| entry.node.name.clone()))
                .unwrap_or_else(|| Memory::KIND.to_owned()),
            kind: Memory::KIND.to_owned(),
            username: None,
            password: None,
            tls: None,
            options: Section::default(),
            source: Section::default(),
        }
    }
}
