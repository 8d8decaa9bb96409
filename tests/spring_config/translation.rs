//! Loads a Spring file, and shows what it became.

use std::collections::BTreeMap;

use multibinder::{App, Config, ConfigBuilder, Report};

pub(crate) fn with_variables(variables: &[(&str, &str)]) -> ConfigBuilder {
    Config::builder().environment(variables.iter().copied())
}

pub(crate) fn yaml(text: &str) -> ConfigBuilder {
    with_variables(&[]).yaml(text)
}

pub(crate) fn fixture(name: &str) -> String {
    format!("{}/tests/spring_config/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) struct Translation {
    pub(crate) report: Report,
    pub(crate) emitted: String,
    /// The emitted YAML by dotted key, without quotes.
    native: BTreeMap<String, String>,
}

/// Checks the configuration, and that the YAML it emits loads to the same bindings.
#[track_caller]
pub(crate) fn translate(builder: ConfigBuilder) -> Translation {
    let config = builder.build().unwrap();
    let emitted = config.to_yaml().unwrap();
    let report = App::new(config).check().unwrap();

    let secrets =
        emitted.lines().filter_map(|line| line.strip_prefix("# Variables to set: ")).flat_map(|it| it.split(", "));
    let secrets: Vec<_> = secrets.map(|name| (name, "amqp://secret")).collect();
    let again = App::new(with_variables(&secrets).yaml(&emitted).build().unwrap()).check().unwrap();
    assert_eq!(format!("{:#?}", again.bindings), format!("{:#?}", report.bindings), "{emitted}");

    let (mut native, mut path) = (BTreeMap::new(), Vec::new());
    for line in emitted.lines().filter(|line| !line.starts_with('#')) {
        let (key, value) = line.split_once(':').unwrap();
        path.truncate((key.len() - key.trim_start().len()) / 2);
        path.push(key.trim());
        native.insert(path.join("."), value.trim().replace('"', ""));
    }
    Translation { report, emitted, native }
}

#[track_caller]
pub(crate) fn refusal(builder: ConfigBuilder) -> String {
    builder.build().and_then(|config| App::new(config).check()).unwrap_err().to_string()
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{text:?} does not say {part:?}");
    }
}

impl Translation {
    /// Each line is `KEY = VALUE` under the parent, or a `KEY` alone that must be absent.
    #[track_caller]
    pub(crate) fn assert_has(&self, parent: &str, lines: &str) -> &Self {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (key, value) = line.split_once(" =").map_or((line, None), |(key, value)| (key, Some(value.trim())));
            let key = format!("{parent}.{key}");
            assert_eq!(self.native.get(&key).map(String::as_str), value, "{key} in\n{}", self.emitted);
        }
        self
    }

    /// One line for each binding: its name, role, binder, destination and group.
    pub(crate) fn bindings(&self) -> Vec<String> {
        let line = |binding: &multibinder::BindingReport| {
            let group = binding.group.as_ref().map(|group| format!(" {group}")).unwrap_or_default();
            format!("{} {:?} {} {}{group}", binding.name, binding.role, binding.binder, binding.destination)
        };
        self.report.bindings.iter().map(line).collect()
    }

    /// The first binding's native names of one sort, such as `queue`.
    pub(crate) fn names(&self, sort: &str) -> Vec<&str> {
        let names = self.report.bindings[0].names.iter();
        names.filter(|(what, _)| what == sort).map(|(_, name)| name.as_str()).collect()
    }

    /// The loader's own warnings, which name a line, without those of the binders.
    pub(crate) fn key_warnings(&self) -> Vec<&str> {
        let is_the_binders = |warning: &&str| warning.starts_with("binding `") || warning.starts_with("binder `");
        self.report.warnings.iter().map(String::as_str).filter(|warning| !is_the_binders(warning)).collect()
    }

    #[track_caller]
    pub(crate) fn assert_warns(&self, parts: &[&str]) -> &Self {
        let says_all = |warning: &&String| parts.iter().all(|part| warning.contains(part));
        assert_eq!(self.report.warnings.iter().filter(says_all).count(), 1, "{parts:?} in {:#?}", self.report.warnings);
        self
    }
}
