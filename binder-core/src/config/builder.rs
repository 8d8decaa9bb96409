use std::fmt;
use std::path::PathBuf;

use super::Config;
use super::binding::distinct;
use super::environment::Environment;
use super::files::File;
use super::layer::layered;
use super::placeholder::Scope;
use super::settings::{BinderSettings, BindingSettings, Settings};
use super::tree::{Node, Value, suggestion};
use crate::{Error, Result};

/// Layers the sources of configuration.
///
/// Weakest first, they are: files and texts in the order given, the files of each profile, what is built in code,
/// `MULTIBINDER_*` variables, and [`set`](Self::set).
///
/// ```
/// use binder_core::{BindingSettings, Config};
///
/// let config = Config::builder()
///     .default_binder("memory")
///     .binding("jobs-in", BindingSettings::new().destination("jobs").group("solvers").concurrency(4))
///     .binding("jobs-out", BindingSettings::new().destination("jobs").required_group("solvers"))
///     .build()?;
/// # Ok::<_, binder_core::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ConfigBuilder {
    inputs: Vec<Input>,
    profiles: Vec<String>,
    environment: Option<Environment>,
    code: Settings,
    overrides: Settings,
}

#[derive(Clone)]
enum Input {
    File(PathBuf),
    Yaml(String),
}

impl ConfigBuilder {
    /// Adds a file: native YAML, or a Spring application's YAML or `.properties`.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(Input::File(path.into()));
        self
    }

    /// Adds YAML text, as if it were a file.
    pub fn yaml(mut self, text: impl Into<String>) -> Self {
        self.inputs.push(Input::Yaml(text.into()));
        self
    }

    /// Activates a profile, or several parted by commas. Without any, `MULTIBINDER_PROFILE` names them.
    pub fn profile(mut self, profile: impl Into<String>) -> Self {
        self.profiles.push(profile.into());
        self
    }

    /// Uses these variables in place of the process's.
    pub fn environment<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.environment = Some(Environment(variables.collect()));
        self
    }

    /// Names the binder of the bindings that name none.
    pub fn default_binder(mut self, name: impl Into<String>) -> Self {
        self.code.set("default-binder", name.into());
        self
    }

    /// Adds an entry to `binders`, or more settings to one.
    pub fn binder(mut self, name: impl Into<String>, settings: BinderSettings) -> Self {
        self.code.nest("binders", name.into(), settings.0);
        self
    }

    /// Adds a binding, or more settings to one.
    pub fn binding(mut self, name: impl Into<String>, settings: BindingSettings) -> Self {
        self.code.nest("bindings", name.into(), settings.settings);
        self
    }

    /// Sets one native dotted key, above every other source, in either dialect. The value has no placeholders.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.overrides.set(&key.into(), value.to_string());
        self
    }

    /// Reads and checks the sources. Nothing connects.
    pub fn build(self) -> Result<Config> {
        let environment = self.environment.clone().unwrap_or_else(Environment::of_process);
        let read = |input: &Input| match input {
            Input::File(path) => File::read(path),
            Input::Yaml(text) => File::of_yaml(text),
        };
        let mut files = self.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut of_profiles = Vec::new();
        for profile in self.named_profiles(&environment)? {
            let paths: Vec<_> = files.iter().flat_map(|file| file.beside(&profile)).collect();
            if paths.is_empty() {
                let problem =
                    format!("the profile {profile:?} has no file: expected `NAME-{profile}.yaml` beside `NAME.yaml`");
                return Err(Error::config(problem));
            }
            for path in paths {
                of_profiles.push(File::read(&path)?);
            }
        }
        files.append(&mut of_profiles);

        let mut written = native(files.into_iter().flat_map(|file| file.documents).collect())?;
        Scope { environment: &environment, properties: None }.resolve(&mut written);
        let mut above = [self.code.tree()?, environment.layer()?, self.overrides.tree()?];
        above.iter_mut().for_each(spell_out_batch_off);
        let [code, variables, overrides] = &above;
        refuse_stray_bindings(variables, &[&written, code, overrides])?;
        refuse_stray_bindings(overrides, &[&written, code, variables])?;
        Config::new(layered([&written, code, variables, overrides])?, Vec::new())
    }

    fn named_profiles(&self, environment: &Environment) -> Result<Vec<String>> {
        let listed = match self.profiles.is_empty() {
            true => environment.get("MULTIBINDER_PROFILE").unwrap_or_default().to_owned(),
            false => self.profiles.join(","),
        };
        let profiles = distinct(listed.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned));
        match profiles.iter().find(|name| name.contains(['/', '\\'])) {
            Some(name) => Err(Error::config(format!("the profile {name:?} must be a name, not a path"))),
            None => Ok(profiles),
        }
    }
}

fn native(mut documents: Vec<Node>) -> Result<Node> {
    for document in &mut documents {
        // As in Compose files, `x-` keys are a place for anchors.
        document.children.retain(|_, node| !node.name.starts_with("x-"));
        document.refuse_duplicates()?;
        spell_out_batch_off(document);
    }
    layered(&documents)
}

/// Turns `batch: off` into unset keys, so that it hides the batch of a weaker layer and a stronger one can set another.
fn spell_out_batch_off(layer: &mut Node) {
    layer.visit_mut(&mut |node| {
        let is_consumer = node.name.eq_ignore_ascii_case("consumer");
        let Some(batch) = node.children.get_mut("batch").filter(|_| is_consumer) else { return };
        if batch.text().is_some_and(super::values::is_off) {
            batch.value = Value::Absent;
            let origin = batch.origin.clone();
            ["size", "wait"].into_iter().for_each(|key| batch.entry(&[key], &origin).value = Value::Null);
        }
    });
}

/// Refuses an override for a binding that no other layer has, unless it says what the binding is: the name is likely
/// misspelt.
fn refuse_stray_bindings(overrides: &Node, others: &[&Node]) -> Result<()> {
    let known: Vec<_> = others.iter().filter_map(|layer| layer.child("bindings")).collect();
    for binding in overrides.child("bindings").iter().flat_map(|bindings| bindings.children.values()) {
        let is_defined = binding.child("destination").is_some() || known.is_empty();
        if !is_defined && known.iter().all(|known| known.child(&binding.name).is_none()) {
            let names = known.iter().flat_map(|known| known.children.values()).map(|known| known.name.as_str());
            let hint = suggestion(&binding.name, names);
            return Err(binding.origin.error(format!("no such binding (a new one needs a `destination`); {hint}")));
        }
    }
    Ok(())
}

impl fmt::Debug for ConfigBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigBuilder").field("profiles", &self.profiles).finish_non_exhaustive()
    }
}
