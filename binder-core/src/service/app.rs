use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::running::{Launch, Running};
use super::wiring::{Wired, Wiring};
use super::{DeadLetterQueue, Report, Role, Service, signal};
use crate::handler::{Erased, States};
use crate::spi::{BinderFactory, ConsumerSpec, ProducerSpec, Registry};
use crate::{Config, Error, Handler, Memory, Middleware, NoOutput, Result, Sender};

/// A service being put together, on an explicit [`Registry`] of binders.
///
/// Services use `multibinder::App`, which registers the binders of its cargo features and documents each method.
pub struct App {
    config: Config,
    registry: Registry,
    routes: Vec<Route>,
    senders: Mutex<Vec<Sender>>,
    states: States,
    middleware: Vec<Arc<dyn Middleware>>,
}

/// A handler with its bindings.
pub(super) struct Route {
    pub(super) input: String,
    pub(super) output: Option<String>,
    pub(super) handler: Arc<Erased>,
}

/// Every binding of a configuration, checked.
#[derive(Default)]
struct Survey {
    consumers: Vec<Wired<ConsumerSpec>>,
    producers: Vec<Wired<ProducerSpec>>,
    report: Report,
}

impl App {
    /// A service with no handlers yet. A fresh [`Memory`] binder is added unless the registry has one.
    pub fn new(config: Config, registry: Registry) -> Self {
        let registry = if registry.get(Memory::KIND).is_some() { registry } else { registry.with(Memory::new()) };
        let (routes, senders, states, middleware) = Default::default();
        Self { config, registry, routes, senders, states, middleware }
    }

    /// Adds a type of binder, in place of any of the same name.
    #[must_use]
    pub fn binder(mut self, factory: impl BinderFactory) -> Self {
        self.registry = self.registry.with(factory);
        self
    }

    /// Shares a value with handlers, which take it as [`State<T>`](crate::State).
    #[must_use]
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.states.insert(value);
        self
    }

    /// Wraps every handler and send.
    #[must_use]
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// Handles the messages of a binding.
    #[must_use]
    pub fn consume<H, Args>(mut self, input: impl Into<String>, handler: H) -> Self
    where
        H: Handler<Args, Reply: NoOutput>,
    {
        self.routes.push(Route { input: input.into(), output: None, handler: Arc::new(handler.erase()) });
        self
    }

    /// Handles the messages of one binding, and sends what the handler returns to another.
    #[must_use]
    pub fn process<H: Handler<Args>, Args>(
        mut self,
        input: impl Into<String>,
        output: impl Into<String>,
        handler: H,
    ) -> Self {
        self.routes.push(Route {
            input: input.into(),
            output: Some(output.into()),
            handler: Arc::new(handler.erase()),
        });
        self
    }

    /// A sender to a binding, whose sends wait for the service to start.
    pub fn sender(&self, binding: &str) -> Result<Sender> {
        let sender = Sender::new(binding, self.config.producer(binding)?.send_timeout);
        self.senders.lock().push(sender.clone());
        Ok(sender)
    }

    /// Starts the service on the current tokio runtime, and gives the handle to it.
    pub async fn start(self) -> Result<Service> {
        let service = self.launch(None)?;
        service.finish_starting().await?;
        Ok(service)
    }

    /// Checks the bindings in use and starts their tasks, which go on to connect.
    pub(crate) fn launch(self, stand_in: Option<Memory>) -> Result<Service> {
        let is_test = stand_in.is_some();
        let wiring = Wiring::new(self.config, self.registry, stand_in)?;
        check_routes(&self.routes, &self.states)?;
        let launch = Launch { wiring, states: self.states, middleware: self.middleware, is_test };
        Running::start(launch, &self.routes, self.senders.into_inner()).map(Service::new)
    }

    /// Runs the service until SIGINT or SIGTERM, and then drains it.
    pub async fn run(self) -> Result<()> {
        signal::run(self).await
    }

    /// Checks every binding without connecting, and says what each becomes.
    pub fn check(&self) -> Result<Report> {
        Ok(self.survey(&self.wiring()?)?.report)
    }

    /// Creates every destination, group and dead-letter destination. It tries each broker once.
    pub async fn provision(&self) -> Result<Report> {
        let wiring = self.wiring()?;
        let Survey { consumers, producers, report } = self.survey(&wiring)?;
        let provisioned = async {
            for Wired { spec, link, .. } in &consumers {
                let provision = link.with_binder(|binder| async move { binder.provision_consumer(spec).await });
                provision.await.map_err(|error| error.during("provision", &spec.name))?;
            }
            for Wired { spec, link, .. } in &producers {
                let provision = link.with_binder(|binder| async move { binder.provision_producer(spec).await });
                provision.await.map_err(|error| error.during("provision", &spec.name))?;
            }
            Ok(report)
        };
        let provisioned = provisioned.await;
        wiring.close().await;
        provisioned
    }

    /// The dead letters of a consumer binding.
    pub fn dead_letters(&self, binding: &str) -> Result<DeadLetterQueue> {
        DeadLetterQueue::new(&self.wiring()?, binding)
    }

    /// Whether a binding's messages live only in this process, as on the memory binder.
    pub fn is_in_process(&self, binding: &str) -> Result<bool> {
        Ok(self.wiring()?.link(binding)?.capabilities.in_process)
    }

    fn wiring(&self) -> Result<Wiring> {
        Wiring::new(self.config.clone(), self.registry.clone(), None)
    }

    fn survey(&self, wiring: &Wiring) -> Result<Survey> {
        check_routes(&self.routes, &self.states)?;
        let inputs: Vec<&str> = self.routes.iter().map(|route| route.input.as_str()).collect();
        let mut outputs: Vec<String> = self.routes.iter().filter_map(|route| route.output.clone()).collect();
        outputs.extend(self.senders.lock().iter().map(|sender| sender.binding().to_owned()));
        let mut names = self.config.binding_names();
        for used in inputs.iter().copied().chain(outputs.iter().map(String::as_str)) {
            if !names.iter().any(|name| name == used) {
                names.push(used.to_owned());
            }
        }
        let mut survey = Survey::default();
        for name in &names {
            let (roles, used) = (self.config.roles(name), (inputs.contains(&name.as_str()), outputs.contains(name)));
            let (consumes, produces) = if used == (false, false) { (roles.consumer, roles.producer) } else { used };
            for wired in if consumes { wiring.consumers(name)? } else { Vec::new() } {
                survey.report.add(name, Role::Consumer, &wired.spec.destination, wired.spec.group.as_deref(), &wired);
                survey.consumers.push(wired);
            }
            if produces {
                let wired = wiring.producer(name)?;
                survey.report.add(name, Role::Producer, &wired.spec.destination, None, &wired);
                survey.producers.push(wired);
            }
        }
        survey.report.warn(wiring.take_warnings());
        Ok(survey)
    }
}

fn check_routes(routes: &[Route], states: &States) -> Result<()> {
    let mut inputs = std::collections::HashSet::new();
    for Route { input, handler, .. } in routes {
        if !inputs.insert(input) {
            let problem = format!("binding `{input}` has two handlers; give each a binding and a group of its own");
            return Err(Error::config(problem));
        }
        if let Some(state) = (handler.missing_state)(states) {
            let problem = format!("the handler of `{input}` takes `State<{state}>`; give one to `App::state`");
            return Err(Error::config(problem));
        }
    }
    Ok(())
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<&String> = self.routes.iter().map(|route| &route.input).collect();
        f.debug_struct("App").field("binders", &self.registry).field("inputs", &inputs).finish_non_exhaustive()
    }
}
