//! The tree that every source is read into. Each key remembers its spelling and where it was written.

use std::fmt;
use std::sync::Arc;

use config::Map;

use crate::{Error, Result};

/// The most keys on the way to a value, whether nested or dotted.
pub(super) const MAX_DEPTH: usize = 48;
/// The longest whole key, in bytes.
const MAX_KEY: usize = 1024;

/// Where a key was written.
#[derive(Debug, Clone, Default)]
pub(super) struct Origin {
    /// A file's path, or words such as `variable NAME`.
    pub(super) source: Arc<str>,
    pub(super) line: Option<usize>,
    /// The whole dotted key, as it is spelt there.
    pub(super) key: Arc<str>,
}

impl Origin {
    pub(super) fn new(source: &Arc<str>, line: Option<usize>) -> Self {
        Self { source: Arc::clone(source), line, key: Arc::default() }
    }

    /// The source and the line.
    pub(super) fn place(&self) -> String {
        match self.line {
            Some(line) => format!("{}:{line}", self.source),
            None => self.source.to_string(),
        }
    }

    /// Says something about the key.
    pub(super) fn remark(&self, text: impl fmt::Display) -> String {
        let place = Some(self.place()).filter(|place| !place.is_empty());
        let key = (!self.key.is_empty()).then(|| format!("`{}`", self.key));
        [place, key, Some(text.to_string())].into_iter().flatten().collect::<Vec<_>>().join(": ")
    }

    pub(super) fn error(&self, problem: impl fmt::Display) -> Error {
        Error::config(self.remark(problem))
    }
}

/// Why a scalar has no text. It becomes an error only where the value is needed.
#[derive(Debug, Clone)]
pub(super) enum Fault {
    /// A placeholder names this variable, which is not set.
    Unset(String),
    Malformed(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset(name) => {
                write!(f, "the variable {name} is not set; set it, or give a default as in `${{{name}:default}}`")
            }
            Self::Malformed(problem) => f.write_str(problem),
        }
    }
}

impl std::error::Error for Fault {}

#[derive(Clone)]
pub(super) struct Scalar {
    pub(super) text: Result<String, Fault>,
    /// Whether it is text even where it looks like a number or a boolean.
    pub(super) quoted: bool,
    /// The variable that gave the whole text, if one did.
    pub(super) variable: Option<String>,
}

#[derive(Clone, Default)]
pub(super) enum Value {
    /// The key only leads to other keys.
    #[default]
    Absent,
    /// Written without a value, which unsets what a weaker source gave.
    Null,
    Scalar(Scalar),
    List(Vec<Node>),
}

impl Value {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Scalar(Scalar { text: Ok(text.into()), quoted: false, variable: None })
    }

    pub(super) fn fault(fault: Fault) -> Self {
        Self::Scalar(Scalar { text: Err(fault), quoted: false, variable: None })
    }
}

/// A key. It may have both a value and children, as Kafka's `group.protocol` and `group.protocol.type` need.
#[derive(Clone, Default)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) origin: Origin,
    pub(super) value: Value,
    /// By [`fold`]ed name, in the order written.
    pub(super) children: Map<String, Node>,
    /// Where the same document had this key before.
    pub(super) repeats: Option<Origin>,
}

impl Node {
    pub(super) fn new(origin: Origin, value: Value) -> Self {
        Self { origin, value, ..Self::default() }
    }

    pub(super) fn child(&self, name: &str) -> Option<&Node> {
        self.children.get(&fold(name))
    }

    /// The node at a dotted key.
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        split(key).iter().try_fold(self, |node, name| node.child(name))
    }

    /// The text of a scalar that has one.
    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(scalar) => scalar.text.as_deref().ok(),
            _ => None,
        }
    }

    pub(super) fn has_value(&self) -> bool {
        matches!(self.value, Value::Scalar(_) | Value::List(_))
    }

    /// Whether it, or anything under it, has a value.
    pub(super) fn is_set(&self) -> bool {
        self.has_value() || self.children.values().any(Node::is_set)
    }

    /// The same, leaving out the values that a dialect filled in, which no key accounts for.
    pub(super) fn is_written(&self) -> bool {
        (self.has_value() && !self.origin.key.is_empty()) || self.children.values().any(Node::is_written)
    }

    /// The items of a list, or of a scalar written with commas.
    pub(super) fn items(&self) -> Vec<Node> {
        match (&self.value, self.text()) {
            (Value::List(items), _) => items.clone(),
            (_, Some(text)) => (text.split(',').map(str::trim).filter(|item| !item.is_empty()))
                .map(|item| Node::new(self.origin.clone(), Value::text(item)))
                .collect(),
            _ if self.has_value() => vec![self.clone()],
            _ => Vec::new(),
        }
    }

    /// Every value under it, with its dotted key.
    pub(super) fn leaves(&self) -> Vec<(String, &Node)> {
        let mut leaves = Vec::new();
        for child in self.children.values() {
            leaves.extend(child.has_value().then(|| (child.name.clone(), child)));
            leaves.extend(child.leaves().into_iter().map(|(key, leaf)| (format!("{}.{key}", child.name), leaf)));
        }
        leaves
    }

    /// The node at a path, made with this origin where it is missing.
    pub(super) fn entry(&mut self, path: &[impl AsRef<str>], origin: &Origin) -> &mut Node {
        path.iter().map(AsRef::as_ref).fold(self, |node, name| {
            let new = || Node { name: name.to_owned(), origin: origin.clone(), ..Node::default() };
            node.children.entry(fold(name)).or_insert_with(new)
        })
    }

    /// Adds keys of the same document at a path. A value that is there already is replaced, and marked as repeated.
    pub(super) fn insert(&mut self, path: &[impl AsRef<str>], node: Node) {
        let target = self.entry(path, &node.origin);
        if !matches!(node.value, Value::Absent) {
            if target.has_value() {
                target.repeats = Some(target.origin.clone());
            }
            (target.value, target.origin) = (node.value, node.origin);
        } else if node.repeats.is_some() {
            target.origin = node.origin;
        }
        target.repeats = node.repeats.or(target.repeats.take());
        for child in node.children.into_values() {
            let name = child.name.clone();
            target.insert(&[name], child);
        }
    }

    /// Gives every origin under this node its whole key, once a document is complete.
    pub(super) fn record_keys(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH || self.origin.key.len() > MAX_KEY {
            let problem = format!("keys may be nested {MAX_DEPTH} deep and {MAX_KEY} bytes long at most");
            return Err(Origin::new(&self.origin.source, self.origin.line).error(problem));
        }
        if let Value::List(items) = &mut self.value {
            for item in items {
                item.origin.key = Arc::clone(&self.origin.key);
                item.record_keys(depth + 1)?;
            }
        }
        for child in self.children.values_mut() {
            child.origin.key = join(&self.origin.key, &child.name).into();
            child.record_keys(depth + 1)?;
        }
        Ok(())
    }

    pub(super) fn refuse_duplicates(&self) -> Result<()> {
        match &self.repeats {
            Some(first) => Err(self.origin.error(format!("duplicate key, first written at {}", first.place()))),
            None => self.children.values().try_for_each(Node::refuse_duplicates),
        }
    }

    /// Whether the value itself needs a variable that is not set.
    pub(super) fn needs_variable(&self) -> bool {
        match &self.value {
            Value::Scalar(scalar) => matches!(scalar.text, Err(Fault::Unset(_))),
            Value::List(items) => items.iter().any(Node::needs_variable),
            Value::Absent | Value::Null => false,
        }
    }

    /// Visits this node and all those under it, list items included.
    pub(super) fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Node)) {
        visit(self);
        if let Value::List(items) = &mut self.value {
            items.iter_mut().for_each(|item| item.visit_mut(visit));
        }
        self.children.values_mut().for_each(|child| child.visit_mut(visit));
    }
}

/// What all the spellings of a name have in common. `1-1` and `11` stay apart.
pub(super) fn fold(name: &str) -> String {
    let mut folded = String::with_capacity(name.len());
    for word in name.split(['-', '_']) {
        if folded.ends_with(|c: char| c.is_ascii_digit()) && word.starts_with(|c: char| c.is_ascii_digit()) {
            folded.push('-');
        }
        folded.extend(word.chars().flat_map(char::to_lowercase));
    }
    folded
}

/// The names in a dotted key. Brackets keep the dots of a name: `bindings.[orders.in].group`.
pub(super) fn split(key: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut rest = key;
    while !rest.is_empty() {
        let bracketed = rest.strip_prefix('[').and_then(|inner| inner.split_once(']'));
        let (name, after) = bracketed.unwrap_or_else(|| {
            let end = rest.char_indices().find(|&(at, c)| c == '.' || (c == '[' && at > 0));
            rest.split_at(end.map_or(rest.len(), |(at, _)| at))
        });
        names.push(name.to_owned());
        rest = after.strip_prefix('.').unwrap_or(after);
    }
    names
}

/// Adds a name to a dotted key, so that [`split`] gives it back.
pub(super) fn join(key: &str, name: &str) -> String {
    let dot = if key.is_empty() { "" } else { "." };
    if name.contains(['.', '[']) { format!("{key}{dot}[{name}]") } else { format!("{key}{dot}{name}") }
}

/// The candidate that a misspelt name most likely means.
pub(super) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = fold(name);
    let likeness = |candidate: &'a str| (strsim::normalized_damerau_levenshtein(&name, &fold(candidate)), candidate);
    let best = candidates.into_iter().map(likeness).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(likeness, _)| *likeness >= 0.6).map(|(_, candidate)| candidate)
}

/// Ends a complaint about a name with the one that was likely meant, or else with the choices.
pub(super) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let candidates: Vec<_> = candidates.into_iter().collect();
    if let Some(nearest) = nearest(name, candidates.iter().copied()) {
        return format!("did you mean `{nearest}`?");
    }
    let listed = candidates.iter().take(LISTED).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    match candidates.len() {
        0 => "there are none".to_owned(),
        1 => format!("expected {listed}"),
        2..=LISTED => format!("expected one of {listed}"),
        _ => format!("expected one of {listed} and others"),
    }
}
