use std::path::Path;

use binder_core::spi::{BinderFactory, Registry};

use crate::{Config, DeadLetterQueue, Handler, Memory, Middleware, NoOutput, Report, Result, Sender, Service};

/// A service being put together: a configuration, and handlers for its bindings.
///
/// Nothing connects until [`run`](Self::run) or [`start`](Self::start), and then only the bindings that have a handler or
/// a sender.
#[derive(Debug)]
#[must_use = "nothing happens until it is run or started"]
pub struct App(binder_core::App);

impl App {
    /// A service on this configuration, with memory and the binders of the enabled cargo features.
    pub fn new(config: Config) -> Self {
        Self(binder_core::App::new(config, built_in()))
    }

    /// A service on one file, native or Spring's. For several files or for profiles, see [`Config::builder`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Config::from_file(path).map(Self::new)
    }

    /// A service on YAML text, native or Spring's.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Config::from_yaml(text).map(Self::new)
    }

    /// Adds a type of binder, in place of any of the same name: one from another crate, or a shared [`Memory`].
    pub fn binder(self, factory: impl BinderFactory) -> Self {
        Self(self.0.binder(factory))
    }

    /// Shares a value with handlers, which take a clone of it as [`State<T>`](crate::State). There is one for each type.
    pub fn state<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        Self(self.0.state(value))
    }

    /// Wraps every handler and every send. The first one added is the outermost.
    pub fn middleware(self, middleware: impl Middleware) -> Self {
        Self(self.0.middleware(middleware))
    }

    /// Handles the messages of a binding. One handler may serve several bindings.
    pub fn consume<H, Args>(self, input: impl Into<String>, handler: H) -> Self
    where
        H: Handler<Args, Reply: NoOutput>,
    {
        Self(self.0.consume(input, handler))
    }

    /// Handles the messages of one binding, and sends what the handler returns to another.
    ///
    /// A message is acknowledged once its outputs are confirmed, however long that takes. They inherit its key and trace
    /// context. If one can never be sent, because it is too large or unroutable, the message is dead-lettered.
    pub fn process<H, Args>(self, input: impl Into<String>, output: impl Into<String>, handler: H) -> Self
    where
        H: Handler<Args>,
    {
        Self(self.0.process(input, output, handler))
    }

    /// A sender to a binding, to give to handlers or to the rest of the program. Its sends wait for the service to start.
    pub fn sender(&self, binding: &str) -> Result<Sender> {
        self.0.sender(binding)
    }

    /// Runs the service until SIGINT or SIGTERM, and then drains it. A second signal cuts the drain short.
    ///
    /// This is the only method that installs signal handlers.
    pub async fn run(self) -> Result<()> {
        self.0.run().await
    }

    /// Starts the service on the current tokio runtime, and gives the handle to it.
    ///
    /// It returns when each binding has made its first attempt to attach. Bad configuration, a wrong password or a queue of
    /// the wrong shape is an error. A broker that is down is not: it is retried, while [`Service::health`] says so.
    pub async fn start(self) -> Result<Service> {
        self.0.start().await
    }

    /// Checks every binding without connecting, and says what each becomes on its broker.
    pub fn check(&self) -> Result<Report> {
        self.0.check()
    }

    /// Creates every destination, group and dead-letter destination. It tries each broker once.
    pub async fn provision(&self) -> Result<Report> {
        self.0.provision().await
    }

    /// The dead letters of a consumer binding, to list or replay. The service need not be running.
    pub fn dead_letters(&self, binding: &str) -> Result<DeadLetterQueue> {
        self.0.dead_letters(binding)
    }

    /// Whether a binding's messages live only in this process, as on the memory binder.
    pub fn is_in_process(&self, binding: &str) -> Result<bool> {
        self.0.is_in_process(binding)
    }
}

impl From<App> for binder_core::App {
    fn from(app: App) -> Self {
        app.0
    }
}

/// A JSON Schema of the configuration, with the keys of the binders in this build, for editors.
pub fn json_schema() -> String {
    format!("{:#}", built_in().json_schema())
}

fn built_in() -> Registry {
    let registry = Registry::new().with(Memory::new());
    #[cfg(feature = "rabbit")]
    let registry = registry.with(binder_rabbit::Rabbit::new());
    #[cfg(feature = "kafka")]
    let registry = registry.with(binder_kafka::Kafka::new());
    #[cfg(feature = "pulsar")]
    let registry = registry.with(binder_pulsar::Pulsar::new());
    registry
}
