//! A binder that keeps the specs it is asked to plan.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use binder_core::spi::{
    Binder, BinderFactory, BinderSpec, Capabilities, ConsumerSpec, Interval, OneOrMany, Plan, ProducerSpec, Registry,
    Schemas, Secret, async_trait,
};
use binder_core::{App, Config, ConfigBuilder, Error, ErrorKind, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Options {
    /// Where the broker is.
    pub(crate) url: Option<OneOrMany<Secret>>,
    pub(crate) port: Option<u16>,
    pub(crate) keep_alive: Option<Interval>,
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) arguments: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Default)]
pub(crate) struct Seen {
    pub(crate) binders: Vec<BinderSpec>,
    pub(crate) consumers: Vec<ConsumerSpec>,
    pub(crate) producers: Vec<ProducerSpec>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Probe(Arc<Mutex<Seen>>);

#[async_trait]
impl BinderFactory for Probe {
    fn kind(&self) -> &'static str {
        "probe"
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        (capabilities.keeps_history, capabilities.reports_unroutable) = (true, true);
        capabilities
    }

    fn schemas(&self) -> Schemas {
        Schemas::of::<Options, Options, Options>()
    }

    fn check_binder(&self, spec: &BinderSpec) -> Result<Vec<String>> {
        spec.options.parse::<Options>()?;
        self.0.lock().unwrap().binders.push(spec.clone());
        Ok(Vec::new())
    }

    fn check_consumer_section(&self, spec: &ConsumerSpec) -> Result<()> {
        spec.section("probe").parse::<Options>().map(drop)
    }

    fn check_producer_section(&self, spec: &ProducerSpec) -> Result<()> {
        spec.section("probe").parse::<Options>().map(drop)
    }

    fn plan_consumer(&self, spec: &ConsumerSpec) -> Result<Plan> {
        self.check_consumer_section(spec)?;
        self.0.lock().unwrap().consumers.push(spec.clone());
        Ok(Plan::default())
    }

    fn plan_producer(&self, spec: &ProducerSpec) -> Result<Plan> {
        self.check_producer_section(spec)?;
        self.0.lock().unwrap().producers.push(spec.clone());
        Ok(Plan::default())
    }

    async fn connect(&self, _: &BinderSpec) -> Result<Arc<dyn Binder>> {
        Err(Error::new(ErrorKind::Other, "checking must not connect"))
    }
}

/// A builder that sees these variables and none of the process's.
pub(crate) fn with_variables(variables: &[(&str, &str)]) -> ConfigBuilder {
    Config::builder().environment(variables.iter().copied())
}

pub(crate) fn yaml(text: &str) -> ConfigBuilder {
    with_variables(&[]).yaml(text)
}

/// A file whose one binding, `jobs`, has these keys in flow style, on line 3.
pub(crate) fn binding(keys: &str) -> ConfigBuilder {
    yaml(&format!("binders: {{ probe: }}\nbindings:\n  jobs: {{ {keys} }}"))
}

/// The same for a consumer in a group.
pub(crate) fn consumer(keys: &str) -> ConfigBuilder {
    binding(&format!("group: solvers, consumer: {{ {keys} }}"))
}

pub(crate) fn try_check(builder: ConfigBuilder) -> Result<Seen> {
    let probe = Probe::default();
    let warnings = App::new(builder.build()?, Registry::new().with(probe.clone())).check()?.warnings;
    let seen = probe.0.lock().unwrap().clone();
    Ok(Seen { warnings, ..seen })
}

#[track_caller]
pub(crate) fn check(builder: ConfigBuilder) -> Seen {
    try_check(builder).unwrap()
}

#[track_caller]
pub(crate) fn refusal(builder: ConfigBuilder) -> String {
    let Err(error) = try_check(builder) else { panic!("it was accepted") };
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{text:?} does not say {part:?}");
    }
}

impl Seen {
    /// Every setting of every binding, to compare.
    pub(crate) fn settings(&self) -> String {
        let options = self.consumers.iter().map(|spec| spec.section("probe").parse::<Options>().unwrap());
        let whole = format!("{:#?}{:#?}{:#?}", self.consumers, self.producers, options.collect::<Vec<_>>());
        // A section shows its key as it is spelt, which may differ.
        whole.lines().filter(|line| !line.contains("\"bindings.")).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn binder_options(&self) -> Options {
        self.binders.last().unwrap().options.parse().unwrap()
    }
}
