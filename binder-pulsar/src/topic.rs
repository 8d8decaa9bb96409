//! Topic names.

use std::fmt;

use binder_core::{Error, ErrorKind, Result};

const SCHEME: &str = "persistent://";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Namespace {
    pub(crate) tenant: String,
    pub(crate) name: String,
}

impl Namespace {
    /// Whether the broker takes this as the name of a tenant or a namespace.
    pub(crate) fn allows(name: &str) -> bool {
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_=:.".contains(it))
    }
}

/// A persistent topic, which may be partitioned. It displays as its full name, if it has a namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Topic {
    /// `None` stands for the binder's.
    pub(crate) namespace: Option<Namespace>,
    pub(crate) name: String,
}

impl Topic {
    /// Reads `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let invalid = |problem| Error::new(ErrorKind::Config, format!("{text:?} cannot be a Pulsar topic: {problem}"));
        if text.starts_with("non-persistent://") {
            return Err(invalid("a non-persistent topic loses messages, so use a persistent one"));
        }
        let (namespace, name) = match *text.strip_prefix(SCHEME).unwrap_or(text).split('/').collect::<Vec<_>>() {
            [name] if !text.starts_with(SCHEME) => (None, name),
            [tenant, namespace, name] if Namespace::allows(tenant) && Namespace::allows(namespace) => {
                (Some(Namespace { tenant: tenant.to_owned(), name: namespace.to_owned() }), name)
            }
            _ => return Err(invalid("expected NAME, TENANT/NAMESPACE/NAME or persistent://TENANT/NAMESPACE/NAME")),
        };
        if matches!(name, "" | "." | "..") || name.trim() != name || name.contains(char::is_control) {
            return Err(invalid("its name is blank, has space around it or holds a control character"));
        }
        Ok(Self { namespace, name: name.to_owned() })
    }

    /// The topic in this namespace, unless it names its own.
    pub(crate) fn within(mut self, namespace: &Namespace) -> Self {
        self.namespace.get_or_insert_with(|| namespace.clone());
        self
    }

    /// What consumers and producers attach to: each partition, or the topic itself if the count is 0.
    pub(crate) fn partitions(&self, count: u32) -> Vec<String> {
        match count {
            0 => vec![self.to_string()],
            _ => (0..count).map(|index| format!("{self}-partition-{index}")).collect(),
        }
    }

    /// Whether this full name is the topic's or one of its partitions'.
    pub(crate) fn includes(&self, full_name: &str) -> bool {
        let is_partition = |rest: &str| rest.strip_prefix("-partition-").is_some_and(|it| it.parse::<u32>().is_ok());
        full_name.strip_prefix(&self.to_string()).is_some_and(|rest| rest.is_empty() || is_partition(rest))
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Namespace { tenant, name }) = &self.namespace {
            write!(f, "{SCHEME}{tenant}/{name}/")?;
        }
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completes_short_names_only() {
        let namespace = Namespace { tenant: "acme".into(), name: "prod".into() };
        let full = |text| Topic::parse(text).unwrap().within(&namespace).to_string();
        assert_eq!(full("jobs"), "persistent://acme/prod/jobs");
        assert_eq!(full("t/n/jobs"), "persistent://t/n/jobs");
        assert_eq!(full("persistent://t/n/jobs"), "persistent://t/n/jobs");
    }

    #[test]
    fn refuses_other_shapes() {
        for text in ["", " a", "a/b", "t/n/", "t/c/n/a", "persistent://a", "non-persistent://t/n/a", "t t/n/a", "a\nb"]
        {
            assert!(Topic::parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn includes_its_partitions_only() {
        let topic = Topic::parse("t/n/a").unwrap();
        assert!(topic.includes("persistent://t/n/a") && topic.includes("persistent://t/n/a-partition-12"));
        assert!(!topic.includes("persistent://t/n/ab") && !topic.includes("persistent://t/n/a-partition-x"));
    }
}
