//! From the flags to a running service. The library waits for a broker without end; a command gives up.

use std::time::Duration;

use multibinder::{App, Config, ConfigBuilder, Sender, Service};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::arguments::{Connection, Sources};
use crate::failure::Failure;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Sources {
    pub(crate) fn builder(&self) -> ConfigBuilder {
        let builder = self.files.iter().fold(Config::builder(), ConfigBuilder::file);
        self.profiles.iter().fold(builder, ConfigBuilder::profile)
    }

    /// The app for a command that uses this binding, which must exist, and be on a broker.
    pub(crate) fn app_for(&self, binding: &str) -> Result<App, Failure> {
        let app = App::new(self.builder().build()?);
        require_broker(&app, binding)?;
        Ok(app)
    }

    /// The same, with some of the binding's `consumer` keys overridden.
    pub(crate) fn app_for_consumer(&self, binding: &str, overrides: &[(&str, &str)]) -> Result<App, Failure> {
        // First as it was written, so that a mistake in a key that is overridden here does not pass unseen.
        require_broker(&App::new(self.builder().build()?), binding)?;
        let set = |builder: ConfigBuilder, (key, value): &(&str, &str)| {
            builder.set(format!("bindings.[{binding}].consumer.{key}"), value)
        };
        Ok(App::new(overrides.iter().fold(self.builder(), set).build()?))
    }
}

pub(crate) fn require_broker(app: &App, binding: &str) -> Result<(), Failure> {
    if app.is_in_process(binding)? {
        return Err(Failure::Usage(format!(
            "binding `{binding}` is on the memory binder, whose messages never leave their process; \
             set its `binder`, or `default-binder`, to a broker"
        )));
    }
    Ok(())
}

impl Connection {
    /// Fails on what can never work, such as a wrong password. A broker that is down fails [`ready`](Self::ready).
    pub(crate) async fn start(&self, app: App) -> Result<Service, Failure> {
        Ok(timeout(self.connect_timeout, app.start()).await.map_err(|_| self.gave_up(None))??)
    }

    /// A sender to a binding that is ready, and its service.
    pub(crate) async fn sender(&self, binding: &str) -> Result<(Service, Sender), Failure> {
        require_broker(&App::new(self.sources.builder().build()?), binding)?;
        // A relay that lasted only as long as the input would leave the job half done, and need the broker to start.
        let app = App::new(self.sources.builder().set(format!("bindings.[{binding}].producer.relay"), false).build()?);
        let (sender, began) = (app.sender(binding)?, Instant::now());
        let service = self.start(app).await?;
        self.ready(&service, began).await?;
        Ok((service, sender))
    }

    /// Waits for what is left of `--connect-timeout`, counted from `since`.
    pub(crate) async fn ready(&self, service: &Service, since: Instant) -> Result<(), Failure> {
        let cause = |_| self.gave_up(service.health().bindings().iter().find_map(|binding| binding.error.clone()));
        Ok(timeout_at(since + self.connect_timeout, service.ready()).await.map_err(cause)??)
    }

    /// Repeats an operation for as long as it fails in a way that may pass.
    pub(crate) async fn keep_trying<T>(
        &self,
        mut operation: impl AsyncFnMut() -> multibinder::Result<T>,
    ) -> Result<T, Failure> {
        let mut last_error = None;
        let attempts = async {
            loop {
                match operation().await {
                    Err(error) if error.is_retryable() => last_error = Some(error.to_string()),
                    outcome => return outcome,
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        Ok(timeout(self.connect_timeout, attempts).await.map_err(|_| self.gave_up(last_error))??)
    }

    fn gave_up(&self, cause: Option<String>) -> Failure {
        let waited = humantime::format_duration(self.connect_timeout);
        let cause = cause.as_deref().unwrap_or("the broker did not answer");
        Failure::Runtime(format!("gave up after {waited} (--connect-timeout): {cause}"))
    }
}
